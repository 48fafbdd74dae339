"""What a protocol is asked, and what it answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.errors import ProbfaceError
from probface.inference.scoring import bootstrap_mean


class Request(NamedTuple):
    data: Path
    out: Path  # the folder for pictures
    model: str = "default"  # the aligner, or for recognition the preset
    every: int = 1  # use every n-th image
    seed: int = 0
    overwrite: bool = False

    def folder(self, *names: str) -> Path:
        """The first of these data sets in the data folder, which may also be that set itself."""
        for name in names:
            if (self.data / name).is_dir():
                return self.data / name
            if self.data.is_dir() and self.data.resolve().as_posix().lower().endswith(f"/{name}"):
                return self.data
        raise ProbfaceError(f"{self.data}: has no folder {names[0]}")

    def save(self, plot: Any, name: str) -> None:
        from probface.reporting.axes import save_plot

        self.out.mkdir(parents=True, exist_ok=True)
        save_plot(plot, self.out / name, overwrite=self.overwrite)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: Sequence[Any]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)


def _cell(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float | np.floating) else str(value)


def interval(values: Any, groups: Any = None, scale: float = 100, digits: int = 1) -> str:
    """A mean with its 95% bootstrap interval, over groups or else over the values."""
    mean, low, high = scale * np.array(bootstrap_mean(values, range(len(values)) if groups is None else groups))
    return f"{mean:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def share(flags: ArrayLike, groups: Sequence[object] | None = None, digits: int = 1) -> str:
    """A share in %. If no case differs the bootstrap says nothing, so the interval is the binomial one, over groups."""
    flags = np.asarray(flags, bool)
    if flags.any() and not flags.all():
        return interval(flags, groups, digits=digits)
    room = 100 * (1 - 0.05 ** (1 / len(flags if groups is None else set(groups))))
    mean, low, high = (100, 100 - room, 100) if flags.all() else (0, 0, room)
    return f"{mean:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"

"""What a protocol is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.errors import ProbfaceError
from probface.inference.scoring import bootstrap_mean

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Row = Sequence[object]
# The person or photo that each case belongs to.
Groups = Sequence[object] | np.ndarray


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

    def save(self, plot: Axes | Figure, name: str) -> None:
        from probface.reporting.axes import save_plot

        self.out.mkdir(parents=True, exist_ok=True)
        save_plot(plot, self.out / name, overwrite=self.overwrite)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: Sequence[Row]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        cells = [" | ".join(map(_cell, line)) for line in lines]
        body = "".join(f"| {line} |\n" for line in cells)
        return f"## {self.title}\n\n{body}"


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float | np.floating) else str(value)


def interval(values: ArrayLike, groups: Groups | None = None, scale: float = 100, digits: int = 1) -> str:
    """A mean with its 95% bootstrap interval, over groups or else over the values."""
    values = np.asarray(values)
    labels = range(len(values)) if groups is None else list(groups)
    mean, low, high = scale * np.array(bootstrap_mean(values, labels))
    return _with_ends(mean, low, high, digits)


def share(flags: ArrayLike, groups: Groups | None = None, digits: int = 1) -> str:
    """A share in %. If no case differs the bootstrap says nothing, so the interval is the binomial one, over groups."""
    flags = np.asarray(flags, bool)
    if flags.any() and not flags.all():
        return interval(flags, groups, digits=digits)
    trials = len(flags) if groups is None else len(set(groups))
    room = 100 * (1 - 0.05 ** (1 / trials))
    return _with_ends(100, 100 - room, 100, digits) if flags.all() else _with_ends(0, 0, room, digits)


def _with_ends(mean: float, low: float, high: float, digits: int) -> str:
    return f"{mean:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"

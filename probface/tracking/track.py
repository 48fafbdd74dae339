"""The posterior of one face's landmarks through a clip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.measurements import (
    FACIAL,
    NAMES,
    SUMMARY,
    Functions,
    head_offsets,
    measure,
    names_of,
    summarise,
)
from probface.alignment.model import AlignmentModel
from probface.alignment.result import LABELS, check_draws, decompose
from probface.errors import ProbfaceError, check_choice
from probface.inference import student
from probface.inference.gaussian import sqrt2
from probface.inference.runtime import MAX_DRAWS, check_count, check_total
from probface.inference.seeds import Seed, as_number, generator
from probface.io.files import PathLike
from probface.io.video import VideoLike, redraw
from probface.tracking import blinks
from probface.tracking.trajectory import BLOCK, Trajectory

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from xarray import DataTree

# How many coordinates a tree holds by default, at most: about 12 MB.
TREE_NUMBERS = 2_200_000


class Stay(NamedTuple):
    first: int  # the row at which it starts
    trajectory: Trajectory


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One row for each frame. Where ``found`` is false, landmarks and covariance are NaN.

    Example:
        >>> track = pf.track(pf.demo.clip(10))
        >>> track.sample(100).shape
        (100, 10, 68, 2)
        >>> roll = track.measurements().xs("roll", level="measurement")
        >>> bool(roll["upper"][9] < roll["lower"][0])
        True
    """

    frame: np.ndarray  # the row's number in the clip
    time: np.ndarray
    found: np.ndarray
    confidence: np.ndarray
    landmarks: np.ndarray
    covariance: np.ndarray
    settings: dict[str, object]
    model: AlignmentModel
    stays: list[Stay]
    clip_time: np.ndarray  # of all the clip's frames

    def __repr__(self) -> str:
        return f"Track({len(self.time)} frames over {np.ptp(self.time):.2f} s, face found in {self.found.sum()})"

    def sample(self, draws: int = 100, seed: Seed = 0) -> np.ndarray:
        """Whole trajectories, ``(draws, frames, landmarks, 2)``. They bridge short gaps, and are NaN in long ones."""
        check_draws(1, draws, len(self.time), self.landmarks[0].size)
        samples = np.full((draws, *self.landmarks.shape), np.nan, np.float32)
        for rows, paths, _ in self._paths(draws, seed):
            samples[:, rows] = paths
        return samples

    def measurements(
        self, functions: Functions | None = None, *, probability: float = 0.9, draws: int = 200, seed: Seed = 0
    ) -> DataFrame:
        """As ``Alignment.measurements``, by ``frame`` and ``measurement``, with each frame's ``time``."""
        from pandas import DataFrame, MultiIndex

        names, summary = self.measure(functions, probability, draws, seed)
        index = MultiIndex.from_product([self.frame, names], names=["frame", "measurement"])
        table = DataFrame(summary.reshape(-1, len(SUMMARY)), index, list(SUMMARY))
        return table.assign(time=np.repeat(self.time, len(names)))

    def measure(
        self, functions: Functions | None = None, probability: float = 0.9, draws: int = 200, seed: Seed = 0
    ) -> tuple[list[str], np.ndarray]:
        """That table's names, and its numbers by frame."""
        names = names_of(functions, self.landmarks.shape[1])
        summary = np.full((len(self.time), len(names), len(SUMMARY)), np.nan)
        for rows, paths, offsets in self._paths(draws, seed):
            summary[rows] = summarise(measure(paths, functions, offsets[:, None]), probability)
        return names, summary

    def sample_measurements(
        self, functions: Functions | None = None, *, draws: int = 200, seed: Seed = 0
    ) -> dict[str, np.ndarray]:
        """Each measurement in whole trajectories, ``(draws, frames)``, for questions about several frames at once."""
        names = names_of(functions, self.landmarks.shape[1])
        check_draws(1, draws, len(self.time), len(names))
        values = {name: np.full((draws, len(self.time)), np.nan, np.float32) for name in names}
        for rows, paths, offsets in self._paths(draws, seed):
            for name, own in measure(paths, functions, offsets[:, None]).items():
                values[name][:, rows] = own
        return values

    def blinks(self, *, draws: int = 200, seed: Seed = 0) -> DataFrame:
        """A row for each possible blink: its ``frame`` and ``time``, ``start``, ``end`` and ``probability``."""
        from pandas import DataFrame

        if self.landmarks.shape[1] != 68:
            raise ProbfaceError("blinks need the 68-point markup")
        check_draws(1, draws, len(self.time), 1)
        openness = np.empty((draws, len(self.time)), np.float32)
        for rows, paths, _ in self._paths(draws, seed):
            openness[:, rows] = (FACIAL["left_eye_openness"](paths) + FACIAL["right_eye_openness"](paths)) / 2
        events = []
        for first, trajectory in self.stays:
            seen = first + np.flatnonzero(trajectory.observations.found)
            own = blinks.find_blinks(self.time[seen], openness[:, seen])
            events += [(self.frame[seen[row]], *rest) for row, *rest in own]
        return DataFrame(events, columns=list(blinks.COLUMNS)).astype(blinks.COLUMNS)

    def _paths(self, draws: int, seed: Seed) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows, their draws, and what the head's form adds to each draw's angles."""
        draws = check_count("draws", draws, 1, MAX_DRAWS)
        check_total(f"{draws:,} draws", draws * BLOCK * self.landmarks[0].size)
        rng = generator(seed, self.landmarks)
        for first, trajectory in self.stays:
            offsets = head_offsets(draws, rng)
            for frames, paths in trajectory.draws(draws, rng):
                yield slice(first + frames.start, first + frames.stop), paths, offsets

    def to_arviz(self, draws: int | None = None, seed: Seed = 0, chains: int = 2) -> DataTree:
        """Independent draws of the whole trajectory.

        Without ``draws`` a chain has 100, and fewer in a long clip, to keep the tree small.
        """
        from probface.reporting.trees import to_tree

        if draws is None:
            draws = int(np.clip(TREE_NUMBERS // max(1, chains * self.landmarks.size), 4, 100))
        check_draws(chains, draws, len(self.time), self.landmarks[0].size)
        seed = as_number(seed)
        posterior = decompose(
            self.model, self.sample(chains * draws, seed).reshape(chains, draws, *self.landmarks.shape)
        )
        groups = {
            "posterior": {name: part.astype(np.float32, copy=False) for name, part in posterior.items()},
            "constant_data": {"time": self.time, "found": self.found, "confidence": self.confidence},
        }
        labels = LABELS.along("frame", [name for group in groups.values() for name in group])
        return to_tree(groups, labels.plus({}, frame=self.frame.tolist()), {**self.settings, "seed": seed})

    def plot(self, ax: Axes | None = None, landmark: int = 0) -> Axes:
        """One landmark's movement over time, with a band of two standard deviations."""
        from probface.reporting.landmarks import plot_movement

        return plot_movement(ax, self.time, self.landmarks[:, landmark], self.covariance[:, landmark])

    def plot_measurement(
        self, measurement: str | Functions, ax: Axes | None = None, *, probability: float = 0.9, seed: Seed = 0
    ) -> Axes:
        """A built-in measurement by its name, or your own as ``{name: function}``, over time with its band."""
        from probface.reporting.landmarks import plot_bands

        if isinstance(measurement, str):
            check_choice("measurement", measurement, NAMES)
        names, summary = self.measure(None if isinstance(measurement, str) else measurement, probability, seed=seed)
        shown = [measurement] if isinstance(measurement, str) else names
        return plot_bands(ax, self.time, {name: summary[:, names.index(name)] for name in shown})

    def annotate(self, video: VideoLike, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the video again with the 90% credible ellipses."""
        annotate([self], self.clip_time, video, path, overwrite)


def annotate(tracks: Sequence[Track], times: ArrayLike, video: VideoLike, path: PathLike, overwrite: bool) -> None:
    from probface.reporting.overlay import draw_ellipses

    def draw(index: int, pixels: np.ndarray) -> np.ndarray:
        faces = []
        for track in tracks:
            row = index - track.frame[0]
            if 0 <= row < len(track.found) and track.found[row]:
                squared = student.radius_squared(0.9, float(track.model.calibration.dof))
                faces.append((track.landmarks[row], sqrt2(squared * track.covariance[row])))
        return draw_ellipses(pixels, faces)

    redraw(video, np.asarray(times), draw, path, overwrite)

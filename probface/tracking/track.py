"""One face's landmarks through a clip."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.model import AlignmentModel
from probface.alignment.result import LABELS, Alignment, check_draws, decompose, draw_landmarks
from probface.inference import student
from probface.inference.gaussian import sqrt2
from probface.inference.seeds import Seed, as_number, generator
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import Frame, VideoLike, read_frames, redraw
from probface.tracking.tracker import MEMORY, Tracker

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

# How many coordinates a tree holds by default, at most: about 12 MB.
TREE_NUMBERS = 2_200_000


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One row for each frame. Where ``found`` is false, landmarks and covariance are NaN."""

    time: np.ndarray
    found: np.ndarray
    confidence: np.ndarray
    landmarks: np.ndarray
    covariance: np.ndarray
    settings: dict[str, object]
    model: AlignmentModel

    def __repr__(self) -> str:
        return f"Track({len(self.time)} frames over {np.ptp(self.time):.2f} s, face found in {self.found.sum()})"

    def to_arviz(self, draws: int | None = None, seed: Seed = 0, chains: int = 2) -> DataTree:
        """Draws from each frame's filtering posterior. They are independent from frame to frame.

        Without ``draws`` a chain has 100, and fewer in a long clip, to keep the tree small.
        """
        from probface.reporting.trees import to_tree

        if draws is None:
            draws = int(np.clip(TREE_NUMBERS // max(1, chains * self.landmarks.size), 4, 100))
        check_draws(chains, draws, len(self.time), self.landmarks[0].size)
        seed = as_number(seed)
        rng = generator(seed, self.landmarks)
        samples = np.full((chains * draws, *self.landmarks.shape), np.nan, np.float32)
        for index in np.flatnonzero(self.found):
            own = self.landmarks[index], self.covariance[index]
            samples[:, index] = draw_landmarks(self.model, *own, len(samples), rng)
        posterior = decompose(self.model, samples.reshape(chains, draws, *self.landmarks.shape))
        groups = {
            "posterior": {name: part.astype(np.float32, copy=False) for name, part in posterior.items()},
            "constant_data": {"time": self.time, "found": self.found, "confidence": self.confidence},
        }
        labels = LABELS.along("frame", [name for group in groups.values() for name in group])
        return to_tree(groups, labels, {**self.settings, "seed": seed})

    def plot(self, ax: Axes | None = None, landmark: int = 0) -> Axes:
        """One landmark's movement over time, with a band of two standard deviations."""
        from probface.reporting.landmarks import plot_movement

        return plot_movement(ax, self.time, self.landmarks[:, landmark], self.covariance[:, landmark])

    def annotate(self, video: VideoLike, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the video again with the 90% credible ellipses."""
        from probface.reporting.overlay import draw_ellipses

        squared = student.radius_squared(0.9, float(self.model.calibration.dof))

        def draw(index: int, pixels: np.ndarray) -> np.ndarray:
            faces = [(self.landmarks[index], sqrt2(squared * self.covariance[index]))] if self.found[index] else []
            return draw_ellipses(pixels, faces)

        redraw(video, self.time, draw, path, overwrite)


def follow_one(frames: Iterable[Frame], tracker: Tracker) -> Iterator[tuple[Frame, Alignment | None]]:
    """Stay with the most confident face. Once it is lost a newcomer may take over, but never a bystander."""
    lead: int | None = None
    bystanders: set[int] = set()
    for frame in frames:
        faces = tracker.step(frame)
        if lead not in faces:
            lead = next((number for number in faces if number not in bystanders), lead)
        if lead in faces:
            bystanders = (bystanders | faces.keys()) - {lead} & tracker.followed.keys()
        yield frame, None if lead is None else faces.get(lead)


def collect(steps: Iterable[tuple[Frame, Alignment | None]], tracker: Tracker) -> Track:
    aligner = tracker.aligner
    points = len(aligner.model.mesh.mean)
    row = np.dtype(
        [("time", float), ("confidence", float), ("mean", float, (points, 2)), ("cov", float, (points, 2, 2))]
    )
    rows = np.fromiter(
        (
            (frame.time, face.confidence, face.landmarks, face.covariance) if face else (frame.time, 0, np.nan, np.nan)
            for frame, face in progress(steps, "tracking")
        ),
        row,
    )
    settings = {"model": aligner.name, **aligner.settings._asdict(), "memory": tracker.memory}
    return Track(
        rows["time"], rows["confidence"] > 0, rows["confidence"], rows["mean"], rows["cov"], settings, aligner.model
    )


def track(
    video: VideoLike,
    model: Aligner | PathLike = "default",
    *,
    box: ArrayLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
    memory: float = MEMORY,
) -> Track:
    """Follow one face through a video: the one in ``box`` on the first frame, or else the most confident.

    ``memory`` is the time in seconds over which the belief about the face's shapes fades.
    """
    tracker = Tracker(as_aligner(model), box, memory)
    return collect(follow_one(read_frames(video, fps, times), tracker), tracker)

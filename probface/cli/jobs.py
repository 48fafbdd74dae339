"""What ``align`` and ``track`` do to one file. A job travels to Dask's workers, so it holds only its options."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

import probface as pf
from probface.errors import ProbfaceError
from probface.io import archive
from probface.io.journal import Table

DRAWS = 400
FACE_FIELDS = ("confidence", "box", "dof", "landmarks", "covariance")
FRAME_FIELDS = ("frame", "time", "found", "confidence", "landmarks", "covariance")


class Fitting(NamedTuple):
    model: str
    digest: str  # of the model and of the release that runs it
    method: str | None
    local: str | None
    smallest_face: float


def fitting(model: str, method: str | None, local: str | None, smallest_face: float) -> Fitting:
    """The options, once they are seen to make an aligner."""
    chosen = Fitting(model, _digest(model), method, local, smallest_face)
    _aligner(chosen)
    return chosen


class Job(NamedTuple):
    fitting: Fitting
    box: list[float] | None
    wants_measurements: bool
    seed: int
    fps: float | None = None
    everyone: bool = False

    @property
    def landmarks(self) -> int:
        return len(_aligner(self.fitting).model.mesh.mean)

    @property
    def measures(self) -> bool:
        return self.wants_measurements and self.landmarks == 68

    def for_workers(self) -> "Job":
        """They run in other folders."""
        model = self.fitting.model
        absolute = model if model in archive.SHIPPED else str(Path(model).absolute())
        return self._replace(fitting=self.fitting._replace(model=absolute))

    def faces(self, image: Path) -> "list[pf.Alignment]":
        aligner = _aligner(self.fitting)
        return aligner.align(image) if self.box is None else [aligner.fit(image, self.box)]

    def tracks(self, video: Path) -> "list[pf.Track]":
        if self.everyone:
            return pf.track_all(video, _aligner(self.fitting), fps=self.fps)
        return [pf.track(video, _aligner(self.fitting), box=self.box, fps=self.fps)]

    def face_table(self, faces: "Sequence[pf.Alignment]") -> Table:
        table = {"face": np.arange(len(faces))}
        table |= {field: np.array([getattr(face, field) for face in faces]) for field in FACE_FIELDS}
        if self.measures:
            table["measurements"] = np.array([face.measure(draws=DRAWS, seed=self.seed)[1] for face in faces])
        return table

    def track_table(self, tracks: "Sequence[pf.Track]") -> Table:
        table = {"track": np.repeat(np.arange(len(tracks)), [len(track.time) for track in tracks])}
        table |= {field: _joined([getattr(track, field) for track in tracks]) for field in FRAME_FIELDS}
        if self.measures:
            table["measurements"] = _joined([track.measure(seed=self.seed)[1] for track in tracks])
        return table

    def align(self, image: Path) -> Table:
        return self.face_table(self.faces(image))

    def track(self, video: Path) -> Table:
        return self.track_table(self.tracks(video))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts else np.zeros(0)


def _digest(model: str) -> str:
    return f"{version('probface')} {archive.digest(archive.locate(model)).hex()}"


@lru_cache(maxsize=4)
def _aligner(chosen: Fitting) -> "pf.Aligner":
    if _digest(chosen.model) != chosen.digest:
        raise ProbfaceError("a worker has another release of probface, or another model, than this machine")
    return pf.Aligner(chosen.model, method=chosen.method, local=chosen.local, smallest_face=chosen.smallest_face)

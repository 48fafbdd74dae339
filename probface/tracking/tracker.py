"""Following faces from frame to frame."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner
from probface.alignment.fit import Memory, anchor
from probface.alignment.result import Alignment
from probface.detection import finder
from probface.errors import ProbfaceError
from probface.inference.geometry import Similarity
from probface.io.video import Frame

# How often to look for newcomers while nobody is missing, and how long to wait for someone who is (seconds).
SEARCH_INTERVAL, PATIENCE = 0.3, 2.0
# Over how many seconds the belief about a face's shapes fades back to the PCA prior.
MEMORY = 0.5


@dataclass
class _Followed:
    face: Alignment
    time: float
    memory: Memory
    visible: bool = True


class Tracker:
    """Follows every face in a video, or with ``box`` only the one that it marks in the first frame."""

    def __init__(self, aligner: Aligner, box: ArrayLike | None = None, memory: float = MEMORY) -> None:
        if not memory >= 0:
            raise ProbfaceError(f"memory is a number of seconds from 0 to infinity, not {memory!r}")
        self.aligner, self.box, self.memory = aligner, box, memory
        self.followed: dict[int, _Followed] = {}
        self._numbers = count()
        self._searched = -math.inf
        belief = anchor(aligner.model.mesh, aligner.settings)
        self._blank = Memory(belief.mean, belief, np.float32(0))  # type: ignore[arg-type]

    def step(self, frame: Frame) -> dict[int, Alignment]:
        """The faces in this frame, by the number of their track."""
        if self.box is not None and not self.followed:
            face = self.aligner.fit(frame.pixels, self.box)
            self._begin(next(self._numbers), face, frame.time)
        for number, track in list(self.followed.items()):
            if track.visible:
                self._advance(number, frame)
            elif frame.time - track.time > PATIENCE and self.box is None:
                del self.followed[number]

        due = self.box is None and frame.time - self._searched >= SEARCH_INTERVAL
        missing = not all(track.visible for track in self.followed.values())
        if due or missing or not self.followed:
            self._searched = frame.time
            known = list(self._visible().values())
            self._adopt(self.aligner.search(frame.pixels, known), frame.time)
        return self._visible()

    def _visible(self) -> dict[int, Alignment]:
        return {number: track.face for number, track in self.followed.items() if track.visible}

    def _begin(self, number: int, face: Alignment, time: float) -> None:
        self.followed[number] = _Followed(face, time, self._blank)

    def _advance(self, number: int, frame: Frame) -> None:
        track = self.followed[number]
        keep = np.float32(math.exp((track.time - frame.time) / self.memory) if self.memory else 0)
        start = Similarity(*np.array([track.face.pose]).T)
        memory = track.memory._replace(keep=keep)  # type: ignore[arg-type]
        [face] = self.aligner.fit_poses([frame.pixels], start, [memory])
        # Two tracks can slide onto one face; the older keeps it.
        older = [seen for other, seen in self._visible().items() if other < number]
        taken = any(finder.same_face(seen.pose, face.pose) for seen in older)
        if face.confidence > 0.5 and not taken:
            learned = face.trace.fit.memory
            assert learned is not None
            self.followed[number] = _Followed(face, frame.time, learned)
        else:
            track.visible = False

    def _adopt(self, found: list[Alignment], time: float) -> None:
        """Give each missing track the nearest new face if it is close, and start tracks for the rest."""
        pairs = [
            (abs(face.pose.shift - track.face.pose.shift) / abs(track.face.pose.factor), number, face)
            for number, track in self.followed.items()
            for face in found
            if not track.visible
        ]
        for distance, number, face in sorted(pairs, key=lambda pair: pair[0]):
            if distance < 1 and face in found and not self.followed[number].visible:
                self._begin(number, face, time)
                found.remove(face)
        if self.box is None:
            for face in found:
                self._begin(next(self._numbers), face, time)

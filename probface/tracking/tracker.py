"""Following faces from frame to frame: each is fitted from where it was, and then told whose it is."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner
from probface.alignment.fit import Memory, anchor
from probface.alignment.result import Alignment
from probface.detection.finder import same_face
from probface.errors import ProbfaceError
from probface.inference.geometry import Similarity
from probface.io.crops import cut
from probface.io.video import Frame
from probface.tracking import association, runs
from probface.tracking.association import Expectation, Looks, looks_of, thumbnail

# How often to look for newcomers while nobody is missing, and how long to wait for someone who is (seconds).
SEARCH_INTERVAL, PATIENCE = 0.3, 2.0
# Over how many seconds the belief about a face's shapes fades back to the PCA prior.
MEMORY = 0.5
# Two thumbnails that correlate so well show one person in one place.
ALIKE = 0.97


class _Followed(NamedTuple):
    face: Alignment
    memory: Memory
    expected: Expectation
    fitted: float  # when
    ahead: Sequence[runs.Run] = ()


class _Candidate(NamedTuple):
    face: Alignment
    looks: Looks
    source: int | None  # the track that it was fitted from


class Tracker:
    """Follows every face in a video, or with ``box`` only the one that it marks in the first frame.

    For ``rest`` seconds after a fit, a face that still looks alike keeps that very fit.
    """

    def __init__(
        self, aligner: Aligner, box: ArrayLike | None = None, memory: float = MEMORY, rest: float = 0.0
    ) -> None:
        if not memory >= 0:
            raise ProbfaceError(f"memory is a number of seconds from 0 to infinity, not {memory!r}")
        self.aligner, self.box, self.memory, self.rest = aligner, box, memory, rest
        self.followed: dict[int, _Followed] = {}
        self.lead: int | None = None  # while this track is in sight, nobody else is missed
        self._visible: list[int] = []
        self._numbers = count()
        self._searched = -math.inf
        belief = anchor(aligner.model.mesh, aligner.settings)
        self._blank = Memory(belief.mean, belief, np.float32(0))  # type: ignore[arg-type]

    def step(self, frame: Frame, coming: Sequence[Frame] = ()) -> dict[int, Alignment]:
        """The faces in this frame, by the number of their track. A repeated picture gives the very same fits.

        Given the frames that are ``coming``, it starts on those too.
        """
        if self.box is None:
            waiting = {n: own for n, own in self.followed.items() if frame.time - own.expected.time <= PATIENCE}
            self.followed = {n: own for n, own in self.followed.items() if n in waiting or n in self._visible}
        elif not self.followed:
            return self._begin_in_box(frame, self.box)

        candidates = self._advance(frame)
        owners = self._associate(frame.time, candidates)
        due = self.box is None and frame.time - self._searched >= SEARCH_INTERVAL
        missed = len(owners) < len(self.followed) and self.lead not in owners.values()
        if due or missed or not self.followed:
            self._searched = frame.time
            # A fit that nobody owns may have slid off its face, so only the finder can start a track.
            candidates = [candidates[index] for index in owners]
            found = self.aligner.search(frame.pixels, [candidate.face for candidate in candidates])
            candidates += [_Candidate(face, looks_of(frame.pixels, face), None) for face in found]
            owners = self._associate(frame.time, candidates)

        for index, (face, looks, source) in enumerate(candidates):
            if index in owners:
                self._continue(owners[index], candidates[index], frame.time, coming)
            elif self.box is None and source is None:
                owners[index] = self._begin(frame.time, face, looks)
        self._visible = sorted(owners.values())
        return {number: self.followed[number].face for number in self._visible}

    def _continue(self, number: int, candidate: _Candidate, time: float, coming: Sequence[Frame]) -> None:
        before, (face, looks, source) = self.followed[number], candidate
        memory = (face.trace.fit.memory if source == number else None) or self._blank
        expected = association.seen_again(before.expected, time, face, looks)
        fitted = before.fitted if face is before.face else time
        ahead = before.ahead if face is runs.face_at(before.ahead, time) else ()
        ahead = runs.extended(self.aligner.fitter, ahead, face, memory, expected, coming, self._keep)
        self.followed[number] = _Followed(face, memory, expected, fitted, ahead)

    def _begin(self, time: float, face: Alignment, looks: Looks) -> int:
        number = next(self._numbers)
        self.followed[number] = _Followed(face, self._blank, association.first_sight(time, face, looks), time)
        return number

    def _begin_in_box(self, frame: Frame, box: ArrayLike) -> dict[int, Alignment]:
        """While the box holds no face, it is tried again on each frame."""
        start = Similarity(*np.array([self.aligner.fit(frame.pixels, box).pose]).T)
        [face] = self.aligner.fit_poses([frame.pixels], start, [self._blank])
        if face.confidence <= 0.5:
            return {}
        self._visible = [self._begin(frame.time, face, looks_of(frame.pixels, face))]
        return {self._visible[0]: face}

    def _advance(self, frame: Frame) -> list[_Candidate]:
        """Each face of the last frame, fitted again from where it was."""
        candidates: list[_Candidate] = []
        moved: dict[int, _Followed] = {}
        for number in self._visible:
            track = self.followed[number]
            if self._keeps_fit(track, frame):
                candidates.append(_Candidate(track.face, track.expected.looks, number))
            else:
                moved[number] = track
        fits = {number: face for number, track in moved.items() if (face := runs.face_at(track.ahead, frame.time))}
        fits |= self._fit(frame, {number: track for number, track in moved.items() if number not in fits})
        for number, track in moved.items():
            face = fits[number]
            # Two fits can slide onto one face; whose it is comes after.
            if face.confidence > 0.5 and not any(same_face(other.face.pose, face.pose) for other in candidates):
                candidates.append(_Candidate(face, looks_of(frame.pixels, face, track.expected.looks), number))
        return candidates

    def _fit(self, frame: Frame, tracks: dict[int, _Followed]) -> dict[int, Alignment]:
        if not tracks:
            return {}
        starts = Similarity(*np.array([track.face.pose for track in tracks.values()]).T)
        memories = [track.memory._replace(keep=self._keep(frame.time - track.fitted)) for track in tracks.values()]  # type: ignore[arg-type]
        return dict(zip(tracks, self.aligner.fit_poses([frame.pixels] * len(tracks), starts, memories), strict=True))

    def _keeps_fit(self, track: _Followed, frame: Frame) -> bool:
        trace = track.face.trace
        crop = cut(frame.pixels, trace.to_image, len(trace.crop))
        if frame.time - track.fitted < self.rest:
            pose = trace.to_image.inverse().after(track.face.pose)
            return bool(thumbnail(crop, pose) @ thumbnail(trace.crop, pose) > ALIKE)
        # A fit depends a little on where its crop was cut, so fitting one picture again would invent a movement.
        return np.array_equal(crop, trace.crop)

    def _keep(self, elapsed: float) -> np.float32:
        return np.float32(math.exp(-elapsed / self.memory) if self.memory else 0)

    def _associate(self, time: float, candidates: list[_Candidate]) -> dict[int, int]:
        """For each candidate that continues a track, that track's number."""
        numbers = list(self.followed)
        odds = [
            [association.log_odds(track.expected, time, face, looks) for track in self.followed.values()]
            for face, looks, _ in candidates
        ]
        return {row: numbers[column] for row, column in association.assign(odds)}


def follow_all(
    frames: Iterable[Frame], tracker: Tracker, live: bool = True
) -> Iterator[tuple[Frame, dict[int, Alignment]]]:
    """Each frame with its faces. Unless the answers are wanted ``live``, a few frames are read ahead."""
    for frame, coming in ((frame, ()) for frame in frames) if live else runs.with_coming(frames):
        yield frame, tracker.step(frame, coming)


def follow_one(
    frames: Iterable[Frame], tracker: Tracker, live: bool = True
) -> Iterator[tuple[Frame, Alignment | None, int]]:
    """Each frame with the most confident face, and its track's number.

    Once that face is lost a newcomer may take over, but never a bystander.
    """
    lead = -1
    bystanders: set[int] = set()
    for frame, faces in follow_all(frames, tracker, live):
        if lead not in faces:
            lead = next((number for number in faces if number not in bystanders), lead)
        if lead in faces:
            tracker.lead = lead
            bystanders = (bystanders | faces.keys()) - {lead} & tracker.followed.keys()
        yield frame, faces.get(lead), lead

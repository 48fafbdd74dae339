"""From a video to tracks: of one face, of all faces, or frame by frame."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceWarning
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import VideoLike, read_frames
from probface.tracking.motion import Motion, Observation
from probface.tracking.track import Stay, Track
from probface.tracking.tracker import MEMORY, PATIENCE, Tracker, follow_all, follow_one
from probface.tracking.trajectory import filter_frame, filter_stay


class Estimate(NamedTuple):
    """A face's landmarks given the frames so far. Without the face they are NaN."""

    frame: int
    time: float
    found: bool
    confidence: float
    landmarks: np.ndarray
    covariance: np.ndarray


class Sighted(NamedTuple):
    """As much of one frame's fit as smoothing needs."""

    frame: int
    confidence: float
    landmarks: np.ndarray
    covariance: np.ndarray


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

    Example:
        >>> pf.track(pf.demo.clip(10))
        Track(10 frames over 0.36 s, face found in 10)
    """
    tracker = Tracker(as_aligner(model), box, memory)
    steps = follow_one(read_frames(video, fps, times), tracker, live=False)
    clock, people = _record((frame.time, {number: face} if face else {}) for frame, face, number in steps)
    if len(people) > 1:
        where = f"{os.fspath(video)}: " if isinstance(video, str | os.PathLike) else ""
        message = (
            f"{where}the face is lost, and a new one is followed from {clock[people[1][0].frame]:.2f} s; "
            "give a box to stay with one person, or use track_all"
        )
        warnings.warn(message, ProbfaceWarning, stacklevel=2)
    return _smoothed(tracker, clock, range(len(clock)), people)


def track_all(
    video: VideoLike,
    model: Aligner | PathLike = "default",
    *,
    fps: float | None = None,
    times: Iterable[float] | None = None,
    memory: float = MEMORY,
) -> list[Track]:
    """A track for each stay of each face, in the order of their arrival. Each runs from its first frame to its last.

    Example:
        >>> import numpy as np
        >>> twins = [np.hstack([frame, frame[:, ::-1]]) for frame in pf.demo.clip(5)]
        >>> len(pf.track_all(twins))
        2
    """
    tracker = Tracker(as_aligner(model), memory=memory)
    steps = follow_all(read_frames(video, fps, times), tracker, live=False)
    clock, people = _record((frame.time, faces) for frame, faces in steps)
    return [_smoothed(tracker, clock, range(own[0].frame, own[-1].frame + 1), [own]) for own in people]


def track_live(
    frames: VideoLike,
    model: Aligner | PathLike = "default",
    *,
    box: ArrayLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
    memory: float = MEMORY,
) -> Iterator[Estimate]:
    """As ``track``, but filtered alone: an answer after each frame of any iterator, as it arrives.

    Example:
        >>> [estimate.found for estimate in pf.track_live(iter(pf.demo.clip(3)))]
        [True, True, True]
    """
    tracker = Tracker(as_aligner(model), box, memory)
    points = len(tracker.aligner.model.mesh.mean)
    nowhere = np.full((points, 2), np.nan), np.full((points, 2, 2), np.nan)
    state, latest, followed = None, None, None
    last_time = last_seen = -np.inf
    for index, (frame, face, number) in enumerate(follow_one(read_frames(frames, fps, times), tracker)):
        if number != followed or frame.time - last_seen > PATIENCE:
            state, latest, last_time = None, None, frame.time
        if face:
            latest, followed, last_seen = _sighted(index, face), number, frame.time
        landmarks, covariance = nowhere
        if latest:
            seen = Observation(np.float64(frame.time - last_time), np.bool(face), latest.landmarks, latest.covariance)  # type: ignore[arg-type]
            state, filtered = filter_frame(tracker.aligner.model, state, seen, Motion())
            landmarks, covariance = map(np.asarray, filtered if face else nowhere)
        last_time = frame.time
        yield Estimate(index, frame.time, bool(face), face.confidence if face else 0.0, landmarks, covariance)


def observations(clock: np.ndarray, stay: Sequence[Sighted]) -> Observation:
    """Every frame from the first sighting to the last."""
    seen = np.array([own.frame for own in stay])
    frames = np.arange(seen[0], seen[-1] + 1)
    latest = np.searchsorted(seen, frames, "right") - 1
    elapsed = np.diff(clock[frames], prepend=clock[frames[0]])
    landmarks, covariance = (np.array([stay[index][part] for index in latest.tolist()]) for part in (2, 3))
    return Observation(elapsed, seen[latest] == frames, landmarks, covariance)  # type: ignore[arg-type]


def _sighted(frame: int, face: Alignment) -> Sighted:
    return Sighted(frame, face.confidence, face.landmarks.astype(np.float32), face.covariance.astype(np.float32))


def _record(moments: Iterable[tuple[float, Mapping[int, Alignment]]]) -> tuple[np.ndarray, list[list[Sighted]]]:
    """The frames' times, and each person's sightings."""
    clock = []
    people: dict[int, list[Sighted]] = {}
    for frame, (time, faces) in enumerate(progress(moments, "tracking")):
        clock.append(time)
        for number, face in faces.items():
            people.setdefault(number, []).append(_sighted(frame, face))
    return np.array(clock), list(people.values())


def _stays(clock: np.ndarray, people: Sequence[Sequence[Sighted]]) -> Iterator[Sequence[Sighted]]:
    """Runs of one person's sightings, with no long gap and nobody else's between them."""
    turns = sorted((own.frame, person, own) for person, sightings in enumerate(people) for own in sightings)
    breaks = [
        index
        for index, (before, now) in enumerate(pairwise(turns), 1)
        if before[1] != now[1] or clock[now[0]] - clock[before[0]] > PATIENCE
    ]
    for start, end in pairwise([0, *breaks, len(turns)] if turns else []):
        yield [own for *_, own in turns[start:end]]


def _smoothed(tracker: Tracker, clock: np.ndarray, frames: range, people: Sequence[Sequence[Sighted]]) -> Track:
    aligner = tracker.aligner
    size = len(frames), len(aligner.model.mesh.mean)
    found, confidence = np.zeros(len(frames), bool), np.zeros(len(frames))
    landmarks, covariance = np.full((*size, 2), np.nan), np.full((*size, 2, 2), np.nan)
    stays = []
    for stay in _stays(clock, people):
        rows = [own.frame - frames.start for own in stay]
        found[rows], confidence[rows] = True, [own.confidence for own in stay]
        stays.append(Stay(rows[0], filter_stay(aligner.model, observations(clock, stay), Motion())))
        for own, block in stays[-1].trajectory.blocks():
            landmarks[rows[0] :][own], covariance[rows[0] :][own] = block.landmarks
    landmarks[~found] = covariance[~found] = np.nan
    settings = {"model": aligner.name, **aligner.settings._asdict(), "memory": tracker.memory}
    numbers = np.array(frames)
    return Track(
        numbers, clock[numbers], found, confidence, landmarks, covariance, settings, aligner.model, stays, clock
    )

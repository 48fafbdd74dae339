"""Recognising everyone in a video."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import as_aligner
from probface.inference.runtime import check_count
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import VideoLike, read_frames
from probface.recognition.follower import Follower, Options, Prior
from probface.recognition.gallery import Gallery
from probface.recognition.model import Clip, RecognitionModel, as_model
from probface.recognition.result import Recognition
from probface.recognition.timeline import Timeline
from probface.tracking.tracker import Tracker


def recognize(
    video: VideoLike,
    gallery: Gallery | PathLike,
    *,
    seed: int = 0,
    method: str = "smc",
    particles: int | None = None,
    resampling: str = "fixed",
    tempered: bool = False,
    runs: int = 1,
    prior: Prior | None = None,
    box: ArrayLike | None = None,
    model: RecognitionModel | PathLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
) -> Recognition:
    """The posterior over who is in a video.

    Args:
        method: ``"smc"``, or ``"mcmc"`` for the paper's batch baseline, which adapts nothing between frames.
        particles: for each identity.
        resampling: how identities share particles: ``"fixed"``, ``"joint"`` or ``"pruned"``.
        tempered: bring each frame in gradually with HMC moves, so that the particles are a usable posterior.
        runs: independent runs of the filter; they are averaged, and are ArviZ's chains.
        prior: a weight for each name, and optionally for None (unknown).
        box: follow only the face that is here in the first frame.
        model: a ``RecognitionModel`` with other priors, or the path of a trained recogniser.
    """
    model, options = as_model(gallery, model), Options(method, particles, resampling, tempered, seed)
    check_count("runs", runs, 1, 100)

    def new_timeline(number: int) -> Timeline:
        return Timeline(number, model, [Follower(model, options, prior, run) for run in range(runs)])

    tracker = Tracker(as_aligner(model.gallery.aligner), box)
    timelines = [new_timeline(0)]
    occupants: dict[int, int] = {}  # the tracker's number for the face on each timeline
    clock, previous = [], None
    for index, frame in enumerate(progress(read_frames(video, fps, times), "recognising")):
        clock.append(frame.time)
        if previous is not None and _same_picture(frame.pixels, previous):
            for timeline in timelines:
                timeline.repeat(index, frame.time)
            continue
        previous = frame.pixels.copy()  # a camera may hand over the same buffer every time
        faces = tracker.step(frame)
        for number in [number for number in faces if number not in occupants.values()]:
            # A newcomer takes the place of whoever has left, so that a cut stays on one timeline.
            place = next(place for place in range(len(timelines) + 1) if occupants.get(place) not in faces)
            if place == len(timelines):
                timelines.append(new_timeline(place))
            timelines[place].restart()
            occupants[place] = number
        for place, timeline in enumerate(timelines):
            if face := faces.get(occupants.get(place, -1)):
                timeline.see(index, frame.time, model.sight(frame.pixels, face), face.box)
            else:
                timeline.miss(index, frame.time)
    return Recognition(timelines, np.array(clock))


def recognize_clip(model: RecognitionModel, clip: Clip, options: Options, runs: int = 1) -> Recognition:
    """The same for one face that was sighted before, so that protocols track each clip only once."""
    timeline = Timeline(0, model, [Follower(model, options, run=run) for run in range(runs)])
    for index, (time, sighting) in enumerate(clip):
        timeline.see(index, time, sighting)
    return Recognition([timeline], np.array([time for time, _ in clip]))


def _same_picture(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one[::32], other[::32]) and np.array_equal(one, other)

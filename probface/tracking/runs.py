"""Fitting a steady face's coming frames ahead of the tracker, several in one call.

JAX works on a run while Python tracks, searches and decodes, which keeps a second core busy. A run is only a guess
at where the face will be: a frame whose face has left the crop's middle is fitted again on its own.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from probface.alignment.fit import Memory
from probface.alignment.passes import Fitter, begin_fits
from probface.alignment.result import Alignment
from probface.inference.geometry import Similarity
from probface.io.video import Frame
from probface.tracking.association import Expectation

# The frames in a run, and how many are read ahead: the next run must begin before this one is used up.
RUN, AHEAD = 4, 7
# How far a face may be expected to move until a run's end, in its own sizes.
STEADY = 0.05


class Run(NamedTuple):
    times: list[float]
    faces: Callable[[], list[Alignment | None]]  # waits for them
    memory: Memory  # after the last frame


def with_coming(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Sequence[Frame]]]:
    """Each frame with those that follow it."""
    coming: deque[Frame] = deque()
    for frame in frames:
        # A camera may hand over the same array every time.
        coming.append(frame._replace(pixels=frame.pixels.copy()))
        if len(coming) > AHEAD:
            yield coming.popleft(), coming
    while coming:
        yield coming.popleft(), coming


def face_at(runs: Sequence[Run], time: float) -> Alignment | None:
    return next((run.faces()[run.times.index(time)] for run in runs if time in run.times), None)


def extended(
    fitter: Fitter,
    runs: Sequence[Run],
    face: Alignment,
    memory: Memory,
    expected: Expectation,
    coming: Sequence[Frame],
    keep: Callable[[float], np.float32],
) -> list[Run]:
    """The runs that lie ahead of this face, and one more if it is likely to be used."""
    runs = [run for run in runs if run.times[-1] > expected.time]
    last, memory = (runs[-1].times[-1], runs[-1].memory) if runs else (expected.time, memory)
    frames = [frame for frame in coming if frame.time > last][:RUN]
    # A detector that iterates gains nothing from a batch.
    if len(frames) < RUN or fitter.settings.iterations > 1 or fitter.calibrated:
        return runs
    times, images = map(list, zip(*frames, strict=True))
    drift = expected.velocity * (np.array(times) - expected.time)
    repeats = any(np.array_equal(one[::16, ::16], other[::16, ::16]) for one, other in pairwise(images))
    if abs(drift[-1]) > STEADY * expected.size or repeats:
        return runs
    poses = Similarity(np.full(RUN, face.pose.factor), face.pose.shift + drift)
    keeps = [keep(later - earlier) for earlier, later in pairwise([last, *times])]
    return [*runs, Run(times, *begin_fits(fitter, images, poses, memory, np.array(keeps)))]

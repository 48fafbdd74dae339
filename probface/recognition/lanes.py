"""Following everyone on screen. A lane holds one face at a time, and a newcomer takes the lane of whoever has left."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from probface.alignment.aligner import as_aligner
from probface.alignment.result import Alignment
from probface.inference.runtime import check_count
from probface.inference.seeds import random_key
from probface.io.video import Frame
from probface.recognition.following import Following, Options, Seen, Step
from probface.recognition.identity.model import Priors
from probface.recognition.model import RecognitionModel
from probface.tracking.association import thumbnail
from probface.tracking.tracker import ALIKE, Tracker


class Lane(NamedTuple):
    """One face, as of the latest frame."""

    belief: Following
    keys: list[PRNGKeyArray]  # one for each run
    visible: bool = True
    is_new: bool = True  # whether this frame is the face's first


class Moment(NamedTuple):
    time: float
    lanes: list[Lane]


def follower(model: RecognitionModel, options: Options, prior: np.ndarray) -> Step:
    options.check()
    check_count("runs", options.runs, 1, 100)
    return model.preset.follower(model.state_space, options, prior)


def advance(step: Step, options: Options, lane: Lane | None, frame: int, now: Seen) -> Lane:
    """Take in a frame that shows the face. Its random numbers depend on its first landmarks, so are its own."""
    landmarks = now.sighting.face.landmarks
    keys = lane.keys if lane else [random_key(options.seed, (landmarks, run)) for run in range(options.runs)]
    belief = step([_fold_in(key, frame) for key in keys], lane.belief if lane else None, now)
    return Lane(belief, keys, is_new=lane is None)


_fold_in = jax.jit(jax.random.fold_in)


def follow_everyone(
    model: RecognitionModel, step: Step, options: Options, frames: Iterable[Frame], box: ArrayLike | None
) -> Iterator[Moment]:
    # Frames that are close in time and look alike say the same. The paper's model takes them as independent.
    rest = 0.99 * model.priors.independent_after if isinstance(model.priors, Priors) else 0.0
    tracker = Tracker(as_aligner(model.gallery.aligner), box, rest=rest)
    lanes: dict[int, Lane] = {}
    occupants: dict[int, int] = {}  # the tracker's number for the face in each lane
    pictures: dict[int, np.ndarray] = {}  # of each lane's face, when it was last weighed
    for index, frame in enumerate(frames):
        faces = tracker.step(frame)
        newcomers = [number for number in faces if number not in occupants.values()]
        for number in newcomers:
            occupants[next(place for place in count() if occupants.get(place) not in faces)] = number
        for place, number in occupants.items():
            lane = None if number in newcomers else lanes[place]
            if lane and number not in faces:
                lanes[place] = lane._replace(visible=False, is_new=False)
            elif lane and _says_nothing(lane, frame, faces[number], pictures[place], rest):
                lanes[place] = _carried(lane, faces[number])
            else:
                now = Seen(frame.time, model.gallery.sight(frame.pixels, faces[number]))
                lanes[place] = advance(step, options, lane, index, now)
                pictures[place] = thumbnail(frame.pixels, faces[number].pose)
        yield Moment(frame.time, list(lanes.values()))


def follow_clip(step: Step, options: Options, clip: Iterable[Seen]) -> Iterator[Moment]:
    """The same for one face that was sighted before."""
    lane = None
    for index, now in enumerate(clip):
        lane = advance(step, options, lane, index, now)
        yield Moment(now.time, [lane])


def _says_nothing(lane: Lane, frame: Frame, face: Alignment, weighed: np.ndarray, rest: float) -> bool:
    """Whether the tracker kept its last fit, or the face has only moved since it was weighed a moment ago."""
    time, sighting = lane.belief.seen
    if face is sighting.face:
        return True
    return bool(lane.visible and frame.time - time < rest and thumbnail(frame.pixels, face.pose) @ weighed > ALIKE)


def _carried(lane: Lane, face: Alignment) -> Lane:
    time, sighting = lane.belief.seen
    figures = lane.belief.figures.copy()
    figures[:, 0] = 0  # no evidence; the particles are as they were
    belief = lane.belief._replace(seen=Seen(time, sighting._replace(face=face)), figures=figures, changed=False)
    return lane._replace(belief=belief, is_new=False)

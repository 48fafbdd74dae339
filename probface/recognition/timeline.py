"""A lane's record: a row for each frame, and the stretches in which one person was on screen."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from probface.io.names import show_name
from probface.recognition.following import Following
from probface.recognition.identity.preset import predict
from probface.recognition.lanes import Lane, Moment

# A stretch that never gets this sure is the start of the next one rather than a person of its own.
SETTLED = 0.9
# An absence of more seconds than this ends a stretch.
ABSENCE = 1.0


class Segment(NamedTuple):
    """Who was on screen when. ``identity`` is None for an unknown person."""

    track: int
    identity: str | None
    probability: float
    start: float
    end: float
    first_frame: int
    last_frame: int
    frames: int  # in which the face was seen

    def __str__(self) -> str:
        times = f"{self.start:8.2f} s to {self.end:8.2f} s"
        return f"{times}  track {self.track}  {self.probability:.4f}  {show_name(self.identity)}"


class Row(NamedTuple):
    probabilities: np.ndarray  # (runs, identities + 1)
    figures: np.ndarray | None = None  # (runs, 4, identities); None without the face
    box: np.ndarray | None = None


class Stretch(NamedTuple):
    segment: Segment
    belief: Following  # at its last frame
    settled: bool


class Timeline(NamedTuple):
    number: int
    rows: dict[int, Row]
    segments: list[Segment]
    last: dict[str | None, Following]  # by identity: particles are large, so only their last stretch keeps them


def record(
    moments: Iterable[Moment], names: list[str], prior: np.ndarray, switch_rate: float
) -> tuple[list[Timeline], np.ndarray]:
    """Every lane's timeline, and the frames' times."""
    timelines: list[Timeline] = []
    ongoing: dict[int, Stretch] = {}
    clock = []

    def close(stretch: Stretch) -> None:
        timeline = timelines[stretch.segment.track]
        timeline.segments.append(stretch.segment)
        timeline.last[stretch.segment.identity] = stretch.belief

    for frame, (time, lanes) in enumerate(moments):
        clock.append(time)
        timelines += [Timeline(number, {}, [], {}) for number in range(len(timelines), len(lanes))]
        for (number, rows, *_), lane in zip(timelines, lanes, strict=True):
            belief = lane.belief
            if not lane.visible:
                rows[frame] = Row(predict(belief.probabilities, prior, switch_rate * (time - belief.seen.time)))
                continue
            rows[frame] = Row(belief.probabilities, belief.figures.astype(np.float32), belief.seen.sighting.face.box)
            now = _one_frame(number, frame, time, belief, names)
            if before := ongoing.get(number):
                if _ends(before, now.segment, lane, can_switch=switch_rate > 0):
                    close(before)
                else:
                    now = _joined(before, now)
            ongoing[number] = now
    for stretch in ongoing.values():
        close(stretch)
    return timelines, np.array(clock)


def _one_frame(number: int, frame: int, time: float, belief: Following, names: list[str]) -> Stretch:
    probabilities = belief.probabilities.mean(0)
    best = int(probabilities.argmax())
    identity = names[best] if best < len(names) else None
    segment = Segment(number, identity, float(probabilities[best]), time, time, frame, frame, 1)
    return Stretch(segment, belief, segment.probability > SETTLED)


def _ends(before: Stretch, now: Segment, lane: Lane, can_switch: bool) -> bool:
    last = before.segment
    was_absent = now.first_frame > last.last_frame + 1 and now.start - last.end > ABSENCE
    may_be_another = lane.is_new or (can_switch and (before.settled or lane.belief.changed))
    return was_absent or (now.identity != last.identity and may_be_another)


def _joined(before: Stretch, now: Stretch) -> Stretch:
    first = before.segment
    segment = now.segment._replace(start=first.start, first_frame=first.first_frame, frames=first.frames + 1)
    return Stretch(segment, now.belief, before.settled or now.settled)

"""One track's record: a row for each frame, and the stretches in which one person was on screen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probface.inference.hypotheses import Switching
from probface.recognition.follower import Cloud, Follower
from probface.recognition.model import RecognitionModel
from probface.recognition.preset import Sighting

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
        who = "(unknown)" if self.identity is None else self.identity
        return f"{self.start:8.2f} s to {self.end:8.2f} s  track {self.track}  {self.probability:.4f}  {who}"


class Snapshot(NamedTuple):
    """The posterior at one frame, from every run."""

    frame: int
    sighting: Sighting
    clouds: list[Cloud]

    @property
    def probabilities(self) -> np.ndarray:
        return np.mean([cloud.probabilities for cloud in self.clouds], axis=0)


class Row(NamedTuple):
    probabilities: np.ndarray  # (runs, identities + 1)
    diagnostics: np.ndarray | None = None  # (runs, 4, identities); None without a new picture of the face
    box: np.ndarray | None = None


class Timeline:
    def __init__(self, number: int, model: RecognitionModel, followers: Sequence[Follower]) -> None:
        self.number, self.model, self.followers = number, model, followers
        self.rows: dict[int, Row] = {}
        self.segments: list[Segment] = []
        self.snapshots: dict[tuple[str | None, int], Snapshot] = {}  # by identity and frame
        self._settled = self._broken = False
        self._latest: Snapshot | None = None

    def restart(self) -> None:
        for follower in self.followers:
            follower.restart()
        self._broken = True

    def see(self, frame: int, time: float, sighting: Sighting, box: np.ndarray | None = None) -> None:
        features = self.model.preset.features(sighting)
        steps = [follower.step(time, sighting, features) for follower in self.followers]
        snapshot = Snapshot(frame, sighting, [follower.cloud for follower in self.followers])
        probabilities = np.array([cloud.probabilities for cloud in snapshot.clouds])
        self.rows[frame] = Row(probabilities, np.array([step[0] for step in steps], np.float32), box)
        self._extend(time, snapshot, changed=2 * sum(step[1] for step in steps) > len(steps))

    def repeat(self, frame: int, time: float) -> None:
        """The picture before has come again, which is no new observation."""
        if frame - 1 in self.rows:
            self.rows[frame] = self.rows[frame - 1]._replace(diagnostics=None)
        if self._latest and self._latest.frame == frame - 1:
            self._extend(time, self._latest._replace(frame=frame), changed=False)

    def miss(self, frame: int, time: float) -> None:
        self.rows[frame] = Row(np.array([follower.probabilities(time) for follower in self.followers]))

    def _extend(self, time: float, snapshot: Snapshot, changed: bool) -> None:
        probabilities, frame = snapshot.probabilities, snapshot.frame
        best = int(probabilities.argmax())
        identity = [*self.model.names, None][best]
        now = Segment(self.number, identity, float(probabilities[best]), time, time, frame, frame, 1)
        if self.segments:
            last = self.segments[-1]
            absent = frame > last.last_frame + 1 and time - last.end > ABSENCE
            can_change = isinstance(self.followers[0].belief, Switching) and (self._settled or changed)
            if absent or (identity != last.identity and (self._broken or can_change)):
                self._settled = False
            else:
                self.segments.pop()
                self.snapshots.pop((last.identity, last.last_frame))
                now = now._replace(start=last.start, first_frame=last.first_frame, frames=last.frames + 1)
        self.segments.append(now)
        self._settled |= now.probability > SETTLED
        self._broken, self._latest = False, snapshot
        # Particles are large: keep only each person's last finished stretch, and the open one.
        finished = {key[0]: key for key in self.snapshots}
        self.snapshots = {key: self.snapshots[key] for key in sorted(finished.values(), key=lambda key: key[1])}
        self.snapshots[identity, frame] = snapshot

"""The posterior over who is in a video."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probface.errors import ProbfaceError
from probface.inference.filter import Diagnostics, draw, weighted
from probface.inference.geometry import crop_frame
from probface.inference.runtime import check_count, check_seed
from probface.io.files import PathLike
from probface.io.names import show_name
from probface.io.video import VideoLike, redraw
from probface.recognition import gabor
from probface.recognition.follower import Cloud
from probface.recognition.model import DIMS
from probface.recognition.preset import unpack
from probface.recognition.timeline import Segment, Snapshot, Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset, DataTree


class Recognition:
    """Who is in a video. The attributes describe the person seen for longest, at their last frame.

    Attributes:
        identity: the most probable name; None for an unknown person or no face.
        probabilities: by name.
        unknown: the probability of nobody enrolled; with ``probabilities`` it sums to 1.
        found: whether any face was seen.
        segments: who is on screen when, over all tracks.
    """

    def __init__(self, timelines: Sequence[Timeline], time: np.ndarray) -> None:
        self._timelines, self.time, self.model = timelines, time, timelines[0].model
        self.segments: list[Segment] = sorted(
            (segment for timeline in timelines for segment in timeline.segments), key=lambda segment: segment.start
        )
        self.found = bool(self.segments)
        self.identity: str | None = None
        self._timeline, self._snapshot = timelines[0], None
        probabilities = np.append(np.zeros(len(self.model.names)), 1)
        if self.found:
            # Strangers on different tracks are different people.
            people = [(one.identity, one.track if one.identity is None else 0) for one in self.segments]
            seen: Counter[Any] = Counter()
            for person, segment in zip(people, self.segments, strict=True):
                seen[person] += segment.frames
            longest = seen.most_common(1)[0][0]
            own = [segment for person, segment in zip(people, self.segments, strict=True) if person == longest]
            last = max(own, key=lambda segment: segment.last_frame)
            self.identity = last.identity
            self._timeline = next(timeline for timeline in timelines if timeline.number == last.track)
            self._snapshot = self._timeline.snapshots[last.identity, last.last_frame]
            probabilities = self._snapshot.probabilities
        self.probabilities = dict(zip(self.model.names, probabilities[:-1].tolist(), strict=True))
        self.unknown = float(probabilities[-1])

        followers = self._timeline.followers
        self.seed = followers[0].options.seed
        self.settings = {
            "preset": self.model.gallery.preset,
            "recogniser": self.model.recogniser,
            **followers[0].options._replace(particles=followers[0].particles)._asdict(),
            "runs": len(followers),
            "prior": np.exp(followers[0].log_prior).tolist(),
            "priors": self.model.preset.priors._asdict(),
        }

    def __repr__(self) -> str:
        if not self.found:
            return f"Recognition(no face in {len(self.time)} frames)"
        best = ", ".join(f"{name!r}: {p:.3f}" for name, p in Counter(self.probabilities).most_common(3))
        return (
            f"Recognition(identity={self.identity!r}, {{{best}}}, unknown={self.unknown:.3f}, {len(self.time)} frames)"
        )

    @cached_property
    def tracks(self) -> list[Recognition]:
        """One result for each face that was on screen at the same time as the others."""
        return [Recognition([timeline], self.time) for timeline in self._timelines if timeline.segments]

    @cached_property
    def history(self) -> Dataset:
        """By frame, on this person's track: probabilities, one-step log-evidence, ESS and particle counts.

        The filter's figures are 0 in a frame with no face, and in one that repeats the picture before.
        """
        runs = self.by_run
        return runs.mean("chain").assign(found=runs.found, box=runs.box)

    @cached_property
    def by_run(self) -> Dataset:
        """``history`` for each run of the filter, along the dimension ``chain``."""
        import xarray as xr

        followers, names, frames = self._timeline.followers, self.model.names, len(self.time)
        before = np.exp(followers[0].log_prior) if self.found else np.append(np.zeros(len(names)), 1)
        probabilities = np.tile(before, (len(followers), frames, 1))
        diagnostics = np.zeros((len(Diagnostics._fields), len(followers), frames, len(names)), np.float32)
        boxes, found = np.zeros((frames, 4)), np.zeros(frames, bool)
        for frame, row in self._timeline.rows.items():
            probabilities[:, frame] = row.probabilities
            found[frame] = row.box is not None or row.diagnostics is not None
            if row.box is not None:
                boxes[frame] = row.box
            if row.diagnostics is not None:
                diagnostics[:, :, frame] = row.diagnostics.swapaxes(0, 1)
        dims = ("chain", "frame", "identity")
        variables = {
            "probabilities": (dims, probabilities[..., :-1]),
            "unknown": (dims[:2], probabilities[..., -1]),
            **{name: (dims, values) for name, values in zip(Diagnostics._fields, diagnostics, strict=True)},
            "found": ("frame", found),
            "box": (("frame", "box_part"), boxes),
        }
        coords = {"frame": np.arange(frames), "time": ("frame", self.time), "identity": names}
        return xr.Dataset(variables, {**coords, "box_part": ["x", "y", "width", "height"]})

    def _last(self) -> Snapshot:
        if self._snapshot is None:
            raise ProbfaceError("no face was found, so there are no particles")
        return self._snapshot

    def _points(self, states: np.ndarray, identity: int) -> np.ndarray:
        window = self._last().sighting.window
        return window.to_image(self.model.preset.points(states, window.points, identity))

    def _draws(self, cloud: Cloud, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """An identity from its posterior, then a state from its particles, or from the prior if it has none."""
        preset, people = self.model.preset, len(self.model.names)
        who = rng.choice(people + 1, draws, p=cloud.probabilities / cloud.probabilities.sum())
        initial, _ = preset.dynamics(0, self._last().sighting.pose_sd)
        states = rng.normal(initial.shift, initial.sd, (draws, len(initial.sd)))
        points = np.empty((draws, *self._last().sighting.window.points.shape))
        for identity in np.unique(who):
            own = who == identity
            for slot in np.flatnonzero(cloud.identities == identity):
                states[own] = draw(cloud.particles, int(slot), own.sum(), rng)
            points[own] = self._points(states[own], identity)
        return {"identity_index": np.where(who == people, -1, who), **unpack(preset.layout, states), "points": points}

    def to_arviz(self, draws: int = 1000, seed: int = 0) -> DataTree:
        """Equally weighted draws at the last frame, one chain for each run, beside the filter's own figures.

        Draws repeat particles, so ArviZ's ESS overstates them: read ``filter/ess`` and ``filter/distinct``.
        """
        from probface.reporting.trees import to_tree

        rng, groups = np.random.default_rng(check_seed(seed)), {}
        if self._snapshot:
            runs = [self._draws(cloud, check_count("draws", draws, 1, 10**6), rng) for cloud in self._snapshot.clouds]
            groups["posterior"] = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
        attrs = {**self.settings, "frame": self._snapshot.frame if self._snapshot else -1}
        tree = to_tree(groups, DIMS, self.model.coords, attrs)
        tree["filter"] = self.by_run
        return tree

    def plot(self, ax: Axes | None = None) -> Axes:
        """The identity posterior by frame."""
        from probface.reporting import identities as plots

        return plots.plot_probabilities(ax, self.history)

    def plot_counts(self, ax: Axes | None = None) -> Axes:
        """Each identity's number of particles by frame (the paper's Figures 2 and 3)."""
        from probface.reporting import identities as plots

        return plots.plot_counts(ax, self.history)

    def plot_particles(self, ax: Axes | None = None, count: int = 100) -> Axes:
        """The heaviest particles of the likeliest identity, on the last frame (the paper's Figure 1)."""
        from probface.reporting import landmarks as plots

        cloud, window = self._last().clouds[0], self._last().sighting.window
        slot = int(cloud.probabilities[cloud.identities].argmax())
        states, weights = weighted(cloud.particles, slot)
        to_image = window.to_image.after(crop_frame(gabor.WINDOW, 1).inverse())
        ax = plots.show_image(ax, window.pixels, to_image.matrix)
        return plots.plot_cloud(ax, self._points(states[np.argsort(-weights)[:count]], cloud.identities[slot]))

    def annotate(self, video: VideoLike, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the video again with every face's box, likeliest name and probability."""
        from probface.reporting.overlay import draw_labels

        names = [show_name(name) for name in (*self.model.names, None)]

        def labels(frame: int) -> Iterator[tuple[np.ndarray, str]]:
            for timeline in self._timelines:
                if (row := timeline.rows.get(frame)) and row.box is not None:
                    probabilities = row.probabilities.mean(0)
                    yield row.box, f"{names[probabilities.argmax()]} {probabilities.max():.2f}"

        redraw(video, self.time, lambda frame, pixels: draw_labels(pixels, labels(frame)), path, overwrite)

"""The posterior over who is in a video."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from probface.errors import ProbfaceError
from probface.inference.labels import POSED
from probface.inference.runtime import MAX_DRAWS, check_count, check_total
from probface.inference.seeds import Seed, as_number, generator
from probface.inference.sharing import Figures
from probface.io.archive import Metadata
from probface.io.files import PathLike
from probface.io.names import show_name
from probface.io.video import VideoLike, redraw
from probface.recognition.answers import describe
from probface.recognition.features import POINTS
from probface.recognition.following import Following, Preset
from probface.recognition.timeline import Segment, Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset, DataTree

DRAWS_A_PARTICLE = 10
LABELS = POSED.plus({"log_beta": ["resolution"], "deformation": ["point", "axis"], "points": ["point", "axis"]})


class Recognition:
    """Who is in a video. The attributes describe the person seen for longest, at their last frame.

    Attributes:
        identity: the most probable name; None for an unknown person or no face.
        probabilities: by name.
        unknown: the probability of nobody enrolled; with ``probabilities`` it sums to 1.
        found: whether any face was seen.
        segments: who is on screen when, over all tracks.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> result = pf.recognize(pf.demo.clip(5), gallery)
        >>> [(own.identity, own.first_frame, own.last_frame) for own in result.segments]
        [('Grace Hopper', 0, 4)]
        >>> result.history.probabilities.dims
        ('frame', 'identity')
    """

    def __init__(
        self,
        timelines: Sequence[Timeline],
        time: np.ndarray,
        names: list[str],
        preset: Preset,
        settings: Metadata,
    ) -> None:
        self._timelines, self._preset = timelines, preset
        self.time, self.names, self.settings, self.seed = time, names, settings, settings["seed"]
        segments = (segment for timeline in timelines for segment in timeline.segments)
        self.segments = sorted(segments, key=lambda segment: segment.start)
        self.found = bool(self.segments)

        self._segment = _longest_seen(self.segments) if self.found else None
        self.identity = self._segment.identity if self._segment else None
        probabilities = self._belief.probabilities.mean(0) if self.found else np.append(np.zeros(len(names)), 1)
        self.probabilities = dict(zip(names, probabilities[:-1].tolist(), strict=True))
        self.unknown = float(probabilities[-1])

    def __repr__(self) -> str:
        if not self.found:
            return f"Recognition(no face in {len(self.time)} frames)"
        people = "; ".join(describe(own.identity, own.probabilities, own.unknown) for own in self.tracks)
        return f"Recognition({people}, {len(self.time)} frames)"

    @property
    def _timeline(self) -> Timeline:
        track = self._segment.track if self._segment else None
        return next((own for own in self._timelines if own.number == track), Timeline(0, {}, [], {}))

    @property
    def _belief(self) -> Following:
        if not self.found:
            raise ProbfaceError("no face was found, so there are no particles")
        return self._timeline.last[self.identity]

    @cached_property
    def tracks(self) -> list[Recognition]:
        """One result for each face that was on screen at the same time as the others."""
        return [Recognition([own], self.time, self.names, self._preset, self.settings) for own in self._timelines]

    @cached_property
    def history(self) -> Dataset:
        """By frame, on this person's track: probabilities, one-step log-evidence, ESS and particle counts.

        The filter's figures are 0 in a frame with no face.
        """
        runs = self.by_run
        return runs.mean("chain").assign(found=runs.found, box=runs.box)

    @cached_property
    def by_run(self) -> Dataset:
        """``history`` for each run of the filter, along the dimension ``chain``."""
        import xarray as xr

        runs, frames = self.settings["runs"], len(self.time)
        before = self.settings["prior"] if self.found else np.append(np.zeros(len(self.names)), 1)
        probabilities = np.tile(before, (runs, frames, 1))
        figures = np.zeros((len(Figures._fields), runs, frames, len(self.names)), np.float32)
        boxes, found = np.zeros((frames, 4)), np.zeros(frames, bool)
        for frame, row in self._timeline.rows.items():
            probabilities[:, frame] = row.probabilities
            if row.figures is not None:
                figures[:, :, frame] = row.figures.swapaxes(0, 1)
                boxes[frame], found[frame] = row.box, True
        dims = ("chain", "frame", "identity")
        variables = {
            "probabilities": (dims, probabilities[..., :-1]),
            "unknown": (dims[:2], probabilities[..., -1]),
            **{name: (dims, values) for name, values in zip(Figures._fields, figures, strict=True)},
            "found": ("frame", found),
            "box": (("frame", "box_part"), boxes),
        }
        coords = {"frame": np.arange(frames), "time": ("frame", self.time), "identity": self.names}
        return xr.Dataset(variables, {**coords, "box_part": ["x", "y", "width", "height"]})

    def _draws(self, run: int, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """An identity from its posterior, then one of its particles; copies of a particle side by side."""
        probabilities = self._belief.probabilities[run]
        who = rng.choice(len(probabilities), draws, p=probabilities / probabilities.sum())
        states = self._preset.draw(self._belief, run, who, rng)
        _, copies = np.unique(states.pop("particle"), return_inverse=True)
        order = np.argsort(rng.permutation(copies.max() + 1)[copies], kind="stable")
        index = np.where(who == len(self.names), -1, who)
        return {name: part[order] for name, part in {"identity_index": index, **states}.items()}

    @property
    def _effective_particles(self) -> float:
        """Of the likeliest enrolled person, in the poorest run."""
        if not self._segment:
            return 0.0
        ess = self._belief.figures[:, Figures._fields.index("ess"), self._belief.probabilities[0, :-1].argmax()]
        return float(ess.min()) or np.inf  # 0 stands for someone without particles of their own

    def to_arviz(self, draws: int | None = None, seed: Seed = 0) -> DataTree:
        """Equally weighted draws at the last frame, one chain for each run, beside the filter's own figures.

        Copies of a particle are adjacent draws, so ArviZ's ESS counts them once. It cannot see them in a chain that is
        nearly all one particle, so without ``draws`` a chain has 1,000 only if its particles are worth so many.
        """
        from probface.reporting.trees import to_tree

        runs, points = self.settings["runs"], POINTS[self.settings["preset"]]
        if draws is None:
            # Collapsed runs show by their disagreement, but ArviZ overstates the ESS of very short chains.
            least = 4 if runs == 1 else 100
            draws = int(np.clip(DRAWS_A_PARTICLE * self._effective_particles, least, 1000))
        check_count("draws", draws, 1, MAX_DRAWS)
        check_total(f"{runs:,} runs of {draws:,} draws", runs * draws * (2 * len(points) + 29))
        attrs = {**self.settings, "draw_seed": as_number(seed), "frame": -1}
        groups = {}
        if self._segment:
            rng = generator(attrs["draw_seed"], self._belief.seen.sighting.face.landmarks)
            chains = [self._draws(run, draws, rng) for run in range(runs)]
            groups["posterior"] = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
            attrs["frame"] = self._segment.last_frame
        tree = to_tree(groups, LABELS.plus({}, point=points), attrs)
        tree["filter"] = self.by_run
        own = self.by_run.sel(identity=self.identity, drop=True) if self.identity else self.by_run.max("identity")
        tree["sample_stats"] = own[["log_evidence", "ess", "distinct"]]
        return tree

    def plot(self, ax: Axes | None = None) -> Axes:
        """The identity posterior by frame, of every face on screen."""
        from probface.reporting import identities as plots

        return plots.plot_probabilities(ax, [own.history for own in self.tracks or [self]])

    def plot_counts(self, ax: Axes | None = None) -> Axes:
        """Each identity's number of particles by frame (the paper's Figures 2 and 3)."""
        from probface.reporting import identities as plots

        return plots.plot_counts(ax, self.history)

    def plot_particles(self, ax: Axes | None = None, count: int = 100) -> Axes:
        """Draws of the likeliest identity's points, on the last frame (the paper's Figure 1)."""
        from probface.reporting import landmarks as plots

        belief = self._belief
        who = np.full(count, belief.probabilities[0, :-1].argmax())
        points = self._preset.draw(belief, 0, who, np.random.default_rng(0))["points"]
        trace = belief.seen.sighting.face.trace
        return plots.plot_cloud(plots.show_image(ax, trace.crop, trace.to_image.matrix), points)

    def annotate(self, video: VideoLike, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the video again with every face's box, likeliest name and probability."""
        from probface.reporting.overlay import draw_labels

        names = [show_name(name) for name in (*self.names, None)]

        def labels(frame: int) -> Iterator[tuple[np.ndarray, str]]:
            for timeline in self._timelines:
                if (row := timeline.rows.get(frame)) and row.box is not None:
                    probabilities = row.probabilities.mean(0)
                    yield row.box, f"{names[probabilities.argmax()]} {probabilities.max():.2f}"

        redraw(video, self.time, lambda frame, pixels: draw_labels(pixels, labels(frame)), path, overwrite)


def _longest_seen(segments: Sequence[Segment]) -> Segment:
    """The last stretch of the person who is in the most frames. Strangers on different tracks are different people."""

    def person(segment: Segment) -> str | int:
        return segment.track if segment.identity is None else segment.identity

    frames: Counter[str | int] = Counter()
    for segment in segments:
        frames[person(segment)] += segment.frames
    [(longest, _)] = frames.most_common(1)
    return max((own for own in segments if person(own) == longest), key=lambda own: own.last_frame)

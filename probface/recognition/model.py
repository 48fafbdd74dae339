"""The recognition model as an object that users can change, simulate and build on."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import as_aligner
from probface.errors import ProbfaceError, check_choice
from probface.inference.particles import Dynamics
from probface.inference.runtime import check_count, check_seed
from probface.io.files import PathLike
from probface.io.video import DEFAULT_FPS, VideoLike, read_frames
from probface.recognition import gabor, paper, whitened
from probface.recognition.gallery import POINTS, Gallery
from probface.recognition.preset import Preset, Sighting, sight, state_size, unpack
from probface.tracking.track import follow_one
from probface.tracking.tracker import Tracker

MAX_FRAMES = 1000
# The aligner's pose sd on a clear face, for simulations, which have no image.
TYPICAL_POSE_SD = np.array([0.015, 0.012, 0.4, 0.4], np.float32)

Clip = list[tuple[float, Sighting]]


class Evidence(NamedTuple):
    """A short clip as one identity's model sees it. Every array's first axis is the frame."""

    dynamics: Dynamics
    data: paper.Data | whitened.Data


def path_model(evidence: Evidence) -> dict[str, Any]:
    """The state-space model in NumPyro, on the filter's own transition and likelihood."""
    import numpyro
    from numpyro.contrib.control_flow import scan
    from numpyro.distributions import Normal

    preset: Any = paper.Paper if isinstance(evidence.data, paper.Data) else whitened.Whitened

    def frame(previous: jax.Array, now: Evidence) -> tuple[jax.Array, dict[str, Any]]:
        means, sds = unpack(preset.layout, now.dynamics.mean(previous)), unpack(preset.layout, now.dynamics.sd)
        parts = {name: numpyro.sample(name, Normal(means[name], sds[name]).to_event()) for name in preset.layout}
        state = jnp.concatenate([jnp.ravel(part) for part in parts.values()])
        numpyro.factor("jets", preset.log_likelihood(state, 0, now.data))
        return state, parts

    return scan(frame, jnp.zeros(state_size(preset.layout)), evidence)[1]


class RecognitionModel:
    """A gallery's state-space model.

    Args:
        gallery: the people, as they are now; its preset chooses the model.
        recogniser: the default preset's whitening and calibration: the shipped one or a path.
        priors: any field of the preset's ``Priors``, such as ``unknown=0.9`` or ``beta=100``.
    """

    def __init__(
        self, gallery: Gallery, recogniser: PathLike | whitened.Recogniser = "recogniser", **priors: Any
    ) -> None:
        if not len(gallery):
            raise ProbfaceError("the gallery is empty; enroll someone first")
        self.gallery, self.names, people = gallery, gallery.names, list(gallery.people.values())
        self.recogniser = "unsaved" if isinstance(recogniser, whitened.Recogniser) else str(recogniser)
        self.preset: Preset
        if gallery.preset == "paper":
            self.preset = paper.Paper(people, _changed(paper.Priors(), priors))
        else:
            if not isinstance(recogniser, whitened.Recogniser):
                recogniser = whitened.load_recogniser(recogniser)
            self.preset = whitened.Whitened(people, _changed(whitened.Priors(), priors), recogniser)

    def __repr__(self) -> str:
        return f"RecognitionModel({self.gallery.preset!r}, {len(self.names)} people, {self.preset.priors})"

    def index(self, name: str) -> int:
        if name not in self.names:
            raise ProbfaceError(f"{name!r} is not in the gallery")
        return self.names.index(name)

    def sight(self, pixels: np.ndarray, face: Any) -> Sighting:
        sighting = sight(pixels, face, self.gallery.preset, self.gallery.embedding)
        if len(sighting.embedding) != next(iter(self.gallery.people.values())).embeddings.shape[1]:
            raise ProbfaceError("the gallery needs the embedding function that it was built with (embedding=)")
        return sighting

    def watch(
        self,
        video: VideoLike,
        frames: int = MAX_FRAMES,
        *,
        box: ArrayLike | None = None,
        fps: float | None = None,
        times: Iterable[float] | None = None,
    ) -> Clip:
        """The first so many frames that show one face, each with its time."""
        steps = follow_one(read_frames(video, fps, times), Tracker(as_aligner(self.gallery.aligner), box))
        seen = ((frame.time, self.sight(frame.pixels, face)) for frame, face in steps if face)
        clip = list(islice(seen, check_count("frames", frames, 1, MAX_FRAMES)))
        if not clip:
            raise ProbfaceError("no face was found in the video")
        return clip

    def evidence(self, clip: Clip, identity: str) -> Evidence:
        """The data for ``numpyro_model`` and ``log_density``."""
        rows, before = [], None
        for time, sighting in clip:
            initial, later = self.preset.dynamics(0 if before is None else time - before, sighting.pose_sd)
            data = self.preset.data(self.preset.features(sighting), sighting, np.array([self.index(identity)]))
            rows.append(Evidence(initial if before is None else later, data))
            before = time
        return jax.tree.map(lambda *parts: jnp.stack(parts), *rows)

    @staticmethod
    def numpyro_model(evidence: Evidence) -> dict[str, Any]:
        """Sample each part of the state at a site of its name, shaped ``(frames, ...)``, and return them."""
        return path_model(evidence)

    def log_density(self, path: Mapping[str, ArrayLike], evidence: Evidence) -> jax.Array:
        """The joint log density of a path of states and the clip."""
        from numpyro.infer.util import log_density

        return log_density(path_model, (evidence,), {}, {name: jnp.asarray(path[name]) for name in self.preset.layout})[
            0
        ]

    def simulate(
        self, identity: str, frames: int = 25, seed: int = 0, fps: float = DEFAULT_FPS
    ) -> dict[str, np.ndarray]:
        """A path from the prior: the state's parts, the ``points`` that they give and the ``jets`` seen there."""
        rng, index = np.random.default_rng(check_seed(seed)), self.index(identity)
        initial, later = self.preset.dynamics(1 / fps, TYPICAL_POSE_SD)
        states = np.zeros((check_count("frames", frames, 1, 100 * MAX_FRAMES), len(initial.sd)))
        for frame in range(frames):
            dynamics = later if frame else initial
            states[frame] = rng.normal(dynamics.mean(states[frame - 1]), dynamics.sd)
        points = self.preset.points(states, self.gallery.people[identity].points[0], index)
        jets = np.array([self.preset.simulate_jets(state, index, rng) for state in states])
        return {**unpack(self.preset.layout, states), "points": points, "jets": jets}

    @property
    def coords(self) -> dict[str, Any]:
        return {
            "pose_parameter": ["scale", "roll", "x", "y"],
            "resolution": np.arange(gabor.RESOLUTIONS),
            "point": list(POINTS[self.gallery.preset]),
            "axis": ["x", "y"],
        }


DIMS = {
    "pose": ["pose_parameter"],
    "log_beta": ["resolution"],
    "deformation": ["point", "axis"],
    "points": ["point", "axis"],
}


def as_model(gallery: Gallery | PathLike, model: RecognitionModel | PathLike | None) -> RecognitionModel:
    gallery = gallery if isinstance(gallery, Gallery) else Gallery.load(gallery)
    if not isinstance(model, RecognitionModel):
        return RecognitionModel(gallery, model or "recogniser")
    if (model.names, model.gallery.preset) != (gallery.names, gallery.preset):
        raise ProbfaceError("the model was built for another gallery, or before this one changed")
    return model


def _changed(defaults: Any, changes: Mapping[str, Any]) -> Any:
    for name, value in changes.items():
        check_choice("a prior", name, defaults._fields)
        values = np.asarray(value, float)
        fits = values.shape == np.shape(getattr(defaults, name))
        if not (fits and np.isfinite(values).all() and (values >= 0 if name == "unknown" else values > 0).all()):
            raise ProbfaceError(f"{name} must be positive and shaped like {getattr(defaults, name)}, not {value!r}")
    return defaults._replace(**changes)

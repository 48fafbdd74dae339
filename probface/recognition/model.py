"""The recognition model as an object that users can change, simulate and build on."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from probface.alignment.aligner import as_aligner
from probface.errors import ProbfaceError, check_choice
from probface.inference.runtime import check_count
from probface.inference.seeds import Seed, as_number
from probface.inference.state_space import Data, Path, StateSpaceModel
from probface.io.files import PathLike
from probface.io.names import find_name
from probface.io.video import DEFAULT_FPS, VideoLike, read_frames
from probface.recognition.following import Preset, Seen
from probface.recognition.gallery import Gallery
from probface.recognition.identity import model as identity
from probface.recognition.identity.preset import Default
from probface.recognition.identity.recogniser import Recogniser, as_recogniser, name_of
from probface.recognition.paper import model as paper
from probface.recognition.paper.frames import templates
from probface.recognition.paper.preset import Paper
from probface.tracking.tracker import Tracker, follow_one

MAX_FRAMES = 1000

Clip = list[Seen]
# Names or None (for unknown) to weights, or one weight for each name in the gallery's order.
Prior = Mapping[str | None, float] | Sequence[float]


class RecognitionModel:
    """A gallery's state-space model.

    Args:
        gallery: the people, as they are now; its preset chooses the model.
        recogniser: the default preset's fitted variances: the shipped ones or a path.
        priors: any field of the preset's ``Priors``, such as ``unknown=0.9`` or ``beta=100``.

    Attributes:
        state_space: the ``StateSpaceModel``. Assign another to it, and ``recognize`` and ``compare`` run that one.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> wary = pf.RecognitionModel(gallery, unknown=0.9)
        >>> pf.recognize(pf.demo.clip(5), gallery, model=wary).identity
        'Grace Hopper'
    """

    def __init__(
        self, gallery: Gallery, recogniser: PathLike | Recogniser = "recogniser", **priors: float | Sequence[float]
    ) -> None:
        if not len(gallery):
            raise ProbfaceError("the gallery is empty; enroll someone first")
        self.gallery, self.names = gallery, gallery.names
        self.recogniser = name_of(recogniser)
        self.preset: Preset
        self.priors: paper.Priors | identity.Priors
        if gallery.preset == "paper":
            self.priors, people = _changed(paper.Priors(), priors), list(gallery.people.values())
            self.preset = Paper(people, templates(people, self.priors.deformation_sd), self.priors)
        else:
            self.priors, recogniser = _changed(identity.Priors(), priors), as_recogniser(recogniser)
            if not self.priors.unknown < 1:
                raise ProbfaceError(f"unknown is a probability below 1, not {self.priors.unknown!r}")
            self.preset = Default(gallery.summary(recogniser), recogniser, self.priors)
        self.state_space = _compiled_once(self.priors)

    def __repr__(self) -> str:
        return f"RecognitionModel({self.gallery.preset!r}, {len(self.names)} people, {self.priors})"

    def state_space_with(self, **priors: ArrayLike) -> StateSpaceModel:
        """The preset's model under other priors, which may be traced, as ``particle_mcmc`` needs."""
        for name in priors:
            check_choice("a prior", name, self.priors._fields)
        return _state_space(self.priors._replace(**priors))  # type: ignore[arg-type]

    def index(self, name: str) -> int:
        known = find_name(name, self.names)
        if known is None:
            raise ProbfaceError(f"{name!r} is not in the gallery")
        return self.names.index(known)

    def prior(self, weights: Prior | None = None) -> np.ndarray:
        """The probability of each name and, last, of nobody enrolled."""
        unknown = self.priors.unknown if isinstance(self.priors, identity.Priors) else 0.0
        if isinstance(weights, Mapping):
            by_name = {name and (find_name(name, self.names) or name): weight for name, weight in weights.items()}
            if odd := set(self.names) ^ (by_name.keys() - {None}):
                raise ProbfaceError(
                    f"prior needs a weight for each enrolled name and no other; see {min(odd, key=str)!r}"
                )
            if None in by_name:
                if self.gallery.preset == "paper":
                    raise ProbfaceError("the paper preset has no unknown person to give a prior to")
                unknown = by_name[None] / (sum(by_name.values()) or 1)
            weights = [by_name[name] for name in self.names]
        named = np.ones(len(self.names)) if weights is None else np.asarray(weights, float)
        is_valid = (named >= 0).all() and 0 < named.sum() < np.inf and unknown >= 0
        if named.shape != (len(self.names),) or not is_valid:
            raise ProbfaceError(f"prior needs {len(self.names)} weights that are not negative, and not all zero")
        return np.append((1 - unknown) * named / named.sum(), unknown)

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
        seen = (Seen(frame.time, self.gallery.sight(frame.pixels, face)) for frame, face, _ in steps if face)
        clip = list(islice(seen, check_count("frames", frames, 1, MAX_FRAMES)))
        if not clip:
            raise ProbfaceError("no face was found in the video")
        return clip

    def evidence(self, clip: Clip, identity: str) -> Data:
        """The data for ``state_space``, given that the clip shows this person throughout."""
        index = self.index(identity)
        frames = [self.preset.frame(index, before, now) for before, now in zip([None, *clip], clip, strict=False)]
        return jax.tree.map(lambda *parts: np.stack(parts), *frames)

    def compact_evidence(self, clip: Clip, name: str) -> Data:
        """Data with the same posterior, on which samplers run faster. A swapped part might read more of it."""
        evidence = self.evidence(clip, name)
        is_ours = isinstance(self.priors, identity.Priors) and self.state_space == _compiled_once(self.priors)
        return identity.in_own_span(evidence) if is_ours else evidence

    def numpyro_model(self, evidence: Data) -> Path:
        """Sample each part of the state at a site of its name, shaped ``(frames, ...)``, and return them."""
        return self.state_space.numpyro_model(jax.tree.map(jnp.asarray, evidence))

    def log_density(self, path: Mapping[str, ArrayLike], evidence: Data) -> jax.Array:
        """The joint log density of a path of states and the clip."""
        return self.state_space.log_density(path, jax.tree.map(jnp.asarray, evidence))  # type: ignore[arg-type]

    def simulate(self, identity: str, frames: int = 25, seed: Seed = 0, fps: float = DEFAULT_FPS) -> dict[str, PyTree]:
        """A path from the prior, by name, and the ``evidence`` that it gives, which every sampler reads."""
        check_count("frames", frames, 1, 100 * MAX_FRAMES)
        if not 0 < fps < np.inf:
            raise ProbfaceError(f"fps must be positive, not {fps!r}")
        return self.preset.simulate(self.state_space, self.index(identity), frames, fps, as_number(seed))


def as_model(gallery: Gallery | PathLike, model: RecognitionModel | PathLike | None) -> RecognitionModel:
    gallery = gallery if isinstance(gallery, Gallery) else Gallery.load(gallery)
    if not isinstance(model, RecognitionModel):
        return RecognitionModel(gallery, model or "recogniser")
    if (model.names, model.gallery.preset) != (gallery.names, gallery.preset):
        raise ProbfaceError("the model was built for another gallery, or before this one changed")
    return model


def _state_space(priors: paper.Priors | identity.Priors) -> StateSpaceModel:
    return paper.state_space(priors) if isinstance(priors, paper.Priors) else identity.state_space(priors)


# The same functions for the same priors, so that JAX finds their compiled code again.
_compiled_once = lru_cache(maxsize=32, typed=True)(_state_space)


def _changed[Priors: (paper.Priors, identity.Priors)](
    defaults: Priors, changes: Mapping[str, float | Sequence[float]]
) -> Priors:
    plain = {}
    for name, value in changes.items():
        check_choice("a prior", name, defaults._fields)
        values = np.asarray(value, float)
        in_range = values >= 0 if name == "unknown" else values > 0
        if values.shape != np.shape(getattr(defaults, name)) or not (np.isfinite(values) & in_range).all():
            raise ProbfaceError(f"{name} must be positive and shaped like {getattr(defaults, name)}, not {value!r}")
        plain[name] = tuple(values.tolist()) if values.ndim else values.item()
    return defaults._replace(**plain)  # type: ignore[arg-type]

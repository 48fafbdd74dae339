"""The default model: whitened jets, points summed out, and calibrated odds against an unknown person."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.errors import ProbfaceError
from probface.inference import von_mises_fisher
from probface.inference.hypotheses import Switching
from probface.inference.particles import Dynamics
from probface.inference.runtime import compiled
from probface.io import archive
from probface.io.files import PathLike
from probface.recognition import gabor
from probface.recognition.gallery import Stills
from probface.recognition.preset import Sighting

REACH, CONCENTRATION, OFFSET_SD = 3, 20.0, 1.0
SLOTS = 24


class Recogniser(NamedTuple):
    """What is learned from other people. All of it is aggregates."""

    centre: np.ndarray  # (points, 80)
    whitening: np.ndarray  # (points, 80, 80)
    nuisance: np.ndarray  # (directions, points * 80): what many faces share, such as pose and light
    calibration: np.ndarray  # slopes on the log-evidence and on the embedding's cosine, and an offset
    embedding_size: np.ndarray

    def templates(self, jets: np.ndarray) -> np.ndarray:
        white = whiten(self.centre, self.whitening, jets.swapaxes(0, 1)).swapaxes(0, 1)
        flat = white.reshape(len(jets), -1)
        return gabor.unit((flat - flat @ self.nuisance.T @ self.nuisance).reshape(white.shape))


def save_recogniser(path: PathLike, recogniser: Recogniser, recipe: Mapping[str, Any]) -> None:
    archive.save(path, "recogniser", recogniser._asdict(), {"features": gabor.FEATURES, "recipe": recipe})


def load_recogniser(model: PathLike) -> Recogniser:
    with archive.load(archive.locate(model), "recogniser") as (arrays, metadata):
        gabor.check_features(model, metadata["features"])
        return Recogniser(**arrays)


def directions(jets: Any) -> Any:
    """Jets as flat vectors in which every resolution counts alike."""
    return gabor.unit(jets).reshape(*jets.shape[:-2], -1)


def whiten(centre: Any, whitening: Any, jets: Float[Any, "points n resolutions 16"]) -> Any:
    return gabor.unit((directions(jets) - centre[:, None]) @ whitening)


class Priors(NamedTuple):
    unknown: float = 0.5  # the probability that a new face is nobody enrolled
    switch_rate: float = 0.02  # changes of person a second
    memory: float = 4.0  # seconds over which old frames fade
    independent_after: float = 0.2  # seconds after which a frame counts in full
    pose_scale: float = 0.6  # on the aligner's pose sd, much of which is the labels' noise and not its own
    pose_memory: float = 0.1  # seconds for which the aligner's pose error lasts


class Data(NamedTuple):
    maps: Float[Array, "identities points rows columns"]
    points: Float[Any, "points 2"]


def log_likelihood(pose: Array, owner: Array, data: Data) -> Array:
    return gabor.sum_maps(data.maps, owner, gabor.move_points(pose, data.points) - data.points)


@compiled()
def _features(pixels: Array, points: Array, centre: Array, whitening: Array) -> Array:
    return whiten(centre, whitening, gabor.jet_grids(pixels, points, REACH).reshape(len(points), -1, *gabor.JET))


@compiled()
def _maps(features: Array, templates: Array) -> Array:
    """``log sum_offset N(offset) exp(kappa cos)``: each point's own offset, summed out exactly."""
    cells = np.arange(2 * REACH + 1)
    blur = np.exp(-(((cells[:, None] - cells) / OFFSET_SD) ** 2) / 2) / (np.sqrt(2 * np.pi) * OFFSET_SD)
    cosines = templates.swapaxes(0, 1) @ features.mT
    summed = jnp.exp(CONCENTRATION * cosines) @ np.kron(blur, blur).astype(np.float32)
    return jnp.log(summed).swapaxes(0, 1).reshape(*templates.shape[:2], len(cells), len(cells))


class Whitened:
    layout, particles, slots = {"pose": (4,)}, 256, SLOTS
    log_likelihood = staticmethod(log_likelihood)

    def __init__(self, people: Sequence[Stills], priors: Priors, recogniser: Recogniser) -> None:
        if people[0].embeddings.shape[1] != recogniser.embedding_size:
            raise ProbfaceError(
                f"the gallery's embeddings have {people[0].embeddings.shape[1]} numbers, but the recogniser was "
                f"calibrated for {recogniser.embedding_size}; train one with the same embedding function"
            )
        if not priors.unknown < 1:
            raise ProbfaceError(f"unknown is a probability below 1, not {priors.unknown!r}")
        self.priors, self.recogniser, self.unknown = priors, recogniser, priors.unknown
        self._whitening = jnp.asarray(recogniser.centre), jnp.asarray(recogniser.whitening)
        # The mean is not normalised again: more stills steady the cosine and leave its calibration true.
        ends = np.cumsum([len(stills.jets) for stills in people])[:-1]
        stills = recogniser.templates(np.concatenate([stills.jets for stills in people]))
        self.templates = np.array([own.mean(0) for own in np.split(stills, ends)], np.float32)
        self.embeddings = np.array([stills.embeddings.mean(0) for stills in people])

    def features(self, sighting: Sighting) -> Array:
        return _features(sighting.window.pixels, sighting.window.points, *self._whitening)

    def screen(self, features: Array) -> np.ndarray:
        middle = np.asarray(features)[:, features.shape[1] // 2].ravel()
        return CONCENTRATION * np.einsum("hk,k->h", self.templates.reshape(len(self.templates), -1), middle)

    def data(self, features: Array, sighting: Sighting, identities: np.ndarray) -> Data:
        return Data(
            _maps(features, self.templates[np.resize(identities, max(SLOTS, len(identities)))]), sighting.window.points
        )

    def dynamics(self, elapsed: float, pose_sd: np.ndarray) -> tuple[Dynamics, Dynamics]:
        """The pose is the aligner's error: it fades with time, and its spread is the aligner's posterior."""
        keep = np.full(4, np.exp(-elapsed / self.priors.pose_memory), np.float32)
        zero, sd = np.zeros(4, np.float32), np.float32(self.priors.pose_scale) * pose_sd
        return Dynamics(zero, zero, sd), Dynamics(keep, zero, sd * np.sqrt(1 - keep**2))

    def points(self, states: np.ndarray, fitted: np.ndarray, identity: int) -> np.ndarray:
        return gabor.move_points(states, fitted)

    def log_odds(self, log_evidence: np.ndarray, sighting: Sighting) -> np.ndarray:
        # The embedding's slope is its von Mises-Fisher concentration; the offset absorbs the normalisers.
        jets, embedding, offset = self.recogniser.calibration
        return np.append(jets * log_evidence + embedding * (self.embeddings @ sighting.embedding) + offset, 0)

    def belief(self, log_prior: np.ndarray) -> Switching:
        return Switching(log_prior, self.priors.switch_rate, self.priors.memory, self.priors.independent_after)

    def simulate_jets(self, state: np.ndarray, identity: int, rng: np.random.Generator) -> np.ndarray:
        concentrations = CONCENTRATION * np.linalg.norm(self.templates[identity], axis=1)
        pairs = zip(self.templates[identity], concentrations, strict=True)
        return np.array([von_mises_fisher.sample(*pair, rng) for pair in pairs])

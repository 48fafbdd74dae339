"""What a preset must say for the one filter, the samplers and the results to serve it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from probface.alignment.result import Alignment, joint_root
from probface.inference.geometry import fit_similarity
from probface.inference.hypotheses import Accumulating
from probface.inference.particles import Dynamics, LogLikelihood
from probface.recognition import gabor
from probface.recognition.gallery import POINTS, Embedding, embed
from probface.recognition.quality import clarity


class Sighting(NamedTuple):
    """One face in one frame, before any identity is considered."""

    window: gabor.Window
    pose_sd: np.ndarray  # of the aligner's posterior, as a pose in the window
    embedding: np.ndarray
    clarity: float


def sight(pixels: np.ndarray, face: Alignment, preset: str, embedding: Embedding | None = None) -> Sighting:
    points = POINTS[preset]
    window = gabor.cut_window(pixels, face, points)
    root = joint_root(face.trace.model, face.landmarks, face.covariance).reshape(68, 2, -1)[list(points)]
    # Each column of the root is one independent error; the pose that it implies is linear in it.
    errors = window.to_image._replace(shift=0j).inverse()(root.transpose(2, 0, 1))
    factor, shift = fit_similarity(window.points, errors)
    pose_sd = np.linalg.norm([factor.real, factor.imag, shift.real, shift.imag], axis=1)
    return Sighting(window, pose_sd.astype(np.float32), embed(embedding, pixels, face), clarity(window, face))


class Preset(Protocol):
    priors: Any
    particles: int
    slots: int  # how many identities are filtered at a time
    unknown: float  # the prior probability of nobody enrolled

    @property
    def layout(self) -> Mapping[str, tuple[int, ...]]:
        """The parts of the state vector, in order."""

    @property
    def log_likelihood(self) -> LogLikelihood: ...

    def features(self, sighting: Sighting) -> Any:
        """The part of the work on a frame that all identities share."""

    def screen(self, features: Any) -> np.ndarray:
        """A cheap stand-in for every identity's log-evidence, up to a constant."""

    def data(self, features: Any, sighting: Sighting, identities: np.ndarray) -> Any:
        """What the likelihood needs for these identities."""

    def dynamics(self, elapsed: float, pose_sd: np.ndarray) -> tuple[Dynamics, Dynamics]:
        """The initial distribution, and the transition over so many seconds."""

    def points(self, states: np.ndarray, fitted: np.ndarray, identity: int) -> np.ndarray:
        """Where states put the points in the window, given where the aligner put them."""

    def log_odds(self, log_evidence: np.ndarray, sighting: Sighting) -> np.ndarray:
        """What one frame says for each identity, and last for nobody."""

    def belief(self, log_prior: np.ndarray) -> Accumulating:
        """How those add up over time."""

    def simulate_jets(self, state: np.ndarray, identity: int, rng: np.random.Generator) -> np.ndarray:
        """Normalised features drawn from the observation model."""


def unpack(layout: Mapping[str, tuple[int, ...]], states: Any) -> dict[str, Any]:
    """The named parts of state vectors."""
    parts, start = {}, 0
    for name, shape in layout.items():
        size = int(np.prod(shape))
        parts[name] = states[..., start : start + size].reshape((*states.shape[:-1], *shape))
        start += size
    return parts


def state_size(layout: Mapping[str, tuple[int, ...]]) -> int:
    return sum(int(np.prod(shape)) for shape in layout.values())

"""The paper's model (Matsui et al. 2006, section 3): deforming templates under a von Mises-Fisher mixture."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference import von_mises_fisher
from probface.inference.filter import bucket
from probface.inference.hypotheses import Accumulating
from probface.inference.particles import Dynamics
from probface.inference.runtime import compiled
from probface.recognition import gabor
from probface.recognition.gallery import Stills
from probface.recognition.preset import Sighting, unpack

LAYOUT = {"pose": (4,), "log_alpha": (), "log_beta": (gabor.RESOLUTIONS,), "deformation": (9, 2)}
DIMENSION = 9 * gabor.JET[1]
REACH = 9
FRAME = 1 / 25
# How many stills the prior of Lambda is worth. Aligned points alone would leave it singular.
PRIOR_STILLS = 10


class Priors(NamedTuple):
    """Poses are ``(scale - 1, roll, x, y)`` in the window; steps are standard deviations over 1/25 s."""

    pose_sd: tuple[float, ...] = (0.03, 0.03, 1.0, 1.0)
    pose_step: tuple[float, ...] = (0.004, 0.004, 0.2, 0.2)
    alpha: float = 1.0
    beta: float = 200.0
    log_sd: float = 0.3  # of the first log alpha and log beta
    log_step: float = 0.1
    deformation_sd: float = 0.6  # px, until extra stills say otherwise


class Data(NamedTuple):
    # Per resolution, the product with the template and then the image's energy.
    maps: Float[Array, "identities points rows columns 10"]
    centres: Float[Array, "points 2"]
    points: Float[Array, "identities points 2"]
    roots: Float[Array, "identities 18 18"]  # of Lambda


def place(parts: dict[str, Any], points: Any, root: Any) -> Any:
    """Eq. 5, from a standard normal deformation: ``x = T(xA + sqrt(Lambda / alpha) e)``."""
    noise = parts["deformation"].reshape(*parts["log_alpha"].shape, 18)
    offsets = (noise @ root.T) * root.__array_namespace__().exp(-parts["log_alpha"] / 2)[..., None]
    return gabor.move_points(parts["pose"], points + offsets.reshape(parts["deformation"].shape))


def similarities(data: Data, owner: Array, points: Array) -> Float[Array, " resolutions"]:
    """The cosine between the template and the jets at the points, at each resolution."""
    products, energies = gabor.sum_maps(data.maps, owner, points - data.centres).reshape(2, -1)
    return products / jnp.sqrt(energies + 1e-6)


def log_likelihood(state: Array, owner: Array, data: Data) -> Array:
    """Eqs. 3-4: ``(1/R) sum_r C(beta_r) exp(beta_r cos_r)``."""
    parts = unpack(LAYOUT, state)
    cosines = similarities(data, owner, place(parts, data.points[owner], data.roots[owner]))
    # Term by term, the work vectorises over particles. Long clips let a random walk wander, and past
    # the bound on beta float32 could not tell cosines apart.
    terms = [
        von_mises_fisher.log_density(cosine, jnp.exp(jnp.minimum(log_beta, 12)), DIMENSION)
        for cosine, log_beta in zip(cosines, parts["log_beta"], strict=True)
    ]
    top = jax.lax.stop_gradient(reduce(jnp.maximum, terms))
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms) / gabor.RESOLUTIONS)


@compiled()
def _maps(grids: Array, templates: Array) -> Array:
    products = jnp.einsum("pyxrk,hprk->hpyxr", grids, templates)
    # A point that leaves its grid matches nothing.
    inside = np.pad(np.ones((2 * REACH - 1,) * 2, np.float32), 1)[..., None]
    return jnp.concatenate([products * inside, jnp.broadcast_to((grids**2).sum(-1), products.shape)], -1)


class Paper:
    layout, particles, unknown = LAYOUT, 3600, 0.0
    log_likelihood = staticmethod(log_likelihood)

    def __init__(self, people: Sequence[Stills], priors: Priors) -> None:
        """Each person's first still is the template; the others tell how it deforms."""
        self.priors, self.slots = priors, len(people)
        jets = [gabor.unit(stills.jets, (1, 3)) for stills in people]
        self.templates = np.array([own[0] for own in jets])
        self.cosines = [(own[1:] * own[0]).sum((1, 3)) for own in jets]
        self.template_points = np.array([stills.points[0] for stills in people])
        self.deformations = [(stills.points[1:] - stills.points[0]).reshape(-1, 18) for stills in people]

        def shrunk(deformations: np.ndarray, prior: np.ndarray) -> np.ndarray:
            return (PRIOR_STILLS * prior + deformations.T @ deformations) / (PRIOR_STILLS + len(deformations))

        # The floor keeps a little freedom in the directions that alignment removed.
        floor = priors.deformation_sd**2 * np.eye(18)
        pooled = shrunk(np.concatenate(self.deformations), floor) + 0.05 * floor
        self.roots = np.linalg.cholesky([shrunk(own, pooled) for own in self.deformations]).astype(np.float32)

    def features(self, sighting: Sighting) -> Array:
        return gabor.jet_grids(sighting.window.pixels, sighting.window.points, REACH)

    def screen(self, features: Array) -> np.ndarray:
        return np.zeros(self.slots)

    def data(self, features: Array, sighting: Sighting, identities: np.ndarray) -> Data:
        padded = np.resize(identities, bucket(len(identities)))
        maps = _maps(features, self.templates[padded])
        return Data(maps, sighting.window.points, self.template_points[padded], self.roots[padded])  # type: ignore[arg-type]

    def dynamics(self, elapsed: float, pose_sd: np.ndarray) -> tuple[Dynamics, Dynamics]:
        """Eqs. 7-8. The deformation is drawn anew at every frame."""
        priors, frames = self.priors, np.sqrt(elapsed / FRAME)
        zero = np.zeros(28, np.float32)
        start = np.r_[np.zeros(4), np.log([priors.alpha, *[priors.beta] * 5]), np.zeros(18)]
        first = np.r_[priors.pose_sd, [priors.log_sd] * 6, np.ones(18)]
        later = np.r_[frames * np.r_[priors.pose_step, [priors.log_step] * 6], np.ones(18)]
        return Dynamics(zero, np.float32(start), np.float32(first)), Dynamics(
            np.float32(np.arange(28) < 10), zero, np.float32(later)
        )

    def points(self, states: np.ndarray, fitted: np.ndarray, identity: int) -> np.ndarray:
        return place(unpack(LAYOUT, states), self.template_points[identity], self.roots[identity])

    def log_odds(self, log_evidence: np.ndarray, sighting: Sighting) -> np.ndarray:
        return np.append(log_evidence, 0)

    def belief(self, log_prior: np.ndarray) -> Accumulating:
        return Accumulating(log_prior)

    def simulate_jets(self, state: np.ndarray, identity: int, rng: np.random.Generator) -> np.ndarray:
        """Under the mixture one resolution follows the template; the others say nothing."""
        jets = gabor.unit(rng.standard_normal(self.templates.shape[1:]), (0, 2))
        chosen = rng.integers(gabor.RESOLUTIONS)
        beta = np.exp(unpack(LAYOUT, state)["log_beta"][chosen])
        jets[:, chosen] = von_mises_fisher.sample(self.templates[identity, :, chosen].ravel(), beta, rng).reshape(9, -1)
        return jets

"""The detector's shared error: the part that looks like a plausible face, so that no shape prior can remove it.

    seen = s0 + Psi q + Phi b + e        observed = seen + noise        landmarks = seen + shared

A detector is fitted to predict landmarks, so this error is independent of what it says (Berkson 1950), and the update
of ``seen`` stays conjugate.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.gaussian import determinant2, product, sandwich, sqrt2
from probface.inference.geometry import linear_part

# The variance of a well-placed landmark in mesh units: where the power laws below pivot.
TYPICAL_VARIANCE = 3e-4

Covariances = Float[Array, "... landmarks 2 2"]


class Calibration(NamedTuple):
    """A landmark's shared error is Student-t with covariance ``v^a g^b u^c (w P / v + w' O / u + S)``.

    ``P`` is the covariance of the seen landmark and ``O`` of its observation. ``v`` and ``u`` are their sizes, and
    ``g`` is the mean of ``v`` over the face.
    """

    powers: Float[Array, " 2"]  # a, b
    weights: Float[Array, " landmarks"]  # w
    floors: Float[Array, "landmarks 2 2"]  # S, in the upright face
    dof: Float[Array, ""]
    correlation_root: Float[Array, "coordinates coordinates"]  # of the standardised shared errors
    confidence: Float[Array, " 4"]  # logistic weights on a fit's symptoms, and an offset
    # Models of formats 1 and 2 have none of the rest: their law stands for the whole error.
    observed_power: Float[Array, ""] | float = 0.0  # c
    observed_weights: Float[Array, " landmarks"] | float = 0.0  # w'
    seen_share: Float[Array, ""] | float = 0.0  # 1 where P adds to the shared error

    def shared(self, seen: Covariances, observed: Covariances, turn: Float[Array, "... 1 2 2"]) -> Covariances:
        size, observed_size = (
            jnp.sqrt(determinant2(own)) / determinant2(turn) / TYPICAL_VARIANCE for own in (seen, observed)
        )
        log_size = jnp.log(size)
        log_gain = self.powers[0] * log_size + self.powers[1] * log_size.mean(-1, keepdims=True)
        gain = jnp.exp(log_gain) * observed_size**self.observed_power
        own = (self.weights / size)[..., None, None] * seen
        told = (self.observed_weights / observed_size)[..., None, None] * observed
        return gain[..., None, None] * (own + told + sandwich(turn, self.floors))

    def covariance(self, seen: Covariances, observed: Covariances, turn: Float[Array, "... 1 2 2"]) -> Covariances:
        """Of the landmarks."""
        return self.seen_share * seen + self.shared(seen, observed, turn)

    def joint_root(self, covariance: np.ndarray, roll: float) -> np.ndarray:
        """A square root of the joint covariance of errors with these covariances, on a face at this roll."""
        scales = product(sqrt2(covariance), linear_part(np.exp(1j * np.asarray(roll))))
        rows = np.asarray(self.correlation_root, float).reshape(len(covariance), 2, -1)
        return product(scales, rows).reshape(2 * len(covariance), -1)


def uncalibrated(landmarks: int) -> Calibration:
    """Leaves the update's covariance as it is, and trusts every fit."""
    return Calibration(
        powers=jnp.array([1, 0], jnp.float32),
        weights=jnp.ones(landmarks, jnp.float32),
        floors=jnp.zeros((landmarks, 2, 2), jnp.float32),
        dof=jnp.array(1e3, jnp.float32),
        correlation_root=jnp.eye(2 * landmarks, dtype=jnp.float32),
        confidence=jnp.array([0, 0, 0, 10], jnp.float32),
    )

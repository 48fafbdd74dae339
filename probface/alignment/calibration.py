"""From the raw posterior to errors that held-out faces bear out."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from probface.inference.gaussian import determinant2, sandwich

# The variance of a well-placed landmark in mesh units: where the power laws below pivot.
TYPICAL_VARIANCE = 3e-4


class Calibration(NamedTuple):
    """A landmark's error is Student-t with covariance ``v^a g^b (w P / v + S)``.

    ``P`` is its raw posterior covariance, ``v`` the size of ``P`` and ``g`` the mean size over the face.
    """

    powers: Float[Array, " 2"]  # a, b
    weights: Float[Array, " landmarks"]  # w
    floors: Float[Array, "landmarks 2 2"]  # S, in the upright face
    dof: Float[Array, ""]
    correlation_root: Float[Array, "coordinates coordinates"]  # of the standardised errors
    confidence: Float[Array, " 4"]  # logistic weights on a fit's symptoms, and an offset

    def covariance(self, raw: Float[Array, "... landmarks 2 2"], turn: Float[Array, "... 1 2 2"]) -> Array:
        area = determinant2(turn)
        size = jnp.sqrt(determinant2(raw)) / area / TYPICAL_VARIANCE
        log_size = jnp.log(size)
        gain = jnp.exp(self.powers[0] * log_size + self.powers[1] * log_size.mean(-1, keepdims=True))
        own = (self.weights / size)[..., None, None] * raw
        return gain[..., None, None] * (own + sandwich(turn, self.floors))


def uncalibrated(landmarks: int) -> Calibration:
    """Leaves the raw posterior as it is, and trusts every fit."""
    return Calibration(
        powers=jnp.array([1, 0], jnp.float32),
        weights=jnp.ones(landmarks, jnp.float32),
        floors=jnp.zeros((landmarks, 2, 2), jnp.float32),
        dof=jnp.array(1e3, jnp.float32),
        correlation_root=jnp.eye(2 * landmarks, dtype=jnp.float32),
        confidence=jnp.array([0, 0, 0, 10], jnp.float32),
    )

"""The point distribution model: a mean mesh, its modes of variation, and what they leave out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.gaussian import product
from probface.inference.geometry import bounding_box, box_pose, fit_similarity

POSE_SIZE = 4


class PointDistribution(NamedTuple):
    """Shapes ``s = s0 + Psi q + Phi b + e`` (Martins et al. 2012, eq. 1, with a residual ``e``).

    The mean's bounding box is centred on the origin and has area one: the *mesh unit*.
    """

    mean: Float[Array, "landmarks 2"]
    modes: Float[Array, "landmarks 2 modes"]
    variances: Float[Array, " modes"]
    residual_variance: Float[Array, " landmarks"]

    def basis(self, turn: Float[Array, "2 2"] | None = None) -> Float[Array, "landmarks 2 parameters"]:
        """``[Psi, Phi]``; ``turn`` scales and rotates the modes with the face."""
        x, y = self.mean.T
        one, zero = jnp.ones_like(x), jnp.zeros_like(x)
        moves_x = jnp.stack([x, -y, one, zero], -1)
        moves_y = jnp.stack([y, x, zero, one], -1)
        pose = jnp.stack([moves_x, moves_y], 1)
        modes = self.modes if turn is None else product(turn, self.modes)
        return jnp.concatenate([pose, modes], -1)


def procrustes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean mesh, upright on average, and the shapes aligned in its tangent space."""
    aligned = box_pose(bounding_box(shapes)).inverse()(shapes)
    for _ in range(5):
        mean = aligned.mean(0)
        mean = box_pose(bounding_box(mean)).inverse()(mean)
        aligned = fit_similarity(mean, shapes).inverse()(shapes)
    return mean, aligned


def fit_point_distribution(shapes: np.ndarray, modes: int) -> PointDistribution:
    mean, aligned = procrustes(shapes)
    deviations = (aligned - mean).reshape(len(shapes), -1)
    _, singular, directions = np.linalg.svd(deviations, full_matrices=False)
    modes = max(1, min(modes, len(shapes) // 2, mean.size - POSE_SIZE - 1))
    kept = directions[:modes].T
    residual = (deviations - deviations @ kept @ kept.T).reshape(aligned.shape)
    parts = (
        mean,
        kept.reshape(*mean.shape, modes),
        singular[:modes] ** 2 / len(shapes) + 1e-8,
        (residual**2).mean((0, 2)) + 1e-8,
    )
    return PointDistribution(*(jnp.asarray(part, jnp.float32) for part in parts))


def mirror_order(mean: np.ndarray) -> np.ndarray | None:
    """Which landmark each one becomes in a mirror, or None if the markup is not symmetric."""
    from scipy.optimize import linear_sum_assignment

    mirrored = mean * (-1, 1)
    for _ in range(3):
        cost = ((mean[:, None] - mirrored) ** 2).sum(-1)
        _, order = linear_sum_assignment(cost)
        mirrored = fit_similarity(mirrored[order], mean)(mirrored)
    close = np.abs(mirrored[order] - mean).max() < 0.05
    paired = (order[order] == np.arange(len(mean))).all()
    return order if close and paired else None

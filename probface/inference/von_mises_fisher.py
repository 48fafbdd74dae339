"""The von Mises-Fisher distribution on a sphere of many dimensions."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike


def log_normaliser(concentration: ArrayLike, dimension: int) -> Array:
    """``log C_k(beta)``, where ``C_k(beta) = beta^v / ((2 pi)^(k/2) I_v(beta))`` and ``v = k/2 - 1``.

    The Bessel function underflows float32, so this is Debye's expansion (DLMF 10.41.3) with the powers
    of beta cancelled by hand. It is as exact as float32 from 16 dimensions up.
    """
    order = dimension / 2 - 1
    root = jnp.sqrt(1 + (concentration / order) ** 2)
    p = 1 / root
    series = (
        (3 * p - 5 * p**3) / (24 * order)
        + (81 * p**2 - 462 * p**4 + 385 * p**6) / (1152 * order**2)
        + (30375 * p**3 - 369603 * p**5 + 765765 * p**7 - 425425 * p**9) / (414720 * order**3)
    )
    constant = (order + 0.5) * math.log(order / (2 * math.pi))
    return constant + order * (jnp.log1p(root) - root) + jnp.log(root) / 2 - jnp.log1p(series)


def log_density(cosine: ArrayLike, concentration: ArrayLike, dimension: int) -> Array:
    """The log density of a unit vector at this cosine from the mean direction."""
    return log_normaliser(concentration, dimension) + concentration * cosine


def sample(direction: np.ndarray, concentration: float, rng: np.random.Generator) -> np.ndarray:
    from scipy.stats import vonmises_fisher

    direction = direction.astype(float)
    return vonmises_fisher.rvs(direction / np.linalg.norm(direction), float(concentration), random_state=rng).ravel()

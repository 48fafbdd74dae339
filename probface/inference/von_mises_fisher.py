"""The von Mises-Fisher distribution on a sphere of many dimensions."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpy.polynomial import Polynomial

ANGLES = 4096
DEBYE = (
    Polynomial([0, 3, 0, -5]) / 24,
    Polynomial([0, 0, 81, 0, -462, 0, 385]) / 1152,
    Polynomial([0, 0, 0, 30375, 0, -369603, 0, 765765, 0, -425425]) / 414720,
)


def log_normaliser(concentration: ArrayLike, dimension: int) -> Array:
    """``log C_k(beta)``, where ``C_k(beta) = beta^v / ((2 pi)^(k/2) I_v(beta))`` and ``v = k/2 - 1``.

    The Bessel function underflows float32, so this is Debye's expansion (DLMF 10.41.3) with the powers
    of beta cancelled by hand. It is as exact as float32 from 16 dimensions up.
    """
    order = dimension / 2 - 1
    root = jnp.sqrt(1 + (concentration / order) ** 2)
    p = 1 / root
    series = Polynomial([1]) + sum(term / order**power for power, term in enumerate(DEBYE, 1))
    # Horner's rule in a loop and log, not log1p, are what XLA turns into vector instructions.
    correction = reduce(lambda total, coefficient: total * p + coefficient, series.coef[::-1].tolist())
    constant = (order + 0.5) * math.log(order / (2 * math.pi))
    return constant + order * (jnp.log(1 + root) - root) - jnp.log(p * correction**2) / 2


def log_density(cosine: ArrayLike, concentration: ArrayLike, dimension: int) -> Array:
    """The log density of a unit vector at this cosine from the mean direction."""
    return log_normaliser(concentration, dimension) + concentration * cosine


def sample(key: PRNGKeyArray, direction: Float[Array, " dimension"], concentration: ArrayLike) -> Array:
    """A unit vector: its angle from the mean direction, drawn on a fine grid, and any direction across."""
    angle_key, across_key = jax.random.split(key)
    angles = jnp.pi * (jnp.arange(ANGLES) + 0.5) / ANGLES
    log_mass = -2 * concentration * jnp.sin(angles / 2) ** 2 + (len(direction) - 2) * jnp.log(jnp.sin(angles))
    angle = jax.random.choice(angle_key, angles, p=jax.nn.softmax(log_mass))
    across = jax.random.normal(across_key, direction.shape)
    across -= (across @ direction) * direction
    return jnp.cos(angle) * direction + jnp.sin(angle) * across / jnp.linalg.norm(across)

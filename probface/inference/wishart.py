"""The normal-inverse-Wishart belief about an unknown mean and covariance."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from probface.inference.gaussian import Gaussian


class NormalInverseWishart(NamedTuple):
    """Conjugate belief about the mean and covariance of a Gaussian."""

    mean: Float[Array, " n"]
    mean_count: Float[Array, ""]
    scatter: Float[Array, "n n"]
    dof: Float[Array, ""]


def anchored(mean: Array, variances: Array, mean_count: float, scatter_count: float) -> NormalInverseWishart:
    """A belief that expects this mean and these variances, as if from so many samples."""
    dof = jnp.asarray(len(mean) + 1 + scatter_count, mean.dtype)
    return NormalInverseWishart(mean, jnp.asarray(mean_count, mean.dtype), jnp.diag(variances) * scatter_count, dof)


def observe(belief: NormalInverseWishart, sample: Float[Array, " n"]) -> NormalInverseWishart:
    """Condition on one sample (Martins et al. 2012, eqs. 15-17 with m = 1)."""
    count = belief.mean_count + 1
    surprise = sample - belief.mean
    scatter = belief.scatter + belief.mean_count / count * jnp.outer(surprise, surprise)
    return NormalInverseWishart(belief.mean + surprise / count, count, scatter, belief.dof + 1)


def forget(belief: NormalInverseWishart, anchor: NormalInverseWishart, keep: ArrayLike) -> NormalInverseWishart:
    """The belief proportional to ``belief^keep anchor^(1 - keep)``.

    Old samples fade and the anchor never does, so the covariance cannot collapse.
    """
    old, new = keep * belief.mean_count, (1 - keep) * anchor.mean_count
    count = jnp.asarray(old + new)
    gap = belief.mean - anchor.mean
    scatter = keep * belief.scatter + (1 - keep) * anchor.scatter + old * new / count * jnp.outer(gap, gap)
    dof = jnp.asarray(keep * belief.dof + (1 - keep) * anchor.dof)
    return NormalInverseWishart(anchor.mean + old / count * gap, count, scatter, dof)


def expected(belief: NormalInverseWishart) -> Gaussian:
    """The expected mean and covariance (eqs. 19-20)."""
    return Gaussian(belief.mean, belief.scatter / (belief.dof - len(belief.mean) - 1))


def predictive(belief: NormalInverseWishart) -> tuple[Array, Array, Array]:
    """Degrees of freedom, location and scale of the Student-t that the next sample follows."""
    dof = belief.dof - len(belief.mean) + 1
    return dof, belief.mean, belief.scatter * (belief.mean_count + 1) / (belief.mean_count * dof)

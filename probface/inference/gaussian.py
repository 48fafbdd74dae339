"""Gaussian beliefs and their conjugate update, with closed forms for stacks of 2 x 2 matrices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probface.inference.arrays import Numbers


class Gaussian(NamedTuple):
    mean: Float[Array, "... n"]
    covariance: Float[Array, "... n n"]


def invert(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of a positive definite matrix, by sweeping each pivot (Goodnight 1979).

    LAPACK's threads spin beside XLA's, and its batched solves deadlock when two run at once.
    """
    scale = jax.lax.rsqrt(jnp.diag(matrix))
    scale, eye = jnp.outer(scale, scale), jnp.eye(len(matrix), dtype=scale.dtype)

    def pivot(swept: Array, index: Array | int) -> tuple[Array, Array]:
        return swept, (swept[index] - eye[index]) * jax.lax.rsqrt(swept[index, index])

    # Carrying the next pivot's row leaves the rank-one update free of indexing, so it vectorises.
    def sweep(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        return pivot(state[0] - jnp.outer(state[1], state[1]), (index + 1) % len(matrix))

    swept, _ = jax.lax.fori_loop(0, len(matrix), sweep, pivot(matrix * scale, 0))
    return (2 * eye - swept) * scale


def precision_root(precision: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The upper triangular ``R`` with ``R R' = precision^-1``, by elimination and, like ``invert``, without LAPACK."""
    size = len(precision)

    def eliminate(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        root, rest = state
        row = rest[index]
        later = jnp.where(jnp.arange(size) > index, row / row[index], 0)
        return root - jnp.outer(root[:, index], later), rest - jnp.outer(row, later)

    start = jnp.eye(size, dtype=precision.dtype), precision
    root, rest = jax.lax.fori_loop(0, size, eliminate, start, unroll=size <= 4)
    return root * jax.lax.rsqrt(jnp.diag(rest))


def condition(
    prior_mean: Float[Array, " n"],
    prior_precision: Float[Array, "n n"],
    design: Float[Array, "points 2 n"],
    observed: Gaussian,
) -> Gaussian:
    """The posterior of x given independent planar ``y_i ~ N(A_i x, S_i)`` (Martins et al. 2012, eqs. 22-23).

    covariance = (P + sum A' S^-1 A)^-1 and mean = m + covariance sum A' S^-1 (y - A m).
    """
    weighted = product(inverse2(observed.covariance), design).reshape(-1, len(prior_mean))
    rows = design.reshape(weighted.shape)
    covariance = invert(prior_precision + rows.T @ weighted)
    return Gaussian(prior_mean + covariance @ ((observed.mean.ravel() - rows @ prior_mean) @ weighted), covariance)


def fuse(observations: Gaussian) -> Gaussian:
    """One planar observation that says what all of those along the first axis say."""
    if len(observations.mean) == 1:
        return Gaussian(observations.mean[0], observations.covariance[0])
    precision = inverse2(observations.covariance)
    covariance = inverse2(precision.sum(0))
    return Gaussian(apply(covariance, apply(precision, observations.mean).sum(0)), covariance)


def planar_log_density(offset: Float[Array, "... 2"], covariance: Float[Array, "... 2 2"]) -> Array:
    return -0.5 * (mahalanobis(offset, covariance) + jnp.log(determinant2(covariance))) - jnp.log(2 * jnp.pi)


# The rest serves NumPy and JAX arrays alike. Written out, these fuse; LAPACK would loop over the stack.


def product(left: Numbers, right: Numbers) -> Numbers:
    return left[..., :, :1] * right[..., :1, :] + left[..., :, 1:] * right[..., 1:, :]


def apply(matrix: Numbers, vector: Numbers) -> Numbers:
    return product(matrix, vector[..., None])[..., 0]


def sandwich(outer: Numbers, inner: Numbers) -> Numbers:
    return product(product(outer, inner), outer.mT)


def determinant2(matrix: Numbers) -> Numbers:
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]


def trace2(matrix: Numbers) -> Numbers:
    return matrix[..., 0, 0] + matrix[..., 1, 1]


def isotropic(variance: Numbers) -> Numbers:
    return variance[..., None, None] * variance.__array_namespace__().eye(2, dtype=variance.dtype)


def inverse2(matrix: Numbers) -> Numbers:
    return (isotropic(trace2(matrix)) - matrix) / determinant2(matrix)[..., None, None]


def sqrt2(matrix: Numbers) -> Numbers:
    root = determinant2(matrix) ** 0.5
    return (matrix + isotropic(root)) / ((trace2(matrix) + 2 * root) ** 0.5)[..., None, None]


def mahalanobis(offset: Numbers, covariance: Numbers) -> Numbers:
    """The squared distance."""
    return (offset * apply(inverse2(covariance), offset)).sum(-1)


def floor2(matrix: Float[Array, "... 2 2"], least: float) -> Float[Array, "... 2 2"]:
    """Raise the eigenvalues of symmetric matrices to at least ``least``."""
    middle = trace2(matrix) / 2
    traceless = matrix - isotropic(middle)
    radius = jnp.sqrt(traceless[..., 0, 0] ** 2 + traceless[..., 0, 1] ** 2 + 1e-20)
    high, low = jnp.maximum(middle + radius, least), jnp.maximum(middle - radius, least)
    return isotropic((high + low) / 2) + traceless * ((high - low) / (2 * radius))[..., None, None]

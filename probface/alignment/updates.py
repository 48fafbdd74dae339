"""Global updates: each turns observed landmarks into a new estimate of pose and shape."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from probface.alignment.shape import POSE_SIZE, PointDistribution
from probface.inference import wishart
from probface.inference.gaussian import Gaussian, condition, invert, isotropic, trace2
from probface.inference.wishart import NormalInverseWishart

POSE, SHAPE = slice(POSE_SIZE), slice(POSE_SIZE, None)
# Wide enough to say nothing: pose parameters are in mesh units.
FLAT_SD = 1.0


class Estimate(NamedTuple):
    """The posterior of ``(q, b)`` and the conjugate beliefs about their priors."""

    parameters: Gaussian
    pose_belief: NormalInverseWishart
    shape_belief: NormalInverseWishart


Basis = Float[Array, "landmarks 2 parameters"]
# The observation is the landmarks' offset from the mean mesh.
Update = Callable[[Estimate, Gaussian, Basis, PointDistribution], Estimate]


def _joint(observed: Gaussian, basis: Basis, shape_mean: Array, shape_precision: Array) -> Gaussian:
    mean = jnp.concatenate([jnp.zeros(POSE_SIZE), shape_mean])
    precision = block_diag(jnp.eye(POSE_SIZE) / FLAT_SD**2, shape_precision)
    return condition(mean, precision, basis, observed)


def least_squares(estimate: Estimate, observed: Gaussian, basis: Basis, mesh: PointDistribution) -> Estimate:
    """Weighted least squares on the modes that hold 95% of the variance, each kept within three sd."""
    kept = jnp.cumsum(mesh.variances) - mesh.variances < 0.95 * mesh.variances.sum()
    precision = jnp.diag(jnp.where(kept, 1 / FLAT_SD**2, 1e4 / mesh.variances))
    mean, covariance = _joint(observed, basis, jnp.zeros_like(mesh.variances), precision)
    limit = 3 * jnp.sqrt(mesh.variances)
    mean = mean.at[SHAPE].set(mean[SHAPE].clip(-limit, limit))
    return estimate._replace(parameters=Gaussian(mean, covariance))


def fixed_prior(estimate: Estimate, observed: Gaussian, basis: Basis, mesh: PointDistribution) -> Estimate:
    """BCLM: the MAP under the PCA prior."""
    posterior = _joint(observed, basis, jnp.zeros_like(mesh.variances), jnp.diag(1 / mesh.variances))
    return estimate._replace(parameters=posterior)


def projection(estimate: Estimate, observed: Gaussian, basis: Basis, mesh: PointDistribution) -> Estimate:
    """SCMS: a regularised projection, which trusts every landmark alike."""
    alike = jnp.full(len(basis), jnp.median(trace2(observed.covariance)) / 2)
    return fixed_prior(estimate, Gaussian(observed.mean, isotropic(alike)), basis, mesh)


def anchored_conjugate(estimate: Estimate, observed: Gaussian, basis: Basis, mesh: PointDistribution) -> Estimate:
    """BASM with one joint update, under the belief conditioned on the latest shape alone.

    Iterations are guesses at one shape and not new samples, so the belief does not accumulate them.
    """
    belief = wishart.observe(estimate.shape_belief, estimate.parameters.mean[SHAPE])
    prior = wishart.expected(belief)
    return estimate._replace(parameters=_joint(observed, basis, prior.mean, invert(prior.covariance)))


def alternating_conjugate(
    estimate: Estimate, observed: Gaussian, basis: Basis, mesh: PointDistribution, repaired: bool
) -> Estimate:
    """Algorithm 1: pose, then shape, each under a belief that takes in every iteration."""
    mean, covariance = estimate.parameters

    def update(part: slice, belief: NormalInverseWishart, explained: Array) -> tuple[Gaussian, NormalInverseWishart]:
        belief = wishart.observe(belief, mean[part])
        prior = wishart.expected(belief)
        rest = Gaussian(observed.mean - explained, observed.covariance)
        precision = invert(prior.covariance + covariance[part, part])
        return condition(prior.mean, precision, basis[..., part], rest), belief

    deformation = basis[..., SHAPE] @ mean[SHAPE] if repaired else jnp.zeros(2)
    pose, pose_belief = update(POSE, estimate.pose_belief, deformation)
    shape, shape_belief = update(SHAPE, estimate.shape_belief, basis[..., POSE] @ pose.mean)
    posterior = Gaussian(jnp.concatenate([pose.mean, shape.mean]), block_diag(pose.covariance, shape.covariance))
    return Estimate(posterior, pose_belief, shape_belief)


class Method(NamedTuple):
    update: Update
    local: str | None = None  # the strategy that defines a baseline
    roll_sd: float | None = None  # set for Algorithm 1, which has its own starting beliefs


METHODS = {
    "basm": Method(anchored_conjugate),
    "basm-printed": Method(partial(alternating_conjugate, repaired=False), roll_sd=0.005),
    "basm-repaired": Method(partial(alternating_conjugate, repaired=True), roll_sd=0.05),
    "bclm": Method(fixed_prior),
    "asm": Method(least_squares, "wpr"),
    "cqf": Method(least_squares, "gr"),
    "gmm3": Method(least_squares, "gmm3"),
    "scms": Method(projection, "kde"),
}


def first_estimate(method: Method, mesh: PointDistribution, shape: Array, belief: NormalInverseWishart) -> Estimate:
    """Line 3 of Algorithm 1. Its counts make the first prior the PCA prior."""
    pose_variances = jnp.array([0.05, method.roll_sd or 0.05, 0.05, 0.05]) ** 2
    pose = jnp.zeros(POSE_SIZE)
    if method.roll_sd:
        modes = len(shape)
        belief = NormalInverseWishart(shape, jnp.ones(()), modes * jnp.diag(mesh.variances), jnp.full((), 2.0 * modes))
    pose_belief = NormalInverseWishart(pose, jnp.ones(()), 4 * jnp.diag(pose_variances), jnp.full((), 8.0))
    variances = jnp.concatenate([pose_variances, mesh.variances])
    start = Gaussian(jnp.concatenate([pose, shape]), jnp.diag(variances))
    return Estimate(start, pose_belief, belief)

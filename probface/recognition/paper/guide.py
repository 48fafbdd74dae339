"""A proposal for the paper's model that is close to each particle's own posterior.

Near its peak, a resolution's cosine is quadratic in the points. Pose and deformation are then Gaussian given alpha and
beta, and can be summed out, which leaves a Laplace approximation in two numbers.
"""

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.stats import norm
from jaxtyping import Array, Float
from numpyro.distributions import Categorical, Distribution, MixtureSameFamily, Normal

from probface.inference import von_mises_fisher
from probface.inference.distributions import AffineNormal
from probface.inference.gaussian import apply, floor2, inverse2, invert, precision_root
from probface.inference.state_space import Law, State, frame_at
from probface.recognition import gabor
from probface.recognition.paper.frames import (
    DIMENSION,
    POINTS,
    Frame,
    Motion,
    cosines_of,
    in_window,
    read_map,
    similarities,
)

# The resolutions that are proposed for, the best matching first; the mixture gives the others next to no weight.
CANDIDATES = 3
CLIMBS, NEWTON_STEPS = 3, 3
LEAST_CURVATURE = 1e-3
# A proposal with lighter tails than its target gives weights without bound.
WIDEN = 1.1


class Peak(NamedTuple):
    """``cos = top - sum_j curvature_j (gap_j - u_j / sqrt(alpha))^2 / 2``, where the deformation is ``axes u``."""

    resolution: Array
    top: Float[Array, ""]
    axes: Float[Array, "18 18"]
    curvature: Float[Array, " 18"]
    gap: Float[Array, " 18"]  # at this pose
    pose: Float[Array, " 4"]
    slope: Float[Array, "18 4"]  # of the gap, against the pose

    def weights(self, log_beta: Array, log_alpha: Array) -> Float[Array, " 18"]:
        """The gap's precision, with the deformation summed out."""
        return 1 / (jnp.exp(-log_alpha) + jnp.exp(-log_beta) / self.curvature)


class Bell(NamedTuple):
    """A normal distribution. NumPyro's flatten in an order that varies by process, which defeats JAX's cache."""

    loc: Float[Array, "..."]
    scale: Float[Array, "..."]


def _expand(frame: Frame, points: Array, resolution: Array) -> tuple[Array, Array, Array]:
    """The cosine, and each point's gradient and curvature, from differences of one pixel."""
    steps = np.indices((3, 3))[::-1].reshape(2, -1).T - 1
    read = jnp.vectorize(partial(read_map, frame), signature="(),(),()->(c)")
    terms = read(jnp.arange(POINTS)[:, None], *jnp.moveaxis(points[:, None] + steps, -1, 0))
    unmoved = terms[:, 4:5]
    around = cosines_of(unmoved.sum(0) - unmoved + terms)[..., resolution].reshape(POINTS, 3, 3)
    across, down = around[:, 1], around[:, :, 1]
    gradient = jnp.stack([across[:, 2] - across[:, 0], down[:, 2] - down[:, 0]], -1) / 2
    xx, yy = (2 * line[:, 1] - line[:, 0] - line[:, 2] for line in (across, down))
    xy = (around[:, 0, 2] + around[:, 2, 0] - around[:, 0, 0] - around[:, 2, 2]) / 4
    return around[0, 1, 1], gradient, floor2(jnp.stack([xx, xy, xy, yy], -1).reshape(-1, 2, 2), LEAST_CURVATURE)


def _blocks(curvature: Float[Array, "points 2 2"]) -> Float[Array, "18 18"]:
    return (jnp.eye(POINTS)[:, None, :, None] * curvature[:, :, None]).reshape(2 * POINTS, -1)


# Samplers ask for a proposal many times over. Under jit, each of its parts is traced once.
@jax.jit
def find_peaks(frame: Frame, pose_sd: Array) -> Peak:
    """The best resolutions' peaks, climbed to from the aligner's points. No particle enters, so all share the work."""
    template, root = frame.template.points, frame.template.root
    jacobian = jax.jacfwd(in_window)(frame.tracked, template, frame.tracked).reshape(-1, 4)
    precision = invert(root @ root.T + jacobian * pose_sd**2 @ jacobian.T)

    def climb(resolution: Array) -> tuple[Array, Array]:
        def step(_: int, points: Array) -> Array:
            cosine, gradient, curvature = _expand(frame, points, resolution)
            beta = DIMENSION / 2 / (1.03 - cosine)
            pull = beta * gradient.ravel() - precision @ (points - template).ravel()
            return points + (invert(precision + beta * _blocks(curvature)) @ pull).reshape(-1, 2).clip(-1, 1)

        points = jax.lax.fori_loop(0, CLIMBS, step, jnp.asarray(frame.centres))
        return points, similarities(frame, points, Motion())[resolution]

    def describe(resolution: Array, points: Array) -> Peak:
        cosine, gradient, curvature = _expand(frame, points, resolution)
        rest = apply(inverse2(curvature), gradient)
        # One matrix at a time: batched LAPACK calls can deadlock XLA's threads.
        values, axes = sequential_vmap(lambda one: tuple(jnp.linalg.eigh(one)))(root.T @ _blocks(curvature) @ root)
        to_axes = axes.T @ root.T @ invert(root @ root.T)
        shift = pose_sd**2 * (jacobian.T @ precision @ (points - template).ravel())
        gap = to_axes @ ((points + rest - template).ravel() - jacobian @ shift)
        top = cosine + (gradient * rest).sum() / 2
        return Peak(resolution, top, axes, values, gap, frame.tracked + shift, to_axes @ jacobian)

    points, cosines = jax.vmap(climb)(jnp.arange(gabor.RESOLUTIONS))
    _, best = jax.lax.top_k(cosines, CANDIDATES)
    return jax.vmap(describe)(best, points[best])


@jax.jit
def _total(terms: Float[Array, " 18"]) -> Float[Array, ""]:
    """Unrolled, a short sum vectorises over particles."""
    return reduce(jnp.add, terms)


@jax.jit
def _laplace(peak: Peak, log_betas: Bell, log_alphas: Bell) -> tuple[Bell, Bell, Array]:
    """The posteriors of the peak's log beta and of log alpha, by Fisher scoring, and the peak's log mass."""

    def match(log_beta: Array) -> Array:
        return von_mises_fisher.log_density(peak.top, jnp.exp(log_beta), DIMENSION)

    def improve(prior: Bell, now: Bell, slope: Array, bend: Array) -> Bell:
        precision = jnp.maximum(bend, 0) + prior.scale**-2
        step = (slope - (now.loc - prior.loc) / prior.scale**2) / precision
        return Bell(now.loc + step.clip(-1, 1), precision**-0.5)

    beta, alpha = log_betas, log_alphas
    for _ in range(NEWTON_STEPS):
        weights = peak.weights(beta.loc, alpha.loc)
        # The deformation's share of each gap's variance, and how far the gap falls short of that variance.
        share, slack = weights * jnp.exp(-alpha.loc), 1 - weights * peak.gap**2
        slope, rise = jax.value_and_grad(jax.grad(match))(beta.loc)
        beta = improve(log_betas, beta, slope + _total((1 - share) * slack - 1) / 2, -rise)
        alpha = improve(log_alphas, alpha, _total(share * slack) / 2, _total(share**2 * (1.5 - slack)) / 3)

    weights = peak.weights(beta.loc, alpha.loc)
    marginal = match(beta.loc) + _total(jnp.log(weights / peak.curvature) - beta.loc - weights * peak.gap**2) / 2
    prior = norm.logpdf(beta.loc, *log_betas) + norm.logpdf(alpha.loc, *log_alphas)
    return beta, alpha, marginal + prior + jnp.log(beta.scale * alpha.scale)


def guide(prior: Mapping[str, Distribution], first: Mapping[str, Distribution], frame: Frame) -> Law:
    """The proposal, given the normal distributions that a particle would otherwise follow, and the first frame's."""
    peaks = find_peaks(frame, first["pose"].scale)
    poses, alphas, betas = prior["pose"], prior["log_alpha"], prior["log_beta"]
    own = jax.nn.one_hot(peaks.resolution, gabor.RESOLUTIONS, dtype=bool)
    alpha = Bell(alphas.loc, alphas.scale)
    fits = [
        _laplace(frame_at(peaks, index), Bell(_total(own[index] * betas.loc), betas.scale[0]), alpha)
        for index in range(CANDIDATES)
    ]
    fitted_betas, fitted_alphas, masses = jax.tree.map(lambda *parts: jnp.stack(parts), *fits)
    means = jnp.where(own, fitted_betas.loc[:, None], betas.loc)
    components = Normal(means, jnp.where(own, WIDEN * fitted_betas.scale[:, None], betas.scale)).to_event(1)

    def winner(new: State) -> Array:
        return (masses + components.log_prob(new["log_beta"])).argmax()

    def times(new: State, vector: Array, matrices: Float[Array, "candidates rows columns"]) -> Array:
        """``vector @`` the winner's matrix, as one product that all particles share."""
        chosen = jax.nn.one_hot(winner(new), CANDIDATES)
        return (chosen[:, None] * vector).ravel() @ matrices.reshape(-1, matrices.shape[-1])

    def under_winner(new: State) -> tuple[Peak, Array]:
        peak = frame_at(peaks, winner(new))
        return peak, new["log_beta"][peak.resolution]

    def log_alpha(new: State) -> Distribution:
        return Normal(fitted_alphas.loc[winner(new)], WIDEN * fitted_alphas.scale[winner(new)])

    def pose(new: State) -> Distribution:
        peak, log_beta = under_winner(new)
        weights = peak.weights(log_beta, new["log_alpha"])
        outer = (peaks.slope[..., None] * peaks.slope[..., None, :]).reshape(CANDIDATES, -1, 16)
        precision = times(new, weights, outer).reshape(4, 4) + jnp.diag(poses.scale**-2)
        pull = times(new, weights * peak.gap, peaks.slope) + (poses.loc - peak.pose) / poses.scale**2
        return _from_precision(peak.pose, pull, precision)

    def deformation(new: State) -> Distribution:
        peak, log_beta = under_winner(new)
        ratio = jnp.exp(log_beta - new["log_alpha"]) * peak.curvature
        gap = peak.gap - times(new, new["pose"] - peak.pose, peaks.slope.mT)
        mean = jnp.exp(new["log_alpha"] / 2) * gap * ratio / (1 + ratio)
        sd = WIDEN * jax.lax.rsqrt(1 + ratio)
        return AffineNormal(
            loc=times(new, mean, peaks.axes.mT).reshape(POINTS, 2),
            spread=lambda noise: times(new, sd * noise, peaks.axes.mT),
            whiten=lambda offset: times(new, offset, peaks.axes) / sd,
            log_volume=_total(jnp.log(sd)),
        )

    log_beta = MixtureSameFamily(Categorical(logits=masses), components)
    return {"log_beta": log_beta, "log_alpha": log_alpha, "pose": pose, "deformation": deformation}


def _from_precision(origin: Array, pull: Array, precision: Float[Array, "4 4"]) -> Distribution:
    """The normal distribution with mean ``origin + precision^-1 pull``."""
    root = _root(precision)
    return AffineNormal(
        loc=origin + _dot(root, _dot(root.T, pull)),
        spread=lambda noise: _dot(root, noise),
        whiten=lambda offset: _dot(root.T, _dot(precision, offset)),
        log_volume=_total(jnp.log(jnp.diag(root))),
    )


_root = jax.jit(precision_root)


@jax.jit
def _dot(matrix: Float[Array, "4 4"], vector: Float[Array, " 4"]) -> Float[Array, " 4"]:
    return _total((matrix * vector).T)

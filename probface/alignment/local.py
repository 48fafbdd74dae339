"""Local strategies: each turns response maps into Gaussian observations of the landmarks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probface.inference.gaussian import (
    Gaussian,
    determinant2,
    floor2,
    fuse,
    inverse2,
    isotropic,
    sandwich,
)
from probface.inference.geometry import Similarity, linear_part

# The paper's schedule of kernel variances, in cells squared.
BANDWIDTHS = (15.0, 10.0, 5.0, 2.0)
STEPS_PER_LEVEL = 2
# Peaks of a map are at least so many cells apart.
PEAK_RADIUS = 4

Maps = Float[Array, "rows columns landmarks"]
Cells = Float[Array, "landmarks 2"]


class Responses(NamedTuple):
    """What every local detector gives: how likely each landmark is to lie in each cell of its map."""

    maps: Float[Array, "detectors rows columns landmarks"]
    corners: Cells  # of each map, in cells
    to_mesh: Similarity  # from cells
    blur: float  # variance that the detector adds to every map, in cells squared
    floor: float  # the least variance that a map can express
    errors: Float[Array, "landmarks 2 2"] | None = None  # the detector's own word on each map's mean, in cells squared


def moments(maps: Maps) -> Gaussian:
    """Each map's mean and covariance, dividing by its mass d (the paper's d - 1 is mostly negative)."""
    rows, columns, landmarks = maps.shape
    middle = jnp.array([columns - 1, rows - 1]) / 2
    y, x = jnp.indices((rows, columns)).reshape(2, -1) - middle[::-1, None]
    monomials = jnp.stack([jnp.ones_like(x), x, y, x * x, x * y, x * y, y * y])
    sums = monomials @ maps.reshape(-1, landmarks)
    scaled = (sums[1:] / (sums[0] + 1e-30)).T
    mean = scaled[:, :2]
    second_moment = scaled[:, 2:].reshape(-1, 2, 2)
    return Gaussian(mean + middle, second_moment - mean[:, :, None] * mean[:, None, :])


def peak_response(maps: Maps, current: Cells, iteration: Array) -> Gaussian:
    """WPR (eq. 7): the best cell, trusted as much as it is high."""
    flat = maps.reshape(-1, maps.shape[-1])
    row, column = jnp.divmod(flat.argmax(0), maps.shape[1])
    cell = jnp.stack([column, row], -1).astype(float)
    height = jnp.maximum(flat.max(0), 1e-4)
    return Gaussian(cell, isotropic(1 / height))


def gaussian_response(maps: Maps, current: Cells, iteration: Array) -> Gaussian:
    """GR (eq. 8): one Gaussian for the whole map."""
    return moments(maps)


def kernel_density(maps: Maps, current: Cells, iteration: Array) -> Gaussian:
    """KDE (eq. 9): the mode that annealed mean-shift reaches from the current estimate."""
    return _mean_shift(maps, current, jnp.repeat(jnp.array(BANDWIDTHS), 2))


def hierarchical_kernel_density(maps: Maps, current: Cells, iteration: Array) -> Gaussian:
    """KDE-H (section 3.4): the bandwidth shrinks between global updates instead of within one."""
    return _mean_shift(maps, current, jnp.full(4, _bandwidth(iteration)))


def _bandwidth(iteration: Array) -> Array:
    return jnp.array(BANDWIDTHS)[jnp.minimum(iteration // STEPS_PER_LEVEL, len(BANDWIDTHS) - 1)]


def _mean_shift(maps: Maps, start: Cells, bandwidths: Array) -> Gaussian:
    cells = jnp.arange(len(maps), dtype=maps.dtype)
    by_landmark = maps.transpose(2, 0, 1) + 1e-12
    powers = jnp.stack([jnp.ones_like(cells), cells])

    def shift(point: Cells, bandwidth: Array) -> tuple[Cells, None]:
        # The kernel is a row times a column, so the weighted sums are two small matrix products.
        kernel = jnp.exp(-((cells - point[..., None]) ** 2) / (2 * bandwidth))
        # Without the barrier the exponential is fused into the product, where it runs slower.
        kernel = jax.lax.optimization_barrier(kernel)
        across, down = kernel.swapaxes(0, 1)[:, :, None] * powers
        sums = down @ by_landmark @ across.mT
        return jnp.stack([sums[:, 0, 1], sums[:, 1, 0]], -1) / sums[:, 0, :1], None

    mode, _ = jax.lax.scan(shift, start.clip(0, len(cells) - 1), bandwidths)
    whole = moments(maps)
    gap = whole.mean - mode
    return Gaussian(mode, whole.covariance + gap[:, :, None] * gap[:, None, :])


def gaussian_mixture(maps: Maps, current: Cells, iteration: Array) -> Gaussian:
    """GMM3: three Gaussians fitted by EM from the three highest peaks, weighted by how they explain the estimate."""
    rows, columns = jnp.indices(maps.shape[:2])[..., None]
    peaks, rest = [], maps
    for _ in range(3):
        peak = peak_response(rest, current, iteration).mean
        peaks.append(peak)
        apart = (columns - peak[:, 0]) ** 2 + (rows - peak[:, 1]) ** 2 > PEAK_RADIUS**2
        rest = jnp.where(apart, rest, 0)

    def shares(x: Array, y: Array, parts: Gaussian, log_mass: Array) -> Array:
        precision = inverse2(parts.covariance)
        dx, dy = x - parts.mean[..., 0], y - parts.mean[..., 1]
        distance = precision[..., 0, 0] * dx**2 + 2 * precision[..., 0, 1] * dx * dy + precision[..., 1, 1] * dy**2
        density = jnp.exp(log_mass + (jnp.log(determinant2(precision)) - distance) / 2) + 1e-30
        return density / (density[..., :1, :] + density[..., 1:2, :] + density[..., 2:, :])

    def improve(_: Array, mixture: tuple[Gaussian, Array]) -> tuple[Gaussian, Array]:
        owned = shares(columns[..., None], rows[..., None], *mixture) * maps[:, :, None]
        mean, covariance = moments(owned.reshape(*maps.shape[:2], -1))
        parts = Gaussian(mean.reshape(3, -1, 2), floor2(covariance.reshape(3, -1, 2, 2), 0.5))
        return parts, jnp.log(owned.sum((0, 1)) + 1e-30)

    even = jnp.zeros((3, maps.shape[-1]))
    first = Gaussian(jnp.stack(peaks), isotropic(even + PEAK_RADIUS)), even
    parts, log_mass = jax.lax.fori_loop(0, 4, improve, first)
    # The estimate is unsure at first, and must not commit to whichever peak is nearest.
    wide = Gaussian(parts.mean, parts.covariance + _bandwidth(iteration) * jnp.eye(2))
    weights = shares(current[:, 0], current[:, 1], wide, log_mass)[..., None, None] + 1e-6
    return fuse(Gaussian(parts.mean, parts.covariance / weights))


STRATEGIES: dict[str, Callable[[Maps, Cells, Array], Gaussian]] = {
    "wpr": peak_response,
    "gr": gaussian_response,
    "kde": kernel_density,
    "kde-h": hierarchical_kernel_density,
    "gmm3": gaussian_mixture,
}


def observe_landmarks(responses: Responses, strategy: str, landmarks: Cells, iteration: Array) -> Gaussian:
    """Apply a strategy to each detector's maps, and fuse the results in mesh coordinates."""
    current = responses.to_mesh.inverse()(landmarks) - responses.corners
    seen = jax.vmap(STRATEGIES[strategy], (0, None, None))(responses.maps, current, iteration)
    unblurred = floor2(seen.covariance - responses.blur * jnp.eye(2), responses.floor)
    if strategy == "gr" and responses.errors is not None:
        unblurred = responses.errors[None]
    seen = fuse(Gaussian(seen.mean, unblurred))
    turn = linear_part(jnp.asarray(responses.to_mesh.factor))
    return Gaussian(responses.to_mesh(seen.mean + responses.corners), sandwich(turn, seen.covariance))

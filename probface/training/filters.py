"""Training MOSSE filters (Martins et al. 2012, eq. 24) and the logistic that follows each."""

from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probface.alignment import mosse
from probface.inference.geometry import Similarity, crop_frame
from probface.inference.runtime import compiled
from probface.inference.scoring import fit_logistic
from probface.io.crops import cut
from probface.io.progress import progress
from probface.training.augment import Portrait, pose_of

VIEWS, LOGISTIC_VIEWS = 2000, 120


@compiled("channels")
def _spectra(crop: Array, channels: tuple[str, ...], corners: Array) -> Array:
    view = mosse.warp(mosse.channel_images(crop, channels), Similarity(1, 0))
    return mosse.patch_spectra(view, corners)


def train_mosse(
    portraits: Sequence[Portrait],
    mean: np.ndarray,
    channels: tuple[str, ...],
    target_sd: float,
    ridge: float,
    seed: int,
) -> mosse.Mosse:
    rng = np.random.default_rng(seed)
    to_mesh = crop_frame(mosse.CROP, mosse.CROP_UNIT).inverse()

    def examples(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Spectra of patches that are slightly off, as in a fit, and where the landmarks lie in them."""
        order = np.resize(rng.permutation(len(portraits)), count)
        for index in progress(order, "filters"):
            portrait = portraits[int(index)]
            error = Similarity(np.exp(complex(*rng.normal(0, 0.03, 2))), 0j)
            pose = pose_of(mean, portrait.points).after(error)
            crop = cut(portrait.pixels, pose.after(to_mesh), mosse.CROP)
            points = crop_frame(mosse.VIEW, mosse.UNIT).after(pose.inverse())(portrait.points)
            centres = np.nan_to_num(points) + rng.normal(0, 1.5, points.shape)
            corners = np.asarray(mosse.patch_corners(centres))
            yield np.asarray(_spectra(crop, channels, corners)), points - corners

    def blob(frequencies: np.ndarray, centres: np.ndarray) -> np.ndarray:
        omega = 2 * np.pi * frequencies / mosse.PATCH
        decay = (target_sd * omega) ** 2 / 2
        phase = np.outer(np.nan_to_num(centres), omega)
        return np.exp(-decay - 1j * phase).astype(np.complex64)

    cross, power = np.zeros((), np.complex64), np.zeros((), np.float32)
    for spectra, at in examples(max(VIEWS, len(portraits))):
        spectra = spectra * ~np.isnan(at[:, :1, None])
        across = blob(mosse.COLUMN_FREQUENCIES, at[:, 0])
        down = blob(mosse.ROW_FREQUENCIES, at[:, 1])
        target = across[:, :, None] * down[:, None]
        cross = cross + target * spectra.conj()
        power = power + spectra.real**2 + spectra.imag**2
    penalty = ridge * power.mean((2, 3), keepdims=True)
    filters = jnp.asarray(cross / (power + penalty + 1e-12), jnp.complex64)
    slopes, offsets = _fit_logistics(filters, list(examples(LOGISTIC_VIEWS)))
    return mosse.Mosse(filters, slopes, offsets, channels)


def _fit_logistics(filters: Array, examples: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Array, Array]:
    """For each filter, the slope and offset that turn a cell's score into the chance that it holds the landmark."""
    correlate = compiled()(mosse.correlate)
    grid = np.stack(np.meshgrid(mosse.CELLS, mosse.CELLS), -1)[:, :, None]
    scores = np.stack([correlate(spectra, filters) for spectra, _ in examples], 1)
    distances = np.stack([np.linalg.norm(grid - at, axis=-1) for _, at in examples])
    logistic = np.zeros((*filters.shape[:2], 2), np.float32)
    for channel, landmark in np.ndindex(filters.shape[:2]):
        known = ~np.isnan(distances[..., landmark])
        near = distances[..., landmark][known] < 0.75
        own = scores[channel, ..., landmark][known]
        logistic[channel, landmark] = fit_logistic(own[:, None], near, ridge=1.0)
    return jnp.asarray(logistic[..., 0]), jnp.asarray(logistic[..., 1])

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
    return mosse.patch_spectra(mosse.warp(mosse.channel_images(crop, channels), Similarity(1, 0)), corners)


def train_mosse(
    portraits: Sequence[Portrait],
    mean: np.ndarray,
    channels: tuple[str, ...],
    target_sd: float,
    ridge: float,
    seed: int,
) -> mosse.Mosse:
    rng = np.random.default_rng(seed)

    def examples(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Spectra of patches that are slightly off, as in a fit, and where the landmarks lie in them."""
        for index in progress(np.resize(rng.permutation(len(portraits)), count), "filters"):
            portrait = portraits[int(index)]
            error = Similarity(np.exp(complex(*rng.normal(0, 0.03, 2))), 0j)
            pose = pose_of(mean, portrait.points).after(error)
            crop = cut(portrait.pixels, pose.after(crop_frame(mosse.CROP, mosse.CROP_UNIT).inverse()), mosse.CROP)
            points = crop_frame(mosse.VIEW, mosse.UNIT).after(pose.inverse())(portrait.points)
            corners = np.asarray(mosse.patch_corners(np.nan_to_num(points) + rng.normal(0, 1.5, points.shape)))
            yield np.asarray(_spectra(crop, channels, corners)), points - corners

    def blob(frequencies: np.ndarray, centres: np.ndarray) -> np.ndarray:
        omega = 2 * np.pi * frequencies / mosse.PATCH
        return np.exp(-((target_sd * omega) ** 2) / 2 - 1j * np.outer(np.nan_to_num(centres), omega)).astype(
            np.complex64
        )

    cross, power = np.zeros((), np.complex64), np.zeros((), np.float32)
    for spectra, at in examples(max(VIEWS, len(portraits))):
        spectra = spectra * ~np.isnan(at[:, :1, None])
        target = blob(mosse.COLUMN_FREQUENCIES, at[:, 0])[:, :, None] * blob(mosse.ROW_FREQUENCIES, at[:, 1])[:, None]
        cross, power = cross + target * spectra.conj(), power + spectra.real**2 + spectra.imag**2
    filters = jnp.asarray(cross / (power + ridge * power.mean((2, 3), keepdims=True) + 1e-12), jnp.complex64)

    correlate = compiled()(mosse.correlate)
    grid = np.stack(np.meshgrid(mosse.CELLS, mosse.CELLS), -1)[:, :, None]
    pairs = [
        (correlate(spectra, filters), np.linalg.norm(grid - at, axis=-1)) for spectra, at in examples(LOGISTIC_VIEWS)
    ]
    scores, distances = np.stack([pair[0] for pair in pairs], 1), np.stack([pair[1] for pair in pairs])
    logistic = np.zeros((len(channels), len(mean), 2), np.float32)
    for channel, landmark in np.ndindex(logistic.shape[:2]):
        known = ~np.isnan(distances[..., landmark])
        near = distances[..., landmark][known] < 0.75
        logistic[channel, landmark] = fit_logistic(scores[channel, ..., landmark][known][:, None], near, ridge=1.0)
    return mosse.Mosse(filters, jnp.asarray(logistic[..., 0]), jnp.asarray(logistic[..., 1]), channels)

"""Endless random training examples for the landmark network."""

from collections.abc import Sequence

import numpy as np

from probface.inference.geometry import Similarity, crop_frame
from probface.io.crops import cut
from probface.training import augment, expressions
from probface.training.augment import Portrait


def landmark_example(
    portraits: Sequence[Portrait],
    chances: np.ndarray,
    mean: np.ndarray,
    size: int,
    unit: float,
    distortion: float,
    eased: float,
    rng: np.random.Generator,
    done: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A crop and its landmarks. Most crops are nearly right, as after a first pass; some are far off.

    ``chances`` are the portraits' cumulative probabilities.
    """
    portrait, other = (portraits[index] for index in np.searchsorted(chances[:-1], rng.random(2)).tolist())
    if len(mean) == 68:
        portrait = expressions.random_expression(portrait, rng)
    scale, roll, shift = (0.06, 0.11, 0.04) if rng.random() < 0.75 else (0.17, 0.35, 0.1)
    log_factor = complex(rng.normal(0, scale), rng.normal(0, roll))
    error = Similarity(np.exp(log_factor), complex(*rng.normal(0, shift, 2)))
    to_mesh = crop_frame(size, unit).inverse()
    to_image = augment.pose_of(mean, portrait.points).after(error).after(to_mesh)
    # Late in training most crops are left undistorted, so that the network ends on faces as they really look.
    if done >= 1 - eased and rng.random() < 0.6:
        points = to_image.inverse()(portrait.points)
        return cut(portrait.pixels, to_image, size), points.astype(np.float32)
    crop, points = augment.random_view(portrait, to_image, size, rng, distortion)
    chance = rng.random()
    if chance < 0.02 * distortion:  # with no face to see, the maps must learn to stay wide
        crop = augment.random_texture(other.pixels, size, rng)
    elif chance < 0.35 * distortion:
        crop = augment.random_cover(crop, augment.random_texture(other.pixels, size, rng), rng)
    if rng.random() < 0.1 * distortion:
        crop = augment.random_shadow(crop, rng)
    crop = augment.random_camera(crop, rng, max_blur=2.5, distortion=distortion)
    if rng.random() < 0.05 * distortion:
        crop = augment.random_darkness(crop, rng)
    return crop, points

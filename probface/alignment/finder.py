"""The face finder: one small convolutional network, run over every octave of the image at once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.alignment.geometry import Similarity
from probface.alignment.layers import Weights, convolve, fold, initial_weights, layer, residual
from probface.inference.runtime import compiled
from probface.io import archive
from probface.io.files import PathLike
from probface.io.images import to_grey

STRIDE = 8
# Face sizes that the network answers to, in the pixels of one octave.
SMALLEST, TYPICAL, LARGEST = 14.0, 22.0, 33.0
# The finest octave of a large image: faces from 35 px up.
FINEST_SCALE = 0.4
# One window shape serves every image, so no image size compiles anything. It holds all octaves of VGA.
WINDOW = (192, 384)
OVERLAP = 48


class Candidates(NamedTuple):
    """Possible faces, most likely first. A pose places the 68-point mean mesh in the image."""

    poses: Similarity
    log_odds: np.ndarray


def initial_finder(channels: list[int], seed: int) -> Weights:
    a, b = channels
    wide = {f"context{index}": (3, b, b) for index in range(3)}
    return initial_weights({"stem": (3, 16, a), "down": (3, a, b), **wide, "head": (1, b, 5)}, seed)


def finder_outputs(
    weights: Weights, pixels: Float[Array, "batch height width"]
) -> Float[Array, "batch rows columns 5"]:
    """Per cell: log-odds of a face, its centre's offset in cells, its log size and its roll."""
    # Zero-mean filters, divided by their joint response, see the same face in any light.
    stem = {**weights, "stem": weights["stem"] - weights["stem"].mean((0, 1, 2))}
    x = convolve(stem, "stem", fold(pixels.astype(jnp.float32) / 32 - 4, 4))
    x = jax.nn.relu(x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 0.01))
    x = layer(weights, "down", x, stride=2)
    for index in range(3):
        x = residual(weights, f"context{index}", x)
    return convolve(weights, "head", x)


def cell_centres(rows: int, columns: int) -> np.ndarray:
    # "Same" padding at stride two centres each cell on the second of its two 4 px blocks.
    return (np.arange(columns) + 1j * np.arange(rows)[:, None]) * STRIDE + 5.5 * (1 + 1j)


def finder_loss(weights: Weights, pixels: Array, targets: Array, counted: Array) -> Array:
    outputs = finder_outputs(weights, pixels)
    is_face = targets[..., 0]
    # Faces are rare; the offset starts the log-odds near their base rate.
    wrong = jnp.where(is_face, -1, 1) * (outputs[..., 0] - 4)
    detection = counted * jax.nn.softplus(wrong) * (0.1 + jax.nn.sigmoid(wrong))
    misplaced = jnp.abs(outputs[..., 1:] - targets[..., 1:5]) @ jnp.array([1.0, 1.0, 2.0, 1.5])
    placement = (0.7 * is_face + 0.3 * targets[..., 5]) * misplaced
    return (2 * detection + placement).sum((1, 2)).mean()


def load_finder(model: PathLike = "finder") -> Weights:
    with archive.load(archive.locate(model), "finder") as (arrays, _):
        return jax.device_put(arrays)


_outputs = compiled()(finder_outputs)


def find_candidates(weights: Weights, image: np.ndarray, least_log_odds: float) -> Candidates:
    """Every place that the network rates above the threshold, one candidate for each."""
    mosaic, octaves = _octaves(to_grey(image))
    found = []
    for top, left, window in _windows(mosaic):
        outputs = np.asarray(_outputs(weights, window[None]))[0]
        hit = outputs[..., 0] - 4 > least_log_odds
        odds, dx, dy, size, roll = outputs[hit].T.astype(float)
        centre = cell_centres(*hit.shape)[hit] + complex(left, top) + STRIDE * (dx + 1j * dy)
        for x, y, width, height in octaves:
            inside = (abs(centre.real + 0.5 - x - width / 2) < width / 2) & (
                abs(centre.imag + 0.5 - y - height / 2) < height / 2
            )
            across, down = image.shape[1] / width, image.shape[0] / height
            place = (centre.real - x + 0.5) * across - 0.5 + 1j * ((centre.imag - y + 0.5) * down - 0.5)
            factor = TYPICAL * np.exp(size + 1j * roll) * math.sqrt(across * down)
            found.append(np.stack([factor, place, odds - 4, size])[:, inside])
    factor, place, odds, size = np.concatenate(found, axis=1)
    # Of two octaves that answer, the one in which the face is larger places it better.
    return _merge(Similarity(factor, place), odds.real, odds.real + 3 * size.real)


def same_face(poses: Similarity, one: Similarity) -> np.ndarray:
    """Which of the poses overlap the one so much that they cannot be another face."""
    sizes, size = np.abs(poses.factor), abs(one.factor)
    return (np.abs(poses.shift - one.shift) < 0.45 * np.maximum(sizes, size)) & (np.abs(np.log(sizes / size)) < 1.1)


def _merge(poses: Similarity, log_odds: np.ndarray, log_weights: np.ndarray) -> Candidates:
    """Average each cluster of cells round its best one."""
    merged, left = [], np.ones(len(log_odds), bool)
    for best in np.argsort(-log_odds):
        if left[best]:
            cluster = left & same_face(poses, poses.at(best))
            left &= ~cluster
            weight = np.exp(log_weights[cluster] - log_weights[cluster].max())
            weight /= weight.sum()
            merged.append((weight @ poses.factor[cluster], weight @ poses.shift[cluster], log_odds[best]))
    factor, shift, odds = np.array(merged, complex).reshape(-1, 3).T
    return Candidates(Similarity(factor, shift), odds.real)


def _octaves(grey: np.ndarray) -> tuple[np.ndarray, list[tuple[int, int, int, int]]]:
    """The finest octave with the coarser ones stacked on its right, and where each lies."""
    height, width = grey.shape
    # A small image is searched more finely, as long as it fits one window.
    scale = max(FINEST_SCALE, min(1, WINDOW[0] / height, WINDOW[1] / 1.5 / width))
    size = (max(1, int(width * scale)), max(1, int(height * scale)))
    level = cv2.resize(cv2.GaussianBlur(grey, (3, 3), 0.4 / scale), size, interpolation=cv2.INTER_LINEAR)
    mosaic = np.full((size[1], size[0] + size[0] // 2), 128, np.uint8)
    octaves, x, y = [], 0, 0
    while True:
        rows, columns = level.shape
        mosaic[y : y + rows, x : x + columns] = level
        octaves.append((x, y, columns, rows))
        if min(rows, columns) < 1.7 * SMALLEST:
            return mosaic, octaves
        x, y = (x, y + rows) if x else (columns, 0)
        level = cv2.resize(level, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)


def _windows(mosaic: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    tops, lefts = (range(0, max(1, n - OVERLAP), size - OVERLAP) for n, size in zip(mosaic.shape, WINDOW, strict=True))
    for top in tops:
        for left in lefts:
            part = mosaic[top : top + WINDOW[0], left : left + WINDOW[1]]
            window = np.full(WINDOW, 128, np.uint8)
            window[: part.shape[0], : part.shape[1]] = part
            yield top, left, window

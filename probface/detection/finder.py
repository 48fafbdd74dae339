"""The face finder: one small convolutional network, run over every octave of the image at once."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.geometry import Similarity, bounding_box, box_pose, crop_frame
from probface.inference.layers import Weights, convolve, fold, initial_weights, layer, residual
from probface.inference.runtime import compiled, in_parallel
from probface.io import archive
from probface.io.crops import cut
from probface.io.files import PathLike
from probface.io.images import to_grey

# "Same" padding at stride two centres each cell on the second of its two 4 px blocks.
STRIDE, CENTRE = 8, 5.5
# Faces are rare; taking this from the network's output starts the log-odds near their base rate.
BASE_RATE = 4
# Face sizes that the network answers to, in the pixels of one octave.
SMALLEST, TYPICAL, LARGEST = 14.0, 22.0, 33.0
# The finest octave of a large image: faces from 35 px up.
FINEST_SCALE = 0.4
# One window shape serves every image, so no image size compiles anything. It holds all octaves of VGA.
WINDOW = (192, 384)
OVERLAP = 48
# A second look: the face's size, the side of its tile, and the tiles in a call.
BEST, TILE, TILES = 26.0, 48, 8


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
    x = fold(pixels.astype(jnp.float32) / 32 - 4, 4)
    x = convolve(stem, "stem", x)
    x = jax.nn.relu(x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 0.01))
    x = layer(weights, "down", x, stride=2)
    for index in range(3):
        x = residual(weights, f"context{index}", x)
    return convolve(weights, "head", x)


def cell_centres(rows: int, columns: int) -> np.ndarray:
    return (np.arange(columns) + 1j * np.arange(rows)[:, None]) * STRIDE + CENTRE * (1 + 1j)


def finder_loss(weights: Weights, pixels: Array, targets: Array, counted: Array) -> Array:
    outputs = finder_outputs(weights, pixels)
    is_face = targets[..., 0]
    wrong = jnp.where(is_face, -1, 1) * (outputs[..., 0] - BASE_RATE)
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
    found = in_parallel(partial(_hits, weights, mosaic, least_log_odds), _corners(mosaic))
    odds, x, y, size, roll = np.concatenate(found).T
    left, top, width, height = octaves[..., None]
    across, down = (x + 0.5 - left) / width, (y + 0.5 - top) / height
    inside = (across > 0) & (across < 1) & (down > 0) & (down < 1)
    octave, hit = np.nonzero(inside)
    rows, columns = image.shape[:2]
    place = across[octave, hit] * columns - 0.5 + 1j * (down[octave, hit] * rows - 0.5)
    zoom = np.sqrt(rows * columns / (width * height))
    factor = (TYPICAL * np.exp(size + 1j * roll) * zoom)[octave, hit]
    # Of two octaves that answer, the one in which the face is larger places it better.
    return _merge(Similarity(factor, place), odds[hit], (odds + 3 * size)[hit])


def nearest_candidate(weights: Weights, image: np.ndarray, points: np.ndarray) -> Similarity | None:
    """The pose of the likely candidate that lies nearest a labelled face, if there is any."""
    poses = find_candidates(weights, image, 0).poses
    if not len(poses.shift):
        return None
    centre = box_pose(bounding_box(points)).shift
    return poses.at(np.abs(poses.shift - centre).argmin())


def _hits(weights: Weights, mosaic: np.ndarray, least_log_odds: float, corner: tuple[int, int]) -> np.ndarray:
    """Rows of (log-odds, x, y, log size, roll) for one window's likely cells, placed in the mosaic."""
    top, left = corner
    part = mosaic[top : top + WINDOW[0], left : left + WINDOW[1]]
    window = np.full((1, *WINDOW), 128, np.uint8)
    window[0, : part.shape[0], : part.shape[1]] = part
    outputs = np.asarray(_outputs(weights, window))[0]
    row, column = np.nonzero(outputs[..., 0] > least_log_odds + BASE_RATE)
    hits = outputs[row, column] * (1, STRIDE, STRIDE, 1, 1) + (-BASE_RATE, left + CENTRE, top + CENTRE, 0, 0)
    hits[:, 1] += STRIDE * column
    hits[:, 2] += STRIDE * row
    return hits


def look_again(weights: Weights, image: np.ndarray, poses: Similarity) -> np.ndarray:
    """The log-odds of candidates when each is cut out upright, at the size that the network sees best.

    A face gains from that, while a pattern that passed for one by chance mostly does not.
    """
    count = len(poses.shift)
    to_mesh = crop_frame(TILE, BEST).inverse()
    tiles = np.zeros((math.ceil(count / TILES), TILES, TILE, TILE), np.uint8)
    for index in range(count):
        tiles[divmod(index, TILES)] = cut(image, poses.at(index).after(to_mesh), TILE)
    outputs = [np.asarray(_outputs(weights, batch)) for batch in tiles]
    log_odds = [batch[:, 1:-1, 1:-1, 0].max((1, 2)) for batch in outputs]
    return np.ravel(log_odds)[:count] - BASE_RATE


def same_face(poses: Similarity, one: Similarity) -> np.ndarray:
    """Which of the poses overlap the one so much that they cannot be another face."""
    sizes, size = np.abs(poses.factor), abs(one.factor)
    near = np.abs(poses.shift - one.shift) < 0.45 * np.maximum(sizes, size)
    alike = np.abs(np.log(sizes / size)) < 1.1
    return near & alike


def _merge(poses: Similarity, log_odds: np.ndarray, log_weights: np.ndarray) -> Candidates:
    """Average each cluster of cells round its best one."""
    leaders: list[int] = []
    cluster = np.full(len(log_odds), -1)
    for best in np.argsort(-log_odds).tolist():
        if cluster[best] < 0:
            cluster[(cluster < 0) & same_face(poses, poses.at(best))] = len(leaders)
            leaders.append(best)
    weights = np.exp(log_weights - log_odds[leaders][cluster])
    sums = np.zeros((len(leaders), 3), complex)
    terms = np.transpose([poses.factor, poses.shift, np.ones(len(weights))])
    np.add.at(sums, cluster, weights[:, None] * terms)
    factor, shift, total = sums.T
    return Candidates(Similarity(factor / total, shift / total), log_odds[leaders])


def _octaves(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finest octave with the coarser ones stacked on its right, and their lefts, tops, widths and heights."""
    height, width = grey.shape
    # A small image is searched more finely, as long as it fits one window.
    fitting = min(1, WINDOW[0] / height, WINDOW[1] / 1.5 / width)
    scale = max(FINEST_SCALE, fitting)
    size = (max(1, int(width * scale)), max(1, int(height * scale)))
    smooth = cv2.GaussianBlur(grey, (3, 3), 0.4 / scale)
    level = cv2.resize(smooth, size, interpolation=cv2.INTER_LINEAR)
    mosaic = np.full((size[1], size[0] + size[0] // 2), 128, np.uint8)
    octaves, x, y = [], 0, 0
    while True:
        rows, columns = level.shape
        mosaic[y : y + rows, x : x + columns] = level
        octaves.append((x, y, columns, rows))
        if min(rows, columns) < 1.7 * SMALLEST:
            return mosaic, np.transpose(octaves)
        x, y = (x, y + rows) if x else (columns, 0)
        level = cv2.resize(level, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)


def _corners(mosaic: np.ndarray) -> list[tuple[int, int]]:
    """The top and left of each window."""
    height, width = mosaic.shape
    tops = range(0, max(1, height - OVERLAP), WINDOW[0] - OVERLAP)
    lefts = range(0, max(1, width - OVERLAP), WINDOW[1] - OVERLAP)
    return list(product(tops, lefts))

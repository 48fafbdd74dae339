"""Endless random training examples for the landmark network and for the face finder."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from probface.detection import finder
from probface.inference.geometry import Similarity, box_pose, crop_frame
from probface.io.crops import cut
from probface.training import augment
from probface.training.augment import Portrait

# Late in training most crops are left undistorted, so that the network ends on faces as they really look.
EASE_FROM = 0.83


def landmark_example(
    portraits: Sequence[Portrait],
    mean: np.ndarray,
    size: int,
    unit: float,
    distortion: float,
    rng: np.random.Generator,
    done: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A crop and its landmarks. Most crops are nearly right, as after a first pass; some are far off."""
    portrait, other = (portraits[index] for index in rng.integers(len(portraits), size=2))
    scale, roll, shift = (0.06, 0.11, 0.04) if rng.random() < 0.75 else (0.17, 0.35, 0.1)
    log_factor = complex(rng.normal(0, scale), rng.normal(0, roll))
    error = Similarity(np.exp(log_factor), complex(*rng.normal(0, shift, 2)))
    to_mesh = crop_frame(size, unit).inverse()
    to_image = augment.pose_of(mean, portrait.points).after(error).after(to_mesh)
    if done >= EASE_FROM and rng.random() < 0.6:
        points = to_image.inverse()(portrait.points)
        return cut(portrait.pixels, to_image, size), points.astype(np.float32)
    crop, points = augment.random_view(portrait, to_image, size, rng, distortion)
    chance = rng.random()
    if chance < 0.02 * distortion:  # with no face to see, the maps must learn to stay wide
        crop = augment.random_texture(other.pixels, size, rng)
    elif chance < 0.35 * distortion:
        crop = augment.random_cover(crop, augment.random_texture(other.pixels, size, rng), rng)
    return augment.random_camera(crop, rng, max_blur=2.5, distortion=distortion), points


class Background(NamedTuple):
    """A grey picture, and the boxes of the faces in it, which must not count as background."""

    pixels: np.ndarray
    boxes: np.ndarray


MOSAIC, TILE = 96, 48


def finder_example(
    portraits: Sequence[Portrait],
    mean: np.ndarray,
    backgrounds: Sequence[Background],
    rng: np.random.Generator,
    _: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A background with faces pasted on it, each cell's target, and which cells the detection loss counts.

    A target is the five outputs, then whether the cell must place a face.
    """
    cells = finder.cell_centres(MOSAIC // finder.STRIDE, MOSAIC // finder.STRIDE)
    targets = np.zeros((*cells.shape, 6), np.float32)
    counted = np.ones(cells.shape, bool)

    background = backgrounds[int(rng.integers(len(backgrounds)))]
    most_zoom = max(1.1, min(background.pixels.shape) / 70)
    zoom = np.exp(rng.uniform(0, np.log(most_zoom)))
    # Turned over, a scene's unlabelled faces are no upright faces.
    angle = rng.normal(0, 0.15) if rng.random() < 0.6 else rng.uniform(-np.pi, np.pi)
    middle = complex(*rng.uniform(0.15, 0.85, 2) * background.pixels.shape[::-1])
    view = Similarity(zoom * np.exp(1j * angle), middle).after(crop_frame(MOSAIC, 1).inverse())
    mosaic = cut(background.pixels, view, MOSAIC)
    for box in background.boxes:
        face = view.inverse().after(box_pose(box))
        if 0.6 * finder.SMALLEST < abs(face.factor) < 1.5 * finder.LARGEST:
            counted &= abs(cells - face.shift) > 0.6 * abs(face.factor) + 4

    share = rng.choice([0, 0.5, 0.9])
    for corner in (0, TILE, 1j * TILE, (1 + 1j) * TILE):
        if rng.random() < share:
            portrait = portraits[int(rng.integers(len(portraits)))]
            _paste_face(portrait, mean, corner, mosaic, cells, targets, counted, rng)
    return augment.random_camera(mosaic, rng, max_blur=0.8), targets, counted


def _paste_face(
    portrait: Portrait,
    mean: np.ndarray,
    corner: complex,
    mosaic: np.ndarray,
    cells: np.ndarray,
    targets: np.ndarray,
    counted: np.ndarray,
    rng: np.random.Generator,
) -> None:
    face = augment.pose_of(mean, portrait.points)
    # Some faces belong to another octave, and the parts of a large one must not pass for faces.
    low, high = rng.choice([(finder.SMALLEST, finder.LARGEST), (8, 50), (45, 130)], p=[0.65, 0.25, 0.1])
    size = np.exp(rng.uniform(np.log(low), np.log(high)))
    roll = rng.normal(0, 0.3)
    reach = 0.3 * size if size > TILE else max(4, TILE / 2 - 0.45 * size)
    centre = (TILE - 1) / 2 * (1 + 1j) + complex(*rng.uniform(-reach, reach, 2))
    to_image = face.after(Similarity(size * np.exp(1j * roll), centre).inverse())
    tile = cut(augment.random_grey(portrait.pixels, rng), to_image, TILE)
    if rng.random() < 0.2:
        tile = augment.random_cover(tile, cv2.flip(tile, -1), rng)

    # Some tiles are cut close, as a face is at the border of an octave.
    margin = size * rng.uniform(0.35, 1.5, 4)
    middle = np.array([centre.real, centre.imag])
    left, top = np.maximum(0, middle - margin[:2]).astype(int)
    right, bottom = np.minimum(TILE, middle + margin[2:]).astype(int)
    x, y = int(corner.real), int(corner.imag)
    mosaic[y + top : y + bottom, x + left : x + right] = tile[top:bottom, left:right]

    local = cells - corner
    covered = (local.real >= left) & (local.real < right) & (local.imag >= top) & (local.imag < bottom)
    offset = centre - local
    # Beyond the labelled face a portrait may show unlabelled ones.
    counted[covered] = abs(offset[covered]) < size
    if 0.8 * finder.SMALLEST < size < 1.27 * finder.LARGEST:
        # Cells that are nearly right may fire or not, but if they do they must point at the face.
        near = abs(offset) < 5 + 0.25 * size
        exact = (abs(offset) < 6) & (finder.SMALLEST <= size <= finder.LARGEST)
        counted[near] = exact[near]
        targets[near] = 0, 0, 0, np.log(size / finder.TYPICAL), roll, 1
        targets[near, :3] = np.stack([exact, offset.real / finder.STRIDE, offset.imag / finder.STRIDE], -1)[near]

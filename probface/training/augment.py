"""Random changes that teach a network to see through pose, light, blur, noise and occlusion."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from probface.inference.geometry import Similarity, fit_similarity
from probface.io.datasets import LabelledFace
from probface.io.images import read_image, to_grey
from probface.io.progress import progress


class Portrait(NamedTuple):
    """A labelled face with its surroundings, small enough to keep thousands in memory."""

    pixels: np.ndarray
    points: np.ndarray


def load_portraits(faces: Sequence[LabelledFace], face_size: float) -> list[Portrait]:
    return [_load_portrait(face, face_size) for face in progress(faces, "reading faces")]


def _load_portrait(face: LabelledFace, face_size: float) -> Portrait:
    image = read_image(face.image)
    first, last = np.nanmin(face.points, 0), np.nanmax(face.points, 0)
    size = np.nanmax(last - first)
    last_pixel = np.array(image.shape[1::-1]) - 1
    low = np.clip(first - 0.7 * size, 0, last_pixel).astype(int)
    high = np.maximum(last + 0.7 * size, low + 1).astype(int)
    region = image[low[1] : high[1], low[0] : high[0]]

    before = np.array(region.shape[1::-1])
    after = np.maximum(np.rint(before * min(1, face_size / size)), 1)
    pixels = cv2.resize(region, (int(after[0]), int(after[1])), interpolation=cv2.INTER_AREA)
    return Portrait(pixels, (face.points - low + 0.5) * after / before - 0.5)


def pose_of(mean: np.ndarray, points: np.ndarray) -> Similarity:
    """The mesh's pose in the image, from the points that are labelled."""
    known = ~np.isnan(points[:, 0])
    return fit_similarity(mean[known], points[known])


def mirrored(portrait: Portrait, order: np.ndarray) -> Portrait:
    last_column = portrait.pixels.shape[1] - 1
    points = portrait.points[order] * (-1, 1) + (last_column, 0)
    return Portrait(cv2.flip(portrait.pixels, 1), points)


def random_grey(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if pixels.ndim == 2 or rng.random() < 0.5:
        return to_grey(pixels)
    return cv2.transform(pixels, rng.dirichlet(np.ones(3))[None])


def smooth_field(rng: np.random.Generator, size: int, knots: int, channels: int = 1) -> np.ndarray:
    coarse = rng.standard_normal((knots, knots, channels), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def random_view(
    portrait: Portrait, to_image: Similarity, size: int, rng: np.random.Generator, distortion: float
) -> tuple[np.ndarray, np.ndarray]:
    """A crop under a random stretch and a smooth warp, which invents new face shapes, and its points."""
    pixels, points = random_grey(portrait.pixels, rng), portrait.points
    if rng.random() < 0.12 * distortion:
        pixels = _random_border(pixels, points, rng)

    centre = (size - 1) / 2
    stretch = np.eye(2) + rng.normal(0, 0.04 * distortion, (2, 2))
    linear = to_image.matrix[:, :2] @ stretch
    shift = to_image.matrix @ (centre, centre, 1) - linear @ (centre, centre)
    warp = smooth_field(rng, size, 4, 2) * np.float32(rng.uniform(0, 0.022 * distortion) * size)
    grid = np.indices((size, size), np.float32)[::-1].transpose(1, 2, 0)
    sources = cv2.transform(grid + warp, np.column_stack([linear, shift]))
    crop = _read_at(pixels, sources)

    # The warp says where each pixel comes from; iterating inverts it at the landmarks.
    unwarped = np.linalg.solve(linear, (points - shift).T).T.astype(np.float32)[None]
    moved = unwarped
    for _ in range(3):
        moved = unwarped - _read_at(warp, np.nan_to_num(moved))
    return crop, moved[0]


def _random_border(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The picture as a crop sees it when the image's border cuts the face."""
    axis = rng.integers(2)
    low, high = np.nanmin(points[:, axis]), np.nanmax(points[:, axis])
    lost = rng.uniform(0, 0.35) * (high - low)
    index = np.arange(pixels.shape[1 - axis])
    kept = np.maximum(index, low + lost) if rng.random() < 0.5 else np.minimum(index, high - lost)
    return pixels.take(kept.astype(int), axis=1 - axis, mode="clip")


def _read_at(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def random_cover(crop: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hide a random part behind a flat colour, noise, or a piece of ``texture``."""
    size = len(crop)
    mask = np.zeros_like(crop)
    centre = rng.uniform(0.15, 0.85, 2) * size
    axes = rng.uniform(0.12, 0.55, 2) * size
    angle = float(rng.uniform(0, 180) * rng.integers(2))
    outline = (tuple(centre), tuple(axes), angle)
    if rng.random() < 0.5:
        cv2.ellipse(mask, outline, (1,), -1)
    else:
        cv2.fillConvexPoly(mask, cv2.boxPoints(outline).astype(np.int32), (1,))
    if rng.random() < 0.4:
        level = rng.uniform(-20, 275)
        flat = level + rng.standard_normal(crop.shape, np.float32) * rng.choice([0, 0, 10, 60])
        texture = flat.clip(0, 255).astype(np.uint8)
    return np.where(mask, texture, crop)


def random_texture(pixels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A magnified piece of a picture at any angle: real texture that is no whole face."""
    factor = rng.uniform(0.2, 0.7) * np.exp(2j * np.pi * rng.random())
    centre = complex(*rng.uniform(0, 1, 2) * pixels.shape[1::-1])
    matrix = Similarity(factor, centre - factor * size * (0.5 + 0.5j)).matrix
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return to_grey(cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT))


def random_shadow(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deep shade on one side of a line through the middle part, with a hard or a soft edge."""
    y, x = np.indices(crop.shape, np.float32) / np.float32(len(crop)) - 0.5
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else np.pi * rng.integers(2) + rng.normal(0, 0.2)
    side = x * math.cos(angle) + y * math.sin(angle) + rng.normal(0, 0.1)
    shaded = (0.5 + side / math.exp(rng.uniform(-5, -1))).clip(0, 1)
    gain = math.exp(rng.uniform(-2.8, -0.7))
    return (crop * (1 - shaded * (1 - gain))).astype(np.uint8)


def random_darkness(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """So little light that few grey levels are left."""
    return (crop * np.float32(np.exp(rng.uniform(-2.8, -1)))).astype(np.uint8)


def random_camera(crop: np.ndarray, rng: np.random.Generator, max_blur: float, distortion: float = 1.0) -> np.ndarray:
    """Uneven light, gamma, exposure, blur and sensor noise."""
    spread = 0.3 * distortion
    field = smooth_field(rng, len(crop), knots=int(rng.integers(2, 6)))
    light = np.exp(field * np.float32(rng.uniform(0, spread)))
    gamma = np.float32(np.exp(rng.normal(0, 0.3)))
    exposure = np.float32(255 * np.exp(rng.normal(-0.05, spread)))
    x = (crop * np.float32(1 / 255)) ** gamma * light
    x = np.minimum(x * exposure, 255)
    if rng.random() < 0.5 * distortion:
        x = cv2.GaussianBlur(x, (0, 0), 0.3 + max_blur * rng.random() ** 3)
    if rng.random() < 0.4:
        x += rng.standard_normal(x.shape, np.float32) * np.float32(10 * rng.random() ** 2)
    return np.rint(x).clip(0, 255).astype(np.uint8)

"""Expressions that photographers throw away, made by warping a face with 68 points: shut eyes and wide mouths."""

import cv2
import numpy as np

from probface.alignment.measurements import FACIAL, mouth_opening
from probface.alignment.regions import LEFT_EYE, RIGHT_EYE
from probface.inference.geometry import Similarity, to_complex
from probface.training.augment import Portrait

# In eye widths: the lashes, which move with the lid, and the skin above them, which stretches.
LASHES, SKIN = 0.06, 0.3
# The lower lid rises by this share of the way.
RISE = 0.15
EYES = (RIGHT_EYE, LEFT_EYE)
# Openness below which eyes are nearly shut; and openings above which the teeth are apart, and the mouth is wide.
NARROW, APART, WIDE = 0.15, 0.16, 0.22
# The shares of examples whose eyelids are drawn down, and of open mouths that are opened further.
BLINKS, SHOUTS = 0.12, 0.4


def is_rare(points: np.ndarray) -> bool:
    openness = min(FACIAL["left_eye_openness"](points), FACIAL["right_eye_openness"](points))
    return bool(openness < NARROW or mouth_opening(points) > WIDE)


def random_expression(portrait: Portrait, rng: np.random.Generator) -> Portrait:
    if rng.random() < BLINKS:
        portrait = lowered(portrait, rng)
    if rng.random() < SHOUTS and mouth_opening(portrait.points) > APART:
        portrait = jaw_dropped(portrait, rng.uniform(0.05, 0.45))
    return portrait


def jaw_dropped(portrait: Portrait, drop: float) -> Portrait:
    """Stretch the gap between the teeth by so many widths of the mouth, and carry the chin down with it."""
    left, right = to_complex(portrait.points[[48, 54]])
    to_image = Similarity(right - left, (left + right) / 2)
    level = to_image.inverse()(portrait.points)
    middle, gap = float(level[[62, 66], 1].mean()), float(level[66, 1] - level[62, 1])

    # Fourth powers are squared twice here, since NumPy does that much faster.
    def band(across: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The top and the height of what stretches, and how far: beside the mouth, the whole cheek gives."""
        half = 0.2 * gap + 0.9 * np.maximum(abs(across) - 0.3, 0)
        return middle * np.exp(-8 * (across**2) ** 2) - half, 2 * half, drop * np.exp(-(across**2) / 1.5)

    grid = np.indices(portrait.pixels.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    across, down = np.moveaxis(cv2.transform(grid, to_image.inverse().matrix), -1, 0)
    top, height, fall = band(across)
    stretched = np.clip((down - top) / (height + fall), 0, 1)
    source = np.stack([across, down - fall * stretched], -1)
    places = cv2.transform(source.astype(np.float32), to_image.matrix)
    pixels = cv2.remap(portrait.pixels, places[..., 0], places[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    # Long teeth would give the warp away, so the new gap is as dark as a throat.
    throat = np.clip(3 * (1 - (across / 0.4) ** 2 - ((2 * stretched - 1) ** 2) ** 2), 0, 1)
    pixels = (pixels.T * (1 - 0.75 * throat.T)).T.astype(np.uint8, order="C")
    top, height, fall = band(level[:, 0])
    level[:, 1] += fall * np.clip((level[:, 1] - top) / height, 0, 1)
    return Portrait(pixels, to_image(level))


def lowered(portrait: Portrait, rng: np.random.Generator) -> Portrait:
    """Both eyes shut or half shut; now and then only one, as in a wink."""
    eyes = EYES if rng.random() < 0.85 else EYES[rng.integers(2) :][:1]
    return closed(portrait, min(1.0, rng.uniform(0.4, 1.5)), eyes)


def closed(portrait: Portrait, closure: float, eyes: tuple[list[int], ...] = EYES) -> Portrait:
    pixels, points = portrait.pixels.copy(), portrait.points.copy()
    for indices in eyes:
        eye = points[indices]
        if np.isfinite(eye).all() and np.linalg.norm(eye[3] - eye[0]) > 3:
            points[indices] = _close(pixels, eye, closure)
    return Portrait(pixels, points)


def _close(pixels: np.ndarray, eye: np.ndarray, closure: float) -> np.ndarray:
    """Repaint one eye in place, and return its six points."""
    left, right = to_complex(eye[[0, 3]])
    to_image = Similarity(right - left, left)
    level = to_image.inverse()(eye)
    reach = abs(right - left)
    low = np.clip(eye.mean(0) - reach, 0, None).astype(int)
    high = np.minimum(eye.mean(0) + reach, pixels.shape[1::-1]).astype(int)
    if (high <= low).any():
        return eye

    grid = np.mgrid[low[1] : high[1], low[0] : high[0]][::-1].transpose(1, 2, 0).astype(float)
    across, down = np.moveaxis(to_image.inverse()(grid), -1, 0)
    upper, lower = (_lid(level[own], across) for own in ([1, 2], [5, 4]))
    gap = closure * np.maximum(lower - upper, 0)
    fall, rise = (1 - RISE) * gap, RISE * gap
    # A lid slides over the eye and does not squeeze it, so what is left of the opening stays in place.
    above, below = upper + fall - down, down - lower + rise
    pulled = np.where(above > -0.02, fall * np.clip(1 - (above - LASHES) / (SKIN + fall), 0, 1), 0)
    pushed = np.where((below > 0) & (above <= -0.02), rise * np.clip(1 - below / SKIN, 0, 1), 0)
    sources = to_image(np.stack([across, down - pulled + pushed], -1)).astype(np.float32)
    pixels[low[1] : high[1], low[0] : high[0]] = cv2.remap(pixels, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR)

    return to_image(_lids_closed(level, closure))


def _lids_closed(eye: np.ndarray, closure: float) -> np.ndarray:
    opening = closure * (eye[..., [5, 4], :] - eye[..., [1, 2], :]) * (0, 1)
    closed = eye.copy()
    closed[..., [1, 2], :] += (1 - RISE) * opening
    closed[..., [5, 4], :] -= RISE * opening
    return closed


def with_blinks(shapes: np.ndarray) -> np.ndarray:
    """The shapes with some of their eyes shut, so that a shape model learns that eyes can."""
    shapes = shapes.copy()
    for eye, winks in zip(EYES, (1, 2), strict=True):
        rows = np.flatnonzero(np.isin(np.arange(len(shapes)) % 24, [0, 6, 12, 18, winks]))
        own = shapes[rows][:, eye]
        to_image = Similarity(to_complex(own[:, 3] - own[:, 0]) + 1e-9, to_complex(own[:, 0]))
        shapes[rows[:, None], eye] = to_image(_lids_closed(to_image.inverse()(own), 1))
    return shapes


def _lid(points: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The height of an arch from corner to corner, through a lid's two points."""
    at = points[:, 0].clip(0.15, 0.85)
    fullness = np.interp(across, at, points[:, 1] / (at * (1 - at)))
    return fullness * np.maximum(across * (1 - across), 0)

"""Covering and blurring a labelled face, to calibrate and to test on harder images."""

import cv2
import numpy as np

from probface.inference.geometry import bounding_box


def cover(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Paint over a random quarter of the face's box; also say which points that hides."""
    box = bounding_box(points)
    low = box[:2] + rng.uniform(0, 0.5, 2) * box[2:]
    high = low + box[2:] / 2
    (left, top), (right, bottom) = np.maximum([low, high], 0).round().astype(int)
    covered = pixels.copy()
    covered[top:bottom, left:right] = rng.integers(256)
    return covered, ((points >= low) & (points < high)).all(1)


def blur(pixels: np.ndarray, points: np.ndarray, share: float = 0.03) -> np.ndarray:
    """A Gaussian blur whose sd is a share of the face's width."""
    return cv2.GaussianBlur(pixels, (0, 0), share * bounding_box(points)[2])


def visor(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """One dark visor over both eyes, the same on everybody. It needs the 68-point markup."""
    left, right = points[36], points[45]
    width = float(np.linalg.norm(right - left))
    angle = float(np.degrees(np.arctan2(*(right - left)[::-1])))
    outline = cv2.boxPoints((tuple((left + right) / 2), (1.25 * width, 0.36 * width), angle))
    return cv2.fillConvexPoly(pixels.copy(), outline.astype(np.int32), (30, 25, 25))


def sunglasses(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Two round lenses that hang a little low, the same on everybody."""
    width = float(np.linalg.norm(points[45] - points[36]))
    worn = pixels.copy()
    for eye in (points[36:42], points[42:48]):
        x, y = eye.mean(0)
        cv2.circle(worn, (int(x), int(y + 0.04 * width)), int(0.26 * width), (45, 35, 30), -1)
    return worn


def large_sunglasses(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Black lenses that meet over the nose and hide the brows."""
    across = points[45] - points[36]
    lens = tuple(np.linalg.norm(across) * np.array([0.68, 0.52]))
    worn = pixels.copy()
    for eye in (points[36:42], points[42:48]):
        cv2.ellipse(worn, (tuple(eye.mean(0)), lens, np.degrees(np.arctan2(*across[::-1]))), (8, 8, 12), -1)
    return worn


def out_of_focus(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Blur only the face and what is near it, which is all that features read."""
    box = bounding_box(points)
    (left, top), (right, bottom) = np.maximum([box[:2] - box[2:] / 2, box[:2] + 1.5 * box[2:]], 0).astype(int)
    blurred = pixels.copy()
    blurred[top:bottom, left:right] = blur(pixels[top:bottom, left:right], points, 0.025)
    return blurred

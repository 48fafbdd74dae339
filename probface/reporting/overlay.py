"""Drawing on video frames with OpenCV, which keeps up with the tracker where Matplotlib would not."""

from collections.abc import Iterable

import cv2
import numpy as np

FRACTION_BITS = 4


def outlines(landmarks: np.ndarray, ellipses: np.ndarray, corners: int = 33) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, corners)
    return landmarks[:, None] + np.stack([np.cos(angles), np.sin(angles)], -1) @ ellipses.mT


def _canvas(pixels: np.ndarray) -> np.ndarray:
    return pixels.copy() if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def draw_ellipses(pixels: np.ndarray, faces: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    canvas = _canvas(pixels)
    for landmarks, ellipses in faces:
        curves = np.rint(outlines(landmarks, ellipses, 17) * 2**FRACTION_BITS).astype(np.int32)
        cv2.polylines(canvas, list(curves), False, (0, 255, 255), 1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def draw_labels(pixels: np.ndarray, faces: Iterable[tuple[np.ndarray, str]]) -> np.ndarray:
    from matplotlib import font_manager
    from PIL import Image, ImageDraw, ImageFont

    # OpenCV's own fonts have ASCII only.
    canvas = Image.fromarray(_canvas(pixels))
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), max(12, len(pixels) // 24))
    pen = ImageDraw.Draw(canvas)
    for (x, y, width, height), label in faces:
        pen.rectangle((x, y, x + width, y + height), outline="cyan", width=2)
        pen.text((x, y + height + 3), label, fill="cyan", font=font, stroke_width=1, stroke_fill="black")
    return np.asarray(canvas)

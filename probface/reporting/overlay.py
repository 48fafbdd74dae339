"""Drawing on video frames with OpenCV, which keeps up with the tracker where Matplotlib would not."""

from collections.abc import Iterable

import cv2
import numpy as np

FRACTION_BITS = 4


def outlines(landmarks: np.ndarray, ellipses: np.ndarray, corners: int = 33) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, corners)
    circle = np.stack([np.cos(angles), np.sin(angles)], -1)
    return landmarks[:, None] + circle @ ellipses.mT


def _canvas(pixels: np.ndarray) -> np.ndarray:
    return pixels.copy() if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def draw_ellipses(pixels: np.ndarray, faces: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    canvas = _canvas(pixels)
    for landmarks, ellipses in faces:
        curves = outlines(landmarks, ellipses, 17)
        fixed_point = np.rint(curves * 2**FRACTION_BITS).astype(np.int32)
        cv2.polylines(canvas, list(fixed_point), False, (0, 255, 255), 1, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def draw_labels(pixels: np.ndarray, faces: Iterable[tuple[np.ndarray, str]]) -> np.ndarray:
    # OpenCV's own fonts have ASCII only.
    from PIL import Image, ImageDraw, ImageFont

    from probface.reporting import fonts

    canvas = Image.fromarray(_canvas(pixels))
    size = max(12, len(pixels) // 24)
    pen = ImageDraw.Draw(canvas)
    for (x, y, width, height), label in faces:
        pen.rectangle((x, y, x + width, y + height), outline="cyan", width=2)
        left, baseline = x, y + height + 3 + size
        for entry, text in fonts.runs(fonts.legible(label)):
            font = ImageFont.truetype(entry.fname, size)
            pen.text((left, baseline), text, "cyan", font, anchor="ls", stroke_width=1, stroke_fill="black")
            left += font.getlength(text)
    return np.asarray(canvas)

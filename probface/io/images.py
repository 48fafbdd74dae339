"""Any image a user brings, as 8-bit grey or RGB pixels."""

import os
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from probface.errors import ProbfaceError
from probface.io.files import PathLike, list_files, naming

ImageLike = PathLike | np.ndarray | Image.Image

MAX_PIXELS = 80_000_000
SUFFIXES = {"", ".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".webp", ".bmp", ".gif"}


def list_images(folder: PathLike, pattern: str = "*") -> list[Path]:
    """The folder's images in natural order. A file with no extension counts if its name has a digit."""
    return [
        path
        for path in list_files(folder, pattern)
        if path.suffix.lower() in SUFFIXES and (path.suffix or any(map(str.isdigit, path.name)))
    ]


def read_image(image: ImageLike) -> np.ndarray:
    """Upright uint8 pixels, ``(height, width)`` or ``(height, width, 3)``."""
    if isinstance(image, str | os.PathLike):
        errors = (ValueError, SyntaxError, Image.DecompressionBombError)
        with naming(image, "cannot be read as an image", *errors), Image.open(image) as opened:
            return _decode(opened, os.fspath(image))
    if isinstance(image, Image.Image):
        return _decode(image, "the image")
    return _to_uint8(np.asarray(image), "the image")


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def check_size(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ProbfaceError(f"{name} has {width} x {height} pixels; it needs from 1 to {MAX_PIXELS:,}")


def _decode(image: Image.Image, name: str) -> np.ndarray:
    check_size(*image.size, name)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return _to_uint8(np.asarray(image).clip(0, 65535).astype(np.uint16), name)
    return _to_uint8(np.asarray(image if image.mode in ("L", "RGB", "F") else image.convert("RGBA")), name)


def _to_uint8(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,):
        raise ProbfaceError(
            f"{name} has shape {pixels.shape}; it needs (height, width) or (height, width, 1 to 4 channels)"
        )
    check_size(pixels.shape[1], pixels.shape[0], name)
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        # Cameras store 10, 12 or 14 bits in 16: dividing by 65,535 would leave a few grey levels.
        white = 2 ** max(8, int(pixels.max()).bit_length()) - 1
    elif pixels.dtype.kind == "f":
        white = 1
        if not (pixels.min() >= -0.01 and pixels.max() <= 1.01):
            raise ProbfaceError(f"{name} holds floats that are NaN or outside 0..1; rescale it or use uint8")
    else:
        raise ProbfaceError(f"{name} has type {pixels.dtype}; it needs uint8, uint16, or float in 0..1")
    return np.rint(pixels.astype(np.float32, order="C") * (255 / white)).clip(0, 255).astype(np.uint8)

"""Any image a user brings, as 8-bit grey or RGB pixels."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile

from probface.errors import ProbfaceError
from probface.io.files import PathLike, list_files, naming

ImageLike = PathLike | np.ndarray | Image.Image

MAX_PIXELS = 80_000_000
SUFFIXES = {"", ".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
# A JPEG's further pictures are previews and depth maps, and a GIF is read as a video file.
PAGED_FORMATS = {"PNG", "TIFF", "WEBP"}
UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
        with _opened(image) as opened:
            return _decode_page(opened, image)
    if isinstance(image, Image.Image):
        return _decode(image, "the image")
    return _to_uint8(np.asarray(image), "the image")


def read_pages(path: PathLike) -> Iterator[tuple[np.ndarray, float | None]]:
    """The frames of an image file, each with the seconds that it is shown for if the file says."""
    with _opened(path) as image:
        for _ in _pages(image):
            pixels = _decode_page(image, path)
            yield pixels, image.info.get("duration", 0) / 1000 or None


def is_animated(path: PathLike) -> bool:
    with _opened(path) as image:
        return len(list(islice(_pages(image), 2))) == 2


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def check_size(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ProbfaceError(f"{name} has {width} x {height} pixels; it needs from 1 to {MAX_PIXELS:,}")


@contextmanager
def _opened(path: PathLike) -> Iterator[ImageFile.ImageFile]:
    errors = (ValueError, SyntaxError, EOFError, TypeError, cv2.error, Image.DecompressionBombError)
    with naming(path, "cannot be read as an image", *errors), Image.open(path) as image:
        check_size(*image.size, os.fspath(path))
        yield image


def _pages(image: Image.Image) -> Iterator[int]:
    """Turn to each frame: not to a TIFF's thumbnails, nor to the still that stands in for an APNG."""
    if image.format not in PAGED_FORMATS:
        yield 0
        return
    size = image.size
    first = 1 if image.info.get("default_image") else 0
    for page in range(first, getattr(image, "n_frames", 1)):
        image.seek(page)
        if image.size == size:
            yield page


def _decode_page(image: ImageFile.ImageFile, path: PathLike) -> np.ndarray:
    if not _is_deep_colour(image):
        return _decode(image, os.fspath(path))
    # Pillow keeps only the high byte of such samples, which is nearly empty in 12-bit data.
    page = image.tell()
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    _, pages = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, range=(page, page + 1))
    if not pages:
        raise ValueError("it is cut off or damaged")
    return _to_uint8(pages[0][..., ::-1], os.fspath(path))


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    layout = image.tile[0][3]
    if image.format == "PPM":
        return isinstance(layout, tuple) and layout[-1] == 65535
    return image.format in ("PNG", "TIFF") and ";16" in str(layout)


def _decode(image: Image.Image, name: str) -> np.ndarray:
    check_size(*image.size, name)
    is_unsigned = image.format == "TIFF" and image.getexif().get(ExifTags.Base.SampleFormat, 1) == 1
    image = _upright(image)
    if image.mode in ("L", "RGB"):
        return np.asarray(image)
    if not image.mode.startswith(("I", "F")):
        return _to_uint8(np.asarray(image.convert("RGBA")), name)
    samples = np.asarray(image)
    if image.mode == "F" and 1.01 < samples.max() < np.inf:
        # Scientific software saves a camera's counts as floats.
        return _scale(samples, 2 ** int(samples.max()).bit_length() - 1)
    if image.mode == "I":
        # Pillow holds all 32-bit samples as signed.
        samples = (samples if is_unsigned else samples.clip(0)).astype(np.uint32)
    return _to_uint8(samples, name)


def _upright(image: Image.Image) -> Image.Image:
    """Not ``ImageOps.exif_transpose``, which writes all the tags back and fails on any that is mistyped."""
    image.load()  # turns a TIFF, and drops its tag
    with suppress(SyntaxError, struct.error):  # viewers show a photo with unreadable EXIF as it is stored
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation in UPRIGHT_BY_ORIENTATION:
            return image.transpose(UPRIGHT_BY_ORIENTATION[orientation])
    return image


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
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 4:
        # Cameras store 10, 12 or 14 bits in 16: dividing by 65,535 would leave a few grey levels.
        white = 2 ** max(8, int(pixels.max()).bit_length()) - 1
    elif pixels.dtype.kind == "f":
        white = 1
        if not (pixels.min() >= -0.01 and pixels.max() <= 1.01):
            raise ProbfaceError(f"{name} holds floats that are NaN or outside 0..1; rescale it or use uint8")
    else:
        raise ProbfaceError(f"{name} has type {pixels.dtype}; it needs uint8, uint16, uint32, or float in 0..1")
    return _scale(pixels, white)


def _scale(pixels: np.ndarray, white: int) -> np.ndarray:
    scaled = pixels.astype(np.float32, order="C") * (255 / white)
    return np.rint(scaled).clip(0, 255).astype(np.uint8)

"""Images as cameras and other programs save them."""

import struct

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from probface import ProbfaceError
from probface.io.images import read_image, to_grey


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        ("a.png", "RGB", 0), ("a.png", "RGBA", 0), ("a.png", "L", 1), ("a.png", "LA", 1), ("a.png", "P", 3),
        ("a.pgm", "L", 1), ("a.tif", "RGB", 0), ("a.tif", "CMYK", 1), ("a.bmp", "RGB", 0), ("a.webp", "RGB", 4),
        ("a.gif", "RGB", 4), ("a.jpg", "RGB", 4), ("a.jpg", "CMYK", 4),
    ],
)  # fmt: skip
def test_formats_read_alike_under_any_name(tmp_path, hopper, name, mode, tolerance):
    Image.fromarray(hopper).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / "Zoë 写真")
    assert np.abs(to_grey(read_image(path)).astype(int) - to_grey(hopper)).mean() <= tolerance


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_deep_images_keep_their_contrast(tmp_path, hopper, bits, name):
    grey = to_grey(hopper)
    Image.fromarray(np.rint(grey / 255 * (2**bits - 1)).astype(np.uint16)).save(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name), grey)


def test_exif_rotation_is_applied(tmp_path, hopper):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(hopper[:200])).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(read_image(tmp_path / "a.png"), hopper[:200])
    assert_array_equal(read_image(Image.open(tmp_path / "a.png")), hopper[:200])


def test_arrays_of_every_layout_read_alike(hopper):
    frozen = np.broadcast_to(hopper, hopper.shape)
    alpha = np.dstack([hopper, np.full(hopper.shape[:2], 255, np.uint8)])
    for array in (frozen, alpha, np.asfortranarray(hopper), hopper / 255, hopper.astype(">u2") * 257):
        assert_array_equal(read_image(array), hopper)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.full((9, 9), 200.0), "outside 0..1"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (np.zeros((9, 9), int), "int64"),
        (np.zeros((0, 9), np.uint8), "9 x 0 pixels"),
        (np.broadcast_to(np.uint8(0), (30_000, 30_000)), "80,000,000"),
    ],
)
def test_ambiguous_arrays_are_refused(array, cause):
    with pytest.raises(ProbfaceError, match=cause):
        read_image(array)


def test_unreadable_images_are_named(tmp_path, hopper):
    Image.fromarray(hopper).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("no picture")
    for name in ("cut.jpg", "text.jpg", "absent.jpg"):
        with pytest.raises(ProbfaceError, match=name):
            read_image(tmp_path / name)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_every_orientation_is_applied_once(tmp_path, hopper, name, orientation):
    stored = hopper[:20, :30]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / name, exif=exif, lossless=True)
    turned = stored.swapaxes(0, 1) if orientation > 4 else stored
    upright = [turned, turned[:, ::-1], turned[::-1, ::-1], turned[::-1]][(orientation - 1) % 4]
    assert_array_equal(read_image(tmp_path / name), upright)


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(tmp_path, hopper):
    orientation = struct.pack("<HHII", 0x112, 3, 1, 6)
    unit_as_text = struct.pack("<HHI4s", 0x128, 2, 2, b"2")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + unit_as_text + bytes(4)
    Image.fromarray(np.rot90(hopper[:200])).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(read_image(tmp_path / "a.png"), hopper[:200])


def test_unreadable_exif_leaves_the_picture_as_stored(tmp_path, hopper):
    Image.fromarray(hopper).save(tmp_path / "a.png", exif=b"Exif\0\0no TIFF header")
    assert_array_equal(read_image(tmp_path / "a.png"), hopper)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_deep_colour_keeps_its_contrast(tmp_path, hopper, bits, suffix):
    deep = np.rint(hopper / 255 * (2**bits - 1)).astype(np.uint16)
    path = tmp_path / f"写真{suffix}"
    cv2.imencode(suffix, deep[..., ::-1])[1].tofile(path)
    assert_array_equal(read_image(path), hopper)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(ProbfaceError, match="写真"):
        read_image(path)


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("i4", 2**31 - 1), ("u4", 2**32 - 1), ("i4", 4095), ("i2", 2**15 - 1), ("f4", 1), ("f4", 255), ("f4", 4095)],
)
def test_a_tiff_of_any_sample_type_keeps_its_contrast(tmp_path, hopper, dtype, white):
    grey = to_grey(hopper)
    tifffile.imwrite(tmp_path / "a.tif", (grey / 255 * white).astype(dtype))
    assert_array_equal(read_image(tmp_path / "a.tif"), grey)


def test_a_deep_colour_tiff_comes_upright(tmp_path, hopper):
    sideways = np.rot90(hopper[:200]).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", sideways, extratags=[(0x112, "H", 1, 6)])
    assert_array_equal(read_image(tmp_path / "a.tif"), hopper[:200])

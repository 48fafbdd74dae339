"""Video as cameras and other programs save it."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from probface import ProbfaceError, ProbfaceWarning
from probface.io.video import Frame, is_still, read_frames, redraw, write_video


def test_a_folder_of_frames_is_in_natural_order_without_strays(tmp_path):
    for number in (10, 1, 2):
        Image.new("L", (8, 8), number).save(tmp_path / str(number), "PNG")
    for stray in (".DS_Store", "._1", "Thumbs.db", "README", "notes.txt"):
        (tmp_path / stray).write_text("x")
    assert [(time, pixels[0, 0]) for time, pixels in read_frames(tmp_path, fps=10)] == [(0, 1), (0.1, 2), (0.2, 10)]


def test_a_variable_frame_rate_keeps_its_times(tmp_path, hopper, recwarn):
    times = [0, 0.04, 0.05, 0.3, 0.34, 1.0]
    write_video(tmp_path / "é.mp4", [Frame(time, hopper) for time in times])
    assert_allclose([frame.time for frame in read_frames(tmp_path / "é.mp4")], times, atol=1e-4)
    assert not recwarn


def encode(path, frames, codec, prepare=None, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.bit_rate = 4_000_000
        if prepare:
            prepare(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        container.mux(stream.encode())


def test_a_wrong_frame_count_loses_nothing_and_a_cut_off_file_says_so(tmp_path, hopper, clip):
    encode(tmp_path / "a.avi", clip(hopper, 30), "mpeg4")
    content = bytearray((tmp_path / "a.avi").read_bytes())
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    with pytest.warns(ProbfaceWarning, match="cut.avi: is cut off"):
        assert 3 < len(list(read_frames(tmp_path / "cut.avi"))) < 30
    for at in (content.index(b"avih") + 24, content.index(b"strh") + 40):
        assert content[at] == 30
        content[at] = 5
    (tmp_path / "short.avi").write_bytes(content)
    assert len(list(read_frames(tmp_path / "short.avi"))) == 30


@pytest.mark.parametrize("times", [[0, 1], [0, 1, 2, 3], [0, 1, 1], [0, np.nan, 2]])
def test_times_must_fit_the_frames(blank, times):
    with pytest.raises(ProbfaceError, match="times"):
        list(read_frames([blank] * 3, times=times))


def difference(frame, pixels):
    return np.abs(frame.pixels.astype(int) - pixels).mean()


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_and_mirrored_as_the_header_says(tmp_path, hopper, degrees, mirrored):
    shown = hopper[:192]
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -degrees // 90)
    encode(tmp_path / "a.mp4", [stored] * 2, "libx264", lambda stream: stream.set_display_rotation(degrees, mirrored))
    assert max(difference(frame, shown) for frame in read_frames(tmp_path / "a.mp4")) < 5


@pytest.mark.parametrize("degrees", [0, 90])
def test_wide_pixels_are_made_square(tmp_path, hopper, degrees):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees)

    encode(tmp_path / "a.mp4", [cv2.resize(hopper, (192, 256))], "libx264", prepare)
    [frame] = read_frames(tmp_path / "a.mp4")
    assert difference(frame, np.rot90(hopper, degrees // 90)) < 5


@pytest.mark.parametrize("name", ["a.avi", "a.asf", "a.mp4", "a.mkv", "a.ts"])
def test_b_frames_keep_their_times(tmp_path, hopper, clip, name, recwarn):
    encode(tmp_path / name, clip(hopper, 20), "libx264", **{"x264-params": "bframes=2:b-adapt=0"})
    assert_allclose([frame.time for frame in read_frames(tmp_path / name)], np.arange(20) / 25, atol=1e-6)
    assert not recwarn


def test_reading_goes_on_after_a_bad_packet(tmp_path, hopper, clip):
    path, frames = tmp_path / "a.mp4", clip(hopper, 20)
    encode(path, frames, "libx264", g="5", bf="0")
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux(video=0)][7]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 16)
    with pytest.warns(ProbfaceWarning, match="damaged; using the 19 frames"):
        read = list(read_frames(path))
    assert_allclose([frame.time for frame in read], np.delete(np.arange(20), 7) / 25)
    assert difference(read[-1], frames[-1]) < 5


@pytest.mark.parametrize(("video_range", "black", "white"), [("off", 16, 235), ("on", 0, 255)])
def test_ycgco_has_its_true_colours(tmp_path, hopper, video_range, black, white):
    red, green, blue = np.moveaxis(hopper / 255 * (white - black) + black, -1, 0)
    planes = [green / 2 + (red + blue) / 4, 128 + green / 2 - (red + blue) / 4, 128 + (red - blue) / 2]
    frame = av.VideoFrame.from_ndarray(np.rint(planes).clip(0, 255).astype(np.uint8), "yuv444p")
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        options = {"qp": "0", "x264-params": f"colormatrix=YCgCo:fullrange={video_range}"}
        stream = container.add_stream("libx264", 25, options=options, width=256, height=256, pix_fmt="yuv444p")
        container.mux(stream.encode(frame) + stream.encode())
    assert difference(next(read_frames(tmp_path / "a.mp4")), hopper) < 1


def test_an_unknown_codec_is_named(tmp_path, hopper):
    path = tmp_path / "odd.avi"
    encode(path, [hopper] * 3, "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQQQ"))
    with pytest.raises(ProbfaceError, match=r"odd\.avi: has a video codec"):
        list(read_frames(path))


def test_a_title_in_another_encoding_does_not_matter(tmp_path, hopper):
    path = tmp_path / "a.avi"
    encode(path, [hopper] * 3, "mpeg4", lambda stream: stream.container.metadata.update(title="cafe!"))
    path.write_bytes(path.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert len(list(read_frames(path))) == 3


@pytest.mark.parametrize(
    ("name", "times"), [("a.tif", [0, 0.04, 0.08]), ("a.webp", [0, 0.1, 0.3]), ("a.png", [0, 0.1, 0.3])]
)
def test_an_image_with_pages_is_a_video(tmp_path, hopper, clip, name, times):
    frames = clip(hopper, 3)
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=[100, 200, 50], lossless=True)
    read = list(read_frames(tmp_path / name))
    assert not is_still(tmp_path / name)
    assert_allclose([frame.time for frame in read], times)
    assert_array_equal([frame.pixels for frame in read], frames)


def test_the_pages_of_a_deep_tiff_keep_their_contrast(tmp_path, hopper, collins):
    cv2.imwritemulti(str(tmp_path / "a.tif"), [page[..., ::-1].astype(np.uint16) * 257 for page in (hopper, collins)])
    assert_array_equal([frame.pixels for frame in read_frames(tmp_path / "a.tif")], [hopper, collins])


@pytest.mark.parametrize(("name", "form", "size"), [("a.jpg", "MPO", 256), ("a.tif", "TIFF", 64)])
def test_a_photo_with_a_preview_is_one_still(tmp_path, hopper, name, form, size):
    photo = Image.fromarray(hopper)
    photo.save(tmp_path / name, form, save_all=True, append_images=[photo.resize((size, size))])
    assert is_still(tmp_path / name)
    assert len(list(read_frames(tmp_path / name))) == 1


@pytest.mark.parametrize("fps", [10, 25, 30000 / 1001])
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.mov"])
def test_a_redrawn_video_keeps_its_rate(tmp_path, blank, name, fps):
    times = np.arange(30) / fps
    redraw([blank] * 30, times, lambda index, pixels: pixels, tmp_path / name)
    with av.open(str(tmp_path / name)) as container:
        assert float(container.streams.video[0].average_rate) == pytest.approx(fps, abs=0.01)
    assert_allclose([frame.time for frame in read_frames(tmp_path / name)], times, atol=1e-3)

"""Images, videos and annotations as users really save them."""

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from probface import ProbfaceError, ProbfaceWarning
from probface.io import annotations, benchmarks, datasets, results
from probface.io.files import replacing
from probface.io.images import read_image, to_grey
from probface.io.video import Frame, read_frames, write_video

POINTS = np.array([[1.5, 2.0], [10.25, 4.0], [7.0, 9.0]])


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


def encode(path, frames, codec, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.bit_rate = 4_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        container.mux(stream.encode())


def test_a_phone_video_comes_upright(tmp_path, hopper):
    encode(tmp_path / "a.mp4", [np.rot90(hopper[:192])] * 2, "libx264", rotation=-90)
    assert np.abs(next(read_frames(tmp_path / "a.mp4")).pixels.astype(int) - hopper[:192]).mean() < 5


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


@given(arrays(float, (4, 2), elements=st.floats(-1e4, 1e4).filter(lambda x: x != -2 and (x == 0 or abs(x) > 1e-9))))
def test_pts_round_trips_exactly(tmp_path_factory, points):
    path = tmp_path_factory.mktemp("pts") / "a.pts"
    annotations.write_pts(path, points)
    assert_array_equal(annotations.read_pts(path), points)


@given(
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
    st.sampled_from([" ", "\t", "  "]),
)
def test_pts_is_one_based_in_any_dress(tmp_path_factory, newline, mark, header, gap):
    rows = [f"{x + 1}{gap}{y + 1} " for x, y in POINTS]
    path = tmp_path_factory.mktemp("pts") / "a.pts"
    path.write_bytes(
        (mark + newline.join(["version: 1", "n_points:  3", "{", *rows, "}", ""] if header else rows)).encode()
    )
    assert_array_equal(annotations.read_pts(path), POINTS)


@given(st.text('0123456789 .-e\n{}n_poits:,;imagexy"', max_size=60), st.sampled_from(["pts", "csv_points", "dlib_xml"]))
def test_parsers_either_read_or_name_the_file(tmp_path_factory, text, kind):
    path = tmp_path_factory.mktemp("any") / "mine"
    path.write_text(text)
    try:
        read = getattr(annotations, f"read_{kind}")(path)
    except ProbfaceError as error:
        assert "mine" in str(error)
    else:
        assert kind != "pts" or read.shape[1] == 2


LABELS = {
    "FACE.pts": "2.5 3\n11.25 5\n8 10\n",
    "face.ASF": "# comment\n3\n\n0 4 0.075 0.2 0 0 1\n0 4 0.5125 0.4 1 0 2\n0 4 0.35 0.9 2 1 2\nface.bmp\n",
    "a.csv": "image,x0,y0,x1,y1,x2,y2\nface.png,1.5,2,10.25,4,7,9\n",
    "b.csv": "\ufeffMy faces;;\r\n\r\nImage;X0;Y0;X1;Y1;X2;Y2\r\nFACE.PNG;1,5;2;10,25;4;7;9\r\n;;;;;;\r\n",
    "a.xml": "<dataset><images><image file='face.png'><box><part name='02' x='7' y='9'/><part name='00' x='1.5' y='2'/>"
    "<part name='01' x='10.25' y='4'/></box></image></images></dataset>",
}


@pytest.mark.parametrize("name", LABELS)
def test_every_annotation_format_gives_the_same_points(tmp_path, name):
    Image.new("L", (20, 10)).save(tmp_path / "face.png")
    (tmp_path / name).write_bytes(LABELS[name].encode())
    [face] = datasets.read_faces(tmp_path)
    assert face.image.samefile(tmp_path / "face.png")
    assert_allclose(face.points, POINTS)
    (tmp_path / "face.png").unlink()
    with pytest.raises(ProbfaceError, match=name):
        datasets.read_faces(tmp_path)


def test_missing_points_are_nan_and_a_short_file_is_refused(tmp_path):
    Image.new("L", (20, 10)).save(tmp_path / "face.png")
    (tmp_path / "a.csv").write_text("image,x0,y0,x1,y1\nface.png,1,2,,4\n")
    assert_array_equal(datasets.read_faces(tmp_path)[0].points, [[1, 2], [np.nan, np.nan]])
    (tmp_path / "face.pts").write_text("2 3\n-1 -1\nnan nan\n")
    assert np.isnan(datasets.read_faces(tmp_path)[0].points[:, 0]).tolist() == [False, True, True]
    (tmp_path / "face.pts").write_text("n_points: 3\n{\n1 2\n")
    with pytest.raises(ProbfaceError, match="holds 1 points, but should hold 3"):
        datasets.read_faces(tmp_path)


def test_vidtimit_is_read_as_its_authors_lay_it_out(tmp_path):
    for sentence in ("sa1", "sa2", "si1279", "si1909", "si649", "sx109", "sx19", "sx199", "sx289", "sx379"):
        folder = tmp_path / "fadg0" / "video" / sentence
        folder.mkdir(parents=True)
        for name in ("001", "004"):
            Image.new("L", (8, 8)).save(folder / name, "JPEG")
    recordings = benchmarks.read_vidtimit(tmp_path)
    assert "".join(recording.session[-1] for recording in recordings) == "1111112233"
    assert recordings[0].times == [0.04, 0.16]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_text_stays_text_in_csv(tmp_path):
    results.write_csv(tmp_path / "a.csv", ["name", "x"], [["=cmd()", -1.5], ["../x", np.nan], ["a,b", 2]])
    assert (tmp_path / "a.csv").read_text() == 'name,x\n\'=cmd(),-1.5\n../x,\n"a,b",2\n'

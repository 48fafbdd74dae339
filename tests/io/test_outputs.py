"""What an output may replace, and what it keeps of the old file."""

import os
import signal
import stat
import subprocess
import sys

import av
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import probface as pf
from probface import ProbfaceError
from probface.io import annotations, archive, results
from probface.io.outputs import RESULTS, replacing
from probface.io.video import Frame, write_video
from probface.reporting.axes import save_plot

PIXELS = np.zeros((16, 16, 3), np.uint8)


def draw(path, **options):
    figure = Figure(figsize=(1, 1))
    figure.add_subplot()
    save_plot(figure, path, **options)


# For each extension, the kind of its files and a way to write one.
WRITERS = {
    ".csv": ("results", lambda path, **options: results.write_csv(path, ["x"], [[1]], **options)),
    ".json": ("results", lambda path, **options: results.write_json(path, {"x": 1}, **options)),
    ".pts": ("results", lambda path, **options: annotations.write_pts(path, np.ones((3, 2)), **options)),
    ".nc": ("results", lambda path, **options: results.write_netcdf(path, xr.DataTree(), **options)),
    ".gallery": ("gallery", lambda path, **options: pf.Gallery().save(path, **options)),
    ".aligner": ("aligner", lambda path, **options: archive.save(path, "aligner", {}, {}, **options)),
    **dict.fromkeys([".png", ".jpg", ".svg", ".pdf"], ("drawing", draw)),
    **dict.fromkeys(
        [".mp4", ".mkv", ".mov", ".avi"],
        ("drawing", lambda path, **options: write_video(path, [Frame(0, PIXELS)], **options)),
    ),
}


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    """Pairs of a kind and a file's bytes: one from each writer, and a photo and a recording from elsewhere."""
    folder = tmp_path_factory.mktemp("kinds")
    for suffix, (_, write) in WRITERS.items():
        write(folder / f"a{suffix}")
    Image.fromarray(PIXELS).save(folder / "photo.jpg")
    with av.open(str(folder / "recording.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=16, height=16)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS)) + stream.encode())
    ours = [(kind, (folder / f"a{suffix}").read_bytes()) for suffix, (kind, _) in WRITERS.items()]
    return ours + [("foreign", (folder / name).read_bytes()) for name in ("photo.jpg", "recording.mp4")]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_gives_way_only_to_its_own_kind(tmp_path, contents, suffix):
    kind, write = WRITERS[suffix]
    path = tmp_path / f"out{suffix}"
    for found, content in [*contents, (kind, b"")]:
        path.write_bytes(content)
        before = path.stat().st_ino
        if found != kind:
            with pytest.raises(ProbfaceError, match=r"out\..*--overwrite"):
                write(path)
            assert path.read_bytes() == content
        write(path, overwrite=found != kind)
        assert path.stat().st_ino != before


@pytest.mark.parametrize("suffix", [".csv", ".gallery", ".png", ".mp4"])
def test_a_write_protected_file_stays(tmp_path, suffix):
    _, write = WRITERS[suffix]
    path = tmp_path / f"out{suffix}"
    write(path)
    path.chmod(0o400)
    with pytest.raises(ProbfaceError, match="write-protected"):
        write(path)
    write(path, overwrite=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o400


def test_an_input_stays_under_any_name_even_if_we_drew_it(tmp_path, hopper):
    source = tmp_path / "a.mp4"
    write_video(source, [Frame(0, hopper)])
    (tmp_path / "link.mp4").symlink_to(source)
    before, track = source.read_bytes(), pf.track(source)
    with pytest.raises(ProbfaceError, match="also an input"):
        track.annotate(source, tmp_path / "link.mp4")
    assert source.read_bytes() == before
    track.annotate(source, source, overwrite=True)
    assert source.read_bytes() != before


def test_a_folder_or_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ProbfaceError, match="folder or a device"):
            results.write_json(path, {}, overwrite=True)


@pytest.mark.parametrize("mode", [0o600, 0o660])
@pytest.mark.parametrize("suffix", [".csv", ".gallery", ".png", ".mp4"])
def test_mode_and_owner_are_kept(tmp_path, suffix, mode):
    _, write = WRITERS[suffix]
    path = tmp_path / f"out{suffix}"
    write(path)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    os.utime(path, (0, 0))
    path.chmod(mode)
    write(path)
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert status.st_mtime > 0


def test_a_gallery_is_private_whatever_else_it_replaces(tmp_path):
    (tmp_path / "a").touch(0o644)
    pf.Gallery().save(tmp_path / "a")
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a", RESULTS) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_what_a_killed_save_leaves_is_private_in_sight_and_soon_gone(tmp_path):
    path = tmp_path / "cast[1].npz"
    pf.Gallery().save(path)
    code = """
import os, signal, sys
from probface.io import archive
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
archive.save(sys.argv[1], "gallery", {}, {"names": ["hopper"]})
"""
    assert subprocess.run([sys.executable, "-c", code, path], timeout=120).returncode == -signal.SIGKILL

    def traces():
        return [file for file in tmp_path.rglob("*") if file.is_file() and b"hopper" in file.read_bytes()]

    [trace] = traces()
    assert trace.parent.name.startswith(path.name)
    assert stat.S_IMODE(trace.parent.stat().st_mode) == 0o700
    pf.Gallery.load(path).save(path)
    assert traces() == []

"""No command destroys a file, and every command can be run twice."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probface as pf


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("align --plot collins.png hopper.png", "no picture or video file that probface wrote"),
        ("align hopper.png --out locked.csv", "write-protected"),
        ("track absent.mp4 --out locked.csv --plot new.mp4", "write-protected"),
        ("recognize frames cast.npz --plot frames/reliability.png", "also an input"),
        ("compare hopper.png cast.npz --plot collins.png", "that probface wrote"),
        ("train paper . --out cast.npz", "kind 'gallery'"),
        ("demo --out frames", "that probface wrote"),
        ("evaluate absent open-set --out frames", "that probface wrote"),
    ],
)
def test_a_refusal_comes_before_the_work(run, line, cause):
    pf.Gallery().save("cast.npz")
    Path("locked.csv").touch(0o444)
    Path("frames").mkdir()
    for name in ("reliability.png", "identity.png"):
        shutil.copy("hopper.png", Path("frames", name))
    before = everything()
    assert cause in run(line, status=1).err
    assert everything() == before


def test_a_command_runs_twice_and_overwrites_when_told(run):
    for _ in range(2):
        run("align hopper.png --out a.nc --plot a.jpg")
        run("track clip.mp4 --out a.csv --plot a.mkv")
        run("enroll cast.npz ada hopper.png")
    assert len(pf.Gallery.load("cast.npz").people["ada"].points) == 2
    photo = Path("collins.png").read_bytes()
    run("align hopper.png --plot collins.png --overwrite")
    assert Path("collins.png").read_bytes() != photo


def test_enrolments_and_a_removal_at_once_all_survive(run):
    run("enroll cast.npz gone collins.png")
    changes = [["ada", "hopper.png"], ["bea", "collins.png"], ["gone", "--remove"]]
    runs = [subprocess.Popen([sys.executable, "-m", "probface", "enroll", "cast.npz", *change]) for change in changes]
    assert [process.wait(240) for process in runs] == [0, 0, 0]
    assert sorted(pf.Gallery.load("cast.npz")) == ["ada", "bea"]

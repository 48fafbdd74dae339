import csv
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import probface as pf
from probface.evaluation.protocols import PROTOCOLS
from probface.io.annotations import read_csv_points, read_pts
from probface.io.video import read_frames


def test_align_writes_the_api_result_in_every_format(run, face):
    [row] = csv.DictReader(run("align hopper.png --plot a.png").out.splitlines())
    assert_allclose(
        [float(row[key]) for key in ("y30", "cov_xy30")], [face.landmarks[30, 1], face.covariance[30, 0, 1]]
    )
    for suffix in ("csv", "json", "pts", "nc"):
        assert run(f"align hopper.png --out a.{suffix}").out == ""
    assert_allclose(read_csv_points("a.csv")[0][1], face.landmarks)
    assert_array_equal(read_pts("a.pts"), face.landmarks)
    assert_array_equal(json.loads(Path("a.json").read_text())[0]["covariance"], face.covariance)
    assert_allclose(xr.load_datatree("a.nc").posterior.landmarks.mean(("chain", "draw")), face.landmarks, atol=0.5)
    assert Image.open("a.png").width > 300


def test_one_bad_file_does_not_stop_a_batch(run):
    printed = run("align hopper.png absent.png blank.png collins.png", status=1)
    assert [row["image"] for row in csv.DictReader(printed.out.splitlines())] == ["hopper.png", "collins.png"]
    assert [line.split(":")[0] for line in printed.err.splitlines()] == ["error", "blank.png"]
    Path("kept.csv").write_text("earlier")
    run("align absent.png --out kept.csv", status=1)
    assert Path("kept.csv").read_text() == "earlier"


def test_track_gives_a_row_for_each_frame(run):
    rows = list(csv.DictReader(run("track clip.mp4 --plot seen.mp4").out.splitlines()))
    assert [(row["time"], row["found"], bool(row["x0"])) for row in rows[-2:]] == [
        ("0.3", "1", True),
        ("0.4", "0", False),
    ]
    assert len(list(read_frames("seen.mp4"))) == 5
    run("track clip.mp4 --out a.json")
    assert json.loads(Path("a.json").read_text())[-1]["landmarks"][0] == [None, None]


def test_track_gives_one_table_of_many_clips_and_faces(run, hopper, collins):
    Image.fromarray(np.hstack([hopper, collins])).save("=two.png")
    printed = run("track clip.mp4 absent.mp4 =two.png blank.png --all", status=1)
    rows = list(csv.DictReader(printed.out.splitlines()))
    keys = [(row["clip"], row["track"], row["frame"]) for row in rows]
    assert keys == [*(("clip.mp4", "0", frame) for frame in "0123"), ("'=two.png", "0", "0"), ("'=two.png", "1", "0")]
    assert [line.split(":")[0] for line in printed.err.splitlines()] == ["error", "blank.png"]
    yaw = pf.track_all("clip.mp4")[0].measurements().loc[(2, "yaw")]
    assert_allclose([float(rows[2][key]) for key in ("yaw", "yaw_lower")], [yaw["mean"], yaw["lower"]])
    assert "yaw" not in run("track clip.mp4 --no-measure").out
    assert "cannot go with --all" in run("track clip.mp4 --all --box 1,1,9,9", status=1).err


def test_enroll_recognize_and_remove(run):
    run("enroll cast.npz =cmd() hopper.png")
    assert "absent.png" in run("enroll cast.npz ../x collins.png absent.png", status=1).err
    assert run("recognize clip.mp4 cast.npz --plot seen.mp4").out.split()[-1] == "=cmd()"
    assert np.ptp(next(read_frames("seen.mp4")).pixels) > 200
    run("recognize clip.mp4 cast.npz --out a.csv --plot a.svg")
    assert Path("a.csv").read_text().splitlines()[1].startswith("0,'=cmd(),")
    run("recognize clip.mp4 cast.npz --out a.json --seed 3")
    assert (
        json.loads(Path("a.json").read_text())["probabilities"]
        == pf.recognize("clip.mp4", "cast.npz", seed=3).probabilities
    )
    run("compare clip.mp4 cast.npz --out a.json --identities 1 --frames 3 --draws 400")
    ranking = json.loads(Path("a.json").read_text())["ranking"]
    assert sorted(row["sampler"] for row in ranking) == ["bootstrap", "guided", "nuts", "tempered"]
    run("enroll cast.npz =cmd() --remove")
    assert pf.Gallery.load("cast.npz").names == ["../x"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("track absent.mp4", "absent.mp4"),
        ("track clip.mp4 --plot clip.mp4", "also an input"),
        ("align hopper.png --out a.xlsx", "must end in"),
        ("align blank.png --box a,b", "--box"),
        ("recognize clip.mp4 hopper.png", "no probface gallery"),
        ("enroll hopper.png ada collins.png", "no probface gallery"),
        ("enroll cast.npz ada blank.png", "no face"),
        ("enroll cast.npz hopper.png collins.png", "give the person's name first"),
        ("enroll cast.npz (unknown) collins.png", "names nobody"),
        ("train paper . --out a.npz", "no labelled face"),
        ("evaluate . bioid", "no folder bioid"),
    ],
)
def test_errors_are_one_line(run, line, cause):
    [message] = run(line, status=1).err.splitlines()
    assert message.startswith("error: ") and cause in message


def test_the_demo_and_the_help(run):
    printed = run("demo").out
    assert "synthesised" in printed and "s  Grace Hopper" in printed and "s  Lookalike A" in printed
    assert len(list(Path("probface-demo").glob("*.png"))) == 3
    words = "".join(run("evaluate --help").out.split())
    assert all(name in words for name in PROTOCOLS)

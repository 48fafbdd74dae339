import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import probface as pf


@pytest.fixture
def cast(run, gallery):
    gallery.save("cast.npz")


def rows(printed):
    return list(csv.DictReader(printed.out.splitlines()))


def test_verify_prints_the_apis_probability(run):
    printed = float(run("verify hopper.png collins.png --prior 0.9").out.split()[0])
    assert printed == pytest.approx(pf.verify("hopper.png", "collins.png", prior=0.9).probability, abs=1e-6)


def test_identify_gives_a_row_for_each_face(run, cast, hopper, collins):
    cv2.imwrite("both.png", np.hstack([collins, hopper])[..., ::-1])
    assert [row["identity"] for row in rows(run("identify both.png cast.npz"))] == ["collins", "hopper"]
    run("identify both.png cast.npz --out a.json")
    assert json.loads(Path("a.json").read_text())[1]["x"] > 256


def test_cluster_numbers_the_people(run):
    table = rows(run("cluster hopper.png blank.png collins.png hopper.png"))
    assert [(row["image"], row["person"]) for row in table] == [
        ("hopper.png", "0"),
        ("collins.png", "1"),
        ("hopper.png", "0"),
    ]


def test_stream_reads_a_file_or_a_camera(run, cast, monkeypatch, collins):
    assert [row["identity"] for row in rows(run("stream clip.mp4 cast.npz"))] == ["hopper"] * 4

    class Camera:
        def __init__(self, number):
            self.frames = [collins[..., ::-1].copy()] * 3 * (number == 0)

        def isOpened(self):
            return bool(self.frames)

        def read(self):
            return (True, self.frames.pop()) if self.frames else (False, None)

        def release(self):
            Path("released").touch()

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    assert [row["identity"] for row in rows(run("stream 0 cast.npz"))] == ["collins"] * 3
    assert Path("released").exists() and "camera 1 cannot be opened" in run("stream 1 cast.npz", status=1).err

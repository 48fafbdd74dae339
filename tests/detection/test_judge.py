"""The finder's last word on doubtful faces."""

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

import probface as pf
from probface.alignment.search import search
from probface.detection.finder import load_finder
from probface.detection.judge import cut_tile, judge
from probface.inference.geometry import Similarity
from probface.io.images import to_grey
from probface.training.judge import KEPT, Case, find_cases, train_judge
from probface.training.optimise import Schedule


@pytest.fixture(scope="module")
def finder():
    return load_finder()


def test_it_tells_a_face_in_colour_and_in_grey(finder, hopper, face):
    assert judge(finder.judge, hopper, face.pose) > 5 < judge(finder.judge, to_grey(hopper), face.pose)
    assert judge(finder.judge, samples.brick(), face.pose) < -5 > judge(finder.judge, samples.coffee(), face.pose)


def test_it_decides_the_doubtful_faces_and_no_others(finder, collins):
    fitter = pf.Aligner().fitter
    stern = finder._replace(judge=finder.judge | {"head_bias": np.float32([-1000])})
    ladder = [cv2.GaussianBlur(collins, (0, 0), sd) for sd in (0.5, 4, 5, 6, 7)]
    found, despite = ([len(search(fitter, own, pixels, [], 35)) for pixels in ladder] for own in (finder, stern))
    assert despite[0] == 1
    assert (np.subtract(found, despite) >= 0).all() and sum(found) > sum(despite)


def test_a_case_is_a_face_only_where_one_is_boxed(finder, tmp_path, hopper, collins, face):
    Image.fromarray(np.hstack([hopper, collins])).save(tmp_path / "both.png")
    cases = find_cases(finder, [(tmp_path / "both.png", face.box[None])])
    [boxed] = [case for case in cases if case.is_face]
    assert boxed.size == pytest.approx(abs(face.pose.factor), rel=0.2)
    assert any(case.log_odds > 4 for case in cases if not case.is_face)  # the face without a box


def test_it_learns_a_new_kind_of_face(finder):
    bricks, pose = samples.brick(), Similarity(60 + 0j, 250 + 250j)
    cases = [
        Case(cut_tile(bricks, pose, KEPT), True, 0, 60),
        Case(cut_tile(samples.coffee(), pose, KEPT), False, 0, 60),
    ]
    start = finder.judge | {"head": finder.judge["head"] / 20}
    taught = train_judge(start, cases, Schedule(12, 8, 0.1, 0.0, seed=0), None, "")
    assert judge(start, bricks, pose) < 0 < judge(taught, bricks, pose)
    assert judge(taught, samples.coffee(), pose) < 0

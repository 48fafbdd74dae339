"""Finding faces, and nothing else."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skimage import data as samples

import probface as pf
from probface.detection.finder import load_finder, nearest_candidate
from probface.detection.networks import decode_place, encode_place
from probface.inference.geometry import Similarity


def test_faces_come_most_confident_first_and_only_faces(hopper, collins, blank):
    faces = pf.align(np.hstack([hopper, collins]))
    assert sorted(int(face.landmarks[:, 0].mean() // 256) for face in faces) == [0, 1]
    assert faces[0].confidence >= faces[1].confidence
    for picture in (blank, blank[:1, :1], blank[:3], samples.brick(), samples.rocket()):
        assert pf.align(picture) == []


def test_the_nearest_candidate_is_the_labelled_face(hopper, collins, blank, face):
    weights = load_finder()
    both = np.hstack([collins, hopper])
    box = nearest_candidate(weights, both, face.landmarks + np.array([256, 0]))
    assert abs(box.shift - (face.pose.shift + 256)) < 0.1 * abs(face.pose.factor)
    assert nearest_candidate(weights, blank, face.landmarks) is None


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_face_is_found_at_any_roll(hopper, face, turns):
    [turned] = pf.align(np.rot90(hopper, turns))
    back = Similarity(1j**turns, 127.5 * (1 + 1j) * (1 - 1j**turns))
    assert np.linalg.norm(back(turned.landmarks) - face.landmarks, axis=1).mean() < 1.5


@pytest.mark.parametrize("right", [0.1, 1])
def test_a_face_is_found_in_the_dark_and_half_in_shadow(hopper, face, right):
    gain = np.where(np.arange(256) < face.landmarks[30, 0], 0.1, right)[:, None]
    [dim] = pf.align((hopper * gain).astype(np.uint8))
    assert np.linalg.norm(dim.landmarks - face.landmarks, axis=1).mean() < 3


def test_the_smallest_face_is_an_option(hopper):
    wide = np.full((720, 1280, 3), 128, np.uint8)
    wide[300:348, 600:648] = cv2.resize(hopper, (48, 48), interpolation=cv2.INTER_AREA)
    assert pf.align(wide) == []
    assert len(pf.Aligner(smallest_face=15).align(wide)) == 1
    with pytest.raises(pf.ProbfaceError, match="smallest_face is a number of pixels"):
        pf.Aligner(smallest_face=0)


@given(st.complex_numbers(max_magnitude=20), st.floats(5, 80), st.floats(-3, 3))
def test_a_place_survives_its_encoding(shift, size, roll):
    pose = Similarity(size * np.exp(1j * roll), np.complex128(shift))
    assert_allclose(decode_place(encode_place(pose)), pose, atol=1e-9)

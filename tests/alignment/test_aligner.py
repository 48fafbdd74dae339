"""Alignment through its public interface."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data as samples

import probface as pf
from probface.evaluation.landmarks import point_errors
from probface.inference.geometry import Similarity


def error(face, truth):
    return point_errors(face.landmarks, truth).mean()


def test_the_eyes_are_where_the_photo_has_them(face):
    assert_allclose([face.landmarks[36:42].mean(0), face.landmarks[42:48].mean(0)], [[111, 95], [153, 93]], atol=3)
    assert face.confidence > 0.95


@pytest.mark.parametrize("model", ["default", "accurate", "paper"])
def test_a_box_without_a_face_has_low_confidence(model, blank):
    for picture in (blank, samples.gravel()):
        face = pf.Aligner(model).fit(picture, (60, 60, 100, 100))
        assert face.confidence < 0.1 and np.isfinite(face.joint_covariance).all()


def test_the_fit_follows_the_image(hopper, face):
    for move in (Similarity(np.exp(0.5j), 90 - 40j), Similarity(7.0, 900 + 300j), Similarity(0.6, 0)):
        [moved] = pf.align(cv2.warpAffine(hopper, move.matrix, (int(400 * abs(move.factor)),) * 2))
        assert error(moved, move(face.landmarks)) < 2.5
    assert error(pf.align(np.minimum(hopper / 170, 1))[0], face.landmarks) < 2.5
    assert error(pf.align(hopper[:, 95:])[0], face.landmarks - (95, 0)) < 3.5


def test_a_batch_equals_single_fits(hopper, face):
    aligner, boxes = pf.Aligner(), face.box + np.random.default_rng(0).normal(0, 6, (19, 4))
    for one, box in zip(aligner.fit_batch(iter([hopper] * 19), boxes), boxes, strict=True):
        assert_allclose(one.landmarks, aligner.fit(hopper, box).landmarks, atol=0.05)
        assert error(one, face.landmarks) < 2


def test_a_generator_may_reuse_its_buffer(hopper, blank, face):
    def camera():
        buffer = hopper.copy()
        yield buffer
        buffer[:] = blank
        yield buffer

    assert [one.confidence > 0.5 for one in pf.Aligner().fit_batch(camera(), [face.box] * 2)] == [True, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda image: pf.Aligner("nonesuch"), "no such file"),
        (lambda image: pf.Aligner("finder"), "kind 'finder'"),
        (lambda image: pf.Aligner(method="magic"), "method must be one of"),
        (lambda image: pf.Aligner().fit(image, (1, 2, 3)), "four numbers"),
        (lambda image: pf.Aligner().fit(image, (1, 2, -3, 4)), "width and height"),
        (lambda image: pf.Aligner().fit(image, (900, 2, 30, 40)), "outside"),
        (lambda image: pf.Aligner().fit_batch([image], []), "one box"),
        (lambda image: pf.Aligner().fit_batch([], [(1, 2, 3, 4)]), "one box"),
    ],
)
def test_bad_input_names_its_cause(blank, call, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        call(blank)

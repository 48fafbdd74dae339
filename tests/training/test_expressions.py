"""The warps that shut eyes and open mouths move the labels with the pixels."""

import cv2
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from probface.alignment.measurements import FACIAL
from probface.io.datasets import as_68_points
from probface.training.augment import Portrait
from probface.training.expressions import closed, jaw_dropped


def dotted(points, index):
    pixels = np.zeros((1024, 1024), np.uint8)
    cv2.circle(pixels, np.rint(points[index]).astype(int).tolist(), 1, 255, -1)
    return Portrait(pixels, points)


def centre(pixels):
    moments = cv2.moments(pixels)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def test_a_lid_comes_down_with_its_points(face):
    before = dotted(4 * face.landmarks, 37)
    pixels, points = closed(before, 1)
    assert abs(FACIAL["right_eye_openness"](points)) < 1e-6
    assert_allclose(centre(pixels), points[37], atol=1.5)
    assert_array_equal(points[48:], before.points[48:])


def test_a_chin_drops_with_its_points(face):
    points = 4 * face.landmarks
    points[[56, 57, 58, 65, 66, 67], 1] += 20
    pixels, moved = jaw_dropped(dotted(points, 8), 0.3)
    assert FACIAL["mouth_opening"](moved) > FACIAL["mouth_opening"](points) + 0.1
    assert_allclose(centre(pixels), moved[8], atol=1.5)
    assert_allclose(moved[36:48], points[36:48], atol=0.5)


def test_wflw_points_take_their_places_in_the_68():
    ours = as_68_points(np.repeat(np.arange(98.0)[:, None], 2, axis=1))[:, 0]
    assert ours[[0, 16, 27, 35, 36, 39, 42, 45, 48, 67]].tolist() == [0, 32, 51, 59, 60, 64, 68, 72, 76, 95]
    assert_allclose(ours[[37, 38, 40, 41]], [61 + 1 / 3, 63 - 1 / 3, 65 + 1 / 3, 67 - 1 / 3])
    assert np.isnan(ours[17:27]).all()

"""Head pose and the other measurements."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import probface as pf
from probface.alignment.head import angles, shipped_head
from probface.alignment.measurements import FACIAL, measure
from probface.inference.geometry import Similarity


@given(st.floats(-60, 60), st.floats(-40, 40), st.floats(-170, 170))
def test_a_turned_head_gives_its_angles_back(yaw, pitch, roll):
    head = shipped_head()._replace(gains=np.ones(2), offsets=np.zeros(2))
    turned = Rotation.from_euler("ZYX", [roll, -yaw, -pitch], degrees=True).apply(head.points)
    assert_allclose(angles(head, 80 * turned[:, :2] + 200), [yaw, pitch, roll], atol=1e-4)


def test_the_angles_point_as_documented():
    head = shipped_head()
    nose = np.zeros((68, 1))
    nose[pf.NOSE] = 0.05
    rest = angles(head, head.points[:, :2])
    assert angles(head, head.points[:, :2] + nose * (1, 0))[0] > rest[0] + 2
    assert angles(head, head.points[:, :2] + nose * (0, -1))[1] > rest[1] + 2
    assert head.points[pf.LEFT_EYE, 0].min() > 0 > head.points[pf.RIGHT_EYE, 0].max()


@given(st.floats(0.2, 5), st.floats(-2.5, 2.5), st.integers(0, 99))
def test_only_roll_and_eye_distance_follow_the_camera(zoom, roll, seed):
    still = shipped_head().points[:, :2] + np.random.default_rng(seed).normal(0, 0.02, (68, 2))
    moved = Similarity(zoom * np.exp(1j * roll), 30 - 7j)(still)
    before, after = (measure(points[None], None, np.zeros(3)) for points in (still, moved))
    before["roll"] += np.degrees(roll)
    before["eye_distance"] *= zoom
    assert_allclose(list(after.values()), list(before.values()), atol=1e-3)


def test_openings_are_signed(face):
    crossed = face.landmarks.copy()
    crossed[66] = crossed[62] - (0, 2)
    crossed[[37, 38, 40, 41]] = crossed[[41, 40, 38, 37]]
    assert FACIAL["mouth_opening"](crossed) < 0
    assert FACIAL["right_eye_openness"](crossed) == pytest.approx(-FACIAL["right_eye_openness"](face.landmarks))


def test_the_table_follows_the_joint_posterior(face):
    table = face.measurements({"gap": lambda points: points[38, 0] - points[37, 0]}, draws=20_000)
    joint = face.joint_covariance
    assert table.loc["gap", "mean"] == pytest.approx(face.landmarks[38, 0] - face.landmarks[37, 0], abs=0.02)
    assert table.loc["gap", "sd"] == pytest.approx(np.sqrt(joint[76, 76] + joint[74, 74] - 2 * joint[74, 76]), rel=0.03)
    usual, half = face.measurements(), face.measurements(probability=0.5)
    assert list(usual.columns) == ["mean", "sd", "lower", "upper"]
    assert ((usual.lower < half.lower) & (half.lower < half["mean"]) & (half.upper < usual.upper)).all()


@pytest.mark.parametrize(
    ("functions", "cause"),
    [(len, "name: function"), ({}, "name: function"), ({"all": np.ravel}, "'all' must give one")],
)
def test_a_bad_function_is_refused(face, functions, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        face.measurements(functions)

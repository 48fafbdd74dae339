"""Alignment for users who have JAX's 64-bit mode on."""

import os
import subprocess
import sys

import jax
import numpy as np
from numpy.testing import assert_allclose

import probface as pf
from probface.alignment.updates import METHODS


def every_way(photo):
    """Landmarks from each aligner, from tracking, and from each method."""
    found = {}
    for model in ("default", "accurate", "paper"):
        [face] = pf.align(photo, model)
        found[model] = face.landmarks
        found[f"{model}, tracked"] = pf.track([photo] * 3, model).landmarks
    for method in METHODS:
        found[method] = pf.Aligner("paper", method=method).fit(photo, (88, 80, 88, 85)).landmarks
    return found


def test_double_precision_gives_the_landmarks_of_single(tmp_path, hopper):
    np.save(tmp_path / "photo.npy", hopper)
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    subprocess.run(
        [sys.executable, __file__, tmp_path / "photo.npy", tmp_path / "double.npz"], env=environment, check=True
    )
    double = np.load(tmp_path / "double.npz")
    for name, single in every_way(hopper).items():
        assert_allclose(double[name], single, atol=0.05, equal_nan=False, err_msg=name)


if __name__ == "__main__":
    assert jax.numpy.zeros(1).dtype == np.float64
    np.savez(sys.argv[2], **every_way(np.load(sys.argv[1])))

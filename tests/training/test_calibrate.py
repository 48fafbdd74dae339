"""Fitting the law of an aligner's errors."""

import numpy as np
from numpy.testing import assert_allclose

from probface.alignment.calibration import TYPICAL_VARIANCE
from probface.inference import student
from probface.training.calibrate import fit_marginals


def test_calibration_recovers_a_known_error_law():
    rng = np.random.default_rng(0)
    raw = TYPICAL_VARIANCE * rng.lognormal(0, 1, (3000, 4, 1, 1)) * np.eye(2)
    errors = student.sample(np.eye(2), 6, 12_000, rng).reshape(3000, 4, 2) * np.sqrt(5 * raw[..., 0, :1])
    fitted = fit_marginals(errors, raw, raw, np.ones((3000, 4)))
    assert abs(fitted.dof - 6) < 0.05
    assert_allclose(np.median(fitted.covariance(raw, raw, np.eye(2)[None])[..., 0, 0] / raw[..., 0, 0]), 5, rtol=0.005)

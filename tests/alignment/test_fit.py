"""The global updates, and the posterior that they give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import probface as pf
from probface.alignment import fit, updates
from probface.evaluation.landmarks import point_errors
from probface.inference.gaussian import determinant2


def test_the_landmark_posterior_matches_one_dense_gaussian(face):
    mesh, observed = face.trace.model.mesh, face.trace.fit.observed
    offset, basis = fit.linearise(mesh, observed)
    start = updates.first_estimate(updates.METHODS["bclm"], mesh, 0 * mesh.variances, None)
    ours = fit.landmark_posterior(mesh, observed, updates.fixed_prior(start, offset, basis, mesh).parameters)
    rows = np.array(basis, float).reshape(136, -1)
    prior = rows * np.r_[np.ones(4), mesh.variances] @ rows.T + np.diag(np.repeat(mesh.residual_variance, 2))
    gain = prior @ np.linalg.inv(prior + linalg.block_diag(*observed.covariance))
    assert_allclose(ours.mean.ravel(), mesh.mean.ravel() + gain @ offset.mean.ravel(), atol=1e-4)
    blocks = (prior - gain @ prior).reshape(68, 2, 68, 2)[range(68), :, range(68)]
    assert_allclose(ours.covariance, blocks, rtol=0.01, atol=2e-7)


def test_covered_points_grow_less_certain(hopper, face):
    covered = hopper.copy()
    covered[128:160, 100:170] = 60
    growth = (determinant2(pf.Aligner().fit(covered, face.box).covariance) / determinant2(face.covariance)) ** 0.25
    assert np.median(growth[48:]) > 1.8 > np.median(growth[36:48])


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in updates.METHODS] + [{"local": "kde-h", "detectors": ["gradient"]}],
    ids=lambda options: next(iter(options.values())),
)
def test_every_method_improves_on_its_start(hopper, face, options):
    fitted = pf.Aligner("paper", **options).fit(hopper, face.box + np.array([5, -4, 0, 0]))
    start, end = point_errors(fitted.iterations[[0, -1]], face.landmarks).mean(1)
    assert end < 0.8 * start and fitted.confidence > 0.5
    assert fitted.contains(face.landmarks).mean() > 0.8
    assert_allclose(fitted.iterations[-1], fitted.landmarks, atol=1e-3)

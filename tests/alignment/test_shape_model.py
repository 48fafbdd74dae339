"""The shape model of one fit, under NUTS, under SMC and in closed form."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

import probface as pf


@pytest.fixture(scope="module", params=["nuts", "smc"])
def sampled(request, face):
    return request.param, pf.ShapeModel(face).sample(600, seed=0, chains=2, method=request.param)


def whitened(tree, model):
    mean, covariance = model.conjugate()
    draws = np.concatenate([tree.posterior["pose"], tree.posterior["shape"]], -1)
    return (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def worst_z(*terms):
    joined = np.concatenate(terms, -1)
    return np.abs(joined.mean((0, 1)) / array_stats.mcse(np.moveaxis(joined, -1, 0), method="mean")).max()


def test_a_sampler_has_the_conjugate_variances(face, sampled, request):
    method, tree = sampled
    if method == "smc":
        request.applymarker(pytest.mark.xfail(strict=True, reason="tempering's variances are about 4% too small"))
    excess = whitened(tree, pf.ShapeModel(face)) ** 2 - 1
    assert worst_z(excess) < 4.5
    assert worst_z(excess.mean(-1, keepdims=True)) < 3


def test_a_sampler_matches_the_conjugate_update_and_not_a_wrong_one(face, sampled):
    _, tree = sampled
    white, wrong = (whitened(tree, pf.ShapeModel(face, shape_scale=scale)) for scale in (1, 0.7))
    assert worst_z(white, white * np.roll(white, 1, -1)) < 4.5
    assert worst_z(wrong, wrong**2 - 1, wrong * np.roll(wrong, 1, -1)) > 8
    assert (white**2).mean() == pytest.approx(1, abs=0.08)
    groups = {"prior", "prior_predictive", "posterior_predictive", "observed_data", "log_likelihood", "sample_stats"}
    assert groups < set(tree.children)
    assert tree.log_likelihood.observed.dims == ("chain", "draw", "landmark")
    assert_allclose(tree.posterior.landmarks.mean(("chain", "draw")), face.landmarks, atol=1.5)


def test_pose_means_what_it_means_in_an_alignment(face):
    theirs = face.to_arviz().posterior.pose.mean(("chain", "draw"))
    assert theirs.pose_parameter.values.tolist() == ["x", "y", "size", "roll"]
    assert (abs(pf.ShapeModel(face).conjugate().mean[:4] - theirs) < [0.3, 0.3, 0.3, 0.005]).all()


@pytest.mark.parametrize("options", [{"likelihood": "maps"}, {"prior": "hierarchical"}, {"prior": "plug-in"}])
def test_each_shape_model_prefers_the_fit_to_a_prior_draw(face, options):
    model, best = pf.ShapeModel(face, **options), pf.ShapeModel(face).conjugate().mean
    simulated = model.simulate(seed=3)
    assert simulated["observed"].shape == (68, 2)
    assert model.log_density(best[:4], best[4:]) > model.log_density(best[:4], simulated["shape"]) + 20


def test_its_landmarks_are_those_of_the_alignment(face):
    draws = pf.ShapeModel(face).sample(1500, chains=2).posterior.landmarks.values.reshape(-1, 68, 2)
    sd = np.sqrt(np.diag(face.joint_covariance))
    assert np.abs((draws.mean(0) - face.landmarks).ravel() / sd).max() < 0.15
    gaps = (np.cov(draws.reshape(-1, 136).T) - face.joint_covariance) / np.outer(sd, sd)
    assert np.abs(gaps).max() < 0.2
    assert abs(face.contains(draws, 0.9).mean() - 0.9) < 0.015

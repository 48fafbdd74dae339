"""The shape model of one fit, under NUTS, under SMC and in closed form."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

import probface as pf


@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_a_sampler_matches_the_conjugate_update_and_not_a_wrong_one(face, method):
    model = pf.ShapeModel(face)
    tree = model.sample(600, seed=0, chains=2, method=method)
    draws = np.concatenate([tree.posterior["pose"], tree.posterior["shape"]], -1)

    def worst_z(mean, covariance):
        white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        pairs = np.concatenate([white, white**2 - 1, white * np.roll(white, 1, -1)], -1)
        return np.abs(pairs.mean((0, 1)) / array_stats.mcse(np.moveaxis(pairs, -1, 0), method="mean")).max()

    assert worst_z(*model.conjugate()) < 4.5
    assert worst_z(*pf.ShapeModel(face, shape_scale=0.7).conjugate()) > 8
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

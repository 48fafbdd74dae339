"""The shape model of one fit, under NUTS and in closed form."""

import numpy as np
import pytest

import probface as pf


def test_nuts_matches_the_conjugate_update_and_not_a_wrong_one(face):
    from arviz_stats.base import array_stats

    model = pf.ShapeModel(face)
    posterior = model.sample(600, seed=0, chains=2).posterior
    draws = np.concatenate([posterior["pose"], posterior["shape"]], -1)

    def worst_z(mean, covariance):
        white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        pairs = np.concatenate([white, white**2 - 1, white * np.roll(white, 1, -1)], -1)
        return np.abs(pairs.mean((0, 1)) / array_stats.mcse(np.moveaxis(pairs, -1, 0), method="mean")).max()

    assert worst_z(*model.conjugate()) < 4.5
    assert worst_z(*pf.ShapeModel(face, shape_scale=0.7).conjugate()) > 8


@pytest.mark.parametrize("options", [{"likelihood": "maps"}, {"prior": "hierarchical"}, {"prior": "plug-in"}])
def test_each_shape_model_prefers_the_fit_to_a_prior_draw(face, options):
    model, best = pf.ShapeModel(face, **options), pf.ShapeModel(face).conjugate().mean
    simulated = model.simulate(seed=3)
    assert simulated["observed"].shape == (68, 2)
    assert model.log_density(best[:4], best[4:]) > model.log_density(best[:4], simulated["shape"]) + 20

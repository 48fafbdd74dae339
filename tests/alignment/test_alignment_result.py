"""What an alignment says, draws and saves."""

import arviz_stats
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import probface as pf
from probface.evaluation.landmarks import distance
from probface.io.results import write_netcdf


def test_draws_covariance_and_ellipses_agree(face):
    draws, joint = face.sample(40_000, seed=1), face.joint_covariance
    assert_array_equal(draws, face.sample(40_000, seed=1))
    assert_allclose(joint.reshape(68, 2, 68, 2)[range(68), :, range(68)], face.covariance, rtol=1e-3, atol=1e-5)
    sd = np.sqrt(np.diag(joint))
    assert np.abs((np.cov(draws.reshape(-1, 136).T) - joint) / np.outer(sd, sd)).max() < 0.08
    for level in (0.5, 0.9, 0.99):
        assert abs(face.contains(draws, level).mean() - level) < 0.005
    rim = face.ellipses(0.9) @ np.array([0.6, 0.8])
    assert face.contains(face.landmarks + 0.99 * rim).all() and not face.contains(face.landmarks + 1.01 * rim).any()


def test_the_tree_survives_netcdf(tmp_path, face):
    tree = face.to_arviz(draws=200)
    write_netcdf(tmp_path / "a.nc", tree)
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert tree.posterior.landmarks.dims == ("chain", "draw", "landmark", "axis")
    assert_allclose(tree.posterior.pose.sel(pose_parameter="size").mean(), abs(face.pose.factor), rtol=0.01)


def test_arviz_summarises_a_whole_tree(face):
    summary = arviz_stats.summary(face.to_arviz(draws=200), kind="stats")
    assert float(summary.loc["pose[size]", "mean"]) == pytest.approx(abs(face.pose.factor), rel=0.01)


def test_plots_draw_the_posterior(hopper, face):
    ax = face.plot(image=hopper)
    assert face.plot(ax) is ax and len(ax.images) == 1
    outline = np.array(ax.collections[0].get_segments()).swapaxes(0, 1)
    assert face.contains(face.landmarks + 0.99 * (outline - face.landmarks)).all()
    assert len(face.plot_iterations().lines) == 68
    assert len(face.plot_responses().axes[0].texts) == 68
    assert len(pf.ShapeModel(face).plot_modes(3).axes) == 3
    assert distance(face.landmarks) > 40 and "68 landmarks" in repr(face)

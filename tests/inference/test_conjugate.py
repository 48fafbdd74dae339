"""The closed-form mathematics, against batch formulas and SciPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

from probface.inference import gaussian, student, von_mises_fisher, wishart
from probface.inference.gaussian import Gaussian
from probface.inference.scoring import bootstrap_mean, fit_logistic

seeds = st.integers(0, 10_000).map(np.random.default_rng)


def covariances(rng, *shape):
    roots = rng.normal(size=(*shape, 2, 2))
    return roots @ roots.mT + 0.3 * np.eye(2)


@given(seeds)
def test_conditioning_matches_the_kalman_gain_form(rng):
    design, noise, y = rng.normal(size=(6, 2, 4)), covariances(rng, 6), rng.normal(size=(6, 2))
    mean, prior = rng.normal(size=4), stats.wishart.rvs(9, np.eye(4) / 9, random_state=rng)
    rows = design.reshape(12, 4)
    gain = prior @ rows.T @ np.linalg.inv(rows @ prior @ rows.T + linalg.block_diag(*noise))
    posterior = gaussian.condition(mean, np.linalg.inv(prior), design, Gaussian(y, noise))
    assert_allclose(posterior.mean, mean + gain @ (y.ravel() - rows @ mean), atol=1e-4)
    assert_allclose(posterior.covariance, prior - gain @ rows @ prior, atol=1e-5)


@given(seeds, st.integers(1, 44))
def test_inversion_holds_across_scales(rng, size):
    """A pose's variance and the last mode's differ by many powers of ten."""
    scales = np.outer(*[10 ** rng.uniform(-3, 3, size)] * 2)
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0]
    matrix = axes * 10 ** rng.uniform(-3, 0, size) @ axes.T
    exact = np.linalg.inv(matrix)
    root = gaussian.precision_root(jnp.float32(matrix * scales))
    assert_allclose(root @ root.T * scales, exact, atol=1e-3 * abs(exact).max())
    assert_allclose(gaussian.invert(jnp.float32(matrix * scales)) * scales, exact, atol=1e-3 * abs(exact).max())


@given(seeds)
def test_fusing_detectors_equals_conditioning_on_each(rng):
    design, noise, y = rng.normal(size=(5, 2, 3)), covariances(rng, 3, 5), rng.normal(size=(3, 5, 2))
    fused = gaussian.condition(np.zeros(3), np.eye(3), design, gaussian.fuse(Gaussian(y, noise)))
    each = Gaussian(y.reshape(15, 2), noise.reshape(15, 2, 2))
    stacked = gaussian.condition(np.zeros(3), np.eye(3), np.tile(design, (3, 1, 1)), each)
    assert_allclose(fused.mean, stacked.mean, atol=1e-4)
    assert_allclose(fused.covariance, stacked.covariance, atol=1e-5)


@given(seeds)
def test_planar_closed_forms_match_scipy(rng):
    matrix, x = covariances(rng), rng.normal(size=2)
    assert_allclose(gaussian.sqrt2(matrix), linalg.sqrtm(matrix), atol=1e-9)
    assert_allclose(gaussian.planar_log_density(x, matrix), stats.multivariate_normal(cov=matrix).logpdf(x), rtol=1e-5)
    assert_allclose(student.log_density(x, matrix, 5), stats.multivariate_t(shape=matrix * 3 / 5, df=5).logpdf(x))
    values, axes = np.linalg.eigh(matrix - np.eye(2))
    assert_allclose(gaussian.floor2(jnp.array(matrix - np.eye(2)), 0.1), axes * values.clip(0.1) @ axes.T, atol=1e-5)


@given(seeds, st.integers(1, 8))
def test_the_wishart_recursion_matches_the_batch_formula(rng, count):
    start = belief = wishart.anchored(jnp.float32(rng.normal(size=3)), jnp.float32(rng.uniform(0.5, 2, 3)), 2.0, 5.0)
    samples = rng.normal(size=(count, 3))
    for sample in samples:
        belief = wishart.observe(belief, sample)
    gap, centred = samples.mean(0) - start.mean, samples - samples.mean(0)
    scatter = start.scatter + centred.T @ centred + 2 * count / (2 + count) * np.outer(gap, gap)
    assert_allclose(belief.mean, (2 * start.mean + samples.sum(0)) / (2 + count), atol=1e-5)
    assert_allclose(belief.scatter, scatter, atol=1e-4)
    expected = stats.invwishart(9 + count, np.array(scatter, float)).mean()
    assert_allclose(wishart.expected(belief).covariance, expected, atol=1e-5)


def niw_log_density(belief, mean, covariance):
    own = [np.array(part, float) for part in belief]
    normal = stats.multivariate_normal(own[0], covariance / own[1]).logpdf(mean)
    return normal + stats.invwishart(float(own[3]), (own[2] + own[2].T) / 2).logpdf(covariance)


@given(seeds, st.floats(0, 1))
def test_forgetting_is_a_geometric_mean_and_the_predictive_obeys_bayes(rng, keep):
    anchor = wishart.anchored(jnp.zeros(2), jnp.ones(2), 1.0, 4.0)
    sample = rng.normal(size=2)
    belief = wishart.observe(anchor, sample)
    blend = wishart.forget(belief, anchor, keep)
    points = [(rng.normal(size=2), covariances(rng)) for _ in range(3)]
    gaps = [
        niw_log_density(blend, *at) - keep * niw_log_density(belief, *at) - (1 - keep) * niw_log_density(anchor, *at)
        for at in points
    ]
    assert np.ptp(gaps) < 1e-3
    dof, location, scale = (np.array(part, float) for part in wishart.predictive(anchor))
    at = points[0]
    marginal = (
        stats.multivariate_normal(*at).logpdf(sample) + niw_log_density(anchor, *at) - niw_log_density(belief, *at)
    )
    assert_allclose(stats.multivariate_t(location, scale, dof).logpdf(sample), marginal, atol=1e-3)


@pytest.mark.parametrize("dimension", [16, 80, 144])
def test_the_vmf_normaliser_matches_scipy_in_float32(dimension):
    beta = np.geomspace(0.01, 10_000, 200)
    order = dimension / 2 - 1
    exact = order * np.log(beta) - dimension / 2 * np.log(2 * np.pi) - np.log(special.ive(order, beta)) - beta
    ours = von_mises_fisher.log_normaliser(jnp.float32(beta), dimension)
    assert ours.dtype == jnp.float32
    assert_allclose(ours, exact, rtol=1e-6, atol=2e-4)
    assert not np.allclose(von_mises_fisher.log_normaliser(jnp.float32(beta), dimension + 1), exact, atol=0.1)


def test_student_draws_fill_their_ellipses_and_gaussian_ones_do_not():
    rng, covariance = np.random.default_rng(0), np.array([[2.0, 0.8], [0.8, 1.0]])
    heavy = student.sample(np.linalg.cholesky(covariance), 6, 100_000, rng)
    light = rng.multivariate_normal([0, 0], covariance, 100_000)
    assert_allclose(np.cov(heavy.T), covariance, rtol=0.04)
    for level in (0.5, 0.75, 0.99):
        inside = [
            (gaussian.mahalanobis(x, covariance) < student.radius_squared(level, 6)).mean() for x in (heavy, light)
        ]
        error = 4 * np.sqrt(level * (1 - level) / 100_000)
        assert abs(inside[0] - level) < error < abs(inside[1] - level)


def test_the_logistic_fit_finds_scipys_optimum():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (500, 2))
    y = rng.random(500) < special.expit(x @ [1.0, -0.5] - 1)
    best = optimize.minimize(lambda w: np.logaddexp(0, (1 - 2 * y) * (x @ w[:2] + w[2])).sum(), np.zeros(3))
    assert_allclose(fit_logistic(x, y, ridge=1e-6), best.x, atol=1e-3)
    repeats = 1 + np.arange(len(y)) % 3
    repeated = fit_logistic(x.repeat(repeats, 0), y.repeat(repeats), ridge=1e-6)
    assert_allclose(fit_logistic(x, y, ridge=1e-6, weights=repeats), repeated, atol=1e-3)


def test_the_bootstrap_resamples_people_and_not_their_images():
    values = np.random.default_rng(0).normal(size=40)
    _, low, high = bootstrap_mean(np.repeat(values, 25), np.repeat(np.arange(40), 25))
    assert_allclose(high - low, 2 * 1.96 * stats.sem(values), rtol=0.1)

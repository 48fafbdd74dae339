"""Every sampler against exact answers, each beside a wrong variant that must fail."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from linear_gaussian import MODEL, NOISE, STEP, Y, build, exact
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from numpyro import handlers
from scipy import special, stats

import probface as pf
from probface.inference.nuts import bridge_log_evidence
from probface.io.results import write_netcdf

LOG_EVIDENCE, MEAN, SD = exact()


def filter_errors(model, method):
    """The largest z-scores of the evidence, the smoothed means and the smoothed sds, over independent runs."""
    run = pf.smc(model, Y, particles=1000, runs=30, method=method, draws=200)
    assert run.log_evidence.std() < 0.25, "too noisy for agreement to mean anything"
    white = (run.paths["x"] - MEAN) / SD
    gaps = [np.expm1(run.log_evidence - LOG_EVIDENCE), white.mean(1), (white**2).mean(1) - 1]
    return np.array([np.abs(gap.mean(0) / stats.sem(gap)).max() for gap in gaps])


@pytest.mark.parametrize("method", ["bootstrap", "guided", "tempered", "mcmc"])
def test_evidence_and_smoothed_moments_are_exact(method):
    assert filter_errors(MODEL, method).max() < 4


def test_a_wrong_transition_fails_that_test():
    assert filter_errors(build(step=1.3 * STEP), "bootstrap").min() > 8


def chain_errors(run):
    white = np.moveaxis((run.paths["x"] - MEAN) / SD, (0, 1), (-2, -1))
    return [np.abs(gap.mean((-2, -1)) / array_stats.mcse(gap, method="mean")).max() for gap in (white, white**2 - 1)]


@pytest.fixture(scope="module")
def chains():
    return pf.mcmc(MODEL, Y, draws=1000)


def test_nuts_is_exact_and_on_a_wrong_model_is_not(chains):
    assert max(chain_errors(chains)) < 4
    assert min(chain_errors(pf.mcmc(build(step=1.3 * STEP), Y, draws=1000))) > 6


def test_bridge_sampling_finds_the_exact_evidence(chains):
    assert abs(chains.log_evidence - LOG_EVIDENCE) < 0.05
    wrong = {"x": 1.3 * chains.paths["x"]}
    assert abs(bridge_log_evidence(MODEL, Y, wrong, np.random.default_rng(0)) - LOG_EVIDENCE) > 0.2


def test_backward_sampling_keeps_early_frames_diverse():
    _, y = MODEL.simulate(np.zeros((200, 2)))
    first_states = pf.smc(MODEL, y, particles=200, runs=1, draws=100).paths["x"][0, :, 0, 0]
    assert len(set(first_states)) > 20  # the filter's own genealogy has one or two


def test_a_filter_is_stepped_by_hand_under_jit_and_vmap():
    sampler = pf.particle_filter(MODEL, 4000, "guided")
    init, step = (jax.jit(jax.vmap(part)) for part in sampler)
    sets = np.stack([Y, -2 * Y], 1)
    keys = jax.random.split(jax.random.key(0), sets.shape[:2])
    particles, info = init(keys[0], sets[0])
    total = info.log_evidence
    for key, frames in zip(keys[1:], sets[1:], strict=True):
        particles, info = step(key, particles, frames)
        total += info.log_evidence
    assert_allclose(total, [LOG_EVIDENCE, exact(-2 * Y)[0]], atol=0.3)
    assert_allclose(np.exp(particles.log_weights[0]) @ particles.states["x"][0], MEAN[-1], atol=0.04)


# A coin chooses a rate's prior, the rate is positive, and a derived name counts the heads.
MIXED = pf.StateSpaceModel(
    initial=lambda y: MIXED.transition({"heads": 0}, y),
    transition=lambda state, y: {
        "coin": dist.Bernoulli(0.3),
        "rate": lambda new: dist.Gamma(2.0 + 4 * new["coin"], 1.0),
        "heads": lambda new: dist.Delta(1.0 * state["heads"] + new["coin"]),
    },
    log_likelihood=lambda state, y: dist.Poisson(state["rate"]).log_prob(y) - 0.5 * state["heads"],
)
COUNTS = np.array([1, 7, 4])


@pytest.mark.parametrize("method", ["bootstrap", "tempered", "nuts"])
def test_discrete_constrained_and_derived_names_match_enumeration(method):
    coins = np.indices((2, 2, 2)).reshape(3, -1).T
    terms = stats.bernoulli.logpmf(coins, 0.3) + stats.nbinom.logpmf(COUNTS, 2 + 4 * coins, 0.5) - coins.cumsum(1) / 2
    heads = special.softmax(terms.sum(1)) @ coins
    if method == "nuts":
        run = pf.mcmc(MIXED, COUNTS, draws=3000)
    else:
        run = pf.smc(MIXED, COUNTS, particles=3000, draws=3000, method=method)
        assert_allclose(run.log_evidence.mean(), special.logsumexp(terms.sum(1)), atol=0.05)
    assert_allclose(run.paths["coin"].mean((0, 1)), heads, atol=0.04)
    assert_allclose(run.paths["rate"].mean((0, 1)), (2 + 4 * heads + COUNTS) / 2, rtol=0.04)
    assert set(run.to_arviz().posterior) == {"coin", "rate"}


def test_particle_mcmc_matches_quadrature_and_not_its_prior():
    _, y = build(step=1.2).simulate(np.zeros((20, 2)), seed=1)
    run = pf.particle_mcmc(lambda own: build(own["step"]), {"step": dist.LogNormal(-0.5, 0.7)}, y, method="guided")
    grid = np.linspace(-2, 2, 200)
    weights = special.softmax([exact(y, np.exp(at))[0] for at in grid] + stats.norm.logpdf(grid, -0.5, 0.7))
    mean = weights @ grid
    white = (np.log(run.parameters["step"]) - mean) / np.sqrt(weights @ (grid - mean) ** 2)
    for gap in (white, white**2 - 1):
        error = array_stats.mcse(gap, method="mean")
        assert abs(gap.mean()) < 4 * error < 0.4
    assert run.to_arviz().prior.step.mean() < 0.7 * run.to_arviz().posterior.step.mean()


def test_the_tree_has_the_whole_workflow_and_survives_pickle_and_netcdf(tmp_path, chains):
    filtered = pickle.loads(pickle.dumps(pf.smc(MODEL, Y)))
    statistics = {"energy", "diverging"}, {"log_weight", "ess", "log_evidence"}
    for run, wanted in zip((pickle.loads(pickle.dumps(chains)), filtered), statistics, strict=True):
        tree = run.to_arviz()
        assert tree.posterior.x.dims[:3] == ("chain", "draw", "frame") and wanted <= set(tree.sample_stats)
        assert_array_equal(tree.observed_data.observed, Y)
        pointwise = stats.norm.logpdf(Y, tree.posterior.x, NOISE).sum(-1)
        assert_allclose(tree.log_likelihood.observed, pointwise, atol=1e-4)
        assert_allclose(tree.prior.x.isel(frame=0).std(), 1, rtol=0.06)
        for group in ("prior", "posterior"):
            noise = tree[f"{group}_predictive"].observed.values - tree[group].x.values
            assert_allclose(noise.std(), NOISE, rtol=0.03)
        write_netcdf(tmp_path / "a.nc", tree)
        xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert_allclose(filtered.to_arviz().sample_stats.log_evidence.sum("frame"), filtered.log_evidence, rtol=1e-5)


@pytest.mark.parametrize("runs", [1, 4])
def test_arviz_does_not_overstate_a_degenerate_filter(runs):
    run = pf.smc(build(noise=0.15), Y[:1], runs=runs, draws=1000)
    distinct = run.by_frame["distinct"].sum()
    assert distinct < 150 * runs
    assert array_stats.ess(run.paths["x"][:, :, 0, 0]) < distinct


def test_the_numpyro_model_simulates_and_scores_the_path():
    trace = handlers.trace(handlers.seed(MODEL.numpyro_model, 0)).get_trace(Y)
    x = trace["x"]["value"]
    direct = stats.norm.logpdf(x[0]).sum() + stats.norm.logpdf(x[1:], 0.7 * x[:-1], STEP).sum()
    assert_allclose(MODEL.log_density({"x": x}, Y), direct + stats.norm.logpdf(Y, x, NOISE).sum(), rtol=1e-5)
    assert_allclose(trace["log_prior"]["fn"].log_factor, direct, rtol=1e-5)


def test_seeds_repeat_and_other_data_gets_other_numbers():
    def prior_draws(y, seed):
        return pf.smc(MODEL, y, seed=seed).to_arviz().prior.x.values.ravel()

    assert_array_equal(prior_draws(Y, 3), prior_draws(Y, 3))
    assert_array_equal(prior_draws(Y, jax.random.key(3)), prior_draws(Y, jax.random.PRNGKey(3)))
    assert abs(np.corrcoef(prior_draws(Y, 3), prior_draws(Y + 1, 3))[0, 1]) < 0.06
    fresh = pf.smc(MODEL, Y, seed=None)
    assert_array_equal(fresh.log_evidence, pf.smc(MODEL, Y, seed=fresh.settings["seed"]).log_evidence)


def test_a_table_is_data_and_simulation_redraws_only_what_is_observed():
    model = pf.StateSpaceModel(
        initial=lambda row: {"x": dist.Normal()},
        transition=lambda state, row: {"x": dist.Normal(state["x"] + row["push"], 0.01)},
        log_likelihood=lambda state, row: dist.Normal(state["x"], 0.1).log_prob(row["y"]),
        observe=lambda state, row: {"y": dist.Normal(state["x"], 0.1)},
    )
    path, data = model.simulate({"push": np.ones(20), "y": np.zeros(20)})
    assert_allclose(np.diff(path["x"]), data["push"][1:], atol=0.05)
    assert_allclose(pf.smc(model, pd.DataFrame(data)).paths["x"].mean((0, 1)), path["x"], atol=0.1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pf.smc(MODEL, Y, method="guess"), "method must be"),
        (lambda: pf.smc(MIXED, COUNTS, method="guided"), "needs a model with proposal"),
        (lambda: pf.smc(MODEL, Y, particles=10**6, runs=1000), "1,000 runs of 1,000,000 particles"),
        (lambda: pf.smc(MODEL, Y, draws=10**6, runs=50).paths, "50 runs of 1,000,000 paths"),
        (lambda: pf.mcmc(MODEL, Y, draws=10**6, chains=50), "50 chains of 1,000,000 draws"),
        (lambda: pf.smc(MODEL, {"a": Y, "b": Y[1:]}), "one time axis"),
        (lambda: pf.smc(MODEL, Y, seed=-1), "seed must be"),
        (lambda: pf.smc(MODEL, jnp.asarray(Y).at[3].set(jnp.nan)), "frame 3"),
        (lambda: pf.smc(MODEL._replace(transition=lambda state, y: {"z": dist.Normal()}), Y), "transition gives"),
        (lambda: pf.smc(MODEL._replace(initial=lambda y: dist.Normal()), Y), "initial must return a dict"),
        (lambda: MIXED.simulate(5), "observe="),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        call()


def test_a_proposal_carries_nuts_between_modes():
    """Only the square is observed, so the posterior has two far modes, and the prior says how they weigh."""
    model = pf.StateSpaceModel(
        initial=lambda y: {"x": dist.Normal(0.2, 2.0)},
        transition=lambda state, y: {"x": dist.Normal(state["x"], 1.0)},
        log_likelihood=lambda state, y: dist.Normal(state["x"] ** 2, 0.5).log_prob(y),
        initial_proposal=lambda y: {"x": dist.Normal(0.0, 2.0)},
    )
    exact = 1 / (1 + np.exp(-2 * 2 * 0.2 / 2.0**2))
    positive = (pf.mcmc(model, [4.0], draws=4000).paths["x"] > 0).mean((1, 2))
    assert np.abs(positive - exact).max() < 0.12
    stuck = (pf.mcmc(model._replace(initial_proposal=None), [4.0]).paths["x"] > 0).mean((1, 2))
    assert np.abs(stuck - exact).min() > 0.4

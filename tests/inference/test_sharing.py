"""The particle filter and the samplers, against a Kalman filter and by simulation-based calibration."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import Normal
from probface.inference.filter import BLOCKS, Filter, draw, share_blocks, weighted
from probface.inference.particles import Dynamics, Particles, resample
from scipy import special, stats

from probface.inference import von_mises_fisher
from probface.inference.nuts import bridge_log_evidence, run_nuts

KEEP, STEP, NOISE = 0.7, 0.5, 0.8
BIASES = np.array([0.0, 0.7, -1.5])  # one for each hypothesis
Y = np.random.default_rng(1).normal(0.3, 1.0, (8, 2)).astype(np.float32)
INITIAL = Dynamics(*np.float32([[0, 0], [0, 0], [1, 1]]))
DYNAMICS = Dynamics(*np.float32([[KEEP] * 2, [0, 0], [STEP] * 2]))


def log_likelihood(state, owner, y):
    return jax.scipy.stats.norm.logpdf(y, state + jnp.array(BIASES)[owner], NOISE).sum()


def kalman(bias):
    mean, variance, log_evidence = np.zeros(2), 1.0, 0.0
    for index, y in enumerate(Y):
        if index:
            mean, variance = KEEP * mean, KEEP**2 * variance + STEP**2
        total = variance + NOISE**2
        log_evidence += stats.norm.logpdf(y, mean + bias, np.sqrt(total)).sum()
        mean, variance = mean + variance / total * (y - bias - mean), variance * NOISE**2 / total
    return log_evidence, mean, variance


EXACT = [kalman(bias) for bias in BIASES]
POSTERIOR = special.softmax([exact[0] for exact in EXACT])


def run(seed, dynamics=DYNAMICS, count_twice=False, **options):
    own = Filter(log_likelihood, 2, 3, 1200, jax.random.key(seed), **options)
    total = np.zeros(3)
    for y in Y:
        seen = own.advance(INITIAL, dynamics, y, total)
        total = total + seen.log_evidence + (np.log(seen.particles) if count_twice else 0)
    states, weights = weighted(own.particles, 0)
    mean = weights @ states
    return np.r_[total[0], special.softmax(total)[0], mean, weights @ (states[:, 0] - mean[0]) ** 2], seen


def z_scores(**options):
    runs = np.array([run(seed, **options)[0] for seed in range(24)])
    exact = np.r_[EXACT[0][0], POSTERIOR[0], EXACT[0][1], EXACT[0][2]]
    assert runs[:, 0].std() < 0.3, "too noisy for agreement to mean anything"
    return np.abs(runs.mean(0) - exact) / stats.sem(runs)


@pytest.mark.parametrize(
    "options", [{"sharing": "fixed"}, {"sharing": "joint"}, {"sharing": "pruned"}, {"tempered": True}]
)
def test_evidence_identity_and_moments_match_the_kalman_filter(options):
    assert 0.1 < POSTERIOR[0] < 0.9
    assert z_scores(**options).max() < 4


def test_a_wrong_transition_fails_that_test():
    assert z_scores(dynamics=DYNAMICS._replace(sd=1.3 * DYNAMICS.sd)).max() > 8


def test_summing_shared_weights_as_in_equation_17_gives_the_wrong_posterior():
    wrong = [run(seed, count_twice=True, sharing="joint")[0][1] for seed in range(8)]
    assert abs(np.mean(wrong) - POSTERIOR[0]) > 0.1


def test_pruning_shrinks_the_work():
    joint, pruned = (run(0, sharing=sharing)[1].particles for sharing in ("joint", "pruned"))
    assert joint.sum() == 3600
    assert (pruned.max(), pruned.min()) == (1200, 100)


@given(st.lists(st.floats(-50, 0), min_size=1, max_size=12).map(np.array))
def test_shares_follow_the_posterior(log_posterior):
    joint, pruned = share_blocks(log_posterior, "joint"), share_blocks(log_posterior, "pruned")
    assert joint.sum() == BLOCKS * len(joint)
    assert np.abs(joint - 1 - (BLOCKS - 1) * len(joint) * special.softmax(log_posterior)).max() <= 1
    assert pruned[log_posterior.argmax()] == BLOCKS and pruned.min() >= 1


@given(st.integers(0, 1000))
def test_resampling_gives_each_particle_its_share_within_its_own_hypothesis(seed):
    before, after = np.array([0, 0, 0, 1, 2, 2]), np.array([0, 1, 1, 2])
    weights = np.random.default_rng(seed).random((6, 10)) ** 6
    weights /= np.bincount(before, weights.sum(1))[before, None]
    old = Particles(np.arange(60.0).reshape(6, 10, 1), np.log(weights), before)
    chosen = np.asarray(resample(jax.random.key(seed), 1, old, after).states[..., 0], int)
    assert (before[chosen // 10] == after[:, None]).all()
    due = weights * 10 * np.bincount(after)[before, None]
    assert np.abs(np.bincount(chosen.ravel(), minlength=60) - due.ravel()).max() < 1.001


def linear_gaussian(y):
    state = None
    for index in range(len(y)):
        prior = Normal(jnp.zeros(2), 1) if state is None else Normal(KEEP * state, STEP)
        state = numpyro.sample(f"x{index}", prior.to_event())
        numpyro.factor(f"y{index}", log_likelihood(state, 0, y[index]))


def test_bridge_sampling_finds_the_exact_evidence():
    chains = run_nuts(linear_gaussian, Y, seed=0, warmup=300, draws=1000)
    assert abs(bridge_log_evidence(linear_gaussian, Y, chains, 0) - EXACT[0][0]) < 0.05
    wrong = chains._replace(draws={name: 1.3 * draws for name, draws in chains.draws.items()})
    assert abs(bridge_log_evidence(linear_gaussian, Y, wrong, 0) - EXACT[0][0]) > 0.2


# A small generative version of the recogniser: a shift turns a jet's phases, under von Mises-Fisher noise.
WAVES = np.stack([np.cos(np.arange(8) * np.pi / 8), np.sin(np.arange(8) * np.pi / 8)], -1) * np.pi / 4
START = Dynamics(*np.float32([[0, 0, 0], [0, 0, np.log(60)], [1.5, 1.5, 0.5]]))
WALK = Dynamics(*np.float32([[1, 1, 1], [0, 0, 0], [1, 1, 0.2]]))


def jet(state):
    return jnp.concatenate([jnp.cos(WAVES @ state[:2]), jnp.sin(WAVES @ state[:2])]) / np.sqrt(8)


def jet_likelihood(state, owner, data):
    observed, power = data
    return power * von_mises_fisher.log_density(jet(state) @ observed, jnp.exp(state[2]), 16)


def calibration_p_value(power):
    rng, ranks = np.random.default_rng(0), []
    for trial in range(200):
        own, state = Filter(jet_likelihood, 3, 1, 200, jax.random.key(trial), tempered=True), np.zeros(3)
        for dynamics in (START, WALK):
            state = rng.normal(dynamics.mean(state), dynamics.sd)
            observed = np.float32(von_mises_fisher.sample(np.asarray(jet(state)), np.exp(state[2]), rng))
            own.advance(START, WALK, (observed, np.float32(power)), np.zeros(1))
        ranks.append((draw(own.particles, 0, 9, rng) < state).sum(0))
    return min(stats.chisquare(np.bincount(column, minlength=10)).pvalue for column in np.transpose(ranks))


def test_the_tempered_filter_is_calibrated_and_an_overconfident_one_is_not():
    assert calibration_p_value(power=1) > 0.01 / 3
    assert calibration_p_value(power=3) < 1e-4

"""Filters side by side, with particles shared among them, against exact evidences."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_gaussian import MODEL, STEP, Y, build, exact
from scipy import special, stats

from probface.inference import sharing
from probface.inference.filters import Particles

BIASES = np.array([0.0, 0.7, -1.5], np.float32)  # one for each hypothesis
EXACT = [exact(Y - bias) for bias in BIASES]
POSTERIOR = special.softmax([own[0] for own in EXACT])


def run(seed, how, model=MODEL, count_twice=False):
    plan, bank, counted = sharing.plan(model, 3, 1200, "bootstrap", how), None, np.zeros(3)
    for key, y in zip(jax.random.split(jax.random.key(seed), len(Y)), Y, strict=True):
        bank, figures = sharing.advance(plan, key, bank, y - BIASES[:, None], counted)
        counted = counted + count_twice * np.log(figures.particles)
    states, log_weights = sharing.particles_of(bank, 0)
    mean = np.exp(log_weights) @ states["x"]
    variance = np.exp(log_weights) @ (states["x"][:, 0] - mean[0]) ** 2
    return np.r_[bank.log_evidence[0], special.softmax(bank.log_evidence + counted)[0], mean, variance], figures


def z_scores(*options):
    runs = np.array([run(seed, *options)[0] for seed in range(24)])
    log_evidence, mean, sd = EXACT[0]
    assert runs[:, 0].std() < 0.3, "too noisy for agreement to mean anything"
    return np.abs(runs.mean(0) - np.r_[log_evidence, POSTERIOR[0], mean[-1], sd[-1, 0] ** 2]) / stats.sem(runs)


@pytest.mark.parametrize("how", sharing.SHARING)
def test_evidence_identity_and_moments_are_exact(how):
    assert 0.1 < POSTERIOR[0] < 0.9
    assert z_scores(how).max() < 4


def test_a_wrong_transition_fails_that_test():
    assert z_scores("fixed", build(step=1.3 * STEP)).max() > 8


def test_summing_shared_weights_as_in_equation_17_gives_the_wrong_posterior():
    wrong = [run(seed, "joint", count_twice=True)[0][1] for seed in range(8)]
    assert abs(np.mean(wrong) - POSTERIOR[0]) > 0.1


def test_pruning_shrinks_the_work():
    joint, pruned = (run(0, how)[1].particles for how in ("joint", "pruned"))
    assert joint.sum() == 3600
    assert (pruned.max(), pruned.min()) == (1200, 100)


@given(st.lists(st.floats(-50, 0), min_size=1, max_size=12).map(np.array))
def test_shares_follow_the_posterior(log_posterior):
    joint, pruned = (sharing.share_blocks(log_posterior, how) for how in ("joint", "pruned"))
    assert joint.sum() == sharing.BLOCKS * len(joint)
    assert np.abs(joint - 1 - (sharing.BLOCKS - 1) * len(joint) * special.softmax(log_posterior)).max() <= 1
    assert pruned[log_posterior.argmax()] == sharing.BLOCKS and pruned.min() >= 1


def regrouped(seed, weights, before, after):
    old = Particles({"x": np.arange(60.0).reshape(6, 10)}, np.log(weights))
    return np.asarray(sharing.regroup(jax.random.key(seed), old, before, after).states["x"], int)


@given(st.integers(0, 1000), st.sampled_from([[0, 1, 1, 2], [0, 1, 2, 3]]).map(np.array))
def test_resampling_gives_each_particle_its_share_within_its_own_hypothesis(seed, after):
    before = np.array([0, 0, 0, 1, 2, 2])
    weights = np.random.default_rng(seed).random((6, 10)) ** 6
    weights /= np.bincount(before, weights.sum(1))[before, None]
    chosen = regrouped(seed, weights, before, after)[after < 3]  # the last is padding
    assert (before[chosen // 10] == after[after < 3, None]).all()
    due = weights * 10 * np.bincount(after)[before, None]
    assert np.abs(np.bincount(chosen.ravel(), minlength=60) - due.ravel()).max() < 1.001


def test_even_the_lightest_first_particle_gets_its_chance():
    """An offset that is kept away from 0 would never choose it."""
    weights = np.r_[0.005 / 60, np.full(59, (1 - 0.005 / 60) / 59)].reshape(6, 10)
    owners = np.zeros(6, int)
    assert 3 <= sum(regrouped(seed, weights, owners, owners)[0, 0] == 0 for seed in range(2000)) <= 20

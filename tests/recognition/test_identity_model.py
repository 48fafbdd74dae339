"""The default model against dense Gaussians, and its filter against enumeration."""

from itertools import pairwise, product

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import probface as pf
from probface.inference.filters import run_filter
from probface.inference.state_space import frame_at
from probface.recognition.identity import likelihood, model, partitions
from probface.recognition.identity.people import SLOTS, log_posterior, shortlist, summarise_features
from probface.recognition.identity.simulation import simulate_stay

SIZE = 6
SHARES = np.array([[[0.05, 0.5, 0.45]], [[0.4, 0.4, 0.2]]], np.float32)
VARIANCES = likelihood.Variances(
    np.float32([SIZE]), SHARES, np.zeros((2, 1)), np.log(np.float32([0.6, 0.4])), np.zeros((1, 2)), np.float32([0.6])
)
PRIORS = model.Priors(switch_rate=1.5)
SPACE = model.state_space(PRIORS)
# The model leaves out this constant from each picture's density.
CONSTANT = SIZE / 2 * np.log(SIZE / (2 * np.pi))


def people_of(vectors, poor=0.1):
    poor = np.full((len(vectors), 1), poor, np.float32)
    return summarise_features(VARIANCES, (np.float32(vectors),), poor, np.arange(len(vectors)))


def log_normal(values, covariance):
    """Of independent coordinates; the covariance may have leading axes."""
    covariance = covariance / SIZE
    solved = np.linalg.solve(covariance, np.broadcast_to(values, (*covariance.shape[:-2], *values.shape)))
    return -((values * solved).sum((-2, -1)) + SIZE * np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


def dense_log_likelihoods(stills, frames, clip_covariance, poor=0.1):
    """``[same or stranger, member]``, by conditioning the joint Gaussian of the stills and the frames."""
    count, terms = len(stills), []
    for member, is_same in product(range(count), (1, 0)):
        fits, predictions = [], []
        for is_shared, (setting, person, recording) in product((0, 1), SHARES[:, 0].astype(float)):
            others = [other for other in range(count) if other != member and is_shared]
            known = stills[[*others, member]]
            own = clip_covariance(recording)
            joint = np.full((*own.shape[:-2], *[len(known) + len(frames)] * 2), setting)
            joint[..., : len(known), : len(known)] += (person + recording + poor) * np.eye(len(known))
            joint[..., len(known) :, len(known) :] += person + own
            joint[..., len(others), len(known) :] = joint[..., len(known) :, len(others)] = setting + is_same * person
            prior = joint.reshape(-1, *joint.shape[-2:])[0, : len(known), : len(known)]
            fits.append(log_normal(known, prior) - (log_normal(known[:-1], prior[:-1, :-1]) if others else 0))
            predictions.append(log_normal(np.vstack([known, frames]), joint) - log_normal(known, prior))
        kinds = np.tile(np.exp(VARIANCES.log_kinds), 2) / 2
        weights = 0.9 * special.softmax(np.log(kinds) + fits) + 0.1 * kinds
        terms.append(special.logsumexp(np.stack(predictions, -1), -1, weights))
    return np.reshape(terms, (count, 2, *np.shape(terms[0]))).swapaxes(0, 1)


@given(st.integers(0, 1000))
def test_one_picture_matches_dense_conditioning(seed):
    *stills, face = np.random.default_rng(seed).normal(0.2, SIZE**-0.5, (4, SIZE))
    prior = np.array([0.3, 0.1, 0.2, 0.4])
    same, stranger = dense_log_likelihoods(
        np.array(stills), face[None], lambda recording: np.full((1, 1), recording + 0.3)
    )
    exact = special.log_softmax(np.log(prior) + np.r_[same, special.logsumexp(stranger) - np.log(3)])
    assert_allclose(log_posterior(VARIANCES, people_of(stills), prior, people_of([face], 0.3), 0), exact, atol=1e-3)


def test_noise_that_a_setting_has_in_common_makes_poor_strangers_alike():
    setting, person, _ = SHARES[1, 0]
    common = likelihood.LASTING * 0.5 * 0.3
    variances = VARIANCES._replace(shares=SHARES[1:], common=np.float32([[0.5]]), log_kinds=np.zeros(1))
    logs = log_posterior(variances, people_of(STILLS[:1], 0.7), np.array([0.5, 0.5]), people_of(STILLS[1:], 0.3), 0)
    pairs = [np.array([[1.7, shared], [shared, 1.3]]) for shared in (setting + common + person, setting + common)]
    assert_allclose(logs[0] - logs[1], log_normal(STILLS, pairs[0]) - log_normal(STILLS, pairs[1]), atol=1e-3)


def as_data(stills, frames, poor, prior, may_change=1.0):
    slots, _ = shortlist(people_of(stills), prior, None)
    befores = np.float32([frames[0], *frames[:-1]])
    rows = [
        model.Frame((now,), (before,), np.float32([own]), np.float32(0.2), np.float32(may_change), slots, VARIANCES)
        for now, before, own in zip(np.float32(frames), befores, poor, strict=True)
    ]
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def enumerate_clip(stills, frames, poor, prior, chance):
    """The log-evidence and who is in the last frame: every pattern of changes, and a grid over the scales."""
    nodes = np.linspace(-6, 6, 61)
    scales = np.exp(np.log(-np.expm1(-1)) + PRIORS.scale_sd * np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2))
    log_grid = special.log_softmax(-np.add.outer(nodes**2, nodes**2).ravel() / 2)
    keeps = np.exp(-scales / 2 - scales**2 / 4 - scales**3 / 6)
    moving = 0.6 * 0.2 + 0.2 * poor

    def stay(first, end):
        root = np.zeros((len(scales), end - first, end - first))
        root[:, 0, 0] = np.sqrt(moving[first])
        for row, frame in enumerate(range(first + 1, end), 1):
            root[:, row] = keeps[:, frame - 1, None] * root[:, row - 1]
            root[:, row, row] = np.sqrt(scales[:, frame - 1] * moving[frame] + model.GRAIN)
        lasting = 0.8 * poor[first:end].min() - 0.6 * 0.2
        same, stranger = dense_log_likelihoods(stills, frames[first:end], lambda own: own + lasting + root @ root.mT)
        return np.log(prior)[:, None] + np.vstack([same, special.logsumexp(stranger, 0) - np.log(len(stills))])

    totals = []
    for changes in product((0, 1), repeat=2):
        edges = [0, *(1 + np.flatnonzero(changes)), 3]
        *earlier, last = (stay(*pair) for pair in pairwise(edges))
        rest = sum(special.logsumexp(own, 0) for own in earlier) + stats.bernoulli.logpmf(changes, chance).sum()
        totals.append(special.logsumexp(last + rest + log_grid, 1))
    totals = special.logsumexp(totals, 0)
    return special.logsumexp(totals) - 3 * CONSTANT, special.softmax(totals)


RNG = np.random.default_rng(3)
STILLS = RNG.normal(0.1, SIZE**-0.5, (2, SIZE))
FRAMES = 0.5 * STILLS[[0, 0, 1]] + 0.4 * STILLS[[1, 1, 0]] + RNG.normal(0, 0.2, (3, SIZE))
POOR, PRIOR = np.array([0.4, 0.1, 0.2]), np.array([0.4, 0.15, 0.45])


def filter_gap(method, space=SPACE):
    data = as_data(STILLS, FRAMES, POOR, PRIOR)
    log_evidence, who = enumerate_clip(STILLS, FRAMES, POOR, PRIOR, -np.expm1(-0.2 * PRIORS.switch_rate))
    assert who.min() > 0.05, "every answer must be in play"

    @jax.jit
    def run(key, data):
        history, info = run_filter(pf.particle_filter(space, 300, method), key, data)
        states, log_weights = frame_at(history, -1)
        given = jax.nn.softmax(jax.vmap(model.log_joint, (0, None))(states, frame_at(data, -1)), axis=(1, 2))
        by_slot = jax.numpy.tensordot(jax.numpy.exp(log_weights), given, 1)
        return jax.numpy.r_[info.log_evidence.sum(), by_slot[0, :2], by_slot[1].sum()]

    runs = np.array([run(key, data) for key in jax.random.split(jax.random.key(0), 30)])
    assert stats.sem(runs).max() < 0.03, "too noisy for agreement to mean anything"
    return np.abs((runs.mean(0) - np.r_[log_evidence, who]) / stats.sem(runs)).max()


@pytest.mark.parametrize("method", ["bootstrap", "guided", "tempered", "mcmc"])
def test_the_filter_matches_enumeration(method):
    assert filter_gap(method) < 4


def test_a_wrong_rate_of_change_fails_that_test():
    assert filter_gap("guided", model.state_space(PRIORS._replace(switch_rate=0.7))) > 8


def test_nuts_finds_the_same_evidence_for_one_person_throughout():
    run = pf.mcmc(SPACE, as_data(STILLS, FRAMES, POOR, PRIOR, may_change=0))
    assert_allclose(run.log_evidence, enumerate_clip(STILLS, FRAMES, POOR, PRIOR, 0)[0], atol=0.05)


def test_simulated_frames_have_the_models_moments():
    frame = frame_at(as_data(STILLS[:1], FRAMES, POOR, np.array([1.0, 0])), 1)
    rng = np.random.default_rng(0)
    clips = np.array([simulate_stay(frame, np.array([0, 0.5]), np.full((2, 1), 0.1), rng)[0] for _ in range(1500)])
    setting, person, recording = SHARES[:, 0].T
    gain = (setting + person) / 1.1
    kinds = np.exp(VARIANCES.log_kinds)
    assert_allclose(clips[:, 0].mean(0), kinds @ gain * STILLS[0], atol=0.04)
    spread = kinds @ ((setting + person) * (1 - gain) + recording + 0.1)
    assert_allclose(
        clips[:, 0].var(0).sum(), spread + np.cov(gain, aweights=kinds, ddof=0) * STILLS[0] @ STILLS[0], rtol=0.06
    )
    assert_allclose((np.diff(clips, axis=1) ** 2).sum(-1).mean(), 0.25 * frame.moving[0] + 0.1, rtol=0.06)


def test_repeated_stills_count_once_and_different_ones_more():
    def variance(vectors):
        summary = summarise_features(
            VARIANCES, (np.float32(vectors),), np.zeros((len(vectors), 1)), np.zeros(len(vectors), int)
        )
        return summary.members.noise.variance(VARIANCES)[0, :, 0]

    assert_allclose(variance(STILLS[[0] * 5]), variance(STILLS[:1]), atol=1e-5)
    assert_allclose(variance(np.eye(SIZE)[:4]), variance(STILLS[:1]) / 4, atol=1e-5)


@given(st.integers(SLOTS + 1, 10_000))
def test_a_shortlist_keeps_the_best_apart_and_all_the_prior_mass(count):
    rng = np.random.default_rng(count)
    prior, merit = rng.dirichlet(np.ones(count + 1)), rng.random(count)
    slots, slot_of = shortlist(people_of(rng.normal(size=(count, SIZE))), prior, merit)
    assert_allclose(np.exp(slots.log_prior).sum(1), [1 - prior[-1], prior[-1]], rtol=1e-4)
    assert np.bincount(slot_of)[slot_of[np.argsort(-merit)[:16]]].tolist() == [1] * 16
    assert np.bincount(slot_of, minlength=SLOTS).min() > 0


def test_partitions_match_enumeration():
    """With no share for the setting, the faces of different people are independent, and the joint is a product."""
    variances = VARIANCES._replace(
        shares=np.float32([[[1e-9, 0.6, 0.4]]]), common=np.zeros((1, 1)), log_kinds=np.zeros(1, np.float32)
    )
    vectors = np.eye(SIZE)[:3] * 0.8 + np.eye(SIZE)[[3, 3, 4]] * 0.7
    scores = {}
    for labels in [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, 2)]:
        sizes, alphas = np.bincount(labels), partitions.CONCENTRATIONS
        prior = (alphas ** len(sizes) / (alphas * (alphas + 1) * (alphas + 2))).sum() * special.factorial(
            sizes - 1
        ).prod()
        scores[labels] = np.log(prior) + log_normal(vectors, 0.6 * np.equal.outer(labels, labels) + 0.4 * np.eye(3))
    exact = np.tensordot(special.softmax(list(scores.values())), [np.equal.outer(own, own) for own in scores], 1)
    products = np.pad(vectors @ vectors.T, (0, 1))[..., None]
    near = np.resize(partitions.neighbours(products[:3, :3, 0], np.random.default_rng(0)), (4, 64))
    faces = partitions.Faces(products, np.zeros((4, 1)), np.array([[1.0], [1], [1], [0]]), near)
    draws = np.asarray(partitions.sample_partitions(jax.random.key(0), variances, faces, 3, 40_000))[:, :3]
    assert exact[0, 1] > exact[0, 2] + 0.04
    assert_allclose((draws[:, :, None] == draws[:, None]).mean(0), exact, atol=0.015)

"""Fitting the identity model's own variances, so that its answers on held-out people come out calibrated."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from probface.inference.runtime import compiled
from probface.inference.state_space import frame_at
from probface.recognition.identity.likelihood import Members, Noise, Probe, Variances, log_likelihoods
from probface.recognition.identity.recogniser import Vectors
from probface.training.recipes import Recipe

GALLERY_SIZES = (1, 1, 3, 10, 20)
# A gallery's stills of each person, at most. Only with several do trials tell a person from a recording.
STILLS = (1, 1, 3, 8)
TRIALS_PER_PERSON = 48
# How often a trial's gallery and face are all poor in one way, and how often only the face is.
ALL_POOR, FACE_POOR = 0.25, 0.1
# How often a studio's clear gallery is an older one, without the first and the last block. The jets must hold alone.
OLDER = 0.3
# The kinds of setting that the fit starts from, two each of the web, a room and a studio: their shares in a network's
# features and in the look. Jets start from a third of a network's.
FIRST_SETTINGS, FIRST_LOOKS = (0.01, 0.1, 0.12, 0.25, 0.1, 0.35), (0.02, 0.05, 0.55, 0.55, 0.9, 0.9)
FIRST_QUALITY = (0.5, 0.8, 1.5, 1.0, 0.3, 1.5, 1.0, -1.8)
BATCH, EPOCHS, RATE = 256, 24, 0.04


class Trials(NamedTuple):
    """One face against a small gallery. Only a few members are kept: the best matches, and the face's own person."""

    with_face: Float[np.ndarray, "trials kept blocks"]  # products, with a member as the mean of their unit vectors
    with_self: Float[np.ndarray, "trials kept blocks"]
    with_others: Float[np.ndarray, "trials kept blocks"]  # with the rest of the gallery, summed
    all_with_face: Float[np.ndarray, "trials blocks"]
    all_with_all: Float[np.ndarray, "trials blocks"]
    quality: Float[np.ndarray, "trials kept+1 covariates"]  # the face's last
    stands_for: Float[np.ndarray, "trials kept"]  # how many members
    stills: Int[np.ndarray, " trials"]  # of each member
    is_member: Int[np.ndarray, " trials"]  # then the face's person is the first
    is_older: Int[np.ndarray, " trials"]


KEPT = 4
_ADAM = optax.scale_by_adam(b2=0.99)


def draw_trials(
    vectors: Vectors,
    quality: np.ndarray,
    people: np.ndarray,
    sessions: np.ndarray,
    conditions: np.ndarray,
    is_studio: bool,
    rng: np.random.Generator,
) -> Trials:
    """From one data set's pictures, in which condition 0 is a clear picture."""
    cosines = np.stack([block @ block.T for block in vectors], -1)
    kinds = np.unique(conditions)
    pictures = [
        {who: np.flatnonzero((people == who) & (conditions == kind)) for who in np.unique(people[conditions == kind])}
        for kind in kinds
    ]
    clear, rows = pictures[0], []
    for _ in range(TRIALS_PER_PERSON * max(len(clear), 25)):
        chance, poor = rng.random(), pictures[rng.integers(min(1, len(kinds) - 1), len(kinds))]
        enrolled = poor if chance < ALL_POOR else clear
        shown = poor if chance < ALL_POOR + FACE_POOR else clear
        is_older = is_studio and enrolled is clear and rng.random() < OLDER
        who, is_member = rng.choice(list(shown)), int(rng.integers(2))
        face = rng.choice(shown[who])
        own = np.array([one for one in enrolled.get(who, ()) if sessions[one] != sessions[face]])
        candidates = rng.permutation(list(enrolled))[: max(GALLERY_SIZES) + 1]
        others = [enrolled[other] for other in candidates if other != who]
        if len(own) and others:
            members = [*[own] * is_member, *others][: rng.choice(GALLERY_SIZES)]
            stills = 1 if is_older else min(rng.choice(STILLS), len(own))
            gallery = np.array([np.resize(rng.permutation(member), stills) for member in members])
            rows.append((*_trial(cosines, quality, gallery, int(face), is_member), is_older))
    return Trials(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))


def _trial(
    cosines: np.ndarray, quality: np.ndarray, gallery: Int[np.ndarray, "members stills"], face: int, is_member: int
) -> tuple[np.ndarray | int, ...]:
    size, stills = gallery.shape
    with_face = cosines[face, gallery].mean(1)
    products = cosines[gallery[..., None, None], gallery].mean((1, 3))
    order = np.argsort(-with_face.sum(-1) - 9 * is_member * (np.arange(size) == 0))
    kept = np.resize(order, KEPT)
    stands_for = 1.0 * (np.arange(KEPT) < size)
    if size > KEPT:
        kept[-1], stands_for[-1] = order[(KEPT - 1 + size) // 2], size - KEPT + 1
    with_self = products[kept, kept]
    by_member = with_face[kept], with_self, products[kept].sum(1) - with_self
    covariates = np.vstack([quality[gallery[kept]].mean(1), quality[face]])
    return *by_member, with_face.sum(0), products.sum((0, 1)), covariates, stands_for, stills, is_member


def trial_log_probability(variances: Variances, trial: Trials) -> Float[Array, ""]:
    """Of the true answer. The rest of the gallery is taken to be as poor as each member."""
    blocks = jnp.arange(len(variances.dof))
    has_block = 1 - trial.is_older * ((blocks == 0) | (blocks == blocks[-1]))
    poor = variances.poor(trial.quality[:-1] * (1 - trial.is_older))
    face_poor = variances.poor(trial.quality[-1])
    squared, yy = (1 + poor) * has_block, 1 + face_poor
    xx = squared * trial.with_self
    others = jnp.ones_like(xx) * has_block * (trial.stands_for.sum() - 1)
    count = others.clip(1)
    noise = Noise(poor, squared - xx, jnp.ones_like(xx) * has_block / trial.stills)
    rest = trial.all_with_all - 2 * trial.with_others - trial.with_self
    members = Members(noise, others, xx, squared * trial.with_others / count, squared * rest / count**2)
    lengths = has_block * jnp.sqrt((1 + poor) * yy)
    yp = lengths * (trial.all_with_face - trial.with_face) / count
    probe = Probe(variances.shares[..., 2] + face_poor, face_poor, yy, lengths * trial.with_face, yp)
    joint = log_likelihoods(variances, members, probe) + jnp.log(trial.stands_for + 1e-20)
    return jnp.where(trial.is_member, joint[0, 0], logsumexp(joint[1])) - logsumexp(joint)


def _constrained(free: Variances) -> Variances:
    # The last block is the look. It gets no share for the person, so that a backdrop never names anyone.
    shares, log_kinds = jax.nn.softmax(free.shares.at[:, -1, 1].set(-30)), jax.nn.log_softmax(free.log_kinds)
    return Variances(jnp.exp(free.dof), shares, jax.nn.sigmoid(free.common), log_kinds, free.quality, free.moving)


def _first_guess(trials: Trials) -> Variances:
    """Moments of the clear pairs, in the free parameters."""
    alone = (trials.stands_for.sum(1) == 1) & (trials.stills == 1)
    same, different = (trials.with_face[alone & (trials.is_member == kind), 0] for kind in (1, 0))
    person = np.clip(np.median(same, 0) - np.median(different, 0).clip(0), 0.05, 0.97)
    dof = np.clip(0.5 / (different.var(0) + 1e-6), 10, 500)
    settings = np.array(FIRST_SETTINGS)[:, None] * np.ones_like(person)
    settings[:, 1] /= 3
    settings[:, -1], person[-1] = FIRST_LOOKS, 0.01
    shares = np.stack([settings, (1 - settings) * person, (1 - settings) * (1 - person)], -1)
    quality = np.tile(FIRST_QUALITY, (len(dof), 1))
    quality[-1] = np.eye(quality.shape[1])[-1] * -5
    log_kinds = np.zeros(len(settings))
    return Variances(np.log(dof), np.log(shares), 4 * settings - 1.5, log_kinds, quality, np.full(len(dof), 0.5))


def _loss(free: Variances, start: Variances, trials: Trials, ridge: float) -> Array:
    log_probabilities = jax.vmap(trial_log_probability, (None, 0))(_constrained(free), trials)
    moved = ravel_pytree(free)[0] - ravel_pytree(start)[0]
    return ridge * moved @ moved - log_probabilities.mean()


@compiled()
def _step(
    free: Variances, moments: optax.OptState, rate: float, start: Variances, trials: Trials, ridge: float
) -> tuple[Variances, optax.OptState]:
    updates, moments = _ADAM.update(jax.grad(_loss)(free, start, trials, ridge), moments)
    return jax.tree.map(lambda value, update: value - rate * update, free, updates), moments


def fit_variances(sets: Sequence[Trials], recipe: Recipe, rng: np.random.Generator) -> Variances:
    """Minimise the trials' log-loss. A ridge keeps small data from endless certainty."""
    trials = Trials(*map(np.concatenate, zip(*sets, strict=True)))
    count = len(trials.is_member)
    free = start = jax.tree.map(np.float32, _first_guess(trials))
    moments = _ADAM.init(start)
    for rate in np.linspace(RATE, 0, EPOCHS * count // BATCH):
        batch = frame_at(trials, rng.integers(count, size=BATCH))
        free, moments = _step(free, moments, rate, start, batch, recipe["variance_ridge"] / count)
    return jax.device_get(_constrained(free))

"""Fitting the identity model's own variances, so that its answers on held-out people come out calibrated."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from probface.inference.runtime import compiled
from probface.recognition.identity.likelihood import Members, Noise, Probe, Variances, log_likelihoods
from probface.recognition.identity.recogniser import Vectors
from probface.training.recipes import Recipe

GALLERY_SIZES = (1, 1, 3, 10, 20)
TRIALS_PER_PERSON = 24
# How often a trial's gallery and face are all poor in one way, and how often only the face is.
ALL_POOR, FACE_POOR = 0.35, 0.1
# How often the gallery is an older one, without the first and the last block. The jets must hold on their own.
OLDER = 0.25
# The settings' shares that the fit starts from: the web, a room, a studio, and blur or cover in every picture.
FIRST_SETTINGS, FIRST_LOOKS = (0.02, 0.1, 0.2, 0.5), (0.05, 0.5, 0.85, 0.85)


class Trials(NamedTuple):
    """One face against a small gallery. Only a few members are kept: the best matches, and the face's own person."""

    with_face: Float[np.ndarray, "trials kept blocks"]  # cosines
    with_others: Float[np.ndarray, "trials kept blocks"]  # each member's cosines with the rest of the gallery, summed
    all_with_face: Float[np.ndarray, "trials blocks"]
    all_with_all: Float[np.ndarray, "trials blocks"]
    quality: Float[np.ndarray, "trials kept+1 covariates"]  # the face's last
    stands_for: Float[np.ndarray, "trials kept"]  # how many members
    is_member: Int[np.ndarray, " trials"]  # then the face's person is the first
    is_older: Int[np.ndarray, " trials"]
    weight: Float[np.ndarray, " trials"]


KEPT = 4


def draw_trials(
    vectors: Vectors,
    quality: np.ndarray,
    people: np.ndarray,
    sessions: np.ndarray,
    conditions: np.ndarray,
    rng: np.random.Generator,
) -> Trials:
    """From one data set's pictures, in which condition 0 is the picture as it was taken."""
    cosines = np.stack([block @ block.T for block in vectors], -1)
    kinds = np.unique(conditions)
    pictures = {
        kind: {
            who: np.flatnonzero((people == who) & (conditions == kind)) for who in np.unique(people[conditions == kind])
        }
        for kind in kinds
    }
    rows = []
    for _ in range(TRIALS_PER_PERSON * max(len(pictures[0]), 25)):
        chance, poor = rng.random(), rng.choice(kinds[1:] if len(kinds) > 1 else kinds)
        enrolled, shown = (
            pictures[poor if chance < ALL_POOR else 0],
            pictures[poor if chance < ALL_POOR + FACE_POOR else 0],
        )
        who, is_member = rng.choice(list(shown)), int(rng.integers(2))
        face = rng.choice(shown[who])
        own = enrolled[who][sessions[enrolled[who]] != sessions[face]]
        others = [
            rng.choice(enrolled[other])
            for other in rng.permutation(list(enrolled))[: max(GALLERY_SIZES) + 1]
            if other != who
        ]
        if len(own) and others:
            gallery = [*[rng.choice(own)] * is_member, *others][: rng.choice(GALLERY_SIZES)]
            rows.append((*_trial(cosines, quality, np.array(gallery), int(face), is_member), rng.random() < OLDER))
    columns = [np.array(column, np.float32) for column in zip(*rows, strict=True)]
    # A data set counts by the root of its size, since its people share one kind of picture.
    columns.append(np.full(len(rows), len(pictures[0]) ** 0.5 / len(rows), np.float32))
    return Trials(*columns)


def _trial(
    cosines: np.ndarray, quality: np.ndarray, gallery: np.ndarray, face: int, is_member: int
) -> tuple[np.ndarray | int, ...]:
    merit = cosines[face, gallery].sum(-1) + 9 * is_member * (np.arange(len(gallery)) == 0)
    order = gallery[np.argsort(-merit)]
    kept = np.resize(order, KEPT)
    stands_for = 1.0 * (np.arange(KEPT) < len(gallery))
    if len(gallery) > KEPT:
        kept[-1], stands_for[-1] = order[(KEPT - 1 + len(order)) // 2], len(order) - KEPT + 1
    with_others = cosines[np.ix_(kept, gallery)].sum(1) - 1
    sums = cosines[face, gallery].sum(0), cosines[np.ix_(gallery, gallery)].sum((0, 1))
    return cosines[face, kept], with_others, *sums, quality[[*kept, face]], stands_for, is_member


def trial_log_probability(variances: Variances, trial: Trials) -> Float[Array, ""]:
    """Of the true answer. The rest of the gallery is taken to be as poor as each member."""
    blocks = jnp.arange(len(variances.dof))
    has_block = 1 - trial.is_older * ((blocks == 0) | (blocks == blocks[-1]))
    poor = variances.poor(trial.quality[:-1] * (1 - trial.is_older))
    face_poor = variances.poor(trial.quality[-1])
    xx, yy = (1 + poor) * has_block, 1 + face_poor
    others = jnp.ones_like(xx) * has_block * (trial.stands_for.sum() - 1)
    count = others.clip(1)
    noise = Noise(poor, jnp.zeros_like(xx), jnp.ones_like(xx) * has_block)
    rest = trial.all_with_all - 2 * trial.with_others - 1
    members = Members(noise, others, xx, xx * trial.with_others / count, xx * rest / count**2)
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
    alone = trials.stands_for.sum(1) == 1
    same, different = (trials.with_face[alone & (trials.is_member == kind), 0] for kind in (1, 0))
    person = np.clip(np.median(same, 0) - np.median(different, 0).clip(0), 0.05, 0.97)
    dof = np.clip(0.5 / (different.var(0) + 1e-6), 10, 200)
    settings = np.array(FIRST_SETTINGS)[:, None] * np.ones_like(person)
    settings[:, -1], person[-1] = FIRST_LOOKS, 0.01
    shares = np.stack([settings, (1 - settings) * person, (1 - settings) * (1 - person)], -1)
    quality = np.tile([*[0.5] * trials.quality.shape[-1], -3], (len(dof), 1))
    quality[-1] = np.eye(quality.shape[1])[-1] * -5
    return Variances(
        np.log(dof), np.log(shares), 4 * settings - 2, np.log([0.5, 0.2, 0.2, 0.1]), quality, np.full(len(dof), 0.5)
    )


@compiled()
@jax.value_and_grad
def _loss(free: Variances, start: Variances, trials: Trials, ridge: float) -> Array:
    log_probabilities = jax.vmap(trial_log_probability, (None, 0))(_constrained(free), trials)
    moved = ravel_pytree(free)[0] - ravel_pytree(start)[0]
    return (ridge * moved @ moved - trials.weight @ log_probabilities) / trials.weight.sum()


def fit_variances(sets: Sequence[Trials], recipe: Recipe) -> Variances:
    """Minimise the trials' log-loss. A ridge keeps small data from endless certainty."""
    from scipy.optimize import minimize

    trials = Trials(*map(np.concatenate, zip(*sets, strict=True)))
    start = jax.tree.map(np.float32, _first_guess(trials))
    first, unravel = ravel_pytree(start)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _loss(unravel(jnp.float32(vector)), start, trials, recipe["variance_ridge"])
        return float(value), np.asarray(ravel_pytree(gradient)[0], float)

    best = minimize(
        objective, np.asarray(first, float), jac=True, method="L-BFGS-B", options={"maxiter": 70, "maxcor": 40}
    )
    return jax.device_get(_constrained(unravel(jnp.float32(best.x))))

"""Sets of pictures, summed up person by person, and the few of them that one face is compared with."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probface.inference.arrays import Numbers
from probface.inference.runtime import compiled
from probface.inference.state_space import frame_at
from probface.recognition.features import Stills, join
from probface.recognition.identity.likelihood import Members, Noise, Probe, Variances, log_likelihoods
from probface.recognition.identity.recogniser import Recogniser, Vectors

# One compiled shape serves every gallery: so many slots, of which so many go to the best matches themselves.
SLOTS, BEST = 24, 16


class People(NamedTuple):
    means: Vectors  # each (people, size)
    totals: Vectors  # the means' sum
    members: Members


class Shortlist(NamedTuple):
    """The people in the slots, with the prior mass of those whom each stands for, and of strangers beside those."""

    means: tuple[Float[Numbers, "slots size"], ...]
    totals: tuple[Float[Numbers, " size"], ...]
    members: Members
    log_prior: Float[Numbers, "2 slots"]

    def log_likelihoods(
        self, variances: Variances, mean: Sequence[Numbers], variance: Array, poor: Array
    ) -> Float[Array, "2 slots"]:
        """Of a face with this mean, and this variance about its person."""
        yy = jnp.stack([y @ y for y in mean], -1)
        yx = jnp.stack([y @ x.T for x, y in zip(self.means, mean, strict=True)], -1)
        with_total = jnp.stack([total @ y for total, y in zip(self.totals, mean, strict=True)], -1)
        yp = (with_total - yx) / jnp.maximum(self.members.others, 1)
        return log_likelihoods(variances, self.members, Probe(variance, poor, yy, yx, yp))


def summarise(recogniser: Recogniser, people: Sequence[Stills]) -> People:
    owners = np.repeat(np.arange(len(people)), [len(stills.jets) for stills in people])
    return summarise_features(recogniser.variances, *recogniser.features(join(people)), owners)


def summarise_features(variances: Variances, vectors: Vectors, poor: np.ndarray, owners: np.ndarray) -> People:
    """``owners`` numbers each picture's person, from 0 and without gaps. Clearer pictures weigh more."""
    from scipy.sparse import csr_array

    lengths = np.stack([np.einsum("ij,ij->i", block, block) for block in vectors], -1)
    weights = (lengths > 0) / (variances.shares[..., 2].min(0) + poor)
    by_person = csr_array((np.ones(len(owners), np.float32), (owners, np.arange(len(owners)))))
    weights = (weights / np.maximum(by_person @ weights, 1e-30)[owners]).astype(np.float32)
    means = tuple(by_person @ (block * own[:, None]) for block, own in zip(vectors, weights.T, strict=True))
    totals = tuple(block.sum(0) for block in means)

    xx = np.stack([np.einsum("ij,ij->i", block, block) for block in means], -1)
    with_total = np.stack([block @ total for block, total in zip(means, totals, strict=True)], -1)
    noise = Noise(by_person @ (weights * poor), by_person @ (weights * lengths) - xx, by_person @ weights**2)
    return People(means, totals, as_members(noise, xx, with_total))


def as_members(noise: Noise, xx: Numbers, with_total: Numbers) -> Members:
    """From each mean's inner products with itself and with the sum of all."""
    present = noise.lumpiness > 0
    others = (present.sum(0) - present).astype(xx.dtype)
    count = others.clip(1)
    return Members(noise, others, xx, (with_total - xx) / count, (with_total.sum(0) - 2 * with_total + xx) / count**2)


def closeness(people: People, vectors: Vectors) -> Float[np.ndarray, " people"]:
    """A cheap guess at who matches: each person's cosine in the first block that they have."""
    cosines, todo = np.zeros(len(people.members.xx)), np.ones(len(people.members.xx), bool)
    for means, squares, vector in zip(people.means, people.members.xx.T, vectors, strict=True):
        own = todo & (squares > 0)
        products = np.einsum("ij,j->i", means if own.all() else means[own], vector)
        cosines[own] = products / np.sqrt(squares[own] * (vector @ vector) + 1e-12)
        todo &= ~own
    return cosines


def shortlist(
    people: People, prior: Float[np.ndarray, " people+1"], merit: Float[np.ndarray, " people"] | None
) -> tuple[Shortlist, Int[np.ndarray, " people"]]:
    """The slots, and which one speaks for each person. ``merit`` ranks the people; a small gallery needs none.

    Below the best, one slot stands for each band of ranks, so nobody's probability is dropped.
    """
    count = len(prior) - 1
    slot_of, chosen = np.arange(count), np.resize(np.arange(count), SLOTS)
    if count > SLOTS and merit is not None:
        order = np.argsort(-merit)
        bands = SLOTS - BEST
        widening = np.geomspace(BEST, count - bands, bands + 1).round().astype(int) + np.arange(bands + 1)
        edges = np.r_[np.arange(BEST), widening]
        slot_of[order] = np.repeat(np.arange(SLOTS), np.diff(edges))
        chosen = order[(edges[:-1] + edges[1:] - 1) // 2]
    masses = [np.bincount(slot_of, weights, SLOTS) for weights in (prior[:-1], np.full(count, prior[-1] / count))]
    means, members = frame_at((people.means, people.members), chosen)
    with np.errstate(divide="ignore"):
        return Shortlist(means, people.totals, members, np.log(masses, dtype=np.float32)), slot_of


def spread_over_people(by_slot: Float[np.ndarray, "2 slots"], prior: np.ndarray, slot_of: np.ndarray) -> np.ndarray:
    """Each person's share of their slot's probability, and last the strangers'."""
    masses = np.bincount(slot_of, prior[:-1], SLOTS)
    return np.append(by_slot[0, slot_of] * prior[:-1] / np.maximum(masses[slot_of], 1e-300), by_slot[1].sum())


@compiled()
def _score(variances: Variances, slots: Shortlist, mean: Vectors, noise: Noise) -> Float[Array, "2 slots"]:
    return slots.log_prior + slots.log_likelihoods(variances, mean, noise.variance(variances), noise.poor)


def log_posterior(
    variances: Variances, people: People, prior: np.ndarray, faces: People, index: int
) -> Float[np.ndarray, " people+1"]:
    """Who one of ``faces`` is, with the stranger last. For a single picture this is the filter's answer, exactly."""
    mean, noise = frame_at((faces.means, faces.members.noise), index)
    merit = np.where(prior[:-1] > 0, closeness(people, mean), -2) if len(prior) > SLOTS + 1 else None
    slots, slot_of = shortlist(people, prior, merit)
    joint = np.asarray(_score(variances, slots, mean, noise), float)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.where(prior[:-1] > 0, np.log(prior[:-1]) - slots.log_prior[0, slot_of], -np.inf)
    logs = np.append(joint[0, slot_of] + shares, np.logaddexp.reduce(joint[1]))
    return logs - np.logaddexp.reduce(logs)


def log_bayes_factor(recogniser: Recogniser, one: Stills, other: Stills) -> float:
    """For one person against two. Either side may be the gallery, so it is the mean of both ways round."""
    sides, even = [summarise(recogniser, [stills]) for stills in (one, other)], np.array([0.5, 0.5])
    logs = [log_posterior(recogniser.variances, known, even, face, 0) for known, face in (sides, sides[::-1])]
    return float(np.mean([same - different for same, different in logs]))

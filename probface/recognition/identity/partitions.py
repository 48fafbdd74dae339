"""Gibbs sampling over the ways to sort faces into people, under a Chinese restaurant prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from probface.inference.runtime import compiled
from probface.inference.state_space import frame_at
from probface.recognition.identity.likelihood import Members, Noise, Probe, Variances, log_likelihoods

# The prior's concentration is unknown too, and equally likely to be any of these.
CONCENTRATIONS = np.geomspace(0.1, 1e6, 57)
# A face is compared with the people of its nearest faces, and of a few others who stand for the rest.
NEAR, FAR = 48, 16


class Faces(NamedTuple):
    """Padding has no weight."""

    products: Float[Array, "faces faces blocks"]
    poor: Float[Array, "faces blocks"]
    weights: Float[Array, "faces blocks"]
    neighbours: Int[Array, "faces near+far"]


class Sums(NamedTuple):
    """Over each person's faces; all but the size are weighted."""

    size: Float[Array, "people blocks"]
    mass: Float[Array, "people blocks"]
    weight: Float[Array, "people blocks"]
    poor: Float[Array, "people blocks"]
    own_squares: Float[Array, "people blocks"]
    with_all: Float[Array, "people blocks"]  # the product with the weighted sum of all faces


class Partition(NamedTuple):
    labels: Int[Array, " faces"]
    squares: Float[Array, "people blocks"]  # the squared length of each person's weighted sum
    sums: Sums


def neighbours(products: Float[np.ndarray, "faces faces"], rng: np.random.Generator) -> np.ndarray:
    count = len(products)
    lengths = np.sqrt(np.diag(products)) + 1e-9
    nearest = [np.argpartition(-row / lengths, min(NEAR, count) - 1)[np.arange(NEAR) % count] for row in products]
    return np.hstack([nearest, rng.integers(count, size=(count, FAR))])


@compiled("sweeps")
def sample_partitions(
    key: PRNGKeyArray, variances: Variances, faces: Faces, count: int, sweeps: int
) -> Int[Array, "sweeps faces"]:
    """From everyone apart. Each face in turn is named as ``identify`` would, with the others' people as the gallery."""
    size, weights = len(faces.weights), faces.weights
    own_squares = jnp.einsum("iib->ib", faces.products)
    with_all = jax.lax.map(lambda row: (row * weights).sum(0), faces.products)
    all_squared, all_weight = (with_all * weights).sum(0), weights.sum(0)
    terms = Sums(1.0 * (weights > 0), *(weights * own for own in (1, weights, faces.poor, own_squares, with_all)))

    def place(key: PRNGKeyArray, index: Array, now: Partition, log_concentration: Array) -> Partition:
        weight, old = weights[index], now.labels[index]
        products = weights * faces.products[index]
        with_people = jax.ops.segment_sum(products, now.labels, size).at[old].subtract(products[index])

        def joining(label: Array) -> Array:
            return 2 * weight * with_people[label] + weight**2 * own_squares[index]

        sums = jax.tree.map(lambda total, term: total.at[old].subtract(term[index]), now.sums, terms)
        squares = now.squares.at[old].set(jnp.where(sums.size[old] > 0, now.squares[old] - joining(old), 0))
        people = jnp.count_nonzero(sums.size[:, 0])
        compared = now.labels[faces.neighbours[index]]
        own, own_square, with_face = frame_at((sums, squares, with_people), compared)
        sizes = own.size[:, 0] * ~jnp.tril(compared[:, None] == compared, -1).any(1)

        # x is a person's weighted mean, y the face, and p the weighted mean of all but those.
        share = 1 / jnp.maximum(own.mass, 1e-3)
        rest_share = 1 / jnp.maximum(all_weight - weight - own.mass, 1e-3)
        rest_squared = all_squared - 2 * weight * with_all[index] + weight**2 * own_squares[index]
        with_rest = own.with_all - weight * with_face
        xx = own_square * share**2
        xp = (with_rest - own_square) * share * rest_share
        pp = (rest_squared - 2 * with_rest + own_square) * rest_share**2
        yp = (with_all[index] - weight * own_squares[index] - with_face) * rest_share
        noise = Noise(own.poor * share, own.own_squares * share - xx, own.weight * share**2)
        members = Members(noise, jnp.full_like(xx, people - 1), xx, xp, pp)
        probe = Probe(
            variances.shares[..., 2] + faces.poor[index], faces.poor[index], own_squares[index], with_face * share, yp
        )
        same, stranger = jnp.where(sizes > 0, log_likelihoods(variances, members, probe), -jnp.inf)

        alone = log_concentration + logsumexp(stranger, b=_stands_for(sizes, people)) - jnp.log(people)
        choice = jax.random.categorical(key, jnp.append(jnp.log(sizes) + same, alone))
        new = jnp.append(compared, sums.size[:, 0].argmin().astype(compared.dtype))[choice]
        sums = jax.tree.map(lambda total, term: total.at[new].add(term[index]), sums, terms)
        return Partition(now.labels.at[index].set(new), squares.at[new].add(joining(new)), sums)

    def sweep(before: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Array]:
        # Summed afresh, so that rounding does not build up.
        now = Partition(*before, jax.tree.map(lambda term: jax.ops.segment_sum(term, before[0], size), terms))
        fits = jnp.count_nonzero(now.sums.size[:, 0]) * np.log(CONCENTRATIONS) - _log_rising(count, size)
        log_concentration = jnp.log(CONCENTRATIONS)[jax.random.categorical(jax.random.fold_in(key, size), fits)]
        now = jax.lax.fori_loop(
            0, count, lambda i, now: place(jax.random.fold_in(key, i), i, now, log_concentration), now
        )
        return (now.labels, now.squares), now.labels

    apart = jnp.arange(size), weights**2 * own_squares
    return jax.lax.scan(sweep, apart, jax.random.split(key, sweeps))[1]


def _stands_for(sizes: Float[Array, " near+far"], people: Array) -> Float[Array, " near+far"]:
    """How many people each one compared counts as. A far one was drawn by a face, so in proportion to their size."""
    near, far = sizes[:NEAR] > 0, (sizes[NEAR:] > 0) / jnp.maximum(sizes[NEAR:], 1)
    return jnp.concatenate([near, (people - near.sum()) * far / jnp.maximum(far.sum(), 1e-9)])


def _log_rising(count: int, size: int) -> Float[Array, " concentrations"]:
    """``log a (a + 1) ... (a + count - 1)``, summed out: a difference of log gammas loses float32's digits."""
    steps = jnp.arange(size)
    return (jnp.log(CONCENTRATIONS[:, None] + steps) * (steps < count)).sum(1)

"""Gibbs sampling over the ways to sort faces into people, under a Chinese restaurant prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from probface.inference.runtime import compiled
from probface.recognition.identity.likelihood import Members, Noise, Probe, Variances, log_likelihoods

# The prior's concentration is unknown too, and equally likely to be any of these.
CONCENTRATIONS = np.geomspace(0.1, 1e6, 57)


class Faces(NamedTuple):
    """Padding has no weight."""

    products: Float[Array, "faces faces blocks"]
    poor: Float[Array, "faces blocks"]
    weights: Float[Array, "faces blocks"]


class Partition(NamedTuple):
    labels: Int[Array, " faces"]
    squares: Float[Array, "people blocks"]  # the squared length of each person's weighted sum


@compiled("sweeps")
def sample_partitions(
    key: PRNGKeyArray, variances: Variances, faces: Faces, count: int, sweeps: int
) -> Int[Array, "sweeps faces"]:
    """From everyone apart. Each face in turn is named as ``identify`` would, with the others' people as the gallery."""
    size = len(faces.weights)
    own_squares = jnp.einsum("iib->ib", faces.products)
    with_all = (faces.products * faces.weights).sum(1)  # each face's product with the weighted sum of all
    all_squared, all_weight = (with_all * faces.weights).sum(0), faces.weights.sum(0)

    def place(key: PRNGKeyArray, index: Array, now: Partition, log_concentration: Array) -> Partition:
        weight, others = faces.weights[index], faces.weights.at[index].set(0)

        def by_person(values: Array) -> Array:
            return jax.ops.segment_sum(others * values, now.labels, size)

        mass, with_face = by_person(jnp.ones(())), by_person(faces.products[index])
        joining = 2 * weight * with_face + weight**2 * own_squares[index]
        squares = now.squares - (jnp.arange(size) == now.labels[index])[:, None] * joining
        sizes = jax.ops.segment_sum(1.0 * (others[:, 0] > 0), now.labels, size)

        # x is a person's weighted mean, y the face, and p the weighted mean of all but those.
        share = 1 / jnp.maximum(mass, 1e-6)
        rest_share = 1 / jnp.maximum(all_weight - weight - mass, 1e-3)
        rest_squared = all_squared - 2 * weight * with_all[index] + weight**2 * own_squares[index]
        with_rest = by_person(with_all) - weight * with_face
        xx = (sizes > 0)[:, None] * squares * share**2
        xp = (with_rest - squares) * share * rest_share
        pp = (rest_squared - 2 * with_rest + squares) * rest_share**2
        yp = (with_all[index] - weight * own_squares[index] - with_face) * rest_share
        people = jnp.count_nonzero(sizes)
        noise = Noise(by_person(faces.poor) * share, by_person(own_squares) * share - xx, by_person(others) * share**2)
        members = Members(noise, jnp.full_like(xx, people - 1), xx, xp, pp)
        probe = Probe(
            variances.shares[..., 2] + faces.poor[index], faces.poor[index], own_squares[index], with_face * share, yp
        )
        same, stranger = jnp.where(sizes > 0, log_likelihoods(variances, members, probe), -jnp.inf)

        alone = log_concentration + logsumexp(stranger) - jnp.log(people)
        label = jax.random.categorical(key, (jnp.log(sizes) + same).at[sizes.argmin()].set(alone))
        squares = jnp.where(sizes[:, None] > 0, squares, 0).at[label].add(joining[label])
        return Partition(now.labels.at[index].set(label.astype(now.labels.dtype)), squares)

    def sweep(now: Partition, key: PRNGKeyArray) -> tuple[Partition, Array]:
        people = jnp.count_nonzero(jax.ops.segment_sum(faces.weights[:, 0], now.labels, size))
        fits = people * np.log(CONCENTRATIONS) - _log_rising(count, size)
        log_concentration = jnp.log(CONCENTRATIONS)[jax.random.categorical(jax.random.fold_in(key, size), fits)]
        now = jax.lax.fori_loop(
            0, count, lambda i, now: place(jax.random.fold_in(key, i), i, now, log_concentration), now
        )
        return now, now.labels

    apart = Partition(jnp.arange(size), faces.weights**2 * own_squares)
    return jax.lax.scan(sweep, apart, jax.random.split(key, sweeps))[1]


def _log_rising(count: int, size: int) -> Float[Array, " concentrations"]:
    """``log a (a + 1) ... (a + count - 1)``, summed out: a difference of log gammas loses float32's digits."""
    steps = jnp.arange(size)
    return (jnp.log(CONCENTRATIONS[:, None] + steps) * (steps < count)).sum(1)

"""The particle filter's numerical core, for several hypotheses at once.

The state is ``[block, particle]``. Each block belongs to one hypothesis, and a hypothesis's blocks are adjacent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from probface.inference.runtime import compiled

# log p(y | state, hypothesis), written for one particle; the last argument is the frame's data.
LogLikelihood = Callable[[Float[Array, " state"], Int[Array, ""], Any], Float[Array, ""]]


class Dynamics(NamedTuple):
    """``x' ~ N(keep x + shift, sd^2)``, coordinate by coordinate."""

    keep: Any
    shift: Any
    sd: Any

    def mean(self, previous: Any) -> Any:
        return self.keep * previous + self.shift


class Particles(NamedTuple):
    states: Float[Array, "blocks particles state"]
    log_weights: Float[Array, "blocks particles"]  # normalised within each hypothesis
    owners: Int[Array, " blocks"]


class Info(NamedTuple):
    """By hypothesis, padded to the number of blocks."""

    log_evidence: Float[Array, " blocks"]  # log p(y_t | y_1:t-1, hypothesis)
    ess: Float[Array, " blocks"]
    distinct: Float[Array, " blocks"]  # how many different particles an equally weighted sample holds


def _total(values: Float[Array, " blocks"], owners: Array) -> Array:
    return jax.ops.segment_sum(values, owners, len(owners))


def _first_block(owners: Array) -> Array:
    return jnp.searchsorted(owners, jnp.arange(len(owners)), method="compare_all")


@compiled("log_likelihood", "streams", "tempered")
def step(
    key: PRNGKeyArray,
    time: int,
    particles: Particles,
    fresh: Bool[Array, " blocks"],
    initial: Dynamics,
    dynamics: Dynamics,
    data: Any,
    log_likelihood: LogLikelihood,
    streams: int,
    tempered: bool,
) -> tuple[Particles, Info]:
    """Move and weigh the particles; ``fresh`` blocks start from the initial distribution.

    The n-th block of every hypothesis draws from the n-th of ``streams`` random streams. Each estimate
    stays unbiased, their differences are steadier, and far fewer random numbers are needed.
    """
    states, log_weights, owners = particles
    size = log_weights.shape[1]
    stream = (jnp.arange(len(owners)) - _first_block(owners)[owners]) % streams
    noise_key, move_key = jax.random.split(jax.random.fold_in(key, time))
    noise = jax.random.normal(noise_key, (streams, *states.shape[1:]))
    counts = size * _total(jnp.ones(len(owners)), owners)[owners]
    log_weights = jnp.where(fresh[:, None], -jnp.log(counts)[:, None], log_weights)

    def block(
        states: Array, log_weights: Array, owner: Array, fresh: Array, stream: Array
    ) -> tuple[Array, Array, Array]:
        own = jax.tree.map(lambda first, later: jnp.where(fresh, first, later), initial, dynamics)
        if tempered:
            from probface.inference.tempering import temper

            states, log_weights = temper(
                jax.random.fold_in(move_key, stream),
                lambda state: log_likelihood(state, owner, data),
                own.mean(states), own.sd, noise[stream], log_weights,
            )  # fmt: skip
            return states, log_weights, 1 + (jnp.diff(jnp.sort(states[:, 0])) != 0).sum()
        states = own.mean(states) + own.sd * noise[stream]
        return states, log_weights + jax.vmap(log_likelihood, (0, None, None))(states, owner, data), jnp.asarray(size)

    states, log_weights, different = jax.vmap(block)(states, log_weights, owners, fresh, stream)
    mine = owners == jnp.arange(len(owners))[:, None]
    log_evidence = logsumexp(jnp.where(mine, logsumexp(log_weights, axis=1), -jnp.inf), axis=1)
    log_weights -= log_evidence[owners, None]
    weights, different = jnp.exp(log_weights), _total(different, owners)
    ess = jnp.minimum(1 / _total((weights**2).sum(1), owners), different)
    distinct = jnp.minimum(_total(jnp.minimum(counts[:, None] * weights, 1).sum(1), owners), different)
    return Particles(states, log_weights, owners), Info(log_evidence, ess, distinct)


@compiled()
def resample(key: PRNGKeyArray, time: int, particles: Particles, owners: Int[Array, " new"]) -> Particles:
    """Systematic resampling within each hypothesis, into the blocks that ``owners`` hands it."""
    states, log_weights, before = particles
    size = log_weights.shape[1]
    counts = size * (before[:, None] == owners).sum(1, keepdims=True)
    starts = size * (before[:, None] > owners).sum(1, keepdims=True)
    within = jnp.cumsum(jnp.exp(log_weights), axis=1)
    same = before[:, None] == before
    cumulative = (within + (jnp.tril(same, -1) @ within[:, -1])[:, None]) / (same @ within[:, -1])[:, None]
    # A particle's offspring end where its cumulative weight does; marking the ends avoids any search.
    offset = jax.random.uniform(jax.random.fold_in(jax.random.fold_in(key, time), 2), minval=0.01, maxval=0.99)
    ends = starts + jnp.clip(jnp.floor(cumulative * counts + offset).astype(int), 0, counts)
    ancestors = jnp.cumsum(jnp.zeros(len(owners) * size, int).at[ends.ravel()].add(1, mode="drop"))
    chosen = states.reshape(-1, states.shape[2]).at[ancestors].get(mode="clip")
    uniform = -jnp.log(size * (owners[:, None] == owners).sum(1, keepdims=True))
    return Particles(chosen.reshape(len(owners), size, -1), jnp.repeat(uniform, size, axis=1), owners)

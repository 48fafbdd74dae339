"""The ways in which a filter takes its particles from one frame to the next."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from probface.inference.state_space import (
    Frame,
    State,
    StateSpaceModel,
    draw,
    frame_at,
    guide_law,
    log_likelihood,
    log_prob,
    prior_law,
    proposed_law,
)


class Moved(NamedTuple):
    states: State
    log_weights: Float[Array, " particles"]  # they sum to the frame's evidence
    parents: Int[Array, " particles"] | None = None  # if the kernel reorders the particles
    different: Int[Array, ""] | None = None  # if it leaves copies among them


def log_weight(model: StateSpaceModel, parent: State | None, state: State, frame: Frame) -> Float[Array, ""]:
    """``log likelihood x prior / proposal``. Names that are not proposed cancel."""
    prior, guide = prior_law(model, parent, frame), guide_law(model, parent, frame)
    replaced = {name: prior[name] for name in guide}
    return log_likelihood(model, state, frame) + log_prob(replaced, state) - log_prob(guide, state)


def guided(model: StateSpaceModel, key: PRNGKeyArray, parents: State | None, log_weights: Array, frame: Frame) -> Moved:
    def one(key: PRNGKeyArray, parent: State | None) -> tuple[State, Array]:
        state = draw(key, proposed_law(prior_law(model, parent, frame), guide_law(model, parent, frame)))
        return state, log_weight(model, parent, state, frame)

    states, gains = jax.vmap(one)(jax.random.split(key, len(log_weights)), parents)
    return Moved(states, log_weights + gains)


def bootstrap(
    model: StateSpaceModel, key: PRNGKeyArray, parents: State | None, log_weights: Array, frame: Frame
) -> Moved:
    return guided(model._replace(proposal=None, initial_proposal=None), key, parents, log_weights, frame)


def tempered(
    model: StateSpaceModel, key: PRNGKeyArray, parents: State | None, log_weights: Array, frame: Frame
) -> Moved:
    from probface.inference.tempering import temper

    return temper(model, key, parents, log_weights, frame)


def chained(
    model: StateSpaceModel, key: PRNGKeyArray, parents: State | None, log_weights: Array, frame: Frame
) -> Moved:
    """Sequential MCMC (Berzuini et al. 1997): an independence chain on a parent and its new state."""
    count = len(log_weights)
    parent_key, move_key, start_key, accept_key = jax.random.split(key, 4)
    picked = jax.random.choice(parent_key, count, (count,), p=jnp.exp(log_weights)).astype(jnp.int32)
    offers = guided(model, move_key, frame_at(parents, picked), jnp.zeros_like(log_weights), frame)
    gains = offers.log_weights

    def metropolis(held: Array, offer: tuple[Array, Array]) -> tuple[Array, Array]:
        index, log_uniform = offer
        held = jnp.where(log_uniform < gains[index] - gains[held], index, held)
        return held, held

    # Starting from an offer chosen by weight spares the chain a warm-up.
    start = jax.random.categorical(start_key, gains)
    log_uniforms = -jax.random.exponential(accept_key, (count,))
    _, chain = jax.lax.scan(metropolis, start, (jnp.arange(count), log_uniforms))
    even = jnp.full_like(gains, logsumexp(gains) - 2 * jnp.log(count))
    return Moved(frame_at(offers.states, chain), even, picked[chain], 1 + jnp.count_nonzero(jnp.diff(chain)))


KERNELS: dict[str, Callable[[StateSpaceModel, PRNGKeyArray, State | None, Array, Frame], Moved]] = {
    "bootstrap": bootstrap,
    "guided": guided,
    "tempered": tempered,
    "mcmc": chained,
}

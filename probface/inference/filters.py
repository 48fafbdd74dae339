"""Particle filters as a pure ``init`` and ``step``: drive them by hand, or ``jit``, ``vmap`` and ``scan`` them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from probface.errors import ProbfaceError, check_choice
from probface.inference.kernels import KERNELS, Moved
from probface.inference.runtime import MAX_NUMBERS, check_count
from probface.inference.state_space import Data, Frame, State, StateSpaceModel, count_frames, frame_at, like, prepend


class Particles(NamedTuple):
    states: State  # each name has a leading axis of particles
    log_weights: Float[Array, " particles"]  # normalised


class Info(NamedTuple):
    """What one frame did to the particles."""

    log_evidence: Float[Array, ""]  # log p(y_t | y_1:t-1)
    ess: Float[Array, ""]
    distinct: Float[Array, ""]  # how many different particles an equally weighted sample holds
    ancestors: Int[Array, " particles"]


class Filter(NamedTuple):
    init: Callable[[PRNGKeyArray, Frame], tuple[Particles, Info]]
    step: Callable[[PRNGKeyArray, Particles, Frame], tuple[Particles, Info]]


def particle_filter(
    model: StateSpaceModel, particles: int = 1000, method: str = "bootstrap", resample_below: float = 0.5
) -> Filter:
    """``init(key, frame)`` and ``step(key, particles, frame)``; each returns the particles and an ``Info``.

    Args:
        method: ``"bootstrap"`` proposes from the transition and ``"guided"`` from the model's proposal.
            ``"tempered"`` brings each frame in gradually, with HMC moves. ``"mcmc"`` runs a Markov chain at each frame.
        resample_below: the share of the particles that the ESS must fall under for them to be resampled.

    Example:
        >>> import jax
        >>> init, step = pf.particle_filter(pf.demo.random_walk(), particles=100)
        >>> particles, info = init(jax.random.key(0), 0.3)
        >>> particles, info = step(jax.random.key(1), particles, 0.4)
        >>> particles.states["level"].shape
        (100,)
    """
    check_choice("method", method, KERNELS)
    check_count("particles", particles, 2, MAX_NUMBERS)
    if method == "guided" and not (model.proposal or model.initial_proposal):
        raise ProbfaceError("method='guided' needs a model with proposal=")
    move = partial(KERNELS[method], model)
    even = partial(jnp.full, particles, -jnp.log(particles))

    def init(key: PRNGKeyArray, frame: Frame) -> tuple[Particles, Info]:
        return _weigh(move(key, None, even(), frame))

    def step(key: PRNGKeyArray, before: Particles, frame: Frame) -> tuple[Particles, Info]:
        resample_key, move_key = jax.random.split(key)

        def resampled() -> tuple[State, Array, Array]:
            ancestors = resample(resample_key, before.log_weights, particles)
            return frame_at(before.states, ancestors), even(before.log_weights.dtype), ancestors

        def kept() -> tuple[State, Array, Array]:
            return before.states, before.log_weights, jnp.arange(particles, dtype=jnp.int32)

        degenerate = jnp.exp(2 * before.log_weights).sum() * resample_below * particles > 1
        parents, log_weights, ancestors = jax.lax.cond(degenerate, resampled, kept) if resample_below else kept()
        moved = move(move_key, parents, log_weights, frame)
        picked = ancestors if moved.parents is None else ancestors[moved.parents]
        return _weigh(moved._replace(states=like(moved.states, parents), parents=picked))

    return Filter(init, step)


def resample(key: PRNGKeyArray, log_weights: Float[Array, " particles"], count: int) -> Int[Array, " count"]:
    """Systematic resampling. Copies of a particle come out side by side."""
    from blackjax.smc.resampling import systematic

    return systematic(key, jax.nn.softmax(log_weights), count).astype(jnp.int32)


def _weigh(moved: Moved) -> tuple[Particles, Info]:
    count = len(moved.log_weights)
    log_evidence = logsumexp(moved.log_weights)
    # Where no particle explains the frame the evidence says so, and the weights stay usable.
    log_weights = jnp.where(log_evidence > -jnp.inf, moved.log_weights - log_evidence, -jnp.log(count))
    weights = jnp.exp(log_weights)
    different = count if moved.different is None else moved.different
    ess = jnp.minimum(1 / (weights**2).sum(), different)
    distinct = jnp.minimum(jnp.minimum(count * weights, 1).sum(), different)
    ancestors = jnp.arange(count, dtype=jnp.int32) if moved.parents is None else moved.parents
    return Particles(moved.states, log_weights), Info(log_evidence, ess, distinct, ancestors)


def run_filter(sampler: Filter, key: PRNGKeyArray, data: Data) -> tuple[Particles, Info]:
    """Every frame's particles and figures. Under ``jit``, those that the caller drops are never stored."""
    inputs = jax.random.split(key, count_frames(data)), data

    def advance(before: Particles, now: tuple[PRNGKeyArray, Frame]) -> tuple[Particles, tuple[Particles, Info]]:
        after, info = sampler.step(now[0], before, now[1])
        return after, (after, info)

    first = sampler.init(*frame_at(inputs, 0))
    if count_frames(data) == 1:
        return frame_at(first, None)
    _, rest = jax.lax.scan(advance, first[0], frame_at(inputs, slice(1, None)))
    return prepend(first, rest)

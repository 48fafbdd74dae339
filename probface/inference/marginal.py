"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010), for a model's fixed parameters."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution, biject_to

from probface.inference.filters import particle_filter, run_filter
from probface.inference.state_space import Data, State, StateSpaceModel, draw, frame_at, log_prob

# Lower than for an exact likelihood, because a noisy evidence rejects even the smallest steps.
TARGET_ACCEPTANCE = 0.2


class Walker(NamedTuple):
    position: Float[Array, " size"]  # the parameters, unconstrained
    log_density: Float[Array, ""]  # with the evidence that was estimated on arrival, which keeps the chain exact
    log_evidence: Float[Array, ""]


class MarginalSampler(NamedTuple):
    init: Callable[[PRNGKeyArray], Walker]
    # From a root of the step's covariance; it also gives the probability of acceptance.
    step: Callable[[PRNGKeyArray, Walker, Float[Array, "size size"]], tuple[Walker, Float[Array, ""]]]
    parameters: Callable[[Float[Array, " size"]], State]


def marginal_sampler(
    build: Callable[[State], StateSpaceModel],
    prior: Mapping[str, Distribution],
    data: Data,
    particles: int,
    method: str,
) -> MarginalSampler:
    transforms = {name: biject_to(distribution.support) for name, distribution in prior.items()}

    def prior_position(key: PRNGKeyArray) -> State:
        return {name: transforms[name].inv(value) for name, value in draw(key, prior).items()}

    unravel = ravel_pytree(prior_position(jax.random.key(0)))[1]

    def parameters(position: Array) -> State:
        return {name: transforms[name](value) for name, value in unravel(position).items()}

    def arrive(key: PRNGKeyArray, position: Array) -> Walker:
        free, values = unravel(position), parameters(position)
        log_jacobian = sum(transforms[name].log_abs_det_jacobian(free[name], values[name]).sum() for name in prior)
        _, info = run_filter(particle_filter(build(values), particles, method), key, data)
        log_evidence = jnp.nan_to_num(info.log_evidence.sum(), nan=-jnp.inf)
        return Walker(position, log_prob(prior, values) + log_jacobian + log_evidence, log_evidence)

    def init(key: PRNGKeyArray) -> Walker:
        prior_key, filter_key = jax.random.split(key)
        return arrive(filter_key, ravel_pytree(prior_position(prior_key))[0])

    def step(key: PRNGKeyArray, walker: Walker, root: Array) -> tuple[Walker, Array]:
        move_key, filter_key, accept_key = jax.random.split(key, 3)
        offer = arrive(filter_key, walker.position + root @ jax.random.normal(move_key, walker.position.shape))
        chance = jnp.exp(jnp.minimum(offer.log_density - walker.log_density, 0))
        accepted = jax.random.uniform(accept_key) < chance
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), offer, walker), jnp.nan_to_num(chance)

    return MarginalSampler(init, step, parameters)


def run_marginal(sampler: MarginalSampler, key: PRNGKeyArray, warmup: int, draws: int) -> tuple[State, State]:
    """One chain's parameters and statistics. During the warm-up the step adapts (Vihola 2012)."""

    def advance(carry: tuple[Walker, Array], number: Array) -> tuple[tuple[Walker, Array], PyTree]:
        walker, root = carry
        step_key = jax.random.fold_in(key, number)
        walker, chance = sampler.step(step_key, walker, root)
        # The step's own noise: the root grows or shrinks along the direction that was just tried.
        noise = jax.random.normal(jax.random.split(step_key, 3)[0], walker.position.shape)
        gain = (number <= warmup) * jnp.minimum(1, len(noise) * number ** (-1 / 2))
        stretch = jnp.sqrt(1 + gain * (chance - TARGET_ACCEPTANCE)) - 1
        root += stretch * jnp.outer(root @ noise, noise) / (noise @ noise)
        return (walker, root), (walker, chance)

    walker = sampler.init(jax.random.fold_in(key, 0))
    first: tuple[Walker, Array] = walker, 0.5 * jnp.eye(len(walker.position))
    _, visited = jax.lax.scan(advance, first, jnp.arange(1, warmup + draws + 1))
    walkers, chances = frame_at(visited, slice(warmup, None))
    statistics = {"log_evidence": walkers.log_evidence, "acceptance_rate": chances}
    return jax.vmap(sampler.parameters)(walkers.position), statistics

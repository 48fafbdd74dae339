"""Bringing one frame in gradually, from the proposal to the posterior, with Hamiltonian moves on the way."""

from functools import partial
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import ess, resampling, solver
from jax.flatten_util import ravel_pytree
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import biject_to

from probface.inference.gaussian import precision_root
from probface.inference.kernels import Moved, guided, log_weight
from probface.inference.state_space import (
    Frame,
    Law,
    State,
    StateSpaceModel,
    complete,
    frame_at,
    free_part,
    log_likelihood,
    log_prob,
    prior_law,
    resolve,
)

TARGET_ESS, MOVES, LEAPFROGS, MOST_STAGES = 0.8, 2, 5, 500
FIRST_STEP_SIZE, TARGET_ACCEPTANCE = 0.4, 0.7


class _Stage(NamedTuple):
    states: State
    parents: Int[Array, " particles"]
    power: Float[Array, ""]
    log_evidence: Float[Array, ""]
    step_size: Float[Array, ""]
    number: Int[Array, ""]


class _Target(NamedTuple):
    """One particle's density, ``proposal x weight^power``, over its continuous names made unconstrained."""

    model: StateSpaceModel
    parent: State | None
    state: State
    frame: Frame
    power: Float[Array, ""]

    @property
    def law(self) -> Law:
        return prior_law(self.model, self.parent, self.frame)

    def unconstrained(self) -> State:
        supports = {name: resolve(self.law, name, self.state).support for name in free_part(self.law, self.state)}
        return {name: biject_to(own).inv(self.state[name]) for name, own in supports.items() if not own.is_discrete}

    def position(self) -> Float[Array, " size"]:
        return ravel_pytree(self.unconstrained())[0]

    def state_at(self, position: Float[Array, " size"]) -> tuple[State, Float[Array, ""]]:
        """The state, and the log Jacobian of the way there."""
        moved = ravel_pytree(self.unconstrained())[1](position)
        state, log_jacobian = free_part(self.law, self.state), jnp.zeros(())
        for name in filter(moved.__contains__, self.law):
            transform = biject_to(resolve(self.law, name, {**self.state, **state}).support)
            state[name] = transform(moved[name])
            log_jacobian += jnp.sum(transform.log_abs_det_jacobian(moved[name], state[name]))
        return complete(self.law, state), log_jacobian

    def log_density(self, position: Float[Array, " size"]) -> Float[Array, ""]:
        state, log_jacobian = self.state_at(position)
        posterior = log_prob(self.law, state) + log_likelihood(self.model, state, self.frame)
        return posterior - (1 - self.power) * log_weight(self.model, self.parent, state, self.frame) + log_jacobian


def temper(model: StateSpaceModel, key: PRNGKeyArray, parents: State | None, log_weights: Array, frame: Frame) -> Moved:
    """Each particle keeps its own parent while its new state moves. Discrete names are only resampled."""
    count = len(log_weights)
    pick_key, draw_key, stage_key = jax.random.split(key, 3)

    def stage(now: _Stage) -> _Stage:
        pick_key, move_key = jax.random.split(jax.random.fold_in(stage_key, now.number))
        gains = jax.vmap(partial(log_weight, model, frame=frame))(frame_at(parents, now.parents), now.states)
        rise = ess.ess_solver(lambda values: values, gains - gains.max(), TARGET_ESS, 1 - now.power, solver.dichotomy)
        last = ~(rise < 1 - now.power) | (now.number >= MOST_STAGES)
        rise = jnp.where(last, 1 - now.power, jnp.maximum(rise, 1e-7))
        power = jnp.where(last, 1.0, now.power + rise)
        log_evidence = now.log_evidence + logsumexp(rise * gains) - jnp.log(count)

        picked = resampling.systematic(pick_key, jax.nn.softmax(rise * gains), count)
        own_parents = frame_at(parents, now.parents[picked])
        target = _Target(model, own_parents, frame_at(now.states, picked), frame, power)
        states, step_size = _rejuvenate(move_key, target, count, now.step_size)
        return _Stage(states, now.parents[picked], power, log_evidence, step_size, now.number + 1)

    picked = resampling.systematic(pick_key, jnp.exp(log_weights), count).astype(jnp.int32)
    states = guided(model, draw_key, frame_at(parents, picked), log_weights, frame).states
    zero = jnp.zeros(())
    first = _Stage(states, picked, zero, zero, zero + FIRST_STEP_SIZE, jnp.zeros((), int))
    done = jax.lax.while_loop(lambda now: now.power < 1, stage, first)

    sums = sum(part.reshape(count, -1).sum(1) for part in done.states.values())
    different = 1 + jnp.count_nonzero(jnp.diff(jnp.sort(sums)))
    return Moved(done.states, jnp.full(count, done.log_evidence - jnp.log(count)), done.parents, different)


def _rejuvenate(key: PRNGKeyArray, targets: _Target, count: int, step_size: Array) -> tuple[State, Array]:
    """HMC on every particle, and the step size that its acceptance rate suggests."""

    def target(parent: State | None, state: State) -> _Target:
        return targets._replace(parent=parent, state=state)

    def score(parent: State | None, state: State) -> Array:
        own = target(parent, state)
        return jax.grad(own.log_density)(own.position())

    scores = jnp.nan_to_num(jax.vmap(score)(targets.parent, targets.state))
    size = scores.shape[1]
    if not size:
        return targets.state, step_size
    # The scores' covariance is the mean curvature with the parent held, which the particles' own spread overstates.
    curvature = scores.T @ scores / count + 1e-6 * jnp.eye(size)
    shrinkage = size / (size + count)
    root = precision_root((1 - shrinkage) * curvature + shrinkage * jnp.diag(jnp.diag(curvature)))
    kernel = blackjax.hmc.build_kernel()

    def move(key: PRNGKeyArray, parent: State | None, state: State, step_size: Array) -> tuple[State, Array]:
        own = target(parent, state)
        start = own.position()

        # Moving in whitened coordinates stands for a dense mass matrix, without a solve for each particle.
        def log_density(white: Array) -> Array:
            return own.log_density(start + root @ white)

        jitter_key, key = jax.random.split(key)
        step_size *= jax.random.uniform(jitter_key, minval=0.5, maxval=1.5)
        here = blackjax.hmc.init(jnp.zeros(size), log_density)
        there, info = kernel(key, here, log_density, step_size, jnp.ones(size), LEAPFROGS)
        return own.state_at(start + root @ there.position)[0], info.acceptance_rate

    def sweep(carry: tuple[State, Array], key: PRNGKeyArray) -> tuple[tuple[State, Array], None]:
        states, accepted = jax.vmap(move, (0, 0, 0, None))(jax.random.split(key, count), targets.parent, *carry)
        return (states, carry[1] * jnp.exp(accepted.mean() - TARGET_ACCEPTANCE)), None

    return jax.lax.scan(sweep, (targets.state, step_size), jax.random.split(key, MOVES))[0]

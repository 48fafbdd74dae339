"""Bringing one frame's likelihood in gradually, with Hamiltonian moves on the way."""

from collections.abc import Callable
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import ess, resampling, solver
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

TARGET_ESS, MOVES, LEAPFROGS, MOST_STAGES = 0.8, 2, 6, 200


class _Stage(NamedTuple):
    means: Array
    noise: Array
    power: Array
    log_mass: Array
    step_size: Array
    number: Array


def temper(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Array], Array],
    means: Float[Array, "particles state"],
    sd: Float[Array, " state"],
    noise: Float[Array, "particles state"],
    log_weights: Float[Array, " particles"],
) -> tuple[Array, Array]:
    """States and equal log-weights that sum to the block's old weight times its evidence.

    The moves act on the transition's standard normal noise, so each particle keeps its own past.
    """
    count, size = noise.shape
    kernel = blackjax.hmc.build_kernel()

    def stage(now: _Stage) -> _Stage:
        pick_key, *move_keys = jax.random.split(jax.random.fold_in(key, now.number), MOVES + 1)
        fit = jax.vmap(log_likelihood)(now.means + sd * now.noise)
        rise = ess.ess_solver(lambda values: values, fit - fit.max(), TARGET_ESS, 1 - now.power, solver.dichotomy)
        last = (rise >= 1 - now.power) | (now.number >= MOST_STAGES)
        rise = jnp.where(last, 1 - now.power, rise)
        power = jnp.where(last, 1.0, now.power + rise)
        picked = resampling.systematic(pick_key, jax.nn.softmax(rise * fit), count)
        means, noise = now.means[picked], now.noise[picked]
        covariance = jnp.cov(noise.T).reshape(size, size) + 1e-6 * jnp.eye(size)
        shrinkage = size / (size + count)
        root = jnp.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * jnp.diag(jnp.diag(covariance)))

        def move(key: PRNGKeyArray, mean: Array, start: Array, step_size: Array) -> tuple[Array, Array]:
            # Moving in whitened coordinates stands for a dense mass matrix, without a solve per particle.
            def log_density(white: Array) -> Array:
                z = start + root @ white
                return power * log_likelihood(mean + sd * z) - z @ z / 2

            jitter_key, key = jax.random.split(key)
            step_size *= jax.random.uniform(jitter_key, minval=0.5, maxval=1.5)
            state = blackjax.hmc.init(jnp.zeros(size), log_density)
            state, info = kernel(key, state, log_density, step_size, jnp.ones(size), LEAPFROGS)
            return start + root @ state.position, info.acceptance_rate

        def sweep(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], None]:
            noise, accepted = jax.vmap(move, (0, 0, 0, None))(jax.random.split(key, count), means, *carry)
            return (noise, carry[1] * jnp.exp(accepted.mean() - 0.7)), None

        (noise, step_size), _ = jax.lax.scan(sweep, (noise, now.step_size), jnp.stack(move_keys))
        return _Stage(
            means, noise, power, now.log_mass + logsumexp(rise * fit) - jnp.log(count), step_size, now.number + 1
        )

    kept = resampling.systematic(jax.random.fold_in(key, 0), jax.nn.softmax(log_weights), count)
    first = _Stage(means[kept], noise, jnp.zeros(()), logsumexp(log_weights), jnp.full((), 0.4), jnp.ones((), int))
    done = jax.lax.while_loop(lambda now: now.power < 1, stage, first)
    return done.means + sd * done.noise, jnp.full(count, done.log_mass - jnp.log(count))

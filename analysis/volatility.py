"""A stochastic-volatility model, as a user writes it for probface and for cuthbert."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Normal

import probface as pf
from probface.inference.seeds import random_key

LEVEL, KEEP, STEP = -1.02, 0.9702, 0.178
SPREAD = STEP / (1 - KEEP**2) ** 0.5

MODEL = pf.StateSpaceModel(
    initial=lambda y: {"x": Normal(LEVEL, SPREAD)},
    transition=lambda state, y: {"x": Normal(LEVEL + KEEP * (state["x"] - LEVEL), STEP)},
    log_likelihood=lambda state, y: Normal(0.0, jnp.exp(state["x"] / 2)).log_prob(y),
    observe=lambda state, y: Normal(0.0, jnp.exp(state["x"] / 2)),
)


def in_cuthbert(returns: np.ndarray, count: int) -> Callable[[], np.ndarray]:
    """Its bootstrap filter at its fastest: one jitted call, adaptive resampling, our generator, and no history kept."""
    import cuthbert
    from cuthbert.smc.particle_filter import build_filter
    from cuthbertlib.resampling import adaptive, systematic

    sampler = build_filter(
        init_sample=lambda key: LEVEL + SPREAD * jax.random.normal(key),
        propagate_sample=lambda key, x, y: LEVEL + KEEP * (x - LEVEL) + STEP * jax.random.normal(key),
        log_potential=lambda before, x, y: jax.scipy.stats.norm.logpdf(y, 0, jnp.exp(x / 2)),
        n_filter_particles=count,
        resampling_fn=adaptive.ess_decorator(systematic.resampling, 0.5),
    )

    @jax.jit
    def run(key: jax.Array, returns: jax.Array) -> jax.Array:
        first_key, key = jax.random.split(key)
        return cuthbert.filter(sampler, returns, sampler.init_prepare(key=first_key), key=key).log_normalizing_constant[
            -1:
        ]

    key = random_key(0, ())
    return lambda: np.asarray(run(key, returns))

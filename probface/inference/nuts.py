"""Running NumPyro's NUTS on a model, and estimating its evidence from the draws."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import NUTS
from numpyro.infer.util import log_density
from scipy.stats import multivariate_normal

from probface.inference.runtime import compiled
from probface.inference.scoring import log_sum_exp

# A NumPyro model of one argument, its data, whose latent sites are all unconstrained.
Model = Callable[[Any], object]
Sites = dict[str, Any]


class Chains(NamedTuple):
    draws: Sites  # each (chain, draw, ...)
    diverging: np.ndarray
    seconds: float  # without compilation


def prior_draw(model: Model, data: Any, key: jax.Array) -> Sites:
    trace = handlers.trace(handlers.seed(model, key)).get_trace(data)
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}


@compiled("model", "warmup", "draws")
def _run(model: Model, data: Any, keys: jax.Array, starts: Sites | None, warmup: int, draws: int) -> tuple[Sites, Any]:
    def chain(arguments: tuple[jax.Array, Sites | None]) -> tuple[Sites, Any]:
        start_key, key = jax.random.split(arguments[0])
        kernel = NUTS(
            potential_fn=lambda sites: -log_density(model, (data,), {}, sites)[0], dense_mass=True, max_tree_depth=8
        )
        state = kernel.init(key, warmup, arguments[1] or prior_draw(model, data, start_key), (), {})

        def advance(state: Any, _: None) -> tuple[Any, tuple[Sites, Any]]:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.diverging)

        return jax.tree.map(lambda trace: trace[warmup:], jax.lax.scan(advance, state, length=warmup + draws)[1])

    # One chain after another: vectorised, each would wait for the longest trajectory.
    return jax.lax.map(chain, (keys, starts))


def run_nuts(
    model: Model, data: Any, seed: int, chains: int = 4, warmup: int = 500, draws: int = 500, start: Sites | None = None
) -> Chains:
    """Chains start from ``start``, or else dispersed, from the prior. New data of the same shape compiles nothing."""
    keys = jax.random.split(jax.random.key(seed), chains)
    starts = start and {name: np.stack([value] * chains) for name, value in start.items()}
    run = _run.lower(model, data, keys, starts, warmup, draws).compile()  # type: ignore[attr-defined]
    began = time.perf_counter()
    sites, diverging = jax.device_get(run(data, keys, starts))
    return Chains(sites, diverging, time.perf_counter() - began)


@compiled("model")
def _log_densities(model: Model, data: Any, like: Sites, vectors: jax.Array) -> jax.Array:
    unravel = ravel_pytree(like)[1]
    return jax.vmap(lambda vector: log_density(model, (data,), {}, unravel(vector))[0])(vectors)


def bridge_log_evidence(model: Model, data: Any, chains: Chains, seed: int) -> float:
    """Meng and Wong's bridge to a Gaussian fitted to the first half of each chain."""
    like = {name: jnp.asarray(draws[0, 0]) for name, draws in chains.draws.items()}
    flat = np.concatenate([draws.reshape(*chains.diverging.shape, -1) for draws in jax.tree.leaves(chains.draws)], -1)
    fitting, posterior = (half.reshape(-1, flat.shape[2]).astype(float) for half in np.array_split(flat, 2, axis=1))
    proposal = multivariate_normal(fitting.mean(0), np.cov(fitting.T) + 1e-8 * np.eye(flat.shape[2]), seed=seed)
    proposed = proposal.rvs(len(posterior)).reshape(posterior.shape)
    at_posterior, at_proposal = (
        np.asarray(_log_densities(model, data, like, jnp.float32(vectors)), float) - proposal.logpdf(vectors)
        for vectors in (posterior, proposed)
    )
    estimate = float(np.median(at_posterior))
    for _ in range(200):
        estimate = log_sum_exp(at_proposal - np.logaddexp(at_proposal, estimate)) - log_sum_exp(
            -np.logaddexp(at_posterior, estimate)
        )
    return estimate

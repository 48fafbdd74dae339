"""A state-space model's whole path in NumPyro, NUTS on it, and the evidence from its draws."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, MaskedDistribution, biject_to
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs, init_to_value
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import potential_energy
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from probface.inference.runtime import compiled
from probface.inference.state_space import (
    Data,
    Path,
    StateSpaceModel,
    complete,
    complete_path,
    count_frames,
    draw,
    draw_path,
    frame_at,
    free_names,
    guide_law,
    log_prob,
    path_log_likelihood,
    path_log_prior,
    proposed_law,
    resolve,
    size_of,
)

# Up to so many coordinates, a dense mass matrix repays its cost.
DENSE_UP_TO = 100
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "num_steps",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
}


class Chains(NamedTuple):
    draws: Path  # each (chain, draw, ...)
    statistics: Path  # each (chain, draw), under ArviZ's names


class _PartOfPath(MaskedDistribution):
    """One name through all frames. The names' density is joint, so it is a factor and not theirs."""

    def __init__(self, support_from: Distribution, prior_draw: Array) -> None:
        super().__init__(support_from, False)
        self.prior_draw = prior_draw

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.broadcast_to(self.prior_draw, (*sample_shape, *self.prior_draw.shape))


def path_model(model: StateSpaceModel, data: Data) -> Path:
    """Frames are scored side by side, where ``scan`` would score them one after another, many times slower."""
    key = numpyro.prng_key()  # None where NumPyro only scores given values
    prior_path = draw_path(model, jax.random.key(0) if key is None else key, data)
    first = frame_at(prior_path, 0)
    law = model.transition(first, frame_at(data, -1))
    free = {}
    for name in free_names(model, data):
        one = resolve(law, name, first)
        free[name] = numpyro.sample(
            name, _PartOfPath(one.expand((count_frames(data), *one.batch_shape)), prior_path[name])
        )
    path = complete_path(model, free, data)
    numpyro.factor("log_prior", path_log_prior(model, path, data))
    numpyro.factor("log_likelihood", path_log_likelihood(model, path, data).sum())
    return path


class _JumpingNUTS(NUTS):
    """Before each trajectory, a Metropolis jump of the first frame's state to a draw from the model's proposal.

    A trajectory never leaves its mode, and a proposal that knows the modes carries the chain between them.
    """

    def __init__(self, model: StateSpaceModel, data: Data, **options: object) -> None:
        super().__init__(model.numpyro_model, **options)
        first = frame_at(data, 0)
        self._path_model, self._prior = model, model.initial(first)
        self._guide = proposed_law(self._prior, guide_law(model, None, first))

    def sample(self, state: HMCState, model_args: tuple[Data], model_kwargs: dict[str, object]) -> HMCState:
        key, draw_key, accept_key = jax.random.split(state.rng_key, 3)
        drawn = draw(draw_key, self._guide)
        bijections = {name: biject_to(resolve(self._prior, name, drawn).support) for name in state.z}
        jumped = {name: own.at[0].set(bijections[name].inv(drawn[name])) for name, own in state.z.items()}

        def log_weight(z: Path) -> Array:
            path = {name: bijections[name](own) for name, own in z.items()}
            first = complete(self._guide, frame_at(path, 0))
            return self._path_model.log_density(path, *model_args) - log_prob(self._guide, first)

        weights = jax.vmap(log_weight)(jax.tree.map(lambda *both: jnp.stack(both), state.z, jumped))
        accepted = jnp.log(jax.random.uniform(accept_key)) < weights[1] - weights[0]
        z = jax.tree.map(partial(jnp.where, accepted), jumped, state.z)
        energy, gradient = jax.value_and_grad(partial(potential_energy, self.model, model_args, model_kwargs))(z)
        moved = state._replace(z=z, z_grad=gradient, potential_energy=energy, rng_key=key)
        return super().sample(moved, model_args, model_kwargs)


@compiled("model", "warmup", "draws")
def run_nuts(model: StateSpaceModel, keys: PRNGKeyArray, data: Data, starts: Path, warmup: int, draws: int) -> Chains:
    """One chain from each key and start. Discrete sites get Gibbs updates between NUTS's."""
    discrete = any(not jnp.issubdtype(part.dtype, jnp.floating) for part in starts.values())
    fields = {name: f"hmc_state.{field}" if discrete else field for name, field in STATISTICS.items()}

    def chain(inputs: tuple[PRNGKeyArray, Path]) -> Chains:
        key, start = inputs
        can_jump = model.initial_proposal is not None and not discrete
        build = partial(_JumpingNUTS, model, data) if can_jump else partial(NUTS, model.numpyro_model)
        kernel = build(init_strategy=init_to_value(values=start), dense_mass=size_of(start) <= DENSE_UP_TO)
        kernel = DiscreteHMCGibbs(kernel, modified=True) if discrete else kernel
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, data, extra_fields=tuple(fields.values()))
        samples, extra = mcmc.get_samples(), mcmc.get_extra_fields()
        return Chains({name: samples[name] for name in start}, {name: extra[field] for name, field in fields.items()})

    # One chain after another: vectorised, each would wait for the longest trajectory.
    return jax.lax.map(chain, (keys, starts))


@compiled("model")
def _log_densities(model: StateSpaceModel, data: Data, held: Path, moving: Path, vectors: Array) -> Array:
    unravel = ravel_pytree(moving)[1]
    return jax.lax.map(lambda vector: model.log_density(held | unravel(vector), data), vectors, batch_size=100)


def bridge_log_evidence(model: StateSpaceModel, data: Data, draws: Path, rng: np.random.Generator) -> float:
    """Meng and Wong's bridge to a Gaussian fitted to the first half of each chain; NaN if a discrete name varies."""
    moving = {name: part for name, part in draws.items() if part.dtype.kind == "f"}
    held = {name: part for name, part in draws.items() if name not in moving}
    if any((part != part[0, 0]).any() for part in held.values()):
        return np.nan
    flat = np.concatenate([part.reshape(*part.shape[:2], -1) for part in jax.tree.leaves(moving)], -1, dtype=float)
    fitting, posterior = (half.reshape(-1, flat.shape[2]) for half in np.array_split(flat, 2, axis=1))
    centre, scale = fitting.mean(0), fitting.std(0) + 1e-12
    correlation = np.atleast_2d(np.cov(((fitting - centre) / scale).T)) + 1e-6 * np.eye(len(centre))
    gaussian = multivariate_normal(cov=correlation, seed=rng)
    log_densities = partial(_log_densities, model, data, frame_at(held, (0, 0)), frame_at(moving, (0, 0)))

    def log_ratios(standard: np.ndarray) -> np.ndarray:
        ours = np.asarray(log_densities(jnp.asarray(centre + scale * standard)), float)
        return np.nan_to_num(ours, nan=-np.inf) - gaussian.logpdf(standard) + np.log(scale).sum()

    at_posterior = log_ratios((posterior - centre) / scale)
    at_gaussian = log_ratios(gaussian.rvs(len(posterior)).reshape(posterior.shape))
    estimate = np.median(at_posterior)
    for _ in range(200):
        above = logsumexp(at_gaussian - np.logaddexp(at_gaussian, estimate))
        estimate = above - logsumexp(-np.logaddexp(at_posterior, estimate))
    return float(estimate)

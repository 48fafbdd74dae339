"""Distributions that NumPyro lacks. Like a model, each is written for one particle."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

LinearMap = Callable[[Float[Array, " n"]], Float[Array, " n"]]


class AffineNormal(Distribution):
    """``loc + spread(z)`` for a standard normal ``z``, given that linear map, its inverse and its log determinant.

    NumPyro's multivariate normal would factorise or solve by LAPACK for every particle.
    """

    def __init__(self, loc: Array, spread: LinearMap, whiten: LinearMap, log_volume: Float[Array, ""]) -> None:
        self.loc, self.spread, self.whiten, self.log_volume = loc, spread, whiten, log_volume
        super().__init__(event_shape=loc.shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(self.event_shape))

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        return (self.loc.ravel() + self.spread(jax.random.normal(key, (self.loc.size,)))).reshape(self.loc.shape)

    def log_prob(self, value: Array) -> Array:
        noise = self.whiten((value - self.loc).ravel())
        return -((noise**2).sum() + self.loc.size * jnp.log(2 * jnp.pi)) / 2 - self.log_volume


def standard_normal(shape: tuple[int, ...]) -> Distribution:
    """Drawn as one flat row, which XLA does three times as fast as a short last axis."""
    return AffineNormal(jnp.zeros(shape), lambda noise: noise, lambda offset: offset, jnp.zeros(()))


class Simulator(Distribution):
    """What a function draws from a key. It serves ``observe``, which is never asked for a density."""

    def __init__(self, simulate: Callable[[PRNGKeyArray], Array]) -> None:
        self.simulate = simulate
        super().__init__(validate_args=False)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.simulate(key)

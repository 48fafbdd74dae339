"""The Kalman filter and smoother of a small state under one number a step.

    x_t = A_t x_t-1 + N(0, diag q_t)        y_t = h_t x_t + N(0, r_t)

Several series may share one model, and then one covariance: they are the columns of the mean.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from probface.inference.gaussian import Gaussian, precision_root


class Move(NamedTuple):
    matrix: Float[Array, "n n"]
    variances: Float[Array, " n"]


class Backward(NamedTuple):
    """Given the data so far and the next state, ``x_t = offset + gain x_t+1 + root N(0, I)``."""

    offset: Float[Array, "n series"]
    gain: Float[Array, "n n"]
    root: Float[Array, "n n"]


def _times(left: Array, right: Array) -> Array:
    """A matrix product that fuses under vmap; XLA would loop over so small a one."""
    return sum((left[:, index, None] * right[index] for index in range(1, len(right))), left[:, :1] * right[0])


def predict(belief: Gaussian, move: Move) -> Gaussian:
    covariance = _times(_times(move.matrix, belief.covariance), move.matrix.T) + jnp.diag(move.variances)
    return Gaussian(_times(move.matrix, belief.mean), covariance)


def update(belief: Gaussian, design: Float[Array, " n"], value: Float[Array, " series"], variance: Array) -> Gaussian:
    """An infinite variance leaves the belief as it is."""
    cross = _times(belief.covariance, design[:, None])
    total = (design * cross[:, 0]).sum() + variance
    surprise = value - _times(design[None], belief.mean)
    return Gaussian(belief.mean + cross * surprise / total, belief.covariance - cross * cross.T / total)


def backward(filtered: Gaussian, move: Move) -> Backward:
    """``move`` leads from this state to the next."""
    own = precision_root(filtered.covariance)
    pull = move.matrix.T / move.variances
    root = precision_root(_times(own, own.T) + _times(pull, move.matrix))
    gain = _times(_times(root, root.T), pull)
    return Backward(filtered.mean - _times(gain, _times(move.matrix, filtered.mean)), gain, root)


def smooth(step: Backward, later: Gaussian) -> Gaussian:
    """The posterior of a state from that of the next (Rauch, Tung and Striebel 1965)."""
    covariance = _times(step.root, step.root.T) + _times(_times(step.gain, later.covariance), step.gain.T)
    return Gaussian(step.offset + _times(step.gain, later.mean), covariance)

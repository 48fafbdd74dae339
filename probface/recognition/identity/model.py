"""The identity model through a clip.

    y_t = z + e_t        z = setting + person + the recording's lasting part, drawn anew at each change of person
    e_t = keep(u_t) e_t-1 + N(0, u_t moving_t)        log u_t is normal: how much of the picture is new

Given the last change and the scales ``u``, the frames since then are one Gaussian observation of ``z``. So a particle
carries only those and that observation, and who it is, and in which setting, is summed out exactly.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float
from numpyro.distributions import Bernoulli, Delta, Normal

from probface.inference.arrays import Numbers
from probface.inference.state_space import Law, State, StateSpaceModel, resolve
from probface.recognition.identity.likelihood import LASTING, Variances
from probface.recognition.identity.people import Shortlist

# Sensor noise: the variance that is new even in a repeated picture.
GRAIN = 1e-3
# Changes are rare, so they are proposed far more often than they happen.
PROPOSED_CHANGES = 0.15
LOG_SCALES = (-12.0, 6.0, 73)


class Priors(NamedTuple):
    unknown: float = 0.5  # the probability that a new face is nobody enrolled
    switch_rate: float = 0.02  # changes of person a second
    independent_after: float = 0.2  # seconds in which the moving part of a recording is typically renewed
    scale_sd: float = 1.2  # of log u


class Frame(NamedTuple):
    features: tuple[Float[Numbers, " size"], ...]  # by block
    before: tuple[Float[Numbers, " size"], ...]  # the last frame's
    poor: Float[Numbers, " blocks"]
    elapsed: Float[Numbers, ""]
    may_change: Float[Numbers, ""]  # 0 holds one person throughout
    slots: Shortlist
    variances: Variances

    @property
    def moving(self) -> Float[Array, " blocks"]:
        return self.variances.moving * self.variances.shares[..., 2].min(0) + (1 - LASTING) * self.poor

    def lasting(self, best: Float[Array, " blocks"]) -> Float[Array, "kinds blocks"]:
        """The rest of a recording's variance. Blur or cover lasts too, as far as the stay's best picture has it."""
        recording, moving = self.variances.shares[..., 2], self.variances.moving
        return recording - moving * recording.min(0) + LASTING * best


class Stay(NamedTuple):
    """The frames since the last change, as one observation of ``z`` in each block."""

    mean: Float[Array, " size"]  # the blocks, end to end
    precision: Float[Array, " blocks"]
    best: Float[Array, " blocks"]  # the least variance that poor quality has added
    since: Float[Array, ""]  # seconds
    log_rest: Float[Array, ""]  # the last frame's log-likelihood, less the stay's fit to the gallery


# The laws are asked for many times over, so their larger parts are under jit, which traces each once.


def state_space(priors: Priors) -> StateSpaceModel:
    """The random names are ``changed`` and ``log_scale``; those of ``Stay`` follow from them."""
    return StateSpaceModel(
        initial=partial(initial, priors),
        transition=partial(transition, priors),
        log_likelihood=log_likelihood,
        proposal=partial(proposal, priors),
    )


def initial(priors: Priors, frame: Frame) -> Law:
    """The first picture is all new, so its scale has no effect."""
    derived = {name: Delta(part) for name, part in _begin(frame)._asdict().items()}
    return {"changed": Bernoulli(0.0), "log_scale": Normal(0.0, priors.scale_sd), **derived}


def transition(priors: Priors, state: State, frame: Frame) -> Law:
    def derived(name: str, new: State) -> Delta:
        return Delta(getattr(_advance(_stay(state), new["changed"], new["log_scale"], frame), name))

    renewed = -jnp.expm1(-frame.elapsed / priors.independent_after)
    return {
        "changed": Bernoulli(-frame.may_change * jnp.expm1(-priors.switch_rate * frame.elapsed)),
        "log_scale": Normal(jnp.log(renewed + 1e-9), priors.scale_sd),
        **{name: partial(derived, name) for name in Stay._fields},
    }


def log_likelihood(state: State, frame: Frame) -> Float[Array, ""]:
    return state["log_rest"] + logsumexp(log_joint(state, frame))


@jax.jit
def log_joint(state: State, frame: Frame) -> Float[Array, "2 slots"]:
    """The stay's fit to each person on the shortlist, and to a stranger beside them, times their prior."""
    variance = frame.lasting(state["best"]) + 1 / state["precision"]
    return frame.slots.log_prior + frame.slots.log_likelihoods(
        frame.variances, _blocks(state["mean"], frame), variance, state["best"]
    )


def proposal(priors: Priors, state: State, frame: Frame) -> Law:
    """A frame fixes its scale closely, so the scale is proposed round the best of a grid."""
    prior = transition(priors, state, frame)
    chance, usual = resolve(prior, "changed", {}).probs, resolve(prior, "log_scale", {})
    grid = jnp.linspace(*LOG_SCALES)
    products = _products(_stay(state), frame)
    heights = usual.log_prob(grid) + jax.vmap(lambda at: _renew(_stay(state), at, products, frame).log_density)(grid)
    top = heights.argmax().clip(1, len(grid) - 2)
    below, middle, above = (heights[top + side] for side in (-1, 0, 1))
    bend, step = jnp.maximum(2 * middle - below - above, 1e-2), grid[1] - grid[0]
    mode = grid[top] + step * ((above - below) / (2 * bend)).clip(-1, 1)

    def log_scale(new: State) -> Normal:
        # Twice the width, since the gallery has its say as well.
        sd = jnp.minimum(2 * step * jax.lax.rsqrt(bend), usual.scale)
        return Normal(jnp.where(new["changed"], usual.loc, mode), jnp.where(new["changed"], usual.scale, sd))

    return {"changed": Bernoulli(jnp.maximum(chance, PROPOSED_CHANGES * (chance > 0))), "log_scale": log_scale}


def in_own_span(clip: Frame) -> Frame:
    """One person's clip in the few dimensions that its vectors span. The model reads only their inner products."""
    blocks = list(zip(clip.features, clip.before, clip.slots.means, clip.slots.totals, strict=True))
    bases = [np.linalg.qr(np.vstack([features, means[0], totals[0]]).T).Q for features, _, means, totals in blocks]
    turned = ([part @ basis for part in block] for block, basis in zip(blocks, bases, strict=True))
    features, before, means, totals = zip(*turned, strict=True)
    return clip._replace(features=features, before=before, slots=clip.slots._replace(means=means, totals=totals))


def renewal(log_scale: Numbers, frame: Frame) -> tuple[Float[Array, ""], Float[Array, " blocks"]]:
    """How much of the moving part is kept, and the variance that is new.

    ``keep`` is ``sqrt(1 - u)`` for small ``u``, which leaves the variance as it was, and falls smoothly to 0 past 1.
    """
    scale = jnp.exp(jnp.minimum(log_scale, 10))
    return jnp.exp(-scale / 2 - scale**2 / 4 - scale**3 / 6), scale * frame.moving + GRAIN


class _Renewed(NamedTuple):
    keep: Float[Array, ""]
    gain: Float[Array, " blocks"]
    precision: Float[Array, " blocks"]
    log_density: Float[Array, ""]


def _stay(state: State) -> Stay:
    return Stay(*(state[name] for name in Stay._fields))


def _blocks(vector: Array, frame: Frame) -> list[Array]:
    sizes = [len(block) for block in frame.features]
    return jnp.split(vector, [sum(sizes[: index + 1]) for index in range(len(sizes) - 1)])


def _begin(frame: Frame) -> Stay:
    zero = jnp.zeros(())
    return Stay(jnp.concatenate(frame.features), 1 / frame.moving, jnp.asarray(frame.poor), zero, zero)


def _products(stay: Stay, frame: Frame) -> Float[Array, "3 blocks"]:
    """Inner products of the frame's step and of the last frame's gap from the mean."""
    parts = zip(frame.features, frame.before, _blocks(stay.mean, frame), strict=True)
    pairs = [(now - before, before - mean) for now, before, mean in parts]
    return jnp.array([(step @ step, step @ gap, gap @ gap) for step, gap in pairs]).T


@jax.jit
def _renew(stay: Stay, log_scale: Array, products: Array, frame: Frame) -> _Renewed:
    """``y_t - keep y_t-1`` observes ``(1 - keep) z``. The density is that of all but the new mean."""
    keep, variance = renewal(log_scale, frame)
    lost = 1 - keep
    precision = stay.precision + lost**2 / variance
    squared = products[0] + 2 * lost * products[1] + lost**2 * products[2]
    predicted = variance + lost**2 / stay.precision
    log_density = -(frame.variances.dof * (jnp.log(predicted) + squared / predicted)).sum() / 2
    return _Renewed(keep, lost / (variance * precision), precision, log_density)


@jax.jit
def _advance(stay: Stay, changed: Array, log_scale: Array, frame: Frame) -> Stay:
    keep, gains, precision, log_density = _renew(stay, log_scale, _products(stay, frame), frame)
    parts = zip(frame.features, frame.before, _blocks(stay.mean, frame), gains, strict=True)
    means = [mean + gain * (now - keep * before - (1 - keep) * mean) for now, before, mean, gain in parts]
    log_rest = log_density - logsumexp(log_joint(stay._asdict(), frame))
    stayed = Stay(
        jnp.concatenate(means), precision, jnp.minimum(stay.best, frame.poor), stay.since + frame.elapsed, log_rest
    )
    return jax.tree.map(lambda begun, kept: jnp.where(changed, begun, kept), _begin(frame), stayed)

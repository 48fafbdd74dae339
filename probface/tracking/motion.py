"""The temporal model of a face, as a Kalman filter.

Each *channel* is a pair of numbers with a velocity: a landmark of the upright shape, the face's place, or its log size
and roll. One photo's fit observes it through three errors:

    fit_t = value_t + lasting + sd_t persistent_t + fresh_t

The lasting error is this face's for good. The persistent one is renewed as far as the picture changes, and the fresh
one is sensor noise. The variances of the motion and of the last two follow the evidence, so a blink is not flattened.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from probface.alignment.regions import MOUTH, OPENINGS
from probface.inference import kalman
from probface.inference.arrays import Numbers
from probface.inference.gaussian import Gaussian, isotropic, sandwich, trace2
from probface.inference.geometry import Similarity, fit_similarity, linear_part, to_complex
from probface.inference.kalman import Move

SHAPE, PLACE, TURN = slice(-2), -2, -1
# Keeps every step's noise, and so the smoother's matrices, from being singular.
TINY = 1e-12
# Lids and lips are hard to place just when they move, and that must not pass for a cover. So any step of theirs that
# stands out from the fresh noise counts as motion. These are not fitted: blinks are too rare to sway the fit.
QUICK_GAIN, QUICK_MARGIN = 300.0, 100.0


class Motion(NamedTuple):
    """The model's parameters, in mesh units and seconds. ``analysis/motion.py`` fits them."""

    lasting: float = 39.0  # the odds that the least variance of a landmark so far is lasting
    fresh: float = 0.0076  # the least share of a fit's variance that is fresh
    jitter_gain: float = 4.6  # what the landmarks' usual step adds to that share
    pose_noise: float = 0.21  # the pose's fresh variance, over a landmark's
    renewed_by_step: float = 2.4  # the persistent error fades with the landmarks' steps, in sd squared
    renewed_by_doubt: float = 0.0067  # and with changes of their log variance
    renewed_by_pose: float = 19.0  # and with the pose's steps
    margin: float = 0.0043  # a step is motion once its square is so many times what errors explain
    step_gain: float = 0.088  # from such a step to the variance of the motion
    drift: float = 2e-08  # the variance a second of a face that is not seen to move
    momentum: float = 2.0  # the share of the motion that carries on as velocity
    coasting: float = 3.6  # the seconds over which a velocity fades
    unseen_gain: float = 0.057  # without a picture, the variance of the motion over its recent mean
    unseen_drift: float = 1.4e-05  # and at least this much a second


class Observation(NamedTuple):
    """One frame's fit, in the image. Without a face the numbers are ignored, but must be finite."""

    elapsed: Float[Array, ""]
    found: Bool[Array, ""]
    landmarks: Float[Array, "landmarks 2"]
    covariance: Float[Array, "landmarks 2 2"]


class Scales(NamedTuple):
    """What leads from the channels to landmarks and their errors."""

    unit: Float[Array, ""]  # of the place, in pixels: the face's first size
    lasting: Float[Array, " landmarks"]  # the variance of the lasting error
    outline: Float[Array, "landmarks 2 2"]  # the shape of each ellipse, with a mean variance of one


class State(NamedTuple):
    belief: Gaussian  # of value, velocity and persistent error: (channels, 3, 2) and (channels, 3, 3)
    scales: Scales
    value: Float[Array, "channels 2"]  # as last observed
    variance: Float[Array, " landmarks"]  # of that observation, without the lasting part
    jitter: Float[Array, ""]  # the usual step, squared and in units of that variance
    activity: Float[Array, " channels"]  # the recent variance of the motion a second


def init(motion: Motion, mesh: Float[Array, "landmarks 2"], first: Observation) -> State:
    """The belief before the first frame, which ``step`` must still take in."""
    pose = fit_similarity(mesh, first.landmarks)
    value, covariance = _channels(pose, abs(pose.factor), jnp.zeros(()), first)
    variance = trace2(covariance) / 2
    mean = jnp.zeros((len(value), 3, 2)).at[:, 0].set(value)
    belief = Gaussian(mean, jnp.broadcast_to(jnp.diag(jnp.array([0.1, 1e-4, 1.0])), (len(value), 3, 3)))
    lasting = variance * motion.lasting / (1 + motion.lasting)
    scales = Scales(abs(pose.factor), lasting, covariance / variance[:, None, None])
    return State(belief, scales, value, variance - lasting, jnp.full((), 0.02, float), jnp.zeros(len(value)))


def step(motion: Motion, mesh: Float[Array, "landmarks 2"], state: State, seen: Observation) -> tuple[State, Move]:
    """Take in one frame. Also gives the move that led to it, for the smoother."""
    expected = state.belief.mean[:, 0]
    # The pose of the person's own shape, by the points that are seen best.
    own_shape = fit_similarity(mesh, expected[SHAPE]).inverse()(expected[SHAPE])
    pose = fit_similarity(own_shape, seen.landmarks, weights=1 / trace2(seen.covariance))
    value, covariance = _channels(pose, state.scales.unit, expected[TURN, 1], seen)
    whole = trace2(covariance) / 2
    lasting = jnp.minimum(state.scales.lasting, whole * motion.lasting / (1 + motion.lasting))
    variance = whole - lasting
    outline = state.scales.outline + 0.2 * (covariance / whole[:, None, None] - state.scales.outline)

    # Everything is judged in mesh units, and the place is kept in units of the first size.
    stretch = jnp.ones(len(value)).at[PLACE].set((abs(pose.factor) / state.scales.unit) ** 2)
    steps = ((value - state.value) ** 2).mean(-1) / stretch
    surprise = steps[SHAPE] / jnp.minimum(variance, state.variance)
    jitter = (state.jitter + jnp.exp(jnp.log(surprise + 1e-4).mean())) / 2
    share = motion.fresh + motion.jitter_gain * jitter / (1 + jitter)
    fresh = share * jnp.append(variance, jnp.full(2, motion.pose_noise / (1 / variance).mean()))
    renewal = (
        motion.renewed_by_step * _pooled(mesh, surprise)
        + motion.renewed_by_doubt * _pooled(mesh, jnp.log(variance / state.variance) ** 2)
        + motion.renewed_by_pose * steps[PLACE:].sum()
    )
    keep = jnp.where(seen.found, jnp.append(jnp.exp(-renewal), jnp.zeros(2)), 1)

    sd, sd_before = (jnp.append(jnp.sqrt(own), jnp.zeros(2)) for own in (variance, state.variance))
    explained = sd**2 + sd_before**2 - 2 * keep * sd * sd_before + 2 * fresh
    moved = motion.step_gain * steps**2 / (steps + motion.margin * explained)
    moved = moved.at[SHAPE].set((moved[SHAPE] + _pooled(mesh, moved[SHAPE])) / 2)
    moved = moved + QUICK_GAIN * _quick(len(mesh)) * steps**2 / (steps + QUICK_MARGIN * fresh)
    unseen = motion.unseen_gain * state.activity + motion.unseen_drift
    wander = jnp.where(seen.found, moved + motion.drift * seen.elapsed, unseen * seen.elapsed)
    move = jax.vmap(_move, (None, None, 0, 0))(motion, seen.elapsed, wander * stretch, keep)

    design = jnp.stack([jnp.ones_like(sd), jnp.zeros_like(sd), sd], -1)
    predicted = jax.vmap(kalman.predict)(state.belief, move)
    belief = jax.vmap(kalman.update)(predicted, design, value, jnp.where(seen.found, fresh * stretch, jnp.inf))
    activity = state.activity + 0.2 * (jnp.minimum(moved, steps) / jnp.maximum(seen.elapsed, 1e-3) - state.activity)
    new = State(belief, Scales(state.scales.unit, lasting, outline), value, variance, jitter, activity)
    kept = jax.tree.map(lambda own, old: jnp.where(seen.found, own, old), new, state)
    return kept._replace(belief=belief), move


def pose_of(values: Float[Numbers, "... channels 2"], unit: Numbers) -> Similarity:
    xp = values.__array_namespace__()
    return Similarity(xp.exp(to_complex(values[..., TURN, :])) * unit, to_complex(values[..., PLACE, :]) * unit)


def landmark_posterior(belief: Gaussian, scales: Scales) -> Gaussian:
    """In the image."""
    values, variances = belief.mean[:, 0], belief.covariance[:, 0, 0]
    pose = pose_of(values, scales.unit)
    own = (variances[SHAPE] + scales.lasting)[:, None, None] * scales.outline
    turning = isotropic(variances[TURN] * (values[SHAPE] ** 2).sum(-1))
    covariance = sandwich(linear_part(pose.factor), own + turning) + isotropic(variances[PLACE] * scales.unit**2)
    return Gaussian(pose(values[SHAPE]), covariance)


def _channels(pose: Similarity, unit: Array, last_roll: Array, seen: Observation) -> tuple[Array, Array]:
    """The channels' observed values, and the upright landmarks' covariances."""
    roll = last_roll + jnp.angle(pose.factor * jnp.exp(-1j * last_roll))
    rigid = jnp.array([[pose.shift.real / unit, pose.shift.imag / unit], [jnp.log(abs(pose.factor) / unit), roll]])
    upright = pose.inverse()
    return jnp.concatenate([upright(seen.landmarks), rigid]), sandwich(linear_part(upright.factor), seen.covariance)


def _quick(landmarks: int) -> np.ndarray:
    """Which channels are lids and lips."""
    return np.isin(np.arange(landmarks + 2), [*np.ravel(OPENINGS), *MOUTH]) & (landmarks == 68)


def _pooled(mesh: Float[Array, "landmarks 2"], values: Float[Array, " landmarks"]) -> Array:
    """The mean over each landmark's neighbours: skin moves together, and a cover hides a region."""
    weights = jnp.exp(-((mesh[:, None] - mesh) ** 2).sum(-1) / (2 * 0.08**2))
    return weights @ values / weights.sum(1)


def _move(motion: Motion, elapsed: Array, wander: Array, keep: Array) -> Move:
    fade = jnp.exp(-elapsed / motion.coasting)
    matrix = jnp.array([[1, motion.coasting * (1 - fade), 0], [0, fade, 0], [0, 0, keep]])
    speed = motion.momentum * wander / jnp.maximum(elapsed, 1e-2) ** 2
    return Move(matrix, jnp.array([wander, speed, 1 - keep**2]) + TINY)

"""Fit the temporal model's parameters, and print them for ``probface.tracking.motion.Motion``.

    python analysis/motion.py DATA

The clips are the aligner's validation faces under known motion. The loss is the Student-t surprise of each landmark's
true place, and of its displacement over 1 and over 25 frames, under the smoothed posterior; and the mean error, to
which a heavy-tailed surprise pays little heed.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import probface as pf
from probface.evaluation.sequence import lively
from probface.inference import kalman, student
from probface.inference.gaussian import Gaussian, isotropic, sandwich
from probface.inference.geometry import bounding_box, linear_part
from probface.io import benchmarks
from probface.tracking import motion
from probface.tracking.motion import PLACE, SHAPE, TURN, Motion, Observation
from probface.training.labelled import split_faces
from probface.training.recipes import read_recipe

FRAMES, LAGS = 75, (1, 25)
# Holds each parameter's logarithm near its first guess where the clips say nothing.
RIDGE = 0.002
# The nats that an error of one eye distance costs.
ERROR_COST = 800


def clips(data: Path) -> list[tuple[Observation, np.ndarray]]:
    """Fits and truths. Every third clip loses a few frames, so that gaps are fitted too."""
    rng = np.random.default_rng(0)
    _, held_out = split_faces(benchmarks.read_300w(data / "300w", "train"), read_recipe("default"))
    made = []
    for number, face in enumerate(held_out[::6]):
        frames, truth = map(np.array, zip(*lively(face, rng, FRAMES), strict=True))
        if number % 3 == 0:
            frames[rng.integers(10, 55) :][: rng.integers(2, 10)] = 90
        stays = pf.track(frames, box=bounding_box(truth[0])).stays
        if stays and stays[0].trajectory.frames == FRAMES:
            made.append((stays[0].trajectory.observations, truth))
    return made


def surprises(parameters: Motion, mesh: jax.Array, dof: float, seen: Observation, truth: jax.Array) -> jax.Array:
    def forwards(state: motion.State, one: Observation) -> tuple:
        state, move = motion.step(parameters, mesh, state, one)
        return state, (state.belief, state.scales, move)

    def backwards(later: Gaussian, step: kalman.Backward) -> tuple:
        return jax.vmap(kalman.smooth)(step, later), later

    first = motion.init(parameters, mesh, Observation(*(part[0] for part in seen)))
    last, (filtered, scales, moves) = jax.lax.scan(forwards, first, seen)
    steps = jax.vmap(jax.vmap(kalman.backward))(_at(filtered, slice(-1)), _at(moves, slice(1, None)))
    start, rest = jax.lax.scan(backwards, last.belief, steps, reverse=True)
    smoothed = jax.tree.map(lambda one, others: jnp.concatenate([one[None], others]), start, rest)
    points = jax.vmap(motion.landmark_posterior)(smoothed, scales)
    errors = truth - points.mean
    eyes = jnp.linalg.norm(truth[:, 36] - truth[:, 45], axis=-1, keepdims=True)
    mean_error = (jnp.linalg.norm(errors, axis=-1) / eyes).mean()
    losses = [ERROR_COST * mean_error, -student.log_density(errors, points.covariance, dof).mean()]

    variances = smoothed.covariance[..., 0, 0]
    turn = linear_part(motion.pose_of(smoothed.mean[:, :, 0], scales.unit).factor)[:, None]
    for lag in LAGS:
        early = np.arange(0, FRAMES - lag, max(1, lag // 4))
        late = early + lag
        cross = smoothed.covariance[late][..., 0]
        for back in reversed(range(lag)):
            cross = (steps.gain[early + back] * cross[..., None, :]).sum(-1)
        moved = variances[early] + variances[late] - 2 * cross[..., 0]
        own = moved[:, SHAPE] + (jnp.sqrt(scales.lasting[late]) - jnp.sqrt(scales.lasting[early])) ** 2
        turning = moved[:, TURN, None] * (mesh**2).sum(-1)
        covariance = sandwich(turn[late], own[..., None, None] * scales.outline[late] + isotropic(turning))
        covariance += isotropic(moved[:, PLACE, None] * scales.unit[0] ** 2)
        # An error turns and grows with the face.
        change = (turn[late] - turn[early])[..., 0]
        covariance += isotropic((change**2).sum(-1) * (variances[early, SHAPE] + scales.lasting[early]))
        losses.append(-student.log_density(errors[late] - errors[early], covariance, dof).mean())
    return jnp.array(losses)


def _at(tree: object, index: slice) -> object:
    return jax.tree.map(lambda part: part[index], tree)


if __name__ == "__main__":
    model = pf.Aligner().model
    made = clips(Path(sys.argv[1]))
    with jax.enable_x64(True):
        stacked = jax.tree.map(lambda *parts: np.array(parts, bool if parts[0].dtype == bool else float), *made)
        mesh, dof, guess = np.asarray(model.mesh.mean, float), float(model.calibration.dof), np.log(Motion())

        @jax.jit
        @jax.value_and_grad
        def loss(logs: jax.Array, stacked: tuple) -> jax.Array:
            of_clip = jax.checkpoint(lambda clip: surprises(Motion(*jnp.exp(logs)), mesh, dof, *clip).sum())
            return jax.lax.map(of_clip, stacked).mean() + RIDGE * ((logs - guess) ** 2).sum()

        best = minimize(
            lambda logs: jax.device_get(loss(logs, stacked)), guess, jac=True, tol=1e-5, method="L-BFGS-B"
        ).x
        print(len(made), "clips; loss", loss(guess, stacked)[0], "->", loss(best, stacked)[0])
    for name, value in zip(Motion._fields, np.exp(best), strict=True):
        print(f"{name} = {value:.2g}")

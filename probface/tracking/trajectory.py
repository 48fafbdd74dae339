"""The posterior of one unbroken stay of a face: filtered forwards, then smoothed or sampled backwards.

Only the fits and the filter's state at each block's start are kept, so an hour of video needs little memory. The
filter runs in double precision, since it knows a step a thousand times better than a place.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.alignment.model import AlignmentModel
from probface.inference import kalman
from probface.inference.gaussian import Gaussian, sqrt2
from probface.inference.kalman import Backward, Move
from probface.inference.runtime import compiled
from probface.tracking import motion
from probface.tracking.motion import SHAPE, Motion, Observation, Scales, State

# Frames in one compiled call, whatever the clip's length.
BLOCK = 32


class Block(NamedTuple):
    """By frame."""

    smoothed: Gaussian
    landmarks: Gaussian
    steps: Backward
    scales: Scales


class _Later(NamedTuple):
    """The next frame's posterior, and the move to it."""

    belief: Gaussian
    move: Move


class Trajectory(NamedTuple):
    model: AlignmentModel
    motion: Motion
    observations: Observation  # by frame
    starts: list[State]  # of each block, and then the end

    @property
    def frames(self) -> int:
        return len(self.observations.found)

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """From the last frames to the first."""
        later = None
        for index in reversed(range(len(self.starts) - 1)):
            frames = slice(index * BLOCK, min(self.frames, (index + 1) * BLOCK))
            with jax.enable_x64(True):
                later = later or _end(self.starts[-1].belief)
                seen = _padded(self.observations, frames.start)
                later, block = jax.device_get(_smooth(self.motion, _mesh(self.model), self.starts[index], seen, later))
            yield frames, _first(block, frames.stop - frames.start)

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of whole paths, ``(draws, frames, landmarks, 2)``, from the last frames to the first.

        The channels' noises are correlated as one photo's errors are, and a path shares one Student-t scale.
        """
        dof, root = float(self.model.calibration.dof), np.asarray(self.model.calibration.correlation_root)
        spread = np.sqrt((dof - 2) / rng.chisquare(dof, count)).astype(np.float32)

        def noise(size: int) -> Float[np.ndarray, "channels 2 size draws"]:
            normal = rng.standard_normal((len(root) + 4, size * count), np.float32)
            normal[:-4] = root @ normal[:-4]
            return normal.reshape(-1, 2, size, count) * spread

        lasting = noise(1)[SHAPE, :, 0]
        last = np.linalg.cholesky(self.starts[-1].belief.covariance)
        deviation = last.astype(np.float32)[:, None] @ noise(3)
        for frames, block in self.blocks():
            gains, roots = (part.astype(np.float32)[:, :, None] for part in block.steps[1:])
            offsets = np.empty((len(gains), *deviation[:, :, 0].shape), np.float32)
            for index in reversed(range(len(gains))):
                deviation = gains[index] @ deviation + roots[index] @ noise(3)
                offsets[index] = deviation[:, :, 0]
            own = offsets[:, SHAPE] + np.sqrt(block.scales.lasting, dtype=np.float32)[..., None, None] * lasting
            offsets[:, SHAPE] = sqrt2(block.scales.outline).astype(np.float32) @ own
            values = np.moveaxis(offsets, -1, 0) + block.smoothed.mean[:, :, 0].astype(np.float32)
            yield frames, motion.pose_of(values, block.scales.unit.astype(np.float32))(values[..., SHAPE, :])


def filter_stay(model: AlignmentModel, observations: Observation, parameters: Motion) -> Trajectory:
    """The first frame must show the face."""
    with jax.enable_x64(True):
        starts = [jax.device_get(_init(parameters, _mesh(model), Observation(*(own[0] for own in observations))))]
        for first in range(0, len(observations.found), BLOCK):
            starts.append(jax.device_get(_filter(parameters, _mesh(model), starts[-1], _padded(observations, first))))
    return Trajectory(model, parameters, observations, starts)


def filter_frame(
    model: AlignmentModel, state: State | None, seen: Observation, parameters: Motion
) -> tuple[State, Gaussian]:
    """One step for live use, and the landmarks after it."""
    with jax.enable_x64(True):
        state = _init(parameters, _mesh(model), seen) if state is None else state
        return jax.device_get(_filter_one(parameters, _mesh(model), state, seen))


def _mesh(model: AlignmentModel) -> np.ndarray:
    return np.asarray(model.mesh.mean, float)


def _padded(observations: Observation, first: int) -> Observation:
    """A whole block. Past the end come frames that take no time and show nothing."""
    frames = np.arange(first, first + BLOCK)
    real = frames < len(observations.found)
    block = Observation(*(part[np.where(real, frames, first)] for part in observations))
    return block._replace(elapsed=block.elapsed * real, found=block.found & real)


def _first(block: Block, count: int) -> Block:
    return jax.tree.map(lambda part: part[:count], block)


def _end(last: Gaussian) -> _Later:
    """After the last frame comes a copy of it."""
    channels = len(last.mean)
    return _Later(last, Move(np.tile(np.eye(3), (channels, 1, 1)), np.full((channels, 3), motion.TINY)))  # type: ignore[arg-type]


def _wide(seen: Observation) -> Observation:
    return seen._replace(landmarks=seen.landmarks.astype(float), covariance=seen.covariance.astype(float))


@compiled()
def _init(parameters: Motion, mesh: Array, first: Observation) -> State:
    return motion.init(parameters, mesh, _wide(first))


@compiled()
def _filter_one(parameters: Motion, mesh: Array, state: State, seen: Observation) -> tuple[State, Gaussian]:
    state, _ = motion.step(parameters, mesh, state, _wide(seen))
    return state, motion.landmark_posterior(state.belief, state.scales)


@compiled()
def _filter(parameters: Motion, mesh: Array, state: State, seen: Observation) -> State:
    return jax.lax.scan(partial(motion.step, parameters, mesh), state, _wide(seen))[0]


@compiled()
def _smooth(parameters: Motion, mesh: Array, start: State, seen: Observation, later: _Later) -> tuple[_Later, Block]:
    def forwards(state: State, one: Observation) -> tuple[State, tuple[Gaussian, Scales, Move]]:
        state, move = motion.step(parameters, mesh, state, one)
        return state, (state.belief, state.scales, move)

    def backwards(belief: Gaussian, step: Backward) -> tuple[Gaussian, Gaussian]:
        belief = jax.vmap(kalman.smooth)(step, belief)
        return belief, belief

    _, by_frame = jax.lax.scan(forwards, start, _wide(seen))
    filtered, scales, moves = by_frame
    onwards = jax.tree.map(lambda own, last: jnp.concatenate([own[1:], last[None]]), moves, later.move)
    steps = jax.vmap(jax.vmap(kalman.backward))(filtered, onwards)
    first, smoothed = jax.lax.scan(backwards, later.belief, steps, reverse=True)
    landmarks = jax.vmap(motion.landmark_posterior)(smoothed, scales)
    return _Later(first, Move(*(part[0] for part in moves))), Block(smoothed, landmarks, steps, scales)

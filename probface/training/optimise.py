"""Gradient descent with checkpoints. A resumed run ends with the weights of an uninterrupted one."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from optax.contrib import MuonDimensionNumbers, muon

from probface.errors import ProbfaceError
from probface.inference.layers import Weights
from probface.inference.runtime import cores
from probface.io import archive
from probface.io.progress import progress
from probface.training.batches import Batch, batches

log = logging.getLogger(__name__)
CHECKPOINT_STEPS = 500


class Schedule(NamedTuple):
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float
    seed: int
    hold: int = 0  # steps at the full rate, before it starts to fall


class _State(NamedTuple):
    weights: Weights
    moments: optax.OptState


def optimise(
    loss: Callable[..., jax.Array],
    weights: Weights,
    draw_example: Callable[[np.random.Generator, float], tuple[np.ndarray, ...]],
    schedule: Schedule,
    checkpoint: Path | None,
    fingerprint: str,
) -> Weights:
    """Minimise ``loss(weights, *batch)``.

    ``draw_example`` is told the share of the steps done. ``fingerprint`` ties a checkpoint to its recipe and data.
    """
    optimiser = _optimiser(weights, schedule)

    @jax.jit
    def step(state: _State, *batch: np.ndarray) -> tuple[_State, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(state.weights, *batch)
        updates, moments = optimiser.update(gradient, state.moments, state.weights)
        return _State(optax.apply_updates(state.weights, updates), moments), value

    state, done = _State(weights, optimiser.init(weights)), 0
    if checkpoint and checkpoint.exists():
        state, done = _resume(checkpoint, state, fingerprint)
        log.info("resuming at step %d", done)

    def draw(index: int) -> Batch:
        rng = np.random.default_rng([schedule.seed, index])
        examples = [draw_example(rng, index / schedule.steps) for _ in range(schedule.batch)]
        return [np.stack(part) for part in zip(*examples, strict=True)]

    # A Python loop: on the CPU a convolution's gradient runs many times slower inside lax.scan.
    losses = []
    steps = range(done, schedule.steps)
    workers = 0 if jax.default_backend() == "cpu" else cores()
    for index, batch in zip(progress(steps, "training"), batches(draw, steps, workers), strict=True):
        state, value = step(state, *batch)
        losses.append(value)
        if (index + 1) % CHECKPOINT_STEPS == 0 or index + 1 == schedule.steps:
            if not np.isfinite(losses).all():
                raise ProbfaceError("training diverged; lower the recipe's learning_rate")
            log.info("step %d of %d: loss %.4f", index + 1, schedule.steps, np.mean(losses))
            losses.clear()
            if checkpoint:
                leaves = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(state))}
                archive.save(checkpoint, "checkpoint", leaves, {"step": index + 1, "fingerprint": fingerprint})
    return state.weights


def _resume(checkpoint: Path, like: _State, fingerprint: str) -> tuple[_State, int]:
    """The saved state, and how many steps led to it."""
    with archive.load(checkpoint, "checkpoint") as (arrays, metadata):
        if metadata["fingerprint"] != fingerprint:
            raise ProbfaceError(f"{checkpoint}: comes from another recipe or other data; delete it to start anew")
        leaves = [arrays[str(i)] for i in range(len(arrays))]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), metadata["step"]


def _optimiser(weights: Weights, schedule: Schedule) -> optax.GradientTransformation:
    """Muon on the kernels and Adam on the biases; the rate warms up, holds, then falls linearly to zero."""
    warm_up = max(1, min(100, schedule.steps // 10))
    rise = optax.linear_schedule(0, schedule.learning_rate, warm_up)
    falling = max(1, schedule.steps - warm_up - schedule.hold)
    fall = optax.linear_schedule(schedule.learning_rate, 0, falling, schedule.hold)
    kernels = {name: MuonDimensionNumbers((0, 1, 2), 3) if w.ndim == 4 else None for name, w in weights.items()}
    return optax.chain(
        optax.clip_by_global_norm(5.0),
        muon(
            optax.join_schedules([rise, fall], [warm_up]),
            weight_decay=schedule.weight_decay,
            muon_weight_dimension_numbers=kernels,
            consistent_rms=0.2,
        ),
    )

"""The Kalman filter and smoother against one dense Gaussian over the whole path."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from probface.inference import kalman
from probface.inference.gaussian import Gaussian

FRAMES, SIZE = 4, 3


@jax.jit
def smoothed(moves, designs, values, noises):
    belief, steps = Gaussian(np.zeros((SIZE, 2)), np.eye(SIZE)), []
    for frame in range(FRAMES):
        move = kalman.Move(*(part[frame] for part in moves))
        steps.append(kalman.backward(belief, move))
        belief = kalman.update(kalman.predict(belief, move), designs[frame], values[frame], noises[frame])
    beliefs = [belief]
    for step in steps[:0:-1]:
        beliefs.insert(0, kalman.smooth(step, beliefs[0]))
    return beliefs, steps[-1].gain @ belief.covariance


@given(st.integers(0, 2**32))
def test_the_smoother_is_exact_with_a_missing_frame(seed):
    rng = np.random.default_rng(seed)
    moves = kalman.Move(rng.normal(0, 0.6, (FRAMES, SIZE, SIZE)), rng.lognormal(-1, 1, (FRAMES, SIZE)))
    designs, values, noises = rng.normal(size=(FRAMES, SIZE)), rng.normal(size=(FRAMES, 2)), rng.lognormal(size=FRAMES)
    noises[rng.integers(FRAMES)] = np.inf
    with jax.enable_x64(True):
        beliefs, last_two = jax.device_get(smoothed(moves, designs, values, noises))

    rows = [np.eye(SIZE, SIZE * (FRAMES + 1))]
    for frame, (matrix, variances) in enumerate(zip(*moves, strict=True), 1):
        rows.append(matrix @ rows[-1] + np.sqrt(variances)[:, None] * np.eye(*rows[0].shape, SIZE * frame))
    root, design = np.vstack(rows[1:]), block_diag(*designs)
    covariance = np.linalg.inv(np.linalg.inv(root @ root.T) + design.T / noises @ design)
    mean = covariance @ design.T / noises @ values
    blocks = covariance.reshape(FRAMES, SIZE, FRAMES, SIZE)
    assert_allclose(np.vstack([belief.mean for belief in beliefs]), mean, atol=1e-8)
    assert_allclose([belief.covariance for belief in beliefs], blocks[range(FRAMES), :, range(FRAMES)], atol=1e-8)
    assert_allclose(last_two, blocks[-2, :, -1], atol=1e-8)

"""Batches drawn by workers, as for an accelerator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probface.training import augment
from probface.training.batches import batches


def draw(step):
    return [augment.smooth_field(np.random.default_rng(step), 32, 3)]


def test_workers_draw_the_batches_of_one_process_in_order():
    steps = range(3, 14)
    assert_array_equal(list(batches(draw, steps, workers=2)), [draw(step) for step in steps])


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ValueError, match="non-negative"):
        list(batches(draw, [1, -1], workers=2))

"""The one optimiser loop."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probface as pf
from probface.training import optimise


def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path, monkeypatch):
    monkeypatch.setattr(optimise, "CHECKPOINT_STEPS", 4)
    drawn = []

    def train(checkpoint, stop=None, fingerprint="a"):
        def example(rng, done):
            drawn.append(None)
            if len(drawn) == stop:
                raise KeyboardInterrupt
            return (rng.normal(size=3),)

        def loss(weights, x):
            return ((weights["w"].ravel() - x) ** 2).mean()

        drawn.clear()
        start = {"w": np.ones((1, 1, 1, 3), np.float32)}
        return optimise.optimise(loss, start, example, optimise.Schedule(10, 1, 0.1, 0.0, 0), checkpoint, fingerprint)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "c.npz", stop=7)
    resumed = train(tmp_path / "c.npz")
    assert len(drawn) == 6
    assert_array_equal(resumed["w"], train(None)["w"])
    with pytest.raises(pf.ProbfaceError, match="another recipe"):
        train(tmp_path / "c.npz", fingerprint="b")

"""Seeds, limits and processes."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probface as pf


def width(draws):
    return np.linalg.norm(draws[..., 48, :] - draws[..., 54, :], axis=-1).ravel()


def test_one_seed_gives_different_faces_tracks_and_clips_independent_draws(hopper, collins, gallery):
    ways = [
        lambda still: width(pf.align(still)[0].sample(2000)),
        lambda still: width(pf.align(still)[0].to_arviz().posterior.landmarks.values),
        lambda still: width(pf.track([still]).to_arviz(draws=1000).posterior.landmarks.values),
        lambda still: pf.recognize([still], gallery).to_arviz(2000).posterior.pose.values[0, :, 0],
    ]
    for draws in ways:
        assert_array_equal(draws(hopper), draws(hopper))
        assert abs(np.corrcoef(draws(hopper), draws(collins))[0, 1]) < 0.1


@pytest.mark.parametrize(
    "seed",
    [
        lambda: 2**70,
        lambda: [1, 2],
        lambda: np.random.default_rng(1),
        lambda: np.random.SeedSequence(1),
        lambda: jax.random.key(1),
    ],
)
def test_every_kind_of_seed_repeats_and_differs_from_another(face, seed):
    assert_array_equal(face.sample(5, seed()), face.sample(5, seed()))
    assert (face.sample(5, seed()) != face.sample(5, 0)).all()


def test_none_and_a_generator_give_fresh_draws_that_can_be_repeated(face):
    rng = np.random.default_rng(0)
    for seed in (None, rng):
        assert (face.sample(5, seed) != face.sample(5, seed)).all()
    tree = face.to_arviz(5, seed=None)
    assert_array_equal(tree.posterior.pose, face.to_arviz(5, seed=tree.attrs["seed"]).posterior.pose)


def test_a_long_tracks_tree_is_small_and_too_many_draws_are_refused(hopper):
    track = pf.track([hopper] * 750)
    assert track.to_arviz().nbytes < 15e6
    with pytest.raises(pf.ProbfaceError, match="2 chains of 100,000 draws over 750 frames"):
        track.to_arviz(draws=100_000)


POOL = """
import multiprocessing, probface as pf
from probface.evaluation import demo
def count(_):
    return len(pf.align(demo.portrait()))
count(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(count, [0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and CPU affinity")
def test_a_forked_worker_says_to_spawn_and_threads_follow_the_affinity():
    pinned = "import os; from probface.inference import runtime; os.sched_setaffinity(0, [{}]); print(runtime.cores())"
    code = pinned.format(min(os.sched_getaffinity(0))) + POOL
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["1"]
    assert "ProbfaceError" in done.stderr and "get_context('spawn')" in done.stderr

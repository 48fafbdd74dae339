"""Training aligners and finders from end to end."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import probface as pf
from probface.evaluation.sequence import Puppet
from probface.io.annotations import read_pts, write_pts

MARKUP = [36, 39, 42, 45, 30, 48, 54, 8]


@pytest.fixture(scope="module")
def puppet(hopper):
    """Its points are model-labelled, and stored so that retraining the shipped aligner does not change the task."""
    return Puppet(hopper, read_pts(Path(__file__).with_name("hopper.pts")))


@pytest.fixture(scope="module")
def faces(tmp_path_factory, puppet):
    """A small set in a markup of its own, with one missing point."""
    folder = tmp_path_factory.mktemp("faces")
    for index in range(24):
        pixels, points = puppet.frame(0.37 * index, index)
        points[36] = np.nan if index == 3 else points[36]
        Image.fromarray(pixels).save(folder / f"face{index}.png")
        write_pts(folder / f"face{index}.pts", points[MARKUP])
    return folder


NETWORK = (
    "[detector]\ncrop_size = 32\nchannels = [8, 8, 8, 8, 16]\n[schedule]\nsteps = 2000\nbatch = 8\nlearning_rate = 0.02"
)


@pytest.mark.parametrize(
    ("recipe", "error"), [('kind = "mosse"', 0.55), (f'kind = "network"\n{NETWORK}', 1.5)], ids=["mosse", "network"]
)
def test_a_model_is_trained_on_any_markup(tmp_path, faces, puppet, recipe, error):
    (tmp_path / "recipe.toml").write_text(recipe)
    pf.train(tmp_path / "recipe.toml", faces, tmp_path / "mine.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.npz", "recipe.toml"]
    pixels, points = puppet.frame(50.2, 0)
    box = np.r_[points.min(0) - 4, np.ptp(points, axis=0)]  # high on the face, as detectors put it
    aligner = pf.Aligner(tmp_path / "mine.npz")
    fitted = aligner.fit(pixels, box)
    start, end = np.linalg.norm(fitted.iterations[[0, -1]] - points[MARKUP], axis=-1).mean(1)
    assert end < error < start
    assert aligner.align(pixels)[0].contains(points[MARKUP], 0.99).all()


def test_a_finder_is_trained(tmp_path, faces, puppet):
    (tmp_path / "empty").mkdir()
    Image.effect_noise((200, 200), 60).save(tmp_path / "empty" / "noise.png")
    schedules = "[schedule]\nsteps = 300\nbatch = 6\nlearning_rate = 0.02\n[judge]\nsteps = 5\nbatch = 4"
    (tmp_path / "recipe.toml").write_text(f'kind = "finder"\n{schedules}')
    pf.train(tmp_path / "recipe.toml", faces, tmp_path / "mine.npz", backgrounds=[tmp_path / "empty"])
    pixels, points = puppet.frame(50.2, 0)
    assert_allclose(pf.Aligner(finder=tmp_path / "mine.npz").align(pixels)[0].landmarks, points, atol=4)

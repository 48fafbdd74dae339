import numpy as np
import pytest
from PIL import Image

import probface as pf
from probface.evaluation import demo
from probface.tracking.embedder import FIVE_POINTS, Embedder
from probface.training.embedding import _turned

RECIPE = """
kind = "embedding"
aligned = {}
validation = 1e-9
[network]
channels = [8, 8, 16, 16]
blocks = [0, 0, 1, 0]
size = 8
[schedule]
steps = 150
hold = 0
batch = 16
learning_rate = 0.02
"""


def test_an_embedding_learns_its_people_from_photos(tmp_path, hopper, collins, clip):
    stills = [hopper, collins, demo.lookalike(hopper, 1)]
    for person, still in enumerate(stills):
        (tmp_path / "people" / str(person)).mkdir(parents=True)
        for index, pixels in enumerate(clip(still, 3)):
            Image.fromarray(pixels).save(tmp_path / "people" / str(person) / f"{index}.png")
    (tmp_path / "recipe.toml").write_text(RECIPE.format("true"))
    with pytest.raises(pf.ProbfaceError, match="set aligned = false"):
        pf.train(tmp_path / "recipe.toml", tmp_path / "people", tmp_path / "mine.npz")
    (tmp_path / "recipe.toml").write_text(RECIPE.format("false"))
    pf.train(tmp_path / "recipe.toml", tmp_path / "people", tmp_path / "mine.npz")

    embed = Embedder(tmp_path / "mine.npz")
    views = [view for still in stills for view in clip(still, 12, seed=1)[7::4]]
    vectors = np.array([embed(view, pf.align(view)[0]) for view in views])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines, same = vectors @ vectors.T, np.kron(np.eye(3), np.ones((2, 2))) > 0
    assert cosines[same].min() > 0.8 and cosines[~same].max() < 0.3
    assert pf.Gallery(embedding=tmp_path / "mine.npz").network == embed.network != Embedder().network

    # At a rate that can teach nothing, a run keeps what it started from.
    (tmp_path / "recipe.toml").write_text(RECIPE.format("false").replace("0.02", "1e-9"))
    pf.train(tmp_path / "recipe.toml", tmp_path / "people", tmp_path / "more.npz", start=tmp_path / "mine.npz")
    kept = Embedder(tmp_path / "more.npz")(views[0], pf.align(views[0])[0])
    assert kept @ vectors[0] / np.linalg.norm(kept) > 0.999
    with pytest.raises(pf.ProbfaceError, match="other layers"):
        pf.train(tmp_path / "recipe.toml", tmp_path / "people", tmp_path / "more.npz", start="embedding")


def test_a_made_up_nod_moves_the_nose_against_the_cheeks():
    nose, cheek = places = np.float32([FIVE_POINTS[2], FIVE_POINTS[2] + (20, 0)])
    assert _turned(places, np.zeros(2)) == pytest.approx(places)
    nose_source, cheek_source = _turned(places, np.array([0, 0.3]))
    assert nose_source[1] < nose[1] - 1
    assert cheek_source[1] > cheek[1] + 1

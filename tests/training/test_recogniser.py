"""Recipes, and training a recogniser."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import probface as pf
from probface.evaluation import demo
from probface.recognition.features import join, sight
from probface.recognition.following import Seen
from probface.recognition.quality import COVARIATES
from probface.training.blocks import fit_blocks
from probface.training.recipes import read_recipe
from probface.training.samples import Sample


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("modes = 3", "kind must be"),
        ('kind = "mosse"\nmode = 3', "a key must be"),
        ('kind = "mosse"\nmodes = "3"', "type int"),
        ('kind = "mosse"\nmodes = 0', "positive"),
        ("kind = ", "no TOML"),
    ],
)
def test_a_bad_recipe_is_refused(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(pf.ProbfaceError, match=cause):
        read_recipe(tmp_path / "a.toml")


def test_what_all_profiles_share_is_dropped(hopper, face):
    rng, still = np.random.default_rng(0), sight(hopper, face).stills
    side = 1.5 * rng.standard_normal(still.learned.shape)

    def picture(person, turned):
        quality = still.quality.copy()
        quality[0, COVARIATES.index("turned")] = 2.5 * turned
        learned = person + turned * side + 0.3 * rng.standard_normal(side.shape)
        jets = rng.standard_normal(still.jets.shape)
        stills = still._replace(learned=learned, jets=jets, quality=quality)
        return Sample(None, [Seen(0.0, SimpleNamespace(stills=stills))], [])

    people = [[picture(person, turned) for turned in (0, 1)] for person in rng.standard_normal((210, *side.shape))]
    recogniser = fit_blocks([people], [], read_recipe("recogniser") | {"nuisance": 1})
    fronts, profiles = (recogniser.directions(join(own[turned].first for own in people))[0] for turned in (0, 1))
    assert abs(np.triu(profiles @ profiles.T, 1)).sum() / (210 * 209 / 2) < 0.1
    assert (fronts * profiles).sum(1).mean() > 0.85


@pytest.mark.filterwarnings("ignore::probface.ProbfaceWarning")
def test_a_recogniser_is_trained_with_the_users_embedding(tmp_path, hopper, clip):
    def badge(pixels, face):
        """Each person wears their number in the corner."""
        return np.eye(9)[pixels[0, 0, 0]] + 0.1

    people = [np.array(clip(demo.lookalike(hopper, person), 3)) for person in range(9)]
    for person, frames in enumerate(people):
        frames[:, 0, 0] = person
        (tmp_path / "people" / str(person)).mkdir(parents=True)
        for index in range(2):
            Image.fromarray(frames[index]).save(tmp_path / "people" / str(person) / f"{index}.png")
    pf.train("recogniser", tmp_path / "people", tmp_path / "mine.npz", embedding=badge)

    gallery = pf.Gallery(embedding=badge)
    gallery.enroll("one", people[1][0])
    honest, swapped = people[1][2], people[1][2].copy()
    swapped[0, 0] = 2
    with_own, with_other = (pf.recognize([frame], gallery, model=tmp_path / "mine.npz") for frame in (honest, swapped))
    assert (with_own.identity, with_other.identity) == ("one", None)
    with pytest.raises(pf.ProbfaceError, match="same embedding function"):
        pf.recognize([honest], gallery)
    gallery.save(tmp_path / "cast.npz")
    with pytest.raises(pf.ProbfaceError, match="needs the embedding function"):
        pf.recognize([honest], tmp_path / "cast.npz", model=tmp_path / "mine.npz")

"""Recipes, and training a recogniser."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import probface as pf
from probface.evaluation import demo
from probface.inference.geometry import unit
from probface.recognition import look
from probface.recognition.features import join, sight
from probface.recognition.following import Seen
from probface.recognition.identity.people import log_posterior, summarise_features
from probface.recognition.identity.recogniser import shipped_recogniser
from probface.recognition.quality import COVARIATES
from probface.training.blocks import fit_blocks
from probface.training.recipes import read_recipe
from probface.training.samples import Sample
from probface.training.variances import Trials, _trial, trial_log_probability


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


def sample_of(stills):
    return Sample(None, [Seen(0.0, SimpleNamespace(stills=stills))], [])


def test_what_all_profiles_share_is_dropped_from_profiles_alone(hopper, face):
    rng, still = np.random.default_rng(0), sight(hopper, face).stills
    side = 1.5 * rng.standard_normal(still.learned.shape)

    def picture(person, turned):
        quality = still.quality.copy()
        quality[0, COVARIATES.index("turned")] = 2.5 * turned
        learned = person + turned * side + 0.3 * rng.standard_normal(side.shape)
        jets = rng.standard_normal(still.jets.shape)
        return sample_of(still._replace(learned=learned, jets=jets, quality=quality))

    people = [[picture(person, turned) for turned in (0, 1)] for person in rng.standard_normal((210, *side.shape))]
    recogniser = fit_blocks([people], [], read_recipe("recogniser") | {"nuisance": 1})
    stills = [join(own[turned].first for own in people) for turned in (0, 1)]
    fronts, profiles = (recogniser.direction("learned", own) for own in stills)
    plain_fronts, plain_profiles = (recogniser._replace(flaws={}).direction("learned", own) for own in stills)
    assert (profiles.mean(0) ** 2).sum() < 0.01 < 0.1 < (plain_profiles.mean(0) ** 2).sum()
    assert (fronts * profiles).sum(1).mean() > 0.8
    assert (fronts * plain_fronts).sum(1).min() > 0.9999


def test_looks_differ_little_along_the_ways_in_which_a_studio_varies(hopper, face):
    rng, still = np.random.default_rng(0), sight(hopper, face).stills
    varying, steady = 3 * np.eye(look.SIZE, dtype=np.float32)[:2]
    stills = [
        still._replace(jets=rng.standard_normal(still.jets.shape), look=still.look + amount * varying)
        for amount in rng.standard_normal(40)
    ]
    people = [[sample_of(own) for own in stills[first : first + 2]] for first in range(0, 40, 2)]
    recogniser = fit_blocks([people], [], read_recipe("recogniser") | {"nuisance": 1})
    one, along, across = (
        recogniser.direction("look", still._replace(look=still.look + step))[0] for step in (0, varying, steady)
    )
    assert one @ along > 0.95
    assert one @ across < 0.5


@pytest.mark.parametrize("stills", [1, 3])
def test_a_trial_gets_the_answer_that_users_get(stills):
    rng, variances = np.random.default_rng(0), shipped_recogniser().variances
    owners = np.repeat(np.arange(3), stills)
    studio, people = rng.standard_normal((3, 1, 60)), rng.standard_normal((3, 3, 60))
    vectors = unit(0.5 * studio + people[:, [*owners, 0]] + 3.5 * rng.standard_normal((3, len(owners) + 1, 60)))
    quality = np.full((len(owners) + 1, len(COVARIATES)), 0.1, np.float32)
    cosines = np.einsum("bif,bjf->ijb", vectors, vectors)
    trial = Trials(*_trial(cosines, quality, np.arange(len(owners)).reshape(3, stills), len(owners), 1), 0)

    poor = variances.poor(quality)
    features = np.float32(vectors * np.sqrt(1 + poor).T[..., None])
    gallery = summarise_features(variances, tuple(features[:, :-1]), poor[:-1], owners)
    face = summarise_features(variances, tuple(features[:, -1:]), poor[-1:], np.zeros(1, int))
    expected = log_posterior(variances, gallery, np.array([1, 1, 1, 3]) / 6, face, 0)[0]
    assert expected < -0.01
    assert trial_log_probability(variances, trial) == pytest.approx(expected, abs=2e-3)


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

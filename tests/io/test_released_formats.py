"""Files that a release wrote open whole for ever. Never write these again: add the next release's beside them.

Format 1 is from 0.1.0 and format 2 from 0.2.0. The faces are the two portraits in conftest.py, and warps of one.
"""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probface as pf

DATA = Path(__file__).parents[1] / "data"
BOX = [82, 78, 92, 88]
EYES_AND_CHIN = [0, 3, 7]
SPELLINGS = ["José", unicodedata.normalize("NFD", "José"), "collins "]


def badge(pixels, face):
    """Each person wears their number in the corner."""
    return np.eye(9)[pixels[0, 0, 0]] + 0.1


def wearing(pixels, number):
    pixels = pixels.copy()
    pixels[0, 0] = number
    return pixels


@pytest.mark.parametrize(
    ("name", "landmarks", "covariance"),
    [
        ("v1", [[103.28, 98.09], [158.67, 95.27], [134.29, 166.22]], [[0.553, 0.075], [0.075, 0.142]]),
        ("network-v2", [[104.22, 97.09], [159.64, 95.03], [134.35, 165.99]], [[0.132, 0.045], [0.045, 0.101]]),
        ("mosse-v2", [[103.54, 97.51], [160.02, 94.51], [134.67, 166.68]], [[0.581, -0.063], [-0.063, 0.479]]),
    ],
)
def test_an_aligner_fits_as_it_did_in_the_release(hopper, name, landmarks, covariance):
    face = pf.Aligner(DATA / f"aligner-{name}.npz").fit(hopper, BOX)
    assert_allclose(face.landmarks[EYES_AND_CHIN], landmarks, atol=0.1)
    assert_allclose(face.covariance[0], covariance, atol=0.03)


def test_a_finder_starts_the_fit_where_it_did_in_the_release(hopper):
    [face] = pf.Aligner(DATA / "aligner-mosse-v2.npz", finder=DATA / "finder-v2.npz").align(hopper)
    assert_allclose(face.iterations[0][EYES_AND_CHIN], [[112.81, 105.44], [155.67, 107.1], [132.17, 159.74]], atol=0.1)
    assert_allclose(face.landmarks[EYES_AND_CHIN], [[103.59, 97.51], [160.03, 94.53], [134.7, 166.66]], atol=0.1)


@pytest.mark.filterwarnings("ignore:.*two names look alike")
@pytest.mark.parametrize(
    ("name", "preset", "names"),
    [
        ("default-v1", "default", ["hopper"]),
        ("paper-v1", "paper", ["hopper"]),
        ("default-v2", "default", ["hopper", "collins"]),
        ("paper-v2", "paper", ["hopper", "collins"]),
        ("badge-v2", "default", ["hopper", "collins"]),
        ("spellings-v2", "default", SPELLINGS),
    ],
)
def test_a_gallery_opens_whole_and_stays_so_when_saved_again(tmp_path, name, preset, names):
    path = DATA / f"gallery-{name}.npz"
    opened = pf.Gallery.load(path)
    opened.save(tmp_path / "again.npz")
    for gallery in (opened, pf.Gallery.load(tmp_path / "again.npz")):
        assert (gallery.preset, gallery.names) == (preset, names)
        with np.load(path) as stored:
            for field in ("points", "jets", "embeddings"):
                kept = np.concatenate([getattr(gallery.people[person], field) for person in names])
                assert_array_equal(kept, stored[field])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_gallery_of_format_1_takes_a_newcomer_and_matches(preset, hopper, collins):
    gallery = pf.Gallery.load(DATA / f"gallery-{preset}-v1.npz")
    gallery.enroll("collins", collins)
    assert [pf.recognize([still], gallery).identity for still in (hopper, collins)] == ["hopper", "collins"]


@pytest.mark.parametrize(("preset", "model"), [("default", None), ("paper", None), ("default", "recogniser-v2.npz")])
def test_a_gallery_and_a_recogniser_name_whom_they_named(preset, model, hopper, collins):
    gallery = DATA / f"gallery-{preset}-v2.npz"
    results = [pf.recognize([still], gallery, model=model and DATA / model) for still in (hopper, collins)]
    assert [result.identity for result in results] == ["hopper", "collins"]


def test_a_recogniser_still_weighs_the_users_embedding(hopper, collins):
    gallery = pf.Gallery.load(DATA / "gallery-badge-v2.npz", embedding=badge)
    stills = [wearing(hopper, 1), wearing(collins, 2), wearing(hopper, 3)]
    results = [pf.recognize([still], gallery, model=DATA / "recogniser-badge-v2.npz") for still in stills]
    assert [result.identity for result in results] == ["hopper", "collins", None]


def test_names_that_look_alike_stay_apart_until_the_user_merges_them(collins):
    with pytest.warns(pf.ProbfaceWarning, match="two names look alike") as caught:
        gallery = pf.Gallery.load(DATA / "gallery-spellings-v2.npz")
    assert pf.recognize([collins], gallery).identity == "collins "
    gallery.enroll("collins", collins)
    assert gallery.names == SPELLINGS

    advice = str(caught[0].message).partition("one person, ")[2]
    exec(advice)
    assert {name: len(stills.points) for name, stills in gallery.people.items()} == {"José": 2, "collins ": 2}

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import probface as pf
from probface.alignment.calibration import TYPICAL_VARIANCE
from probface.alignment.shape import mirror_order
from probface.evaluation import demo
from probface.evaluation.sequence import Puppet
from probface.inference import student
from probface.io.annotations import write_pts
from probface.training import augment, optimise
from probface.training.calibrate import fit_marginals
from probface.training.recipes import read_recipe

MARKUP = [36, 39, 42, 45, 30, 48, 54, 8]


@pytest.fixture(scope="module")
def puppet(hopper, face):
    return Puppet(hopper, face.landmarks)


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
    "[detector]\ncrop_size = 32\nchannels = [8, 8, 8, 8, 16]\n[schedule]\nsteps = 1000\nbatch = 8\nlearning_rate = 0.02"
)


@pytest.mark.parametrize("recipe", ['kind = "mosse"', f'kind = "network"\n{NETWORK}'], ids=["mosse", "network"])
def test_a_model_is_trained_on_any_markup(tmp_path, faces, puppet, recipe):
    (tmp_path / "recipe.toml").write_text(recipe)
    pf.train(tmp_path / "recipe.toml", faces, tmp_path / "mine.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.npz", "recipe.toml"]
    pixels, points = puppet.frame(50.2, 0)
    box = np.r_[points.min(0) - 4, np.ptp(points, axis=0)]  # high on the face, as detectors put it
    aligner = pf.Aligner(tmp_path / "mine.npz")
    fitted = aligner.fit(pixels, box)
    start, end = np.linalg.norm(fitted.iterations[[0, -1]] - points[MARKUP], axis=-1).mean(1)
    assert end < min(3, start)
    assert aligner.align(pixels)[0].contains(points[MARKUP], 0.99).mean() > 0.7


def test_a_finder_is_trained(tmp_path, faces, puppet):
    (tmp_path / "empty").mkdir()
    Image.effect_noise((200, 200), 60).save(tmp_path / "empty" / "noise.png")
    (tmp_path / "recipe.toml").write_text('kind = "finder"\n[schedule]\nsteps = 300\nbatch = 6\nlearning_rate = 0.02')
    pf.train(tmp_path / "recipe.toml", faces, tmp_path / "mine.npz", backgrounds=[tmp_path / "empty"])
    pixels, points = puppet.frame(50.2, 0)
    assert_allclose(pf.Aligner(finder=tmp_path / "mine.npz").align(pixels)[0].landmarks, points, atol=8)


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


def test_augmented_points_stay_on_their_pixels():
    pixels = np.zeros((120, 120), np.uint8)
    pixels[49:52, 69:72] = 255
    portrait = augment.Portrait(pixels, np.array([[70.0, 50], [0, 0], [119, 119], [-300, -300], [400, 400]]))
    for seed in range(20):
        crop, points = augment.random_view(
            portrait, augment.Similarity(np.exp(0.2j), 20 + 0j), 96, np.random.default_rng(seed), 1.0
        )
        assert_allclose((np.indices(crop.shape)[::-1] * crop).sum((1, 2)) / crop.sum(), points[0], atol=0.3)


def test_the_mirror_is_found_from_the_mean_shape(face):
    mean = np.asarray(face.trace.model.mesh.mean, float)
    assert mirror_order(mean)[[0, 8, 36, 48, 61, 66]].tolist() == [16, 8, 45, 54, 63, 66]
    assert mirror_order(mean[[36, 39, 45, 30, 48]]) is None


def test_calibration_recovers_a_known_error_law():
    rng = np.random.default_rng(0)
    raw = TYPICAL_VARIANCE * rng.lognormal(0, 1, (3000, 4, 1, 1)) * np.eye(2)
    errors = student.sample(np.eye(2), 6, 12_000, rng).reshape(3000, 4, 2) * np.sqrt(5 * raw[..., 0, :1])
    fitted = fit_marginals(errors, raw, np.ones((3000, 4)))
    assert abs(fitted.dof - 6) < 1
    assert_allclose(np.median(fitted.covariance(raw, np.eye(2)[None])[..., 0, 0] / raw[..., 0, 0]), 5, rtol=0.1)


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

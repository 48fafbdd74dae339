import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import probface as pf
from probface.io.results import write_netcdf
from probface.recognition.gabor import NINE_POINTS, cut_window
from probface.recognition.paper.frames import tracked_pose


def log_odds(result, name):
    return np.log(result.probabilities[name] / result.unknown)


def test_a_member_is_named_and_a_stranger_is_not(gallery, hopper, clip):
    result = pf.recognize(clip(hopper), gallery)
    assert result.identity == "hopper" and result.probabilities["hopper"] > 0.99
    assert_allclose(sum(result.probabilities.values()) + result.unknown, 1)
    gallery.remove("hopper")
    result = pf.recognize(clip(hopper), gallery)
    assert result.identity is None and result.unknown > 0.9


def test_the_seed_decides_the_result(gallery, hopper, clip):
    first, again, other = (pf.recognize(clip(hopper, 3), gallery, seed=seed, fps=5) for seed in (4, 4, 5))
    xr.testing.assert_identical(first.history, again.history)
    assert first.unknown != other.unknown and first.seed == first.settings["seed"] == 4


def test_repeated_frames_manufacture_no_certainty(gallery, hopper, clip):
    frames = clip(hopper, 5)
    once, slow = pf.recognize(frames, gallery), pf.recognize(np.repeat(frames, 5, 0), gallery, fps=125)
    assert_allclose(log_odds(slow, "hopper"), log_odds(once, "hopper"), rtol=0.1)
    frozen = [np.where(np.arange(3) == index % 3, frames[0] | 1, frames[0]) for index in range(40)]
    assert_allclose(
        log_odds(pf.recognize(frozen, gallery), "hopper"),
        log_odds(pf.recognize(frames[:1], gallery), "hopper"),
        rtol=0.1,
    )


def test_a_prior_shifts_the_odds_by_bayes_rule(gallery, hopper):
    even, tilted = (
        pf.recognize([hopper], gallery, prior=prior) for prior in (None, {"hopper": 1, "collins": 1, None: 18})
    )
    assert_allclose(log_odds(even, "hopper") - log_odds(tilted, "hopper"), np.log(9), atol=1e-4)
    assert pf.recognize([hopper], gallery, prior=[0, 1]).identity is None


def test_cuts_gaps_and_the_person_seen_longest(gallery, hopper, collins, blank, clip):
    result = pf.recognize([blank, *clip(hopper, 12), *clip(blank, 2), *clip(collins, 6)], gallery)
    assert [(one.identity, one.first_frame, one.last_frame) for one in result.segments] == [
        ("hopper", 1, 12),
        ("collins", 15, 20),
    ]
    assert result.identity == "hopper"
    history = result.history
    assert np.flatnonzero(~history.found).tolist() == [0, 13, 14]
    assert not history.log_evidence[13].any()
    assert 0.99 < history.probabilities[14, 0] < history.probabilities[12, 0] == result.probabilities["hopper"]
    assert history.probabilities[-1, 1] > 0.99


def test_two_faces_are_two_tracks(gallery, hopper, collins, clip, face):
    frames = [np.hstack(pair) for pair in zip(clip(hopper), clip(collins), strict=True)]
    result = pf.recognize(frames, gallery)
    assert {track.identity for track in result.tracks} == {"hopper", "collins"}
    assert "identity='hopper'" in repr(result) and "identity='collins'" in repr(result)
    assert {line.get_label().split()[-1] for line in result.plot().lines} >= {"hopper", "collins"}
    assert [one.identity for one in pf.recognize(frames, gallery, box=face.box).segments] == ["hopper"]


def test_no_face_is_an_empty_result(gallery, blank):
    result = pf.recognize([blank] * 2, gallery)
    assert (result.found, result.identity, result.unknown, result.segments) == (False, None, 1, [])
    assert not result.to_arviz()["filter"].found.any() and "no face" in repr(result)


def test_anyone_in_a_crowd_can_be_named_at_any_frame(gallery, hopper, collins, clip):
    crowd, rng, stills = pf.Gallery(), np.random.default_rng(0), gallery.people["hopper"]
    for number in range(200):
        jets, learned = (rng.normal(size=part.shape).astype(np.float32) for part in (stills.jets, stills.learned))
        crowd.add(str(number), stills._replace(jets=jets, learned=learned))
    for name in gallery:
        crowd.add(name, gallery.people[name])
    result = pf.recognize(clip(hopper, 6) + clip(collins, 6), crowd)
    assert [one.identity for one in result.segments] == ["hopper", "collins"]
    assert 16 <= (result.history.particles > 0).sum("identity").max() <= 24
    assert_allclose(result.history.probabilities.sum("identity") + result.history.unknown, 1)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_frame_and_one_identity_survive_netcdf(tmp_path, hopper, preset):
    gallery = pf.Gallery(preset)
    gallery.enroll("$x_é", hopper)
    result = pf.recognize([hopper], gallery, runs=3)
    tree = result.to_arviz(draws=50)
    write_netcdf(tmp_path / "a.nc", tree)
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert tree.posterior.points.dims == ("chain", "draw", "point", "axis")
    assert tree["filter"].distinct.shape == (3, 1, 1) and (tree["filter"].distinct <= tree["filter"].particles).all()
    assert_allclose(
        tree.posterior.points.sel(point=36).mean(("chain", "draw")), pf.align(hopper)[0].landmarks[36], atol=2
    )
    pose = tree.posterior.pose.mean(("chain", "draw"))
    [face] = pf.align(hopper)
    # The paper's model has only the nine inner points to take a size from.
    own = tracked_pose(cut_window(hopper, face, NINE_POINTS)) if "log_beta" in tree.posterior else face.pose.parameters
    assert_allclose(pose[:3], own[:3], atol=4)
    for ax in (result.plot(), result.plot_counts(), result.plot_particles()):
        ax.figure.canvas.draw()
        assert ax.has_data()


def test_simulated_clips_are_read_back_as_their_person(gallery):
    """One recording may happen to look like the other person, so the evidence is averaged over several."""
    model = pf.RecognitionModel(gallery)
    other, gains, errors = model.simulate("collins", 4)["evidence"], [], []
    for seed in range(8):
        simulated = model.simulate("hopper", 4, seed)
        right, wrong = (
            pf.smc(model.state_space, evidence, particles=200, method="guided")
            for evidence in (simulated["evidence"], simulated["evidence"]._replace(slots=other.slots))
        )
        gains.append(right.log_evidence.min() - wrong.log_evidence.max())
        errors.append(right.paths["log_scale"].mean((0, 1))[1:] - simulated["log_scale"][1:])
    assert np.mean(gains) > 3
    assert np.abs(errors).mean() < 0.2


@pytest.mark.parametrize("options", [{"method": "mcmc"}, {"tempered": True}, {"resampling": "pruned"}])
def test_every_sampler_finds_a_change_of_person(gallery, hopper, collins, clip, options):
    result = pf.recognize(clip(hopper, 3) + clip(collins, 2), gallery, fps=5, **options)
    assert [(one.identity, one.frames) for one in result.segments] == [("hopper", 3), ("collins", 2)]
    if "method" in options:  # a Markov chain repeats its states
        assert (result.history.distinct[1] < pf.recognize(clip(hopper, 3), gallery, fps=5).history.particles[1]).all()


def test_arviz_does_not_count_a_particle_twice(paper_gallery, hopper, clip):
    from arviz_stats.base import array_stats

    pose = pf.recognize(clip(hopper, 2), paper_gallery, runs=4).to_arviz().posterior.pose.values
    for draws in np.moveaxis(pose, -1, 0):
        assert array_stats.ess(draws) < len(np.unique(draws)) < 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"particles": 10**9}, "particles must be"),
        ({"particles": 10**6}, "past the limit"),
        ({"method": "guess"}, "method must be"),
        ({"prior": {"nobody": 1}}, "each enrolled name"),
        ({"prior": [1, -1]}, "not negative"),
        ({"seed": -1}, "seed"),
        ({"fps": 0}, "fps"),
        ({"model": "default"}, "kind 'aligner'"),
    ],
)
def test_bad_options_name_their_cause(gallery, blank, options, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        pf.recognize([blank], gallery, **options)


def test_compact_evidence_has_the_same_density(gallery, hopper, clip):
    model = pf.RecognitionModel(gallery)
    seen = model.watch(clip(hopper, 3))
    whole, compact = model.evidence(seen, "hopper"), model.compact_evidence(seen, "hopper")
    path = {"changed": np.zeros(3, int), "log_scale": np.array([0.0, -1, -2])}
    assert max(block.shape[1] for block in compact.features) == 5
    assert_allclose(model.log_density(path, compact), model.log_density(path, whole), rtol=0, atol=0.05)
    model.state_space = model.state_space._replace(proposal=None)
    assert model.compact_evidence(seen, "hopper").features[0].shape == whole.features[0].shape


def test_like_frames_are_weighed_only_now_and_then_and_a_cut_at_once(gallery, hopper, collins):
    moving = [np.roll(hopper, shift, 1) for shift in range(12)]
    history = pf.recognize([*moving, collins], gallery).history.sel(identity="hopper")
    assert np.flatnonzero(history.log_evidence).tolist() == [0, 6, 12]
    middles = history.box[:12, 0] + history.box[:12, 2] / 2
    assert np.diff(middles) == pytest.approx([0, 2] * 5 + [0], abs=0.7)
    assert history.probabilities[11] > 0.99 and history.probabilities[12] < 0.01

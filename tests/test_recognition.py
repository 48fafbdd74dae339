import jax
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import probface as pf
from probface.evaluation.comparison import Run, _notes
from probface.io.results import write_netcdf
from probface.recognition import gabor, paper


def log_odds(result, name):
    return np.log(result.probabilities[name] / result.unknown)


def test_jets_match_the_wavelet_written_out():
    pixels = np.random.default_rng(0).integers(0, 256, (gabor.WINDOW,) * 2).astype(np.uint8)
    jets = gabor.jet_grids(pixels, np.array([[4.5, -7.5]], np.float32), 2)[0]
    y, x = np.mgrid[-32:33, -32:33]
    patch = pixels[80 - 34 : 80 + 35, 92 - 34 : 92 + 35].astype(float)
    for resolution, orientation, row, column in [(0, 0, 2, 2), (2, 3, 0, 4), (4, 7, 3, 1)]:
        k, angle, s = np.pi / 2 * 2 ** (-resolution / 2), np.pi * orientation / 8, 2 * np.pi
        wave = np.exp(1j * k * (x * np.cos(angle) + y * np.sin(angle))) - np.exp(-(s**2) / 2)
        wavelet = k**2 / s**2 * np.exp(-(k**2) * (x**2 + y**2) / (2 * s**2)) * wave
        expected = ((patch - patch.mean())[row : row + 65, column : column + 65] * wavelet).sum()
        assert_allclose(jets[row, column, resolution, orientation::8], [expected.real, expected.imag], atol=2e-3)


def test_the_papers_density_matches_scipy(paper_gallery, hopper):
    model = pf.RecognitionModel(paper_gallery, beta=50)
    evidence = model.evidence(model.watch([hopper]), "hopper")
    betas = np.array([30.0, 40, 50, 60, 70])
    path = {
        "pose": np.zeros((1, 4)),
        "log_alpha": np.zeros(1),
        "log_beta": np.log([betas]),
        "deformation": np.zeros((1, 9, 2)),
    }
    # The enrolment still at its own points: every cosine is 1.
    pole = np.eye(paper.DIMENSION)[0]
    likelihood = special.logsumexp([stats.vonmises_fisher(pole, beta).logpdf(pole) for beta in betas]) - np.log(5)
    priors = model.preset.priors
    prior = stats.norm.logpdf(
        np.r_[np.zeros(5), np.log(betas / 50), np.zeros(18)], 0, np.r_[priors.pose_sd, [0.3] * 6, [1] * 18]
    )
    assert_allclose(model.log_density(path, evidence), likelihood + prior.sum(), atol=0.05)


@pytest.mark.parametrize(
    "options", [{}, {"resampling": "joint"}, {"resampling": "pruned"}, {"method": "mcmc", "particles": 400}]
)
def test_the_paper_preset_names_each_person(paper_gallery, hopper, collins, clip, options):
    paper_gallery.enroll("hopper", clip(hopper, 3, seed=5))
    for name, still in (("hopper", hopper), ("collins", collins)):
        result = pf.recognize(clip(still, 4), paper_gallery, **options)
        assert (result.identity, result.unknown) == (name, 0)
        assert result.probabilities[name] > 0.99
    if options.get("resampling") == "pruned":
        assert result.history.particles[-1].values.tolist() == [300, 3600]


def test_template_matching_scores_the_right_person_best(paper_gallery, collins, clip):
    scores = pf.match_templates(clip(collins, 2), paper_gallery)
    assert scores["collins"] > 0.9 > scores["hopper"]


def test_a_member_is_named_and_a_stranger_is_not(gallery, hopper, clip):
    result = pf.recognize(clip(hopper), gallery)
    assert result.identity == "hopper" and result.probabilities["hopper"] > 0.99
    assert_allclose(sum(result.probabilities.values()) + result.unknown, 1)
    gallery.remove("hopper")
    result = pf.recognize(clip(hopper), gallery)
    assert result.identity is None and result.unknown > 0.9


def test_the_seed_decides_the_result(gallery, hopper, clip):
    first, again, other = (pf.recognize(clip(hopper, 3), gallery, seed=seed) for seed in (4, 4, 5))
    xr.testing.assert_identical(first.history, again.history)
    assert first.unknown != other.unknown and first.seed == first.settings["seed"] == 4


def test_repeated_frames_manufacture_no_certainty(gallery, hopper, clip):
    frames = clip(hopper, 5)
    once, slow = pf.recognize(frames, gallery), pf.recognize(np.repeat(frames, 5, 0), gallery, fps=125)
    assert_allclose(log_odds(slow, "hopper"), log_odds(once, "hopper"), rtol=0.01)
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
    assert_allclose(log_odds(even, "hopper") - log_odds(tilted, "hopper"), np.log(9))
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
    assert {track.identity for track in pf.recognize(frames, gallery).tracks} == {"hopper", "collins"}
    assert [one.identity for one in pf.recognize(frames, gallery, box=face.box).segments] == ["hopper"]


def test_no_face_is_an_empty_result(gallery, blank):
    result = pf.recognize([blank] * 2, gallery)
    assert (result.found, result.identity, result.unknown, result.segments) == (False, None, 1, [])
    assert not result.to_arviz()["filter"].found.any() and "no face" in repr(result)


def test_a_pruned_identity_can_return(gallery, hopper, collins, clip):
    crowd, rng, stills = pf.Gallery(), np.random.default_rng(0), gallery.people["hopper"]
    for number in range(200):
        crowd.add(
            str(number), stills._replace(jets=stills.jets * rng.normal(0.6, 1, stills.jets.shape).astype(np.float32))
        )
    for name in gallery:
        crowd.add(name, gallery.people[name])
    result = pf.recognize(clip(hopper, 6) + clip(collins, 6), crowd)
    assert [one.identity for one in result.segments] == ["hopper", "collins"]
    assert result.history.particles.sel(identity="collins")[5] == 0
    assert (result.history.particles > 0).sum("identity").max() == 24


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_frame_and_one_identity_survive_netcdf(tmp_path, hopper, preset):
    gallery = pf.Gallery(preset)
    gallery.enroll("$x_é", hopper)
    result = pf.recognize([hopper], gallery, runs=3)
    tree = result.to_arviz(draws=50)
    write_netcdf(tmp_path / "a.nc", tree)
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert tree.posterior.points.dims == ("chain", "draw", "point", "axis")
    assert tree["filter"].distinct.shape == (3, 1, 1) and (tree["filter"].distinct < tree["filter"].particles).all()
    assert_allclose(
        tree.posterior.points.sel(point=36).mean(("chain", "draw")), pf.align(hopper)[0].landmarks[36], atol=2
    )
    for ax in (result.plot(), result.plot_counts(), result.plot_particles()):
        ax.figure.canvas.draw()
        assert ax.has_data()


def test_simulation_follows_the_priors(paper_gallery, gallery):
    model = pf.RecognitionModel(paper_gallery, pose_step=(0.001, 0.001, 0.5, 0.5), log_step=0.001)
    path = model.simulate("hopper", frames=400, fps=25 / 4)
    assert_allclose(np.diff(path["pose"][:, 2:], axis=0).std(), 1.0, rtol=0.1)
    assert_allclose((path["jets"] ** 2).sum((1, 3)), 1, atol=1e-5)
    assert pf.RecognitionModel(gallery).simulate("hopper", 3)["points"].shape == (3, 20, 2)


def test_the_three_samplers_agree_on_a_short_clip(tmp_path, gallery, hopper, clip):
    result = pf.compare(clip(hopper, 2), gallery, frames=2, particles=200, draws=400)
    assert result.identity == "hopper"
    nuts = result.summary.sel(sampler="nuts")
    assert nuts.r_hat.max() < 1.02
    for sampler in ("bootstrap", "tempered"):
        smc = result.summary.sel(sampler=sampler)
        for key in ("mean", "sd"):
            error = np.hypot(smc[f"mcse_{key}"], nuts[f"mcse_{key}"])
            assert (abs(smc[key] - nuts[key]) < 4 * error).all()
        assert (abs(1.3 * smc["sd"] - nuts["sd"]) > 4 * error).any()
    assert np.ptp(result.evidence.log_evidence.sel(identity="hopper").values) < 0.3
    write_netcdf(tmp_path / "a.nc", result.to_arviz())
    assert xr.load_datatree(tmp_path / "a.nc")["tempered"].pose.sizes["chain"] == 20
    assert len(result.plot().axes) == 4 and "ess_per_second" in repr(result)


def test_chains_in_different_modes_are_reported():
    draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    smc = Run(draws, {}, {"log_evidence_sd": 0.1})
    assert _notes("a", [smc, smc, Run(draws, {}, {"r_hat": 1.0})]) == []
    draws[0] += 8
    assert "different modes" in _notes("a", [smc, smc, Run(draws, {}, {"r_hat": 2.0})])[0]


def test_the_numpyro_model_has_real_sites(paper_gallery, hopper, clip):
    from numpyro import handlers

    model = pf.RecognitionModel(paper_gallery)
    evidence = model.evidence(model.watch(clip(hopper, 3)), "hopper")
    trace = handlers.trace(handlers.seed(model.numpyro_model, jax.random.key(0))).get_trace(evidence)
    shapes = {
        name: site["value"].shape
        for name, site in trace.items()
        if site["type"] == "sample" and not site["is_observed"]
    }
    assert shapes == {"pose": (3, 4), "log_alpha": (3,), "log_beta": (3, 5), "deformation": (3, 9, 2)}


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

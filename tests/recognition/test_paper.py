"""The paper's model: its parts against direct calculations, and its samplers against each other."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from numpyro import handlers
from scipy import special, stats

import probface as pf
from probface.inference import von_mises_fisher
from probface.inference.filters import run_filter
from probface.inference.geometry import unit
from probface.inference.state_space import frame_at
from probface.recognition import gabor
from probface.recognition.paper import batch, frames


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


def test_cosines_between_pixels_match_jets_taken_there(paper_gallery, hopper, clip):
    model = pf.RecognitionModel(paper_gallery)
    watched = model.watch(clip(hopper, 1))
    frame, window = frame_at(model.evidence(watched, "hopper"), 0), watched[0].sighting.window
    points = window.points + np.random.default_rng(0).uniform(-0.7, 0.7, (9, 2)).astype(np.float32)
    jets = unit(np.asarray(gabor.jet_grids(window.pixels, points, 0))[:, 0, 0], (0, 2))
    direct = (jets * frame.template.jets).sum((0, 2))[2:]

    def read(frame):
        return frames.similarities(frame, jax.numpy.asarray(points), frames.Motion())[2:]

    assert_allclose(read(frame), direct, atol=0.004)
    assert (direct - read(frame._replace(sag=0 * frame.sag))).min() > 0.008


def test_the_density_matches_scipy(paper_gallery, hopper):
    model = pf.RecognitionModel(paper_gallery, beta=50)
    evidence = model.evidence(model.watch([hopper]), "hopper")
    betas = np.array([30.0, 40, 50, 60, 70])
    path = {
        "pose": evidence.tracked,
        "log_alpha": np.zeros(1),
        "log_beta": np.log([betas]),
        "deformation": np.zeros((1, 9, 2)),
    }
    # The enrolment still at its own points: every cosine is 1.
    pole = np.eye(frames.DIMENSION)[0]
    likelihood = special.logsumexp([stats.vonmises_fisher(pole, beta).logpdf(pole) for beta in betas]) - np.log(5)
    size = evidence.tracked[0, 2]
    sds = np.r_[size / 70.99, size / 70.99, 0.03 * size, 0.03, [0.3] * 6, [1] * 18]
    prior = stats.norm.logpdf(np.r_[np.zeros(5), np.log(betas / 50), np.zeros(18)], 0, sds)
    assert_allclose(model.log_density(path, evidence), likelihood + prior.sum(), atol=0.05)


def test_von_mises_fisher_draws_match_scipys():
    pole = np.eye(144, dtype=np.float32)[3]
    ours = jax.vmap(von_mises_fisher.sample, (0, None, None))(jax.random.split(jax.random.key(0), 2000), pole, 200.0)
    for beta, is_same in ((200, True), (215, False)):
        theirs = stats.vonmises_fisher(pole, beta, seed=0).rvs(2000)
        assert (stats.ks_2samp(ours[:, 3], theirs[:, 3]).pvalue > 0.01) == is_same


@pytest.mark.parametrize(
    "options",
    [{}, {"resampling": "joint"}, {"resampling": "pruned"}, {"guided": True}, {"method": "mcmc", "particles": 400}],
)
def test_each_person_is_named(paper_gallery, hopper, collins, clip, options):
    paper_gallery.enroll("hopper", clip(hopper, 3, seed=5))
    model = pf.RecognitionModel(paper_gallery)
    for name, still in (("hopper", hopper), ("collins", collins)):
        result = pf.recognize(clip(still, 4), paper_gallery, model=model, **options)
        assert (result.identity, result.unknown) == (name, 0)
        assert result.probabilities[name] > 0.99
    if options.get("resampling") == "pruned":
        assert result.history.particles[-1].values.tolist() == [300, 3600]


def test_the_guide_steadies_the_evidence(paper_gallery, hopper, clip):
    frames = [frame[:, ::-1] for frame in clip(hopper, 5)]
    runs = (pf.recognize(frames, paper_gallery, guided=guided, runs=10).by_run for guided in (False, True))
    plain, guided = (own.log_evidence.sel(identity="hopper").sum("frame") for own in runs)
    assert guided.std() < 0.5 and plain.std() > 2 and plain.mean() < guided.mean()


def test_a_repeated_picture_counts_once(paper_gallery, hopper):
    once, thrice = (pf.recognize([hopper] * count, paper_gallery).history for count in (1, 3))
    assert_allclose(thrice.log_evidence.sum("frame"), once.log_evidence[0])


def test_the_batch_baseline_fits_the_mixture_that_it_scores():
    """One resolution explains the stills, so the others' betas stay at their prior; a product would move them all."""
    cosines = np.tile([0.3, 0.3, 0.3, 0.3, 0.9], (8, 1))
    data = batch.Enrolment(np.ones(8), np.full(8, 18.0), cosines, np.log([1] + [200] * 5), np.array(0.3))
    logs = pf.mcmc(batch.ENROLMENT, frame_at(data, None)).paths["logs"][:, :, 0].mean((0, 1))
    grid = np.linspace(5, 8, 500)
    density = 8 * von_mises_fisher.log_density(0.9, np.exp(grid), 144) + stats.norm.logpdf(grid, np.log(200), 0.3)
    assert_allclose(logs[1:], [*np.log([200] * 4), special.softmax(density) @ grid], atol=0.03)


def test_template_matching_scores_the_right_person_best(paper_gallery, collins, clip):
    scores = pf.match_templates(clip(collins, 2), paper_gallery)
    assert scores["collins"] > 0.9 > scores["hopper"]


def test_simulation_follows_the_priors_and_is_read_back(paper_gallery):
    model = pf.RecognitionModel(paper_gallery, pose_step=(0.001, 0.001, 0.05, 0.05), log_step=0.001)
    simulated = model.simulate("hopper", frames=150, fps=25 / 4)
    assert_allclose(np.diff(simulated["pose"][:, :2], axis=0).std(), 0.1, rtol=0.1)
    first = frame_at(simulated["evidence"], slice(20))
    paths = pf.smc(model.state_space, first, particles=2000, runs=1, method="guided").paths
    assert np.abs(paths["pose"][0, :, -1, :2].mean(0) - simulated["pose"][19, :2]).max() < 0.5


def test_a_swapped_part_is_what_recognize_runs(paper_gallery, hopper, clip):
    model = pf.RecognitionModel(paper_gallery)
    usual = model.state_space.transition
    pinned = {"log_alpha": dist.Normal(2.0, 0.01)}
    model.state_space = model.state_space._replace(transition=lambda state, frame: usual(state, frame) | pinned)
    result = pickle.loads(pickle.dumps(pf.recognize(clip(hopper, 2), paper_gallery, model=model, particles=500)))
    assert_allclose(result.to_arviz().posterior.log_alpha, 2, atol=0.05)


def test_particle_mcmc_finds_a_step_size(paper_gallery):
    model = pf.RecognitionModel(paper_gallery, pose_step=(0.001, 0.001, 0.8, 0.8), log_sd=0.01, log_step=0.01, alpha=9)
    simulated = model.simulate("hopper", frames=12)
    prior = dist.LogNormal(np.log(0.2), 0.7)

    def build(own):
        return model.state_space_with(pose_step=(0.001, 0.001, own["step"], own["step"]))

    run = pf.particle_mcmc(
        build, {"step": prior}, simulated["evidence"], particles=3000, draws=200, warmup=100, chains=3
    )

    # The same posterior by quadrature, from a filter's evidence at each step size.
    @jax.jit
    def log_evidence(log_step):
        sampler = pf.particle_filter(build({"step": jax.numpy.exp(log_step)}), 20_000)
        return run_filter(sampler, jax.random.key(0), simulated["evidence"])[1].log_evidence.sum()

    grid = np.linspace(np.log(0.1), np.log(2.5), 30)
    weights = special.softmax(np.array([log_evidence(value) for value in grid]) + prior.base_dist.log_prob(grid))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    log_steps = np.log(run.parameters["step"])
    assert sd < 0.35 < mean - np.log(0.2)  # far from the prior
    assert abs(log_steps.mean() - mean) < sd
    assert 0.5 < log_steps.std() / sd < 2


def test_the_numpyro_model_has_real_sites(paper_gallery, hopper, clip):
    model = pf.RecognitionModel(paper_gallery)
    evidence = model.evidence(model.watch(clip(hopper, 3)), "hopper")
    trace = handlers.trace(handlers.seed(model.numpyro_model, jax.random.key(0))).get_trace(evidence)
    sites = {name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
    shapes = {name: site["value"].shape for name, site in sites.items()}
    assert shapes == {"pose": (3, 4), "log_alpha": (3,), "log_beta": (3, 5), "deformation": (3, 9, 2)}

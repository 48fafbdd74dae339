"""Alignment through its public interface, and its parts against direct calculations."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from skimage import data as samples

import probface as pf
from probface.alignment import fit, local, mosse, network, updates
from probface.evaluation.landmarks import distance, point_errors
from probface.inference.gaussian import determinant2
from probface.inference.geometry import Similarity, crop_frame, fit_similarity
from probface.io.crops import cut
from probface.io.results import write_netcdf


def error(face, truth):
    return point_errors(face.landmarks, truth).mean()


@given(st.floats(0.4, 6), st.floats(-3, 3))
def test_a_crop_puts_a_spot_where_its_similarity_says(scale, angle):
    y, x = np.indices((400, 500))
    image = np.rint(255 * np.exp(-((x - 251.3) ** 2 + (y - 198.6) ** 2) / (2 * (3 * max(scale, 1)) ** 2))).astype(
        np.uint8
    )
    to_image = Similarity(scale * np.exp(1j * angle), 250 + 200j).after(crop_frame(64, 1).inverse())
    moments = cv2.moments(cut(image, to_image, 64))
    found = np.array([[moments["m10"], moments["m01"]]]) / moments["m00"]
    assert_allclose(to_image(found), [[251.3, 198.6]], atol=0.1)
    points = np.random.default_rng(0).normal(size=(5, 2))
    assert_allclose(fit_similarity(points, to_image(points)), to_image)
    assert_allclose(to_image.covariances(np.cov(points.T)[None])[0], np.cov(to_image(points).T), atol=1e-9)


@pytest.mark.parametrize("strategy", local.STRATEGIES)
def test_each_local_strategy_finds_a_gaussian_peak(strategy):
    y, x = np.indices((21, 21))
    maps = np.exp(-((x - 12) ** 2 / 4 + (y - 8) ** 2 / 2) / 2)[..., None]
    current, step = jnp.array([[10.0, 10.0]]), jax.jit(local.STRATEGIES[strategy])
    for iteration in range(8):
        current, covariance = step(jnp.float32(maps), current, jnp.array(iteration))
    assert_allclose(current, [[12, 8]], atol=0.3)
    if strategy in ("gr", "kde", "kde-h"):
        assert_allclose(covariance[0], np.diag([4, 2]), atol=0.1)


@given(st.floats(3, 8))
def test_the_spline_keeps_the_mean_and_adds_a_fixed_variance(position):
    offsets = np.arange(12) - position
    weights = network.spline(offsets)
    assert_allclose([weights @ offsets**power for power in range(3)], [1, 0, network.SPLINE_VARIANCE], atol=1e-5)


def test_mosse_scores_match_an_fft():
    rng = np.random.default_rng(0)
    view, kernel = rng.random((1, 90, 90)) * 255, np.fft.fft2(rng.normal(size=(32, 32)))
    kernel[16], kernel[:, 16] = 0, 0
    filters = kernel[mosse.ROW_FREQUENCIES][:, mosse.COLUMN_FREQUENCIES].T
    scores = mosse.correlate(mosse.patch_spectra(jnp.float32(view), jnp.array([[20, 30]])), filters)
    patch = view[0, 30:62, 20:52] - view[0, 30:62, 20:52].mean()
    hann = np.hanning(33)[:-1]
    expected = np.fft.ifft2(np.fft.fft2(patch * np.outer(hann, hann) / (np.linalg.norm(patch) + 1)) * kernel).real
    assert_allclose(scores[0, ::2, ::2, 0], expected[11:22, 11:22], atol=1e-4)


def test_the_landmark_posterior_matches_one_dense_gaussian(face):
    mesh, observed = face.trace.model.mesh, face.trace.fit.observed
    offset, basis = fit.linearise(mesh, observed)
    start = updates.first_estimate(updates.METHODS["bclm"], mesh, 0 * mesh.variances, None)
    ours = fit.landmark_posterior(mesh, observed, updates.fixed_prior(start, offset, basis, mesh).parameters)
    rows = np.array(basis, float).reshape(136, -1)
    prior = rows * np.r_[np.ones(4), mesh.variances] @ rows.T + np.diag(np.repeat(mesh.residual_variance, 2))
    gain = prior @ np.linalg.inv(prior + linalg.block_diag(*observed.covariance))
    assert_allclose(ours.mean.ravel(), mesh.mean.ravel() + gain @ offset.mean.ravel(), atol=1e-4)
    blocks = (prior - gain @ prior).reshape(68, 2, 68, 2)[range(68), :, range(68)]
    assert_allclose(ours.covariance, blocks, rtol=0.01, atol=2e-7)


def test_the_eyes_are_where_the_photo_has_them(face):
    assert_allclose([face.landmarks[36:42].mean(0), face.landmarks[42:48].mean(0)], [[111, 95], [153, 93]], atol=3)
    assert face.confidence > 0.95


def test_faces_come_most_confident_first_and_only_faces(hopper, collins, blank):
    faces = pf.align(np.hstack([hopper, collins]))
    assert sorted(int(face.landmarks[:, 0].mean() // 256) for face in faces) == [0, 1]
    assert faces[0].confidence >= faces[1].confidence
    for picture in (blank, blank[:1, :1], blank[:3], samples.brick(), samples.rocket()):
        assert pf.align(picture) == []


@pytest.mark.parametrize("model", ["default", "accurate", "paper"])
def test_a_box_without_a_face_has_low_confidence(model, blank):
    for picture in (blank, samples.gravel()):
        face = pf.Aligner(model).fit(picture, (60, 60, 100, 100))
        assert face.confidence < 0.1 and np.isfinite(face.joint_covariance).all()


def test_the_fit_follows_the_image(hopper, face):
    for move in (Similarity(np.exp(0.5j), 90 - 40j), Similarity(7.0, 900 + 300j), Similarity(0.6, 0)):
        [moved] = pf.align(cv2.warpAffine(hopper, move.matrix, (int(400 * abs(move.factor)),) * 2))
        assert error(moved, move(face.landmarks)) < 2.5
    assert error(pf.align(np.minimum(hopper / 170, 1))[0], face.landmarks) < 2.5
    assert error(pf.align(hopper[:, 95:])[0], face.landmarks - (95, 0)) < 3.5


def test_a_batch_equals_single_fits(hopper, face):
    aligner, boxes = pf.Aligner(), face.box + np.random.default_rng(0).normal(0, 6, (19, 4))
    for one, box in zip(aligner.fit_batch(iter([hopper] * 19), boxes), boxes, strict=True):
        assert_allclose(one.landmarks, aligner.fit(hopper, box).landmarks, atol=0.05)
        assert error(one, face.landmarks) < 2


def test_a_generator_may_reuse_its_buffer(hopper, blank, face):
    def camera():
        buffer = hopper.copy()
        yield buffer
        buffer[:] = blank
        yield buffer

    assert [one.confidence > 0.5 for one in pf.Aligner().fit_batch(camera(), [face.box] * 2)] == [True, False]


def test_covered_points_grow_less_certain(hopper, face):
    covered = hopper.copy()
    covered[128:160, 100:170] = 60
    growth = (determinant2(pf.Aligner().fit(covered, face.box).covariance) / determinant2(face.covariance)) ** 0.25
    assert np.median(growth[48:]) > 1.8 > np.median(growth[36:48])


def test_draws_covariance_and_ellipses_agree(face):
    draws, joint = face.sample(40_000, seed=1), face.joint_covariance
    assert_array_equal(draws, face.sample(40_000, seed=1))
    assert_allclose(joint.reshape(68, 2, 68, 2)[range(68), :, range(68)], face.covariance, rtol=1e-3, atol=1e-5)
    sd = np.sqrt(np.diag(joint))
    assert np.abs((np.cov(draws.reshape(-1, 136).T) - joint) / np.outer(sd, sd)).max() < 0.08
    for level in (0.5, 0.9, 0.99):
        assert abs(face.contains(draws, level).mean() - level) < 0.005
    rim = face.ellipses(0.9) @ np.array([0.6, 0.8])
    assert face.contains(face.landmarks + 0.99 * rim).all() and not face.contains(face.landmarks + 1.01 * rim).any()


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in updates.METHODS] + [{"local": "kde-h", "detectors": ["gradient"]}],
    ids=lambda options: next(iter(options.values())),
)
def test_every_method_improves_on_its_start(hopper, face, options):
    fitted = pf.Aligner("paper", **options).fit(hopper, face.box + np.array([5, -4, 0, 0]))
    start, end = point_errors(fitted.iterations[[0, -1]], face.landmarks).mean(1)
    assert end < 0.8 * start and fitted.confidence > 0.5
    assert fitted.contains(face.landmarks).mean() > 0.8
    assert_allclose(fitted.iterations[-1], fitted.landmarks, atol=1e-3)


def test_nuts_matches_the_conjugate_update_and_not_a_wrong_one(face):
    from arviz_stats.base import array_stats

    model = pf.ShapeModel(face)
    posterior = model.sample(600, seed=0, chains=2).posterior
    draws = np.concatenate([posterior["pose"], posterior["shape"]], -1)

    def worst_z(mean, covariance):
        white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        pairs = np.concatenate([white, white**2 - 1, white * np.roll(white, 1, -1)], -1)
        return np.abs(pairs.mean((0, 1)) / array_stats.mcse(np.moveaxis(pairs, -1, 0), method="mean")).max()

    assert worst_z(*model.conjugate()) < 4.5
    assert worst_z(*pf.ShapeModel(face, shape_scale=0.7).conjugate()) > 8


@pytest.mark.parametrize("options", [{"likelihood": "maps"}, {"prior": "hierarchical"}, {"prior": "plug-in"}])
def test_each_shape_model_prefers_the_fit_to_a_prior_draw(face, options):
    model, best = pf.ShapeModel(face, **options), pf.ShapeModel(face).conjugate().mean
    simulated = model.simulate(seed=3)
    assert simulated["observed"].shape == (68, 2)
    assert model.log_density(best[:4], best[4:]) > model.log_density(best[:4], simulated["shape"]) + 20


def test_pooling_with_the_mirror_image_makes_the_maps_symmetric(hopper):
    [face] = pf.align(hopper, "accurate")
    detector, crop = face.trace.model.detector, face.trace.crop
    maps, mirrored = jax.jit(detector.prepare)(np.stack([crop, crop[:, ::-1]]))
    assert_allclose(maps, mirrored[:, ::-1, detector.mirror], atol=1e-5)
    assert error(face, pf.align(hopper)[0].landmarks) < 2.5


def test_the_tree_survives_netcdf(tmp_path, face):
    tree = face.to_arviz(draws=200)
    write_netcdf(tmp_path / "a.nc", tree)
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert tree.posterior.landmarks.dims == ("chain", "draw", "landmark", "axis")
    assert_allclose(tree.posterior.pose.sel(pose_parameter="size").mean(), abs(face.pose.factor), rtol=0.01)


def test_plots_draw_the_posterior(hopper, face):
    ax = face.plot(image=hopper)
    assert face.plot(ax) is ax and len(ax.images) == 1
    outline = np.array(ax.collections[0].get_segments()).swapaxes(0, 1)
    assert face.contains(face.landmarks + 0.99 * (outline - face.landmarks)).all()
    assert len(face.plot_iterations().lines) == 68
    assert len(face.plot_responses().axes[0].texts) == 68
    assert len(pf.ShapeModel(face).plot_modes(3).axes) == 3
    assert distance(face.landmarks) > 40 and "68 landmarks" in repr(face)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda image: pf.Aligner("nonesuch"), "no such file"),
        (lambda image: pf.Aligner("finder"), "kind 'finder'"),
        (lambda image: pf.Aligner(method="magic"), "method must be one of"),
        (lambda image: pf.Aligner().fit(image, (1, 2, 3)), "four numbers"),
        (lambda image: pf.Aligner().fit(image, (1, 2, -3, 4)), "width and height"),
        (lambda image: pf.Aligner().fit(image, (900, 2, 30, 40)), "outside"),
        (lambda image: pf.Aligner().fit_batch([image], []), "one box"),
        (lambda image: pf.Aligner().fit_batch([], [(1, 2, 3, 4)]), "one box"),
    ],
)
def test_bad_input_names_its_cause(blank, call, cause):
    with pytest.raises(pf.ProbfaceError, match=cause):
        call(blank)

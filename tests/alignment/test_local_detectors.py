"""Crops, response maps and local strategies, against direct calculations."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import probface as pf
from probface.alignment import local, mosse, network
from probface.evaluation.landmarks import point_errors
from probface.inference.geometry import Similarity, crop_frame, fit_similarity
from probface.io.crops import cut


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


def test_pooling_with_the_mirror_image_makes_the_maps_symmetric(hopper):
    [face] = pf.align(hopper, "accurate")
    detector, crop = face.trace.model.detector, face.trace.crop
    scores, (errors, mirrored_errors) = jax.jit(detector.prepare)(np.stack([crop, crop[:, ::-1]]))
    maps, mirrored = jax.nn.softmax(scores, axis=(1, 2))
    assert_allclose(errors, mirrored_errors[detector.mirror] * np.array([[1, -1], [-1, 1]]), atol=1e-5)
    assert_allclose(maps, mirrored[:, ::-1, detector.mirror], atol=1e-5)
    assert point_errors(face.landmarks, pf.align(hopper)[0].landmarks).mean() < 2.5

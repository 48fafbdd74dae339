"""Changing pictures without losing their labels."""

import numpy as np
from numpy.testing import assert_allclose

from probface.alignment.shape import mirror_order
from probface.training import augment


def test_augmented_points_stay_on_their_pixels():
    pixels = np.zeros((120, 120), np.uint8)
    pixels[49:52, 69:72] = 255
    portrait = augment.Portrait(pixels, np.array([[70.0, 50], [0, 0], [119, 119], [-300, -300], [400, 400]]))
    for seed in range(20):
        crop, points = augment.random_view(
            portrait, augment.Similarity(np.exp(0.2j), 20 + 0j), 96, np.random.default_rng(seed), 1.0
        )
        assert_allclose((np.indices(crop.shape)[::-1] * crop).sum((1, 2)) / crop.sum(), points[0], atol=0.08)


def test_the_mirror_is_found_from_the_mean_shape(face):
    mean = np.asarray(face.trace.model.mesh.mean, float)
    assert mirror_order(mean)[[0, 8, 36, 48, 61, 66]].tolist() == [16, 8, 45, 54, 63, 66]
    assert mirror_order(mean[[36, 39, 45, 30, 48]]) is None

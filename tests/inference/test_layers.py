"""The layers against JAX's own."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from probface.alignment.network import initial_network, network_outputs
from probface.inference.layers import convolve


def plain_convolve(weights, name, x, stride):
    layout = ("NHWC", "HWIO", "NHWC")
    correlated = jax.lax.conv_general_dilated(x, weights[name], (stride, stride), "SAME", dimension_numbers=layout)
    return correlated + weights[f"{name}_bias"]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("batch", "height", "width"), [(8, 6, 6), (6, 7, 4), (3, 5, 7)])
def test_the_gradient_of_a_convolution_is_jaxs_own(stride, size, batch, height, width):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, height, width, 2), np.float32)
    weights = {"w": rng.standard_normal((size, size, 2, 3), np.float32), "w_bias": rng.standard_normal(3, np.float32)}

    def gradients(function):
        def loss(weights, x):
            return jax.numpy.sin(function(weights, "w", x, stride)).sum()

        with jax.default_matmul_precision("highest"):
            return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(weights, x))

    for ours, expected in zip(gradients(convolve), gradients(plain_convolve), strict=True):
        assert_allclose(ours, expected, atol=1e-4)


def test_a_deeper_network_uses_each_further_layer():
    shallow, deep = (initial_network(3, [4] * 5, seed=0, depth=depth) for depth in (1, 3))
    crops = np.random.default_rng(0).integers(0, 256, (1, 32, 32))
    gradient = jax.jit(jax.grad(lambda weights: network_outputs(weights, crops).scores.var()))(deep)
    further = deep.keys() - shallow.keys()
    assert len(further) == 2 * 2 * 6  # a kernel and a bias, twice more at six places
    assert all(np.any(gradient[name]) for name in further)

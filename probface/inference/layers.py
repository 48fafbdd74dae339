"""The layers that every network is built from."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.arrays import Numbers

Weights = dict[str, Numbers]
Features = Float[Array, "batch height width channels"]


def initial_weights(layers: Mapping[str, tuple[int, int, int]], seed: int) -> Weights:
    """Random weights for layers given as ``name: (kernel size, inputs, outputs)``."""
    rng = np.random.default_rng(seed)
    weights = {}
    for name, (kernel, inputs, outputs) in layers.items():
        # Without normalisation layers, a small head and modest gains keep the first steps stable.
        sd = (0.1 if name == "head" else 1.0) / np.sqrt(kernel * kernel * inputs)
        weights[name] = rng.normal(0, sd, (kernel, kernel, inputs, outputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights


def _correlate(x: Features, kernel: Array, stride: int) -> Features:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=layout)


def _correlate_forward(x: Features, kernel: Array, stride: int) -> tuple[Features, tuple[Features, Array]]:
    return _correlate(x, kernel, stride), (x, kernel)


def _correlate_backward(stride: int, saved: tuple[Features, Array], slope: Features) -> tuple[Features, Array]:
    """The kernel's gradient as matrix products over a few pictures at a time.

    Those stay in the cache: on a CPU, XLA's own gradient over a whole batch runs at half the speed or less.
    """
    x, kernel = saved
    size, (_, rows, columns, outputs) = len(kernel), slope.shape
    padding = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (stride, stride), "SAME")

    def add(total: Array, group: tuple[Features, ...]) -> tuple[Array, None]:
        padded = jnp.pad(group[0], ((0, 0), *padding, (0, 0)))
        shifted = [padded[:, i::stride, j::stride][:, :rows, :columns] for i, j in np.ndindex(size, size)]
        patches = jnp.concatenate(shifted, -1).reshape(-1, total.shape[1])
        by_output = jax.lax.optimization_barrier(group[1].reshape(-1, outputs).T)
        return total + by_output @ patches, None

    groups = tuple(part.reshape(-1, math.gcd(len(x), 4), *part.shape[1:]) for part in (x, slope))
    total, _ = jax.lax.scan(add, jnp.zeros((outputs, kernel.size // outputs), x.dtype), groups)
    [to_input] = jax.linear_transpose(lambda x: _correlate(x, kernel, stride), x)(slope)
    return to_input, total.T.reshape(kernel.shape)


_trainable = jax.custom_vjp(_correlate, nondiff_argnums=(2,))
_trainable.defvjp(_correlate_forward, _correlate_backward)


def convolve(weights: Weights, name: str, x: Features, stride: int = 1) -> Features:
    kernel, bias = weights[name], weights[f"{name}_bias"]
    if len(kernel) == stride == 1:
        # XLA runs this faster as a plain product.
        rows = x.reshape(-1, x.shape[-1]) @ kernel[0, 0]
        return rows.reshape(*x.shape[:-1], -1) + bias
    correlate = _trainable if jax.default_backend() == "cpu" else _correlate
    return correlate(x, kernel, stride) + bias


def layer(weights: Weights, name: str, x: Features, stride: int = 1) -> Features:
    return jax.nn.relu(convolve(weights, name, x, stride))


def residual(weights: Weights, name: str, x: Features) -> Features:
    return x + layer(weights, name, x)


def fold(pixels: Float[Array, "batch height width"], block: int) -> Features:
    """Turn each block of pixels into channels: CPUs convolve one channel slowly."""
    batch, height, width = pixels.shape
    blocks = pixels.reshape(batch, height // block, block, width // block, block)
    return blocks.transpose(0, 1, 3, 2, 4).reshape(batch, height // block, width // block, -1)


def unfold(x: Features) -> Features:
    """Double the resolution by spreading channels over 2 x 2 cells."""
    batch, height, width, _ = x.shape
    cells = x.reshape(batch, height, width, 2, -1)
    return cells.transpose(0, 1, 3, 2, 4).reshape(batch, 2 * height, 2 * width, -1)

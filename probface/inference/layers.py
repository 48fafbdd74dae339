"""The layers that the landmark network and the face finder are built from."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

Weights = dict[str, Any]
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


def convolve(weights: Weights, name: str, x: Features, stride: int = 1) -> Features:
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, weights[name], (stride, stride), "SAME", dimension_numbers=layout)
    return y + weights[f"{name}_bias"]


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

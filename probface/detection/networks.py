"""The finder's two small networks: a scanner that proposes faces at any roll, and a verifier that looks at each one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.geometry import Similarity
from probface.inference.layers import Weights, convolve, fold, initial_weights, layer, residual, unfold

# "Same" padding at stride two centres each cell on the second of its two 4 px blocks.
STRIDE, CENTRE = 8, 5.5
# Faces are rare; taking this from the scanner's output starts the log-odds near their base rate.
BASE_RATE = 4
# Face sizes that the scanner answers to, in the pixels of one octave.
SMALLEST, TYPICAL, LARGEST = 14.0, 22.0, 33.0
# The verifier's tile, and the size of a proposal in it.
TILE, TILE_FACE = 48, 26.0
# The grey that the scanner sees beyond a picture.
BLANK = 128
# Both networks answer with a log-odds and then a place: x and y in strides, log size, and the roll's cosine and sine.
OUTPUTS = 6
PLACE_WEIGHTS = np.array([1.0, 1.0, 2.0, 0.7, 0.7], np.float32)


def encode_place(face: Similarity) -> np.ndarray:
    """A pose, in pixels from a cell's centre, as the networks give it."""
    factor, shift = np.broadcast_arrays(face.factor, face.shift / STRIDE)
    turn = factor / abs(factor)
    return np.stack([shift.real, shift.imag, np.log(abs(factor) / TYPICAL), turn.real, turn.imag], -1)


def decode_place(place: np.ndarray) -> Similarity:
    x, y, log_size, *turn = np.moveaxis(place.astype(float), -1, 0)
    # A finder of format 2 gives the angle itself.
    roll = np.arctan2(turn[1], turn[0]) if len(turn) == 2 else turn[0]
    return Similarity(TYPICAL * np.exp(log_size + 1j * roll), STRIDE * (x + 1j * y))


def cell_centres(rows: int, columns: int) -> np.ndarray:
    return (np.arange(columns) + 1j * np.arange(rows)[:, None]) * STRIDE + CENTRE * (1 + 1j)


def initial_scanner(channels: list[int], seed: int) -> Weights:
    a, b, c = channels
    layers = {
        "stem": (3, 16, a), "down": (3, a, b), "context0": (3, b, b),
        "coarse_down": (3, b, c), "coarse": (3, c, c), "coarse_up": (1, c, 4 * b),
        "context2": (3, b, b), "head": (1, b, OUTPUTS),
    }  # fmt: skip
    return initial_weights(layers, seed)


def initial_verifier(channels: list[int], seed: int) -> Weights:
    a, b, c = channels
    layers = {
        "stem": (3, 16, a), "context0": (3, a, a),
        "down1": (3, a, b), "context1": (3, b, b),
        "down2": (3, b, c), "context2": (3, c, c),
        "head": (1, c * (TILE // 16) ** 2, OUTPUTS),
    }  # fmt: skip
    return initial_weights(layers, seed)


def _stem(weights: Weights, pixels: Array) -> Array:
    """Zero-mean filters, divided by their joint response, see the same face in any light."""
    centred = {**weights, "stem": weights["stem"] - weights["stem"].mean((0, 1, 2))}
    x = convolve(centred, "stem", fold(pixels.astype(jnp.float32) / 32 - 4, 4))
    return jax.nn.relu(x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 0.01))


def scan(weights: Weights, pixels: Float[Array, "batch height width"]) -> Float[Array, "batch rows columns outputs"]:
    x = layer(weights, "down", _stem(weights, pixels), stride=2)
    x = residual(weights, "context0", x)
    if "coarse" in weights:
        # At half the resolution, the same arithmetic buys four times the weights.
        coarse = residual(weights, "coarse", layer(weights, "coarse_down", x, stride=2))
        x = x + unfold(convolve(weights, "coarse_up", coarse))
    else:  # a finder of format 2
        x = residual(weights, "context1", x)
    return convolve(weights, "head", residual(weights, "context2", x))


def verify(weights: Weights, tiles: Float[Array, "batch size size"]) -> Float[Array, "batch outputs"]:
    tiles = tiles.astype(jnp.float32)
    stretched = (tiles - tiles.mean((1, 2), keepdims=True)) / (tiles.std((1, 2), keepdims=True) + 1)
    x = residual(weights, "context0", _stem(weights, 128 + 50 * stretched))
    for level in (1, 2):
        x = layer(weights, f"down{level}", x, stride=2)
        x = residual(weights, f"context{level}", x)
    return convolve(weights, "head", x.reshape(len(x), 1, 1, -1))[:, 0, 0]


def scanner_loss(weights: Weights, pixels: Array, places: Array, is_face: Array, near: Array, counted: Array) -> Array:
    """Cells that are ``near`` a face must point at it, whether or not they have to fire."""
    outputs = scan(weights, pixels)
    wrong = jnp.where(is_face, -1, 1) * (outputs[..., 0] - BASE_RATE)
    detection = counted * jax.nn.softplus(wrong) * (0.1 + jax.nn.sigmoid(wrong))
    placement = (0.5 * is_face + 0.2 * near) * _misplacement(outputs, places)
    return (2 * detection + placement).sum((1, 2)).mean()


def verifier_loss(weights: Weights, tiles: Array, places: Array, is_face: Array) -> Array:
    outputs = verify(weights, tiles)
    detection = jax.nn.softplus(jnp.where(is_face, -1, 1) * outputs[:, 0])
    return (4 * detection + is_face * _misplacement(outputs, places)).mean()


def _misplacement(outputs: Array, places: Array) -> Array:
    errors = outputs[..., 1:] - places
    # Under absolute errors alone, every doubtful face would be called upright.
    return jnp.abs(errors) @ PLACE_WEIGHTS + (errors[..., 3:] ** 2).sum(-1)

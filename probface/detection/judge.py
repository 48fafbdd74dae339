"""The finder's last word on a doubtful face: the first stages of a ResNet-18 (He et al. 2016), on a colour tile.

It costs as much as ten of the verifier's looks, so it sees only what the smaller networks leave open.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.geometry import Similarity, crop_frame
from probface.inference.layers import Features, Weights, convolve, layer
from probface.inference.runtime import compiled
from probface.io.crops import cut

# The tile, and the size of a face in it. Hair, neck and shoulders tell a face that is hard to see.
TILE, TILE_FACE = 64, 30.0
# Training leaves the early blocks as ImageNet made them.
EARLY, LATE = ("layer1.0", "layer1.1"), ("layer2.0", "layer2.1", "layer3.0")


def cut_tile(image: np.ndarray, pose: Similarity, size: int = TILE) -> np.ndarray:
    return cut(image, pose.after(crop_frame(size, TILE_FACE).inverse()), size, colour=True)


def early_features(weights: Weights, tiles: Float[Array, "batch size size 3"]) -> Features:
    tiles = tiles.astype(jnp.float32)
    x = (tiles - tiles.mean((1, 2, 3), keepdims=True)) / (tiles.std((1, 2, 3), keepdims=True) + 2)
    x = layer(weights, "stem", x, stride=2)
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for name in EARLY:
        x = _block(weights, name, x)
    return x


def late_log_odds(weights: Weights, x: Features) -> Float[Array, " batch"]:
    for name in LATE:
        x = _block(weights, name, x)
    return convolve(weights, "head", x.reshape(len(x), 1, 1, -1)).ravel()


def _block(weights: Weights, name: str, x: Features) -> Features:
    halves = f"{name}.downsample" in weights
    # "Same" padding at stride two centres the kernels on the odd cells.
    shortcut = convolve(weights, f"{name}.downsample", x[:, 1::2, 1::2]) if halves else x
    inner = layer(weights, f"{name}.conv1", x, stride=1 + halves)
    return jax.nn.relu(shortcut + convolve(weights, f"{name}.conv2", inner))


@compiled()
def _log_odds(weights: Weights, tiles: Array) -> Array:
    return late_log_odds(weights, early_features(weights, tiles))


def judge(weights: Weights, image: np.ndarray, pose: Similarity) -> float:
    """The log-odds that this is a face."""
    return np.asarray(_log_odds(weights, cut_tile(image, pose)[None])).item()

"""The learned local detector: an encoder-decoder that gives every landmark's map in one pass."""

from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probface.alignment.local import Responses
from probface.inference.geometry import Similarity, crop_frame
from probface.inference.layers import Weights, convolve, fold, initial_weights, layer, residual, unfold

STRIDE = 4
# The maps learn the landmark's density blurred by a quadratic B-spline, which keeps the mean and
# adds exactly this variance (in cells squared) wherever the landmark falls between cells.
SPLINE_VARIANCE = 0.25


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Network:
    weights: Weights
    crop_size: int = field(metadata={"static": True})
    crop_unit: float = field(metadata={"static": True})  # the face's size in the crop, in pixels
    # Each landmark's mirror image. With it, every crop is seen mirrored too and the maps are pooled.
    mirror: Int[Array | np.ndarray, " landmarks"] | None = None

    passes: ClassVar[int] = 3  # at most: a crop that turns out to be far off is cut again
    restarts: ClassVar[bool] = False
    batch: ClassVar[int] = 8

    def prepare(self, crops: Array) -> Array:
        scores = network_scores(self.weights, crops)
        if self.mirror is not None:
            mirrored = network_scores(self.weights, crops[:, :, ::-1])
            scores = (scores + mirrored[:, :, ::-1, self.mirror]) / 2
        return jax.nn.softmax(scores, axis=(1, 2))

    def respond(self, maps: Array, pose: Similarity, landmarks: Array) -> Responses:
        """The maps span the whole crop, so they do not depend on the current estimate."""
        to_crop = Similarity(STRIDE + 0j, (STRIDE - 1) / 2 * (1 + 1j))
        to_mesh = crop_frame(self.crop_size, self.crop_unit).inverse().after(to_crop)
        return Responses(maps[None], jnp.zeros_like(landmarks), to_mesh, blur=SPLINE_VARIANCE, floor=0.01)


def initial_network(landmarks: int, channels: list[int], seed: int) -> Weights:
    a, b, c, d, head = channels
    layers = {
        "stem": (3, STRIDE**2, a), "encode1": (3, a, a),
        "down2": (3, a, b), "encode2": (3, b, b),
        "down3": (3, b, c), "encode3": (3, c, c),
        "down4": (3, c, d), "encode4": (3, d, d),
        "up3": (1, d, 4 * c), "decode3": (3, c, c),
        "up2": (1, c, 4 * b), "decode2": (3, b, b),
        "up1": (1, b, 4 * a), "decode1": (3, a, head),
        "head": (1, head, landmarks),
    }  # fmt: skip
    return initial_weights(layers, seed)


def network_scores(
    weights: Weights, crops: Float[Array, "batch size size"]
) -> Float[Array, "batch rows columns landmarks"]:
    """Unnormalised log-probability that each landmark lies in each cell."""
    crops = crops.astype(jnp.float32)
    crops = (crops - crops.mean((1, 2), keepdims=True)) / (crops.std((1, 2), keepdims=True) + 2)
    x = layer(weights, "stem", fold(crops, STRIDE))
    x = residual(weights, "encode1", x)
    skips = []
    for level in (2, 3, 4):
        skips.append(x)
        x = layer(weights, f"down{level}", x, stride=2)
        x = residual(weights, f"encode{level}", x)
    for level in (3, 2, 1):
        x = skips.pop() + unfold(convolve(weights, f"up{level}", x))
        decode = residual if level > 1 else layer
        x = decode(weights, f"decode{level}", x)
    return convolve(weights, "head", x)


def spline(offset: Array) -> Array:
    distance = jnp.abs(offset)
    return jnp.where(distance < 0.5, 0.75 - distance**2, 0.5 * jnp.maximum(1.5 - distance, 0) ** 2)


def network_loss(
    weights: Weights, crops: Float[Array, "batch size size"], points: Float[Array, "batch landmarks 2"]
) -> Array:
    """Cross-entropy of the maps, which makes their spread honest, plus the distance of their means."""
    scores = network_scores(weights, crops)
    cells = jnp.arange(scores.shape[1], dtype=jnp.float32)
    target = (points - (STRIDE - 1) / 2) / STRIDE
    usable = ((target > 0) & (target < cells[-1])).all(-1)
    target = jnp.where(usable[..., None], target, 1.0)

    scores = scores - jax.lax.stop_gradient(scores.max((1, 2), keepdims=True))
    mass = jnp.exp(scores)
    by_row, by_column = mass.sum(2), mass.sum(1)
    total = by_row.sum(1)
    mean = jnp.stack([cells @ by_column, cells @ by_row], -1) / total[..., None]
    distance = jnp.sqrt(((mean - target) ** 2).sum(-1) + 1e-4)

    across, down = (spline(cells[:, None] - target[:, None, :, axis]) for axis in (0, 1))
    across, down = across / across.sum(1, keepdims=True), down / down.sum(1, keepdims=True)
    cross_entropy = jnp.log(total) - ((scores * across[:, None]).sum(2) * down).sum(1)
    return (usable * (cross_entropy + 3 * distance)).mean()

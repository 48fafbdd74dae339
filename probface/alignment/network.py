"""The learned local detector: an encoder-decoder that gives every landmark's map in one pass."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probface.alignment.local import Responses
from probface.alignment.regions import OPENINGS
from probface.inference import student
from probface.inference.gaussian import product
from probface.inference.geometry import Similarity, crop_frame
from probface.inference.layers import Weights, convolve, fold, initial_weights, layer, residual, unfold

STRIDE = 4
# The maps learn the landmark's density blurred by a quadratic B-spline, which keeps the mean and
# adds exactly this variance (in cells squared) wherever the landmark falls between cells.
SPLINE_VARIANCE = 0.25
# The width of the layer that predicts each landmark's error, and the tails that it is trained to expect.
DOUBT_CHANNELS, DOUBT_DOF = 32, 8.0


class Outputs(NamedTuple):
    """For each landmark, the unnormalised log-probability of each cell, and the covariance of the mean's error."""

    scores: Float[Array, "batch rows columns landmarks"]
    covariance: Float[Array, "batch landmarks 2 2"] | None  # in cells squared; older networks predict none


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

    def prepare(self, crops: Array) -> Outputs:
        outputs = network_outputs(self.weights, crops)
        if self.mirror is None:
            return outputs
        scores, covariance = network_outputs(self.weights, crops[:, :, ::-1])
        if covariance is not None:
            covariance = covariance[:, self.mirror] * jnp.array([[1, -1], [-1, 1]])
        mirrored = Outputs(scores[:, :, ::-1, self.mirror], covariance)
        return jax.tree.map(lambda one, other: (one + other) / 2, outputs, mirrored)

    def respond(self, outputs: Outputs, pose: Similarity, landmarks: Array) -> Responses:
        """The maps span the whole crop, so they do not depend on the current estimate."""
        to_crop = Similarity(STRIDE + 0j, (STRIDE - 1) / 2 * (1 + 1j))
        to_mesh = crop_frame(self.crop_size, self.crop_unit).inverse().after(to_crop)
        maps = jax.nn.softmax(outputs.scores, axis=(0, 1))
        return Responses(maps[None], jnp.zeros_like(landmarks), to_mesh, SPLINE_VARIANCE, 0.01, outputs.covariance)


def initial_network(landmarks: int, channels: list[int], seed: int, depth: int = 1) -> Weights:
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
        "doubt_local": (1, head + 3, DOUBT_CHANNELS), "doubt_whole": (1, d, DOUBT_CHANNELS),
        "doubt": (1, DOUBT_CHANNELS, DOUBT_CHANNELS),
    }  # fmt: skip
    own = {
        "doubt_landmark": np.zeros((landmarks, DOUBT_CHANNELS), np.float32),
        "doubt_head": np.zeros((landmarks, 3, DOUBT_CHANNELS), np.float32),
        "doubt_head_bias": np.zeros((landmarks, 3), np.float32),
    }
    places = [name for name in layers if name.startswith("encode") or name in ("decode3", "decode2")]
    further = initial_weights(
        {f"{name}.{count}": layers[name] for name in places for count in range(1, depth)}, seed + 1
    )
    # Without normalisation, a deep network must start close to a shallow one.
    return initial_weights(layers, seed) | own | {name: np.float32(0.2) * weight for name, weight in further.items()}


def network_outputs(weights: Weights, crops: Float[Array, "batch size size"]) -> Outputs:
    crops = crops.astype(jnp.float32)
    crops = (crops - crops.mean((1, 2), keepdims=True)) / (crops.std((1, 2), keepdims=True) + 2)
    x = layer(weights, "stem", fold(crops, STRIDE))
    x = _residuals(weights, "encode1", x)
    skips = []
    for level in (2, 3, 4):
        skips.append(x)
        x = layer(weights, f"down{level}", x, stride=2)
        x = _residuals(weights, f"encode{level}", x)
    whole = x.mean((1, 2), keepdims=True)
    for level in (3, 2, 1):
        x = skips.pop() + unfold(convolve(weights, f"up{level}", x))
        decode = _residuals if level > 1 else layer
        x = decode(weights, f"decode{level}", x)
    scores = convolve(weights, "head", x)
    return Outputs(scores, _doubt(weights, scores, x, whole) if "doubt" in weights else None)


def _residuals(weights: Weights, place: str, x: Array) -> Array:
    name, count = place, 0
    while name in weights:
        x = residual(weights, name, x)
        count += 1
        name = f"{place}.{count}"
    return x


def _doubt(weights: Weights, scores: Array, features: Array, whole: Array) -> Float[Array, "batch landmarks 2 2"]:
    """Each landmark's error, from the features under its map, the map's width, and the look of the whole face.

    A map cannot say this itself: the usual error is a third of a cell, which its own width swamps.
    """
    batch, rows, columns, landmarks = scores.shape
    maps = jax.nn.softmax(jax.lax.stop_gradient(scores), axis=(1, 2)).reshape(batch, -1, landmarks)
    y, x = jnp.indices((rows, columns), maps.dtype).reshape(2, -1) - rows / 2
    monomials = jnp.broadcast_to(jnp.stack([x, y, x * x, y * y, x * y], -1), (batch, len(x), 5))
    pooled = maps.mT @ jnp.concatenate([monomials, features.reshape(batch, len(x), -1)], -1)
    mean, squares, cross, under = jnp.split(pooled, [2, 4, 5], -1)
    variance = jnp.maximum(squares - mean**2, 0) + 0.01
    slant = (cross - mean.prod(-1, keepdims=True)) * jax.lax.rsqrt(variance.prod(-1, keepdims=True))

    local = jnp.concatenate([_normalised(under), 2 * jnp.log(variance), 4 * slant], -1)[:, None]
    hidden = convolve(weights, "doubt_local", local) + convolve(weights, "doubt_whole", _normalised(whole))
    hidden = residual(weights, "doubt", jax.nn.relu(hidden + weights["doubt_landmark"]))
    terms = (hidden[:, 0, :, None] * weights["doubt_head"]).mean(-1) * 8 + weights["doubt_head_bias"]
    across, down = jnp.moveaxis(0.5 * jnp.sqrt(variance) * jnp.exp(terms[..., :2].clip(-4, 2)), -1, 0)
    root = jnp.stack([across, jnp.zeros_like(down), terms[..., 2] * down, down], -1).reshape(batch, -1, 2, 2)
    return product(root, root.mT)


def _normalised(features: Array) -> Array:
    return features * jax.lax.rsqrt((features**2).mean(-1, keepdims=True) + 1e-6)


def spline(offset: Array) -> Array:
    distance = jnp.abs(offset)
    return jnp.where(distance < 0.5, 0.75 - distance**2, 0.5 * jnp.maximum(1.5 - distance, 0) ** 2)


def network_loss(
    weights: Weights, crops: Float[Array, "batch size size"], points: Float[Array, "batch landmarks 2"]
) -> Array:
    """Cross-entropy of the maps, the distance of their means, and that error's surprise under its covariance."""
    scores, covariance = network_outputs(weights, crops)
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
    assert covariance is not None
    surprise = -student.log_density(jax.lax.stop_gradient(mean - target), covariance, jnp.asarray(DOUBT_DOF))
    loss = (usable * (cross_entropy + 3 * distance + 0.3 * surprise)).mean()
    if points.shape[1] != 68:
        return loss
    # An eye's or a mouth's opening is small beside the points' errors, and is what people measure.
    upper, lower = np.transpose(OPENINGS)
    error = mean - target
    gaps = jnp.sqrt(((error[:, upper] - error[:, lower]) ** 2).sum(-1) + 1e-4)
    return loss + 1.5 * (usable[:, upper] * usable[:, lower] * gaps).mean()

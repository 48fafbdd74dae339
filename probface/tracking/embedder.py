"""The face embedding: a small residual network from a colour crop to a vector."""

import hashlib
from collections.abc import Mapping
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from probface.alignment.result import Alignment
from probface.inference.geometry import fit_similarity
from probface.inference.layers import Features, Weights, convolve, initial_weights
from probface.inference.runtime import check_process, compiled
from probface.io import archive
from probface.io.crops import cut
from probface.io.files import PathLike

CROP = 56
# Where a crop puts the eyes' centres, the nose's tip and the mouth's corners.
FIVE_POINTS = np.array([(16.1, 25.7), (38.8, 25.8), (27.1, 38.7), (17.4, 49.4), (37.5, 49.4)])
STAGES, LAST_SIDE = 4, 4


def initial_embedder(channels: list[int], blocks: list[int], size: int, seed: int) -> Weights:
    layers = {"project": (1, LAST_SIDE**2 * channels[-1], size)}
    for stage, (inputs, width) in enumerate(zip([3, *channels], channels, strict=False)):
        layers[f"down{stage}"] = (3, inputs, width)
        layers |= {f"block{stage}.{block}{half}": (3, width, width) for block in range(blocks[stage]) for half in "ab"}
    return initial_weights(layers, seed)


def feature_maps(weights: Weights, crops: UInt8[Array, "batch size size 3"]) -> Features:
    x = crops.astype(jnp.float32)
    x = (x - x.mean((1, 2, 3), keepdims=True)) / (x.std((1, 2, 3), keepdims=True) + 2)
    for stage in range(STAGES):
        x = jax.nn.leaky_relu(convolve(weights, f"down{stage}", x, stride=2), 0.1)
        block = 0
        while (name := f"block{stage}.{block}") + "a" in weights:
            hidden = jax.nn.leaky_relu(convolve(weights, f"{name}a", x), 0.1)
            x = x + 0.5 * convolve(weights, f"{name}b", hidden)
            block += 1
    return x


def project(weights: Weights, maps: Features) -> Float[Array, "batch size"]:
    return maps.reshape(len(maps), -1) @ weights["project"][0, 0] + weights["project_bias"]


@compiled()
def embed_crops(weights: Weights, crops: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch size"]:
    """Each crop's vector, averaged with its mirror image's. A poor picture gives a short one."""
    both = project(weights, feature_maps(weights, jnp.concatenate([crops, crops[:, :, ::-1]])))
    return both.reshape(2, len(crops), -1).mean(0)


def five_points(landmarks: Float[np.ndarray, "68 2"]) -> Float[np.ndarray, "5 2"]:
    return np.array([landmarks[36:42].mean(0), landmarks[42:48].mean(0), *landmarks[[30, 48, 54]]])


def cut_crop(pixels: np.ndarray, face: Alignment, layout: np.ndarray = FIVE_POINTS, size: int = CROP) -> np.ndarray:
    return cut(pixels, fit_similarity(layout, five_points(face.landmarks)), size, colour=True)


class Embedder:
    """A trained network, as an embedding function. Its ``network`` names these very weights."""

    def __init__(self, model: PathLike = "embedding") -> None:
        check_process()
        with archive.load(archive.locate(model), "embedding") as (arrays, metadata):
            self.weights = jax.device_put({name: array.astype(np.float32) for name, array in arrays.items()})
            self.network, self.size = str(metadata["network"]), len(arrays["project_bias"])

    def __call__(self, pixels: np.ndarray, face: Alignment) -> np.ndarray:
        return np.asarray(embed_crops(self.weights, cut_crop(pixels, face)[None]))[0]


@cache
def shipped_embedder() -> Embedder:
    return Embedder()


def save_embedder(path: PathLike, weights: Weights, recipe: Mapping[str, object]) -> None:
    # Half precision halves the file, and moves no cosine by more than a thousandth.
    arrays = {name: np.asarray(weights[name], np.float16) for name in sorted(weights)}
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values()))
    archive.save(path, "embedding", arrays, {"network": f"probface-{digest.hexdigest()[:12]}", "recipe": recipe})

"""Gabor jets (Matsui et al. 2006, eq. 1) on a small grid round each of a face's points."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.inference.geometry import Similarity, crop_frame, fit_similarity
from probface.inference.runtime import compiled
from probface.io.crops import cut

RESOLUTIONS, ORIENTATIONS = 5, 8
HALF = ORIENTATIONS // 2 + 1
# A jet has a real and an imaginary part for each orientation.
JET = (RESOLUTIONS, 2 * ORIENTATIONS)
WINDOW, KERNEL_REACH = 176, 32
# Galleries record this. Change it with anything that changes a jet.
FEATURES = "gabor-5x8-eyes32-reach32"

# Eye and mouth corners and the mid-line, in the 68-point markup, and where a window puts them.
NINE_POINTS = (36, 39, 42, 45, 48, 54, 27, 33, 51)
LAYOUT = np.array([(-22, -15), (-10, -15), (10, -15), (22, -15), (-14, 18), (14, 18), (0, -16), (0, 9), (0, 16)], float)


# Where the mean mesh then lies in a window: its size, and its centre.
MESH_IN_WINDOW = Similarity(70.99 + 0j, 7.63j)


class Window(NamedTuple):
    """A face cut upright with 32 px between the eyes. Points are measured from the middle."""

    pixels: np.ndarray
    points: np.ndarray
    to_image: Similarity


def check_features(path: object, features: str) -> None:
    if features != FEATURES:
        raise ProbfaceError(f"{path}: was built on the features '{features}', and this probface uses '{FEATURES}'")


def cut_window(pixels: np.ndarray, face: Alignment, points: tuple[int, ...]) -> Window:
    if len(face.landmarks) != 68:
        raise ProbfaceError(f"recognition needs an aligner with the 68-point markup, not {len(face.landmarks)} points")
    to_image = fit_similarity(LAYOUT, face.landmarks[list(NINE_POINTS)])
    crop = cut(pixels, to_image.after(crop_frame(WINDOW, 1).inverse()), WINDOW)
    return Window(crop, to_image.inverse()(face.landmarks[list(points)]).astype(np.float32), to_image)


@cache
def _factors(reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The wavelets' two one-dimensional factors, shifted to each grid line, as real matrices."""
    k = np.pi / 2 * 2 ** (-np.arange(RESOLUTIONS) / 2)[:, None, None, None]
    angle = np.pi * np.arange(HALF)[:, None, None] / ORIENTATIONS
    x = np.arange(-reach - KERNEL_REACH, reach + KERNEL_REACH + 1)[:, None] - np.arange(-reach, reach + 1)
    envelope = k / (2 * np.pi) * np.exp(-((k * x / (2 * np.pi)) ** 2) / 2) * (abs(x) <= KERNEL_REACH)
    across, down = ((envelope * np.exp(1j * k * f(angle) * x)).reshape(-1, *x.shape) for f in (np.cos, np.sin))
    first = np.stack([across.real, across.imag], -1).transpose(0, 2, 3, 1)
    # An orientation and its mirror image share the second factor, and the first but for its sign.
    second = np.block([[down.real, down.imag, down.real, down.imag], [-down.imag, down.real, down.imag, -down.real]])
    return first.astype(np.float32), second.astype(np.float32)


@compiled("reach")
def jet_grids(
    pixels: Float[Array, "size size"], points: Float[Array, "points 2"], reach: int
) -> Float[Array, "points rows columns resolutions 16"]:
    """Jets at every whole-pixel offset up to ``reach`` from each point.

    A wavelet is a product of a row and a column, so two matrix products replace forty convolutions.
    """
    grid, side = 2 * reach + 1, 2 * (reach + KERNEL_REACH) + 1
    corners = jnp.clip(points + (WINDOW - side) / 2, 0, WINDOW - side - 1)

    def patch(corner: Array) -> Array:
        whole = jnp.floor(corner)
        x, y = corner - whole
        part = jax.lax.dynamic_slice(pixels, whole[::-1].astype(int), (side + 1, side + 1)).astype(jnp.float32)
        part = (1 - y) * part[:-1] + y * part[1:]
        part = (1 - x) * part[:, :-1] + x * part[:, 1:]
        return part - part.mean()

    first, second = _factors(reach)
    patches = jax.vmap(patch)(corners)
    rows = first.reshape(-1, side) @ patches.transpose(2, 0, 1).reshape(side, -1)
    rows = rows.reshape(len(second), grid, 2, len(points), side).transpose(0, 1, 3, 2, 4)
    jets = rows.reshape(len(second), -1, 2 * side) @ second
    jets = jets.reshape(RESOLUTIONS, HALF, grid, len(points), 2, 2, grid)
    jets = jnp.concatenate([jets[:, :, :, :, 0], jets[:, HALF - 2 : 0 : -1, :, :, 1]], axis=1)
    return jets.transpose(3, 5, 2, 0, 4, 1).reshape(len(points), grid, grid, *JET)

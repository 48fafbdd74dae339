"""The paper's local detectors: one MOSSE correlation filter for each landmark and image channel."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Complex, Float

from probface.alignment.local import Responses
from probface.errors import check_choice
from probface.inference.geometry import Similarity, crop_frame

# The filters' target is a smooth blob, so they need only half the crop's resolution. These are in
# the pixels of that view; the maps have two cells to each. At this size matrix products beat FFTs.
UNIT, VIEW, PATCH, BAND = 50, 90, 32, 15
ROW_FREQUENCIES, COLUMN_FREQUENCIES = np.arange(-BAND, BAND + 1), np.arange(BAND + 1)
CELLS = PATCH / 2 + np.arange(-10, 11) / 2
CROP, CROP_UNIT = 208, 2 * UNIT


def _gradient_magnitude(view: Array) -> Array:
    down, across = jnp.gradient(view)
    return jnp.sqrt(down**2 + across**2)


# Logarithms keep a few bright pixels or strong edges from deciding a patch's score.
CHANNELS: dict[str, Callable[[Array], Array]] = {
    "intensity": lambda view: 64 * jnp.log(view + 8),
    "gradient": lambda view: 20 * jnp.log(_gradient_magnitude(view) + 2),
    "linear-intensity": lambda view: view,
}


def _waves(pixels: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    return np.exp(2j * np.pi * np.outer(pixels, frequencies) / PATCH).astype(np.complex64)


def _real_times(real: Array, waves: np.ndarray) -> Array:
    both = real @ np.concatenate([waves.real, waves.imag], 1)
    return jax.lax.complex(*jnp.split(both, 2, axis=-1))


def _along_last(values: Array, waves: np.ndarray) -> Array:
    """A complex matrix product as a real one, which the CPU back end runs far faster."""
    return _real_times(jnp.concatenate([values.real, values.imag], -1), np.concatenate([waves, 1j * waves]))


def channel_images(crop: Float[Array, "size size"], channels: tuple[str, ...]) -> Float[Array, "size size channels"]:
    """Each detector's input, smoothed so that the view can sample it sparsely."""
    images = jnp.stack([CHANNELS[name](crop.astype(jnp.float32)) for name in channels], -1)
    for axis in (0, 1):
        images = (jnp.roll(images, 1, axis) + 2 * images + jnp.roll(images, -1, axis)) / 4
    return images


def warp(images: Float[Array, "size size channels"], pose: Similarity) -> Float[Array, "channels view view"]:
    """The images as seen upright and at the filters' scale (line 5 of Algorithm 1)."""
    to_crop = crop_frame(CROP, CROP_UNIT).after(pose).after(crop_frame(VIEW, UNIT).inverse())
    grid = jnp.indices((VIEW, VIEW), jnp.float32)[::-1].transpose(1, 2, 0)
    x, y = to_crop(grid).transpose(2, 0, 1)
    return jax.vmap(lambda image: map_coordinates(image, [y, x], order=1, mode="nearest"), 2)(images)


def patch_spectra(
    view: Float[Array, "channels view view"], corners: Array
) -> Complex[Array, "channels landmarks columns rows"]:
    """Spectra of the patches at the corners, each with zero mean, unit norm and a Hann window."""
    hann = np.hanning(PATCH + 1)[:-1, None].astype(np.float32)
    across = hann * _waves(np.arange(PATCH), COLUMN_FREQUENCIES).conj()
    down = hann * _waves(np.arange(PATCH), ROW_FREQUENCIES).conj()
    # In a loop each patch is a block copy; under vmap, XLA gathers it pixel by pixel.
    patch = partial(jax.lax.dynamic_slice, view, slice_sizes=(len(view), PATCH, PATCH))
    patches = jax.lax.map(lambda at: patch((0, at[1], at[0])), corners).swapaxes(0, 1)
    patches -= patches.mean((2, 3), keepdims=True)
    spectra = _along_last(_real_times(patches, across).mT, down)
    norms = jnp.sqrt((patches**2).sum((2, 3), keepdims=True))
    return spectra / (norms + 1)


def correlate(spectra: Array, filters: Array) -> Float[Array, "channels rows columns landmarks"]:
    """The detector scores (eq. 24) on the central window of each patch."""
    # Each positive frequency stands for its mirror image too.
    copies = np.where(COLUMN_FREQUENCIES, 2, 1).astype(np.float32)
    across = _waves(CELLS, COLUMN_FREQUENCIES).T * copies[:, None]
    rows = _along_last(spectra * filters, _waves(CELLS, ROW_FREQUENCIES).T).mT
    scores = jnp.concatenate([rows.real, rows.imag], -1) @ np.concatenate([across.real, -across.imag])
    return scores.transpose(0, 2, 3, 1) / PATCH**2


def patch_corners(points: Array | np.ndarray) -> Array:
    # The mean shape's midline lies between two pixels: without the nudge, rounding error would choose the side.
    return jnp.clip(jnp.round(points + 1e-3).astype(int) - PATCH // 2, 0, VIEW - PATCH)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mosse:
    filters: Complex[Array, "channels landmarks columns rows"]
    slopes: Float[Array, "channels landmarks"]
    offsets: Float[Array, "channels landmarks"]
    channels: tuple[str, ...] = field(metadata={"static": True})

    crop_size: ClassVar[int] = CROP
    crop_unit: ClassVar[float] = CROP_UNIT
    passes: ClassVar[int] = 1  # it warps its own view at every iteration
    restarts: ClassVar[bool] = True  # its maps are small, so it cannot leave a poor start
    batch: ClassVar[int] = 1  # a batch would wait for its slowest fit

    def select(self, channels: tuple[str, ...]) -> "Mosse":
        for name in channels or ("",):
            check_choice("a detector", name, self.channels)
        index = np.array([self.channels.index(name) for name in channels])
        return replace(jax.tree.map(lambda array: array[index], self), channels=channels)

    def prepare(self, crops: Array) -> Array:
        return jax.vmap(lambda crop: channel_images(crop, self.channels))(crops)

    def respond(self, images: Array, pose: Similarity, landmarks: Array) -> Responses:
        to_mesh = pose.after(crop_frame(VIEW, UNIT).inverse())
        corners = patch_corners(to_mesh.inverse()(landmarks))
        spectra = patch_spectra(warp(images, pose), corners)
        scores = correlate(spectra, self.filters)
        # Eq. 5 on raw scores barely moves the shape, so each landmark has its own fitted logistic.
        maps = jax.nn.sigmoid(scores * self.slopes[:, None, None] + self.offsets[:, None, None])
        return Responses(maps, 2 * (corners + CELLS[0]), to_mesh.after(Similarity(0.5, 0)), blur=0.0, floor=1 / 12)

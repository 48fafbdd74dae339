"""One frame as one person's template sees it, and how well a placement of its points matches there."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probface.inference.arrays import Numbers
from probface.inference.geometry import placement, unit
from probface.inference.labels import POSED, Labels
from probface.inference.runtime import compiled
from probface.recognition import gabor
from probface.recognition.features import Stills

POINTS, REACH = len(gabor.NINE_POINTS), 9
GRID = 2 * REACH + 1
# Padded to so many, the channels of a map fill the CPU's vectors and are read three times as fast.
CHANNELS = 16
DIMENSION = POINTS * gabor.JET[1]
# How many stills the prior of Lambda is worth. Aligned points alone would leave it singular.
PRIOR_STILLS = 10

LABELS = POSED.plus(
    {
        "log_beta": ["resolution"],
        "deformation": ["point", "axis"],
        "points": ["point", "axis"],
        "maps": ["point", "row", "column", "channel"],
        "sag": ["axis", "point", "resolution"],
    },
    resolution=range(gabor.RESOLUTIONS),
    point=gabor.NINE_POINTS,
)


class Template(NamedTuple):
    """A person's first still, and how their other stills deform. Points are in the window."""

    jets: Float[Numbers, "points resolutions 16"]  # of unit length at each resolution
    points: Float[Numbers, "points 2"]
    root: Float[Numbers, "18 18"]  # of Lambda


class Frame(NamedTuple):
    # Round each point: each resolution's product of the image with the template, then each one's energy.
    maps: Float[Numbers, "points rows columns 16"]
    # Across and down, the share of its energy that a jet would lose at a weight of one between two grid lines.
    sag: Float[Numbers, "2 points resolutions"]
    centres: Float[Numbers, "points 2"]  # of the maps, in the window
    template: Template
    tracked: Float[Numbers, " 4"]  # the pose that the window was cut for
    tracked_before: Float[Numbers, " 4"]
    elapsed: Float[Numbers, ""]  # seconds since the frame before

    @property
    def labels(self) -> Labels:
        return LABELS


def templates(people: Sequence[Stills], deformation_sd: float) -> Template:
    """Everyone's template, along a first axis. Lambda is shrunk towards the gallery's, and that towards a sphere."""
    deformations = [(stills.points[1:] - stills.points[0]).reshape(-1, 2 * POINTS) for stills in people]

    def shrunk(own: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (PRIOR_STILLS * prior + own.T @ own) / (PRIOR_STILLS + len(own))

    # The floor keeps a little freedom in the directions that alignment removed.
    floor = deformation_sd**2 * np.eye(2 * POINTS)
    pooled = shrunk(np.concatenate(deformations), floor) + 0.05 * floor
    roots = np.linalg.cholesky([shrunk(own, pooled) for own in deformations])
    jets = unit(np.array([stills.jets[0] for stills in people]), (1, 3))
    return Template(jets, np.array([stills.points[0] for stills in people]), roots.astype(np.float32))


def tracked_pose(window: gabor.Window) -> np.ndarray:
    return window.to_image.after(gabor.MESH_IN_WINDOW).parameters.astype(np.float32)


def _channels(products: Array, energies: Array) -> Array:
    padding = jnp.zeros((*products.shape[:-1], CHANNELS - 2 * gabor.RESOLUTIONS), products.dtype)
    return jnp.concatenate([products, energies, padding], -1)


def response_maps(grids: Float[Array, "points rows columns resolutions 16"], jets: Array) -> Array:
    """The maps of any number of templates, which lie along the first axes of ``jets``."""
    products = jnp.einsum("pyxrk,...prk->...pyxr", grids, jets)
    # A point that leaves its grid matches nothing.
    inside = np.pad(np.ones((GRID - 2,) * 2, np.float32), 1)[..., None]
    return _channels(products * inside, jnp.broadcast_to((grids**2).sum(-1), products.shape))


@compiled()
def frames_for(
    people: Template, pixels: Array, centres: Array, tracked: Array, tracked_before: Array, elapsed: float
) -> Frame:
    """One window as each of these templates sees it, along a first axis."""
    grids = gabor.jet_grids(pixels, centres, REACH)
    middle = grids[:, REACH - 2 : REACH + 3, REACH - 2 : REACH + 3]
    steps = jnp.stack([(jnp.diff(middle, axis=axis) ** 2).mean((1, 2, 4)) for axis in (2, 1)])
    sag = steps / ((middle**2).mean((1, 2, 4)) + 1e-9)

    def shared(part: Numbers) -> Array:
        return jnp.broadcast_to(part, (len(people.jets), *jnp.shape(part)))

    maps = response_maps(grids, people.jets)
    return Frame(maps, shared(sag), shared(centres), people, shared(tracked), shared(tracked_before), shared(elapsed))


def bent(state: dict[str, Numbers], template: Template) -> Numbers:
    """Eq. 5, from a standard normal deformation: ``xA + sqrt(Lambda / alpha) e``."""
    log_alpha, noise = state["log_alpha"], state["deformation"]
    offsets = noise.reshape(*log_alpha.shape, -1) @ template.root.T
    scale = log_alpha.__array_namespace__().exp(-log_alpha / 2)
    return template.points + (offsets * scale[..., None]).reshape(noise.shape)


def in_image(state: dict[str, Numbers], template: Template) -> Numbers:
    """Eq. 6: where a state puts the points."""
    return placement(state["pose"]).after(gabor.MESH_IN_WINDOW.inverse())(bent(state, template))


class Motion(NamedTuple):
    """A similarity within the window, in real arithmetic, which XLA vectorises over particles."""

    cos: Numbers = 1.0
    sin: Numbers = 0.0
    x: Numbers = 0.0
    y: Numbers = 0.0

    def __call__(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.cos * x - self.sin * y + self.x, self.sin * x + self.cos * y + self.y


def motion(pose: Array, tracked: Array) -> Motion:
    """How far a pose is from the one that the window was cut for."""
    mesh_size, centre = abs(gabor.MESH_IN_WINDOW.factor), gabor.MESH_IN_WINDOW.shift.imag
    x, y, size, roll = pose - tracked
    to_window = Motion(
        mesh_size / tracked[2] * jnp.cos(tracked[3]), -mesh_size / tracked[2] * jnp.sin(tracked[3]), 0, centre
    )
    cos, sin = (1 + size / tracked[2]) * jnp.cos(roll), (1 + size / tracked[2]) * jnp.sin(roll)
    x, y = to_window(x, y)
    return Motion(cos, sin, x + sin * centre, y - cos * centre)


def in_window(pose: Array, points: Float[Array, "points 2"], tracked: Array) -> Float[Array, "points 2"]:
    return jnp.stack(motion(pose, tracked)(*points.T), -1)


def read_map(frame: Frame, point: Array, x: Array, y: Array) -> Float[Array, " 16"]:
    """One point's products and energies at a place in the window, read bilinearly.

    A blend of two jets is shorter than either. Its energy is lowered to match, or cosines would dip between pixels.
    """
    frame = jax.tree.map(jnp.asarray, frame)
    x, y = (jnp.clip(at - frame.centres[point, axis] + REACH, 0, GRID - 1.001) for axis, at in enumerate((x, y)))
    cell = (point * GRID + y.astype(int)) * GRID + x.astype(int)
    corners = (frame.maps.reshape(-1, CHANNELS).at[cell + shift] for shift in (0, 1, GRID, GRID + 1))
    a, b, c, d = (corner.get(mode="promise_in_bounds", wrap_negative_indices=False) for corner in corners)
    x, y = x - jnp.floor(x), y - jnp.floor(y)
    sag_x, sag_y = _channels(jnp.zeros((2, gabor.RESOLUTIONS)), frame.sag[:, point])
    kept = (1 - x * (1 - x) * sag_x) * (1 - y * (1 - y) * sag_y)
    return kept * ((1 - y) * (a + x * (b - a)) + y * (c + x * (d - c)))


def cosines_of(sums: Float[Array, "... 16"]) -> Float[Array, "... resolutions"]:
    products, energies, _ = jnp.split(sums, [gabor.RESOLUTIONS, 2 * gabor.RESOLUTIONS], -1)
    return jnp.minimum(products / jnp.sqrt(energies + 1e-6), 1)


def similarities(frame: Frame, points: Float[Array, "points 2"], moved: Motion) -> Float[Array, " resolutions"]:
    """The cosine between the template and the jets at these points of the window, once they are moved."""

    def add(point: Array, sums: Array) -> Array:
        return sums + read_map(frame, point, *moved(*points[point]))

    # Point by point, all particles' sums stay in the cache.
    return cosines_of(jax.lax.fori_loop(0, POINTS, add, jnp.zeros(CHANNELS)))

"""Pictures with the poses of their faces, and the finder's endless random examples from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probface.detection import networks
from probface.detection.networks import LARGEST, STRIDE, TILE, TILE_FACE
from probface.inference.geometry import Similarity, crop_frame
from probface.io.crops import cut
from probface.training import augment

# The side of what the scanner sees in training. Views are not tiled: it would take the seams for a sign of faces.
VIEW = 80
# The scanner learns faces a little below those that it is relied on for.
TINY = 11.5
# The share of views that are turned by any angle; the others are nearly upright.
ANY_ROLL = 0.3


class Scene(NamedTuple):
    pixels: np.ndarray  # grey
    faces: Similarity
    complete: bool  # whether every face in it is labelled


class Places(NamedTuple):
    """Poses in scenes, to be drawn by weight."""

    scene: np.ndarray
    poses: Similarity
    chances: np.ndarray  # cumulative

    def draw(self, scenes: Sequence[Scene], rng: np.random.Generator) -> tuple[Scene, Similarity]:
        index = np.searchsorted(self.chances[:-1], rng.random())
        return scenes[int(self.scene[index])], self.poses.at(index)


def weighted_places(poses: Sequence[Similarity], weights: Sequence[np.ndarray]) -> Places:
    """From the poses of each scene, and how often to draw each."""
    scene = np.repeat(np.arange(len(poses)), [len(own) for own in weights])
    joined = Similarity(*(np.concatenate(part) for part in zip(*poses, strict=True)))
    total = np.cumsum(np.concatenate(weights))
    return Places(scene, joined, total / total[-1])


def scanner_example(
    scenes: Sequence[Scene], faces: Places, scenery: Sequence[Scene], rng: np.random.Generator, _: float
) -> tuple[np.ndarray, ...]:
    """A view of a face or of any scenery; then what ``scanner_loss`` needs of each cell."""
    if rng.random() < 0.3:
        scene = scenery[int(rng.integers(len(scenery)))]
        pixels, *labels = _labelled_view(scene, _anywhere(scene, rng), rng)
    else:
        scene, face = faces.draw(scenes, rng)
        pixels, *labels = _labelled_view(scene, _showing(face, rng), rng)
    return _spoiled(pixels, rng), *labels


def verifier_example(
    scenes: Sequence[Scene], faces: Places, mistakes: Places, rng: np.random.Generator, _: float
) -> tuple[np.ndarray, ...]:
    """A tile round a face or one of the scanner's mistakes, the face's place in it, and which of the two it is."""
    chance = rng.random()
    is_face, is_part = chance < 0.45, chance > 0.96
    scene, pose = (faces if is_face or is_part else mistakes).draw(scenes, rng)
    if is_part:
        pose = pose.after(Similarity(rng.uniform(0.2, 0.4) + 0j, complex(*rng.uniform(-0.6, 0.6, 2))))
    spread = rng.choice([0.4, 0.8, 1.3], p=[0.45, 0.4, 0.15]) if is_face else 0.6
    roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.18 else rng.normal(0, 0.35 * spread)
    nudge = Similarity(np.exp(rng.normal(0, 0.2 * spread) + 1j * roll), complex(*rng.normal(0, 0.14 * spread, 2)))
    tile = cut(scene.pixels, pose.after(nudge).after(crop_frame(TILE, TILE_FACE).inverse()), TILE)
    in_tile = Similarity(TILE_FACE + 0j, 0j).after(nudge.inverse())
    if rng.random() < 0.5:
        tile, in_tile = tile[:, ::-1].copy(), Similarity(np.conj(in_tile.factor), -np.conj(in_tile.shift))
    return _spoiled(tile, rng), networks.encode_place(in_tile).astype(np.float32), np.array(is_face)


def _anywhere(scene: Scene, rng: np.random.Generator) -> Similarity:
    most_zoom = max(1.1, min(scene.pixels.shape) / 70)
    zoom = np.exp(rng.uniform(0, np.log(most_zoom)))
    middle = complex(*rng.uniform(0.1, 0.9, 2) * scene.pixels.shape[::-1])
    return Similarity(zoom * np.exp(1j * _roll(rng)), middle).after(crop_frame(VIEW, 1).inverse())


def _roll(rng: np.random.Generator) -> float:
    return rng.uniform(-np.pi, np.pi) if rng.random() < ANY_ROLL else rng.normal(0, 0.15)


def _showing(face: Similarity, rng: np.random.Generator) -> Similarity:
    """A view that has the face somewhere in it."""
    # The parts of a face that belongs to a coarser octave must not pass for faces.
    low, high = (TINY, min(LARGEST, max(TINY, 1.2 * abs(face.factor)))) if rng.random() < 0.92 else (40, 130)
    size = np.exp(rng.uniform(np.log(low), np.log(high)))
    reach = 0.3 * size if size > LARGEST else VIEW / 2 - 0.6 * size
    # The middle is favoured: like most of a real picture, it is far from the padding.
    centre = (VIEW - 1) / 2 * (1 + 1j) + complex(*rng.triangular(-reach, 0, reach, 2))
    turn = face.factor / abs(face.factor) * np.exp(1j * _roll(rng))
    return face.after(Similarity(size * turn, centre).inverse())


def _labelled_view(scene: Scene, to_image: Similarity, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The view, mirrored half of the time; each cell's place; and which cells are faces, near one, and counted."""
    pixels, faces = cut(scene.pixels, to_image, VIEW), to_image.inverse().after(scene.faces)
    if rng.random() < 0.7:
        pixels[_outside(scene, to_image)] = networks.BLANK
    if rng.random() < 0.5:
        pixels, faces = pixels[:, ::-1].copy(), Similarity(faces.factor.conj(), VIEW - 1 - faces.shift.conj())
    cells = networks.cell_centres(VIEW // STRIDE, VIEW // STRIDE)
    sizes = abs(faces.factor)
    in_view = abs(faces.shift - VIEW / 2 * (1 + 1j)) < VIEW + sizes
    if not in_view.any():
        nothing = np.zeros(cells.shape, bool)
        return pixels, np.zeros((*cells.shape, 5), np.float32), nothing, nothing, nothing | scene.complete

    faces, sizes = faces.at(in_view), sizes[in_view]
    distances = abs(faces.shift - cells[..., None])
    counted = scene.complete | (distances < sizes).any(-1)
    distances[..., (sizes < 0.6 * TINY) | (sizes > 1.3 * LARGEST)] = np.inf
    nearest, distance = distances.argmin(-1), distances.min(-1)
    size = sizes[nearest]
    close = distance < 5 + 0.25 * size
    # A face of very few pixels in the photo may be found or not.
    plain = (size >= TINY) & (size * abs(to_image.factor) >= TINY)
    is_face = (distance < 6) & plain & (size <= LARGEST)
    places = networks.encode_place(Similarity(faces.factor[nearest], faces.shift[nearest] - cells))
    return pixels, places.astype(np.float32), is_face, close & plain, is_face | (counted & ~close)


def _outside(scene: Scene, to_image: Similarity) -> np.ndarray:
    """Which of a view's pixels lie beyond the picture."""
    height, width = scene.pixels.shape
    places = to_image.factor * (np.arange(VIEW) + 1j * np.arange(VIEW)[:, None]) + to_image.shift
    return (abs(places.real - width / 2) > width / 2) | (abs(places.imag - height / 2) > height / 2)


def _spoiled(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.12:
        pixels = augment.random_shadow(pixels, rng)
    if rng.random() < 0.08:
        pixels = augment.random_cover(pixels, pixels[::-1, ::-1], rng)
    if rng.random() < 0.5:
        pixels = augment.random_camera(pixels, rng, max_blur=1.2, distortion=0.5)
    return augment.random_darkness(pixels, rng) if rng.random() < 0.06 else pixels

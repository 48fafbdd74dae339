"""Videos with known landmarks: a labelled still under known rigid and non-rigid warps."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from probface.inference.geometry import Similarity, bounding_box, box_pose, crop_frame
from probface.io.crops import cut
from probface.io.datasets import LabelledFace
from probface.io.images import read_image

SIZE, FACE = 240, 110
# The long sequence, by first frame.
STILL, FAST, COVERED, UNCOVERED, CUT, REPLAY, END = 500, 2500, 3500, 3550, 4000, 4500, 5000


class Shot(NamedTuple):
    pixels: np.ndarray
    points: np.ndarray


class Puppet:
    """A face whose jaw drops and whose brows lift on demand."""

    def __init__(self, pixels: np.ndarray, points: np.ndarray, seed: int = 0) -> None:
        to_image = box_pose(bounding_box(points)).after(crop_frame(SIZE, FACE).inverse())
        self.pixels = cut(pixels, to_image, SIZE)
        self.points = to_image.inverse()(points)
        self.grid = np.indices((SIZE, SIZE), np.float32)[::-1].transpose(1, 2, 0)
        self.field = self._reach(self.grid).astype(np.float32)
        self.noise = np.random.default_rng(seed).normal(0, 2, (61, SIZE, SIZE)).astype(np.float32)

    def _reach(self, places: np.ndarray) -> np.ndarray:
        """How much the jaw and the brows carry each place with them."""
        jaw = self.points[[8, 57]].mean(0)
        brows = self.points[17:27].mean(0)
        widths = FACE * np.array([(0.3, 0.17), (0.45, 0.08)])
        offsets = (places[..., None, :] - np.array([jaw, brows])) / widths
        return np.exp(-(offsets**2).sum(-1) / 2)

    def frame(self, time: float, number: int, amount: float = 1.0, shift: complex = 0) -> Shot:
        """The picture and its landmarks at a time in seconds; ``number`` picks the sensor noise."""
        waves = amount * np.sin(2 * np.pi * time * np.array([0.13, 0.21, 0.17, 0.11, 1.3, 0.4]))
        factor = np.exp(0.08 * waves[0] + 0.15j * waves[1])
        middle = SIZE / 2 * (1 + 1j)
        sway = complex(14 * waves[2], 9 * waves[3])
        rigid = Similarity(factor, middle * (1 - factor) + shift + sway)
        drop = (FACE * np.array([0.045, 0.02]) * waves[4:]).astype(np.float32)
        columns = self.grid[..., 0]
        rows = self.grid[..., 1] - self.field @ drop
        bent = cv2.remap(self.pixels, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        points = self.points.copy()
        for _ in range(8):
            points[:, 1] = self.points[:, 1] + self._reach(points) @ drop
        moved = cv2.warpAffine(bent, rigid.matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
        noisy = moved + self.noise[number % len(self.noise)]
        pixels = np.rint(noisy).clip(0, 255).astype(np.uint8)
        return Shot(pixels, rigid(points))


def long_sequence(first: LabelledFace, second: LabelledFace, seed: int) -> Iterator[Shot]:
    """Talking, long stillness, fast movement, a covered face, a cut to another, and the start again."""
    one, other = (Puppet(read_image(face.image), face.points, seed) for face in (first, second))
    for index in range(END):
        if index < STILL or index >= REPLAY:
            shot = one.frame(index % REPLAY / 25, index % REPLAY)
        elif index < FAST:
            shot = one.frame(STILL / 25, index)
        elif index < CUT:
            shot = one.frame((STILL + 5 * (index - FAST)) / 25, index)
        else:
            shot = other.frame(index / 25, index, shift=35)
        if COVERED <= index < UNCOVERED:
            shot.pixels[20:-20, 20:-20] = 90
        yield shot


def passing_cover(face: LabelledFace, seed: int) -> Iterator[Shot]:
    """Three seconds of movement; after the first, a quarter of the face's area slides across it."""
    puppet = Puppet(read_image(face.image), face.points, seed)
    for index in range(75):
        pixels, points = puppet.frame(index / 25, index)
        if index >= 25:
            offset = np.array([(index - 25) / 100, 0.45]) * FACE
            x, y = (points.min(0) + offset).astype(int)
            pixels[y : y + FACE // 2, x : x + FACE // 2] = 90
        yield Shot(pixels, points)

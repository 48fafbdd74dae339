"""Videos with known landmarks: a labelled still under known rigid and non-rigid warps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from probface.inference.geometry import Similarity, bounding_box, box_pose, crop_frame
from probface.io.crops import cut
from probface.io.datasets import LabelledFace
from probface.io.images import read_image
from probface.training.augment import Portrait
from probface.training.expressions import closed

SIZE, FACE, HEAD = 240, 110, 160
RATES = np.array([0.13, 0.21, 0.17, 0.11, 1.3, 0.4])  # of each kind of movement, in Hz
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
        return self.posed(amount * np.sin(2 * np.pi * time * RATES), number, shift)

    def posed(self, waves: np.ndarray, number: int, shift: complex = 0) -> Shot:
        """``waves`` are its size, roll, x, y, jaw and brows, each usually between -1 and 1."""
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


def lively(face: LabelledFace, rng: np.random.Generator, frames: int = 75) -> Iterator[Shot]:
    """A face that rests, sways, talks and blinks at random, under noise, and at times under blur or a passing cover."""
    puppet = Puppet(read_image(face.image), face.points)
    puppet.noise *= rng.choice([0.3, 1, 2])
    rates, phases = RATES * rng.uniform(1, 3, 6), rng.uniform(0, 2 * np.pi, 6)
    amounts = np.repeat(rng.choice([0, 0.3, 1], 2, p=[0.2, 0.3, 0.5]), [4, 2])
    blink, blur, cover = rng.uniform(5, frames - 5, 3) + 1000 * (rng.random(3) < 0.5)
    cover_speed, cover_height = rng.uniform(0.03, 0.1), rng.uniform(0, 0.5)
    rest = Portrait(puppet.pixels, puppet.points)
    for index in range(frames):
        closure = float(np.interp(index - blink, [-2, 0, 1, 5], [0, 1, 1, 0]))
        puppet.pixels, puppet.points = closed(rest, closure) if closure else rest
        pixels, points = puppet.posed(amounts * np.sin(2 * np.pi * rates * index / 25 + phases), index)
        if sd := float(np.interp(index - blur, [-6, 0, 6], [0, 0.025 * FACE, 0])):
            pixels = cv2.GaussianBlur(pixels, (0, 0), sd).astype(np.uint8)
        offset = np.array([0.25 + (index - cover) * cover_speed, cover_height]) * FACE
        x, y = np.clip(points.min(0) + offset, -FACE, 2 * SIZE).astype(int).tolist()
        cv2.rectangle(pixels, (x, y), (x + FACE // 2, y + FACE // 2), (90,), -1)
        yield Shot(pixels, points)


def crossing(behind: Sequence[np.ndarray], front: Sequence[np.ndarray], drop: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two seconds in which two heads, squares of ``HEAD`` pixels, trade places; and each one's left edge by frame."""
    lefts = 6 * np.arange(50)
    places = np.column_stack([lefts, lefts[::-1]])
    frames = np.full((len(lefts), HEAD + drop, HEAD + lefts[-1], 3), 200, np.uint8)
    for index, (frame, (one, other)) in enumerate(zip(frames, places, strict=True)):
        frame[:HEAD, one : one + HEAD] = behind[index % len(behind)]
        frame[drop:, other : other + HEAD] = front[index % len(front)]
    return frames, places

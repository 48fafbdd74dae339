"""What poor boxes and poor images do to a fit, and what the Bayesian step adds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.evaluation import sequence
from probface.evaluation.landmarks import coverage, point_errors
from probface.evaluation.report import Request, Row, Table
from probface.inference.gaussian import determinant2
from probface.inference.geometry import Similarity, bounding_box, box_pose
from probface.io import benchmarks
from probface.io.datasets import LabelledFace
from probface.io.images import read_image
from probface.io.video import read_frames
from probface.tracking.tracker import Tracker, follow_one
from probface.training import degrade


class Changed(NamedTuple):
    """A labelled face after a change."""

    pixels: np.ndarray
    points: np.ndarray
    box: np.ndarray  # to start from
    visible: np.ndarray | bool = True  # which points are in view


Change = Callable[[np.ndarray, np.ndarray, np.random.Generator], Changed]


class Trial(NamedTuple):
    """Fits, and the labels that they are scored on."""

    fits: list[Alignment]
    truths: np.ndarray

    def errors(self) -> np.ndarray:
        return point_errors(np.array([face.landmarks for face in self.fits]), self.truths)

    def raw_errors(self) -> np.ndarray:
        """The errors of the maps' own means."""
        raw = [face.trace.frame(face.trace.fit.observed.mean) for face in self.fits]
        return point_errors(np.array(raw), self.truths)

    def sds(self) -> np.ndarray:
        return determinant2(np.array([face.covariance for face in self.fits])) ** 0.25


def _box(shift: float = 0, scale: float = 1) -> Change:
    def change(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Changed:
        corner, sides = np.split(bounding_box(points), 2)
        angle = rng.uniform(0, 2 * np.pi)
        move = shift * np.array([np.cos(angle), np.sin(angle)]) + (1 - scale) / 2
        return Changed(pixels, points, np.r_[corner + move * sides, scale * sides])

    return change


def _rolled(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Changed:
    middle = box_pose(bounding_box(points)).shift
    turn = np.exp(1j * np.pi / 6 * rng.choice([-1, 1]))
    roll = Similarity(turn, middle * (1 - turn))
    turned = cv2.warpAffine(pixels, roll.matrix, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    moved = roll(points)
    return Changed(turned, moved, bounding_box(moved))


def _cut_off(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Changed:
    axis = rng.integers(2)
    far = rng.random() < 0.5
    corner, sides = np.split(bounding_box(points), 2)
    edge = int(corner[axis] + (0.8 if far else 0.2) * sides[axis])
    kept = np.arange(edge) if far else np.arange(edge, pixels.shape[1 - axis])
    moved = points - kept[0] * np.eye(2)[axis]
    visible = (moved[:, axis] >= 0) & (moved[:, axis] < len(kept))
    return Changed(pixels.take(kept, 1 - axis), moved, bounding_box(moved), visible)


def _covered(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Changed:
    covered, hidden = degrade.cover(pixels, points, rng)
    return Changed(covered, points, bounding_box(points), ~hidden)


def _blurred(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Changed:
    return Changed(degrade.blur(pixels, points), points, bounding_box(points))


CHANGES: dict[str, Change] = {
    "none": _box(),
    "box moved by 10%": _box(shift=0.1),
    "box 10% smaller": _box(scale=0.9),
    "box 10% larger": _box(scale=1.1),
    "face rolled by 30 degrees": _rolled,
    "a fifth of the face outside the image": _cut_off,
    "a quarter of the face covered": _covered,
    "blurred by 3% of the face's width": _blurred,
}


def _fit_changed(
    aligner: Aligner, faces: Sequence[LabelledFace], change: Change, seed: int
) -> tuple[Trial, np.ndarray]:
    """The trial, and which of its points are in view."""
    rng = np.random.default_rng(seed)
    changed = [change(read_image(face.image), face.points, rng) for face in faces]
    fits = aligner.fit_batch([one.pixels for one in changed], [one.box for one in changed])
    truths = np.array([one.points for one in changed])
    visible = np.array([np.broadcast_to(one.visible, len(one.points)) for one in changed])
    return Trial(fits, truths), visible


def robustness(request: Request) -> list[Table]:
    """300-W common from the labelled boxes, under one change at a time."""
    aligner = as_aligner(request.model)
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: request.every]
    clean = None
    rows: list[Row] = []
    for name, change in CHANGES.items():
        trial, visible = _fit_changed(aligner, faces, change, request.seed)
        clean = clean or trial
        error = trial.errors()[visible].mean()
        rise = 100 * (error / clean.errors()[visible].mean() - 1)
        inside = 100 * coverage(trial.fits, trial.truths, 0.9).mean()
        affected = visible if visible.all() else ~visible
        growth = np.median(trial.sds()[affected] / clean.sds()[affected])
        rows.append([name, error, rise, inside, growth])
    header = [
        "change",
        "NME on visible points",
        "rise, %",
        "all points inside 90% ellipses, %",
        "growth in sd (hidden points, if any)",
    ]
    return [Table(f"Robustness, {request.model}", header, rows)]


def ablation(request: Request) -> list[Table]:
    """The maps' own means, a fixed PCA prior and BASM, on clean, covered and video input."""
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: request.every]
    iterations = as_aligner(request.model).settings.iterations
    rows: list[Row] = []
    for name, method in (("fixed PCA prior", "bclm"), ("BASM", "basm")):
        aligner = Aligner(request.model, method=method)
        aligner.settings = aligner.settings._replace(iterations=iterations)
        clean, _ = _fit_changed(aligner, faces, CHANGES["none"], request.seed)
        covered, _ = _fit_changed(aligner, faces, _covered, request.seed)
        trials = clean, covered, _track_under_cover(aligner, faces[::28], request.seed)
        if not rows:
            rows.append(["raw maps", *(trial.raw_errors().mean() for trial in trials)])
        rows.append([name, *(trial.errors().mean() for trial in trials)])
    header = ["landmarks from", "clean", "a quarter covered", "video with a passing cover"]
    return [Table(f"NME by inference, {request.model}", header, rows)]


def _track_under_cover(aligner: Aligner, faces: Sequence[LabelledFace], seed: int) -> Trial:
    """The frames in which the face was found, over a clip of each face."""
    fits, truths = [], []
    for face in faces:
        shots = list(sequence.passing_cover(face, seed))
        tracker = Tracker(aligner, bounding_box(shots[0].points))
        frames = read_frames([shot.pixels for shot in shots])
        for (_, fit, _), shot in zip(follow_one(frames, tracker), shots, strict=True):
            if fit:
                fits.append(fit)
                truths.append(shot.points)
    return Trial(fits, np.array(truths))

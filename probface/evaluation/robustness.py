"""What poor boxes and poor images do to a fit, and what the Bayesian step adds."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.evaluation import sequence
from probface.evaluation.landmarks import coverage, point_errors
from probface.evaluation.report import Request, Table
from probface.inference.gaussian import determinant2
from probface.inference.geometry import Similarity, bounding_box, box_pose
from probface.io import benchmarks
from probface.io.images import read_image
from probface.io.video import read_frames
from probface.tracking.track import follow_one
from probface.tracking.tracker import Tracker
from probface.training import degrade

# From pixels and labels to new pixels, their labels, the box to start from, and the points in view.
Change = Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray, np.ndarray, Any]]


def _box(shift: float = 0, scale: float = 1) -> Change:
    def change(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Any:
        box, angle = bounding_box(points), rng.uniform(0, 2 * np.pi)
        move = shift * np.array([np.cos(angle), np.sin(angle)]) + (1 - scale) / 2
        return pixels, points, np.r_[box[:2] + move * box[2:], scale * box[2:]], True

    return change


def _rolled(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Any:
    middle, turn = box_pose(bounding_box(points)).shift, np.exp(1j * np.pi / 6 * rng.choice([-1, 1]))
    roll = Similarity(turn, middle * (1 - turn))
    turned = cv2.warpAffine(pixels, roll.matrix, pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return turned, roll(points), bounding_box(roll(points)), True


def _cut_off(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Any:
    axis, far = rng.integers(2), rng.random() < 0.5
    box = bounding_box(points)
    edge = int(box[axis] + (0.8 if far else 0.2) * box[2 + axis])
    kept = np.arange(edge) if far else np.arange(edge, pixels.shape[1 - axis])
    moved = points - kept[0] * np.eye(2)[axis]
    return pixels.take(kept, 1 - axis), moved, bounding_box(moved), (moved[:, axis] >= 0) & (moved[:, axis] < len(kept))


def _covered(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Any:
    covered, hidden = degrade.cover(pixels, points, rng)
    return covered, points, bounding_box(points), ~hidden


def _blurred(pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Any:
    return degrade.blur(pixels, points), points, bounding_box(points), True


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


def _fit_changed(aligner: Aligner, request: Request, change: Change) -> tuple[list[Alignment], np.ndarray, np.ndarray]:
    rng = np.random.default_rng(request.seed)
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: request.every]
    images, truths, boxes, seen = zip(
        *(change(read_image(face.image), face.points, rng) for face in faces), strict=True
    )
    return aligner.fit_batch(images, boxes), np.array(truths), np.array([np.broadcast_to(own, 68) for own in seen])


def robustness(request: Request) -> list[Table]:
    """300-W common from the labelled boxes, under one change at a time."""
    rows, clean = [], None
    for name, change in CHANGES.items():
        fits, truths, seen = _fit_changed(as_aligner(request.model), request, change)
        errors = point_errors(np.array([face.landmarks for face in fits]), truths)
        sizes = determinant2(np.array([face.covariance for face in fits])) ** 0.25
        clean = clean or (errors, sizes)
        rise = 100 * (errors[seen].mean() / clean[0][seen].mean() - 1)
        growth = np.median((sizes / clean[1])[seen if seen.all() else ~seen])
        rows.append([name, errors[seen].mean(), rise, 100 * coverage(fits, truths, 0.9).mean(), growth])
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
    errors: dict[str, list[float]] = {}
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: 28 * request.every]
    for name, method in (("fixed PCA prior", "bclm"), ("BASM", "basm")):
        aligner = Aligner(request.model, method=method)
        aligner.settings = aligner.settings._replace(iterations=as_aligner(request.model).settings.iterations)
        trials: list[Any] = [_fit_changed(aligner, request, change)[:2] for change in (CHANGES["none"], _covered)]
        pairs = []
        for face in faces:
            frames, truths = zip(*sequence.passing_cover(face, request.seed), strict=True)
            steps = follow_one(read_frames(frames), Tracker(aligner, bounding_box(truths[0])))
            pairs += [(fit, truth) for (_, fit), truth in zip(steps, truths, strict=True) if fit]
        trials.append(tuple(zip(*pairs, strict=True)))
        errors.setdefault("raw maps", [_mean_error([_raw(fit) for fit in fits], truths) for fits, truths in trials])
        errors[name] = [_mean_error([fit.landmarks for fit in fits], truths) for fits, truths in trials]
    header = ["landmarks from", "clean", "a quarter covered", "video with a passing cover"]
    return [Table(f"NME by inference, {request.model}", header, [[name, *own] for name, own in errors.items()])]


def _raw(face: Alignment) -> np.ndarray:
    return face.trace.frame(face.trace.fit.observed.mean)


def _mean_error(fitted: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float:
    return float(point_errors(np.array(fitted), np.array(truths)).mean())

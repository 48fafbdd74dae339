"""What the aligners and the finder both make of labelled faces before they train."""

import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np

from probface.alignment.shape import PointDistribution, fit_point_distribution, mirror_order
from probface.errors import ProbfaceError
from probface.io import datasets
from probface.io.datasets import LabelledFace
from probface.training import augment, expressions
from probface.training.augment import Portrait
from probface.training.recipes import Recipe

log = logging.getLogger(__name__)
LEAST_FACES = 5
LEADING_MODES = 8


def split_faces(faces: Sequence[LabelledFace], recipe: Recipe) -> tuple[list[LabelledFace], list[LabelledFace]]:
    labelled = [face for face in faces if np.isfinite(face.points[:, 0]).sum() >= 3]
    training, held_out = datasets.split(labelled, least=LEAST_FACES, **recipe["split"])
    if min(len(training), len(held_out)) < LEAST_FACES:
        raise ProbfaceError(
            f"training needs {LEAST_FACES} faces to learn from and {LEAST_FACES} of other photos or people to "
            f"calibrate on, each with three points or more; there are {len(training)} and {len(held_out)}"
        )
    log.info("%d faces to train on, %d held out", len(training), len(held_out))
    return training, held_out


def fit_mesh(faces: Sequence[LabelledFace], modes: int) -> tuple[PointDistribution, np.ndarray | None]:
    """The shape model, with mirrored faces where the markup is symmetric, and the mirror's order."""
    shapes = np.array([face.points for face in faces if np.isfinite(face.points).all()])
    if len(shapes) < LEAST_FACES:
        raise ProbfaceError(f"the shape model needs {LEAST_FACES} faces with no missing point; there are {len(shapes)}")
    mean = np.asarray(fit_point_distribution(shapes, 1).mean, float)
    order = mirror_order(mean)
    if len(mean) == 68:
        shapes = expressions.with_blinks(shapes)
    if order is not None:
        shapes = np.concatenate([shapes, shapes[:, order] * (-1, 1)])
    return fit_point_distribution(shapes, modes), order


def portraits_of(faces: Sequence[LabelledFace], order: np.ndarray | None, face_size: float) -> list[Portrait]:
    portraits = augment.load_portraits(faces, face_size)
    return portraits if order is None else portraits + [augment.mirrored(one, order) for one in portraits]


def rarity(portraits: Sequence[Portrait], mesh: PointDistribution) -> np.ndarray:
    """How often to draw each face: up to four times as often if its shape is unusual, such as a blink or a turn."""
    mean, modes, variances = (np.asarray(part, float) for part in mesh[:3])
    upright = np.array([augment.pose_of(mean, points).inverse()(points) for _, points in portraits])
    scores = np.tensordot(np.nan_to_num(upright - mean), modes[..., :LEADING_MODES]) ** 2 / variances[:LEADING_MODES]
    counts = np.minimum(1 + np.maximum(scores - 3, 0).sum(1) / 4, 4)
    is_rare = [len(mean) == 68 and expressions.is_rare(points) for _, points in portraits]
    return np.where(is_rare, 4, counts)


def fingerprint(faces: Sequence[LabelledFace], recipe: Recipe) -> str:
    """What ties a checkpoint to its recipe and its data."""
    chosen = json.dumps([recipe.get(key) for key in ("seed", "detector", "schedule", "judge")], sort_keys=True)
    points = np.array([face.points for face in faces])
    return hashlib.sha256(chosen.encode() + points.tobytes()).hexdigest()

"""Accuracy and calibration of an aligner."""

from collections.abc import Sequence

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.measurements import FACIAL
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.evaluation.report import Request, Row, Table, interval, share
from probface.inference import student
from probface.inference.gaussian import mahalanobis
from probface.inference.geometry import Similarity
from probface.io import benchmarks, datasets
from probface.io.datasets import LabelledFace
from probface.io.progress import progress
from probface.training.recipes import read_recipe

LEVELS = (0.5, 0.9, 0.99)
FOUND = 50  # a fit counts as found below this error, in % of the eye corners' distance
HEADER = ["figure", "value (95% interval)"]

# Which of the aligner's landmarks a data set labels.
Subset = slice | list[int]
ALL = slice(None)
# The points that WFLW labels as 300-W does, without the jaw.
WFLW_INNER = [*range(27, 36), 36, 39, 42, 45, *range(48, 68)]


def distance(points: np.ndarray, pair: Sequence[int] = (36, 45)) -> np.ndarray:
    return np.linalg.norm(points[..., pair[0], :] - points[..., pair[1], :], axis=-1)


def point_errors(fitted: np.ndarray, truth: np.ndarray, corners: Sequence[int] = (36, 45)) -> np.ndarray:
    """In % of the distance between the outer eye corners."""
    return 100 * np.linalg.norm(fitted - truth, axis=-1) / distance(truth, corners)[..., None]


def find_labelled(
    aligner: Aligner, faces: Sequence[LabelledFace], ours: Subset = ALL, corners: Sequence[int] = (36, 45)
) -> tuple[list[Alignment], np.ndarray, list[Row]]:
    """Start from the face finder and keep the fit nearest each labelled face: fits, labels and table rows."""
    fits, truths, errors, hits = [], [], [], []
    for image, truth in progress(faces, "aligning"):
        found = aligner.align(image)
        own = [point_errors(face.landmarks[ours], truth, corners).mean() for face in found]
        hits.append(min(own, default=np.inf) < FOUND)
        if hits[-1]:
            fits.append(found[int(np.argmin(own))])
            truths.append(truth)
            errors.append(min(own))
    if not fits:
        raise ProbfaceError("no labelled face was found")
    rows: list[Row] = [
        ["faces", len(faces)],
        ["found, %", share(hits)],
        ["NME, %", interval(errors, scale=1, digits=2)],
    ]
    return fits, np.array(truths), rows


def coverage(fits: Sequence[Alignment], truths: np.ndarray, level: float, ours: Subset = ALL) -> np.ndarray:
    padded = np.array([face.landmarks for face in fits])
    padded[:, ours] = truths
    return np.array([face.contains(points, level)[ours] for face, points in zip(fits, padded, strict=True)])


def _coverage_rows(fits: Sequence[Alignment], truths: np.ndarray, ours: Subset = ALL) -> list[Row]:
    by_face = {level: coverage(fits, truths, level, ours).mean(1) for level in LEVELS}
    return [[f"inside the {level:.0%} ellipses, %", interval(inside)] for level, inside in by_face.items()]


def common_300w(request: Request) -> list[Table]:
    """Error, coverage and likelihood on 300-W's common test subset."""
    return _on_300w(request, benchmarks.read_300w(request.folder("300w"), "test"), "common")


def private_300w(request: Request) -> list[Table]:
    """The same on its indoor and outdoor test set."""
    return _on_300w(request, benchmarks.read_300w(request.folder("300w"), "private"), "private")


def _on_300w(request: Request, faces: Sequence[LabelledFace], name: str) -> list[Table]:
    faces = faces[:: request.every]
    fits, truths, rows = find_labelled(as_aligner(request.model), faces)
    rows += _coverage_rows(fits, truths)
    rows += _likelihood_rows(fits, truths)
    rows += _measurement_rows(fits, truths, request.seed)
    return [Table(f"300-W {name}, {request.model}", HEADER, rows)]


def _likelihood_rows(fits: Sequence[Alignment], truths: np.ndarray) -> list[Row]:
    """In the upright mesh. The constant rival is fitted to these very errors, which flatters it."""
    factors = np.array([face.pose.factor for face in fits])
    upright = Similarity(1 / factors, np.zeros(len(fits)))
    errors = upright(truths - [face.landmarks for face in fits])
    covariances = upright.covariances(np.array([face.covariance for face in fits]))
    own = -student.log_density(errors, covariances, fits[0].dof).mean()
    rival = min(_constant_loss(errors, dof) for dof in (3, 4, 5, 7, 10, 30))
    return [
        ["negative log-likelihood a point", own],
        ["sharpness: its gain on the best constant Student-t", rival - own],
    ]


def _measurement_rows(fits: Sequence[Alignment], truths: np.ndarray, seed: int) -> list[Row]:
    inside: dict[str, list[bool]] = {name: [] for name in FACIAL}
    for face, truth in zip(fits, truths, strict=True):
        draws = face.sample(1000, seed)
        for name, measure in FACIAL.items():
            low, high = np.percentile(measure(draws), [5, 95])
            inside[name].append(low <= measure(truth) <= high)
    return [[f"{name.replace('_', ' ')} inside its 90% interval, %", share(flags)] for name, flags in inside.items()]


def _constant_loss(errors: np.ndarray, dof: float) -> float:
    """The loss of one Student-t for each landmark, fitted by EM."""
    outer = errors[..., :, None] * errors[..., None, :]
    scale = outer.mean(0)
    for _ in range(30):
        weights = (dof + 2) / (dof + mahalanobis(errors, scale))
        scale = (weights[..., None, None] * outer).mean(0)
    return float(-student.log_density(errors, scale * dof / (dof - 2), dof).mean())


def bioid(request: Request) -> list[Table]:
    """Error and coverage on the eight points that BioID shares with 300-W."""
    faces = benchmarks.read_bioid(request.folder("bioid"))[:: request.every]
    fits, truths, rows = find_labelled(as_aligner(request.model), faces, benchmarks.SHARED_OURS, (0, 3))
    rows += _coverage_rows(fits, truths, benchmarks.SHARED_OURS)
    return [Table(f"BioID, 8 points, {request.model}", HEADER, rows)]


def wflw(request: Request) -> list[Table]:
    """Error and coverage on the inner points of the WFLW faces that the shipped recipes keep out of everything."""
    split = read_recipe("default")["split"]
    faces = datasets.read_faces(request.folder("wflw"))
    tickets = [datasets.lottery(datasets.group_of(face.image, split["group"])) for face in faces]
    reserved = [face for face, ticket in zip(faces, tickets, strict=True) if ticket >= 1 - split["reserve"]["wflw"]]
    inner = [LabelledFace(image, datasets.as_68_points(points)[WFLW_INNER]) for image, points in reserved]
    corners = WFLW_INNER.index(36), WFLW_INNER.index(45)
    fits, truths, rows = find_labelled(as_aligner(request.model), inner[:: request.every], WFLW_INNER, corners)
    return [Table(f"WFLW, inner points, {request.model}", HEADER, rows + _coverage_rows(fits, truths, WFLW_INNER))]

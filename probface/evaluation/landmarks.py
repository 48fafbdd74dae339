"""Accuracy and calibration of an aligner, and the face finder's recall."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.evaluation.report import Request, Row, Table, interval, share
from probface.inference import student
from probface.inference.gaussian import mahalanobis
from probface.inference.geometry import Similarity, box_pose, to_complex
from probface.io import benchmarks, datasets
from probface.io.datasets import LabelledFace
from probface.io.images import list_images
from probface.io.progress import progress
from probface.training.recipes import read_recipe

LEVELS = (0.5, 0.9, 0.99)
FOUND = 50  # a fit counts as found below this error, in % of the eye corners' distance
HEADER = ["figure", "value (95% interval)"]

# Which of the aligner's landmarks a data set labels.
Subset = slice | list[int]
ALL = slice(None)


def distance(points: np.ndarray, pair: Sequence[int] = (36, 45)) -> np.ndarray:
    return np.linalg.norm(points[..., pair[0], :] - points[..., pair[1], :], axis=-1)


def mouth_opening(points: np.ndarray) -> np.ndarray:
    """The gap between the inner lips, across the line of the mouth's corners. It is signed."""
    along = to_complex(points[..., 54, :] - points[..., 48, :])
    gap = to_complex(points[..., 66, :] - points[..., 62, :])
    return (gap / along).imag * abs(along)


MEASUREMENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "eye distance": distance,
    "mouth opening": mouth_opening,
    # Labels put closed lips on one point, and no unsigned distance between continuous draws reaches zero.
    "unsigned lip distance": lambda points: distance(points, (62, 66)),
}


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
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: request.every]
    fits, truths, rows = find_labelled(as_aligner(request.model), faces)
    rows += _coverage_rows(fits, truths)
    rows += _likelihood_rows(fits, truths)
    rows += _measurement_rows(fits, truths, request.seed)
    return [Table(f"300-W common, {request.model}", HEADER, rows)]


def _likelihood_rows(fits: Sequence[Alignment], truths: np.ndarray) -> list[Row]:
    """In the upright mesh. The constant rival is fitted to these very errors, which flatters it."""
    factors = np.array([face.pose.factor for face in fits])
    upright = Similarity(1 / factors, np.zeros(len(fits)))
    errors = upright(truths - [face.landmarks for face in fits])
    covariances = upright.covariances(np.array([face.covariance for face in fits]))
    own = -student.log_density(errors, covariances, fits[0].dof).mean()
    rival = min(_constant_loss(errors, dof) for dof in (3, 4, 5, 7, 10, 30))
    return [["negative log-likelihood a point", own], ["the same for the best constant Student-t", rival]]


def _measurement_rows(fits: Sequence[Alignment], truths: np.ndarray, seed: int) -> list[Row]:
    inside: dict[str, list[bool]] = {name: [] for name in MEASUREMENTS}
    for face, truth in zip(fits, truths, strict=True):
        draws = face.sample(1000, seed)
        for name, measure in MEASUREMENTS.items():
            low, high = np.percentile(measure(draws), [5, 95])
            inside[name].append(low <= measure(truth) <= high)
    return [[f"{name} inside its 90% interval, %", share(flags)] for name, flags in inside.items()]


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


def reserved_scenes(request: Request) -> dict[Path, np.ndarray]:
    """The labelled faces 40 px wide or more, in the photos that the shipped recipes keep out of everything."""
    reserve = read_recipe("finder")["split"]["reserve"]["afw"]
    scenes = datasets.read_scenes(request.folder("scenes"))
    reserved = {path: boxes for path, boxes in scenes.items() if datasets.lottery(path.stem) >= 1 - reserve}
    return {path: boxes[boxes[:, 2] >= 40] for path, boxes in reserved.items()}


def matched(labelled: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """Which labelled boxes have a find of about their size and place."""
    true = box_pose(labelled[:, None])
    seen = box_pose(np.reshape(found, (-1, 4)))
    near = abs(seen.shift - true.shift) < 0.3 * abs(true.factor)
    alike = abs(np.log(abs(seen.factor / true.factor))) < 0.5
    return (near & alike).any(1)


def finder(request: Request) -> list[Table]:
    """Recall on held-out scenes, and false finds in the pictures of a folder ``face-free``, if there is one."""
    aligner = as_aligner(request.model)
    hits = []
    for path, labelled in reserved_scenes(request).items():
        found = [face.box for face in aligner.align(path)]
        hits.append(matched(labelled, found))
    photos = np.repeat(np.arange(len(hits)), [len(own) for own in hits])
    rows: list[Row] = [["labelled faces", len(photos)], ["found, %", share(np.concatenate(hits), photos)]]
    if (request.data / "face-free").is_dir():
        pictures = list_images(request.data / "face-free")
        false_finds = sum(len(aligner.align(path)) for path in pictures)
        rows += [["face-free pictures", len(pictures)], ["faces reported in them", false_finds]]
    return [Table("Face finder", HEADER, rows)]

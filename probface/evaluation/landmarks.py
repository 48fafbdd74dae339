"""Accuracy and calibration of an aligner, and the face finder's recall."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.evaluation.report import Request, Table, interval
from probface.inference import student
from probface.inference.gaussian import mahalanobis
from probface.inference.geometry import Similarity, box_pose, to_complex
from probface.io import benchmarks, datasets
from probface.io.datasets import LabelledFace
from probface.io.images import list_images, read_image
from probface.io.progress import progress
from probface.training.recipes import read_recipe

LEVELS = (0.5, 0.9, 0.99)
FOUND = 50  # a fit counts as found below this error, in % of the eye corners' distance


def distance(points: np.ndarray, pair: Sequence[int] = (36, 45)) -> Any:
    return np.linalg.norm(points[..., pair[0], :] - points[..., pair[1], :], axis=-1)


def mouth_opening(points: np.ndarray) -> Any:
    """The gap between the inner lips, across the line of the mouth's corners. It is signed."""
    along, gap = (to_complex(points[..., b, :] - points[..., a, :]) for a, b in ((48, 54), (62, 66)))
    return (gap / along).imag * abs(along)


MEASUREMENTS: dict[str, Callable[[np.ndarray], Any]] = {
    "eye distance": distance,
    "mouth opening": mouth_opening,
    # Labels put closed lips on one point, and no unsigned distance between continuous draws reaches zero.
    "unsigned lip distance": lambda points: distance(points, (62, 66)),
}


def point_errors(fitted: np.ndarray, truth: np.ndarray, corners: Sequence[int] = (36, 45)) -> np.ndarray:
    """In % of the distance between the outer eye corners."""
    return 100 * np.linalg.norm(fitted - truth, axis=-1) / distance(truth, corners)[..., None]


def find_labelled(
    aligner: Aligner, faces: Sequence[LabelledFace], ours: Any = slice(None), corners: Sequence[int] = (36, 45)
) -> tuple[list[Alignment], np.ndarray, list[Any]]:
    """Start from the face finder and keep the fit nearest each labelled face: fits, labels and table rows."""
    fits, truths, errors = [], [], []
    for image, truth in progress(faces, "aligning"):
        found = aligner.align(image)
        own = [point_errors(face.landmarks[ours], truth, corners).mean() for face in found]
        if found and min(own) < FOUND:
            fits.append(found[int(np.argmin(own))])
            truths.append(truth)
            errors.append(min(own))
    if not fits:
        raise ProbfaceError("no labelled face was found")
    rows = [["faces", len(faces)], ["found, %", 100 * len(fits) / len(faces)], ["NME, %", interval(errors, None, 1, 2)]]
    return fits, np.array(truths), rows


def coverage(fits: Sequence[Alignment], truths: np.ndarray, level: float, ours: Any = slice(None)) -> np.ndarray:
    padded = np.array([face.landmarks for face in fits])
    padded[:, ours] = truths
    return np.array([face.contains(points, level)[ours] for face, points in zip(fits, padded, strict=True)])


def _coverage_rows(fits: Sequence[Alignment], truths: np.ndarray, ours: Any = slice(None)) -> list[list[Any]]:
    return [[f"inside the {p:.0%} ellipses, %", interval(coverage(fits, truths, p, ours).mean(1))] for p in LEVELS]


def common_300w(request: Request) -> list[Table]:
    """Error, coverage and likelihood on 300-W's common test subset."""
    faces = benchmarks.read_300w(request.folder("300w"), "test")[:: request.every]
    fits, truths, rows = find_labelled(as_aligner(request.model), faces)
    rows += _coverage_rows(fits, truths)

    # In the upright mesh. The constant rival is fitted to these very errors, which flatters it.
    upright = Similarity(1 / np.array([face.pose.factor for face in fits]), np.zeros(len(fits)))
    errors = upright(truths - [face.landmarks for face in fits])
    own = upright.covariances(np.array([face.covariance for face in fits]))
    rows.append(["negative log-likelihood a point", -student.log_density(errors, own, fits[0].dof).mean()])
    rows.append(
        ["the same for the best constant Student-t", min(_constant_loss(errors, dof) for dof in (3, 4, 5, 7, 10, 30))]
    )

    drawn = (
        [measure(draws) for measure in MEASUREMENTS.values()]
        for draws in (face.sample(1000, request.seed) for face in fits)
    )
    intervals = np.array([np.percentile(own, [5, 95], axis=1).T for own in drawn])
    for (name, measure), ends in zip(MEASUREMENTS.items(), intervals.swapaxes(0, 1), strict=True):
        true = measure(truths)
        rows.append([f"{name} inside its 90% interval, %", interval((ends[:, 0] <= true) & (true <= ends[:, 1]))])
    return [Table(f"300-W common, {request.model}", ["figure", "value (95% interval)"], rows)]


def _constant_loss(errors: np.ndarray, dof: float) -> float:
    """The loss of one Student-t for each landmark, fitted by EM."""
    outer = errors[..., :, None] * errors[..., None, :]
    scale = outer.mean(0)
    for _ in range(30):
        scale = (((dof + 2) / (dof + mahalanobis(errors, scale)))[..., None, None] * outer).mean(0)
    return float(-student.log_density(errors, scale * dof / (dof - 2), dof).mean())


def bioid(request: Request) -> list[Table]:
    """Error and coverage on the eight points that BioID shares with 300-W."""
    faces = benchmarks.read_bioid(request.folder("bioid"))[:: request.every]
    fits, truths, rows = find_labelled(as_aligner(request.model), faces, benchmarks.SHARED_OURS, (0, 3))
    rows += _coverage_rows(fits, truths, benchmarks.SHARED_OURS)
    return [Table(f"BioID, 8 points, {request.model}", ["figure", "value (95% interval)"], rows)]


def reserved_scenes(request: Request) -> dict[Any, np.ndarray]:
    """The labelled faces 40 px wide or more, in the photos that the shipped recipes keep out of everything."""
    share = read_recipe("finder")["split"]["reserve"]["afw"]
    scenes = datasets.read_scenes(request.folder("scenes"))
    return {
        path: boxes[boxes[:, 2] >= 40] for path, boxes in scenes.items() if datasets.lottery(path.stem) >= 1 - share
    }


def matched(labelled: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """Which labelled boxes have a find of about their size and place."""
    true, seen = box_pose(labelled[:, None]), box_pose(np.reshape(found, (-1, 4)))
    near = abs(seen.shift - true.shift) < 0.3 * abs(true.factor)
    return (near & (abs(np.log(abs(seen.factor / true.factor))) < 0.5)).any(1)


def finder(request: Request) -> list[Table]:
    """Recall on held-out scenes, and false finds in the pictures of a folder ``face-free``, if there is one."""
    aligner, scenes = as_aligner(request.model), reserved_scenes(request)
    hits = [matched(boxes, [face.box for face in aligner.align(path)]) for path, boxes in scenes.items()]
    photos = np.repeat(np.arange(len(hits)), [len(own) for own in hits])
    rows = [["labelled faces", len(photos)], ["found, %", interval(np.concatenate(hits), photos)]]
    if (request.data / "face-free").is_dir():
        pictures = [read_image(path) for path in list_images(request.data / "face-free")]
        rows += [
            ["face-free pictures", len(pictures)],
            ["faces reported in them", sum(map(len, map(aligner.align, pictures)))],
        ]
    return [Table("Face finder", ["figure", "value (95% interval)"], rows)]

"""Head pose against the angles that people were asked to take."""

from collections.abc import Sequence

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.evaluation.report import Request, Row, Table, interval, share
from probface.io import benchmarks
from probface.io.benchmarks import POINTING_FITTED, Posed
from probface.io.progress import progress

MOST_PAN, MOST_TILT = 45, 30


def moderate(photos: Sequence[Posed]) -> list[Posed]:
    return [photo for photo in photos if abs(photo.pan) <= MOST_PAN and abs(photo.tilt) <= MOST_TILT]


def asked(photo: Posed) -> tuple[int, int]:
    """Yaw and pitch. The set's pan is positive towards the picture's left."""
    return -photo.pan, photo.tilt


def find_heads(aligner: Aligner, photos: Sequence[Posed]) -> list[tuple[Posed, Alignment]]:
    found = [(photo, faces[0]) for photo in progress(photos, "aligning") if (faces := aligner.align(photo.path))]
    if not found:
        raise ProbfaceError("no face was found in the photos of pointing04")
    return found


def head_pose(request: Request) -> list[Table]:
    """Mean absolute error and coverage on Pointing'04's reporting people."""
    everyone = moderate(benchmarks.read_pointing04(request.folder("pointing04")))
    photos = [photo for photo in everyone if photo.person > POINTING_FITTED][:: request.every]
    found = find_heads(as_aligner(request.model), photos)
    people = [photo.person for photo, _ in found]
    truths = np.array([asked(photo) for photo, _ in found]).T
    summaries = np.array([face.measure(seed=request.seed)[1][:2] for _, face in found]).transpose(1, 2, 0)
    rows: list[Row] = [
        [
            name,
            f"{len(found)} of {len(photos)}",
            interval(abs(mean - truth), people, scale=1),
            share((lower <= truth) & (truth <= upper), people),
        ]
        for name, truth, (mean, _, lower, upper) in zip(("yaw", "pitch"), truths, summaries, strict=True)
    ]
    return [
        Table(f"Head pose, {request.model}", ["angle", "found", "error, degrees", "inside the 90% interval, %"], rows)
    ]

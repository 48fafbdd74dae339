"""How many faces are found, and how many are reported where there is none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner, as_aligner
from probface.errors import ProbfaceError
from probface.evaluation.report import Request, Row, Table, interval, share
from probface.inference.geometry import box_pose
from probface.inference.runtime import in_parallel
from probface.io import datasets
from probface.io.images import list_images
from probface.training.recipes import read_recipe

Scenes = dict[Path, np.ndarray]
LEAST_WIDTH = 40
FACE_FREE = ("no-people/test", "face-free")


def reserved_scenes(request: Request) -> Scenes:
    """The labelled faces 40 px wide or more, in AFW's photos that the shipped recipes keep out of everything."""
    reserve = read_recipe("finder")["split"]["reserve"]["afw"]
    scenes = datasets.read_scenes(request.folder("scenes"))
    reserved = {path: boxes for path, boxes in scenes.items() if datasets.lottery(path.stem) >= 1 - reserve}
    return {path: boxes[boxes[:, 2] >= LEAST_WIDTH] for path, boxes in reserved.items()}


def reserved_crowds(request: Request) -> Scenes:
    """The same in WIDER FACE. Thresholds were chosen on the other half of the held-out photos."""
    held_out = read_recipe("finder")["detector"]["held_out_scenes"]
    scenes = datasets.read_scenes(request.folder("wider"))
    reserved = {path: boxes for path, boxes in scenes.items() if held_out / 2 <= datasets.lottery(path.stem) < held_out}
    return {path: boxes[boxes[:, 2] >= LEAST_WIDTH] for path, boxes in reserved.items()}


def matched(labelled: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """Which labelled boxes have a find of about their size and place."""
    true = box_pose(labelled[:, None])
    seen = box_pose(np.reshape(found, (-1, 4)))
    near = abs(seen.shift - true.shift) < 0.3 * abs(true.factor)
    alike = abs(np.log(abs(seen.factor / true.factor))) < 0.5
    return (near & alike).any(1)


def holds_centre(labelled: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """By labelled box and find."""
    boxes = np.reshape(found, (-1, 4))
    offsets = boxes[:, :2] + boxes[:, 2:] / 2 - labelled[:, None, :2]
    return ((offsets >= 0) & (offsets <= labelled[:, None, 2:])).all(-1)


def finder(request: Request) -> list[Table]:
    """Recall and false finds on whichever of ``fddb``, ``wider``, ``scenes`` and the face-free sets are there."""
    aligner = as_aligner(request.model)
    rows: list[Row] = []
    if (request.data / "fddb").is_dir():
        scenes = _some(datasets.read_scenes(request.data / "fddb"), request)
        held = list(map(holds_centre, scenes.values(), _boxes(aligner, list(scenes)), strict=True))
        false_finds = interval([(~own.any(0)).sum() for own in held])
        rows.append(["FDDB", *_recall([own.any(1) for own in held]), false_finds])
    if (request.data / "wider").is_dir():
        scenes = _some(reserved_crowds(request), request)
        held = list(map(holds_centre, scenes.values(), _boxes(aligner, list(scenes)), strict=True))
        rows.append(["WIDER FACE, 40 px or wider", *_recall([own.any(1) for own in held]), ""])
    if (request.data / "scenes").is_dir():
        scenes = reserved_scenes(request)
        hits = list(map(matched, scenes.values(), _boxes(aligner, list(scenes)), strict=True))
        rows.append(["AFW, 40 px or wider", *_recall(hits), ""])
    for name in FACE_FREE:
        if (request.data / name).is_dir():
            pictures = list_images(request.data / name)[:: request.every]
            rows.append([name, len(pictures), 0, "", interval([len(own) for own in _boxes(aligner, pictures)])])
    if not rows:
        raise ProbfaceError(f"{request.data}: has no folder scenes, fddb, wider, {' or '.join(FACE_FREE)}")
    return [Table("Face finder", ["set", "photos", "faces", "found, %", "false faces in 100 photos"], rows)]


def _some(scenes: Scenes, request: Request) -> Scenes:
    return dict(list(scenes.items())[:: request.every])


def _boxes(aligner: Aligner, paths: Sequence[Path]) -> list[list[np.ndarray]]:
    return in_parallel(lambda path: [face.box for face in aligner.align(path)], paths)


def _recall(hits: Sequence[ArrayLike]) -> Row:
    photos = np.repeat(np.arange(len(hits)), [np.size(own) for own in hits])
    return [len(hits), len(photos), share(np.concatenate(hits), photos)]

"""From labelled faces, backgrounds and a recipe to a face finder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from probface.detection import finder
from probface.errors import ProbfaceError
from probface.inference.layers import Weights
from probface.io import datasets
from probface.io.datasets import LabelledFace
from probface.io.files import PathLike
from probface.io.images import list_images, read_image, to_grey
from probface.training import examples
from probface.training.labelled import fingerprint, fit_mesh, portraits_of, split_faces
from probface.training.optimise import Schedule, optimise
from probface.training.recipes import Recipe


def train_finder(
    faces: Sequence[LabelledFace], backgrounds: Sequence[PathLike], recipe: Recipe, checkpoint: Path | None = None
) -> Weights:
    """``backgrounds`` are folders of face-free pictures, or of scenes whose ``faces.csv`` boxes their faces."""
    training, _ = split_faces(faces, recipe)
    group = partial(datasets.group_of, pattern=recipe["split"]["group"])
    unseen = {group(face.image) for face in faces} - {group(face.image) for face in training}
    scenery = [
        examples.Background(to_grey(read_image(path)), boxes)
        for path, boxes in _list_backgrounds(backgrounds).items()
        if group(path) not in unseen
    ]
    if not scenery:
        raise ProbfaceError("a face finder needs background pictures; name their folder with --backgrounds")
    mesh, order = fit_mesh(training, modes=1)
    portraits = portraits_of(training, order, recipe["detector"]["face_size"])
    return optimise(
        finder.finder_loss,
        finder.initial_finder(recipe["detector"]["channels"], recipe["seed"]),
        partial(examples.finder_example, portraits, np.asarray(mesh.mean, float), scenery),
        Schedule(**recipe["schedule"], seed=recipe["seed"]),
        checkpoint,
        fingerprint(training, recipe),
    )


def _list_backgrounds(folders: Sequence[PathLike]) -> dict[Path, np.ndarray]:
    """Each picture with the boxes of its faces."""
    pictures: dict[Path, np.ndarray] = {}
    for folder in folders:
        if (Path(folder) / "faces.csv").exists():
            pictures |= datasets.read_scenes(folder)
        else:
            pictures |= dict.fromkeys(list_images(folder), np.zeros((0, 4)))
    return pictures

"""Training any kind of model from a recipe."""

import os
from collections.abc import Sequence
from pathlib import Path

from probface.alignment.model import save_model
from probface.errors import ProbfaceError
from probface.io import archive
from probface.io.datasets import read_faces
from probface.io.files import PathLike
from probface.io.images import list_images
from probface.io.people import read_people
from probface.recognition.gallery import Embedding
from probface.recognition.whitened import save_recogniser
from probface.training.models import train_aligner, train_finder
from probface.training.recipes import read_recipe
from probface.training.recogniser import read_cohort, train_recogniser, watch


def train(
    recipe: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    origin: int = 1,
    backgrounds: Sequence[PathLike] = (),
    cohort: Sequence[PathLike] = (),
    embedding: Embedding | None = None,
) -> None:
    """Train a model and write it to ``out``. An interrupted network resumes from its checkpoint beside it.

    Args:
        recipe: ``"default"``, ``"accurate"``, ``"paper"``, ``"finder"``, ``"recogniser"`` or a TOML file.
        data: labelled faces or, for a recogniser, folders of people.
        origin: the number of the first pixel in ``.pts`` files.
        backgrounds: for a finder, folders of face-free pictures or of labelled scenes.
        cohort: for a recogniser, folders of unnamed faces.
        embedding: for a recogniser, the function to calibrate as a further observation.
    """
    chosen, out = read_recipe(recipe), Path(out)
    sources = [data] if isinstance(data, str | os.PathLike) else data
    if not out.parent.is_dir() or out.is_dir():
        raise ProbfaceError(f"{out}: cannot be written; it must name a file in a folder that exists")
    if chosen["kind"] == "recogniser":
        sets = [watch(read_people(source, chosen["person"]), embedding=embedding) for source in sources]
        crowd = read_cohort([path for folder in cohort for path in list_images(folder, "**/*")])
        save_recogniser(out, train_recogniser(sets, crowd, chosen), chosen)
        return

    faces = [face for source in sources for face in read_faces(source, origin)]
    if len({len(face.points) for face in faces}) > 1:
        raise ProbfaceError("the data sets have different numbers of points")
    checkpoint = out.with_suffix(".checkpoint.npz")
    if chosen["kind"] == "finder":
        archive.save(out, "finder", train_finder(faces, backgrounds, chosen, checkpoint), {"recipe": chosen})
    else:
        save_model(out, *train_aligner(faces, chosen, checkpoint), chosen)
    checkpoint.unlink(missing_ok=True)

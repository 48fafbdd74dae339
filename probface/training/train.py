"""Training any kind of model from a recipe."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from probface.alignment.model import save_model
from probface.errors import ProbfaceError
from probface.io import archive
from probface.io.datasets import LabelledFace, read_faces
from probface.io.files import PathLike
from probface.io.images import list_images
from probface.io.outputs import check_output, replacing
from probface.io.people import read_people
from probface.recognition.gallery import Embedding
from probface.recognition.whitened import save_recogniser
from probface.training.models import train_aligner, train_finder
from probface.training.recipes import Recipe, check_split, read_recipe
from probface.training.recogniser import read_cohort, train_recogniser, watch

FILE_KINDS = {"network": "aligner", "mosse": "aligner", "finder": "finder", "recogniser": "recogniser"}


def train(
    recipe: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    origin: int = 1,
    backgrounds: Sequence[PathLike] = (),
    cohort: Sequence[PathLike] = (),
    embedding: Embedding | None = None,
    overwrite: bool = False,
) -> None:
    """Train a model and write it to ``out``. An interrupted network resumes from its checkpoint beside it.

    Args:
        recipe: ``"default"``, ``"accurate"``, ``"paper"``, ``"finder"``, ``"recogniser"`` or a TOML file.
        data: labelled faces or, for a recogniser, folders of people.
        origin: the number of the first pixel in ``.pts`` files.
        backgrounds: for a finder, folders of face-free pictures or of labelled scenes.
        cohort: for a recogniser, folders of unnamed faces.
        embedding: for a recogniser, the function to calibrate as a further observation.
        overwrite: replace ``out`` even if it is write-protected, or no model of this kind.
    """
    chosen, out = read_recipe(recipe), Path(out)
    sources = [data] if isinstance(data, str | os.PathLike) else data
    kind = FILE_KINDS[chosen["kind"]]
    check_output(out, kind, overwrite=overwrite)
    # Only a network has a checkpoint; beside any other model, such a file is another run's.
    checkpoint = out.with_suffix(".checkpoint.npz") if chosen["kind"] in ("network", "finder") else None
    if checkpoint:
        check_output(checkpoint, "checkpoint")

    save: Callable[[Path], None]
    if kind == "recogniser":
        sets = [watch(read_people(source, chosen["person"]), embedding=embedding) for source in sources]
        crowd = read_cohort([path for folder in cohort for path in list_images(folder, "**/*")])
        recogniser = train_recogniser(sets, crowd, chosen)
        save = partial(save_recogniser, recogniser=recogniser, recipe=chosen)
    elif kind == "finder":
        weights = train_finder(_read_faces(sources, origin, chosen), backgrounds, chosen, checkpoint)
        save = partial(archive.save, kind=kind, arrays=weights, metadata={"recipe": chosen})
    else:
        model, settings = train_aligner(_read_faces(sources, origin, chosen), chosen, checkpoint)
        save = partial(save_model, model=model, settings=settings, recipe=chosen)

    with replacing(out, kind, overwrite=overwrite) as scratch:
        save(scratch)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)


def _read_faces(sources: Sequence[PathLike], origin: int, recipe: Recipe) -> list[LabelledFace]:
    faces = [face for source in sources for face in read_faces(source, origin)]
    if not faces:
        raise ProbfaceError("no data was given")
    if len({len(face.points) for face in faces}) > 1:
        raise ProbfaceError("the data sets have different numbers of points")
    check_split(recipe, [face.image for face in faces])
    return faces

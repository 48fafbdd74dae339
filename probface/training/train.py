"""Training any kind of model from a recipe."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from probface.alignment.model import save_model
from probface.detection.finder import save_finder
from probface.errors import ProbfaceError
from probface.io.datasets import LabelledFace, as_68_points, read_faces
from probface.io.files import PathLike
from probface.io.outputs import check_output, replacing
from probface.recognition.features import Embedding, as_embedding
from probface.recognition.identity.recogniser import save_recogniser
from probface.tracking.embedder import save_embedder
from probface.training.aligners import train_aligner
from probface.training.embedding import train_embedder
from probface.training.finder import train_finder
from probface.training.recipes import Recipe, check_split, read_recipe
from probface.training.recogniser import train_recogniser
from probface.training.samples import read_cohort, watch_set


def train(
    recipe: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    origin: int = 1,
    start: PathLike | None = None,
    backgrounds: Sequence[PathLike] = (),
    cohort: Sequence[PathLike] = (),
    embedding: Embedding | PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Train a model and write it to ``out``. An interrupted network resumes from its checkpoint beside it.

    Args:
        recipe: ``"default"``, ``"accurate"``, ``"paper"``, ``"finder"``, ``"embedding"``, ``"recogniser"`` or a file.
        data: labelled faces or, for an embedding or a recogniser, folders of people.
        origin: the number of the first pixel in ``.pts`` files.
        start: for a landmark network or an embedding, a trained one of the same channels whose weights it starts from.
            For a finder, the one whose judge it starts from.
        backgrounds: for a finder, folders of face-free pictures or of labelled scenes.
        cohort: for a recogniser, folders of unnamed faces.
        embedding: for a recogniser, the function, ONNX model or trained network to fit further features for.
        overwrite: replace ``out`` even if it is write-protected, or no model of this kind.

    Example:
        >>> pf.train("paper", "faces", "mine.npz")  # a folder of images with .pts files
        >>> pf.Aligner("mine.npz")
        Aligner('mine.npz', method='basm', local='kde')
    """
    chosen, out = read_recipe(recipe), Path(out)
    sources = [data] if isinstance(data, str | os.PathLike) else data
    kind: str = "aligner" if chosen["kind"] in ("network", "mosse") else chosen["kind"]
    is_network = chosen["kind"] in ("network", "finder", "embedding")
    if start and not is_network:
        raise ProbfaceError(f"only a network can start from another model, not a {chosen['kind']!r} recipe")
    check_output(out, kind, overwrite=overwrite)
    # Only a network has a checkpoint; beside any other model, such a file is another run's.
    checkpoint = out.with_suffix(".checkpoint.npz")
    if is_network:
        check_output(checkpoint, "checkpoint")

    save: Callable[[Path], None]
    if kind == "recogniser":
        function = as_embedding(embedding)
        sets = [watch_set(source, chosen, function) for source in sources]
        recogniser = train_recogniser(sets, read_cohort(cohort, chosen, function), chosen, function)
        save = partial(save_recogniser, recogniser=recogniser, recipe=chosen)
    elif kind == "embedding":
        save = partial(save_embedder, weights=train_embedder(sources, chosen, checkpoint, start), recipe=chosen)
    elif kind == "finder":
        finder = train_finder(_read_faces(sources, origin, chosen), backgrounds, chosen, checkpoint, start)
        save = partial(save_finder, finder=finder, recipe=chosen)
    else:
        model, settings = train_aligner(_read_faces(sources, origin, chosen), chosen, checkpoint, start)
        save = partial(save_model, model=model, settings=settings, recipe=chosen)

    with replacing(out, kind, overwrite=overwrite) as scratch:
        save(scratch)
    if is_network:
        checkpoint.unlink(missing_ok=True)


def _read_faces(sources: Sequence[PathLike], origin: int, recipe: Recipe) -> list[LabelledFace]:
    faces = [face for source in sources for face in read_faces(source, origin)]
    if not faces:
        raise ProbfaceError("no data was given")
    if {len(face.points) for face in faces} == {68, 98}:
        faces = [face._replace(points=as_68_points(face.points)) if len(face.points) == 98 else face for face in faces]
    if len({len(face.points) for face in faces}) > 1:
        raise ProbfaceError("the data sets have different numbers of points")
    check_split(recipe, [face.image for face in faces])
    return faces

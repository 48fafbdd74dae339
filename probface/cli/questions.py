"""``probface verify``, ``identify``, ``cluster`` and ``stream``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import probface as pf
from probface.cli.options import (
    Embedding,
    Fps,
    GalleryFile,
    Overwrite,
    Recogniser,
    Seed,
    load_embedding,
    output,
    output_format,
)

if TYPE_CHECKING:
    from probface.recognition.answers import Identification

BOX = ["x", "y", "width", "height"]
FACE = ["face", "identity", "probability", "unknown", *BOX]
Table = Annotated[Path | None, output(".csv or .json")]
PhotoOrClip = Annotated[Path, typer.Argument(help="A photo, a video file or a folder of frames.")]


def verify(
    first: PhotoOrClip,
    second: PhotoOrClip,
    prior: Annotated[float, typer.Option(help="The probability of one person, before looking.")] = 0.5,
    model: Recogniser = None,
    embedding: Embedding = None,
) -> None:
    """Print the probability that two photos or clips show one person."""
    result = pf.verify(first, second, prior=prior, model=model or "recogniser", embedding=load_embedding(embedding))
    typer.echo(f"{result.probability:.6f} (log Bayes factor {result.log_bayes_factor:.2f})")


def identify(
    photo: Annotated[Path, typer.Argument(help="A photo of any number of people.")],
    gallery: GalleryFile,
    out: Table = None,
    model: Recogniser = None,
    embedding: Embedding = None,
    overwrite: Overwrite = False,
) -> None:
    """Say who each face in a photo is, from left to right."""
    output_format(out, (".csv", ".json"), [photo, gallery], overwrite)
    faces = pf.identify(photo, pf.Gallery.load(gallery, load_embedding(embedding)), model=model)
    if not faces:
        typer.echo(f"{photo}: no face was found", err=True)
    _write(out, FACE, map(_cells, faces), overwrite)


def cluster(
    photos: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    out: Table = None,
    model: Recogniser = None,
    embedding: Embedding = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Sort the faces in photos into people, with no gallery."""
    from probface.io.images import list_images

    paths = [path for given in photos for path in (list_images(given) if given.is_dir() else [given])]
    output_format(out, (".csv", ".json"), paths, overwrite)
    result = pf.cluster(paths, seed=seed, model=model or "recogniser", embedding=load_embedding(embedding))
    if not len(result.labels):
        typer.echo("no face was found", err=True)
    faces = zip(result.photos, result.labels.tolist(), result.boxes.tolist(), strict=True)
    _write(out, ["image", "person", *BOX], ([str(paths[photo]), label, *box] for photo, label, box in faces), overwrite)


def stream(
    source: Annotated[str, typer.Argument(help="A camera's number, such as 0; a video file; or a folder of frames.")],
    gallery: GalleryFile,
    model: Recogniser = None,
    embedding: Embedding = None,
    fps: Fps = None,
    seed: Seed = 0,
) -> None:
    """Print who is on screen after each frame, as it arrives: a CSV row for each face."""
    import sys

    from probface.io.camera import read_camera

    people = pf.Gallery.load(gallery, load_embedding(embedding))
    is_camera = source.isdecimal() and not Path(source).exists()
    frames, times = read_camera(int(source)) if is_camera else (source, None)
    beliefs = pf.stream(frames, people, seed=seed, model=model, fps=fps, times=None if fps else times)

    def rows() -> Iterator[list[object]]:
        for belief in beliefs:
            yield from ([belief.frame, belief.time, *_cells(face)] for face in belief.faces)
            sys.stdout.flush()

    _write(None, ["frame", "time", *FACE], rows(), overwrite=False)


def _cells(face: "Identification") -> list[object]:
    return [face.track, face.identity, face.probability, face.unknown, *face.box.tolist()]


def _write(out: Path | None, header: list[str], rows: Iterator[list[object]], overwrite: bool) -> None:
    from probface.io import results

    if out and out.suffix.lower() == ".json":
        results.write_json(out, (dict(zip(header, row, strict=True)) for row in rows), overwrite)
    else:
        results.write_csv(out, header, rows, overwrite)

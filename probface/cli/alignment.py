"""``probface align``."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from probface.cli.options import (
    PICTURES,
    Box,
    Local,
    Measure,
    Method,
    Model,
    Overwrite,
    Seed,
    SmallestFace,
    complain,
    output,
    output_format,
    parse_box,
)
from probface.errors import ProbfaceError

if TYPE_CHECKING:
    import numpy as np

    from probface.alignment.result import Alignment

IMAGES_AT_ONCE = 32
DRAWS = 400


def align(
    images: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    out: Annotated[Path | None, output(".csv, .json, or for one face .pts or .nc")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw one image's credible ellipses to this picture.")] = None,
    model: Model = "default",
    method: Method = None,
    local: Local = None,
    box: Box = None,
    smallest_face: SmallestFace = 35,
    measure: Measure = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Find the faces in images, and the posterior of their landmarks."""
    from probface.alignment.aligner import Aligner
    from probface.cli.rows import Layout
    from probface.inference.runtime import in_parallel
    from probface.io import annotations, results
    from probface.io.images import list_images
    from probface.io.progress import progress

    paths: list[Path] = []
    for given in images:
        inside = list_images(given) if given.is_dir() else []
        paths += inside or [given]
    form = output_format(out, (".csv", ".json", ".pts", ".nc"), paths, overwrite)
    output_format(plot, PICTURES, paths, overwrite)
    if (plot or form in (".pts", ".nc")) and len(paths) > 1:
        raise ProbfaceError("--plot, .pts and .nc take one image; use .csv or .json for several")
    aligner = Aligner(model, method=method, local=local, smallest_face=smallest_face)
    layout = Layout(len(aligner.model.mesh.mean), measure)
    start = parse_box(box)
    failures = []

    def attempt(path: Path) -> "list[Alignment] | ProbfaceError":
        try:
            return aligner.align(path) if start is None else [aligner.fit(path, start)]
        except ProbfaceError as error:
            return error

    def found() -> Iterator[tuple[Path, int, "Alignment"]]:
        groups = (paths[first : first + IMAGES_AT_ONCE] for first in range(0, len(paths), IMAGES_AT_ONCE))
        outcomes = chain.from_iterable(in_parallel(attempt, group) for group in groups)
        for path, faces in zip(progress(paths, "aligning"), outcomes, strict=True):
            if isinstance(faces, ProbfaceError):
                complain(faces)
                failures.append(path)
                continue
            if not faces:
                typer.echo(f"{path}: no face was found", err=True)
            if plot:
                _plot(path, faces, plot, overwrite)
            yield from ((path, number, face) for number, face in enumerate(faces))
        if len(failures) == len(paths):
            raise typer.Exit(1)  # before an earlier output is replaced by an empty one

    def measured(face: "Alignment") -> "np.ndarray | None":
        return face.measure(draws=DRAWS, seed=seed)[1] if layout.measures else None

    if out and form in (".pts", ".nc"):
        faces = [face for *_, face in found()]
        if len(faces) != 1:
            raise ProbfaceError(f"{out}: holds one face, and {len(faces)} were found; choose one with --box")
        if form == ".pts":
            annotations.write_pts(out, faces[0].landmarks, overwrite)
        else:
            results.write_netcdf(out, faces[0].to_arviz(seed=seed), overwrite)
    elif form == ".json":
        fields = ("confidence", "box", "dof", "landmarks", "covariance")
        records = (
            {"image": str(path), "face": number, **{key: getattr(face, key) for key in fields}}
            | layout.record(measured(face))
            for path, number, face in found()
        )
        results.write_json(out, records, overwrite)
    else:
        header = ["image", "face", "confidence", *layout.columns]
        rows = (
            [str(path), number, face.confidence, *layout.cells(face.landmarks, face.covariance, measured(face))]
            for path, number, face in found()
        )
        results.write_csv(out, header, rows, overwrite)
    if failures:
        raise typer.Exit(1)


def _plot(image: Path, faces: list["Alignment"], path: Path, overwrite: bool) -> None:
    from probface.io.images import read_image
    from probface.reporting.axes import save_plot
    from probface.reporting.landmarks import show_image

    ax = show_image(None, read_image(image))
    for face in faces:
        face.plot(ax)
    save_plot(ax, path, overwrite=overwrite)

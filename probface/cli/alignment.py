"""``probface align``."""

from collections.abc import Iterable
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
    Scheduler,
    Seed,
    SmallestFace,
    output,
    output_format,
    parse_box,
)
from probface.errors import ProbfaceError

if TYPE_CHECKING:
    from probface.alignment.result import Alignment

IMAGES_AT_ONCE = 32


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
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the faces in images, and the posterior of their landmarks."""
    from probface.cli.jobs import Job, fitting
    from probface.cli.rows import write_rows
    from probface.io import corpus
    from probface.io.images import list_images

    paths: list[Path] = []
    for given in images:
        inside = list_images(given) if given.is_dir() else []
        paths += inside or [given]
    form = output_format(out, (".csv", ".json", ".pts", ".nc"), paths, overwrite)
    output_format(plot, PICTURES, paths, overwrite)
    needs_faces = plot or form in (".pts", ".nc")
    if needs_faces and (len(paths) > 1 or scheduler):
        raise ProbfaceError("--plot, .pts and .nc take one image and no scheduler; use .csv or .json for several")
    job = Job(fitting(model, method, local, smallest_face), parse_box(box), measure, seed)

    outcomes: Iterable[corpus.Outcome]
    if needs_faces:
        faces = job.faces(paths[0])
        if plot:
            _plot(paths[0], faces, plot, overwrite)
        if out and form in (".pts", ".nc"):
            return _write_one(faces, out, seed, overwrite)
        outcomes = [job.face_table(faces)]
    elif scheduler:
        outcomes = corpus.run_on_cluster(job.for_workers().align, paths, scheduler, out, f"align {job}")
    else:
        outcomes = corpus.run_here(job.align, paths, IMAGES_AT_ONCE)
    write_rows(job, paths, outcomes, ("image", "face", "confidence"), out, overwrite)


def _write_one(faces: list["Alignment"], out: Path, seed: int, overwrite: bool) -> None:
    from probface.io import annotations, results

    if len(faces) != 1:
        raise ProbfaceError(f"{out}: holds one face, and {len(faces)} were found; choose one with --box")
    if out.suffix.lower() == ".pts":
        annotations.write_pts(out, faces[0].landmarks, overwrite)
    else:
        results.write_netcdf(out, faces[0].to_arviz(seed=seed), overwrite)


def _plot(image: Path, faces: list["Alignment"], path: Path, overwrite: bool) -> None:
    from probface.io.images import read_image
    from probface.reporting.axes import save_plot
    from probface.reporting.landmarks import show_image

    ax = show_image(None, read_image(image))
    for face in faces:
        face.plot(ax)
    save_plot(ax, path, overwrite=overwrite)

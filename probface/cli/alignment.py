"""``probface align`` and ``probface track``."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from probface.cli.options import (
    PICTURES,
    VIDEOS,
    Box,
    Fps,
    Local,
    Method,
    Model,
    Video,
    check_output,
    complain,
    output,
    parse_box,
)
from probface.errors import ProbfaceError


def _columns(landmarks: int) -> list[str]:
    points = [f"{axis}{index}" for index in range(landmarks) for axis in "xy"]
    return points + [f"{part}{index}" for index in range(landmarks) for part in ("var_x", "cov_xy", "var_y")]


def _cells(landmarks: Any, covariance: Any) -> list[float]:
    return [*landmarks.ravel().tolist(), *covariance[:, [0, 0, 1], [0, 1, 1]].ravel().tolist()]


def align(
    images: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    out: Annotated[Path | None, output(".csv, .json, or for one face .pts or .nc")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw one image's credible ellipses to this picture.")] = None,
    model: Model = "default",
    method: Method = None,
    local: Local = None,
    box: Box = None,
) -> None:
    """Find the faces in images, and the posterior of their landmarks."""
    from probface.alignment.aligner import Aligner
    from probface.inference.runtime import in_parallel
    from probface.io import annotations, results
    from probface.io.images import list_images
    from probface.io.progress import progress

    paths = [path for given in images for path in ((list_images(given) or [given]) if given.is_dir() else [given])]
    form = check_output(out, (".csv", ".json", ".pts", ".nc"), paths)
    if (check_output(plot, PICTURES, paths) or form in (".pts", ".nc")) and len(paths) > 1:
        raise ProbfaceError("--plot, .pts and .nc take one image; use .csv or .json for several")
    aligner, start, failures = Aligner(model, method=method, local=local), parse_box(box), []

    def attempt(path: Path) -> list[Any] | ProbfaceError:
        try:
            return aligner.align(path) if start is None else [aligner.fit(path, start)]
        except ProbfaceError as error:
            return error

    def found() -> Iterator[tuple[Path, int, Any]]:
        groups = (in_parallel(attempt, paths[first : first + 32]) for first in range(0, len(paths), 32))
        for path, faces in zip(progress(paths, "aligning"), chain.from_iterable(groups), strict=True):
            if isinstance(faces, ProbfaceError):
                complain(faces)
                failures.append(path)
                continue
            if not faces:
                typer.echo(f"{path}: no face was found", err=True)
            if plot:
                _plot(path, faces, plot)
            yield from ((path, number, face) for number, face in enumerate(faces))
        if len(failures) == len(paths):
            raise typer.Exit(1)  # before an earlier output is replaced by an empty one

    if out and form in (".pts", ".nc"):
        faces = [face for *_, face in found()]
        if len(faces) != 1:
            raise ProbfaceError(f"{out}: holds one face, and {len(faces)} were found; choose one with --box")
        annotations.write_pts(out, faces[0].landmarks) if form == ".pts" else results.write_netcdf(
            out, faces[0].to_arviz()
        )
    elif form == ".json":
        fields = ("confidence", "box", "dof", "landmarks", "covariance")
        results.write_json(
            out,
            (
                {"image": str(path), "face": n, **{key: getattr(face, key) for key in fields}}
                for path, n, face in found()
            ),
        )
    else:
        header = ["image", "face", "confidence", *_columns(len(aligner.model.mesh.mean))]
        results.write_csv(
            out,
            header,
            ([str(path), n, face.confidence, *_cells(face.landmarks, face.covariance)] for path, n, face in found()),
        )
    if failures:
        raise typer.Exit(1)


def _plot(image: Path, faces: list[Any], path: Path) -> None:
    from probface.io.images import read_image
    from probface.reporting.axes import save_plot
    from probface.reporting.landmarks import show_image

    ax = show_image(None, read_image(image))
    for face in faces:
        face.plot(ax)
    save_plot(ax, path)


def track(
    video: Video,
    out: Annotated[Path | None, output(".csv, .json or .nc")] = None,
    plot: Annotated[Path | None, typer.Option(help="Write the annotated video here.")] = None,
    model: Model = "default",
    method: Method = None,
    local: Local = None,
    box: Box = None,
    fps: Fps = None,
) -> None:
    """Follow one face's landmarks through a video, one row a frame."""
    import probface as pf
    from probface.io import results

    form = check_output(out, (".csv", ".json", ".nc"), [video])
    check_output(plot, VIDEOS, [video])
    result = pf.track(video, pf.Aligner(model, method=method, local=local), box=parse_box(box), fps=fps)
    if not result.found.any():
        typer.echo(f"{video}: no face was found", err=True)
    frames = range(len(result.time))
    if out and form == ".nc":
        results.write_netcdf(out, result.to_arviz())
    elif form == ".json":
        fields = ("time", "found", "confidence", "landmarks", "covariance")
        results.write_json(out, ({"frame": n, **{key: getattr(result, key)[n] for key in fields}} for n in frames))
    else:
        header = ["frame", "time", "found", "confidence", *_columns(result.landmarks.shape[1])]
        rows = (
            [
                n,
                result.time[n],
                int(result.found[n]),
                result.confidence[n],
                *_cells(result.landmarks[n], result.covariance[n]),
            ]
            for n in frames
        )
        results.write_csv(out, header, rows)
    if plot:
        result.annotate(video, plot)

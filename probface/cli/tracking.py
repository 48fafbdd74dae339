"""``probface track``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from probface.cli.options import (
    VIDEOS,
    Box,
    Fps,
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

    from probface.tracking.track import Track

FIELDS = ("frame", "time", "found", "confidence")


def track(
    videos: Annotated[list[Path], typer.Argument(help="Video files, folders of frames, or stills.")],
    out: Annotated[Path | None, output(".csv, .json, or for one track .nc")] = None,
    plot: Annotated[Path | None, typer.Option(help="Write the annotated video here.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Follow every face, each stay as a track.")] = False,
    model: Model = "default",
    method: Method = None,
    local: Local = None,
    box: Box = None,
    smallest_face: SmallestFace = 35,
    fps: Fps = None,
    measure: Measure = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Follow faces' landmarks through videos: one row for each clip, track and frame."""
    import probface as pf
    from probface.cli.rows import Layout
    from probface.io import results
    from probface.tracking.track import annotate

    form = output_format(out, (".csv", ".json", ".nc"), videos, overwrite)
    output_format(plot, VIDEOS, videos, overwrite)
    is_single = len(videos) == 1 and not everyone
    if form == ".nc" and not is_single:
        raise ProbfaceError(".nc holds one track; use .csv or .json with --all or with several videos")
    if plot and len(videos) > 1:
        raise ProbfaceError("--plot takes one video")
    if box and everyone:
        raise ProbfaceError("--box marks one face, so it cannot go with --all")
    aligner = pf.Aligner(model, method=method, local=local, smallest_face=smallest_face)
    layout = Layout(len(aligner.model.mesh.mean), measure)
    start = parse_box(box)
    failures, drawn = [], []

    def tracks() -> Iterator[tuple[Path, int, "Track"]]:
        for video in videos:
            try:
                own = (
                    pf.track_all(video, aligner, fps=fps)
                    if everyone
                    else [pf.track(video, aligner, box=start, fps=fps)]
                )
            except ProbfaceError as error:
                complain(error)
                failures.append(video)
                continue
            if not any(one.found.any() for one in own):
                typer.echo(f"{video}: no face was found", err=True)
            drawn.extend(own if plot else [])
            yield from ((video, number, one) for number, one in enumerate(own))
        if len(failures) == len(videos):
            raise typer.Exit(1)  # before an earlier output is replaced by an empty one

    def frames() -> Iterator[tuple[dict[str, object], tuple["np.ndarray", "np.ndarray"], "np.ndarray | None"]]:
        for video, number, one in tracks():
            summaries = one.measure(seed=seed)[1] if layout.measures else [None] * len(one.time)
            whose: dict[str, object] = {} if is_single else {"clip": str(video), "track": number}
            for row, summary in enumerate(summaries):
                fields = {key: getattr(one, key)[row].item() for key in FIELDS}
                yield whose | fields, (one.landmarks[row], one.covariance[row]), summary

    if out and form == ".nc":
        [(*_, one)] = tracks()
        results.write_netcdf(out, one.to_arviz(seed=seed), overwrite)
    elif form == ".json":
        records = (
            fields | {"landmarks": landmarks, "covariance": covariance} | layout.record(summary)
            for fields, (landmarks, covariance), summary in frames()
        )
        results.write_json(out, records, overwrite)
    else:
        header = [*([] if is_single else ["clip", "track"]), *FIELDS, *layout.columns]
        rows = ([*map(_cell, fields.values()), *layout.cells(*points, own)] for fields, points, own in frames())
        results.write_csv(out, header, rows, overwrite)
    if plot and drawn:
        annotate(drawn, drawn[0].clip_time, videos[0], plot, overwrite)
    if failures:
        raise typer.Exit(1)


def _cell(field: object) -> object:
    return int(field) if isinstance(field, bool) else field

"""``probface track``."""

from pathlib import Path
from typing import Annotated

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
    Scheduler,
    Seed,
    SmallestFace,
    output,
    output_format,
    parse_box,
)
from probface.errors import ProbfaceError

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
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow faces' landmarks through videos: one row for each clip, track and frame."""
    from probface.cli.jobs import Job, fitting
    from probface.cli.rows import write_rows
    from probface.io import corpus, results
    from probface.io.video import read_frames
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
    if scheduler and (plot or form == ".nc"):
        raise ProbfaceError("--plot and .nc take no scheduler")
    job = Job(fitting(model, method, local, smallest_face), parse_box(box), measure, seed, fps, everyone)
    fields = FIELDS if is_single else ("clip", "track", *FIELDS)

    if scheduler:
        outcomes = corpus.run_on_cluster(job.for_workers().track, videos, scheduler, out, f"track {job}")
        return write_rows(job, videos, outcomes, fields, out, overwrite)
    if not plot and form != ".nc":
        return write_rows(job, videos, corpus.run_here(job.track, videos, 1), fields, out, overwrite)
    tracks = job.tracks(videos[0])
    if out and form == ".nc":
        results.write_netcdf(out, tracks[0].to_arviz(seed=seed), overwrite)
    else:
        write_rows(job, videos, [job.track_table(tracks)], fields, out, overwrite)
    if plot:
        times = tracks[0].clip_time if tracks else [frame.time for frame in read_frames(videos[0], fps)]
        annotate(tracks, times, videos[0], plot, overwrite)

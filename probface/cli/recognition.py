"""``probface enroll``, ``probface recognize`` and ``probface compare``."""

from pathlib import Path
from typing import Annotated

import typer

import probface as pf
from probface.cli.options import (
    PICTURES,
    VIDEOS,
    Box,
    Embedding,
    Fps,
    GalleryFile,
    Overwrite,
    Recogniser,
    Seed,
    Video,
    complain,
    load_embedding,
    output,
    output_format,
    parse_box,
)
from probface.errors import ProbfaceError


def enroll(
    gallery: GalleryFile,
    name: Annotated[str, typer.Argument(help="The person's name.")],
    images: Annotated[list[Path] | None, typer.Argument(help="Stills, folders of them, or clips.")] = None,
    preset: Annotated[str | None, typer.Option(help="For a new gallery: default or paper.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the person instead.")] = False,
    check: Annotated[bool, typer.Option(help="Refuse pictures that clearly show two people.")] = True,
    box: Box = None,
    embedding: Embedding = None,
    overwrite: Overwrite = False,
) -> None:
    """Add a person's stills to a gallery, which is created if need be."""
    from probface.io.outputs import check_output

    if remove == bool(images):
        raise ProbfaceError("give either images to enroll or --remove")
    function, start = load_embedding(embedding), parse_box(box)
    if remove or gallery.exists():
        found = pf.Gallery.load(gallery, function)
    else:
        found = pf.Gallery(preset or "default", function)
    if preset not in (None, found.preset):
        raise ProbfaceError(f"{gallery}: has the preset '{found.preset}', not '{preset}'")
    check_output(gallery, "gallery", overwrite=overwrite)

    # The faces are read before the file is locked, so that runs side by side barely wait.
    newcomer = pf.Gallery(found.preset, function)
    failures = 0
    if images:
        _check_person(name, images)
        failures = _enroll_each(newcomer, name, images, start, check)
    if remove or newcomer.people:
        with pf.Gallery.edit(gallery, function, preset=found.preset, overwrite=overwrite) as people:
            if remove:
                people.remove(name)
            for stills in newcomer.people.values():
                people.add(name, stills, check=check)
        typer.echo(f"{gallery}: {people}", err=True)
    if failures:
        raise typer.Exit(1)


def _check_person(name: str, images: list[Path]) -> None:
    """With the name left out, the first image would be taken for it. A person may be named after their own."""
    from probface.io.images import SUFFIXES
    from probface.io.names import check_name
    from probface.io.people import VIDEO_SUFFIXES

    path = Path(check_name(name))
    is_media = path.suffix.lower() in (SUFFIXES | VIDEO_SUFFIXES) - {""}
    if is_media and path.name not in [image.name for image in images]:
        raise ProbfaceError(f"{name!r} names a file; give the person's name first: enroll GALLERY NAME IMAGE...")


def _enroll_each(gallery: "pf.Gallery", name: str, images: list[Path], box: list[float] | None, check: bool) -> int:
    """Report each image that cannot be enrolled, and count them."""
    failures = 0
    for image in images:
        try:
            gallery.enroll(name, image, box, check=check)
        except ProbfaceError as error:
            complain(error)
            failures += 1
    return failures


def recognize(
    video: Video,
    gallery: GalleryFile,
    out: Annotated[Path | None, output(".csv for who is on screen when, .json or .nc for the posterior too")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Write the posterior by frame to a picture, or an annotated video.")
    ] = None,
    method: Annotated[str, typer.Option(help="smc, or mcmc: with a paper gallery, its batch baseline.")] = "smc",
    particles: Annotated[int | None, typer.Option(help="For each identity.")] = None,
    resampling: Annotated[str, typer.Option(help="How identities share particles: fixed, joint or pruned.")] = "fixed",
    tempered: Annotated[bool, typer.Option("--tempered", help="Temper each frame, with HMC moves.")] = False,
    guided: Annotated[bool, typer.Option("--guided", help="Guide the paper's filter by each frame.")] = False,
    runs: Annotated[int, typer.Option(help="Independent runs of the filter.")] = 1,
    model: Recogniser = None,
    embedding: Embedding = None,
    box: Box = None,
    fps: Fps = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Say who is on screen when, with probabilities."""
    from probface.io import results
    from probface.recognition.timeline import Segment

    form = output_format(out, (".csv", ".json", ".nc"), [video, gallery], overwrite)
    drawing = output_format(plot, PICTURES + VIDEOS, [video, gallery], overwrite)
    people = pf.Gallery.load(gallery, load_embedding(embedding))
    result = pf.recognize(
        video, people, seed=seed, method=method, particles=particles, guided=guided,
        resampling=resampling, tempered=tempered, runs=runs, box=parse_box(box), model=model, fps=fps,
    )  # fmt: skip
    if not result.found:
        typer.echo(f"{video}: no face was found", err=True)
    if out and form == ".nc":
        results.write_netcdf(out, result.to_arviz(), overwrite)
    elif form == ".json":
        summary = {key: getattr(result, key) for key in ("identity", "probabilities", "unknown", "found", "settings")}
        segments = [segment._asdict() for segment in result.segments]
        tracks = [{key: getattr(own, key) for key in ("identity", "probabilities", "unknown")} for own in result.tracks]
        results.write_json(out, {**summary, "segments": segments, "tracks": tracks}, overwrite)
    elif form == ".csv":
        results.write_csv(out, Segment._fields, result.segments, overwrite)
    else:
        for segment in result.segments:
            typer.echo(segment)
    if plot and drawing in VIDEOS:
        result.annotate(video, plot, overwrite=overwrite)
    elif plot:
        from probface.reporting.axes import save_plot

        save_plot(result.plot(), plot, overwrite=overwrite)


def compare(
    video: Video,
    gallery: GalleryFile,
    out: Annotated[
        Path | None, output(".csv for the marginals, .json for the evidence too, .nc for the draws too")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the marginals, or the sweep, to this picture.")] = None,
    frames: Annotated[int, typer.Option(help="How many of the first frames to use.")] = 1,
    identities: Annotated[int, typer.Option(help="How many of the likeliest identities to compare.")] = 2,
    particles: Annotated[int, typer.Option(help="For each filter.")] = 500,
    runs: Annotated[int, typer.Option(help="Independent runs of each filter; at least 20.")] = 20,
    draws: Annotated[int, typer.Option(help="For each of four NUTS chains.")] = 500,
    sweep: Annotated[list[float] | None, typer.Option(help="Also try so many times the particles and draws.")] = None,
    model: Recogniser = None,
    embedding: Embedding = None,
    box: Box = None,
    fps: Fps = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Rank the filters and NUTS on the same posterior, by their error for the time spent."""
    from probface.io import results
    from probface.reporting.axes import save_plot

    form = output_format(out, (".csv", ".json", ".nc"), [video, gallery], overwrite)
    output_format(plot, PICTURES, [video, gallery], overwrite)
    people = pf.Gallery.load(gallery, load_embedding(embedding))
    result = pf.compare(
        video, people, frames=frames, identities=identities, sweep=sweep or (),
        particles=particles, runs=runs, draws=draws, seed=seed, box=parse_box(box), model=model, fps=fps,
    )  # fmt: skip
    summary = result.summary.to_dataframe().reset_index()
    evidence = result.evidence.to_dataframe().reset_index()
    if out and form == ".nc":
        results.write_netcdf(out, result.to_arviz(), overwrite)
    elif form == ".json":
        frames_by_name = {
            "summary": summary,
            "evidence": evidence,
            "ranking": result.ranking.to_dataframe().reset_index(),
        }
        frames_by_name["sweep"] = result.sweep.to_dataframe().reset_index()
        tables = {name: table.to_dict("records") for name, table in frames_by_name.items()}
        content = {"identity": result.identity, **tables, "notes": result.notes, "settings": result.settings}
        results.write_json(out, content, overwrite)
    elif form == ".csv":
        results.write_csv(out, list(summary), summary.itertuples(index=False), overwrite)
    else:
        typer.echo(result)
    for note in result.notes if out else ():
        typer.echo(note, err=True)
    if plot:
        save_plot(result.plot_sweep() if sweep else result.plot(), plot, overwrite=overwrite)

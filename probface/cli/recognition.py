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
    Seed,
    Video,
    check_output,
    complain,
    load_embedding,
    output,
    parse_box,
)
from probface.errors import ProbfaceError

GalleryFile = Annotated[Path, typer.Argument(help="The gallery's .npz file.")]
Recogniser = Annotated[str | None, typer.Option("--model", help="A trained recogniser, in place of the shipped one.")]


def enroll(
    gallery: GalleryFile,
    name: Annotated[str, typer.Argument(help="The person's name.")],
    images: Annotated[list[Path] | None, typer.Argument(help="Stills, folders of them, or clips.")] = None,
    preset: Annotated[str | None, typer.Option(help="For a new gallery: default or paper.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the person instead.")] = False,
    box: Box = None,
    embedding: Embedding = None,
) -> None:
    """Add a person's stills to a gallery, which is created if need be."""
    if remove == bool(images):
        raise ProbfaceError("give either images to enroll or --remove")
    function, start = load_embedding(embedding), parse_box(box)
    people = (
        pf.Gallery.load(gallery, function) if remove or gallery.exists() else pf.Gallery(preset or "default", function)
    )
    if preset not in (None, people.preset):
        raise ProbfaceError(f"{gallery}: has the preset '{people.preset}', not '{preset}'")
    if remove:
        people.remove(name)
    failures = 0
    for image in images or ():
        try:
            people.enroll(name, image, start)
        except ProbfaceError as error:
            complain(error)
            failures += 1
    if not images or failures < len(images):
        people.save(gallery)
        typer.echo(f"{gallery}: {people}", err=True)
    if failures:
        raise typer.Exit(1)


def recognize(
    video: Video,
    gallery: GalleryFile,
    out: Annotated[Path | None, output(".csv for who is on screen when, .json or .nc for the posterior too")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Write the posterior by frame to a picture, or an annotated video.")
    ] = None,
    method: Annotated[str, typer.Option(help="smc, or mcmc for the paper's batch baseline.")] = "smc",
    particles: Annotated[int | None, typer.Option(help="For each identity.")] = None,
    resampling: Annotated[str, typer.Option(help="How identities share particles: fixed, joint or pruned.")] = "fixed",
    tempered: Annotated[bool, typer.Option("--tempered", help="Temper each frame, with HMC moves.")] = False,
    runs: Annotated[int, typer.Option(help="Independent runs of the filter.")] = 1,
    model: Recogniser = None,
    embedding: Embedding = None,
    box: Box = None,
    fps: Fps = None,
    seed: Seed = 0,
) -> None:
    """Say who is on screen when, with probabilities."""
    from probface.io import results
    from probface.recognition.timeline import Segment

    form, drawing = check_output(out, (".csv", ".json", ".nc"), [video]), check_output(plot, PICTURES + VIDEOS, [video])
    result = pf.recognize(
        video, pf.Gallery.load(gallery, load_embedding(embedding)), seed=seed, method=method, particles=particles,
        resampling=resampling, tempered=tempered, runs=runs, box=parse_box(box), model=model, fps=fps,
    )  # fmt: skip
    if not result.found:
        typer.echo(f"{video}: no face was found", err=True)
    if out and form == ".nc":
        results.write_netcdf(out, result.to_arviz())
    elif form == ".json":
        summary = {key: getattr(result, key) for key in ("identity", "probabilities", "unknown", "found", "settings")}
        results.write_json(out, {**summary, "segments": [segment._asdict() for segment in result.segments]})
    elif form == ".csv":
        results.write_csv(out, Segment._fields, result.segments)
    else:
        for segment in result.segments:
            typer.echo(segment)
    if plot and drawing in VIDEOS:
        result.annotate(video, plot)
    elif plot:
        from probface.reporting.axes import save_plot

        save_plot(result.plot(), plot)


def compare(
    video: Video,
    gallery: GalleryFile,
    out: Annotated[
        Path | None, output(".csv for the marginals, .json for the evidence too, .nc for the draws too")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the overlaid marginals to this picture.")] = None,
    frames: Annotated[int, typer.Option(help="How many of the first frames to use.")] = 1,
    identities: Annotated[int, typer.Option(help="How many of the likeliest identities to compare.")] = 2,
    particles: Annotated[int, typer.Option(help="For tempered SMC.")] = 500,
    runs: Annotated[int, typer.Option(help="Independent runs of each filter; at least 20.")] = 20,
    draws: Annotated[int, typer.Option(help="For each of four NUTS chains.")] = 500,
    model: Recogniser = None,
    embedding: Embedding = None,
    box: Box = None,
    fps: Fps = None,
    seed: Seed = 0,
) -> None:
    """Run the bootstrap filter, tempered SMC and NUTS on the same posterior."""
    from probface.io import results
    from probface.reporting.axes import save_plot

    form = check_output(out, (".csv", ".json", ".nc"), [video])
    check_output(plot, PICTURES, [video])
    result = pf.compare(
        video, pf.Gallery.load(gallery, load_embedding(embedding)), frames=frames, identities=identities,
        particles=particles, runs=runs, draws=draws, seed=seed, box=parse_box(box), model=model, fps=fps,
    )  # fmt: skip
    summary, evidence = (table.to_dataframe().reset_index() for table in (result.summary, result.evidence))
    if out and form == ".nc":
        results.write_netcdf(out, result.to_arviz())
    elif form == ".json":
        tables = {"summary": summary.to_dict("records"), "evidence": evidence.to_dict("records")}
        results.write_json(
            out, {"identity": result.identity, **tables, "notes": result.notes, "settings": result.settings}
        )
    elif form == ".csv":
        results.write_csv(out, list(summary), summary.itertuples(index=False))
    else:
        typer.echo(result)
    for note in result.notes if out else ():
        typer.echo(note, err=True)
    if plot:
        save_plot(result.plot(), plot)

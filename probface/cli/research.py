"""``probface demo``, ``probface train`` and ``probface evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

import probface as pf
from probface.cli.options import Embedding, Overwrite, Seed, check_format, load_embedding
from probface.errors import check_choice


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path("probface-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Align a photo and recognise a clip, with no data of your own."""
    from probface.evaluation.demo import run_demo

    for line in run_demo(out, overwrite):
        typer.echo(line)


def train(
    recipe: Annotated[
        str, typer.Argument(help="default, accurate, paper, finder, embedding, recogniser, or a TOML file.")
    ],
    data: Annotated[list[Path], typer.Argument(help="Labelled faces or, for recognition, folders of people.")],
    out: Annotated[Path, typer.Option(help="The model's .npz file.")],
    origin: Annotated[int, typer.Option(help="The number of the first pixel in .pts files.")] = 1,
    start: Annotated[str | None, typer.Option(help="A trained network, or a finder, to start from.")] = None,
    backgrounds: Annotated[list[Path] | None, typer.Option(help="For a finder: face-free pictures or scenes.")] = None,
    cohort: Annotated[list[Path] | None, typer.Option(help="For a recogniser: a folder of unnamed faces.")] = None,
    embedding: Embedding = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model from a recipe. Run it again to resume."""
    check_format(out, (".npz",))
    pf.train(
        recipe,
        data,
        out,
        origin=origin,
        start=start,
        backgrounds=backgrounds or (),
        cohort=cohort or (),
        embedding=load_embedding(embedding),
        overwrite=overwrite,
    )
    typer.echo(f"wrote {out}", err=True)


def evaluate(
    data: Annotated[
        Path, typer.Argument(help="A folder that holds the data sets: 300w, bioid, imm, vidtimit and so on.")
    ],
    protocols: Annotated[
        list[str],
        typer.Argument(
            help="Any of 300w, private, bioid, wflw, finder, head-pose, robustness, ablation, steadiness, smoothing, "
            "crossings, figure2, figure3, plug-in, "
            "vidtimit, london, open-set, pointing04, lfw, cfp, cluster, groups, grid, tables and samplers."
        ),
    ],
    model: Annotated[str, typer.Option(help="The aligner or, for recognition, the preset.")] = "default",
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path("probface-results"),
    every: Annotated[int, typer.Option(min=1, help="Use every n-th image.")] = 1,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run protocols on public data sets, and print their tables."""
    from probface.evaluation.protocols import PICTURES, PROTOCOLS
    from probface.evaluation.report import Request
    from probface.io.outputs import DRAWING, check_output

    for name in protocols:
        check_choice("a protocol", name, PROTOCOLS)
        for picture in out.glob(PICTURES[name]) if name in PICTURES else ():
            check_output(picture, DRAWING, overwrite=overwrite)
    request = Request(data, out, model, every, seed, overwrite)
    for name in protocols:
        for table in PROTOCOLS[name](request):
            typer.echo(table)

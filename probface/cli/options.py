"""Options and checks that commands share."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from probface.errors import ProbfaceError

Video = Annotated[Path, typer.Argument(help="A video file, a folder of frames, or a still.")]
Model = Annotated[str, typer.Option(help="The aligner: default, accurate, paper, or a trained model's path.")]
Method = Annotated[str | None, typer.Option(help="basm, basm-printed, basm-repaired, bclm, asm, cqf, gmm3 or scms.")]
Local = Annotated[str | None, typer.Option(help="The local strategy: wpr, gr, kde, kde-h or gmm3.")]
Box = Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="Use the face in this box.")]
Fps = Annotated[float | None, typer.Option(help="Frames a second, in place of the file's own times or 25.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Embedding = Annotated[str | None, typer.Option(metavar="MODULE:FUNCTION", help="Your own face embedding.")]

PICTURES, VIDEOS = (".png", ".pdf", ".svg", ".jpg"), (".mp4", ".mkv", ".mov")


def output(formats: str) -> Any:
    return typer.Option(help=f"Write here instead of to standard output: {formats}.")


def complain(error: Exception) -> None:
    typer.echo(f"error: {' '.join(str(error).splitlines())}", err=True)


def parse_box(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise ProbfaceError(f"--box needs four numbers X,Y,W,H, not {text!r}") from None


def load_embedding(name: str | None) -> Any:
    if name is None:
        return None
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ProbfaceError(f"--embedding {name}: cannot be imported ({error})") from error


def check_output(path: Path | None, suffixes: Sequence[str], inputs: Sequence[Path] = ()) -> str | None:
    """The output's format. Checked before the work, so that none is wasted and no input is overwritten."""
    if path is None:
        return None
    if path.suffix.lower() not in suffixes:
        raise ProbfaceError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ProbfaceError(f"{path}: its folder does not exist")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ProbfaceError(f"{path}: is also an input; choose another name")
    return path.suffix.lower()

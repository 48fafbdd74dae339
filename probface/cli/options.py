"""Options and checks that commands share."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer.models import OptionInfo

from probface.errors import ProbfaceError

if TYPE_CHECKING:
    from probface.recognition import features

Video = Annotated[Path, typer.Argument(help="A video file, a folder of frames, or a still.")]
Model = Annotated[str, typer.Option(help="The aligner: default, accurate, paper, or a trained model's path.")]
Method = Annotated[str | None, typer.Option(help="basm, basm-printed, basm-repaired, bclm, asm, cqf, gmm3 or scms.")]
Local = Annotated[str | None, typer.Option(help="The local strategy: wpr, gr, kde, kde-h or gmm3.")]
Box = Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="Use the face in this box.")]
SmallestFace = Annotated[float, typer.Option(help="The smallest face to look for, in pixels from brow to chin.")]
Measure = Annotated[bool, typer.Option(help="Add head pose, eye and mouth measurements to .csv and .json.")]
Fps = Annotated[float | None, typer.Option(help="Frames a second, in place of the file's own times or 25.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Share the files among a Dask cluster, and skip finished ones.")
]
Embedding = Annotated[
    str | None, typer.Option(help="Your own face embedding: MODULE:FUNCTION, an .onnx file or a trained .npz.")
]
GalleryFile = Annotated[Path, typer.Argument(help="The gallery's .npz file.")]
Recogniser = Annotated[str | None, typer.Option("--model", help="A trained recogniser, in place of the shipped one.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output even if it is protected, or a file of another kind.")
]

PICTURES, VIDEOS = (".png", ".pdf", ".svg", ".jpg"), (".mp4", ".mkv", ".mov")


def output(formats: str) -> OptionInfo:
    return typer.Option(help=f"Write here instead of to standard output: {formats}.")


def complain(error: Exception) -> None:
    typer.echo(f"error: {' '.join(str(error).splitlines())}", err=True)


def parse_box(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise ProbfaceError(f"--box needs four numbers X,Y,W,H, not {text!r}") from None


def load_embedding(name: str | None) -> "features.Embedding | None":
    if name is None:
        return None
    if Path(name).suffix.lower() in (".onnx", ".npz"):
        from probface.recognition.features import as_embedding

        return as_embedding(name)
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ProbfaceError(f"--embedding {name}: cannot be imported ({error})") from error


def check_format(path: Path, suffixes: Sequence[str]) -> str:
    if path.suffix.lower() not in suffixes:
        raise ProbfaceError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    return path.suffix.lower()


def output_format(path: Path | None, suffixes: Sequence[str], inputs: Sequence[Path], overwrite: bool) -> str | None:
    """The extension of a result or plot that may be written. Checked before the work, so that none is wasted."""
    from probface.io.outputs import DRAWING, RESULTS, check_output
    from probface.io.video import files_of

    if path is None:
        return None
    suffix = check_format(path, suffixes)
    kind = DRAWING if suffix in PICTURES + VIDEOS else RESULTS
    files = (file for source in inputs for file in files_of(source))
    check_output(path, kind, inputs=files, overwrite=overwrite)
    return suffix

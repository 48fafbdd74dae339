"""The command line. Commands import what they need when they run, so that ``--help`` is instant."""

import logging
import sys
import warnings

import typer

from probface.cli import alignment, questions, recognition, research, tracking
from probface.cli.options import complain
from probface.errors import ProbfaceError

app = typer.Typer(
    help="Bayesian face alignment and recognition.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    research.demo,
    alignment.align,
    tracking.track,
    recognition.enroll,
    recognition.recognize,
    questions.verify,
    questions.identify,
    questions.cluster,
    questions.stream,
    recognition.compare,
    research.train,
    research.evaluate,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("probface").setLevel(logging.INFO)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            app(arguments, prog_name="probface")
        except (ProbfaceError, OSError) as error:
            complain(error)
            sys.exit(1)

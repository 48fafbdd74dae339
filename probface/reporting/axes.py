"""What all plots share."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probface.io.files import PathLike, naming
from probface.io.outputs import DRAWING, MARK, replacing
from probface.reporting import fonts

DPI = 130


def new_figure(width: float = 6.0, height: float = 4.0) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> Axes:
    return new_figure(width, height).add_subplot() if ax is None else ax


def literal(text: object) -> str:
    """A name as Matplotlib must be given it: dollars would start mathematics, and an underscore hides a label."""
    shown = fonts.legible(str(text)).replace("$", r"\$")
    return f"\u200b{shown}" if shown.startswith("_") else shown


def legend_beside(ax: Axes) -> None:
    """A legend to the right of the plot, in fonts that have its labels' letters."""
    legend = ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    for label in legend.get_texts():
        label.set_fontfamily([*label.get_fontfamily(), *fonts.families(label.get_text())])


def save_plot(plot: Axes | Figure, path: PathLike, *, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
    import matplotlib.pyplot as plt

    figure = plot.get_figure(root=True)
    assert figure is not None
    with (
        naming(path, "cannot be written as a picture", ValueError),
        replacing(path, DRAWING, inputs=inputs, overwrite=overwrite) as scratch,
    ):
        # Matplotlib writes no metadata to a JPEG, but Pillow does.
        if Path(path).suffix.lower() in (".jpg", ".jpeg"):
            figure.savefig(scratch, dpi=DPI, bbox_inches="tight", pil_kwargs={"comment": MARK})
        else:
            figure.savefig(scratch, dpi=DPI, bbox_inches="tight", metadata={"Creator": MARK})
    plt.close(figure)

"""What all plots share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probface.io.files import PathLike, naming, replacing


def new_figure(width: float = 6.0, height: float = 4.0) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> Axes:
    return new_figure(width, height).add_subplot() if ax is None else ax


def literal(text: object) -> str:
    """A name as Matplotlib must be given it: dollars would start mathematics, and an underscore hides a label."""
    return ("\u200b" if str(text).startswith("_") else "") + str(text).replace("$", r"\$")


def save_plot(plot: Axes | Figure, path: PathLike) -> None:
    import matplotlib.pyplot as plt

    figure = plot.get_figure(root=True)
    assert figure is not None
    with naming(path, "cannot be written as a picture", ValueError), replacing(path) as scratch:
        figure.savefig(scratch, dpi=130, bbox_inches="tight")
    plt.close(figure)

"""Plots of measured errors and of calibration."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from probface.reporting.axes import axes


def _style(index: int) -> dict[str, str]:
    return {"color": f"C{index % 10}", "linestyle": "--" if index >= 10 else "-"}


def plot_cumulative_errors(errors: Mapping[str, np.ndarray], limit: float, mark: float, ax: Axes | None = None) -> Axes:
    """The share of images within each error (the alignment paper's Figure 2)."""
    ax, grid = axes(ax, 8.5, 5), np.linspace(0, limit, 200)
    for index, (name, own) in enumerate(errors.items()):
        ax.plot(grid, 100 * (own[:, None] <= grid).mean(0), label=name, **_style(index))  # type: ignore[arg-type]
    ax.axvline(mark, color="0.6", linewidth=0.8)
    ax.set(xlabel="RMS error (px)", ylabel="images within it (%)", xlim=(0, limit), ylim=(0, 100))
    ax.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_errors_by_frame(errors: Mapping[str, np.ndarray], ax: Axes | None = None, span: int = 25) -> Axes:
    """Tracking error, averaged over ``span`` frames (the alignment paper's Figure 3)."""
    ax = axes(ax, 11, 4.5)
    for index, (name, own) in enumerate(errors.items()):
        blocks = np.ma.masked_invalid(own[: len(own) // span * span]).reshape(-1, span).mean(1)
        label = f"{name}: {np.nanmean(own):.2f} ({np.nanstd(own):.2f})"
        ax.plot(span * (np.arange(len(blocks)) + 0.5), blocks, linewidth=1, label=label, **_style(index))  # type: ignore[arg-type]
    ax.set(xlabel="frame", ylabel="RMS error (px)", ylim=(0, None))
    ax.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5), title="mean (sd)")
    return ax


def plot_reliability(trials: Mapping[str, tuple[np.ndarray, np.ndarray]], ax: Axes | None = None) -> Axes:
    """How often a statement is true against the probability it was given, with the count in each bin."""
    ax = axes(ax, 5, 5)
    ax.plot([0, 1], [0, 1], color="0.7")
    for index, (name, (stated, true)) in enumerate(trials.items()):
        bins = np.digitize(stated, [0.02, 0.1, 0.3, 0.7, 0.9, 0.98])
        rows = np.array(
            [(stated[bins == b].mean(), true[bins == b].mean(), (bins == b).sum()) for b in np.unique(bins)]
        )
        ax.plot(rows[:, 0], rows[:, 1], "o-", label=name, color=f"C{index}")
        for x, y, count in rows:
            offset = (4, 6 - 16 * index)
            ax.annotate(
                f"{count:.0f}", (x, y), xytext=offset, textcoords="offset points", fontsize=7, color=f"C{index}"
            )
    ax.set(xlabel="stated probability", ylabel="share true")
    ax.legend()
    return ax

"""Plots of identity posteriors and of samplers side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from xarray import DataArray, Dataset

from probface.io.names import NO_FACE, UNKNOWN, show_name
from probface.reporting.axes import axes, legend_beside, literal, new_figure

NAMED = 10
STYLES = (".-", "--", ":", "-.")


def _by_identity(ax: Axes, values: DataArray, history: Dataset, face: str = "", style: str = ".-") -> None:
    peaks = history.probabilities.max("frame").values
    # Beside other faces, only those who were ever likely get a line.
    for index in [at for at in np.argsort(-peaks, kind="stable")[:NAMED] if not face or peaks[at] > 0.05]:
        name = show_name(str(history.identity.values[index]))
        ax.plot(history.frame, values[:, index], style, markersize=3, label=literal(face + name))


def plot_probabilities(ax: Axes | None, histories: Sequence[Dataset]) -> Axes:
    """One history for each face on screen."""
    ax = axes(ax)
    for number, history in enumerate(histories):
        face = f"face {number}: " if len(histories) > 1 else ""
        style = STYLES[number % len(STYLES)]
        _by_identity(ax, history.probabilities, history, face, style)
        if history.unknown.any():
            ax.plot(
                history.frame, history.unknown, style if face else "--", color="k", markersize=3, label=face + UNKNOWN
            )
    found = np.any([history.found for history in histories], axis=0)
    if not found.all():
        ax.fill_between(histories[0].frame, 0, 1, where=~found, step="mid", color="0.9", label=NO_FACE)
    ax.set(xlabel="frame", ylabel="posterior probability", ylim=(-0.03, 1.03))
    legend_beside(ax)
    return ax


def plot_counts(ax: Axes | None, history: Dataset) -> Axes:
    ax = axes(ax)
    _by_identity(ax, history.particles, history)
    ax.set(xlabel="frame", ylabel="particles", ylim=(0, None))
    legend_beside(ax)
    return ax


def plot_marginals(draws: Mapping[str, np.ndarray], names: list[str]) -> Figure:
    """Histograms of each sampler's ``(draws, parameter)`` array, overlaid."""
    columns = min(5, len(names))
    rows = -(-len(names) // columns)
    figure = new_figure(2.6 * columns, 2.2 * rows + 0.5)
    for index, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, index + 1)
        pooled = np.concatenate([own[:, index] for own in draws.values()])
        low, high = np.percentile(pooled, [0.1, 99.9])
        for sampler, own in draws.items():
            ax.hist(own[:, index], 30, range=(low, high), density=True, histtype="step", linewidth=1.4, label=sampler)
        ax.set(title=name, yticks=[])
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=len(draws))
    return figure


def plot_sweep(ax: Axes | None, sweep: Dataset) -> Axes:
    """Each sampler's error against its time, with its particles or draws beside each point."""
    ax = axes(ax)
    for sampler in sweep.sampler.values:
        own = sweep.sel(sampler=sampler)
        ax.loglog(own.seconds, own.error, "o-", label=sampler)
        for size, place in zip(own["size"].values, zip(own.seconds.values, own.error.values, strict=True), strict=True):
            ax.annotate(f"{size:,}", place, xytext=(4, 4), textcoords="offset points", fontsize=7)
    ax.set(xlabel="seconds a run", ylabel="error of a run, in posterior sd")
    ax.legend()
    return ax

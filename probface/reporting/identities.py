"""Plots of identity posteriors and of samplers side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from xarray import DataArray, Dataset

from probface.io.names import NO_FACE, UNKNOWN, show_name
from probface.reporting.axes import axes, legend_beside, literal, new_figure

NAMED = 10


def _by_identity(ax: Axes | None, values: DataArray, history: Dataset, label: str) -> Axes:
    ax = axes(ax)
    peaks = history.probabilities.max("frame").values
    for index in np.argsort(-peaks, kind="stable")[:NAMED]:
        name = show_name(str(history.identity.values[index]))
        ax.plot(history.frame, values[:, index], ".-", markersize=3, label=literal(name))
    ax.set(xlabel="frame", ylabel=label)
    return ax


def plot_probabilities(ax: Axes | None, history: Dataset) -> Axes:
    ax = _by_identity(ax, history.probabilities, history, "posterior probability")
    if history.unknown.any():
        ax.plot(history.frame, history.unknown, "k--", label=UNKNOWN)
    if not history.found.all():
        ax.fill_between(history.frame, 0, 1, where=~history.found, step="mid", color="0.9", label=NO_FACE)
    ax.set_ylim(-0.03, 1.03)
    legend_beside(ax)
    return ax


def plot_counts(ax: Axes | None, history: Dataset) -> Axes:
    ax = _by_identity(ax, history.particles, history, "particles")
    ax.set_ylim(bottom=0)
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

"""Plots of landmarks and of what lies behind them."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from probface.reporting.axes import axes, literal, new_figure
from probface.reporting.overlay import outlines


def show_image(ax: Axes | None, pixels: np.ndarray, to_image: np.ndarray | None = None) -> Axes:
    """Show an image, or a crop where the 2 x 3 matrix ``to_image`` says that it came from."""
    ax = axes(ax, 6, 6)
    shown = ax.imshow(
        pixels, cmap="gray", vmin=0, vmax=255, interpolation="antialiased" if to_image is None else "bicubic"
    )
    if to_image is not None:
        placement = Affine2D(np.vstack([to_image, (0, 0, 1)]))
        shown.set_transform(placement + ax.transData)
        corners = placement.transform(np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * len(pixels) - 0.5)
        ax.set(xlim=(corners[:, 0].min(), corners[:, 0].max()), ylim=(corners[:, 1].max(), corners[:, 1].min()))
    ax.set_autoscale_on(False)
    return ax


def plot_ellipses(ax: Axes, landmarks: np.ndarray, ellipses: np.ndarray) -> Axes:
    ax.add_collection(LineCollection(list(outlines(landmarks, ellipses)), colors="cyan", linewidths=0.8))
    ax.scatter(landmarks[:, 0], landmarks[:, 1], s=4, color="yellow", linewidths=0, zorder=3)
    return ax


def plot_paths(ax: Axes, iterations: np.ndarray) -> Axes:
    ax.plot(iterations[..., 0], iterations[..., 1], ".-", color="cyan", linewidth=0.7, markersize=2)
    ax.scatter(iterations[0][:, 0], iterations[0][:, 1], s=8, color="red", label="start", zorder=3)
    ax.scatter(
        iterations[-1][:, 0],
        iterations[-1][:, 1],
        s=8,
        color="yellow",
        label=f"iteration {len(iterations) - 1}",
        zorder=3,
    )
    ax.legend()
    return ax


def plot_cloud(ax: Axes, points: np.ndarray) -> Axes:
    ax.scatter(points[..., 0], points[..., 1], s=3, color="cyan", alpha=0.4, linewidths=0)
    return ax


def plot_maps(maps: np.ndarray, fitted: np.ndarray) -> Figure:
    """One tile for each landmark, scaled to its own peak."""
    rows, columns, count = maps.shape
    across = math.ceil(math.sqrt(1.5 * count))
    down = -(-count // across)
    ax = axes(None, across, down)
    sheet = np.full((down * (rows + 1), across * (columns + 1)), np.nan)
    corners = np.stack(np.divmod(np.arange(count), across)[::-1], -1) * (columns + 1, rows + 1)
    for index, (x, y) in enumerate(corners):
        sheet[y : y + rows, x : x + columns] = maps[..., index] / maps[..., index].max()
        ax.text(x, y, str(index), color="white", fontsize=7, va="top")
    ax.imshow(sheet, cmap="magma")
    marks = corners + fitted
    ax.scatter(marks[:, 0], marks[:, 1], marker="+", s=12, color="cyan", linewidths=0.6)
    ax.set_axis_off()
    return ax.get_figure(root=True)  # type: ignore[return-value]


def plot_modes(mean: np.ndarray, modes: np.ndarray, shares: np.ndarray) -> Figure:
    """``modes`` are ``(mode, landmark, 2)`` displacements of one standard deviation."""
    figure = new_figure(2.4 * len(modes), 2.8)
    for index, (ax, mode) in enumerate(zip(figure.subplots(1, len(modes), squeeze=False)[0], modes, strict=True)):
        ends = np.stack([mean - 2 * mode, mean + 2 * mode])
        ax.plot(ends[..., 0], ends[..., 1], color="0.75", linewidth=0.7, zorder=0)
        for points, colour in zip(ends, ("C0", "C3"), strict=True):
            ax.scatter(points[:, 0], points[:, 1], s=5, color=colour)
        ax.set(title=f"mode {index}: {shares[index]:.0%}", aspect="equal", xlim=(-0.8, 0.8), ylim=(0.8, -0.8))
        ax.set_axis_off()
    return figure


def plot_movement(ax: Axes | None, time: np.ndarray, points: np.ndarray, covariance: np.ndarray) -> Axes:
    ax = axes(ax)
    for axis, name in enumerate("xy"):
        band = 2 * np.sqrt(covariance[:, axis, axis])
        ax.plot(time, points[:, axis], label=name)
        ax.fill_between(time, points[:, axis] - band, points[:, axis] + band, alpha=0.25)
    ax.set(xlabel="time (s)", ylabel="position (px)")
    ax.legend()
    return ax


def plot_bands(ax: Axes | None, time: np.ndarray, summaries: Mapping[str, np.ndarray]) -> Axes:
    """Each summary has a row of mean, sd, lower and upper for each time."""
    ax = axes(ax, 8, 3)
    for name, (mean, _, lower, upper) in ((name, summary.T) for name, summary in summaries.items()):
        [line] = ax.plot(time, mean, label=literal(name))
        ax.fill_between(time, lower, upper, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set(xlabel="time (s)")
    ax.legend()
    return ax

"""The utility and its uncertainty along one or two parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy import ndarray

from hbtorch.plots.common import (
    MARKER_STYLE,
    create_axes,
    flag_random_answers,
    format_utility_label,
)
from hbtorch.plots.scales import Scale
from hbtorch.spaces import Box, Categorical, Item, Pool, Space
from hbtorch.study import DuelOptimizer
from hbtorch.study.ranking import INTERVAL_HALF_WIDTH
from hbtorch.study.slices import build_grid, build_slice, estimate_utilities

CURVE_POINTS, MAP_POINTS = 150, 48
MAX_SEPARATE_POINTS = 30  # More values of a number are drawn as a curve.
MAX_POOL_ITEMS = 1000
MAP_STYLES = (("posterior mean", "viridis"), ("posterior standard deviation", "Purples"))


def plot_utility(
    optimizer: DuelOptimizer,
    *parameters: str | int,
    at: Item | None = None,
    reference: Item | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Plot a curve with its 90% interval for one parameter, or maps of the mean and sd for two.

    For bounds, this is a slice through one item, in which the other parameters of an equality
    constraint move to keep it satisfied. For a pool, it is up to 1,000 of the items.

    Args:
        optimizer: The study.
        parameters: One or two names or indices. By default, all of them.
        at: The item that the slice passes through. By default, the recommendation.
        reference: The item whose utility is subtracted. By default, the recommendation.
        ax: Axes for one parameter, and a pair of them for two. By default, a new figure.

    Returns:
        The axes, or the pair.

    Raises:
        ValueError: ``parameters`` or ``ax`` has the wrong length, or a parameter is unknown.
    """
    space = optimizer.space
    scales = [Scale.from_space(space, given) for given in parameters or range(len(space.names))]
    if len(scales) > 2 or len({scale.column for scale in scales}) < len(scales):
        raise ValueError(f"Name one or two different parameters to plot, out of {space.names}.")
    axes: Any = np.ravel(np.array(create_axes(len(scales)) if ax is None else ax, dtype=object))
    if len(axes) != len(scales):
        raise ValueError(f"ax must hold {len(scales)} axes, one a parameter, got {len(axes)}.")

    anchor_item = optimizer.best() if at is None else at
    anchor_key = space.key(anchor_item, check_bounds=False)
    anchor = _get_positions(space, [anchor_key], scales)
    shown = [space.key(i, check_bounds=False) for record in optimizer.history for i in record.items]
    history = _get_positions(space, shown, scales)
    positions, keys = _build_inputs(space, scales, anchor_item)
    anchor_statistics, statistics = np.hsplit(
        estimate_utilities(optimizer, np.vstack([anchor_key, keys]), reference), [1]
    )

    is_pool, is_random = isinstance(space, Pool), flag_random_answers(optimizer, *axes)
    default_label = "highest mean" if is_random else "recommended"
    style = MARKER_STYLE | {"label": default_label if at is None else "given item"}
    utility_label = format_utility_label(reference, is_random)
    if len(scales) == 1:
        _draw_curve(axes[0], scales[0], positions[0], statistics, history[0], is_pool)
        axes[0].plot(*anchor, anchor_statistics[0], **style)
        axes[0].set_ylabel(utility_label)
        bottom, top = axes[0].get_ylim()
        axes[0].set_ylim(bottom, top + (top - bottom) / 5)  # Space for the legend.
        axes[0].legend(fontsize="small", loc="upper left", ncols=2)
        return axes[0]
    maps = statistics[0], (statistics[2] - statistics[0]) / INTERVAL_HALF_WIDTH
    for each, values, (label, colormap) in zip(axes, maps, MAP_STYLES, strict=True):
        if is_pool:
            order = values.argsort()
            points = positions[:, order]
            artist = each.scatter(*points, c=values[order], cmap=colormap, ec="0.4", linewidth=0.4)
        else:
            artist = _draw_map(each, scales, values, colormap, history)
        each.figure.colorbar(artist, ax=each, label=label)
        each.plot(*anchor, **style)
        if not is_random:
            each.set_title(utility_label, fontsize="medium")
        for scale, axis in zip(scales, (each.xaxis, each.yaxis), strict=True):
            scale.configure_axis(axis)
    axes[0].legend(fontsize="small")
    return tuple(axes)


def _get_positions(space: Space, keys: Any, scales: list[Scale]) -> ndarray:
    """The ``len(scales) x len(keys)`` positions along the axes."""
    if not len(keys):
        return np.empty((len(scales), 0))
    return space.coordinates(np.array(keys))[:, [scale.column for scale in scales]].T


def _build_inputs(space: Space, scales: list[Scale], anchor_item: Item) -> tuple[ndarray, ndarray]:
    """The ``len(scales) x n`` positions, and their ``n`` keys, which are NaN if infeasible."""
    if isinstance(space, Pool):
        keys = np.linspace(0, space.size - 1, int(min(space.size, MAX_POOL_ITEMS))).round()[:, None]
        return _get_positions(space, keys, scales), keys
    assert isinstance(space, Box)
    count = CURVE_POINTS if len(scales) == 1 else MAP_POINTS
    grids = np.meshgrid(*(build_grid(scale.parameter, count) for scale in scales))
    keys = build_slice(space, anchor_item, [scale.column for scale in scales], count)
    return np.reshape(grids, (len(scales), -1)), keys


def _draw_curve(
    ax: Axes, scale: Scale, x: ndarray, statistics: ndarray, history: ndarray, is_pool: bool
) -> None:
    mean, low, high = statistics
    is_unordered = is_pool or isinstance(scale.parameter, Categorical)
    if len(x) > MAX_SEPARATE_POINTS and not is_unordered:
        ax.plot(x, mean, label="mean")
        ax.fill_between(x, low, high, alpha=0.25, linewidth=0, label="90% interval")
    else:
        ax.plot(x, mean, "o", markersize=4, label="mean")
        ax.vlines(x, low, high, alpha=0.35, label="90% interval")
    transform = ax.get_xaxis_transform()
    if np.isnan(mean).any():
        edges = scale.compute_edges(x).repeat(2)[1:-1]
        where = np.isnan(mean).repeat(2).tolist()
        style: dict[str, Any] = {"color": "0.5", "alpha": 0.2, "lw": 0, "label": "infeasible"}
        ax.fill_between(edges, 0, 1, where=where, transform=transform, **style)
    heights = np.full(len(history), 0.02)
    ax.plot(history, heights, "|", color="0.3", transform=transform, label="shown")
    scale.configure_axis(ax.xaxis)


def _draw_map(
    ax: Axes, scales: list[Scale], values: ndarray, colormap: str, history: ndarray
) -> Any:
    x, y = (scale.compute_edges(build_grid(scale.parameter, MAP_POINTS)) for scale in scales)
    ax.set_facecolor("0.75")  # Shows through the infeasible cells.
    ax.plot(*history, "o", ms=3, mfc="white", mec="0.2", mew=0.5, label="shown")
    return ax.pcolormesh(x, y, values.reshape(len(y) - 1, -1), cmap=colormap, rasterized=True)

"""The best items of a pool."""

import numbers

import numpy as np
from matplotlib.axes import Axes

from hbtorch.plots.common import (
    LITERAL_TEXT,
    MARKER_STYLE,
    create_axes,
    flag_random_answers,
    format_label,
    format_utility_label,
)
from hbtorch.spaces import Pool
from hbtorch.study import DuelOptimizer

MAX_TOP = 200


def plot_ranking(
    optimizer: DuelOptimizer, top: int = 20, *, reference: int | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the best items of a pool by posterior mean, best first, with 90% intervals.

    Args:
        optimizer: A study of a pool.
        top: The number of items, from 1 to 200.
        reference: The item whose utility is subtracted. By default, the recommendation.
        ax: The axes. By default, a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: The study has no pool, or ``top`` or ``reference`` is out of range.
    """
    if not isinstance(optimizer.space, Pool):
        raise ValueError("plot_ranking needs a pool. For bounds, use plot_utility.")
    if not (isinstance(top, numbers.Integral) and 1 <= top <= MAX_TOP):
        raise ValueError(f"top must be an integer from 1 to {MAX_TOP}, got {top!r}.")
    ranking = optimizer.get_ranking(reference=reference)[:top]
    items, mean, lower, upper = (
        np.array([entry[name] for entry in ranking]) for name in ("item", "mean", "lower", "upper")
    )
    ranks = np.arange(len(ranking))

    ax = ax or create_axes(height=1.2 + 0.22 * len(ranks))
    is_random = flag_random_answers(optimizer, ax)
    ax.plot(mean, ranks, "o", markersize=4, label="mean")
    ax.hlines(ranks, lower, upper, alpha=0.5, label="90% interval")
    if (is_best := items == optimizer.best()).any() and not is_random:
        ax.plot(mean[is_best], ranks[is_best], label="recommended", **MARKER_STYLE)
    ax.set_yticks(ranks, [format_label(entry["label"]) for entry in ranking], **LITERAL_TEXT)
    ax.set(xlabel=format_utility_label(reference, is_random), ylim=(len(ranks) - 0.5, -0.5))
    ax.legend(fontsize="small")
    return ax

"""The answers in their order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hbtorch.plots.common import create_axes, flag_random_answers, format_utility_label
from hbtorch.study import DuelOptimizer, Record
from hbtorch.study.slices import estimate_utilities

OUTCOME_STYLES = {  # Marker, edge colour and face colour.
    "won": ("o", "C0", "C0"),
    "lost": ("o", "C0", "white"),
    "tied": ("D", "C1", "C1"),
    "skipped": ("x", "0.5", "0.5"),
    "measured": ("s", "C2", "C2"),
}
OUTCOME_BY_KIND = {"tie": "tied", "skip": "skipped", "value": "measured", "invalid": "invalid"}
INVALID_HEIGHT = 0.03  # As a fraction of the axes.


def _get_outcome(record: Record, index: int) -> str:
    return OUTCOME_BY_KIND.get(record.kind, "lost" if index else "won")


def plot_history(optimizer: DuelOptimizer, *, ax: Axes | None = None) -> Axes:
    """Plot the items of each answer at their current posterior mean utility.

    A winner below its loser is an answer that the model attributes to noise. A measurement is at
    its value, joined to the posterior mean, and the axis is then in the measurements' units. An
    invalid outcome has no utility, and is marked along the lower edge.

    Args:
        optimizer: The study.
        ax: The axes. By default, a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: The history is empty.
    """
    history = optimizer.history
    if not history:
        raise ValueError("There is no history to plot before the first answer.")
    keys = [optimizer.space.key(i, check_bounds=False) for record in history for i in record.items]
    means = estimate_utilities(optimizer, keys, None)[0]
    sizes = [len(record.items) for record in history]
    numbers, starts = np.arange(1, len(history) + 1), np.cumsum([0, *sizes[:-1]])
    outcomes = np.array([_get_outcome(r, index) for r in history for index in range(len(r.items))])

    means[outcomes == "invalid"] = np.nan
    is_measured, heights = outcomes == "measured", means.copy()
    if values := [record.value for record in history if record.kind == "value"]:
        means += np.mean(values - means[is_measured])  # The least-squares level.
        heights = means.copy()
        heights[is_measured] = values

    ax = ax or create_axes()
    is_random = flag_random_answers(optimizer, ax)
    lowest = np.minimum.reduceat(np.minimum(means, heights), starts)
    highest = np.maximum.reduceat(np.maximum(means, heights), starts)
    ax.vlines(numbers, lowest, highest, color="0.8", linewidth=1, zorder=1)
    for outcome, (marker, edge, face) in OUTCOME_STYLES.items():
        if (mask := outcomes == outcome).any():
            points = numbers.repeat(sizes)[mask], heights[mask]
            order = 2 if outcome == "lost" else 3
            ax.plot(*points, marker, color=edge, mfc=face, ms=4, label=outcome, zorder=order)
    if len(invalid := numbers.repeat(sizes)[outcomes == "invalid"]):
        ax.margins(y=3 * INVALID_HEIGHT)
        y = np.full(len(invalid), INVALID_HEIGHT)
        ax.plot(invalid, y, "XC3", ms=5, label="invalid", transform=ax.get_xaxis_transform())
    label = "utility in the units of the measurements" if values else None
    ax.set(xlabel="answer", ylabel=label or format_utility_label(None, is_random))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(fontsize="small")
    return ax

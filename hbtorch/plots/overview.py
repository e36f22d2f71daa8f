"""One figure that summarises a study."""

import os

from matplotlib.figure import Figure

from hbtorch.plots.history import plot_history
from hbtorch.plots.ranking import plot_ranking
from hbtorch.plots.utility import plot_utility
from hbtorch.spaces import Pool
from hbtorch.study import DuelOptimizer


def save_overview(optimizer: DuelOptimizer, path: str | os.PathLike[str]) -> None:
    """Save the ranking of a pool or the utility in the first two parameters, above the history.

    Args:
        optimizer: The study.
        path: The image file. Its extension selects the format.
    """
    figure = Figure(figsize=(11, 8), layout="constrained")
    upper, *lower = figure.subfigures(1 + bool(optimizer.history), squeeze=False).flat
    if isinstance(optimizer.space, Pool):
        plot_ranking(optimizer, ax=upper.subplots())
    else:
        count = min(2, len(optimizer.space.names))
        plot_utility(optimizer, *range(count), ax=upper.subplots(1, count))
    for part in lower:
        plot_history(optimizer, ax=part.subplots())
    figure.savefig(path)

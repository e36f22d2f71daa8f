"""Matplotlib settings that the plots share."""

from typing import Any

from matplotlib.axes import Axes

from hbtorch.spaces import Item
from hbtorch.study import DuelOptimizer
from hbtorch.text import truncate_text

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
MARKER_STYLE: dict[str, Any] = {
    "marker": "*",
    "markersize": 14,
    "color": "C3",
    "markeredgecolor": "white",
    "linestyle": "",
    "zorder": 5,
    "clip_on": False,
}


def format_label(text: object) -> str:
    """Users' text, to be drawn with ``LITERAL_TEXT``."""
    return truncate_text(text, 40)


def format_utility_label(reference: Item | None, is_random: bool) -> str:
    """The axis label of utilities that are relative to ``reference`` or to ``best()``."""
    default = "highest mean" if is_random else "recommendation"
    return f"utility relative to the {default if reference is None else 'reference'}"


def create_axes(column_count: int = 1, height: float = 4.0) -> Any:
    """One row of axes on a new pyplot figure."""
    from matplotlib import pyplot

    size = 2 + 4.5 * column_count, height
    return pyplot.subplots(1, column_count, figsize=size, layout="constrained")[1]


def flag_random_answers(optimizer: DuelOptimizer, *axes: Axes) -> bool:
    """Return ``answers_look_random``. If it is true, put a warning in the title of the axes."""
    is_random = optimizer.get_diagnostics().answers_look_random
    for ax in axes if is_random else ():
        ax.set_title("The answers look random: do not rely on this", color="C3", size="medium")
    return is_random

"""Maps a parameter to a plot axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import LogFormatter, MaxNLocator
from numpy import ndarray

from hbtorch.plots.common import LITERAL_TEXT, format_label
from hbtorch.spaces import Box, Categorical, Integer, Parameter, Pool, Space
from hbtorch.study.slices import get_step


class Scale(NamedTuple):
    """One coordinate of a space. A pool's numeric column is a float over its range."""

    column: int
    name: str
    parameter: Parameter

    @classmethod
    def from_space(cls, space: Space, given: str | int) -> Scale:
        """The scale of the parameter whose name or index is ``given``."""
        if given in space.names:
            column = space.names.index(str(given))
        elif isinstance(given, int | np.integer) and 0 <= given < len(space.names):
            column = int(given)
        else:
            raise ValueError(f"Expected one of {space.names} or its index, got {given!r}.")
        assert isinstance(space, Box | Pool)
        return cls(column, space.names[column], space.parameters[column])

    def compute_edges(self, grid: ndarray) -> ndarray:
        """The ``len(grid) + 1`` edges of the cells around the values of ``grid``."""
        margin = get_step(self.parameter) / 2 or 0.5 * (len(grid) == 1)
        if self.parameter.log:
            outer = (grid[[0, -1]] * (1 + margin / grid[[0, -1]]) ** np.array([-1, 1])).tolist()
            return np.array([outer[0], *np.sqrt(grid[1:] * grid[:-1]), outer[1]])
        return np.array([grid[0] - margin, *(grid[1:] + grid[:-1]) / 2, grid[-1] + margin])

    def configure_axis(self, axis: Axis) -> None:
        """Set the label, the scale and the ticks."""
        is_horizontal = axis.axes.xaxis is axis
        axis.set_label_text(format_label(self.name), **LITERAL_TEXT)
        if isinstance(self.parameter, Categorical):
            labels = [format_label(choice) for choice in self.parameter.choices]
            needs_rotation = is_horizontal and sum(map(len, labels)) > 30
            rotation: dict[str, Any] = {"rotation": 45, "ha": "right"} if needs_rotation else {}
            axis.set_ticks(range(len(labels)), labels, **LITERAL_TEXT, **rotation)
        elif self.parameter.log:
            (axis.axes.set_xscale if is_horizontal else axis.axes.set_yscale)("log")
            axis.set_major_formatter(LogFormatter())
            axis.set_minor_formatter(LogFormatter())
        elif isinstance(self.parameter, Integer):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

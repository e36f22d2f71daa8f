"""Size limits for exact computations, whose cost grows exponentially with the dimension."""

from dataclasses import dataclass
from numbers import Integral

MAX_COORDINATES = 1_000_000
MAX_CELLS = 200_000
MAX_TERMS = 50_000


class BudgetExceededError(RuntimeError):
    """A problem needs more vertices, cells or terms than its budget allows."""


def create_budget_error(limit: int, unit: str) -> BudgetExceededError:
    """The error for exceeding ``limit``, the value of the argument ``max_<unit>``."""
    return BudgetExceededError(
        f"this problem needs more than max_{unit}={limit:,} {unit}. The cost grows "
        f"exponentially with the dimension: reduce the problem, or increase max_{unit}."
    )


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raise ``BudgetExceededError`` if ``count`` exceeds ``limit``."""
    if count > limit:
        raise create_budget_error(limit, unit)


@dataclass
class CellCounter:
    """Counts the convex cells that one symbolic operation examines."""

    max_cells: int
    cell_count: int = 0

    def add(self, count: int) -> None:
        self.cell_count += count
        check_limit(self.cell_count, self.max_cells, "cells")

    def check_terms(self, term_count: int) -> None:
        """Raise if one polynomial is too long. A term counts as four cells."""
        if term_count > 64:
            check_limit(4 * term_count, self.max_cells, "cells")


def resolve_max_vertices(max_vertices: int | None, dimension: int) -> int:
    """Validate ``max_vertices``. The default is inversely proportional to ``dimension``."""
    if max_vertices is None:
        return MAX_COORDINATES // max(dimension, 1)
    return parse_integer(max_vertices, "max_vertices")


def parse_integer(value: object, name: str, minimum: int = 1) -> int:
    """Convert ``value`` to an int of at least ``minimum``. ``name`` appears in the error."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)

"""A space of parameters, each within its own range."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator

from hbtorch.spaces.box_search import BoxSearch
from hbtorch.spaces.constraints import LinearConstraint, Region
from hbtorch.spaces.encoding import Encoding
from hbtorch.spaces.frames import is_pandas_object
from hbtorch.spaces.parameters import (
    Categorical,
    Float,
    Grid,
    Integer,
    Parameter,
    parse_fixed_values,
)
from hbtorch.spaces.space import IndexMap, Item, Key, Space, convert_batch, raise_if_outside

BOUND_TOLERANCE = 0.005  # As a fraction of the range.
CATEGORY_SWITCH_STEP = 0.3  # A step this long towards another category lands on it.


class Box(Space):
    """Items are dicts if the parameters have names, and tensors otherwise.

    Args:
        bounds: A dict from names to parameters, or ``2 x d`` numbers.
        constraints: On the numeric parameters.
        device: Of the items that are tensors. Their dtype is that of float32 bounds, or float64.
    """

    def __init__(
        self, bounds: Any, constraints: Sequence[LinearConstraint] = (), device: Any = "cpu"
    ) -> None:
        self.named, self.device = isinstance(bounds, Mapping), device
        self.float32 = getattr(bounds, "dtype", None) == torch.float32
        named = _parse_bounds(bounds)
        self.names, self.parameters = list(named), list(named.values())
        self.encoding = Encoding(self.parameters)
        self.grid = Grid.from_parameters(self.parameters)
        self.bounds = np.stack([self.grid.low, self.grid.high])
        self.is_discrete = self.grid.step > 0
        self.numeric = np.array([isinstance(p, Float) for p in self.parameters])
        spans = self.grid.high - self.grid.low
        intervals = np.rint(spans / np.where(self.is_discrete, self.grid.step, 1))
        intervals[~self.is_discrete & (spans > 0)] = math.inf
        self.size = math.prod((intervals + 1).tolist())
        self.has_interior = self.numeric & (intervals > 1)
        # Few values have more variance than the range between their ends.
        reciprocals = self.is_discrete / intervals.clip(1)
        self.lengthscale_factors = np.sqrt(
            np.where(self.numeric, 1 + 2 * reciprocals, 6 / (1 + reciprocals))
        )
        if self.size < 2:
            raise ValueError("The bounds hold only one item, so there is nothing to compare.")

        self._constraint_margin = 1e-5 if self.float32 else 1e-9
        self.constraints, self.region = tuple(constraints), None
        if not all(isinstance(constraint, LinearConstraint) for constraint in self.constraints):
            raise ValueError(f"constraints must be hbtorch.LinearConstraint, got {constraints!r}.")
        if self.constraints:
            identifiers = self.names if self.named else range(len(self.names))
            parameters = dict(zip(identifiers, self.parameters, strict=True))
            self.region = Region(self.constraints, parameters, self._constraint_margin)
            if self.region.is_single_row and not np.delete(spans, self.region.columns).any():
                raise ValueError("The constraints leave fewer than two items within the bounds.")

    def key(self, item: Item, check_bounds: bool = True) -> Key:
        if is_pandas_object(item, 1):  # A row of a data frame may have other columns too.
            cells = item.astype(object).where(item.notna(), None)
            item = {n: cells[n] for n in self.names if n in cells} if self.named else cells.tolist()
        if self.named:
            if not isinstance(item, Mapping) or item.keys() != set(self.names):
                raise ValueError(f"expected a dict with the keys {self.names}, got {item!r}")
            values = [item[name] for name in self.names]
        else:
            try:
                values = torch.as_tensor(item, dtype=torch.float64).detach().squeeze(0).tolist()
            except (TypeError, ValueError, RuntimeError):
                values = []
            values = [values] if isinstance(values, float) else values
            if len(values) != len(self.names):
                raise ValueError(f"expected {len(self.names)} numbers, got {item!r}")
        coordinates = []
        for name, parameter, value in zip(self.names, self.parameters, values, strict=True):
            try:
                coordinates.append(parameter.coordinate(value, check_bounds))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return tuple(coordinates)

    def item(self, key: Key) -> Item:
        if self.named:
            return self._get_values(key)
        dtype = torch.float32 if self.float32 else torch.float64
        return torch.tensor(key, dtype=dtype, device=self.device)

    def _get_values(self, key: Key) -> dict[str, Any]:
        return {n: p.value(c) for n, p, c in zip(self.names, self.parameters, key, strict=True)}

    def flatten_key(self, key: Key, role: str) -> dict[str, Any]:
        return {f"{role}_{name}": value for name, value in self._get_values(key).items()}

    def unflatten_item(self, row: Mapping[str, Any], role: str) -> Item:
        if row.get(role) is not None:
            return row[role]
        columns = {name: f"{role}_{name}" for name in self.names}
        if missing := [column for column in columns.values() if column not in row]:
            raise ValueError(f"expected an item in the column {role!r}, or the columns {missing}.")
        values = {name: row[column] for name, column in columns.items()}
        return values if self.named else list(values.values())

    def create_replacement(
        self, definition: Any, constraints: Sequence[LinearConstraint] | None
    ) -> Box:
        names = list(_parse_bounds(definition))
        if isinstance(definition, Mapping) != self.named or set(names) != set(self.names):
            raise ValueError(
                f"The new bounds must have the form and the parameters {self.names} of the "
                f"current bounds, got {names}."
            )
        return Box(
            definition, self.constraints if constraints is None else constraints, self.device
        )

    def convert_key(self, key: Key, previous: Box, index_map: IndexMap) -> Key:
        try:
            return self.key(previous.item(key) if self.named else key, check_bounds=False)
        except ValueError as error:
            raise ValueError(
                f"The new bounds cannot represent an item that has an answer. {error}. "
                "Keep that value, or retract its answers."
            ) from None

    def coordinates(self, rows: ndarray) -> ndarray:
        return rows

    def allows(self, rows: ndarray) -> ndarray:
        allowed = (self.grid.round_rows(rows) == rows).all(1)
        return allowed if self.region is None else allowed & self.region.test_rows(rows)

    def format_key(self, key: Key) -> str:
        values = self._get_values(key).items()
        return ", ".join(f"{n}={v:.4g}" if isinstance(v, float) else f"{n}={v}" for n, v in values)

    def find_parameters_at_bound(self, key: Key) -> list[str]:
        features = self.features(np.vstack([key, self.bounds]))
        distances = np.abs(features[1:] - features[0]).min(0)
        is_at_bound = (distances <= BOUND_TOLERANCE) & self.has_interior[self.encoding.source]
        return [self.names[index] for index in self.encoding.source[is_at_bound]]

    def parse_rows(self, items: Any, name: str, mask: torch.Tensor) -> torch.Tensor:
        values = convert_batch(items, name, mask, len(self.names))
        low, high = values.new_tensor(self.bounds)
        rows = values.clamp(low, high)
        # A value that has been through float32 may have been rounded past its bound.
        tolerance = (2e-7 * low.abs().maximum(high.abs())).minimum(1e-4 * (high - low))
        is_inside = (values - rows).abs() <= tolerance
        if self.is_discrete.any():
            rows = values.new_tensor(self.grid.round_rows(rows.cpu().numpy()))
            is_inside &= torch.isclose(rows, values, rtol=2e-7, atol=1e-12)
        raise_if_outside(mask & ~is_inside.all(1), values, name, "an item within the bounds")
        return rows

    def convert_rows(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.to(torch.float32 if self.float32 else torch.float64, copy=True)

    def create_search(self, device: torch.device) -> BoxSearch:
        return BoxSearch(self, device)

    def fix_parameters(self, fixed: Mapping[Any, Any]) -> Box:
        """Return the box in which some parameters have one value, with the same encoding.

        Args:
            fixed: Values by parameter name, or by column index for plain bounds.

        Raises:
            ValueError: A key or a value is not of this box, or the constraints exclude them.
        """
        identifiers = self.names if self.named else range(len(self.names))
        parameters = dict(zip(identifiers, self.parameters, strict=True))
        box = copy.copy(self)
        box.bounds = self.bounds.copy()
        for name, coordinate in parse_fixed_values(fixed, parameters).items():
            coordinate = float(np.float32(coordinate)) if self.float32 else coordinate
            box.bounds[:, identifiers.index(name)] = coordinate
            if isinstance(parameter := parameters[name], Float):
                parameters[name] = type(parameter)(coordinate, coordinate)
        step = np.where(box.bounds[0] < box.bounds[1], self.grid.step, 0)
        box.grid = self.grid._replace(low=box.bounds[0], high=box.bounds[1], step=step)
        if self.region is not None:
            try:
                box.region = Region(self.constraints, parameters, self._constraint_margin)
            except ValueError as error:
                raise ValueError(f"With fixed={fixed!r}: {error}") from None
        return box

    def repair(self, rows: ndarray) -> ndarray:
        """Return each row if it is allowed, and otherwise an allowed one, if possible nearby."""
        if (is_allowed := self.allows(rows)).all():
            return rows
        repaired = self._round_rows(rows)
        repaired = repaired if self.region is None else self.region.repair_rows(repaired)
        rows = np.where(is_allowed[:, None], rows, self._round_rows(repaired))
        return np.where(
            self.allows(rows)[:, None], rows, self.sample(64, np.random.default_rng(0))[0]
        )

    def sample(self, count: int, rng: Generator) -> ndarray:
        """Return ``count`` allowed rows from all over the box."""
        rows = self._sample_uniform(count, rng)
        if self.region is None:
            return rows
        rows = self._round_rows(self.region.sample_rows(rows, rng))
        # Rounding to a fixed category can undo the region's choice.
        is_allowed = self.region.test_rows(rows)
        return rows[np.resize(np.flatnonzero(is_allowed), count)] if is_allowed.any() else rows

    def move(self, rows: ndarray, steps: ndarray) -> ndarray:
        """Allowed rows near ``rows`` after ``n x features`` steps. A blocked row stays."""
        encoding, moved = self.encoding, rows.copy()
        if encoding.only_scales:
            moved += steps * encoding.span
        else:
            moved[:, self.numeric] = encoding.decode_numbers(
                (self.features(rows) + steps).clip(0, 1)
            )
            for column in np.flatnonzero(~self.numeric):
                towards = steps[:, encoding.source == column]
                switched = towards.max(1) > CATEGORY_SWITCH_STEP
                moved[switched, column] = towards.argmax(1)[switched]
        if self.region is None:
            return self._round_rows(moved)
        moved = self._round_rows(self.region.repair_rows(moved))
        return np.where(self.region.test_rows(moved)[:, None], moved, rows)

    def _sample_uniform(self, count: int, rng: Generator) -> ndarray:
        low, high = self.bounds + np.outer([-0.5, 0.5], self.grid.step)
        shares = rng.random((count, len(low)))
        rows = low + shares * (high - low)
        for column in self.encoding.source[self.encoding.logged]:
            start = max(low[column], self.grid.low[column] / 2)
            rows[:, column] = start * (high[column] / start) ** shares[:, column]
        return self._round_rows(rows)

    def _round_rows(self, rows: ndarray) -> ndarray:
        """The rows exactly as the user will get them, so that an answer matches its ask."""
        rows = self.grid.round_rows(rows)
        return rows.astype(np.float32).astype(float) if self.float32 else rows


def _parse_bounds(bounds: Any) -> Mapping[str, Parameter]:
    return _check_named(bounds) if isinstance(bounds, Mapping) else _name_bounds(bounds)


def _check_named(parameters: Mapping[str, Parameter]) -> Mapping[str, Parameter]:
    for name, parameter in parameters.items():
        if not isinstance(name, str) or not isinstance(parameter, Float | Integer | Categorical):
            raise ValueError(
                "bounds must map names to hbtorch.Float, Integer or Categorical, "
                f"got {name!r}: {parameter!r}."
            )
    if not parameters:
        raise ValueError("bounds has no parameters.")
    return parameters


def _name_bounds(bounds: Any) -> dict[str, Parameter]:
    try:
        table = torch.as_tensor(bounds, dtype=torch.float64)
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a dict or 2 x d numbers, got {bounds!r}.") from None
    if table.ndim != 2 or len(table) != 2 or not table.numel():
        raise ValueError(f"bounds must be 2 x d, lower then upper, got {tuple(table.shape)}.")
    is_invalid = ~(table.isfinite().all(0) & (table[0] <= table[1]))
    if is_invalid.any():
        column = int(is_invalid.nonzero()[0])
        raise ValueError(
            "bounds must be finite with lower <= upper. "
            f"Column {column} is {table[:, column].tolist()}."
        )
    return {f"x{i}": Float(low, high) for i, (low, high) in enumerate(table.T.tolist())}

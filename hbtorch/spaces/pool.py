"""A fixed list of items, each described by a row of numbers."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from hbtorch.models.validation import parse_points
from hbtorch.spaces.constraints import LinearConstraint
from hbtorch.spaces.encoding import Encoding
from hbtorch.spaces.frames import convert_cell, convert_frame, convert_labels, is_pandas_object
from hbtorch.spaces.parameters import Categorical, Float, Parameter, parse_fixed_values
from hbtorch.spaces.pool_search import PoolSearch
from hbtorch.spaces.space import IndexMap, Item, Key, Space, convert_batch, raise_if_outside

MAX_VALUES = 10**8


class Pool(Space):
    """Items are row indices, because rows may repeat. A label or a pandas row also names an item.

    Args:
        choices: ``n x d`` numbers in the user's units, a data frame, or a list of labels.
        labels: The name of each item. By default, its index.
        names: The name of each column.
        categories: The choices of each categorical column, whose numbers are indices into them.
    """

    def __init__(
        self,
        choices: Any,
        labels: Sequence[str] | None = None,
        names: Sequence[str] | None = None,
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if (is_frame := is_pandas_object(choices, 2)) or _is_label_list(choices):
            table = convert_frame(choices) if is_frame else convert_labels(list(map(str, choices)))
            choices, labels = table.choices, table.labels if labels is None else labels
            names = table.names if names is None else names
            renamed = dict(zip(table.names, map(str, names), strict=False))
            categories = {renamed.get(k, k): texts for k, texts in table.categories.items()}
        self.choices = parse_points(choices, "choices").to("cpu", torch.float64).numpy()
        if self.choices.ndim != 2:
            raise ValueError(f"choices must be n x d, got {self.choices.shape}.")
        self.size, dim = self.choices.shape
        if self.size < 2 or self.choices.size > MAX_VALUES:
            raise ValueError(
                f"choices needs two rows or more and at most {MAX_VALUES:,} numbers, "
                f"got {self.choices.shape}."
            )
        self.labels = None if labels is None else _parse_texts(labels, len(self.choices), "labels")
        self.names = [f"x{i}" for i in range(dim)]
        if names is not None:
            self.names = _parse_texts(names, dim, "names")
        self.categories = {name: list(texts) for name, texts in (categories or {}).items()}
        self.parameters = list(map(self._create_parameter, self.names, self.choices.T))
        if self.has_features:
            self.encoding = Encoding(self.parameters, self.choices)
        else:  # Labels alone make one constant feature. Each item's own effect tells it apart.
            self.encoding = Encoding([Float(0, 0)])
            self.encoding.span[:] = np.inf

    def _create_parameter(self, name: str, column: ndarray) -> Parameter:
        if name not in self.categories:
            return Float(column.min(), column.max())
        if not np.isin(column, np.arange(len(self.categories[name]))).all():
            raise ValueError(f"Column {name!r} of choices must hold indices into its categories.")
        return Categorical(self.categories[name])

    def label(self, index: int) -> str:
        """Return the name of the item at ``index``."""
        return str(index) if self.labels is None else self.labels[index]

    @cached_property
    def _indices_by_label(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index in range(len(self.choices)):
            indices[self.label(index)].append(index)
        return dict(indices)

    def key(self, item: Item, check_bounds: bool = True) -> Key:
        if isinstance(item, str):
            indices = self._indices_by_label.get(item, [])
        elif isinstance(item, Mapping) or is_pandas_object(item, 1):
            indices = self._find_row(item)
        else:
            try:
                index = -1 if isinstance(item, bool) else operator.index(item)
            except TypeError:
                index = -1
            indices = [index] if 0 <= index < self.size else []
        if not indices:
            raise ValueError(
                f"expected a row index from 0 to {self.size - 1}, a label or a row of the pool, "
                f"got {item!r}"
            )
        if len(indices) > 1:
            raise ValueError(f"{item!r} matches the rows {indices[:10]}, so pass a row index")
        return (float(indices[0]),)

    def _find_row(self, row: Any) -> list[int]:
        """Return the indices with the values of ``row``. Its label decides among duplicates."""
        cells = {str(name): cell for name, cell in row.items()}
        texts = [cell for cell in cells.values() if isinstance(cell, str)]
        indices: Sequence[int] = range(len(self.choices))
        if self.has_features:
            try:
                values = [
                    self.categories[name].index(str(cells[name]))
                    if name in self.categories
                    else convert_cell(cells[name])
                    for name in self.names
                ]
            except (KeyError, TypeError, ValueError):
                return []
            indices = np.flatnonzero((self.choices == values).all(1)).tolist()
        labels = {*texts, str(getattr(row, "name", None))}
        labelled = [index for index in indices if self.label(index) in labels]
        return labelled or (list(indices) if self.has_features else [])

    @cached_property
    def has_features(self) -> bool:
        """False for a list of labels."""
        return len(self.names) > 1 or list(self.categories.values()) != [self.labels]

    def item(self, key: Key) -> int:
        return int(key[0])

    def flatten_key(self, key: Key, role: str) -> dict[str, Any]:
        return {role: self.item(key), f"{role}_label": self.label(self.item(key))}

    def unflatten_item(self, row: Mapping[str, Any], role: str) -> Item:
        cell, label = row.get(role), row.get(f"{role}_label")
        if label is not None:
            indices = self._indices_by_label.get(str(label), [])
            if indices or cell is None:
                return cell if cell in indices else str(label)
        if cell is None:
            raise ValueError(f"expected an item in the column {role!r}, got {dict(row)!r}.")
        # A reader of CSV files turns a label such as "101" into a number.
        if isinstance(cell, int | float | np.integer) and str(cell) in self._indices_by_label:
            if cell in range(len(self.choices)) and self.label(int(cell)) != str(cell):
                raise ValueError(
                    f"{role}={cell} is both a row index and the label of another row. "
                    f"Convert labels to strings, or name their column '{role}_label'."
                )
            return str(cell)
        return cell

    def create_replacement(
        self, definition: Any, constraints: Sequence[LinearConstraint] | None
    ) -> Pool:
        return create_pool(definition, constraints)

    def match_items(self, previous: Pool) -> IndexMap:
        """Match by unique label, then by equal values at the same index, then by equal values."""
        matches: dict[int, int] = {}
        if self.labels and previous.labels:
            for label, indices in previous._indices_by_label.items():
                if len(indices) == len(found := self._indices_by_label.get(label, [])) == 1:
                    matches[indices[0]] = found[0]
        unmatched = defaultdict(list)
        for index in sorted(set(range(len(self.choices))) - set(matches.values())):
            unmatched[self._get_values(index)].append(index)
        for may_move in (False, True) if self.has_features else (False,):
            for index in range(len(previous.choices)):
                found = [] if index in matches else unmatched[previous._get_values(index)]
                if found and (may_move or index in found):
                    matches[index] = found.pop(0 if may_move else found.index(index))
        return tuple(map(matches.get, range(len(previous.choices))))

    def _get_values(self, index: int) -> tuple[Any, ...]:
        """Return the values of a row, which do not depend on the order of the categories."""
        pairs = zip(self.parameters, self.choices[index].tolist(), strict=True)
        return tuple(p.value(x) for p, x in pairs) if self.has_features else ()

    def convert_key(self, key: Key, previous: Pool, index_map: IndexMap) -> Key:
        index = previous.item(key)
        if index_map is None or index_map[index] is None:
            raise ValueError(
                f"The new choices lack the item {previous.label(index)!r}, which has an answer. "
                "Keep its label or its values, or retract its answers."
            )
        return self.key(index_map[index])

    def coordinates(self, rows: ndarray) -> ndarray:
        return self.choices[rows[:, 0].astype(int)]

    def format_key(self, key: Key) -> str:
        return self.label(self.item(key))

    def parse_rows(self, items: Any, name: str, mask: torch.Tensor) -> torch.Tensor:
        values = convert_batch(items, name, mask)
        is_index = values == values.round().clamp(0, self.size - 1)
        raise_if_outside(mask & ~is_index, values, name, f"a row index from 0 to {self.size - 1}")
        return self.restore_rows(values)

    def convert_rows(self, rows: torch.Tensor) -> torch.Tensor:
        return rows[..., 0].long()

    def restore_rows(self, items: torch.Tensor) -> torch.Tensor:
        return items.unsqueeze(-1)

    def create_search(self, device: torch.device) -> PoolSearch:
        return PoolSearch(self, device)

    def find_items(self, fixed: Mapping[Any, Any]) -> ndarray:
        """Return the indices of the items with these values, by column name or column index.

        Raises:
            ValueError: A key is no column, or no item has the values.
        """
        columns: dict[Any, int] = {name: index for index, name in enumerate(self.names)}
        columns |= {index: index for index in range(len(self.names))}
        values = parse_fixed_values(fixed, {key: self.parameters[i] for key, i in columns.items()})
        chosen = self.choices[:, [columns[key] for key in values]]
        # The pool's numbers may have been through float32.
        indices = np.flatnonzero(np.isclose(chosen, list(values.values()), 2e-7, 0).all(1))
        if not len(indices):
            raise ValueError(f"No item of the pool has fixed={fixed!r}.")
        return indices


def create_pool(choices: Any, constraints: Sequence[LinearConstraint] | None) -> Pool:
    """Return ``choices`` as a pool, or raise a ``ValueError`` if there are ``constraints``."""
    if constraints:
        raise ValueError("constraints need bounds. For a pool, omit the rows that violate them.")
    return choices if isinstance(choices, Pool) else Pool(choices)


def _is_label_list(choices: Any) -> bool:
    is_list = isinstance(choices, list | tuple) or getattr(choices, "ndim", None) == 1
    return is_list and len(choices) > 0 and all(isinstance(choice, str) for choice in choices)


def _parse_texts(values: Sequence[str], count: int, argument: str) -> list[str]:
    if isinstance(values, str) or len(values) != count:
        raise ValueError(f"{argument} must be a list of {count} strings, got {len(values)}.")
    return [str(value) for value in values]

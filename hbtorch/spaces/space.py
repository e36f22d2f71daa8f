"""The interface of a search space."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from hbtorch.spaces.constraints import LinearConstraint
from hbtorch.spaces.encoding import Encoding
from hbtorch.spaces.search import Search

Item = Any  # A tensor for plain bounds, a dict for named parameters, a row index for a pool.
Key = tuple[float, ...]
IndexMap = tuple[int | None, ...] | None


def convert_batch(items: Any, name: str, mask: torch.Tensor, *item_shape: int) -> torch.Tensor:
    """Return one item for each entry of ``mask`` as float64 numbers, or raise a ``ValueError``."""
    expected = (len(mask), *item_shape)
    try:
        values = torch.as_tensor(items, dtype=torch.float64, device=mask.device).detach()
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must be numbers of shape {expected}, got {items!r}.") from None
    if values.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, got {tuple(values.shape)}.")
    return values


def raise_if_outside(is_outside: torch.Tensor, values: torch.Tensor, name: str, rule: str) -> None:
    """Raise a ``ValueError`` for the first study whose entry of ``is_outside`` is set."""
    if is_outside.any():
        study = int(is_outside.nonzero()[0])
        raise ValueError(f"{name} of study {study} must be {rule}, got {values[study].tolist()}.")


class Space(ABC):
    """Inside the optimiser, an item is a row of floats, or the same as a tuple: its key.

    Attributes:
        names: Of the coordinates.
        encoding: From coordinates to features.
        size: The number of items, or an upper bound on it.
    """

    names: list[str]
    encoding: Encoding
    size: float

    @abstractmethod
    def key(self, item: Item, check_bounds: bool = True) -> Key:
        """Return the key of ``item``, or raise a ``ValueError`` that names the cause."""

    @abstractmethod
    def item(self, key: Key) -> Item:
        """Return the item of ``key``."""

    @abstractmethod
    def flatten_key(self, key: Key, role: str) -> dict[str, Any]:
        """Return an item as table cells, in columns whose names start with ``role``."""

    @abstractmethod
    def unflatten_item(self, row: Mapping[str, Any], role: str) -> Item:
        """Return the item in a table row: the inverse of ``flatten_key``."""

    @abstractmethod
    def create_replacement(
        self, definition: Any, constraints: Sequence[LinearConstraint] | None
    ) -> Space:
        """Return a space of the same class, from the arguments of ``update_space``."""

    def match_items(self, previous: Any) -> IndexMap:
        """For a pool, return the index of each item of ``previous``, or None if it is absent."""
        return None

    @abstractmethod
    def convert_key(self, key: Key, previous: Any, index_map: IndexMap) -> Key:
        """Return the key of an item of the space ``previous``. It may lie outside the bounds.

        Raises:
            ValueError: This space cannot represent the item.
        """

    @abstractmethod
    def coordinates(self, rows: ndarray) -> ndarray:
        """``n x len(names)`` in the user's units, as the optimiser's model takes them."""

    def features(self, rows: ndarray) -> ndarray:
        return self.encoding.transform(self.coordinates(rows))

    def allows(self, rows: ndarray) -> ndarray:
        """Return ``n`` booleans: whether each row may be proposed."""
        return np.ones(len(rows), dtype=bool)

    @abstractmethod
    def format_key(self, key: Key) -> str:
        """Return the item's label."""

    def find_parameters_at_bound(self, key: Key) -> list[str]:
        """Return the names of the ranges that the user chose at whose end the item lies."""
        return []

    @abstractmethod
    def parse_rows(self, items: Any, name: str, mask: torch.Tensor) -> torch.Tensor:
        """Return a batch's items as ``b x k`` float64 rows, on the device of the ``b`` ``mask``.

        Raises:
            ValueError: An item under ``mask`` is not in the space. The message calls them ``name``.
        """

    @abstractmethod
    def convert_rows(self, rows: torch.Tensor) -> torch.Tensor:
        """Return ``... x k`` rows as a batch's items."""

    def restore_rows(self, items: torch.Tensor) -> torch.Tensor:
        """Return a batch's items as rows: the inverse of ``convert_rows``."""
        return items

    @abstractmethod
    def create_search(self, device: torch.device) -> Search:
        """Return what the policies explore this space with, on ``device``."""

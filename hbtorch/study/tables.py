"""Answers as flat rows, for data frames and CSV files."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from hbtorch.spaces import Item, Space
from hbtorch.study.events import ITEM_COUNTS, Event, create_event

Row = dict[str, Any]
ROLES = ("winner", "loser", "item")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def export_events(events: Sequence[Event], space: Space) -> list[Row]:
    """Return one row for each comparison, measurement and invalid outcome, with equal columns."""
    rows = []
    for index, event in enumerate(events):
        details = {name: getattr(event, name) for name in ("judge", "strength", "value", "std")}
        details["is_winner_shown_first"] = event.is_winner_shown_first
        details["time"] = event.time and event.time.isoformat()
        first, *others = event.keys
        pairs = pairwise(event.keys) if event.kind == "ranking" else ((first, k) for k in others)
        for keys in [dict(zip(ROLES, pair, strict=False)) for pair in pairs] or [{"item": first}]:
            row: Row = {"answer_index": index, "kind": event.kind}
            for role, key in keys.items():
                row |= space.flatten_key(key, role)
            rows.append(row | details)
    columns = dict.fromkeys(column for row in rows for column in row)
    return [columns | row for row in rows]


def import_events(table: Any, space: Space) -> list[Event]:
    """Return the events of a data frame or of an iterable of dicts.

    Raises:
        ValueError: A row is invalid. The message names it.
    """
    events: list[Event] = []
    previous_index = None
    for name, cells in _iterate_rows(table):
        try:
            if not isinstance(cells, Mapping):
                raise ValueError(f"expected a dict, got {cells!r}.")
            row = {column: _normalize_cell(cell) for column, cell in cells.items()}
            event, index = _parse_row(row, space), row.get("answer_index")
            is_same_answer = index is not None and index == previous_index
            if is_same_answer and _is_continuation(events[-1], event):
                events[-1] = events[-1]._replace(keys=events[-1].keys + event.keys[1:], shown=None)
            else:
                events.append(event)
            previous_index = index
        except ValueError as error:
            raise ValueError(f"Row {name!r} of table: {error}") from None
    return events


def _iterate_rows(table: Any) -> Iterator[tuple[Any, Any]]:
    """Pair each row with its index label in a data frame, or else with its position."""
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        return zip(table.index.tolist(), rows, strict=True)
    if isinstance(table, str | Mapping) or not isinstance(table, Iterable):
        raise ValueError(f"table must be a data frame or a list of dicts, got {type(table)}.")
    return enumerate(table)


def _normalize_cell(cell: Any) -> Any:
    """Undo what pandas does to a column with missing cells: NaN for None, floats for integers."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    return cell


def _get_cell(row: Row, column: str, default: Any = None) -> Any:
    return default if row.get(column) in (None, "") else row[column]


def _parse_boolean(row: Row, column: str) -> bool | None:
    if (cell := _get_cell(row, column)) is None:
        return None
    if (text := str(cell).strip().lower()) not in BOOLEANS:
        raise ValueError(f"{column} must be true, false or empty, got {cell!r}.")
    return BOOLEANS[text]


def _parse_row(row: Row, space: Space) -> Event:
    kind = "tie" if _parse_boolean(row, "tie") else _get_cell(row, "kind", "choice")
    roles = ROLES[2:] if ITEM_COUNTS.get(kind) == 1 else ROLES[:2]
    items: list[Item] = [space.unflatten_item(row, role) for role in roles]
    is_first = _parse_boolean(row, "is_winner_shown_first")
    event = create_event(
        space,
        kind,
        items,
        shown=None if is_first is None else items if is_first else items[::-1],
        strength=_get_cell(row, "strength", 1),
        **{column: _get_cell(row, column) for column in ("judge", "value", "std")},
    )
    if "answer_index" in row and "time" in row:  # An exported answer keeps its time.
        time = _get_cell(row, "time")
        return event._replace(time=time and datetime.fromisoformat(str(time)).astimezone(UTC))
    return event


def _is_continuation(answer: Event, pair: Event) -> bool:
    """Whether ``pair`` is the next row that ``export_events`` writes for a longer ``answer``."""
    if pair.kind != answer.kind or pair.kind in ITEM_COUNTS or pair.keys[1] in answer.keys:
        return False
    return pair.keys[0] == answer.keys[-1 if pair.kind == "ranking" else 0]

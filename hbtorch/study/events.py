"""The entries of a study's log, and the validation of an answer."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, get_args

from hbtorch.spaces.space import Item, Key, Space

Kind = Literal["choice", "ranking", "tie", "skip", "value", "invalid"]
Judge = str | int
ITEM_COUNTS = {"tie": 2, "value": 1, "invalid": 1}  # The other kinds take two items or more.


class _KindAndItems(NamedTuple):
    kind: Kind
    items: tuple[Item, ...]


class Record(_KindAndItems):
    """One entry of ``history``. It unpacks and compares as the tuple ``(kind, items)``.

    Attributes:
        kind: ``"choice"``, ``"ranking"``, ``"tie"``, ``"skip"``, ``"value"`` or ``"invalid"``.
        items: A choice has the winner first, and a ranking is best first.
        judge: Who answered, or None.
        strength: 2 for a strong preference, otherwise 1.
        value: The measurement, for the kind ``"value"``.
        std: The standard deviation of the measurement's noise, if it was given.
        shown: The items in displayed order, or None if that is unknown.
        time: In UTC. None for an answer from a version 1 file.
    """

    judge: Judge | None = None
    strength: int = 1
    value: float | None = None
    std: float | None = None
    shown: tuple[Item, ...] | None = None
    time: datetime | None = None


class Ask(NamedTuple):
    """Items that were proposed together.

    Attributes:
        keys: In the order that ``ask`` returned.
        event_count: The number of answers and skips when it was made.
        serial: Distinguishes the asks that share an ``event_count``.
        is_shuffled: Whether the order of ``keys`` is random, or chosen against an order bias.
    """

    keys: tuple[Key, ...]
    event_count: int
    serial: int
    is_shuffled: bool = False


class Event(NamedTuple):
    """An answer or a skip. The fields are those of ``Record``, with keys for items.

    Attributes:
        closed: The open ask that the event closed.
        shown: The displayed order, only if the caller gave it.
    """

    kind: Kind
    keys: tuple[Key, ...]
    closed: Ask | None = None
    shown: tuple[Key, ...] | None = None
    judge: Judge | None = None
    strength: int = 1
    value: float | None = None
    std: float | None = None
    time: datetime | None = None

    @property
    def ranked_count(self) -> int:
        """The number of leading ``keys`` that are in order and beat all the others."""
        return {"choice": 1, "ranking": len(self.keys) - 1}.get(self.kind, 0)

    @property
    def is_evidence(self) -> bool:
        """Whether the event tells about the utility."""
        return self.kind not in ("skip", "invalid")

    @property
    def margin_count(self) -> int:
        """The number of rows that the event adds to the model's observations."""
        return 0 if self.kind == "skip" else max(len(self.keys) - 1, 1)

    @property
    def is_winner_shown_first(self) -> bool | None:
        """None unless this is a duel whose displayed order was given or was random."""
        is_shuffled = self.closed is not None and self.closed.is_shuffled
        if len(self.keys) != 2 or not self.ranked_count or not (self.shown or is_shuffled):
            return None
        order = self.get_shown_keys()
        return order.index(self.keys[0]) < order.index(self.keys[1])

    def get_shown_keys(self) -> tuple[Key, ...]:
        """Return the displayed order, which defaults to the ask's. Empty if it is unknown."""
        return self.shown or (self.closed.keys if self.closed else ())

    def to_record(self, space: Space) -> Record:
        """Return the public form of the event, with the items of ``space``."""
        record = Record(self.kind, tuple(map(space.item, self.keys)))
        record.shown = tuple(map(space.item, self.get_shown_keys())) or None
        record.judge, record.strength, record.time = self.judge, self.strength, self.time
        record.value, record.std = self.value, self.std
        return record


class Retraction(NamedTuple):
    """Removes the event at ``position`` among those that are not yet retracted."""

    position: int
    time: datetime | None


class SpaceChange(NamedTuple):
    """Replaces the space. ``index_map`` is the result of ``space.match_items``."""

    space: Space
    index_map: tuple[int | None, ...] | None
    time: datetime | None


Change = Event | Retraction | SpaceChange


def get_current_time() -> datetime:
    """Return the time in UTC."""
    return datetime.now(UTC)


def parse_keys(space: Space, items: Iterable[Item], argument: str) -> tuple[Key, ...]:
    """Return the keys of distinct ``items``. A ``ValueError`` calls them ``argument``."""
    keys = []
    for number, item in enumerate(items, 1):
        try:
            keys.append(space.key(item))
        except ValueError as error:
            raise ValueError(f"Item {number} of {argument}: {error}.") from None
    if len(set(keys)) < len(keys):
        raise ValueError(f"Expected distinct items, but {argument} has the same item twice.")
    return tuple(keys)


def create_event(
    space: Space,
    kind: Any,
    items: Iterable[Item],
    *,
    shown: Iterable[Item] | None = None,
    judge: Any = None,
    strength: Any = 1,
    value: Any = None,
    std: Any = None,
) -> Event:
    """Validate an answer. The arguments after ``space`` are the attributes of ``Record``.

    Returns:
        The event at the current time, with no ask.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """
    if kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {get_args(Kind)}, got {kind!r}.")
    keys = parse_keys(space, items, "the answer")
    if len(keys) != ITEM_COUNTS.get(kind, max(len(keys), 2)):
        expected = ITEM_COUNTS.get(kind, "two items or more")
        raise ValueError(f"An answer of kind {kind!r} needs {expected}, got {len(keys)} items.")
    shown_keys = None
    if shown is not None:
        if isinstance(shown, str) or not isinstance(shown, Iterable):
            raise ValueError(f"shown must be a sequence of items, got {shown!r}.")
        shown_keys = parse_keys(space, shown, "shown")
        if not set(keys) <= set(shown_keys):
            raise ValueError(f"shown must include every item of the answer, got {shown!r}.")
    if _is_integer(judge):
        judge = int(judge)
    elif not isinstance(judge, str | None):
        raise ValueError(f"judge must be a string, an integer or None, got {judge!r}.")
    if not _is_integer(strength) or strength not in (1, 2):
        raise ValueError(f"strength must be 1 or 2, got {strength!r}.")
    if strength == 2 and kind != "choice":
        raise ValueError(f"strength=2 needs an answer of kind 'choice', got {kind!r}.")
    if kind == "value":
        value = _parse_number(value, "value")
        if std is not None and (std := _parse_number(std, "std")) < 0:
            raise ValueError(f"std must be at least 0, got {std!r}.")
    elif value is not None or std is not None:
        raise ValueError(f"value and std need an answer of kind 'value', got {kind!r}.")
    return Event(kind, keys, None, shown_keys, judge, int(strength), value, std, get_current_time())


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _parse_number(value: Any, argument: str) -> float:
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        number = math.nan
    if isinstance(value, str) or not math.isfinite(number):
        raise ValueError(f"{argument} must be a finite number, got {value!r}.")
    return number

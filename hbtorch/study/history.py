"""The state of a study, as a function of an append-only log."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hbtorch.spaces.space import Key, Space
from hbtorch.study.events import Ask, Change, Event, Retraction, SpaceChange, get_current_time

MAX_OPEN_ASKS = 1024  # Older asks are discarded. Their items can still be told.


class LogEntry(NamedTuple):
    """A change, and the space that its keys refer to."""

    change: Change
    space: Space


@dataclass(frozen=True, eq=False)
class History:
    """Immutable: each method returns a new history, so a failed change has no effect.

    An ask is seeded by ``len(events)`` and ``next_serial``, which ``undo_event`` restores.

    Attributes:
        space: The current space, which all keys outside ``log`` refer to.
        initial: The key of the initial item, if the study has one.
        log: Every change, oldest first, including the retracted events.
        events: The answers and skips that are not retracted, oldest first.
        answers: ``events`` without the skips. Each keeps its identity until the space changes.
        open_asks: The asks that await an answer, oldest first.
        margin_count: The sum of ``margin_count`` over ``answers``.
    """

    space: Space
    initial: Key | None = None
    log: tuple[LogEntry, ...] = ()
    events: tuple[Event, ...] = ()
    answers: tuple[Event, ...] = ()
    open_asks: tuple[Ask, ...] = ()
    margin_count: int = 0

    @cached_property
    def next_serial(self) -> int:
        """The ``serial`` of the next ask."""
        serials = (ask.serial for ask in self.open_asks if ask.event_count == len(self.events))
        return max(serials, default=-1) + 1

    @cached_property
    def evidence(self) -> tuple[Event, ...]:
        """The answers that tell about the utility: all but the invalid outcomes."""
        return tuple([answer for answer in self.answers if answer.is_evidence])

    def add_asks(self, asks: Iterable[tuple[Key, ...]], is_shuffled: bool) -> History:
        """Open asks of these keys."""
        numbered = enumerate(asks, self.next_serial)
        added = (Ask(keys, len(self.events), serial, is_shuffled) for serial, keys in numbered)
        return replace(self, open_asks=(*self.open_asks, *added)[-MAX_OPEN_ASKS:])

    def add_event(self, event: Event) -> History:
        """Append ``event``, which closes the oldest open ask that has all its items.

        A measurement closes no ask, because the items can still be compared.
        """
        keys, asks = set(event.keys), () if event.kind == "value" else self.open_asks
        closed = next((ask for ask in asks if keys.issubset(ask.keys)), None)
        open_asks = tuple(ask for ask in self.open_asks if ask is not closed)
        return replace(self.apply_changes([event._replace(closed=closed)]), open_asks=open_asks)

    def retract_event(self, index: int) -> History:
        """Retract ``events[index]``, where ``index >= 0``. The open asks stay open."""
        open_asks = tuple(
            ask._replace(event_count=ask.event_count - (ask.event_count > index))
            for ask in self.open_asks
        )
        history = self.apply_changes([Retraction(index, get_current_time())])
        return replace(history, open_asks=open_asks)

    def undo_event(self) -> History:
        """Retract the last event, reopen its ask, and discard the asks made after it."""
        index, closed = len(self.events) - 1, self.events[-1].closed
        asks = [ask for ask in self.open_asks if ask.event_count <= index]
        if closed is not None:  # The retraction of an earlier event leaves its count too high.
            asks.append(closed._replace(event_count=min(closed.event_count, index)))
        asks.sort(key=lambda ask: (ask.event_count, ask.serial))
        return replace(self.retract_event(index), open_asks=tuple(asks))

    def change_space(self, space: Space) -> History:
        """Convert all keys to ``space``, and discard the open asks that it does not allow."""
        change = SpaceChange(space, space.match_items(self.space), get_current_time())
        asks = (_convert_ask(ask, self.space, change) for ask in self.open_asks)
        return replace(self.apply_changes([change]), open_asks=tuple(filter(None, asks)))

    def apply_changes(self, changes: Iterable[Change]) -> History:
        """Append ``changes`` to the log. This leaves ``open_asks`` as they are.

        Raises:
            ValueError: A new space lacks an item that has an answer.
            IndexError: A retraction refers to no event.
        """
        space = self.space
        initial = self.initial
        events = list(self.events)
        entries = []
        for change in changes:
            if isinstance(change, Event):
                events.append(change)
            elif isinstance(change, Retraction):
                del events[change.position]
            else:
                events = [_convert_event(event, space, change) for event in events]
                initial = initial and _convert_key(initial, space, change)
                space = change.space
            entries.append(LogEntry(change, space))
        # Appended events extend the summaries. Any other change recomputes them.
        is_append = all(isinstance(entry.change, Event) for entry in entries)
        base = self if is_append else History(space)
        added = [event for event in events[len(base.events) :] if event.kind != "skip"]
        return History(
            space,
            initial,
            self.log + tuple(entries),
            tuple(events),
            base.answers + tuple(added),
            self.open_asks,
            base.margin_count + sum(event.margin_count for event in added),
        )

    def get_unanswered(self, window: float = math.inf) -> list[tuple[Key, ...]]:
        """Return the keys of the skips and open asks of the last ``window`` events."""
        start = int(max(len(self.events) - window, 0))
        skipped = [event.keys for event in self.events[start:] if event.kind == "skip"]
        return skipped + [ask.keys for ask in self.open_asks if ask.event_count >= start]


def _convert_key(key: Key, previous: Space, change: SpaceChange) -> Key:
    return change.space.convert_key(key, previous, change.index_map)


def _convert_ask(ask: Ask, previous: Space, change: SpaceChange) -> Ask | None:
    """Return None if the new space would not propose the ask's items."""
    try:
        keys = tuple(_convert_key(key, previous, change) for key in ask.keys)
    except ValueError:
        return None
    return ask._replace(keys=keys) if change.space.allows(np.array(keys)).all() else None


def _convert_event(event: Event, previous: Space, change: SpaceChange) -> Event:
    convert = partial(_convert_key, previous=previous, change=change)
    closed = event.closed and _convert_ask(event.closed, previous, change)
    shown = event.shown
    if event.closed and event.closed.is_shuffled and not closed:
        shown = event.get_shown_keys()  # The displayed order outlives the ask.
    if shown:  # The new space may lack a shown item that the answer omits.
        shown = tuple(convert(key) for key in shown if key in event.keys)
    return event._replace(keys=tuple(map(convert, event.keys)), closed=closed, shown=shown)

"""The part of an optimiser that records answers: its log, its lock and its files."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, cast

from hbtorch.gp.observations import check_row_count
from hbtorch.spaces import Item, LinearConstraint, Space
from hbtorch.spaces.serialization import encode_space
from hbtorch.spaces.space import Key
from hbtorch.study.events import Judge, Kind, Record, create_event
from hbtorch.study.history import History
from hbtorch.study.migration import Document
from hbtorch.study.serialization import Snapshot
from hbtorch.study.storage import PathLike, StudyFile
from hbtorch.study.tables import Row, export_events, import_events


def synchronize[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate ``method`` so that it holds the study's reentrant lock."""

    @wraps(method)
    def call_with_lock(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, call_with_lock)


class BaseStudy:
    """Records and saves answers. Every method is thread-safe, and has no effect if it raises.

    A subclass decorates with ``synchronize`` whatever reads ``_history`` twice or writes it.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._settings, self._history, _ = snapshot
        self._lock = threading.RLock()
        self._files: dict[Path, StudyFile] = {}
        self._autosave_file: StudyFile | None = None

    @property
    def space(self) -> Space:
        """The current search space."""
        return self._history.space

    @property
    def seed(self) -> int:
        """The seed of all random choices."""
        return self._settings.seed

    @property
    @synchronize
    def history(self) -> list[Record]:
        """The answers and skips that are not retracted, oldest first."""
        return [event.to_record(self.space) for event in self._history.events]

    @property
    @synchronize
    def open_asks(self) -> list[tuple[Item, ...]]:
        """The asks that await an answer, oldest first."""
        return [tuple(map(self.space.item, ask.keys)) for ask in self._history.open_asks]

    def tell(
        self,
        winner: Item,
        *losers: Item,
        judge: Judge | None = None,
        strength: int = 1,
        shown: Sequence[Item] | None = None,
    ) -> None:
        """Record that the judge chose ``winner``. The items need not come from an ask.

        Args:
            winner: The chosen item.
            *losers: One item or more.
            judge: A name or number for who answered.
            strength: 2 for a strong preference, otherwise 1.
            shown: The items in displayed order. By default, the order of their ask.

        Raises:
            ValueError: An argument is invalid, or the study is at its size limit.
        """
        self._record_event("choice", (winner, *losers), judge=judge, strength=strength, shown=shown)

    def tell_ranking(
        self, *best_first: Item, judge: Judge | None = None, shown: Sequence[Item] | None = None
    ) -> None:
        """Record a full order.

        Args:
            *best_first: Two items or more.
            judge: As in ``tell``.
            shown: As in ``tell``.
        """
        self._record_event("ranking", best_first, judge=judge, shown=shown)

    def tell_tie(
        self, a: Item, b: Item, *, judge: Judge | None = None, shown: Sequence[Item] | None = None
    ) -> None:
        """Record that the judge found two items equally good.

        Args:
            a: One item.
            b: The other item.
            judge: As in ``tell``.
            shown: As in ``tell``.
        """
        self._record_event("tie", (a, b), judge=judge, shown=shown)

    def tell_value(self, item: Item, value: float, std: float | None = None) -> None:
        """Record a measurement of the utility.

        Args:
            item: The measured item.
            value: A finite number in the user's units, where higher is better.
            std: The standard deviation of the measurement's noise, if it is known.
        """
        self._record_event("value", (item,), value=value, std=std)

    def tell_invalid(self, item: Item) -> None:
        """Record a failed trial. This closes the oldest open ask that has the item.

        Args:
            item: The item that could not be produced or judged.
        """
        self._record_event("invalid", (item,))

    def skip(self, *items: Item, shown: Sequence[Item] | None = None) -> None:
        """Record that the judge gave no answer. The items are not paired again.

        Args:
            *items: Two items or more.
            shown: As in ``tell``.
        """
        self._record_event("skip", items, shown=shown)

    @synchronize
    def undo(self) -> Record:
        """Retract the last entry of ``history``, and reopen its ask.

        Returns:
            The retracted entry.

        Raises:
            ValueError: ``history`` is empty.
        """
        if not self._history.events:
            raise ValueError("There is no answer to undo.")
        record = self._history.events[-1].to_record(self.space)
        self._commit_history(self._history.undo_event())
        return record

    @synchronize
    def retract_answer(self, index: int) -> Record:
        """Remove an entry from ``history`` and from the evidence. The study's file keeps it.

        Args:
            index: Into ``history``. A negative index counts from the end.

        Returns:
            The retracted entry.

        Raises:
            ValueError: ``index`` is not an integer within ``history``.
        """
        events, is_integer = self._history.events, isinstance(index, numbers.Integral)
        if not is_integer or isinstance(index, bool) or not -len(events) <= index < len(events):
            raise ValueError(
                f"index must be an integer within history of length {len(events)}, got {index!r}."
            )
        self._commit_history(self._history.retract_event(int(index) % len(events)))
        return events[index].to_record(self.space)

    @synchronize
    def update_space(
        self, bounds_or_choices: Any, *, constraints: Sequence[LinearConstraint] | None = None
    ) -> None:
        """Replace the search space and keep every answer, even one outside the new bounds.

        Args:
            bounds_or_choices: The whole new space, in a form that the constructor takes. Bounds
                keep their parameter names. A pool may add, rename and reorder items.
            constraints: Replace those of the bounds. None keeps them.

        Raises:
            ValueError: The space is invalid, or cannot represent an item that has an answer.
        """
        space = self.space.create_replacement(bounds_or_choices, constraints)
        if encode_space(space) != encode_space(self.space):
            self._commit_history(self._history.change_space(space))

    @synchronize
    def import_answers(self, table: Any) -> None:
        """Append all answers of a table, or none of them. They close no open ask.

        Args:
            table: A data frame or a list of dicts, with the columns ``winner`` and ``loser`` and
                optionally ``tie``, ``judge`` and ``strength``. For bounds, ``winner_NAME`` and
                ``loser_NAME`` may give each parameter. ``get_answers`` returns such a table.

        Raises:
            ValueError: A row is invalid. The message names it.
        """
        self._commit_answers(self._history.apply_changes(import_events(table, self.space)))

    @synchronize
    def get_answers(self) -> list[Row]:
        """Export ``history`` as a table.

        Returns:
            Flat dicts with equal keys. An answer about ``k > 2`` items has ``k - 1`` rows, which
            share their ``answer_index``, its index in ``history``.
        """
        return export_events(self._history.events, self.space)

    @synchronize
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the study as JSON, atomically.

        Args:
            path: The file.
            overwrite: Replace the file whatever it holds.

        Raises:
            StudyConflictError: The file has answers that this study lacks.
            StudyFileError: The file is not a study.
        """
        file = StudyFile(path)
        file = self._files.setdefault(file.path, file)
        file.save(self._create_snapshot(self._history), overwrite)

    def _attach_file(self, file: StudyFile, autosave: bool) -> None:
        self._files[file.path] = file
        if autosave:
            file.autosave, self._autosave_file = True, file

    def _create_snapshot(self, history: History) -> Snapshot:
        return Snapshot(self._settings, history, self._get_fit_cache(history))

    def _get_fit_cache(self, history: History) -> Document | None:
        """Return the JSON object that a file or a copy gets as ``Snapshot.fit``."""
        return None

    def _open_ask(self, keys: tuple[Key, ...], is_shuffled: bool) -> tuple[Item, ...]:
        self._history = self._history.add_asks([keys], is_shuffled)
        return tuple(map(self.space.item, keys))

    @synchronize
    def _record_event(self, kind: Kind, items: Sequence[Item], **details: Any) -> None:
        event = create_event(self.space, kind, items, **details)
        self._commit_answers(self._history.add_event(event))

    def _commit_answers(self, history: History) -> None:
        check_row_count(history.margin_count)
        self._commit_history(history)

    def _commit_history(self, history: History) -> None:
        if self._autosave_file is not None:
            self._autosave_file.save(self._create_snapshot(history))
        self._history = history

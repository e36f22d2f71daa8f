"""A study as JSON text, as docs/file-format.md describes it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from hbtorch.spaces import Box, Space
from hbtorch.spaces.serialization import decode_space, encode_space
from hbtorch.spaces.space import Key
from hbtorch.study.botorch_policy import CUSTOM, resolve_acquisition
from hbtorch.study.events import (
    Ask,
    Change,
    Event,
    Retraction,
    SpaceChange,
    create_event,
    parse_keys,
)
from hbtorch.study.history import History, LogEntry
from hbtorch.study.migration import Document, migrate_version_1

FORMAT, VERSION = "hbtorch-study", 2
GOALS = ("best", "ranking")
OPTIONAL_FIELDS = ("judge", "strength", "value", "std")  # Written unless they have their default.
_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class StudyFileError(ValueError):
    """A file is damaged, is not a study, or comes from a newer hbtorch."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a study was created with.

    Attributes:
        space: The first space. ``History.space`` is the current one.
        seed: Of all random choices.
        acquisition: The result of ``get_acquisition_name``.
        hallucinate_winner: Whether the study runs the paper's algorithm.
        goal: One of ``GOALS``.
        initial: The key of the initial item in ``space``. ``History.initial`` is the current one.
        has_prior_mean: Whether the user gave a ``prior_mean`` function, which no file can hold.
    """

    space: Space
    seed: int
    acquisition: str
    hallucinate_winner: bool
    goal: str = "best"
    initial: Key | None = None
    has_prior_mean: bool = False


class Snapshot(NamedTuple):
    """Everything that a file holds. ``fit`` is an opaque JSON object, a cache of fitted state."""

    settings: Settings
    history: History
    fit: Document | None = None


def format_space(space: Space) -> bytes:
    """Return ``space`` as a JSON object, with one parameter, constraint or row on each line."""
    members = {
        name: _format_list(map(_format_value, value))
        if name in ("choices", "parameters", "constraints")
        else _format_value(value)
        for name, value in encode_space(space).items()
    }
    return _format_object(members)


def format_entry(entry: LogEntry) -> bytes:
    """Return a log entry as one line of JSON."""
    change, space = entry
    record: Document
    if isinstance(change, Event):
        record = _encode_event(change, space)
    elif isinstance(change, Retraction):
        record = {"kind": "retraction", "index": change.position}
    else:
        record = {"kind": "space", "index_map": change.index_map, "space": encode_space(space)}
    return _format_value(record | ({"time": change.time.isoformat()} if change.time else {}))


def format_study(snapshot: Snapshot, autosave: bool, space: bytes, log: Sequence[bytes]) -> bytes:
    """Return the content of a study file.

    Args:
        snapshot: The study.
        autosave: Whether ``load`` continues to save to this file.
        space: ``format_space`` of the first space. The caller caches it.
        log: ``format_entry`` of each log entry. The caller caches them.
    """
    settings, history, fit = snapshot
    fields = {name: value for name, value in vars(settings).items() if name != "space"}
    if settings.initial is not None:
        [fields["initial"]] = _encode_items([settings.initial], settings.space)
    asks = (
        {"items": _encode_items(ask.keys, history.space)} | _encode_ask(ask)
        for ask in history.open_asks
    )
    members = {
        "format": _format_value(FORMAT),
        "version": _format_value(VERSION),
        "settings": _format_value(fields | {"autosave": autosave}),
        "log": _format_list(log),
        "open_asks": _format_list(map(_format_value, asks)),
        "space": space,
    }
    return _format_object(members | ({} if fit is None else {"fit": _format_value(fit)})) + b"\n"


def parse_study(content: bytes, name: str, device: Any = "cpu") -> tuple[Snapshot, bool]:
    """Read a study file of any version.

    Args:
        content: The file's bytes.
        name: What error messages call the file.
        device: Of the items that are tensors.

    Returns:
        The study, and whether the file autosaves.

    Raises:
        StudyFileError: The message names the damaged section.
    """
    document = _parse_document(content, name)
    with _report_damage(name, "its space"):
        space = decode_space(document["space"], device)
    with _report_damage(name, "its settings"):
        settings = _decode_settings(document["settings"], space)
        autosave = _get_field(document["settings"], "autosave", bool)
    with _report_damage(name, "its log"):
        records = _get_field(document, "log", list)
    changes = []
    for index, record in enumerate(records):
        with _report_damage(name, f"log entry {index}"):
            changes.append(change := _decode_change(record, space, device))
        space = change.space if isinstance(change, SpaceChange) else space
    with _report_damage(name, "its open asks"):
        asks = tuple(
            _decode_ask(record, parse_keys(space, _get_field(record, "items", list), "the ask"))
            for record in _get_field(document, "open_asks", list)
        )
    with _report_damage(name, "its log"):
        history = History(settings.space, settings.initial, open_asks=asks).apply_changes(changes)
    fit = document.get("fit")  # A damaged cache costs a refit, and never the study.
    return Snapshot(settings, history, fit if isinstance(fit, dict) else None), autosave


def _format_value(value: Any) -> bytes:
    return _encode_json(value).encode(errors="backslashreplace")


def _format_list(values: Iterable[bytes]) -> bytes:
    lines = b",\n  ".join(values)
    return b"[\n  %b\n ]" % lines if lines else b"[]"


def _format_object(members: dict[str, bytes]) -> bytes:
    lines = (b'"%b": %b' % (name.encode(), text) for name, text in members.items())
    return b"{\n %b\n}" % b",\n ".join(lines)


def _encode_items(keys: Iterable[Key], space: Space) -> list[Any]:
    return list(keys if isinstance(space, Box) and not space.named else map(space.item, keys))


def _encode_ask(ask: Ask) -> Document:
    return {"event_count": ask.event_count, "serial": ask.serial, "is_shuffled": ask.is_shuffled}


def _encode_order(order: tuple[Key, ...], event: Event, space: Space) -> Document:
    """Encode ``order`` as indices into the event's items, followed by the other items."""
    others = [key for key in order if key not in event.keys]
    record = {"order": list(map([*event.keys, *others].index, order))}
    return record | ({"others": _encode_items(others, space)} if others else {})


def _encode_event(event: Event, space: Space) -> Document:
    record: Document = {"kind": event.kind, "items": _encode_items(event.keys, space)}
    for name in OPTIONAL_FIELDS:
        if (value := getattr(event, name)) != Event._field_defaults[name]:
            record[name] = value
    if event.shown:
        record["shown"] = _encode_order(event.shown, event, space)
    if event.closed:
        record["ask"] = _encode_order(event.closed.keys, event, space) | _encode_ask(event.closed)
    return record


@contextmanager
def _report_damage(name: str, section: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"missing or unknown {error}" if isinstance(error, KeyError) else error
        raise StudyFileError(f"{name} is damaged in {section}: {cause}") from None


def _parse_document(content: bytes, name: str) -> Document:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StudyFileError(f"{name} is damaged, or is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise StudyFileError(f'{name} is not an hbtorch study: its "format" is not "{FORMAT}".')
    with _report_damage(name, "its version"):
        if (version := _get_field(document, "version", int)) < 1:
            raise ValueError("versions start at 1")
    if version > VERSION:
        raise StudyFileError(
            f"{name} has format version {version}, and this hbtorch reads up to {VERSION}. "
            "Upgrade to a newer hbtorch."
        )
    with _report_damage(name, "its version 1 settings or history"):
        return migrate_version_1(document) if version == 1 else document


def _get_field(record: Document, name: str, expected_type: type) -> Any:
    """Return ``record[name]``, which must have exactly that type and must not be negative."""
    value = record[name]
    if type(value) is not expected_type or (isinstance(value, int) and value < 0):
        raise ValueError(f'"{name}" cannot be {value!r}')
    return value


def _decode_settings(record: Document, space: Space) -> Settings:
    settings = Settings(
        space,
        _get_field(record, "seed", int),
        _get_field(record, "acquisition", str),
        _get_field(record, "hallucinate_winner", bool),
        record["goal"],
        None if record["initial"] is None else space.key(record["initial"]),
        _get_field(record, "has_prior_mean", bool),
    )
    if settings.acquisition != CUSTOM:
        resolve_acquisition(settings.acquisition, settings.hallucinate_winner)
    if settings.goal not in GOALS:
        raise ValueError(f'"goal" cannot be {settings.goal!r}')
    return settings


def _decode_ask(record: Document, keys: tuple[Key, ...]) -> Ask:
    if len(keys) < 2:
        raise ValueError(f"an ask needs two items or more, got {len(keys)}")
    fields = (("event_count", int), ("serial", int), ("is_shuffled", bool))
    return Ask(keys, *(_get_field(record, *field) for field in fields))


def _decode_order(record: Document, event: Event, space: Space) -> tuple[Key, ...]:
    keys = (*event.keys, *map(space.key, record.get("others", ())))
    if sorted(record["order"]) != list(range(len(keys))):
        raise ValueError(f'"order" cannot be {record["order"]!r}')
    return tuple(keys[index] for index in record["order"])


def _decode_change(record: Document, space: Space, device: Any) -> Change:
    time = datetime.fromisoformat(record["time"]) if "time" in record else None
    if record["kind"] == "retraction":
        return Retraction(_get_field(record, "index", int), time)
    if record["kind"] == "space":
        index_map = record["index_map"] and tuple(record["index_map"])
        return SpaceChange(decode_space(record["space"], device), index_map, time)
    fields = {name: record[name] for name in OPTIONAL_FIELDS if name in record}
    event = create_event(space, record["kind"], _get_field(record, "items", list), **fields)
    ask, shown = record.get("ask"), record.get("shown")
    return event._replace(
        closed=None if ask is None else _decode_ask(ask, _decode_order(ask, event, space)),
        shown=None if shown is None else _decode_order(shown, event, space),
        time=time,
    )

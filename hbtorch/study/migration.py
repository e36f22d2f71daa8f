"""Upgrades the JSON document of an older study file to the current format."""

from typing import Any

Document = dict[str, Any]


def migrate_version_1(document: Document) -> Document:
    """Return a version 1 ``document`` in version 2, with unknown times and no autosave."""
    return {
        "settings": {
            **{name: document[name] for name in ("seed", "acquisition", "hallucinate_winner")},
            "autosave": False,
            "goal": "best",
            "initial": None,
            "has_prior_mean": False,
        },
        "log": [_migrate_event(entry) for entry in document["history"]],
        "open_asks": [_migrate_ask(ask) for ask in document["open_asks"]],
        "space": document["space"],
    }


def _migrate_event(entry: Document) -> Document:
    return entry | {"ask": _migrate_ask(entry["ask"])} if entry.get("ask") else entry


def _migrate_ask(ask: Document) -> Document:
    return ask | {"event_count": ask["after"], "is_shuffled": False}

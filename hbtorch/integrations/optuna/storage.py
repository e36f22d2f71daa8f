"""SQLite storage that does not flush the file at every parameter."""

import os
import weakref
from pathlib import Path
from typing import Any

import sqlalchemy
from optuna.storages import RDBStorage


def sqlite_storage(path: str | os.PathLike[str]) -> RDBStorage:
    """Open or create a SQLite file with a write-ahead log.

    Optuna commits each parameter separately, and by default SQLite flushes several times a commit.
    Here a killed process still loses nothing. A power cut may lose this process's last writes, but
    no answer that was given on the page. All the file's users must be on one machine.

    Args:
        path: The file. No character in it has a special meaning, except a leading ``~``.

    Returns:
        The storage. Its ``url`` is the argument for ``optuna-dashboard``.

    Raises:
        FileNotFoundError: The file's directory does not exist.
    """
    path = Path(path).expanduser().absolute()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot create {path}: its directory does not exist.")
    storage = RDBStorage(sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string())

    @sqlalchemy.event.listens_for(storage.engine, "connect")
    def enable_write_ahead_log(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")

    storage.engine.dispose()  # Closes the connections that were made before the listener.
    weakref.finalize(storage, storage.engine.dispose)  # Optuna never closes its connections.
    return storage

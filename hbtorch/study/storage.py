"""Writes a study's file atomically, and never over changes that the writer has not seen."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hbtorch.study.events import Event
from hbtorch.study.history import LogEntry
from hbtorch.study.serialization import (
    Snapshot,
    format_entry,
    format_space,
    format_study,
    parse_study,
)

LOCK_TIMEOUT_SECONDS = 30
PathLike = str | os.PathLike[str]


class StudyConflictError(RuntimeError):
    """Saving would overwrite answers that another writer has saved."""


class StudyFile:
    """One study's connection to one path.

    Attributes:
        path: Absolute.
        autosave: The file's setting, which makes ``load`` continue to save to it.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().resolve()
        self.autosave = False
        self._last_content = b""
        # The first space is constant and the log only grows, so each is formatted once.
        self._space_text = b""
        self._log_lines: list[bytes] = []

    def load(self, device: Any) -> Snapshot:
        """Read the study, with tensor items on ``device``."""
        content = self.path.read_bytes()
        snapshot, self.autosave = parse_study(content, str(self.path), device)
        self._last_content = content
        return snapshot

    def save(self, snapshot: Snapshot, overwrite: bool = False) -> None:
        """Write ``snapshot``, whose log extends that of the last successful call.

        Raises:
            StudyConflictError: The file has a change that ``snapshot`` lacks.
            StudyFileError: The file is not a study. ``overwrite`` disables both checks.
        """
        from filelock import FileLock

        if not self.path.parent.is_dir():
            raise FileNotFoundError(f"Cannot save {self.path}: its directory does not exist.")
        self._space_text = self._space_text or format_space(snapshot.settings.space)
        added = snapshot.history.log[len(self._log_lines) :]
        lines = self._log_lines + list(map(format_entry, added))
        content = format_study(snapshot, self.autosave, self._space_text, lines)
        with FileLock(self._get_sibling("lock"), timeout=LOCK_TIMEOUT_SECONDS):
            if not overwrite and self.path.exists():
                self._raise_if_conflicting(snapshot.history.log)
            self._replace_content(content)
        self._last_content, self._log_lines = content, lines

    def _get_sibling(self, extension: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{extension}")

    def _replace_content(self, content: bytes) -> None:
        temporary = self._get_sibling("tmp")
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self.path.exists():
                shutil.copymode(self.path, temporary)
            temporary.replace(self.path)
        finally:
            temporary.unlink(missing_ok=True)
        # Windows and some network file systems cannot sync a directory.
        with suppress(OSError):
            descriptor = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _raise_if_conflicting(self, log: tuple[LogEntry, ...]) -> None:
        content = self.path.read_bytes()
        if content in (b"", self._last_content):
            return
        saved = parse_study(content, str(self.path))[0]
        expected = map(self._identify_entry, log[: len(saved.history.log)])
        is_prefix = list(expected) == list(map(self._identify_entry, saved.history.log))
        if not is_prefix or format_space(saved.settings.space) != self._space_text:
            raise StudyConflictError(
                f"{self.path} was changed by another writer, whose answers this would overwrite. "
                "Load that file to continue it, or save to another path."
            )

    def _identify_entry(self, entry: LogEntry) -> bytes:
        """Return text that is equal for entries that count as the same.

        Equal answers from two writers of one file differ in their time. A study that is new to
        the file, such as a second run of a seeded script, is compared without times and orders.
        """
        change = entry.change
        if not self._last_content:
            change = change._replace(time=None)
            if isinstance(change, Event):
                change = change._replace(closed=None, shown=None)
        return format_entry(LogEntry(change, entry.space))

"""Loads a saved study, and checks that the command and its CSV file still describe it.

The study decides how the file is read, so that a change in the reader's detection of headers,
delimiters or roles never invalidates a study.
"""

import re
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
from numpy import ndarray

from hbtorch.spaces import Pool
from hbtorch.spaces.csv_reader.columns import Column, CsvWarning, normalize_text
from hbtorch.spaces.csv_reader.items import ItemTable, build_table
from hbtorch.spaces.csv_reader.rows import DELIMITERS, read_columns
from hbtorch.study import DuelOptimizer

NEW_STUDY_HINT = "or start another study with --study FILE."
DUPLICATE_ROW_FEATURE = re.compile(r"lookalike \d+")  # In version 1 studies.


def load_study(study_path: Path, options: Namespace) -> DuelOptimizer:
    """Load a study with autosave on.

    Raises:
        ValueError: ``--seed``, ``--paper`` or ``--initial`` contradicts the study.
    """
    optimizer = DuelOptimizer.load(
        study_path, device=options.device, acquisition=options.acquisition, autosave=True
    )
    if options.seed not in (None, optimizer.seed):
        raise ValueError(
            f"{study_path} has seed {optimizer.seed}. Leave out --seed, {NEW_STUDY_HINT}"
        )
    if options.paper and not optimizer.hallucinate_winner:
        raise ValueError(f"{study_path} began without --paper. Leave it out, {NEW_STUDY_HINT}")
    if options.initial is not None and optimizer.initial != optimizer.space.item(
        optimizer.space.key(options.initial)
    ):
        raise ValueError(f"{study_path} began without this --initial. Omit it, {NEW_STUDY_HINT}")
    return optimizer


def read_saved_table(optimizer: DuelOptimizer, study_path: Path, options: Namespace) -> ItemTable:
    """Read the file ``options.source`` with the layout and roles that give the study's pool.

    Raises:
        ValueError: No layout does. The message names a difference.
    """
    if not isinstance(optimizer.space, Pool):
        raise ValueError(f"{study_path} is not about a list of items. Run: hbtorch {study_path}")
    given = {name: options.csv_options.get(name) for name in ("delimiter", "encoding")}
    layouts: list[dict] = [{"header": options.header is not False}, {"header": False}]
    layouts += [{"delimiter": d, "skip_annotations": False} for d in DELIMITERS]
    differences = []
    for layout in layouts:
        try:
            with warnings.catch_warnings(action="ignore", category=CsvWarning):
                arguments = {name: value for name, value in given.items() if value} | layout
                columns, delimiter = read_columns(options.source, **arguments)
                return _match_columns(columns, delimiter, optimizer.space, options)
        except ValueError as error:
            differences.append(str(error).removesuffix("."))
    raise ValueError(
        f"{options.source} no longer matches the study in {study_path}: {differences[0]}. "
        f"Restore the file and the options that it was read with, {NEW_STUDY_HINT}"
    )


def _match_columns(
    columns: list[Column], delimiter: str, saved: Pool, options: Namespace
) -> ItemTable:
    if (count := len(columns[0].cells) if columns else 0) != saved.size:
        raise ValueError(f"it has {count:,} items, and the study {saved.size:,}")
    labels = [normalize_text(saved.label(index)) for index in range(count)]
    saved_features = _get_features(saved)
    roles = [_get_saved_role(column, list(saved_features), options) for column in columns]
    match_counts = [
        sum(normalize_text(cell) == label for cell, label in zip(column.cells, labels, strict=True))
        * (role in ("notes", "ignored"))
        for column, role in zip(columns, roles, strict=True)
    ]
    if any(match_counts):
        roles[np.argmax(match_counts)] = "label"
    table = build_table(columns, roles, delimiter, options.decimal)
    for index, label in enumerate(labels):
        if normalize_text(current := table.pool.label(index)) != label:
            raise ValueError(f"item {index + 1} is {current!r}, and was {saved.label(index)!r}")
    _raise_if_features_differ(table.pool, saved_features)
    return table


def _get_features(pool: Pool) -> dict[str, ndarray]:
    """The features that come from a column, by normalised name."""
    return {
        normalize_text(name): values
        for name, values in zip(pool.names, pool.choices.T, strict=True)
        if name not in pool.categories and not DUPLICATE_ROW_FEATURE.fullmatch(name)
    }


def _get_saved_role(column: Column, names: list[str], options: Namespace) -> str:
    """The role under which ``column`` gives the saved features ``names``."""
    key = normalize_text(column.name)
    if key in map(normalize_text, options.ignore or ()):
        return "ignored"
    if key in names and key not in map(normalize_text, options.categorical or ()):
        return "numbers"
    prefix = normalize_text(f"{column.name}=")
    if key in names or any(name.startswith(prefix) for name in names):
        return "categories"
    return "notes" if len(column.categories) > 1 else "constant"


def _raise_if_features_differ(pool: Pool, saved_features: dict[str, ndarray]) -> None:
    features = _get_features(pool)
    if changed := features.keys() ^ saved_features.keys():
        raise ValueError(f"these features were added or removed: {sorted(changed)}")
    for name, values in features.items():
        for row in np.flatnonzero(values != saved_features[name]).tolist():
            current, previous = f"{values[row]:.15g}", f"{saved_features[name][row]:.15g}"
            if current != previous:  # Spreadsheets keep 15 digits.
                label = pool.label(row)
                raise ValueError(f"{name!r} of {label!r} is {current}, and was {previous}")

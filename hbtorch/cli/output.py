"""Prints to the terminal."""

import sys

from hbtorch.text import escape_text


def print_line(line: str = "") -> None:
    """Print one line, escaping control codes and what the terminal cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(escape_text(line).encode(encoding, "backslashreplace").decode(encoding))


def print_fields(fields: dict[str, str]) -> None:
    """Print one aligned ``name: value`` line for each entry."""
    for name, value in fields.items():
        print_line(f"{name + ':':<16} {value}")

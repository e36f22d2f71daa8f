"""Makes users' text safe to display. It imports nothing else of hbtorch."""

import re

# Control codes, lone surrogates, line separators and bidirectional overrides.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: object) -> str:
    """``str(text)`` on one line, with unprintable characters as escape sequences."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def truncate_text(text: object, width: int) -> str:
    """``escape_text(text)``, cut to at most ``width`` characters with an ellipsis."""
    line = escape_text(text)
    return line if len(line) <= width else f"{line[: width - 3]}..."

"""The entry point of the ``hbtorch`` console script."""

import sys
from collections.abc import Sequence

from hbtorch.cli.arguments import parse_arguments
from hbtorch.text import escape_text

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Bad input prints one line to standard error.

    Args:
        argv: The arguments, by default ``sys.argv[1:]``.

    Returns:
        The exit status.
    """
    try:
        options = parse_arguments(argv)
        from hbtorch.cli.commands import run_command  # Loads torch, which --help does not need.

        run_command(options)
    except (ValueError, OSError, RuntimeError) as error:
        print(f"hbtorch: {escape_text(error)}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        print()
        return EXIT_INTERRUPTED
    return 0

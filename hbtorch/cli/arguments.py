"""Parses and validates the arguments, without importing torch."""

import argparse
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from hbtorch import __version__
from hbtorch.problems import PROBLEMS

DEFAULT_DUELS = 60
MAX_DUELS, MAX_STUDIES = 20_000, 2**22
PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
FORMAT_OPTIONS = ("delimiter", "decimal", "encoding")
ITEM_OPTIONS = ("judge", "label", "ignore", "categorical", "header")
TABLE_AND_REPORT_OPTIONS = ("export_answers", "export_ranking", "report")
OUTPUT_OPTIONS = (*TABLE_AND_REPORT_OPTIONS, "plot")


class RaisingParser(argparse.ArgumentParser):
    """Raises a ``ValueError`` where ``ArgumentParser`` would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see --help)")


def _make_range_parser(number_type: type, low: int, high: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        try:
            value = number_type(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            noun = "an integer" if number_type is int else "a number"
            raise argparse.ArgumentTypeError(
                f"expected {noun} from {low} to {high:,}, got {text!r}"
            )
        return value

    return parse_number


def _parse_output_path(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the directory {path.parent} does not exist")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {path}")
    return path


def _make_output_parser(*suffixes: str) -> Callable[[str], Path]:
    def parse_path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        return _parse_output_path(text)

    return parse_path


def _build_parser() -> RaisingParser:
    parser = RaisingParser(
        prog="hbtorch", description="Find what a judge likes best, from duels alone."
    )
    add = parser.add_argument
    add(
        "source",
        metavar="PROBLEM|CSV|STUDY",
        help=f"a test problem ({', '.join(PROBLEMS)}), a CSV file of items, or a saved study",
    )
    add("--version", action="version", version=f"hbtorch {__version__}")
    add(
        "--duels",
        type=_make_range_parser(int, 0, MAX_DUELS),
        help=f"stop at this many answers (default: {DEFAULT_DUELS}, or until a person quits)",
    )
    add(
        "--noise",
        type=_make_range_parser(float, 0, 1000),
        help="a simulated judge's noise, in standard deviations of the utility",
    )
    add("--seed", type=_make_range_parser(int, 0, 2**63 - 1), help="make the run repeatable")
    add("--device", default="cpu", help="cpu (default) or cuda")
    add("--acquisition", help="default, ei, ucb or the name of a BoTorch acquisition class")
    add("--paper", action="store_true", help="run the Hallucination Believer as published")
    add(
        "--studies",
        type=_make_range_parser(int, 1, MAX_STUDIES),
        help="run this many simulated studies at once, and print the distribution of regret",
    )
    add("--judge-name", metavar="NAME", help="record the person's answers under this name")

    note = "Except for --plot, these ask no duel unless --duels is given."
    add = parser.add_argument_group("files", note).add_argument
    csv_path = _make_output_parser(".csv")
    html_path = _make_output_parser(".html", ".htm")
    add("--import-answers", type=Path, metavar="CSV", help="add a table of winners and losers")
    add("--import-again", action="store_true", help="even if the study has those answers")
    add("--export-answers", type=csv_path, metavar="CSV", help="write the answers")
    add("--export-ranking", type=csv_path, metavar="CSV", help="write the items, best first")
    add("--report", type=html_path, metavar="HTML", help="write a self-contained report")
    add("--plot", type=_make_output_parser(*PLOT_FORMATS), metavar="FILE", help="plot the result")

    add = parser.add_argument_group("for a CSV file").add_argument
    add("--judge", metavar="COLUMN", help="simulate the judge: the higher number wins")
    add("--study", type=_parse_output_path, metavar="FILE", help="default: NAME.study.json")
    add("--initial", metavar="LABEL", help="the current item, which others must beat")
    add("--label", metavar="COLUMN", help="the column that names the items")
    add("--ignore", metavar="COLUMN", action="append", help="exclude a column (repeatable)")
    add("--categorical", metavar="COLUMN", action="append", help="read as categories (repeatable)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    add("--delimiter", metavar="CHARACTER", help="between cells (default: detected)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ',' (default: detected)")
    add("--encoding", help="the file's text encoding (default: UTF-8)")
    return parser


def _classify_source(source: str) -> str:
    if source in PROBLEMS:
        return "problem"
    if not Path(source).exists():
        raise ValueError(f"{source} is neither a file nor one of {', '.join(PROBLEMS)}.")
    with open(source, "rb") as file:
        is_json = source.lower().endswith(".json") or b'"hbtorch-study"' in file.read(256)
    return "study" if is_json else "csv"


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command line.

    Args:
        argv: The arguments, or None for ``sys.argv[1:]``.

    Returns:
        The options, plus ``source_kind`` (``"problem"``, ``"csv"`` or ``"study"``),
        ``is_simulated``, ``csv_options`` for ``read_table`` and ``format_options`` for
        ``read_answers``. For a person, ``study`` is the study file.

    Raises:
        ValueError: An option is invalid, or does not apply to the source.
    """
    options = _build_parser().parse_args(argv)
    given = {name: value for name, value in vars(options).items() if value is not None}
    options.format_options = {name: given[name] for name in FORMAT_OPTIONS if name in given}
    options.csv_options = {n: given[n] for n in ITEM_OPTIONS + FORMAT_OPTIONS if n in given}
    options.source_kind = kind = _classify_source(options.source)
    options.is_simulated = kind == "problem" or "judge" in given

    def reject_options(names: Iterable[str], reason: str) -> None:
        for name in filter(given.__contains__, names):
            raise ValueError(f"--{name.replace('_', '-')} {reason}.")

    if kind != "csv":
        names = ("initial", *ITEM_OPTIONS, *FORMAT_OPTIONS * ("import_answers" not in given))
        reject_options(names, f"needs a CSV file, not a {kind}")
    if "studies" in given:
        reject_options(("initial", *OUTPUT_OPTIONS), "needs a single study. Omit --studies")
    if options.is_simulated:
        names = "study", "judge_name", "import_answers"
        reject_options(names, "is for a person's answers, but this judge is simulated")
        if options.duels == 0:
            raise ValueError("--duels must be at least 1 for a simulated judge.")
    else:
        reason = "needs a simulated judge: a test problem, or --judge COLUMN"
        reject_options(("noise", "studies"), reason)
        source = Path(options.source)
        if kind == "study":
            reject_options(["study"], f"needs a CSV file, but {source} is a study itself")
        default_path = source if kind == "study" else source.with_suffix(".study.json")
        options.study = options.study or default_path
        if options.duels is None and given.keys() & {"import_answers", *TABLE_AND_REPORT_OPTIONS}:
            options.duels = 0
    _raise_if_files_collide(options)
    return options


def _raise_if_files_collide(options: argparse.Namespace) -> None:
    used = [Path(path) for path in (options.source, options.study, options.import_answers) if path]
    for path in filter(None, (getattr(options, name) for name in OUTPUT_OPTIONS)):
        for other in used:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise ValueError(f"Writing {path} would replace another file of this command.")
        used.append(path)

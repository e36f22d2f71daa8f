"""Importing answers from CSV and writing the report, as the command line does, after its imports.

python -m benchmarks.import_and_report
"""

import contextlib
import csv
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.record import RESULTS, report
from hbtorch.cli.arguments import parse_arguments
from hbtorch.cli.commands import run_command

SIZES = ((100, 100), (10_000, 200), (10_000, 2000))  # Items and answers.


def write_tables(directory: Path, item_count: int, answer_count: int) -> None:
    """Items with six numbers, and five noisy judges' answers about random pairs."""
    rng = np.random.default_rng(0)
    X = rng.random((item_count, 6)).round(3)
    utilities = -np.square(X - rng.random(6)).sum(1)
    items = [["name", *"abcdef"], *([f"item {index}", *x] for index, x in enumerate(X))]
    answers = [["winner", "loser", "judge"]]
    for index in range(answer_count):
        pair = rng.choice(item_count, 2, replace=False)
        order = np.argsort(-rng.normal(utilities[pair], 0.3 * utilities.std()))
        answers.append([*(f"item {item}" for item in pair[order]), f"judge {index % 5}"])
    for name, rows in (("items.csv", items), ("answers.csv", answers)):
        with open(directory / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def time_command(*arguments: object) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        run_command(parse_arguments([*map(str, arguments), "--seed", "0"]))
    return time.perf_counter() - start


def measure_size(item_count: int, answer_count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        write_tables(directory := Path(name), item_count, answer_count)
        items, answers, page = (directory / n for n in ("items.csv", "answers.csv", "report.html"))
        return {
            "items": item_count,
            "answers": answer_count,
            "import s": time_command(items, "--import-answers", answers),
            "fit and report s": time_command(items, "--report", page),
        }


if __name__ == "__main__":
    with threadpool_limits(1):
        measure_size(10, 30)  # Loads the lazily imported modules.
        report(RESULTS / "import_and_report.json", [measure_size(*size) for size in SIZES])

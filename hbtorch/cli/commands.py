"""Runs the study that the parsed arguments describe."""

import secrets
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hbtorch.cli.arguments import DEFAULT_DUELS
from hbtorch.cli.output import print_fields
from hbtorch.cli.prompt import Details, run_prompt
from hbtorch.cli.resume import load_study, read_saved_table
from hbtorch.cli.simulation import Task, simulate_batch, simulate_study
from hbtorch.cli.tables import has_answers, read_answers, write_answers, write_ranking
from hbtorch.problems import PROBLEMS
from hbtorch.report import save_report
from hbtorch.spaces import Space
from hbtorch.spaces.csv_reader import CsvWarning, ItemTable, read_table
from hbtorch.study import BatchDuelOptimizer, DuelOptimizer
from hbtorch.study.questions import count_answers
from hbtorch.study.summary import summarize_study
from hbtorch.study.tables import Row


def run_command(options: Namespace) -> None:
    """Run the study that ``options.source`` names, and write the files that ``options`` name."""
    if not options.is_simulated:
        optimizer = _run_saved_study(options)
    else:
        task, duel_count = _create_task(options), options.duels or DEFAULT_DUELS
        arguments = task.space | _get_optimizer_arguments(options)
        if options.studies:
            batch = BatchDuelOptimizer(num_studies=options.studies, **arguments)
            simulate_batch(batch, task, duel_count, options.noise or 0.0)
            return
        optimizer = DuelOptimizer(initial=options.initial, **arguments)
        simulate_study(optimizer, task, duel_count, options.noise or 0.0)
    if options.export_answers:
        write_answers(optimizer, options.export_answers)
        print_fields({"Answer table": str(options.export_answers)})
    if options.export_ranking:
        write_ranking(optimizer, options.export_ranking)
        print_fields({"Ranking": str(options.export_ranking)})
    if options.report:
        save_report(optimizer, options.report, title=Path(options.source).name.partition(".")[0])
        print_fields({"Report": str(options.report)})
    if options.plot:
        from hbtorch.plots import save_overview

        save_overview(optimizer, options.plot)
        print_fields({"Plot": str(options.plot)})


def _create_task(options: Namespace) -> Task:
    if options.source_kind == "problem":
        return Task.from_problem(PROBLEMS[options.source]())
    return Task.from_table(_read_new_table(options), options.judge)


def _run_saved_study(options: Namespace) -> DuelOptimizer:
    """Open or create ``options.study``, import answers, ask the person, and print the result."""
    path: Path = options.study
    details: Details | None = None
    if path.exists():
        optimizer = load_study(path, options)
        if options.source_kind == "csv":
            _print_roles(table := read_saved_table(optimizer, path, options))
            details = table.details
        rows = _read_answers(optimizer.space, options)
    else:
        table = _read_new_table(options)
        details, rows = table.details, _read_answers(table.pool, options)
        arguments = _get_optimizer_arguments(options) | {"initial": options.initial}
        optimizer = DuelOptimizer(choices=table.pool, autosave=path, **arguments)
    print_fields({"Study": f"{path} (answers so far: {count_answers(optimizer):,})"})
    if not options.import_again and has_answers(optimizer, rows):
        print_fields({"Imported": "Nothing: the study has these answers. See --import-again."})
    elif options.import_answers:
        optimizer.import_answers(rows)
        print_fields({"Imported": f"{len(rows):,} rows of {options.import_answers}"})
    if options.duels != 0:
        run_prompt(optimizer, path, options.duels, details, options.judge_name)
    print_fields({"Answers": f"{count_answers(optimizer):,}, saved in {path}"})
    moves_only_answers = options.duels == 0 and (options.import_answers or options.export_answers)
    if options.report or options.export_ranking or not moves_only_answers:  # This needs a fit.
        print_fields(summarize_study(optimizer))
    return optimizer


@contextmanager
def _print_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=CsvWarning) as caught:
        yield
    for warning in caught:
        print_fields({"Warning": str(warning.message)})


def _read_answers(space: Space, options: Namespace) -> list[Row]:
    with _print_warnings():
        path = options.import_answers
        return [] if path is None else read_answers(path, space, **options.format_options)


def _read_new_table(options: Namespace) -> ItemTable:
    with _print_warnings():
        _print_roles(table := read_table(options.source, **options.csv_options))
    return table


def _print_roles(table: ItemTable) -> None:
    roles = {role.capitalize(): ", ".join(names) for role, names in sorted(table.roles.items())}
    print_fields({"Items": f"{table.pool.size:,}", **roles})


def _get_optimizer_arguments(options: Namespace) -> dict[str, Any]:
    return {
        "acquisition": options.acquisition,
        "hallucinate_winner": options.paper,
        "device": options.device,
        "seed": secrets.randbelow(10**6) if options.seed is None else options.seed,
    }

"""Run the regret suite, print its tables, draw its figures, or measure the latency of a duel."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.record import RESULTS, report
from benchmarks.regret import figures, latency, paper, results, suite, summary
from benchmarks.regret.loop import DUELS
from benchmarks.regret.methods import get_factories
from benchmarks.regret.tasks import GROUPS, JUDGES, REPLAYS

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def parse_positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)


def _select_factories(options: argparse.Namespace, is_batched: bool = True) -> dict[str, Any]:
    python = options.optuna_python
    if "optuna" in options.methods and not (python and python.is_file()):
        raise ValueError(
            "The optuna method needs --optuna-python, the interpreter of an environment with "
            f"optuna-dashboard, got {python}. See docs/regret-suite.md."
        )
    return {method: get_factories(python, is_batched)[method] for method in options.methods}


def _read_blocks(options: argparse.Namespace) -> list[summary.Block]:
    blocks = summary.group_runs(results.read_traces(options.results))
    if chosen := [block for block in blocks if block.group in options.groups]:
        return chosen
    raise ValueError(f"No runs of {', '.join(options.groups)} are recorded in {options.results}.")


def _run(options: argparse.Namespace) -> None:
    paths = {name: getattr(options, name) for name in REPLAYS}
    problems = [problem for name in options.problems for problem in GROUPS.get(name, [name])]
    suite.run_suite(
        suite.plan_runs(options.methods, problems, options.judges, range(options.seeds), paths),
        _select_factories(options),
        options.results,
        paths=paths,
        duels=options.duels,
        cap_seconds=options.cap,
        workers=options.workers,
        scheduler=options.scheduler,
        use_gpu=not options.cpu,
    )


def _print_tables(options: argparse.Namespace) -> None:
    for block in _read_blocks(options):
        print(summary.format_table(block, options.method))


def _draw_figures(options: argparse.Namespace) -> None:
    print(*figures.draw_all(_read_blocks(options), options.output), sep="\n")


def _run_paper(options: argparse.Namespace) -> None:
    device = "cpu" if options.cpu or not torch.cuda.is_available() else "cuda"
    traces = paper.run_experiment(options.seeds, options.duels, device)
    options.output.mkdir(parents=True, exist_ok=True)
    for name, figure in paper.draw_figures(traces, device).items():
        figure.savefig(options.output / f"{name}.png", dpi=80)
        print(options.output / f"{name}.png")


def _measure_latency(options: argparse.Namespace) -> None:
    seeds = range(options.seeds)
    rows = latency.measure_latencies(
        _select_factories(options, False), seeds, options.duels, options.judge
    )
    report(options.output, rows, problem=latency.PROBLEM, judge=options.judge, seeds=options.seeds)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.regret", description=__doc__)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", help="do the runs that the result files lack")
    table = commands.add_parser("table", help="print the final regrets")
    draw = commands.add_parser("figures", help="redraw every figure")
    time = commands.add_parser("latency", help="time ask and tell on one core")
    rerun = commands.add_parser("paper", help="rerun the Hallucination Believer's experiment")
    for command, action in [
        (run, _run),
        (table, _print_tables),
        (draw, _draw_figures),
        (time, _measure_latency),
        (rerun, _run_paper),
    ]:
        command.set_defaults(action=action)

    timed = ["default", "hb_ei", "pairwise_gp", "optuna"]
    for command, methods, seeds in [(run, ["default"], 20), (time, timed, 1)]:
        command.add_argument(
            "--methods", nargs="+", choices=get_factories(None, command is run), default=methods
        )
        command.add_argument("--seeds", type=parse_positive, default=seeds, help="how many, from 0")
        command.add_argument(
            "--duels", type=parse_positive, default=DUELS, help="after the initial ones"
        )
        command.add_argument("--optuna-python", type=Path, help="the optuna baseline's interpreter")
    for command in (run, table, draw):
        command.add_argument("--results", type=Path, default=RESULTS / "regret", help="a directory")
    groups = list(GROUPS)
    for command in (table, draw):
        command.add_argument("--groups", nargs="+", choices=groups, default=groups)

    run.add_argument("--problems", nargs="+", default=["protocol"], help=f"names, or {groups}")
    run.add_argument("--judges", nargs="+", choices=JUDGES, default=list(JUDGES))
    run.add_argument(
        "--cap", type=parse_positive, default=suite.CAP_SECONDS, help="CPU seconds a run"
    )
    run.add_argument("--workers", type=parse_positive, help="default: one per GPU, or one per core")
    run.add_argument("--scheduler", help="the address of a Dask cluster")
    for command in (run, rerun):
        command.add_argument("--cpu", action="store_true", help="leave the GPUs unused")
    rerun.add_argument("--seeds", type=parse_positive, default=100, help="for each problem")
    rerun.add_argument("--duels", type=parse_positive, default=DUELS, help="after the initial ones")
    for name in REPLAYS:
        run.add_argument(f"--{name}", type=Path, help=f"the path of the {name} data")
    table.add_argument("--method", default="default", help="the one to compare with the baselines")
    for command in (draw, rerun):
        command.add_argument("--output", type=Path, default=FIGURES, help="a directory")
    time.add_argument("--judge", choices=JUDGES, default="noisy")
    time.add_argument("--output", type=Path, default=RESULTS / "latency.json", help="a file")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _create_parser()
    options = parser.parse_args(arguments)
    try:
        options.action(options)
    except (ValueError, FileNotFoundError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

"""The Hallucination Believer paper's experiment: mean regret against time and against duels."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from benchmarks.regret.batch_loop import run_batch
from benchmarks.regret.loop import Trace
from benchmarks.regret.methods import get_factories
from benchmarks.regret.tasks import load_task
from hbtorch.problems import PROBLEMS

METHODS = {"hb_ei": "C0", "hb_ucb": "C3", "default": "C2"}  # With their colours.

type Traces = Mapping[tuple[str, str], Sequence[Trace]]


def run_experiment(
    seed_count: int, duels: int, device: str, problems: Sequence[str] = tuple(PROBLEMS)
) -> Traces:
    """One batch for each problem and method, under the exact judge."""
    cells, factories = list(itertools.product(problems, METHODS)), get_factories()
    with tqdm(total=len(cells) * duels, unit="duel") as progress:
        return {
            (problem, method): run_batch(
                factories[method],
                load_task(problem),
                "exact",
                range(seed_count),
                duels=duels,
                device=device,
                on_duel=progress.update,
            )
            for problem, method in cells
        }


def draw_figures(traces: Traces, device: str) -> dict[str, Figure]:
    """The paper's two figures by name, with one standard error either way."""
    problems = list(dict.fromkeys(problem for problem, _ in traces))
    hardware = torch.cuda.get_device_name(device) if device != "cpu" else "the CPU"
    seed_count, figures = len(next(iter(traces.values()))), {}
    column_count = min(len(problems), 3)
    row_count = -(-len(problems) // column_count)
    for name, label in (
        ("paper_by_time", f"seconds for all {seed_count} seeds"),
        ("paper_by_duels", "duels asked"),
    ):
        figure = figures[name] = Figure(
            figsize=(3.6 * column_count, 2.8 * row_count + 0.4), layout="constrained"
        )
        figure.suptitle(f"Mean regret over {seed_count} seeds, on {hardware}")
        for index, problem in enumerate(problems, 1):
            axes = figure.add_subplot(row_count, column_count, index)
            for method, colour in METHODS.items():
                runs = traces[problem, method]
                regrets = np.array([trace.regret for trace in runs])
                mean = regrets.mean(0)
                error = regrets.std(0) / np.sqrt(max(seed_count - 1, 1))
                x = (
                    runs[0].duels
                    if name == "paper_by_duels"
                    else seed_count * np.array(runs[0].wall_seconds)
                )
                axes.plot(x, mean, color=colour, label=method)
                axes.fill_between(
                    x, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0
                )
            axes.set(title=problem, xlabel=label, ylabel="regret", yscale="log")
        figure.axes[0].legend()
    return figures

"""The suite's figures: one panel for each group and judge, with one standard error either way."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.regret.summary import Block, Estimate, Runs, estimate_regret, find_checkpoint
from hbtorch.problems import Array

type Colours = Mapping[str, str]


def _compute_band(estimates: Sequence[Estimate]) -> tuple[Array, Array, Array]:
    values, errors = np.transpose(estimates)
    return values / np.exp(errors), values, values * np.exp(errors)


def _compute_mean_seconds(runs: Runs, duels: int) -> float:
    traces = [trace for seeds in runs.values() for trace in seeds]
    return float(np.mean([t.cpu_seconds[find_checkpoint(t, duels)] for t in traces]))


def _draw_curves(axes: Axes, block: Block, colours: Colours, *, against_time: bool) -> None:
    for method, runs in block.select_complete(block.problems).items():
        duels = max((trace.duels for seeds in runs.values() for trace in seeds), key=max)
        if against_time:
            duels = duels[1:]  # no time has passed at the first checkpoint
        if not duels:
            continue
        x = [_compute_mean_seconds(runs, count) for count in duels] if against_time else duels
        low, values, high = _compute_band([estimate_regret(runs, count) for count in duels])
        axes.plot(x, values, color=colours[method], label=method)
        axes.fill_between(x, low, high, color=colours[method], alpha=0.2, linewidth=0)
    axes.set(
        xlabel="CPU seconds for each study" if against_time else "duels asked",
        xscale="log" if against_time else "linear",
        ylabel="regret",
        yscale="log",
    )


def _draw_problems(axes: Axes, block: Block, colours: Colours) -> None:
    for index, (method, runs) in enumerate(block.methods.items()):
        offset = 0.7 * ((index + 0.5) / len(block.methods) - 0.5)
        rows = [block.problems.index(problem) + offset for problem in runs]
        low, values, high = _compute_band(
            [estimate_regret({problem: seeds}) for problem, seeds in runs.items()]
        )
        axes.plot(values, rows, ".", color=colours[method], label=method)
        axes.hlines(rows, low, high, color=colours[method], linewidth=1)
    axes.set_yticks(range(len(block.problems)), block.problems, fontsize="small")
    axes.set(xlabel="final regret", xscale="log", ylim=(len(block.problems) - 0.5, -0.5))


FIGURES: dict[str, Callable[[Axes, Block, Colours], None]] = {
    "regret_by_duels": partial(_draw_curves, against_time=False),
    "regret_by_time": partial(_draw_curves, against_time=True),
    "regret_by_problem": _draw_problems,
}


def draw_all(blocks: Sequence[Block], directory: Path) -> list[Path]:
    """Write every figure into the directory, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    methods = sorted({method for block in blocks for method in block.methods})
    colours = {method: f"C{index}" for index, method in enumerate(methods)}
    groups = list(dict.fromkeys(block.group for block in blocks))
    rows = [[block for block in blocks if block.group == group] for group in groups]
    columns = max(map(len, rows))
    paths = []
    for name, draw in FIGURES.items():
        figure = Figure(figsize=(4 * max(columns, 2), 3.3 * len(rows) + 0.4), layout="constrained")
        grid = figure.add_gridspec(len(rows), columns)
        for row, row_blocks in enumerate(rows):
            for column, block in enumerate(row_blocks):
                axes = figure.add_subplot(grid[row, column])
                axes.set_title(f"{block.group}, {block.judge} judge")
                draw(axes, block, colours)
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        figure.legend(handles=lines.values(), loc="outside upper center", ncols=2 * columns + 1)
        paths.append(directory / f"{name}.png")
        figure.savefig(paths[-1], dpi=80)
    return paths

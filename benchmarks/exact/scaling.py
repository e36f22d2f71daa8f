"""How cost grows: the noisy judge, and time against attributes, duels and vertices."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.exact.problems import Attributes, Problem
from benchmarks.exact.timing import time_call

NOISY: list[tuple[Attributes, int, int, float]] = [
    ("decimal", 3, 30, 0),
    ("decimal", 3, 30, 0.05),
    ("float", 3, 30, 0),
    ("decimal", 4, 20, 0),
]
DIMENSIONS = range(2, 9)
DUELS = (1, 2, 5, 10, 20, 35, 50, 100)
SEEDS = (10, 11, 12)


def measure_noisy() -> Iterator[dict[str, Any]]:
    """All updates, the evidence and the mean, for a judge who is wrong one time in ten."""

    def compute_queries(problem: Problem, epsilon: float) -> int:
        posterior = problem.build_posterior(flip=0.1, epsilon=epsilon)
        posterior.evidence(), posterior.mean()
        return posterior.num_cells

    for attributes, dimension, duels, epsilon in NOISY:
        problem = Problem.generate(dimension, duels, attributes, SEEDS[0], flip=0.1)
        cells, elapsed = time_call(partial(compute_queries, problem, epsilon))
        yield {
            "attributes": f"{dimension} {attributes}",
            "duels": duels,
            "epsilon": epsilon,
            "cells": cells,
            "seconds": elapsed / 1000,
        }


def measure_utilities() -> Iterator[dict[str, Any]]:
    """All updates and one expected utility, as in Figure 3 of the paper."""

    def compute_queries(problem: Problem) -> int:
        posterior = problem.build_posterior()
        posterior.expected_utility(problem.winners[0])
        return posterior.num_vertices

    for dimension, duels, seed in product(DIMENSIONS, DUELS, SEEDS):
        vertices, elapsed = time_call(
            partial(compute_queries, Problem.generate(dimension, duels, "decimal", seed)), 0.02
        )
        yield {"attributes": dimension, "duels": duels, "vertices": vertices, "ms": elapsed}


def average_seeds(runs: Sequence[dict[str, Any]], key: str, dimension: int) -> list[float]:
    """For each number of duels, the geometric mean over the seeds."""
    selected = [run for run in runs if run["attributes"] == dimension]
    return [geometric_mean([run[key] for run in selected if run["duels"] == n]) for n in DUELS]


def summarize_runs(runs: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for dimension in DIMENSIONS:
        times = zip(DUELS, average_seeds(runs, "ms", dimension), strict=True)
        yield {"attributes": dimension} | {f"n = {duels}": time for duels, time in times}


def plot_runs(runs: Sequence[dict[str, Any]], path: Path) -> None:
    """Time against duels; the vertices behind it; and time against those vertices."""
    figure, (time_ax, size_ax, cost_ax) = plt.subplots(
        1, 3, figsize=(11, 3.6), layout="constrained"
    )
    colors = plt.colormaps["viridis"](np.linspace(0, 0.9, len(DIMENSIONS)))
    for dimension, color in zip(DIMENSIONS, colors, strict=True):
        for ax, key in ((time_ax, "ms"), (size_ax, "vertices")):
            ax.loglog(
                DUELS, average_seeds(runs, key, dimension), "o-", ms=3, color=color, label=dimension
            )
        points = [(run["vertices"], run["ms"]) for run in runs if run["attributes"] == dimension]
        cost_ax.loglog(*zip(*points, strict=True), "o", ms=3, color=color)
    time_ax.set(xlabel="duels", ylabel="milliseconds", title="Expected utility")
    size_ax.set(xlabel="duels", ylabel="vertices", title="Size of the posterior")
    cost_ax.set(xlabel="vertices", ylabel="milliseconds", title="Every run")
    figure.legend(
        *time_ax.get_legend_handles_labels(),
        title="attributes",
        loc="outside right center",
        reverse=True,
    )
    figure.savefig(path, dpi=100)
    plt.close(figure)

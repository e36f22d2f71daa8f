"""Runs one study, or a batch of them, against a simulated judge."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from hbtorch.cli.output import print_fields, print_line
from hbtorch.problems import Judge, Problem
from hbtorch.spaces.csv_reader import ItemTable
from hbtorch.study import BatchDuelOptimizer, DuelOptimizer
from hbtorch.study.questions import format_item
from hbtorch.study.summary import RANDOM_ANSWERS_WARNING

PERCENTILES = (5, 25, 50, 75, 95)
HISTOGRAM_EDGES, HISTOGRAM_WIDTH = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, np.inf), 40
REGRET_UNIT = "in standard deviations of the utility"


class Task(NamedTuple):
    """A space and its true utility.

    Attributes:
        space: The optimiser's argument ``bounds`` or ``choices``, by name.
        compute_regret: From a tensor of items to their regrets in standard deviations.
        format_regret: Describes one item's regret.
    """

    space: dict[str, Any]
    compute_regret: Callable[[Tensor], Tensor]
    format_regret: Callable[[Any], str]

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        return cls(
            {"bounds": [[0.0] * problem.dim, [1.0] * problem.dim]},
            problem.compute_regret,
            lambda item: f"{problem.compute_regret(item):.4g} ({REGRET_UNIT})",
        )

    @classmethod
    def from_table(cls, table: ItemTable, column_name: str) -> Self:
        """Raises a ``ValueError`` if all of ``table.scores`` are equal."""
        scores = torch.as_tensor(table.scores)
        if scores.min() == scores.max():
            raise ValueError(f"--judge {column_name} is the same for every item. Choose another.")
        regrets = (scores.max() - scores) / scores.std(correction=0)

        def format_regret(item: int) -> str:
            score = scores[item]
            rank = f"rank {int((scores > score).sum()) + 1:,} of {len(scores):,}"
            return f"{scores.max() - score:.4g} ({column_name} {score:.6g}, {rank})"

        return cls({"choices": table.pool}, lambda x: regrets.to(x.device)[x], format_regret)

    def create_judge(self, noise: float, seed: int) -> Judge:
        return Judge(lambda items: -self.compute_regret(torch.as_tensor(items)), noise, seed=seed)


def simulate_study(optimizer: DuelOptimizer, task: Task, duel_count: int, noise: float) -> None:
    """Judge by the true utility plus noise of sd ``noise``, and print the result."""
    judge, latencies = task.create_judge(noise, optimizer.seed), []
    with trange(duel_count, unit="duel") as progress:
        for _ in progress:
            start = time.perf_counter()
            a, b = optimizer.ask()
            asked = time.perf_counter()
            winner, loser = (a, b) if judge.prefers_first(a, b) else (b, a)
            answered = time.perf_counter()
            optimizer.tell(winner, loser)
            latencies.append(asked - start + time.perf_counter() - answered)
    best = optimizer.best()
    fields = {"Recommendation": format_item(optimizer.space, best)}
    if optimizer.get_diagnostics().answers_look_random:
        fields = {"Warning": RANDOM_ANSWERS_WARNING, "Highest mean": fields["Recommendation"]}
    # The first duels also load or compile the kernels, which would dominate a mean.
    latency = f"{1000 * statistics.median(latencies):.1f} ms (median of {duel_count})"
    fields |= {"Regret": task.format_regret(best), "Latency per duel": latency}
    print_fields(fields | {"Seed": str(optimizer.seed)})


def simulate_batch(batch: BatchDuelOptimizer, task: Task, duel_count: int, noise: float) -> None:
    """The same for each study of ``batch``. It prints the distribution of their regrets."""
    judge, start = task.create_judge(noise, batch.seed), time.perf_counter()
    with trange(duel_count, unit="round") as progress:
        for _ in progress:
            batch.tell(*judge.answer_duels(batch.ask()))
    regrets = task.compute_regret(batch.best()).cpu().numpy()
    seconds = time.perf_counter() - start
    percentiles = zip(PERCENTILES, np.percentile(regrets, PERCENTILES), strict=True)
    print_fields(
        {
            "Studies": f"{len(regrets):,}, each of {duel_count:,} duels, on {batch.device}",
            "Mean regret": f"{regrets.mean():.4g} ({REGRET_UNIT})",
            "Percentiles": ", ".join(f"{rank}%: {regret:.3g}" for rank, regret in percentiles),
            "Speed": f"{len(regrets) * duel_count / seconds:,.0f} duels a second ({seconds:.1f} s)",
            "Seed": str(batch.seed),
        }
    )
    counts = np.histogram(regrets, HISTOGRAM_EDGES)[0]
    print_line()
    print_line(f"{'regret':<16}{'studies':>9}")
    for index in range(counts.nonzero()[0].min(), counts.nonzero()[0].max() + 1):
        interval = "{:g} to {:g}".format(*HISTOGRAM_EDGES[index : index + 2])
        bar = "#" * round(HISTOGRAM_WIDTH * counts[index] / counts.max())
        print_line(f"{interval:<16}{counts[index]:>9,}  {bar}".rstrip())

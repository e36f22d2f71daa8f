"""Geometric-mean regrets with their standard errors, and the tables that compare them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from benchmarks.record import markdown
from benchmarks.regret.loop import Trace, compute_mean_latency
from benchmarks.regret.methods import BASELINES
from benchmarks.regret.results import Key
from benchmarks.regret.tasks import GROUPS

FLOOR = 1e-4
NEAR_FLOOR = 10 * FLOOR

type Runs = Mapping[str, Sequence[Trace]]  # by problem, with one trace for each seed


class Estimate(NamedTuple):
    """A geometric mean and the standard error of its logarithm, which one seed leaves NaN."""

    value: float
    error: float

    def __truediv__(self, other: Self) -> Self:
        return type(self)(self.value / other.value, float(np.hypot(self.error, other.error)))

    def __str__(self) -> str:
        return f"{self.value:.3g}" + ("" if np.isnan(self.error) else f" ± {self.error:.0%}")


class Block(NamedTuple):
    """The runs of one group of problems under one judge."""

    group: str
    judge: str
    problems: list[str]
    methods: dict[str, Runs]

    def select_complete(self, problems: Collection[str]) -> dict[str, Runs]:
        """The runs on these problems, of the methods that ran on all of them."""
        return {
            method: {problem: runs[problem] for problem in problems}
            for method, runs in self.methods.items()
            if runs.keys() >= set(problems)
        }


def group_runs(traces: Mapping[Key, Trace]) -> Iterator[Block]:
    """The runs by group and judge. A group whose runs an earlier one already shows is skipped."""
    for judge in sorted({key.judge for key in traces}):
        shown: set[str] = set()
        for group, problems in GROUPS.items():
            methods: dict[str, dict[str, list[Trace]]] = defaultdict(dict)
            for key, trace in traces.items():
                if key.judge == judge and key.problem in problems:
                    methods[key.method].setdefault(key.problem, []).append(trace)
            present = [p for p in problems if any(p in runs for runs in methods.values())]
            if not shown.issuperset(present):
                shown.update(present)
                yield Block(group, judge, present, dict(methods))


def find_checkpoint(trace: Trace, duels: float) -> int:
    """The last checkpoint within that many duels. A run that stopped early stays where it was."""
    return int(np.searchsorted(trace.duels, duels, side="right")) - 1


def estimate_regret(runs: Runs, duels: float = np.inf) -> Estimate:
    """The geometric mean over seeds, then over problems. The error is that due to the seeds."""
    means, variances = [], []
    for traces in runs.values():
        logs = np.log([max(t.regret[find_checkpoint(t, duels)], FLOOR) for t in traces])
        means.append(logs.mean())
        variances.append(logs.var(ddof=1) / len(logs) if len(logs) > 1 else np.nan)
    return Estimate(float(np.exp(np.mean(means))), float(np.sqrt(sum(variances)) / len(runs)))


def find_best_baseline(block: Block, problems: Collection[str]) -> tuple[str, Estimate] | None:
    """The baseline of lowest regret on these problems, if any ran on all of them."""
    baselines = [
        (m, estimate_regret(runs))
        for m, runs in block.select_complete(problems).items()
        if m in BASELINES
    ]
    return min(baselines, key=lambda baseline: baseline[1].value, default=None)


def compare_with_baselines(block: Block, method: str) -> list[str]:
    """Sentences that compare a method with the baselines."""
    ours = block.methods.get(method, {})
    alternatives = {
        p: baseline
        for p in block.problems
        if p in ours and (baseline := find_best_baseline(block, [p]))
    }
    if not alternatives:
        return []
    kept = [p for p, (_, estimate) in alternatives.items() if estimate.value >= NEAR_FLOOR]
    lines = []
    if kept:
        our_regret = estimate_regret({p: ours[p] for p in kept})
        lines.append(f"Compared on {len(kept)} of {len(block.problems)} problems")
        if overall := find_best_baseline(block, kept):
            lines.append(
                f"{method} / the better baseline ({overall[0]}): {our_regret / overall[1]}"
            )
        picked = estimate_regret({p: block.methods[alternatives[p][0]][p] for p in kept})
        lines.append(f"{method} / the better baseline on each problem: {our_regret / picked}")
    losses = [
        f"{problem} ({ratio} of {baseline}'s regret)"
        for problem, (baseline, estimate) in alternatives.items()
        if (ratio := estimate_regret({problem: ours[problem]}) / estimate).value > 1.001
    ]
    left_out = [problem for problem in alternatives if problem not in kept]
    return [
        *lines,
        f"Left out, with a baseline below {NEAR_FLOOR}: {', '.join(left_out) or 'none'}",
        f"{method} loses on: {', '.join(losses) or 'none'}",
    ]


def _summarize_runs(runs: Runs) -> dict[str, str | float]:
    traces = [trace for seeds in runs.values() for trace in seeds]
    statuses = Counter(trace.status for trace in traces)
    return {
        "CPU ms a duel": compute_mean_latency(traces)["CPU ms"],
        "runs": ", ".join(f"{count} {status}" for status, count in statuses.most_common()),
    }


def _compute_arithmetic_mean(runs: Runs) -> float:
    return float(np.mean([np.mean([t.regret[-1] for t in seeds]) for seeds in runs.values()]))


def format_table(block: Block, method: str = "default") -> str:
    """The block's final regrets in Markdown, and how ``method`` compares with the baselines."""
    cells: dict[str, dict[str, object]] = defaultdict(dict)
    for problem in block.problems:
        cells[problem] = {
            name: estimate_regret(runs) for name, runs in block.select_complete([problem]).items()
        }
    for name, runs in block.select_complete(block.problems).items():
        cells["geometric mean"][name] = estimate_regret(runs)
        cells["arithmetic mean"][name] = _compute_arithmetic_mean(runs)
    for name, runs in block.methods.items():
        for label, value in _summarize_runs(runs).items():
            cells[label][name] = value
    rows = [{"problem": label} | row for label, row in cells.items()]
    bullets = "".join(f"\n- {line}" for line in compare_with_baselines(block, method))
    return f"## {block.group}, {block.judge} judge\n\n{markdown(rows)}\n{bullets}\n"

"""The latency of a duel: ask and tell for one study, on one core."""

from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from benchmarks.regret.loop import Factory, Trace, compute_mean_latency, run
from benchmarks.regret.suite import limit_to_one_thread

PROBLEM, BASELINE = "hartmann6", "pairwise_gp"
WARM_UP_DUELS = 3


def measure_latencies(
    factories: Mapping[str, Factory], seeds: range, duels: int, judge: str
) -> list[dict[str, Any]]:
    """Each method's mean latency, after a short run that pays for imports and compilation.

    The methods alternate for each seed, so that a change of the machine's speed affects them all.
    """
    runs: dict[str, list[Trace]] = {method: [] for method in factories}
    with limit_to_one_thread():
        for factory in factories.values():
            run(factory, PROBLEM, judge, seed=0, duels=WARM_UP_DUELS)
        for seed in tqdm(seeds, unit="seed"):
            for method, factory in factories.items():
                trace = run(factory, PROBLEM, judge, seed, duels=duels, checkpoint_every=duels)
                runs[method].append(trace)
    rows: list[dict[str, Any]] = []
    for method, traces in runs.items():
        answered = sum(trace.duels[-1] for trace in traces)
        rows.append({"method": method, "duels": answered} | compute_mean_latency(traces))
        if versions := traces[0].versions:
            rows[-1]["own environment"] = ", ".join(map(" ".join, versions.items()))
    if baseline := next((row for row in rows if row["method"] == BASELINE), None):
        for row in rows:
            row[f"times faster than {BASELINE}"] = baseline["wall ms"] / row["wall ms"]
    return rows

"""Run the exact benchmarks: print the tables, write the results and redraw the figure."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.exact import baselines, decisions, polytopes, scaling, symbolic, volumes
from benchmarks.exact.problems import Problem, compute_volume
from benchmarks.record import RESULTS, report

FIGURE = Path(__file__).parents[2] / "docs" / "figures" / "exact-scaling.png"
COMPARISONS = {
    "volume": volumes.measure_posteriors,
    "degenerate": volumes.measure_degenerate,
    "powers": volumes.measure_powers,
    "mean": partial(symbolic.measure_integrals, is_marginal=False),
    "symbolic": partial(symbolic.measure_integrals, is_marginal=True),
}
TIMINGS = {"decisions": decisions.measure_queries, "noisy": scaling.measure_noisy}
TABLES = [*COMPARISONS, *TIMINGS, "scaling"]


def load_kernels() -> None:
    """Compile or load every Numba kernel, outside the timing."""
    compute_volume(*polytopes.build_cross_polytope(3))
    for attributes in ("decimal", "float"):
        Problem.generate(4, 3, attributes, seed=0).build_posterior(flip=0.1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, help="by default all")
    parser.add_argument(
        "--baselines", action="store_true", help="also time Normaliz, LattE, lrs and xaddpy"
    )
    arguments = parser.parse_args()
    load_kernels()
    for name in arguments.tables or TABLES:
        print(f"\n## {name}\n", flush=True)
        context: dict[str, Any] = {}
        if name in COMPARISONS:
            context["baselines"] = baselines.get_versions() if arguments.baselines else {}
            rows = COMPARISONS[name](arguments.baselines)
        elif name in TIMINGS:
            rows = TIMINGS[name]()
        else:
            context["runs"] = runs = list(scaling.measure_utilities())
            rows = scaling.summarize_runs(runs)
            scaling.plot_runs(runs, FIGURE)
        report(RESULTS / f"exact_{name}.json", list(rows), **context)


if __name__ == "__main__":
    main()

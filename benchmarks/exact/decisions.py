"""The queries of a multicriteria decision, and hulls, each at two sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.exact.problems import Problem
from benchmarks.exact.timing import time_call
from exact_polytope import Polytope, PreferencePosterior


def compute_ranks(item_count: int, dimension: int, max_rank: int | None) -> Any:
    items = np.random.default_rng(10).random((item_count, dimension)).round(2)
    posterior = PreferencePosterior(dimension, prior=Polytope.create_simplex(dimension))
    return posterior.compute_rank_probabilities(items, max_rank)


def query_posterior(dimension: int, query: Callable[[PreferencePosterior], Any]) -> Any:
    return query(Problem.generate(dimension, 10, "decimal", seed=10).build_posterior())


def compute_sparse_mean(dimension: int) -> Any:
    a, b = np.eye(2, dimension, dtype=int)
    return PreferencePosterior(dimension).update(a, b, "a").mean()


def compute_hull_volume(point_count: int, dimension: int) -> Any:
    points = np.random.default_rng(10).normal(size=(point_count, dimension)).round(3)
    return Polytope.from_vertices(points).volume()


def measure_queries() -> Iterator[dict[str, Any]]:
    """Each time includes building the posterior or the polytope."""
    tasks: list[tuple[str, str, Callable[[], Any]]] = []
    for n, d, rank in [(12, 8, 1), (100, 8, 1), (6, 4, None), (12, 8, None)]:
        name = "first-rank probabilities" if rank else "all rank probabilities"
        tasks.append((name, f"{n} items, {d} simplex weights", partial(compute_ranks, n, d, rank)))
    queries = {
        "a marginal density": lambda posterior: posterior.compute_marginal_density(0),
        "10,000 samples": lambda posterior: posterior.sample_weights(10_000, seed=0),
    }
    for name, query in queries.items():
        tasks += [
            (name, f"{d} weights, 10 duels", partial(query_posterior, d, query)) for d in (4, 7)
        ]
    tasks += [
        ("the mean after one duel on two weights", f"{d} weights", partial(compute_sparse_mean, d))
        for d in (16, 160)
    ]
    tasks += [
        (
            "a hull and its volume",
            f"{n:,} points, {d} dimensions",
            partial(compute_hull_volume, n, d),
        )
        for n, d in [(10_000, 3), (100, 6)]
    ]
    for name, size, call in tasks:
        yield {"query": name, "size": size, "ms": time_call(call, 0.3)[1]}

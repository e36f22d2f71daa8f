"""Integrals beside xaddpy, as it installs: without Gurobi, and so without pruning."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import sympy

from benchmarks.exact.problems import Problem, compute_volume_and_mean
from benchmarks.exact.timing import format_baseline, run_with_timeout, time_call
from exact_polytope import XADD

TIMEOUT = 30  # seconds
NUMERIC = [(2, 1), (2, 3), (2, 5), (2, 10), (3, 1), (3, 2), (4, 1), (4, 5)]
SYMBOLIC = [(2, 5), (2, 10), (2, 20), (3, 2), (3, 3), (4, 1)]
TEST_POINTS = [sympy.Rational(k, 7) for k in range(-6, 7)]


def integrate_with_xadd(
    A: Any, b: Any, integrands: Sequence[Any], symbols: Any, count: int
) -> list[XADD]:
    """Each integrand over the region, integrated in the first ``count`` symbols."""
    sides = [sympy.Add(*map(sympy.Mul, a, symbols)) for a in A]
    region = XADD(sympy.And(*map(sympy.Le, sides, b)))
    return [(region * integrand).integrate(*symbols[:count]) for integrand in integrands]


def integrate_with_xaddpy(
    A: Any, b: Any, integrands: Sequence[Any], symbols: Any, count: int
) -> tuple[Any, list[int]]:
    """The same integrals in xaddpy. The box is passed as bounds, which is faster there."""
    import symengine
    import xaddpy

    context, variables = xaddpy.XADD(), list(map(symengine.sympify, symbols))
    context.update_bounds(dict.fromkeys(variables, (-1, 1)))
    region = context.ONE
    for a, limit in list(zip(A, b, strict=True))[2 * len(symbols) :]:
        side = sum(value * variable for value, variable in zip(a, variables, strict=True))
        test = context.get_dec_node(side <= limit, symengine.S(0), symengine.S(1))
        region = context.apply(region, test, "prod")
    results = []
    for integrand in integrands:
        node = context.apply(region, context.get_leaf_node(symengine.sympify(integrand)), "prod")
        for variable in variables[:count]:
            node = context.compute_definite_integral(node, variable)
        results.append(node)
    return context, results


def time_xaddpy(*task: Any) -> tuple[list[float], float]:
    """xaddpy's results at the test points of the last symbol, and its time."""
    import symengine

    (context, nodes), elapsed = time_call(partial(integrate_with_xaddpy, *task), 0.3)
    last = symengine.sympify(task[3][-1])
    points = [{last: symengine.sympify(coordinate)} for coordinate in TEST_POINTS]
    return [float(context.evaluate(n, {}, p)) for n, p in product(nodes, points)], elapsed


def check_and_time_xaddpy(task: tuple[Any, ...], diagrams: list[XADD]) -> float | None:
    """xaddpy's time, with its answers checked, or None if it does not finish."""
    if (outcome := run_with_timeout(TIMEOUT, time_xaddpy, *task)) is None:
        return None
    values, elapsed = outcome
    # xaddpy rounds to floats.
    for value, (diagram, coordinate) in zip(values, product(diagrams, TEST_POINTS), strict=True):
        assert abs(value - diagram.evaluate({task[3][-1]: coordinate})) < 1e-6
    return elapsed


def measure_integrals(with_baselines: bool, is_marginal: bool) -> Iterator[dict[str, Any]]:
    """Volume and mean; or, if ``is_marginal``, the last weight's marginal density."""
    if with_baselines:
        # The first call imports xaddpy, outside the timing.
        integrate_with_xaddpy([[1], [-1]], [1, 1], [1], sympy.symbols("w:1"), 1)
    for dimension, duels in SYMBOLIC if is_marginal else NUMERIC:
        A, b = Problem.generate(dimension, duels, "decimal", seed=10).build_inequalities()
        symbols = sympy.symbols(f"w:{dimension}")
        task = A, b, [1] if is_marginal else [1, *symbols], symbols, dimension - is_marginal
        diagrams, elapsed = time_call(partial(integrate_with_xadd, *task))
        times = {"XADD": elapsed}
        if not is_marginal:
            (size, *mean), times["Polytope"] = time_call(partial(compute_volume_and_mean, A, b))
            assert [d.to_sympy() for d in diagrams] == [size, *(size * value for value in mean)]
        row: dict[str, Any] = {"attributes": dimension, "duels": duels}
        row |= {f"{name}, ms": time for name, time in times.items()}
        if with_baselines:
            baseline = check_and_time_xaddpy(task, diagrams)
            row["xaddpy, ms"] = format_baseline(baseline, TIMEOUT)
            row |= {
                f"speed-up, {name}": baseline and baseline / time for name, time in times.items()
            }
        yield row

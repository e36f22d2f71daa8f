"""Volumes of posteriors and of degenerate polytopes, and integrals of powers, beside baselines."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import sympy
from gmpy2 import mpq

from benchmarks.exact import baselines, polytopes
from benchmarks.exact.problems import Attributes, Problem, compute_volume
from benchmarks.exact.timing import format_baseline, time_call
from exact_polytope import Polytope

SIZES: list[tuple[Attributes, int, int]] = [
    ("decimal", 3, 20),
    ("decimal", 6, 10),
    ("decimal", 6, 50),
    ("decimal", 7, 30),
    ("decimal", 8, 10),
    ("decimal", 8, 50),
    ("float", 6, 20),
    ("binary", 4, 10),
    ("binary", 6, 10),
    ("binary", 6, 20),
    ("binary", 6, 50),
    ("binary", 7, 30),
    ("binary", 8, 10),
    ("binary", 8, 50),
]
SEEDS = (10, 11, 12)
DEGENERATE = {
    "cross-polytope 7": partial(polytopes.build_cross_polytope, 7),
    "cross-polytope 8": partial(polytopes.build_cross_polytope, 8),
    "cross-polytope 10": partial(polytopes.build_cross_polytope, 10),
    "24-cell": partial(polytopes.build_root_polytope, 4),
    "24-cell's analogue": partial(polytopes.build_root_polytope, 7),
    "Birkhoff 4": partial(polytopes.build_birkhoff_polytope, 4),
    "Birkhoff 5": partial(polytopes.build_birkhoff_polytope, 5),
    "hypersimplex (10, 5)": partial(polytopes.build_hypersimplex, 10, 5),
    "metric 5": partial(polytopes.build_metric_polytope, 5),
    "hull of 30 points in {0, 1}": partial(polytopes.build_random_hull, 7, 30, 1),
    "hull of 30 points in {0, ..., 9}": partial(polytopes.build_random_hull, 5, 30, 9),
}
EXPONENTS = (5, 10, 50)
TIMEOUT = 1.5  # seconds, for one run of LattE or lrs


def measure_posteriors(with_baselines: bool) -> Iterator[dict[str, Any]]:
    """One row for each size: geometric means over the seeds."""
    for attributes, dimension, duels in SIZES:
        polytope_times, update_times, baseline_results = [], [], []
        for seed in SEEDS:
            problem = Problem.generate(dimension, duels, attributes, seed)
            inequalities = problem.build_inequalities()
            volume, elapsed = time_call(partial(compute_volume, *inequalities))
            polytope_times.append(elapsed)
            evidence, elapsed = time_call(lambda p=problem: p.build_posterior().evidence())
            update_times.append(elapsed)
            assert evidence * 2**dimension == volume
            if with_baselines:
                baseline_results.append(baselines.time_normaliz(inequalities, _to_mpq(volume)))
        times = {
            "Polytope": geometric_mean(polytope_times),
            "updates": geometric_mean(update_times),
        }
        row: dict[str, Any] = {"attributes": f"{dimension} {attributes}", "duels": duels}
        row |= {f"{name}, ms": time for name, time in times.items()}
        if with_baselines:
            normaliz_times, algorithms = zip(*baseline_results, strict=True)
            normaliz = geometric_mean(normaliz_times)
            row |= {"Normaliz, ms": normaliz, "its algorithm": ", ".join(sorted(set(algorithms)))}
            row |= {f"speed-up, {name}": normaliz / time for name, time in times.items()}
        yield row


def measure_degenerate(with_baselines: bool) -> Iterator[dict[str, Any]]:
    """One row for each polytope, whose constraints are shuffled."""
    for name, build in DEGENERATE.items():
        A, b = inequalities = polytopes.shuffle_rows(*build())
        volume, elapsed = time_call(partial(compute_volume, A, b), 0.3)
        row: dict[str, Any] = {"polytope": name, "dimension": len(A[0]), "facets": len(A)}
        row |= {"vertices": len(Polytope(A, b).vertices()), "Polytope, ms": elapsed}
        if with_baselines:
            times = {
                "Normaliz": baselines.time_normaliz(inequalities, _to_mpq(volume))[0],
                "lrs": baselines.time_lrs(inequalities, _to_mpq(volume), TIMEOUT),
                "LattE": baselines.time_latte(inequalities, _to_mpq(volume), TIMEOUT),
            }
            row |= {f"{key}, ms": format_baseline(time, TIMEOUT) for key, time in times.items()}
            row["speed-up"] = min(filter(None, times.values())) / elapsed
        yield row


def measure_powers(with_baselines: bool) -> Iterator[dict[str, Any]]:
    """``(x_1 + 2 x_2 + ... + 6 x_6)^m`` over 10 duels: geometric means over the seeds."""
    symbols, coefficients = sympy.symbols("x:6"), range(1, 7)
    form = sympy.Add(*map(sympy.Mul, coefficients, symbols))

    def integrate_power(inequalities: polytopes.Inequalities, exponent: int) -> sympy.Expr:
        return Polytope(*inequalities).integrate(form**exponent, symbols)

    for exponent in EXPONENTS:
        times, latte_times = [], []
        for seed in SEEDS:
            inequalities = Problem.generate(6, 10, "decimal", seed).build_inequalities()
            integral, elapsed = time_call(partial(integrate_power, inequalities, exponent))
            times.append(elapsed)
            if with_baselines:
                power = exponent, coefficients
                latte_times.append(
                    baselines.time_latte(inequalities, _to_mpq(integral), TIMEOUT, power)
                )
        row: dict[str, Any] = {"exponent": exponent, "Polytope, ms": geometric_mean(times)}
        if with_baselines:
            latte = geometric_mean(latte_times)
            row |= {"LattE, ms": latte, "speed-up": latte / geometric_mean(times)}
        yield row


def _to_mpq(value: sympy.Rational) -> mpq:
    return mpq(value.p, value.q)

"""``log_partition`` beside its baselines, on one core: ``python -m benchmarks.partition``."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from botorch.utils.probability import MVNXPB
from scipy.stats import multivariate_normal
from threadpoolctl import threadpool_limits

from benchmarks.numpy_tilting import NumpyTilting
from benchmarks.record import RESULTS, median_seconds, report
from benchmarks.regions import Region, create_equicorrelated, create_ordering
from hbtorch import TruncatedMultivariateNormal

MAX_ERROR, TOLERANCE = 0.005, 0.002
MAX_SCIPY_SECONDS = 1.5


def measure_estimate(estimate: Callable[[], float], expected: float) -> tuple[float, float]:
    """Return the median milliseconds of ``estimate``, and its root mean square error."""
    errors: list[float] = []
    seconds = median_seconds(lambda: errors.append(estimate() - expected), 0.3)
    return 1000 * seconds, float(np.sqrt(np.mean(np.square(errors))))


def measure_scipy(region: Region, expected: float) -> tuple[float, float]:
    """Quadruple SciPy's points until its error is within ``TOLERANCE``, or time runs out."""
    covariance, lower, upper = (tensor.numpy() for tensor in region.project())
    point_count, rng, start = 500, np.random.default_rng(0), time.perf_counter()

    def estimate() -> float:
        options = {"maxpts": point_count, "abseps": 0, "lower_limit": lower, "rng": rng}
        probability = multivariate_normal.cdf(upper, cov=covariance, **options)
        return math.log(probability) if probability > 0 else -math.inf

    while True:
        milliseconds, error = measure_estimate(estimate, expected)
        if error <= TOLERANCE or time.perf_counter() - start > MAX_SCIPY_SECONDS:
            return milliseconds, error
        point_count *= 4


def measure_region(region: Region, expected: float) -> dict[str, Any]:
    covariance, lower, upper = region.project()
    seeds = iter(range(10**6))

    def estimate_ours() -> float:
        distribution = TruncatedMultivariateNormal(region.mean, *region, tolerance=TOLERANCE)
        return float(distribution.log_partition)

    def estimate_tilting() -> float:
        tilting = NumpyTilting(covariance.numpy(), lower.numpy(), upper.numpy(), next(seeds))
        return tilting.estimate_log_probability(TOLERANCE)

    def estimate_botorch() -> float:
        return float(MVNXPB(covariance, torch.stack([lower, upper], -1)).solve())

    ours = measure_estimate(estimate_ours, expected)
    baselines = {
        "tilting": measure_estimate(estimate_tilting, expected),
        "SciPy": measure_scipy(region, expected),
        "MVNXPB": measure_estimate(estimate_botorch, expected),
    }
    row: dict[str, Any] = {}
    for name, (milliseconds, error) in {"ours": ours, **baselines}.items():
        row |= {
            f"{name} ms": milliseconds,
            f"{name} error": error if math.isfinite(error) else None,
        }
    accurate = [milliseconds for milliseconds, error in baselines.values() if error < MAX_ERROR]
    return row | {"ratio": min(accurate) / ours[0] if accurate else None}


def measure_regions() -> Iterator[dict[str, Any]]:
    for size in (10, 50, 200, 500):
        orthant = Region(create_equicorrelated(size), 0)
        yield {"region": f"orthant of {size}", **measure_region(orthant, -math.log(size + 1))}
    for size in (10, 50, 200, 500):
        expected = -math.lgamma(size + 1)
        yield {"region": f"ordering of {size}", **measure_region(create_ordering(size), expected)}


def main() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        TruncatedMultivariateNormal(
            torch.zeros(2), torch.eye(2), 0
        ).log_partition.item()  # Compiles.
        report(RESULTS / "partition.json", list(measure_regions()), tolerance=TOLERANCE)


if __name__ == "__main__":
    main()

"""The sampler beside its baselines, on one core: ``python -m benchmarks.sampler [part ...]``."""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from arviz_stats.base import array_stats
from botorch.utils.probability import LinearEllipticalSliceSampler, TruncatedMultivariateNormal
from numba import njit
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks import regions
from benchmarks.duels import fresh_covariance, recorded_covariances
from benchmarks.numpy_tilting import NumpyTilting
from benchmarks.record import RESULTS, median_seconds, report
from benchmarks.regions import Region
from hbtorch import sample_truncated_mvn
from hbtorch.distributions import sampling
from hbtorch.distributions.mcmc import numba_kernel
from hbtorch.distributions.mcmc.numba_random import draw_truncated_normal

MAX_SCORED_DRAWS = 8000


def measure_effective_rate(draw: Callable[[int], Tensor], seconds: float) -> tuple[float, bool]:
    """The lowest bulk ESS per second of ``draw(n)``, ``chains x n x d``, and whether it mixed.

    ``n`` grows until one call takes about ``seconds``. Only that call counts.
    """
    count, elapsed = 8, 0.0
    draw(count)
    while elapsed < seconds / 2:
        count = int(count * (seconds / elapsed if elapsed > seconds / 30 else 4))
        start = time.perf_counter()
        draws = draw(count)
        elapsed = time.perf_counter() - start
    # Scoring all of a fast sampler's draws would take minutes, so score the first few thousand.
    scored = draws[:, :MAX_SCORED_DRAWS].permute(2, 0, 1).numpy()
    if (ess := array_stats.ess(scored).min()) > 400:
        return float(ess * draws.shape[1] / scored.shape[2] / elapsed), True
    thinned = draws[:, :: max(draws.shape[1] // MAX_SCORED_DRAWS, 1)].permute(2, 0, 1).numpy()
    ess = array_stats.ess(thinned).min()
    return float(ess / elapsed), bool(ess > 20 * len(draws))


@njit(fastmath=True, error_model="numpy")
def run_gibbs(precision: np.ndarray, state: np.ndarray, sweeps: int, thin: int) -> np.ndarray:
    """The paper's sampler on the positive orthant: a SIMD dot product and a draw a coordinate."""
    counter, draws = np.ones(1, np.uint64), np.empty((sweeps // thin, len(state)))
    stds = np.diag(precision) ** -0.5
    for sweep in range(len(draws) * thin):
        for j in range(len(state)):
            gradient = 0.0
            for i in range(len(state)):
                gradient += precision[j, i] * state[i]
            mean = state[j] - gradient * stds[j] ** 2
            state[j] = mean + stds[j] * draw_truncated_normal(counter, -mean / stds[j], 1e18)
        draws[sweep // thin] = state
    return draws


def create_slice_sampler(
    A: Tensor, b: Tensor, start: Tensor, chains: int, **gaussian: Tensor
) -> Callable[[int], Tensor]:
    """BoTorch's sampler for ``A x <= b``. It is given an exact draw to start from, for free."""
    sampler = LinearEllipticalSliceSampler(
        (A, b[:, None]), interior_point=start[:, None], num_chains=chains, **gaussian
    )
    return lambda n: sampler.draw(n).view(n, chains, -1).transpose(0, 1)


def measure_duel_sets(baseline_seconds: float) -> Iterator[dict[str, Any]]:
    fresh = {"fresh levy8-80": (80, 1, "levy8"), "fresh ackley4-400": (400, 2, "ackley4")}
    problems = recorded_covariances() | {
        name: fresh_covariance(*settings) for name, settings in fresh.items()
    }
    for name, covariance in problems.items():
        yield {"set": name, **_measure_duel_set(covariance, baseline_seconds)}


def _measure_duel_set(covariance: Tensor, baseline_seconds: float) -> dict[str, Any]:
    zero, precision = 0 * covariance[0], covariance.inverse().contiguous().numpy()

    def draw_ours(n: int) -> Tensor:
        return sample_truncated_mvn(zero, covariance, 0, num_samples=n, num_chains=1)[None]

    def draw_gibbs(n: int) -> Tensor:
        draws = run_gibbs(precision, start.numpy().copy(), n, max(n // MAX_SCORED_DRAWS, 1))
        return torch.from_numpy(draws)[None]

    start = draw_ours(1)[0, 0]
    rate = measure_effective_rate(draw_ours, 1.5)[0]
    gibbs_rate = measure_effective_rate(draw_gibbs, 3)[0]
    baseline = create_slice_sampler(
        -torch.eye(len(zero)).double(), zero, start, 1, covariance_matrix=covariance
    )
    baseline_rate, mixed = measure_effective_rate(baseline, baseline_seconds)
    return {
        "ours": rate,
        "compiled Gibbs": gibbs_rate,
        "ours / Gibbs": rate / gibbs_rate,
        "LinESS": baseline_rate,
        "LinESS mixed": mixed,
        "ours / LinESS": rate / baseline_rate,
    }


def measure_polytopes(baseline_seconds: float) -> Iterator[dict[str, Any]]:
    for row_count, dim in ((10, 5), (100, 20), (1000, 10), (1000, 100)):
        yield {
            "constraints": row_count,
            "dimension": dim,
            **_measure_polytope(row_count, dim, baseline_seconds / 20),
        }


def _measure_polytope(row_count: int, dim: int, seconds: float) -> dict[str, Any]:
    """Random constraints at random distances from a random point."""
    A = torch.nn.functional.normalize(torch.randn(row_count, dim).double())
    b = A @ torch.randn(dim).double() + 0.2 + 2 * torch.rand(row_count)
    identity = torch.eye(dim).double()

    def draw_ours(n: int) -> Tensor:
        draws = sample_truncated_mvn(0 * A[0], identity, upper=b, A=A, num_samples=n, num_chains=1)
        return draws[None]

    rate, baselines = measure_effective_rate(draw_ours, 1)[0], {}
    for chains in (1, 16, 256):
        baselines[chains] = measure_effective_rate(
            create_slice_sampler(A, b, draw_ours(1)[0, 0], chains), seconds
        )
    best = max(baselines, key=baselines.__getitem__)
    baseline_rate, mixed = baselines[best]
    return {
        "ours": rate,
        "LinESS": baseline_rate,
        "its chains": best,
        "mixed": mixed,
        "ratio": rate / baseline_rate,
    }


def measure_batches(_: float) -> Iterator[dict[str, Any]]:
    for dim, draws in ((5, 1), (5, 100), (20, 1)):
        yield {"dimension": dim, "draws": draws, **_measure_batch(dim, draws)}


def _measure_batch(dim: int, draws: int) -> dict[str, Any]:
    root = torch.randn(1000, dim, 2 * dim).double()
    mean = torch.randn(1000, dim).double() / 2
    covariance, kernel, kernel_seconds = root @ root.mT / (2 * dim), numba_kernel._run_chains, []

    def run_timed(*arguments: Any) -> None:
        start = time.perf_counter()
        kernel(*arguments)
        kernel_seconds.append(time.perf_counter() - start)

    def draw_botorch() -> Tensor:
        bounds = torch.tensor([0, 50]).double().expand(1000, dim, 2)
        distribution = TruncatedMultivariateNormal(mean, covariance, bounds=bounds)
        return distribution.rsample(torch.Size([draws]))

    sample_truncated_mvn(mean, covariance, 0)
    with mock.patch.object(numba_kernel, "_run_chains", run_timed):
        start = time.perf_counter()
        for _ in range(5):
            sample_truncated_mvn(mean, covariance, 0, num_samples=draws)
        total = time.perf_counter() - start
    return {
        "call ms": 200 * total,
        "call / kernel": total / sum(kernel_seconds),
        "BoTorch ms": 1000 * median_seconds(draw_botorch),
    }


def create_regions() -> dict[str, Region]:
    negative = torch.linalg.inv(regions.create_equicorrelated(100))
    return {
        "Σ⁻¹ = (I + 11ᵀ)/2 on [0.5, 1]¹⁰⁰": Region(negative, 0.5, 1),
        "the same on the orthant": Region(negative, 0),
        "correlation 0.5 on [0, 0.1]¹⁰⁰": Region(regions.create_equicorrelated(100), 0, 0.1),
        "an ordering of 100": regions.create_ordering(100),
        "an ordering of 300": regions.create_ordering(300),
        "AR(0.99) on [0, 1]¹⁰⁰": Region(regions.create_autoregressive(100, 0.99), 0, 1),
        "branin-50": Region(recorded_covariances()["branin-50"], 0),
        "Wishart on [1, ∞)³⁰": Region(regions.create_wishart(30, 1), 1),
        "Wishart on [0, 0.5]²⁰⁰": Region(regions.create_wishart(200, 2), 0, 0.5),
        "AR(-0.6) on [2, 4]⁸": Region(regions.create_autoregressive(8, -0.6), 2, 4),
    }


def draw_default(region: Region, count: int) -> Tensor:
    return sample_truncated_mvn(
        region.mean, *region[:3], A=region.A, num_samples=count, num_chains=1
    )[None]


def draw_plain_hmc(region: Region, count: int) -> Tensor:
    """HMC with paths of duration π/2, and Gibbs sweeps where they are needed."""
    options = {"A": region.A, "num_samples": count, "num_chains": 1, "method": "hmc"}
    with mock.patch.object(sampling, "MIN_STEPS_TO_SHORTEN", math.inf):
        return sample_truncated_mvn(region.mean, *region[:3], **options)[None]


def draw_numpy_tilting(region: Region, count: int) -> Tensor:
    """The baseline draws only ``A x``, which is less work than ``x``."""
    tilting = NumpyTilting(*(tensor.numpy() for tensor in region.project()))
    return torch.from_numpy(tilting.sample(count))[None]


def measure_regions(_: float) -> Iterator[dict[str, Any]]:
    for name, region in create_regions().items():
        rate, hmc_rate, tilting_rate = (
            measure_effective_rate(partial(draw, region), 2)[0]
            for draw in (draw_default, draw_plain_hmc, draw_numpy_tilting)
        )
        yield {
            "region": name,
            "default": rate,
            "plain HMC": hmc_rate,
            "NumPy tilting": tilting_rate,
            "ratio": rate / max(hmc_rate, tilting_rate),
        }


def measure_narrow_polytopes(_: float) -> Iterator[dict[str, Any]]:
    for size, hmc_count in ((20, 1000), (200, 200)):
        region, row = regions.create_polytope(size), {}
        for name, draw, count in (
            ("default", draw_default, 5000),
            ("plain HMC", draw_plain_hmc, hmc_count),
        ):
            start = time.perf_counter()
            draws = draw(region, count)
            seconds = time.perf_counter() - start
            ess = float(array_stats.ess(draws.permute(2, 0, 1).numpy()).min())
            row |= {f"{name} draws/s": count / seconds, f"{name} ESS/s": ess / seconds}
        yield {"dimension": size, **row, "ESS ratio": row["default ESS/s"] / row["plain HMC ESS/s"]}


PARTS = {
    "regions": measure_regions,
    "narrow_polytopes": measure_narrow_polytopes,
    "duels": measure_duel_sets,
    "polytopes": measure_polytopes,
    "batch": measure_batches,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--baseline-seconds", type=float, default=60)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for method in ("hmc", "tilting"):  # Compiles the kernels.
            sample_truncated_mvn(torch.zeros(2), torch.eye(2), 0, method=method)
        for part in options.parts or PARTS:
            torch.manual_seed(0)
            rows = list(PARTS[part](options.baseline_seconds))
            report(
                RESULTS / f"sampler_{part}.json", rows, baseline_seconds=options.baseline_seconds
            )


if __name__ == "__main__":
    main()

"""Tilted draws and batches of normalisers on CUDA and on all CPU cores, in under a minute.

``python -m benchmarks.gpu_distribution --output-directory DIRECTORY`` needs no extra package.
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.record import RESULTS, report
from benchmarks.regions import Region, create_equicorrelated, create_ordering
from hbtorch import TruncatedMultivariateNormal, sample_truncated_mvn

Workload = Callable[[int, str], Tensor]  # From a count and a device to `count` statistics.
THREADED_FRACTION = 1 / 16  # One process on all threads is slower, so it gets less of the work.


def draw_first_coordinate(region: Region, count: int, device: str) -> Tensor:
    A = None if region.A is None else region.A.to(device)
    parameters = region.mean.to(device), region.covariance.to(device), region.lower, region.upper
    return sample_truncated_mvn(*parameters, A=A, num_samples=count)[:, 0]


def compute_normalizers(size: int, count: int, device: str) -> Tensor:
    """Of ``count`` different orthant problems, as in a multivariate probit model."""
    generator = torch.Generator(device).manual_seed(0)
    noise = torch.randn(count, size, 2 * size + 1, generator=generator, device=device).double()
    mean, root = noise[..., 0] / 2, noise[..., 1:]
    return TruncatedMultivariateNormal(mean, root @ root.mT / (2 * size), 0).log_partition


def create_workloads() -> dict[str, tuple[Workload, int]]:
    box = Region(create_equicorrelated(100), 0, 0.1)
    return {
        "draws in [0, 0.1]¹⁰⁰": (partial(draw_first_coordinate, box), 4_000_000),
        "draws of an ordering of 100": (
            partial(draw_first_coordinate, create_ordering(100)),
            2_000_000,
        ),
        "normalisers in 5 dimensions": (partial(compute_normalizers, 5), 10_000),
        "normalisers in 10 dimensions": (partial(compute_normalizers, 10), 10_000),
    }


def measure_rate(workload: Workload, count: int, device: str) -> tuple[float, float, float]:
    """Return the count per second of one whole call, and the mean and variance of its results."""
    start = time.perf_counter()
    variance, mean = map(float, torch.var_mean(workload(count, device)))  # Waits for the GPU.
    return count / (time.perf_counter() - start), mean, variance


def run_worker(name: str, count: int) -> None:
    create_workloads()[name][0](count, "cpu")


def main(arguments: Sequence[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=RESULTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    parser.add_argument("--cpu-only", action="store_true")
    options = parser.parse_args(arguments)
    if not (options.cpu_only or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. Pass --cpu-only to time the CPU alone.")
    core_count, workloads = torch.get_num_threads(), create_workloads()
    rows = [
        {"workload": name, "count": int(options.scale * n)} for name, (_, n) in workloads.items()
    ]

    # The workers are forked after compilation, and before any thread pool or CUDA context exists.
    torch.set_num_threads(1)
    for method in ("hmc", "tilting"):
        sample_truncated_mvn(torch.zeros(2), torch.eye(2), 0, method=method)
    with multiprocessing.get_context("fork").Pool(core_count) as pool:
        for row in rows:
            share = math.ceil(row["count"] / core_count)
            start = time.perf_counter()
            pool.starmap(run_worker, [(row["workload"], share)] * core_count, chunksize=1)
            row["CPU processes /s"] = share * core_count / (time.perf_counter() - start)
    torch.set_num_threads(core_count)

    for row in rows:
        workload, count = workloads[row["workload"]][0], row["count"]
        cpu_count = max(int(THREADED_FRACTION * count), 2)
        row["CPU threads /s"], cpu_mean, variance = measure_rate(workload, cpu_count, "cpu")
        if options.cpu_only:
            continue
        workload(count, "cuda")  # Compiles the kernels, and fills the allocator's cache.
        row["GPU /s"], mean, _ = measure_rate(workload, count, "cuda")
        row["ratio"] = row["GPU /s"] / max(row["CPU processes /s"], row["CPU threads /s"])
        error = math.sqrt(variance * (1 / count + 1 / cpu_count))
        row["standard errors from the CPU's mean"] = abs(mean - cpu_mean) / error
    card = None if options.cpu_only else torch.cuda.get_device_name()
    report(options.output_directory / "gpu_distribution.json", rows, card=card, cores=core_count)
    return rows


if __name__ == "__main__":
    main()

"""Checks the draws on CUDA, then times HMC there and on all CPU cores.

``python -m benchmarks.gpu`` takes a few minutes and needs only what hbtorch needs.
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.duels import fresh_covariance
from benchmarks.record import RESULTS, report
from hbtorch import sample_truncated_mvn

MAX_VALUES = 2**29
MIN_DRAWS_PER_CHAIN, MAX_DRAWS_PER_CHAIN = 32, 4096
MAX_OVERRUN = 10  # Time is forecast in proportion to the chains, which overstates it on a GPU.


def check_draws(device: str, dtype: torch.dtype) -> float:
    """The largest error of the sampler's means in standard errors, against rejection sampling."""
    covariance, max_score = fresh_covariance(6), 0.0
    proposals = torch.randn(400_000, 6).double() @ torch.linalg.cholesky(covariance).T
    for lower, upper in ((0, math.inf), (-0.3, 1.5)):
        reference = proposals[((proposals >= lower) & (proposals <= upper)).all(1)]
        converted = covariance.to(device, dtype)
        draws = sample_truncated_mvn(
            0 * converted[0],
            converted,
            lower,
            upper,
            num_samples=4096,
            num_chains=4096,
            method="hmc",
        )
        if not ((draws >= lower) & (draws <= upper)).all():
            raise AssertionError(f"A draw on {device} in {dtype} is outside its bounds.")
        error = (reference.var(0) * (1 / len(reference) + 1 / len(draws))).sqrt()
        max_score = max(
            max_score, float(((draws.mean(0).cpu() - reference.mean(0)) / error).abs().max())
        )
    if max_score > 5:
        raise AssertionError(
            f"The draws on {device} in {dtype} are {max_score:.1f} standard errors off."
        )
    return max_score


def estimate_effective_size(draws: Tensor) -> float:
    """Of ``chains x n x m`` draws, from the highest lag-one autocorrelation in 1,000 chains."""
    sample = draws[:1000]
    jumps = sample.diff(dim=1).square().mean((0, 1))
    correlation = max(float((1 - jumps / (2 * sample.var((0, 1)))).max()), 0)
    return draws.shape[0] * draws.shape[1] * (1 - correlation) / (1 + correlation)


def time_call(covariance: Tensor, count: int, chains: int | None) -> tuple[Tensor, float]:
    """The draws and the seconds of a whole call, set-up and warm-up included."""
    start = time.perf_counter()
    draws = sample_truncated_mvn(
        0 * covariance[0], covariance, 0, num_samples=count, num_chains=chains, method="hmc"
    )
    draws[-1, -1].item()  # Waits for the GPU.
    return draws, time.perf_counter() - start


def time_cells(
    covariance: Tensor, chain_counts: Sequence[int], cell_seconds: float, deadline: float
) -> Iterator[dict[str, Any]]:
    """For each count of chains, a short call, and then one that takes about ``cell_seconds``."""
    seconds_per_chain = 0.0  # Of the last short call.
    if time.monotonic() < deadline:
        time_call(covariance, 1, 1)  # Compiles the kernel.
    for chains in chain_counts:
        max_length = min(MAX_VALUES // (chains * len(covariance)), MAX_DRAWS_PER_CHAIN)
        if time.monotonic() >= deadline:
            yield {"chains": chains, "skipped": "out of time"}
        elif max_length < MIN_DRAWS_PER_CHAIN:
            yield {"chains": chains, "skipped": "too many numbers"}
        elif seconds_per_chain * chains > MAX_OVERRUN * cell_seconds:
            yield {"chains": chains, "skipped": "over the cell's budget"}
        else:
            draws, seconds = time_call(covariance, chains * MIN_DRAWS_PER_CHAIN, chains)
            seconds_per_chain = seconds / chains
            length = min(int(MIN_DRAWS_PER_CHAIN * cell_seconds / seconds), max_length)
            if length > MIN_DRAWS_PER_CHAIN:
                draws, seconds = time_call(covariance, chains * length, chains)
            yield {
                "chains": chains,
                "draws a chain": len(draws) // chains,
                "seconds": seconds,
                "ESS/s": estimate_effective_size(draws.view(chains, -1, len(covariance))) / seconds,
            }


def time_default_calls(
    covariance: Tensor, cell_seconds: float, deadline: float
) -> Iterator[dict[str, Any]]:
    """Ever more draws with the default chains, until a call takes a fifth of ``cell_seconds``."""
    count, seconds = 1, 0.0
    while seconds < cell_seconds / 5 and time.monotonic() < deadline:
        seconds = statistics.median(time_call(covariance, count, None)[1] for _ in range(3))
        yield {"draws": count, "seconds": seconds}
        count *= 10
        if count * len(covariance) > MAX_VALUES:
            break


def main(arguments: Sequence[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duels", type=int, nargs="+", default=[50, 100, 300, 1000, 4000])
    parser.add_argument(
        "--chains", type=int, nargs="+", default=[1, 16, 128, 1024, 10_000, 100_000]
    )
    parser.add_argument("--cell-seconds", type=float, default=1)
    parser.add_argument("--total-seconds", type=float, default=420)
    parser.add_argument("--cpu-only", action="store_true")
    parser.add_argument("--output", type=Path, help="by default, under benchmarks/results")
    options = parser.parse_args(arguments)
    if not (options.cpu_only or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. Pass --cpu-only to time the CPU alone.")
    deadline = time.monotonic() + options.total_seconds
    torch.manual_seed(0)
    kernels = [("cpu", "float64")]
    if not options.cpu_only:
        kernels += [("cuda", "float64"), ("cuda", "float32")]
    checks = {
        f"{device} {dtype}": check_draws(device, getattr(torch, dtype)) for device, dtype in kernels
    }
    rows, calls = [], []
    for duels in options.duels:
        covariance = fresh_covariance(duels)
        for device, dtype in kernels:
            converted = covariance.to(device, getattr(torch, dtype))
            label = {"duels": duels, "device": device, "dtype": dtype}
            limits = options.cell_seconds, deadline
            rows += [label | cell for cell in time_cells(converted, options.chains, *limits)]
            calls += [label | cell for cell in time_default_calls(converted, *limits)]
    device_name = None if options.cpu_only else torch.cuda.get_device_name()
    path = options.output or RESULTS / ("all_cores.json" if options.cpu_only else "gpu.json")
    threads = torch.get_num_threads()
    report(
        path,
        rows,
        card=device_name,
        threads=threads,
        standard_errors_off=checks,
        default_calls=calls,
    )
    return rows


if __name__ == "__main__":
    main()

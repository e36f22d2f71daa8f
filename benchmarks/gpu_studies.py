"""Times batched studies and large models on a GPU, beside all CPU cores.

``python -m benchmarks.gpu_studies`` takes about four minutes and needs only what hbtorch needs.
With ``--checkout``, the model of 2,500 duels is also timed in another checkout.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from botorch import fit_gpytorch_mll

import hbtorch
from benchmarks.record import RESULTS, report
from hbtorch.problems import PROBLEMS, Judge

INITIAL_DUELS, DUELS, NOISE = 18, 60, 0.3
POLICIES: dict[str, dict[str, Any]] = {"default": {}, "hb_ei": {"hallucinate_winner": True}}
CUBE = torch.tensor([[0.0] * 6, [1.0] * 6], dtype=torch.float64)


def measure_seconds(function: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    function()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def time_batch(
    policy: str, size: int, device: str, duels: int = DUELS, seed: int = 0
) -> tuple[float, float]:
    """The seconds for the asked duels of ``size`` Hartmann-6 studies, and the mean log regret."""
    problem = PROBLEMS["hartmann6"]()
    judge = Judge(problem.evaluate, NOISE, seed=seed)
    batch = hbtorch.BatchDuelOptimizer(CUBE, size, device=device, seed=seed, **POLICIES[policy])
    initial = torch.rand(INITIAL_DUELS, size, 2, 6, generator=torch.Generator().manual_seed(seed))
    for pairs in initial.to(device, torch.float64):
        batch.tell(*judge.answer_duels(pairs))
    seconds = measure_seconds(
        lambda: [batch.tell(*judge.answer_duels(batch.ask())) for _ in range(duels)], device
    )
    return seconds, float(problem.compute_regret(batch.best()).clamp_min(1e-4).log().mean())


def time_single_studies(policy: str, count: int, duels: int = DUELS) -> float:
    """The seconds of ``ask`` and ``tell`` for ``count`` such studies, one by one on the CPU."""
    judge, seconds = Judge(PROBLEMS["hartmann6"]().evaluate, NOISE, seed=0), 0.0
    for seed in range(count):
        study = hbtorch.DuelOptimizer(CUBE, seed=seed, **POLICIES[policy])
        for index in range(INITIAL_DUELS + duels):
            start = time.perf_counter()
            pair = torch.rand(2, 6).double() if index < INITIAL_DUELS else torch.stack(study.ask())
            seconds += time.perf_counter() - start
            (winner,), (loser,) = judge.answer_duels(pair[None])
            seconds += measure_seconds(lambda: study.tell(winner, loser), "cpu")  # noqa: B023
    return seconds


def _warm_up_worker() -> None:
    torch.set_num_threads(1)
    for policy in POLICIES:
        time_batch(policy, 2, "cpu", duels=5)


def measure_one_core(size: int, duels: int) -> list[dict[str, Any]]:
    """A batch beside single studies."""
    threads, rows = torch.get_num_threads(), []
    _warm_up_worker()
    for policy in POLICIES:
        time_single_studies(policy, 1, 5)
        count = max(size // 16, 1)
        single = count * duels / time_single_studies(policy, count, duels)
        batched = size * duels / time_batch(policy, size, "cpu", duels)[0]
        rows.append(
            {
                "policy": policy,
                "studies": size,
                "one by one": single,
                "batched": batched,
                "ratio": batched / single,
            }
        )
    torch.set_num_threads(threads)
    return rows


def measure_all_cores(sizes: Sequence[int], duels: int) -> list[dict[str, Any]]:
    """One process with its own batch on each core, which beats one batch on many threads."""
    count, rows = len(os.sched_getaffinity(0)), []
    with multiprocessing.get_context("spawn").Pool(count, _warm_up_worker) as pool:
        pool.map(time.sleep, [2] * count, chunksize=1)
        for policy in POLICIES:
            for size in sizes:
                jobs = [(policy, size, "cpu", duels, seed) for seed in range(count)]
                seconds, logs = torch.tensor(pool.starmap(time_batch, jobs, chunksize=1)).T
                rate = float((size * duels / seconds).sum())
                regret = float(logs.mean().exp())
                rows.append(
                    {
                        "policy": policy,
                        "device": f"{count} cores",
                        "studies": count * size,
                        "duels/s": rate,
                        "regret": regret,
                    }
                )
    return rows


def measure_gpu(sizes: Sequence[int], duels: int) -> list[dict[str, Any]]:
    rows = []
    for policy in POLICIES:
        time_batch(policy, 64, "cuda", duels)  # Compiles the kernels for each size of problem.
        for size in sizes:
            seconds, log_regret = time_batch(policy, size, "cuda", duels)
            regret = float(torch.tensor(log_regret).exp())
            rows.append(
                {
                    "policy": policy,
                    "device": "cuda",
                    "studies": size,
                    "duels/s": size * duels / seconds,
                    "regret": regret,
                }
            )
    return rows


def time_large_model(count: int, device: str) -> dict[str, Any]:
    """Fit, draw and predict with ``count`` duels on distinct points, after a small warm-up."""
    problem = PROBLEMS["hartmann6"]()

    def run(count: int) -> float:
        torch.manual_seed(0)
        X, test = torch.rand(2 * count, 6).double(), torch.rand(1000, 6).double()
        noisy = torch.from_numpy(problem.utility(X)).view(count, 2) + NOISE * torch.randn(count, 2)
        comparisons = (
            torch.arange(2 * count).view(count, 2).gather(1, noisy.argsort(1, descending=True))
        )
        model = hbtorch.HallucinationBeliever(X.to(device), comparisons.to(device))
        fit_gpytorch_mll(hbtorch.DuelMarginalLogLikelihood(model.likelihood, model))
        means = model.posterior(test.to(device)).mean[:, 0].cpu()
        return float(torch.stack([means, torch.from_numpy(problem.utility(test))]).corrcoef()[0, 1])

    run(min(count, 100))
    start = time.perf_counter()
    correlation = run(count)
    return {
        "duels": count,
        "seconds": time.perf_counter() - start,
        "correlation with the truth": correlation,
    }


def time_other_checkout(checkout: Path, count: int, device: str) -> dict[str, Any]:
    """``time_large_model`` in a process that imports ``hbtorch`` from ``checkout``."""
    code = (
        "import json, sys; sys.path.insert(0, sys.argv[1]); import hbtorch; sys.path.pop(0)\n"
        "from benchmarks.gpu_studies import time_large_model\n"
        "print(json.dumps(time_large_model(int(sys.argv[2]), sys.argv[3])))"
    )
    command = [sys.executable, "-c", code, str(checkout.resolve()), str(count), device]
    output = subprocess.run(
        command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE
    ).stdout
    return json.loads(output.splitlines()[-1]) | {"checkout": checkout.name}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["one_core", "batches", "large"], default=["batches", "large"]
    )
    parser.add_argument("--gpu-studies", type=int, nargs="+", default=[256, 4096, 16_384])
    parser.add_argument(
        "--core-studies", type=int, nargs="+", default=[16, 64], help="for each core"
    )
    parser.add_argument("--duels", type=int, default=DUELS)
    parser.add_argument("--large-duels", type=int, nargs="+", default=[2500, 20_000])
    parser.add_argument("--checkout", type=Path, help="times the first of --large-duels too")
    parser.add_argument("--output", type=Path, default=RESULTS, help="a directory")
    options = parser.parse_args(arguments)
    if "one_core" in options.parts:
        report(
            options.output / "batch_one_core.json",
            measure_one_core(options.core_studies[-1], options.duels),
        )
    if options.parts == ["one_core"]:
        return
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. Pass --parts one_core to time the CPU alone.")
    card = torch.cuda.get_device_name()
    if "batches" in options.parts:
        rows = measure_gpu(options.gpu_studies, options.duels) + measure_all_cores(
            options.core_studies, options.duels
        )
        report(options.output / "gpu_batches.json", rows, card=card)
    if "large" in options.parts:
        torch.cuda.empty_cache()
        rows = [time_large_model(count, "cuda") for count in options.large_duels]
        report(options.output / "gpu_large.json", rows, card=card)
        if options.checkout:
            rows.append(time_other_checkout(options.checkout, options.large_duels[0], "cuda"))
            report(options.output / "gpu_large.json", rows, card=card)


if __name__ == "__main__":
    main()

"""The models' speed beside BoTorch's, on one core: ``python -m benchmarks.models [part ...]``."""

import argparse
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from botorch import fit_gpytorch_mll
from botorch.acquisition import LogExpectedImprovement
from botorch.models import PairwiseGP, PairwiseLaplaceMarginalLogLikelihood
from botorch.optim import optimize_acqf
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.duels import judged
from benchmarks.record import RESULTS, median_seconds, report
from hbtorch import DuelMarginalLogLikelihood, HallucinationBeliever
from tests.acquisition import cases

Rows = Iterator[dict[str, Any]]
LARGE_SECONDS = 60


def create_fitted_model(model_class: Any, *arguments: Any, **options: Any) -> Any:
    """Any of the preference models, fitted with its own objective."""
    model, objective = model_class(*arguments, **options), DuelMarginalLogLikelihood
    if model_class is PairwiseGP:
        objective = PairwiseLaplaceMarginalLogLikelihood
    elif model_class.__name__ == "VariationalTopChoiceGP":
        from botorch.models.top_choice_gp import TopChoiceVariationalELBO as objective
    fit_gpytorch_mll(objective(model.likelihood, model))
    return model


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def use_one_core() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")


def _run_iteration(model_class: Any, X: Tensor, comparisons: Tensor) -> None:
    model = create_fitted_model(model_class, X, comparisons)
    best = model.posterior(X).mean.max().detach()
    bounds = torch.stack([0 * X[0], 0 * X[0] + 1])
    optimize_acqf(LogExpectedImprovement(model, best), bounds, 1, num_restarts=8, raw_samples=256)


def measure_loop() -> Rows:
    """Construct, fit, and maximise LogEI. Times are means over fresh sets of duels."""
    models = (HallucinationBeliever, PairwiseGP)
    for model in models:
        _run_iteration(model, *judged(10, 0)[:2])
    for count, repeats in ((20, 10), (100, 4), (300, 1)):
        sets = [judged(count, seed)[:2] for seed in range(repeats)]
        ours, baseline = (
            1000
            * statistics.mean(
                measure_seconds(partial(_run_iteration, model, *duels)) for duels in sets
            )
            for model in models
        )
        yield {"duels": count, "ours ms": ours, "PairwiseGP ms": baseline, "ratio": baseline / ours}


def _create_acquisition_call(name: str, model_class: Any) -> Callable[[], object]:
    function, shape = cases.build_acquisition(name, lambda *duels: model_class(*duels).eval())
    X = torch.rand(8, *shape).double().requires_grad_()
    return lambda: torch.autograd.grad(function(X).sum(), X)


def measure_acquisitions() -> Rows:
    """One call with its gradient, for every case of the tests that PairwiseGP can run."""
    for name in cases.get_cases():
        with cases.disable_compiler():
            try:
                cases.check_acquisition(name, lambda *duels: PairwiseGP(*duels).eval())
            except Exception:
                continue
            calls = [
                _create_acquisition_call(name, model)
                for model in (HallucinationBeliever, PairwiseGP)
            ]
            # Alternating keeps a change in the machine's load from affecting only one model.
            rounds = [[median_seconds(call, 0.02) for call in calls] for _ in range(5)]
        ours, baseline = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        yield {
            "acquisition": name,
            "ours ms": ours,
            "PairwiseGP ms": baseline,
            "ratio": baseline / ours,
        }


def _run_large_fit(model_class: Any) -> dict[str, Any]:
    use_one_core()
    X, comparisons, _ = judged(10_000, 0, points=500)
    seconds = measure_seconds(
        lambda: create_fitted_model(model_class, X, comparisons).posterior(X).variance
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"model": model_class.__name__, "seconds": seconds, "peak GB": peak}


def measure_large_fit() -> Rows:
    """Fit, hallucinate and predict on 10,000 duels over 500 points, each in a fresh process."""
    for model_class in (HallucinationBeliever, PairwiseGP):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                yield pool.apply_async(_run_large_fit, [model_class]).get(LARGE_SECONDS)
            except multiprocessing.TimeoutError:
                yield {"model": model_class.__name__, "seconds": f"stopped at {LARGE_SECONDS}"}


def measure_startup() -> Rows:
    """Whole processes, with Numba's cache warm."""
    commands = {
        "import botorch": ["-c", "import botorch"],
        "import BoTorch's models and optimisers": [
            "-c",
            "import botorch.models.pairwise_gp, botorch.optim.optimize",
        ],
        "import hbtorch": ["-c", "import hbtorch"],
        "python -m hbtorch branin --duels 2": ["-m", "hbtorch", "branin", "--duels", "2"],
    }
    for name, command in commands.items():
        run = partial(subprocess.run, [sys.executable, *command], check=True, capture_output=True)
        run()
        yield {"command": name, "seconds": median_seconds(run, 6)}


PARTS = {
    "loop": measure_loop,
    "acquisitions": measure_acquisitions,
    "large": measure_large_fit,
    "startup": measure_startup,
}


def run_parts(prefix: str, parts: dict[str, Callable[[], Rows]], chosen: list[str]) -> None:
    use_one_core()
    for part in chosen or parts:
        torch.manual_seed(0)
        report(RESULTS / f"{prefix}_{part}.json", list(parts[part]()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    run_parts("models", PARTS, parser.parse_args().parts)

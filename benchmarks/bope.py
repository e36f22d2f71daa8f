"""Preference exploration (BOPE) on DTLZ2: ``python -m benchmarks.bope [--seeds N]``.

A run has 16 experiments with 5 inputs and 4 outcomes, and 4 random duels between their outcomes. It
asks 9 more duels between predicted outcomes, and then chooses one experiment by qLogNEI. The
utility is minus the L1 distance from the outcomes at the cube's centre. The judge has no noise.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from botorch import fit_gpytorch_mll
from botorch.acquisition import AnalyticExpectedUtilityOfBestOption, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import LearnedObjective
from botorch.models import PairwiseGP, SingleTaskGP
from botorch.models.deterministic import FixedSingleSampleModel
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.test_functions import DTLZ2
from botorch.utils.sampling import draw_sobol_samples
from gpytorch.mlls import ExactMarginalLogLikelihood
from joblib import Memory
from torch import Tensor

from benchmarks.models import Rows, create_fitted_model, run_parts
from hbtorch import SkewGP

PROBLEM = DTLZ2(dim=5, num_objectives=4)
EXPERIMENT_COUNT, INITIAL_DUEL_COUNT, DUEL_COUNT = 16, 4, 9
SEARCH: dict[str, Any] = {"bounds": PROBLEM.bounds, "num_restarts": 4, "raw_samples": 128}
METHODS = {"ours": SkewGP, "PairwiseGP": PairwiseGP}


def compute_utility(outcomes: Tensor) -> Tensor:
    return -(outcomes - PROBLEM(PROBLEM.bounds.mean(0, keepdim=True))).abs().sum(-1)


def fit_preferences(model_class: type, outcomes: Tensor) -> Any:
    """On the duels between consecutive rows of ``outcomes``."""
    pairs = torch.arange(len(outcomes)).view(-1, 2)
    comparisons = pairs.gather(1, compute_utility(outcomes)[pairs].argsort(1, descending=True))
    transform = Normalize(outcomes.shape[1])
    return create_fitted_model(model_class, outcomes, comparisons, input_transform=transform)


def run_study(method: str, seed: int) -> tuple[float, float, float, float]:
    """The utility, and the CPU seconds of the duels' fits, their searches and the experiment."""
    torch.manual_seed(seed)
    X = draw_sobol_samples(PROBLEM.bounds, EXPERIMENT_COUNT, 1, seed=seed)[:, 0]
    outcome_model = SingleTaskGP(X, PROBLEM(X))
    outcomes = PROBLEM(X[: 2 * INITIAL_DUEL_COUNT])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(outcome_model.likelihood, outcome_model))
    outcome_model.requires_grad_(False)
    start, fit_seconds = time.process_time(), 0.0
    for _ in range(DUEL_COUNT):
        sample = FixedSingleSampleModel(outcome_model)
        fit_start = time.process_time()
        model = fit_preferences(METHODS[method], outcomes)
        fit_seconds += time.process_time() - fit_start
        eubo = AnalyticExpectedUtilityOfBestOption(model, sample)
        outcomes = torch.cat([outcomes, sample(optimize_acqf(eubo, q=2, **SEARCH)[0]).detach()])
    middle = time.process_time()
    objective = LearnedObjective(fit_preferences(METHODS[method], outcomes))
    sampler = SobolQMCNormalSampler(torch.Size([32]))
    improvement = qLogNoisyExpectedImprovement(outcome_model, X, sampler, objective)
    utility = compute_utility(PROBLEM(optimize_acqf(improvement, q=1, **SEARCH)[0]))
    return float(utility), fit_seconds, middle - start - fit_seconds, time.process_time() - middle


def measure_studies(seed_count: int, run_baseline: Callable) -> Rows:
    run_study("ours", seed_count)  # Loads the compiled sampler.
    for method, run in zip(METHODS, (run_study, run_baseline), strict=True):
        utilities, *seconds = np.array([run(method, seed) for seed in range(seed_count)]).T
        error = utilities.std(ddof=1) / math.sqrt(seed_count)
        yield {
            "method": method,
            "seeds": seed_count,
            "utility": f"{utilities.mean():.3f} ± {error:.3f}",
            "CPU s, fits": float(seconds[0].mean()),
            "CPU s, duel searches": float(seconds[1].mean()),
            "CPU s, experiment": float(seconds[2].mean()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--cache", help="a directory that keeps PairwiseGP's results between runs")
    options = parser.parse_args()
    baseline = Memory(options.cache, verbose=0).cache(run_study)
    run_parts("bope", {"dtlz2": partial(measure_studies, options.seeds, baseline)}, [])

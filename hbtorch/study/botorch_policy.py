"""Lets a study choose its challengers by any BoTorch acquisition function."""

from __future__ import annotations

__lazy_modules__ = [
    "botorch.acquisition.acquisition",
    "botorch.acquisition.input_constructors",
    "botorch.generation.gen",
    "botorch.optim",
    "botorch.utils.datasets",
    "hbtorch.models",
    "hbtorch.study.model_export",
]

import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from botorch.acquisition.acquisition import AcquisitionFunction, OneShotAcquisitionFunction
from botorch.acquisition.input_constructors import ACQF_INPUT_CONSTRUCTOR_REGISTRY
from botorch.exceptions.errors import OptimizationGradientError
from botorch.generation.gen import gen_candidates_scipy
from botorch.optim import optimize_acqf
from botorch.utils.datasets import SupervisedDataset
from torch import Generator, Tensor

from hbtorch.acquisition.criteria import CRITERIA, UCB_COEFFICIENT
from hbtorch.models import HallucinationBeliever
from hbtorch.spaces.search import select_best
from hbtorch.study.history import History
from hbtorch.study.model_export import export_believer
from hbtorch.study.policies import MIN_ASK_VALIDITY, sample_challengers
from hbtorch.study.surrogate import Surrogate

type Acquisition = str | Callable[..., Any]
CUSTOM = "custom"
# Where BoTorch keeps the classes that suit a single utility.
MODULES = (
    "analytic",
    "monte_carlo",
    "logei",
    "preference",
    "knowledge_gradient",
    "max_value_entropy_search",
    "joint_entropy_search",
    "predictive_entropy_search",
    "thompson_sampling",
    "active_learning",
)
SUPPLIED_ARGUMENTS = {"best_f", "beta", "X_baseline", "X_observed", "candidate_set", "mc_points"}
OUTCOME_ARGUMENTS = {"constraints", "objective_index"}  # No input constructor can derive these.
CHUNK_SIZE = 512
GRADIENT_ITERATIONS = 8
# Of the widths, in rounds that need no gradient.
RANDOM_ROUND_SCALES: tuple[float, ...] = (0.5, 0.15, 0.05, 0.015)


def _find_stock_class(name: str) -> type[AcquisitionFunction] | None:
    for module in MODULES:
        found = getattr(importlib.import_module(f"botorch.acquisition.{module}"), name, None)
        if isinstance(found, type) and issubclass(found, AcquisitionFunction):
            return found
    return None


def _get_required_arguments(build: Callable[..., Any]) -> set[str]:
    """Those after the first, which is the model."""
    return {
        name
        for name, parameter in list(inspect.signature(build).parameters.items())[1:]
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def resolve_acquisition(given: Acquisition | None, hallucinate_winner: bool) -> Acquisition:
    """``"default"``, a key of ``CRITERIA``, or something that builds an acquisition function."""
    if given is None or given == "default":
        return "ei" if hallucinate_winner else "default"
    if isinstance(given, str) and given.lower() in CRITERIA:
        return given.lower()
    if given == CUSTOM:
        raise ValueError("This study ran on the user's own acquisition. Pass it as `acquisition`.")
    resolved = _find_stock_class(given) if isinstance(given, str) else given
    if not callable(resolved) or isinstance(resolved, AcquisitionFunction):
        raise ValueError(
            "acquisition must be 'default', 'ei', 'ucb', a BoTorch acquisition class or its name, "
            f"or a function from a model to an acquisition function. Got {given!r}."
        )
    if isinstance(resolved, type):
        missing = _get_required_arguments(resolved) - SUPPLIED_ARGUMENTS
        if resolved in ACQF_INPUT_CONSTRUCTOR_REGISTRY:
            missing &= OUTCOME_ARGUMENTS
        if missing:
            raise ValueError(
                f"acquisition={resolved.__name__} needs {sorted(missing)}. Pass a function such "
                f"as `lambda model: {resolved.__name__}(model, ...)`."
            )
    return resolved


def get_acquisition_name(acquisition: Acquisition) -> str:
    """What a study's file calls it."""
    if isinstance(acquisition, str):
        return acquisition
    name = getattr(acquisition, "__name__", "")
    return name if _find_stock_class(name) is acquisition else CUSTOM


def _build_function(
    build: Any, model: HallucinationBeliever, incumbent: Tensor, candidates: Tensor, bounds: Tensor
) -> AcquisitionFunction:
    """Supply the required arguments by name, or else through BoTorch's input constructor."""
    seen = model.datapoints if len(model.datapoints) else incumbent
    known = {
        "best_f": model.posterior(incumbent).mean.squeeze(),
        "beta": UCB_COEFFICIENT**2,
        "X_baseline": seen,
        "X_observed": seen,
        "candidate_set": candidates,
        "mc_points": candidates,
    }
    if (required := _get_required_arguments(build)) <= known.keys() or not isinstance(build, type):
        function = build(model, **{name: known[name] for name in required & known.keys()})
    else:
        names = [f"x{index}" for index in range(model.dim)]
        data = SupervisedDataset(
            seen, model.posterior(seen).mean, feature_names=names, outcome_names=["utility"]
        )
        construct = ACQF_INPUT_CONSTRUCTOR_REGISTRY[build]
        function = build(**construct(model=model, training_data=data, bounds=bounds.T.tolist()))
    if not isinstance(function, AcquisitionFunction):
        raise ValueError(f"acquisition must return an acquisition function, got {function!r}.")
    return function


@contextmanager
def _seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """BoTorch draws from torch's global generators. Seed them, and restore them afterwards."""
    is_cuda = device.type == "cuda"
    with torch.random.fork_rng([device] if is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def _create_scorer(
    function: AcquisitionFunction, incumbent: Tensor, bounds: Tensor
) -> Callable[[Tensor], Tensor]:
    """From ``n x 1 x d`` challengers to ``n`` scores."""
    if isinstance(function, OneShotAcquisitionFunction):  # It scores by nearness to its maximizer.
        maximizer = optimize_acqf(function, bounds, 1, num_restarts=4, raw_samples=64)[0]
        spans = (bounds[1] - bounds[0]).clamp_min(1e-300)
        return lambda X: -((X - maximizer) / spans).norm(dim=(1, 2))
    # Preference acquisitions score a pair, unless they already hold its other half.
    is_complete = any(
        getattr(function, name, None) is not None for name in ("previous_winner", "X_pending")
    )
    if "pref_model" in inspect.signature(type(function)).parameters and not is_complete:
        return lambda X: function(torch.cat([incumbent.expand_as(X), X], 1))
    return function


def _follow_gradient(
    score: Callable[[Tensor], Tensor], start: Tensor, bounds: Tensor
) -> Tensor | None:
    """A better ``1 x 1 x d`` point by L-BFGS-B, or None if the score has no usable gradient."""
    spans = (bounds[1] - bounds[0]).clamp_min(1e-300)
    point = start.clone().requires_grad_()
    try:  # The score has run without a gradient, so an error here is one of differentiation.
        [gradient] = torch.autograd.grad(score(point).sum(), point)
        if not (gradient.isfinite().all() and gradient.any()):
            return None
        with warnings.catch_warnings(record=True, action="ignore"):  # Of a failed line search.
            unit = gen_candidates_scipy(
                ((start - bounds[0]) / spans).clamp(0, 1),
                lambda X: score(bounds[0].lerp(bounds[1], X)),  # type: ignore[arg-type]
                0.0,
                1.0,
                options={"maxiter": GRADIENT_ITERATIONS},
            )[0]
    except (RuntimeError, OptimizationGradientError):
        return None
    return bounds[0].lerp(bounds[1], unit.detach())


@torch.inference_mode(False)
@torch.enable_grad()
def score_with_botorch(
    surrogate: Surrogate,
    history: History,
    build: Callable[..., Any],
    incumbent: Tensor,
    generator: Generator,
) -> tuple[Tensor, Tensor]:
    """As ``score_challengers``, for an acquisition on a model in the user's units.

    The best candidate follows the gradient in a continuous box. Elsewhere, or without a usable
    gradient, random steps in shrinking neighbourhoods refine it.
    """
    search, rows = surrogate.search, sample_challengers(surrogate, incumbent, generator)
    first = search.get_coordinates(incumbent)[0]
    candidates = search.get_coordinates(rows)[0]
    bounds = torch.stack([candidates.amin(0), candidates.amax(0)])
    with _seed_torch(int(search.draw_uniform(generator, 1) * 2**53), search.device):
        model = export_believer(surrogate, history.answers, first)
        score = _create_scorer(
            _build_function(build, model, first, candidates, bounds), first, bounds
        )

        @torch.no_grad()
        def evaluate(rows: Tensor) -> Tensor:
            chunks = search.get_coordinates(rows)[0].unsqueeze(1).split(CHUNK_SIZE)
            values = torch.cat([score(chunk) for chunk in chunks]).nan_to_num(-1e300).view(1, -1, 1)
            penalty = surrogate.compute_penalty(search.encode(rows), MIN_ASK_VALIDITY)
            return values if penalty is None else values.where(penalty == 0, -1e200 * penalty)

        values, scales = evaluate(rows), RANDOM_ROUND_SCALES
        limits, start = search.get_continuous_bounds(), select_best(rows, values)
        if limits is not None and (found := _follow_gradient(score, start, limits)) is not None:
            value = evaluate(found := search.repair(found))
            scales = () if value > values.max() else scales
            rows, values = torch.cat([found, rows], 1), torch.cat([value, values], 1)
        for scale in scales:
            nearby = search.sample_nearby(
                select_best(rows, values), scale * surrogate.widths, generator
            )
            rows = torch.cat([rows, nearby], 1)
            values = torch.cat([values, evaluate(nearby)], 1)
    return rows, values

"""A case for every BoTorch acquisition function.

An acquisition passes if it constructs, has finite values and a gradient that matches a central
difference, scores a point the same alone as in a batch, and survives ``optimize_acqf``.
Names that start with ``list/`` use two models.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

import botorch.acquisition
import torch
from botorch.acquisition.acquisition import AcquisitionFunction, OneShotAcquisitionFunction
from botorch.acquisition.multi_objective import logei as mo_logei
from botorch.acquisition.multi_step_lookahead import make_best_f
from botorch.acquisition.objective import (
    GenericMCObjective,
    LearnedObjective,
    ScalarizedPosteriorTransform,
)
from botorch.acquisition.penalized import L2Penalty
from botorch.models import ModelList, ModelListGP, SingleTaskGP
from botorch.models.deterministic import GenericDeterministicModel
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.multi_objective.box_decompositions import (
    NondominatedPartitioning,
)

from tests.acquisition.inputs import BOUNDS, DIM, F64, Inputs

SMALL_SEARCH = {"num_restarts": 2, "raw_samples": 4}


@functools.cache
def find_acquisition_classes() -> dict[str, type]:
    """Every concrete acquisition class in the installed ``botorch.acquisition``."""
    found = {}
    for info in pkgutil.walk_packages(botorch.acquisition.__path__, "botorch.acquisition."):
        found |= {
            name: cls
            for name, cls in inspect.getmembers(importlib.import_module(info.name), inspect.isclass)
            if issubclass(cls, AcquisitionFunction)
            and cls.__module__ == info.name
            and not inspect.isabstract(cls)
        }
    return found


def create_sampler(n: int = 16):
    return SobolQMCNormalSampler(torch.Size([n]), seed=0)


def _project_to_target_fidelity(X):
    return torch.cat([X[..., :-1], torch.ones_like(X[..., -1:])], -1)


class _Prior(torch.nn.Module):
    def forward(self, X):
        return torch.exp(-(X - 0.5).square().sum(-1))


@functools.cache
def get_cases() -> dict[str, tuple[int, Callable]]:
    """``name -> (q, build)``; ``build(cls, fixture)`` gets the class that the name mentions."""
    a = SimpleNamespace(**find_acquisition_classes())
    cases = {}

    def add(names: str, q: int, build: Callable) -> None:
        cases.update(dict.fromkeys(names.split(), (q, build)))

    def create_ucb(f):
        return a.UpperConfidenceBound(f.model, beta=2.0)

    def get_pending(f):
        return f.grid[:1]

    first = GenericMCObjective(lambda Y, X=None: Y[..., 0])
    difference = GenericMCObjective(lambda Y, X=None: Y[..., 0] - Y[..., 1])
    feasible = [lambda Y: -Y[..., -1]]
    weights = torch.tensor([0.6, 0.4], **F64)
    mes = {"num_mv_samples": 3}
    fantasy_mes = {**mes, "num_fantasies": 2, "num_y_samples": 8}

    add(
        "ExpectedImprovement LogExpectedImprovement ProbabilityOfImprovement "
        "LogProbabilityOfImprovement",
        1,
        lambda c, f: c(f.model, f.best_f),
    )
    # q=1: with q=2 its gradient is NaN for strongly correlated pairs, on SingleTaskGP too.
    add("qAnalyticProbabilityOfImprovement", 1, lambda c, f: c(f.model, f.best_f))
    add("UpperConfidenceBound", 1, lambda c, f: c(f.model, 2.0))
    add("PosteriorMean PosteriorStandardDeviation", 1, lambda c, f: c(f.model))
    add("ScalarizedPosteriorMean", 2, lambda c, f: c(f.model, weights))
    add(
        "NoisyExpectedImprovement LogNoisyExpectedImprovement",
        1,
        lambda c, f: c(f.model, f.X, num_fantasies=4),
    )
    add(
        "qExpectedImprovement qLogExpectedImprovement",
        2,
        lambda c, f: c(f.model, f.best_f - 1, sampler=create_sampler()),
    )
    add(
        "qProbabilityOfImprovement",
        2,
        lambda c, f: c(f.model, f.best_f, sampler=create_sampler(), tau=0.1),
    )
    add(
        "qNoisyExpectedImprovement qLogNoisyExpectedImprovement",
        2,
        lambda c, f: c(f.model, f.X, sampler=create_sampler(64), prune_baseline=True),
    )
    add(
        "qLogNoisyExpectedImprovement[pending]",
        1,
        lambda c, f: c(
            f.model, f.X, sampler=create_sampler(), X_pending=get_pending(f), cache_root=False
        ),
    )
    add(
        "qSimpleRegret qPosteriorStandardDeviation qExpectedUtilityOfBestOption "
        "qBayesianActiveLearningByDisagreement",
        2,
        lambda c, f: c(f.model, sampler=create_sampler()),
    )
    add(
        "qUpperConfidenceBound qLowerConfidenceBound",
        2,
        lambda c, f: c(f.model, 2.0, sampler=create_sampler()),
    )
    add("qKnowledgeGradient", 1, lambda c, f: c(f.model, num_fantasies=2))
    add(
        "qMultiFidelityKnowledgeGradient",
        1,
        lambda c, f: c(f.model, num_fantasies=2, project=_project_to_target_fidelity),
    )
    add("qMultiStepLookahead", 1, lambda c, f: c(f.model, [1, 1], num_fantasies=[2, 2]))
    # qEI stages: analytic EI rejects make_best_f's batched best_f, on SingleTaskGP too.
    add(
        "qMultiStepLookahead[qEI]",
        1,
        lambda c, f: c(
            f.model,
            [1],
            num_fantasies=[2],
            valfunc_cls=[a.qExpectedImprovement] * 2,
            valfunc_argfacs=[make_best_f] * 2,
            inner_mc_samples=[64, 64],
        ),
    )
    add("qNegIntegratedPosteriorVariance", 2, lambda c, f: c(f.model, f.grid[:6]))
    add("qMaxValueEntropy", 1, lambda c, f: c(f.model, f.grid, **fantasy_mes))
    add(
        "qMaxValueEntropy[pending]",
        1,
        lambda c, f: c(f.model, f.grid, X_pending=get_pending(f), **fantasy_mes),
    )
    add("qLowerBoundMaxValueEntropy", 1, lambda c, f: c(f.model, f.grid, **mes))
    add(
        "qLowerBoundMaxValueEntropy[pending]",
        1,
        lambda c, f: c(f.model, f.grid, X_pending=get_pending(f), **mes),
    )
    add(
        "qMultiFidelityMaxValueEntropy qMultiFidelityLowerBoundMaxValueEntropy",
        1,
        lambda c, f: c(f.model, f.grid, project=_project_to_target_fidelity, **fantasy_mes),
    )
    add(
        "qJointEntropySearch",
        1,
        lambda c, f: c(f.model, *f.sample_optima(f.model, keep_ensemble=True)),
    )
    add(
        "qPredictiveEntropySearch",
        1,
        lambda c, f: c(f.model, f.sample_optima(f.model)[0], max_ep_iterations=10),
    )
    add("PathwiseThompsonSampling", 2, lambda c, f: c(f.model))
    add("AnalyticExpectedUtilityOfBestOption", 2, lambda c, f: c(f.model))
    add(
        "AnalyticExpectedUtilityOfBestOption[winner]",
        1,
        lambda c, f: c(f.model, previous_winner=f.X[:1]),
    )
    add(
        "AnalyticExpectedUtilityOfBestOption[BOPE]",
        2,
        lambda c, f: c(f.model, outcome_model=GenericDeterministicModel(torch.sin, DIM)),
    )
    add(
        "qLogNoisyExpectedImprovement[LearnedObjective]",
        1,
        lambda c, f: c(
            SingleTaskGP(f.X, f.X.sin()),
            f.X[:3],
            sampler=create_sampler(4),
            prune_baseline=False,
            objective=LearnedObjective(f.model, torch.Size([4]), seed=0),
        ),
    )
    add("PairwiseBayesianActiveLearningByDisagreement", 2, lambda c, f: c(f.model, num_samples=32))
    add("PairwiseMCPosteriorVariance", 2, lambda c, f: c(f.model, first, sampler=create_sampler()))
    add("FixedFeatureAcquisitionFunction", 1, lambda c, f: c(create_ucb(f), DIM, [0], [0.5]))
    add("PenalizedAcquisitionFunction", 1, lambda c, f: c(create_ucb(f), L2Penalty(f.X[:1]), 0.1))
    add("PriorGuidedAcquisitionFunction", 1, lambda c, f: c(create_ucb(f), _Prior()))
    add(
        "ProximalAcquisitionFunction",
        1,
        lambda c, f: c(create_ucb(f), torch.ones(DIM, **F64), beta=1.0),
    )
    add(
        "ProjectedAcquisitionFunction",
        1,
        lambda c, f: c(create_ucb(f), _project_to_target_fidelity),
    )
    add(
        "MultiOutputAcquisitionFunctionWrapper",
        1,
        lambda c, f: c([create_ucb(f), a.PosteriorMean(f.model)]),
    )

    add(
        "list/ConstrainedExpectedImprovement list/LogConstrainedExpectedImprovement",
        1,
        lambda c, f: c(f.model_list, f.best_f, 0, {1: (0.0, None)}),
    )
    add("list/LogProbabilityOfFeasibility", 1, lambda c, f: c(f.model_list, {1: (0.0, None)}))
    add(
        "list/qLogProbabilityOfFeasibility",
        2,
        lambda c, f: c(f.model_list, feasible, sampler=create_sampler(), objective=first),
    )
    add(
        "list/qLogNoisyExpectedImprovement[constrained]",
        2,
        lambda c, f: c(
            f.model_list, f.X, sampler=create_sampler(), objective=first, constraints=feasible
        ),
    )
    add(
        "list/qLogNoisyExpectedImprovement[with-SingleTaskGP]",
        2,
        lambda c, f: c(
            ModelListGP(f.model, SingleTaskGP(f.X, f.X[:, :1] - 0.5)),
            f.X,
            sampler=create_sampler(),
            objective=first,
            constraints=feasible,
        ),
    )
    add(
        "list/qLogExpectedImprovement[plain-ModelList]",
        2,
        lambda c, f: c(ModelList(f.model, f.other_model), 0.0, objective=difference),
    )
    add(
        "list/LogExpectedImprovement[scalarized]",
        1,
        lambda c, f: c(
            f.model_list, 0.0, posterior_transform=ScalarizedPosteriorTransform(weights)
        ),
    )
    add("list/PathwiseThompsonSampling", 1, lambda c, f: c(f.model_list, objective=difference))
    add("list/MultiOutputPosteriorMean", 1, lambda c, f: c(f.model_list))
    add(
        "list/ExpectedHypervolumeImprovement",
        1,
        lambda c, f: c(
            f.model_list, f.ref_point.tolist(), f.create_partitioning(NondominatedPartitioning)
        ),
    )
    add(
        "list/qExpectedHypervolumeImprovement list/qLogExpectedHypervolumeImprovement list/MOMF",
        2,
        lambda c, f: c(
            f.model_list, f.ref_point.tolist(), f.create_partitioning(), sampler=create_sampler()
        ),
    )
    add(
        "list/qNoisyExpectedHypervolumeImprovement list/qLogNoisyExpectedHypervolumeImprovement",
        2,
        lambda c, f: c(f.model_list, f.ref_point.tolist(), f.X[:3], sampler=create_sampler(8)),
    )
    add("list/qLogNParEGO", 2, lambda c, f: c(f.model_list, f.X, weights, sampler=create_sampler()))
    add(
        "list/qHypervolumeKnowledgeGradient",
        1,
        lambda c, f: c(f.model_list, f.ref_point, num_fantasies=2, num_pareto=2),
    )
    add(
        "list/qMultiFidelityHypervolumeKnowledgeGradient",
        1,
        lambda c, f: c(
            f.model_list,
            f.ref_point,
            {DIM - 1: 1.0},
            num_fantasies=2,
            num_pareto=2,
            project=_project_to_target_fidelity,
        ),
    )
    add(
        "list/qLowerBoundMultiObjectiveJointEntropySearch",
        1,
        lambda c, f: c(f.model_list, *f.sample_pareto_sets()),
    )
    add(
        "list/qLowerBoundMultiObjectiveMaxValueEntropySearch",
        1,
        lambda c, f: c(f.model_list, f.sample_pareto_sets()[2]),
    )
    add(
        "list/qMultiObjectivePredictiveEntropySearch",
        1,
        lambda c, f: c(f.model_list, f.sample_pareto_sets()[0], max_ep_iterations=10),
    )
    return cases


def get_class_name(case: str) -> str:
    return case.removeprefix("list/").partition("[")[0]


def assert_valid_candidates(result) -> None:
    X, value = result
    assert X.isfinite().all() and value.isfinite().all(), "non-finite candidate or value"
    assert ((X >= -1e-9) & (X <= 1 + 1e-9)).all(), "candidate out of bounds"


def check_acquisition(name: str, create_model: Callable) -> None:
    """Raise if the case fails on ``create_model(datapoints, comparisons)``."""
    acqf, (size, d) = build_acquisition(name, create_model)
    one_shot, q = isinstance(acqf, OneShotAcquisitionFunction), get_cases()[name][0]
    vector_valued = get_class_name(name).startswith("MultiOutput")
    generator, shape = torch.Generator().manual_seed(1), (5, size, d)
    X = (0.05 + 0.9 * torch.rand(shape, generator=generator, **F64)).requires_grad_()

    def evaluate(points):
        torch.manual_seed(2)  # some acquisitions draw afresh on every call
        return acqf(points)

    value = evaluate(X)
    assert value.shape == ((5, 2) if vector_valued else (5,)), f"shape {tuple(value.shape)}"
    assert value.isfinite().all(), "non-finite value"

    (grad,) = torch.autograd.grad(value.sum(), X)
    assert grad.isfinite().all(), "non-finite gradient"
    assert grad.abs().max() > 0, "gradient is zero everywhere"
    step = 1e-6 * torch.randn(shape, generator=generator, **F64)
    with torch.no_grad():
        numeric = (evaluate(X + step) - evaluate(X - step)).reshape(5, -1).sum(-1) / 2
    analytic = (grad * step).sum((-1, -2))
    mixes_rows = "HypervolumeKnowledgeGradient" in name  # BoTorch reshapes across t-batches there
    if mixes_rows:
        numeric, analytic = numeric.sum(), analytic.sum()
    error = (numeric - analytic).norm() / numeric.norm().clamp_min(1e-300)
    assert error < 1e-2, f"gradient is off from a central difference by {error:.1e}"

    if not mixes_rows and not name.startswith("PairwiseBayesian"):  # whose draws depend on shape
        alone = evaluate(X.detach()[3:4])
        assert torch.allclose(alone, value[3:4], rtol=1e-4, atol=1e-6), "depends on the t-batch"

    if vector_valued:  # optimize_acqf takes scalar acquisitions only
        return
    starts = {"batch_initial_conditions": X.detach()[:2]} if one_shot else {}
    options = {"maxiter": 2}
    assert_valid_candidates(
        optimize_acqf(
            acqf, BOUNDS[:, :d], q, **SMALL_SEARCH, **starts, options=options,
            retry_on_optimization_warning=False,
        )
    )  # fmt: skip


def disable_compiler():
    """Keep qLogEHVI on its Python path; by default its first use compiles a C++ extension."""
    if hasattr(mo_logei, "_try_load_fused_kernel"):
        return mock.patch.object(mo_logei, "_try_load_fused_kernel", lambda: None)
    return contextlib.nullcontext()


def build_acquisition(name: str, create_model: Callable) -> tuple[AcquisitionFunction, tuple]:
    """A case on ``create_model(datapoints, comparisons)``, and the ``q x d`` shape of its input."""
    torch.manual_seed(0)
    q, build = get_cases()[name]
    acqf = build(find_acquisition_classes()[get_class_name(name)], Inputs(create_model))
    if isinstance(acqf, OneShotAcquisitionFunction):
        q = acqf.get_augmented_q_batch_size(q)
    return acqf, (q, DIM - name.startswith("FixedFeature"))

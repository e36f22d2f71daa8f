"""A BoTorch loop on CUDA, where there is any, agrees with the same loop on the CPU."""

import pytest
import torch
from botorch.acquisition import (
    AnalyticExpectedUtilityOfBestOption,
    LogExpectedImprovement,
    qLogNoisyExpectedImprovement,
)
from botorch.acquisition.objective import LearnedObjective
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.means import LinearMean
from gpytorch.priors import GammaPrior

from hbtorch import (
    DuelKnowledgeGradient,
    DuelMarginalLogLikelihood,
    DuelOptimizer,
    HallucinationBeliever,
    OptimisticDuelKnowledgeGradient,
    Ranking,
    SkewGP,
)
from tests.models.helpers import SQUARE, fit_model, sample_utilities, select_space
from tests.truth import assert_same_distribution, random_duels

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
ACQUISITIONS = {
    "ei": (HallucinationBeliever, 1, lambda model: LogExpectedImprovement(model, 0.5)),
    "eubo": (HallucinationBeliever, 2, AnalyticExpectedUtilityOfBestOption),
    "thompson": (HallucinationBeliever, 1, PathwiseThompsonSampling),
    "noisy_ei": (SkewGP, 2, lambda model: qLogNoisyExpectedImprovement(model, model.datapoints)),
    "knowledge_gradient": (SkewGP, 2, DuelKnowledgeGradient),
    "optimistic": (SkewGP, 2, lambda m: OptimisticDuelKnowledgeGradient(m, m.datapoints)),
}


def create_fitted_model(model_class, dtype):
    X, comparisons = random_duels(12)
    transform = Normalize(2, bounds=SQUARE.to(DEVICE, dtype))
    return fit_model(model_class(X.to(DEVICE, dtype), comparisons.to(DEVICE), None, transform))


def create_arguments(kind):
    """A model's arguments on the CPU. All but the datapoints must follow them to their device."""
    torch.manual_seed(0)
    X, duels = random_duels(12, points=8, noise=0.4)
    kernel = ScaleKernel(
        RBFKernel(lengthscale_prior=GammaPrior(3, 6)), outputscale_prior=GammaPrior(2, 2)
    )
    padded = torch.stack([duels, duels.flip(1).index_fill(0, torch.arange(5), -1)])
    return {"datapoints": X, "comparisons": duels} | {
        "plain": {"datapoints": 100 * X},
        "answers": {"ties": [(0, 1)], "rankings": [Ranking([2, 3], [4])], "strengths": [1, 2] * 6},
        "judges": {"judges": [0, 1, 2] * 4, "winner_shown_first": [True, False, None] * 4},
        "measurements": {"train_X": X[:3], "train_Y": 20 * X[:3, :1]},
        "modules": {"covar_module": kernel, "mean_module": LinearMean(2).requires_grad_(False)},
        "batch": {"datapoints": X.expand(2, -1, -1), "comparisons": padded},
    }[kind]


@pytest.mark.parametrize("uses_point_space", [False, True])
@pytest.mark.parametrize("kind", ["plain", "answers", "judges", "measurements", "modules", "batch"])
def test_the_fit_and_the_posterior_are_those_of_the_cpu(kind, uses_point_space, monkeypatch):
    select_space(monkeypatch, uses_point_space)
    models = []
    for device in ("cpu", DEVICE):
        arguments = create_arguments(kind)
        arguments["datapoints"] = arguments["datapoints"].to(device)
        models.append(fit_model(SkewGP(**arguments, num_samples=8000)))
    values = [DuelMarginalLogLikelihood(model.likelihood, model)().cpu() for model in models]
    torch.testing.assert_close(*values, atol=0.05, rtol=0)
    torch.testing.assert_close(
        *(model.cross_validate().cpu() for model in models), atol=0.02, rtol=0, equal_nan=True
    )
    points = models[1].datapoints[..., :3, :]
    draws = [sample_utilities(model, points).movedim(-2, 0).flatten(1) for model in models]
    assert draws[1].device.type == DEVICE
    assert_same_distribution(*draws)

    before = models[1].duel_probability(points[..., 0, :], points[..., 1, :]).cpu()
    moved = models[1].cpu().duel_probability(points[..., 0, :].cpu(), points[..., 1, :].cpu())
    torch.testing.assert_close(moved, before)


def test_derived_models_stay_on_the_device():
    model = create_fitted_model(HallucinationBeliever, torch.float64)
    X = model.datapoints
    for derived in (
        model.condition_on_duels(X[0], X[1]),
        model.condition_on_observations(X[:2], X[:2, :1]),
    ):
        assert derived.posterior(X).mean.device == derived.winner.device == X.device
    values = LearnedObjective(SkewGP.from_model(model))(X.expand(4, 3, -1, -1))
    assert (values.shape, values.device) == ((64, 3, len(X)), X.device)


@pytest.mark.filterwarnings("ignore")  # BoTorch warns of float32 and of its retries.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ACQUISITIONS)
def test_optimize_acqf_beats_random_points(name, dtype):
    model_class, q, build = ACQUISITIONS[name]
    function, bounds = build(create_fitted_model(model_class, dtype)), SQUARE.to(DEVICE, dtype)
    found, value = optimize_acqf(function, bounds, q, num_restarts=4, raw_samples=128)
    assert (found.device.type, found.dtype) == (DEVICE, dtype)
    assert value > function(torch.rand(50, q, 2).to(bounds)).quantile(0.9)


def test_a_study_moves_between_devices(tmp_path):
    optimizer = DuelOptimizer(SQUARE.to(DEVICE), seed=0)
    for _ in range(12):
        optimizer.tell(*sorted(optimizer.ask(), key=lambda x: float((x - 0.3).norm())))
    assert optimizer.model.posterior(optimizer.best()[None]).mean.device.type == DEVICE
    optimizer.save(tmp_path / "study.json")
    for device in ("cpu", DEVICE):
        loaded = DuelOptimizer.load(tmp_path / "study.json", device=device)
        torch.testing.assert_close(loaded.best(), optimizer.best().to(device))

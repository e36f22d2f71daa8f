"""Each entry of a batched model is the model of its own data set."""

import pytest
import torch
from botorch.acquisition import (
    AnalyticExpectedUtilityOfBestOption,
    LogExpectedImprovement,
    qLogExpectedImprovement,
)
from botorch.models.transforms import Normalize
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import LinearKernel, MaternKernel, RBFKernel, ScaleKernel
from gpytorch.means import LinearMean
from gpytorch.priors import GammaPrior

from hbtorch import DuelMarginalLogLikelihood, HallucinationBeliever, Ranking, SkewGP
from tests.models.helpers import fit_model, sample_utilities, select_space
from tests.truth import assert_mean, assert_same_distribution, random_duels

COUNTS = [12, 5, 0, 12]
POINTS, DUELS = map(
    torch.stack,
    zip(*(random_duels(12, points=8, noise=0.4, seed=seed) for seed in range(4)), strict=True),
)
PADDED = DUELS.where(torch.arange(12)[:, None] < torch.tensor(COUNTS)[:, None, None], -1)


def create_mean(batch_shape):
    mean = LinearMean(2, batch_shape, bias=False).requires_grad_(False)
    return mean.initialize(weights=torch.ones(*batch_shape, 2, 1))


# From the points and their batch shape to further arguments.
ARGUMENTS = {
    "default": lambda x, shape: {},
    "kernel": lambda x, shape: {
        "covar_module": ScaleKernel(
            RBFKernel(ard_num_dims=2, lengthscale_prior=GammaPrior(3, 6)),
            outputscale_prior=GammaPrior(2, 2),
        )
    },
    "batched_kernel": lambda x, shape: {
        "covar_module": MaternKernel(batch_shape=shape, lengthscale_prior=GammaPrior(3, 6))
        + LinearKernel(batch_shape=shape, variance_prior=GammaPrior(2, 2))
    },
    "transform_and_mean": lambda x, shape: {
        "input_transform": Normalize(2, batch_shape=shape),
        "mean_module": create_mean(shape),
    },
    "other_answers": lambda x, shape: {"ties": [(0, 1)], "rankings": [Ranking([2, 3], [4, 5])]},
    "measurements": lambda x, shape: {"train_X": x[..., :3, :], "train_Y": 50 * x[..., :3, :1]},
}


def create_models(model_class, kind="default", **options):
    """A batched model, and the model of each entry."""
    batch = model_class(POINTS, PADDED, **ARGUMENTS[kind](POINTS, POINTS.shape[:1]), **options)
    return batch, [
        model_class(x, duels[:count], **ARGUMENTS[kind](x, torch.Size()), **options)
        for x, duels, count in zip(POINTS, DUELS, COUNTS, strict=True)
    ]


@pytest.mark.parametrize(
    ("kind", "uses_point_space"),
    [*((kind, False) for kind in ARGUMENTS), ("other_answers", True), ("measurements", True)],
)
def test_each_entry_equals_the_single_model(kind, uses_point_space, monkeypatch):
    select_space(monkeypatch, uses_point_space)
    batch, singles = create_models(SkewGP, kind, num_samples=4000)
    objective = DuelMarginalLogLikelihood(batch.likelihood, fit_model(batch))
    values = objective()
    probabilities = batch.cross_validate()
    draws = sample_utilities(batch, POINTS[:, :3])
    for index, single in enumerate(singles):
        if not single.draws.data.observations.row_count:
            continue  # Its fit has no evidence to maximise.
        own = probabilities[index][~probabilities[index].isnan()]
        torch.testing.assert_close(own, fit_model(single).cross_validate(), atol=1e-3, rtol=0)
        expected = DuelMarginalLogLikelihood(single.likelihood, single)()
        torch.testing.assert_close(values[index], expected, atol=1e-2, rtol=0)
        assert_same_distribution(draws[index], sample_utilities(single, POINTS[index, :3]))


def test_an_entry_without_answers_keeps_its_prior():
    batch, singles = create_models(HallucinationBeliever)
    actual, expected = fit_model(batch).posterior(POINTS), singles[2].posterior(POINTS[2])
    torch.testing.assert_close(actual.mean[2], expected.mean, atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.variance[2], expected.variance, atol=1e-4, rtol=0)
    assert torch.equal(batch.winner[2], singles[2].winner)


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_shapes_with_two_batch_dimensions(model_class):
    options = {"num_samples": 2} if model_class is SkewGP else {"hallucinate_winner": True}
    model = fit_model(
        model_class(POINTS.view(2, 2, 8, 2), PADDED.view(2, 2, 12, 2), judges=[0, 1] * 6, **options)
    )
    ensemble, x = (2,) * (model_class is SkewGP), torch.rand(7, 1, 1, 3, 2).double()
    assert model.batch_shape == (2, 2, *ensemble)
    plain, noisy = model.posterior(x), model.posterior(x, observation_noise=True)
    assert plain.mean.shape == model.posterior(x, judge=1).mean.shape == (7, 2, 2, *ensemble, 3, 1)
    noise = model.noise_std.square().view(2, 2, *[1] * len(ensemble), 1, 1)
    torch.testing.assert_close(noisy.variance, plain.variance + noise)
    assert model.duel_probability(x[..., 0, :], x[..., 1, :]).shape == (7, 2, 2)
    assert (model.winner.shape, model.best_f.shape) == ((2, 2, 1, 2), (2, 2))
    longer = model.condition_on_duels(*torch.rand(2, 2, 2, 3, 2))
    assert longer.cross_validate().shape == (2, 2, 15)
    measured = model.condition_on_observations(model.winner, torch.ones(2, 2, 1, 1).double())
    assert measured.posterior(x).mean.shape == plain.mean.shape


def test_a_state_dict_restores_a_batch():
    source, restored = (create_models(HallucinationBeliever)[0] for _ in range(2))
    restored.load_state_dict(fit_model(source).state_dict())
    assert torch.equal(restored.posterior(POINTS).mean, source.posterior(POINTS).mean)


def test_a_parameter_that_entries_would_share_raises():
    with pytest.raises(ValueError, match=r"mean\.weights needs batch_shape=\(4,\)"):
        SkewGP(POINTS, DUELS, mean_module=LinearMean(2))


@pytest.mark.filterwarnings("ignore::botorch.exceptions.BotorchWarning")
@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_acquisitions_value_each_entry(model_class):
    model = create_models(model_class)[0]
    x, sampler = torch.rand(3, 4, 2, 2).double(), SobolQMCNormalSampler(torch.Size([4096]))
    best_f = model.best_f[:, None] if model_class is SkewGP else model.best_f
    draws = model.posterior(x).rsample(torch.Size([4 if model_class is SkewGP else 8192]))[..., 0]
    draws = draws.movedim(-2, 1).flatten(0, 1) if model_class is SkewGP else draws
    improvements = (draws - model.best_f[:, None]).clamp_min(0)
    assert_mean(
        improvements[..., 0],
        LogExpectedImprovement(model, best_f[..., None])(x[..., :1, :]).exp(),
        1e-3,
    )
    assert_mean(
        improvements.amax(-1), qLogExpectedImprovement(model, best_f, sampler)(x).exp(), 1e-2
    )
    assert_mean(draws.amax(-1), AnalyticExpectedUtilityOfBestOption(model)(x), 1e-3)


def test_sample_paths_follow_each_entry():
    model = create_models(HallucinationBeliever)[0]
    paths = torch.cat(
        [draw_matheron_paths(model, torch.Size([20]))(POINTS[:, :3]) for _ in range(40)]
    )
    posterior = model.posterior(POINTS[:, :3])
    assert_mean(paths, posterior.mean[..., 0])
    assert_mean((paths - posterior.mean[..., 0]) ** 2, posterior.variance[..., 0])

"""Every acquisition runs, and has the values that it has on a dense GP written out here."""

from functools import partial

import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    UpperConfidenceBound,
    qLogExpectedImprovement,
)
from botorch.acquisition.predictive_entropy_search import qPredictiveEntropySearch
from botorch.exceptions import UnsupportedError
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import Kernel, MaternKernel
from gpytorch.means import Mean

from hbtorch import HallucinationBeliever, SkewGP
from tests.acquisition import cases
from tests.truth import assert_mean, random_duels

LENGTHSCALE, NOISE = 0.35, 0.2
WIDE_BOUNDS = torch.tensor([[-1.0, 0.0], [1.0, 3.0]], dtype=torch.float64)


@pytest.fixture(autouse=True)
def _disable_compiler():
    with cases.disable_compiler():
        yield


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", cases.get_cases())
def test_acquisition_is_usable(name):
    needs_ensemble = name == "qBayesianActiveLearningByDisagreement"
    cases.check_acquisition(
        name, partial(SkewGP, num_samples=32) if needs_ensemble else HallucinationBeliever
    )


def test_the_cases_cover_every_installed_class():
    assert set(cases.find_acquisition_classes()) == set(
        map(cases.get_class_name, cases.get_cases())
    )


def create_believer(X, comparisons, transformed, **options):
    kernel = MaternKernel().double()
    kernel.lengthscale = torch.tensor(LENGTHSCALE, dtype=torch.float64)
    transform = Normalize(2, bounds=WIDE_BOUNDS) if transformed else None
    return HallucinationBeliever(
        X, comparisons, kernel, transform, noise_std=NOISE, seed=0, **options
    )


class DenseGP(SingleTaskGP):
    """The textbook GP given the model's margins, on GPyTorch's stock prediction path."""

    def __init__(self, model, transformed):
        X, (winners, losers) = model.datapoints, model.comparisons.T
        signs = torch.eye(len(X)).double()[winners] - torch.eye(len(X)).double()[losers]
        scale = LENGTHSCALE * (WIDE_BOUNDS[1] - WIDE_BOUNDS[0] if transformed else 1)

        def compute_kernel(a, b):  # With a gradient at zero distance, unlike the plain formula.
            r = (
                5 * ((a[..., :, None, :] - b[..., None, :, :]) / scale).square().sum(-1) + 1e-30
            ).sqrt()
            return (1 + r + r**2 / 3) * torch.exp(-r)

        margins = model.draws.get_current().margins[0, 0]
        inverse = (
            signs @ compute_kernel(X, X) @ signs.T + 2 * NOISE**2 * torch.eye(len(signs)).double()
        ).inverse()

        class DenseMean(Mean):
            def forward(self, x):
                return compute_kernel(x, X) @ signs.T @ inverse @ margins

        class DenseKernel(Kernel):
            def forward(self, a, b, diag=False, **_):
                full = compute_kernel(a, b) - compute_kernel(
                    a, X
                ) @ signs.T @ inverse @ signs @ compute_kernel(X, b)
                return full.diagonal(dim1=-2, dim2=-1) if diag else full

        value = DenseMean()(model.winner)[:, None]
        super().__init__(
            model.winner, value, 0 * value + 1e12, None, DenseKernel(), DenseMean(), None
        )
        self.datapoints = X

    def posterior(self, X, output_indices=None, observation_noise=False, posterior_transform=None):
        noise = X.new_full((1, 1), NOISE**2) if observation_noise is True else observation_noise
        return super().posterior(X, output_indices, noise, posterior_transform)

    def get_fantasy_model(self, inputs, targets, noise=None):
        noise = torch.full_like(targets, NOISE**2) if noise is None else noise
        return super().get_fantasy_model(inputs, targets, noise=noise)

    def fantasize(self, X, sampler, observation_noise=None, **options):
        return super().fantasize(X, sampler, X.new_full((1, 1), NOISE**2), **options)


# Pathwise samples use other random features, and BALD needs an ensemble.
COMPARABLE = [n for n in cases.get_cases() if "Pathwise" not in n and not n.startswith("qBayesian")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transformed", [False, True])
@pytest.mark.parametrize("name", COMPARABLE)
def test_values_match_a_dense_gp(name, transformed):
    def evaluate(is_dense):
        def create_model(_, comparisons):
            duels = random_duels(14, points=11, seed=int(comparisons[:, 0].sum()))
            model = create_believer(*duels, transformed)
            return DenseGP(model, transformed) if is_dense else model

        function, shape = cases.build_acquisition(name, create_model)
        return function(torch.rand(4, *shape).double())

    torch.testing.assert_close(evaluate(False), evaluate(True), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("transformed", [False, True])
def test_hallucinated_winner_is_a_noisy_observation(transformed):
    duels = random_duels(12)
    plain, paper = (
        create_believer(*duels, transformed, hallucinate_winner=flag) for flag in (False, True)
    )
    X = torch.cat([plain.winner, torch.rand(5, 2).double()])
    before, after = DenseGP(plain, transformed).posterior(X), paper.posterior(X)
    column = before.covariance_matrix[0]
    expected = before.covariance_matrix - column[:, None] * column / (column[0] + NOISE**2)
    torch.testing.assert_close(after.covariance_matrix, expected)
    shift = (after.mean - before.mean)[:, 0]
    torch.testing.assert_close(shift, column * shift[0] / column[0])


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_sample_paths_have_the_posterior_moments(model_class):
    options = {"num_samples": 3} if model_class is SkewGP else {"hallucinate_winner": True}
    model = model_class(*random_duels(25, points=9), input_transform=Normalize(2), **options)
    X = torch.cat([model.datapoints[:3], torch.rand(3, 2).double()])
    paths = torch.cat([draw_matheron_paths(model, torch.Size([50]))(X) for _ in range(40)])
    posterior = model.posterior(X)
    assert_mean(paths, posterior.mean[..., 0])
    assert_mean((paths - posterior.mean[..., 0]) ** 2, posterior.variance[..., 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "build", [LogExpectedImprovement, UpperConfidenceBound, qLogExpectedImprovement]
)
def test_optimize_acqf_beats_a_grid(build, dtype):
    X, comparisons = random_duels(15)
    model = HallucinationBeliever(X.to(dtype), comparisons)
    function = build(model, 4.0 if build is UpperConfidenceBound else model.best_f)
    _, value = optimize_acqf(function, cases.BOUNDS.to(dtype), 1, num_restarts=8, raw_samples=128)
    assert value >= function(torch.rand(200, 1, 2, dtype=dtype)).max() - 1e-3


@pytest.mark.filterwarnings("ignore")
def test_entropy_search_runs_without_gradients_on_a_confident_model():
    model = HallucinationBeliever(*random_duels(150, points=40))
    function = qPredictiveEntropySearch(model, model.winner)
    options = {"with_grad": False, "maxiter": 5}
    assert optimize_acqf(function, cases.BOUNDS, 1, 2, 32, options)[1] > 0


def test_meaningless_operations_are_call():
    X, comparisons = random_duels(5)
    model, exact = HallucinationBeliever(X, comparisons), SkewGP(X, comparisons, num_samples=4)
    fantasy = model.fantasize(X[:1], SobolQMCNormalSampler(torch.Size([2])))
    for call in (
        lambda: model.condition_on_observations(X[:2], torch.tensor([[0, 1]])),
        lambda: model.set_train_data(X, comparisons),
        lambda: model.posterior(X, output_indices=[1]),
        lambda: exact.fantasize(X, SobolQMCNormalSampler(torch.Size([2]))),
        fantasy.hallucinate,
        lambda: fantasy.duel_probability(X[0], X[1]),
    ):
        with pytest.raises(UnsupportedError):
            call()

import copy
import math

import pytest
import torch
from botorch.exceptions import UnsupportedError
from botorch.models.transforms import Warp
from gpytorch import kernels
from gpytorch.constraints import Interval
from gpytorch.means import LinearMean
from gpytorch.priors import GammaPrior

from hbtorch import DuelMarginalLogLikelihood, HallucinationBeliever, Ranking, SkewGP
from hbtorch.distributions.ep import run_ep
from tests.models.helpers import SQUARE, fit_model, select_space
from tests.truth import random_duels


def assert_usable(model):
    posterior = model.posterior(torch.rand(8, model.dim).to(model.datapoints))
    assert posterior.mean.isfinite().all()
    assert (posterior.variance > 0).all()
    assert model.best_f.isfinite()
    assert model.flip_probability > 0 or (model.draws.get_current().margins > 0).all()


@pytest.mark.parametrize("flip_probability", [None, 0])
@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_few_duels(count, flip_probability):
    for seed in range(10):
        duels = random_duels(count, dim=6, seed=seed)
        assert_usable(fit_model(HallucinationBeliever(*duels, flip_probability=flip_probability)))


def test_no_data_at_all():
    model = fit_model(HallucinationBeliever(torch.empty(0, 3), None))
    assert_usable(model)
    assert_usable(model.condition_on_duels(torch.zeros(3), torch.ones(3)))


CYCLE, REPEATS, CONTRADICTION = [(0, 1), (1, 2), (2, 0)], [(3, 4)] * 100, [(5, 6), (6, 5)]


@pytest.mark.parametrize("noise_std", [None, 1e-6])
@pytest.mark.parametrize(
    "duels", [CYCLE, REPEATS, CONTRADICTION, CYCLE + REPEATS + CONTRADICTION], ids=len
)
def test_inconsistent_and_repeated_answers(duels, noise_std):
    pytest.importorskip("arviz_stats")
    model = fit_model(SkewGP(torch.rand(7, 2).double(), duels, noise_std=noise_std))
    assert_usable(model)
    assert model.diagnostics().ess > 400


def test_a_noise_that_is_too_small_is_named():
    with pytest.raises(ValueError, match="noise_std=1e-12"):
        assert_usable(HallucinationBeliever(torch.rand(7, 2), CYCLE + REPEATS, noise_std=1e-12))


def test_noise_rises_with_flipped_answers():
    X, duels = random_duels(300, points=25, noise=0)
    uniforms, noises = torch.rand(300, 1), []
    for rate in (0, 0.1, 0.3, 0.5):
        model = fit_model(
            SkewGP(
                X,
                torch.where(uniforms < rate, duels.flip(1), duels),
                flip_probability=0,
                num_samples=256,
            )
        )
        noises.append(float(model.noise_std))
    assert noises == sorted(set(noises))
    assert (model.duel_probability(X[1:], X[:-1]) - 0.5).abs().mean() < 0.08


def test_the_threshold_follows_the_judge():
    X, pairs = random_duels(300, points=40)
    margins = -(3 * X[:, 0])[pairs].add(0.1 * torch.randn(300, 2)).diff()[:, 0]
    pairs, rates = torch.where(margins[:, None] > 0, pairs, pairs.flip(1)), []
    for threshold in (0.1, 0.6):
        tied = margins.abs() < threshold
        model = fit_model(SkewGP(X, pairs[~tied], ties=pairs[tied], num_samples=256))
        a, b = X[pairs.T]
        rates.append(
            (
                tied.double().mean(),
                1 - (model.duel_probability(a, b) + model.duel_probability(b, a)).mean(),
            )
        )
    for observed, predicted in rates:
        assert abs(observed - predicted) < 3 * math.sqrt(observed * (1 - observed) / 300)


def test_an_irrelevant_feature_gets_a_long_lengthscale():
    X, duels = random_duels(80, dim=1, seed=1)
    model = fit_model(HallucinationBeliever(torch.cat([X, torch.rand_like(X)], 1), duels))
    relevant, irrelevant = model.prior_covar_module.lengthscale[0]
    assert irrelevant > 2 * relevant


@pytest.mark.parametrize(
    "create_kernel",
    [
        lambda: kernels.ScaleKernel(
            kernels.RBFKernel(ard_num_dims=2), outputscale_prior=GammaPrior(2, 1)
        ),
        kernels.LinearKernel,
        lambda: kernels.MaternKernel(0.5, active_dims=[0]) + kernels.RBFKernel(active_dims=[1]),
        lambda: kernels.ScaleKernel(kernels.RBFKernel(active_dims=[1])),
        lambda: kernels.PeriodicKernel() * kernels.PolynomialKernel(2),
    ],
)
def test_any_kernel_is_fitted_in_place(create_kernel):
    kernel = create_kernel()
    model = HallucinationBeliever(*random_duels(30), kernel, noise_std=0.3)
    objective = DuelMarginalLogLikelihood(model.likelihood, model)
    before = objective()
    assert_usable(fit_model(model))
    assert objective() > before
    assert model.prior_covar_module is kernel
    assert model.noise_std == pytest.approx(0.3)


def test_unenforced_constraints_and_frozen_parameters_hold():
    bounded = kernels.RBFKernel(
        lengthscale_constraint=Interval(2, 3, transform=None, initial_value=2.5)
    )
    kernel = kernels.ScaleKernel(bounded)
    kernel.raw_outputscale.requires_grad_(False)
    fit_model(HallucinationBeliever(*random_duels(40), kernel, noise_std=0.1))
    assert bounded.lengthscale == 2
    assert kernel.raw_outputscale == 0


def create_gradient_arguments(kind, X, duels):
    """A model's arguments that bring in the hyperparameters of one ``kind``."""
    count, generator = len(duels), torch.Generator().manual_seed(0)
    coins = torch.randint(2, (count,), generator=generator)
    measurements = {"train_X": X[:5], "train_Y": 50 - 30 * (X[:5] - 0.3).norm(dim=1, keepdim=True)}
    return {
        "ties": {"comparisons": duels[5:], "ties": duels[:5]},
        "rankings": {"rankings": [Ranking([0, 1, 2]), Ranking([3], [1, 4, 5])]},
        "strengths": {"strengths": 1 + coins, "ties": duels[:5]},
        "order_bias": {"winner_shown_first": coins},
        "judges": {"judges": torch.arange(count) % 3, "rankings": [Ranking([0, 1, 2])]},
        "measurements": measurements,
        "known_variances": measurements | {"train_Yvar": torch.full((5, 1), 4.0)},
        "mean_module": {
            "mean_module": LinearMean(2),
            "input_transform": Warp(2, [0], bounds=SQUARE),
        },
    }[kind]


@pytest.mark.parametrize("uses_point_space", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        "ties",
        "rankings",
        "strengths",
        "order_bias",
        "judges",
        "measurements",
        "known_variances",
        "mean_module",
    ],
)
def test_the_objective_has_the_right_gradient(kind, uses_point_space, monkeypatch):
    select_space(monkeypatch, uses_point_space)
    X, duels = random_duels(40, points=12, noise=0.5)
    arguments = {"comparisons": duels} | create_gradient_arguments(kind, X, duels)
    model = HallucinationBeliever(X, **arguments, flip_probability=0)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    objective = DuelMarginalLogLikelihood(model.likelihood, model)
    objective().backward()
    for name, parameter in model.named_parameters():
        step = 1e-4 * torch.randn_like(parameter)
        parameter.data += step
        above = objective()
        parameter.data -= 2 * step
        below = objective()
        parameter.data += step
        analytic = 0 if parameter.grad is None else (parameter.grad * step).sum().item()
        assert (above - below).item() / 2 == pytest.approx(analytic, rel=2e-3, abs=1e-9), name


def test_the_flip_probability_follows_the_judge():
    X, duels = random_duels(400, points=20, noise=0)
    uniforms = torch.rand(400, 1)
    for rate in (0, 0.15):
        flipped = torch.where(uniforms < rate, duels.flip(1), duels)
        model = fit_model(HallucinationBeliever(X, flipped))
        assert abs(model.flip_probability - rate) < 3 * math.sqrt(0.15 * 0.85 / 400)


def test_flips_are_off_if_the_kernel_or_the_noise_is_given():
    duels = random_duels(5)
    assert HallucinationBeliever(*duels).flip_probability > 0
    assert HallucinationBeliever(*duels, kernels.RBFKernel()).flip_probability == 0
    assert HallucinationBeliever(*duels, noise_std=0.1).flip_probability == 0
    fixed = fit_model(HallucinationBeliever(*duels, flip_probability=0.2))
    assert fixed.flip_probability == pytest.approx(0.2)


def test_a_second_fit_changes_nothing():
    model = fit_model(HallucinationBeliever(*random_duels(40)))
    before = copy.deepcopy(model.state_dict())
    torch.testing.assert_close(fit_model(model).state_dict(), before, rtol=0, atol=0)


def test_fit_options_take_effect():
    values = []
    for options in ({"timeout_sec": 0}, {"options": {"maxiter": 1}}, {}):
        model = fit_model(HallucinationBeliever(*random_duels(60)), optimizer_kwargs=options)
        values.append(DuelMarginalLogLikelihood(model.likelihood, model)().item())
    assert values == sorted(set(values))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"max_iter": 3}, "max_iter"),
        ({"optimizer": print}, "optimizer"),
        ({"optimizer_kwargs": {"method": "Adam"}}, "method"),
        ({"optimizer_kwargs": {"options": {"maxitr": 3}}}, "maxitr"),
    ],
)
def test_unknown_fit_options_raise(options, name):
    with pytest.raises(UnsupportedError, match=name):
        fit_model(HallucinationBeliever(*random_duels(5)), **options)


def test_ep_at_its_iteration_limit_raises_and_changes_nothing(monkeypatch):
    def run_no_iteration(*arguments, **options):
        return run_ep(*arguments, **options | {"max_iterations": 0})

    model = HallucinationBeliever(*random_duels(40))
    objective, noise_std = DuelMarginalLogLikelihood(model.likelihood, model), model.noise_std
    monkeypatch.setattr("hbtorch.gp.evidence.run_ep", run_no_iteration)
    for call in (lambda: fit_model(model), objective, model.cross_validate):
        with pytest.raises(ValueError, match="EP does not converge"):
            call()
    assert model.noise_std == noise_std


def test_backward_twice_after_a_fit():
    model = fit_model(HallucinationBeliever(*random_duels(15)))

    def compute_moments(x):
        posterior = model.posterior(x)
        return posterior.mean, posterior.variance

    for q in (1, 1, 3):
        assert torch.autograd.gradcheck(
            compute_moments, torch.rand(2, q, 2).double().requires_grad_()
        )


@pytest.mark.parametrize("size", [3, 40])
def test_the_default_kernel_is_matern_plus_linear(size):
    ours = HallucinationBeliever(*random_duels(1)).prior_covar_module
    stock, linear = kernels.MaternKernel(ard_num_dims=2).double(), kernels.LinearKernel().double()
    stock.lengthscale = ours.lengthscale.detach()
    linear.variance = 12 / 2 * (2 * ours.raw_linear_std.detach()).exp()
    x, weights = torch.rand(size, 2).double().requires_grad_(), torch.rand(size, size)
    values = [ours(x).to_dense(), stock(x).to_dense() + linear(x - 0.5).to_dense()]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(ours(x, diag=True), values[1].diagonal())
    torch.testing.assert_close(*(torch.autograd.grad((v * weights).sum(), x) for v in values))


def test_float32():
    X, duels = random_duels(150, points=20, noise=0)
    model = fit_model(HallucinationBeliever(X.float(), duels.float()))
    assert_usable(model)
    assert model.posterior(X.float()).variance.dtype == torch.float32

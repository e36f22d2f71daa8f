"""The models' posteriors against rejection sampling and closed forms."""

import math

import numpy as np
import pytest
import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.exceptions import SamplingWarning
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.kernels import LinearKernel
from scipy.special import ndtr

from hbtorch import HallucinationBeliever, Ranking, SkewGP
from hbtorch.distributions.mcmc import chains
from hbtorch.models import skew_gp
from tests.models.helpers import K, X, create_kernel, select_space
from tests.truth import (
    assert_mean,
    assert_same_distribution,
    mean_and_error,
    random_duels,
    simulate_answers,
)

ANSWERS = {
    "duels": {"duels": [(0, 1), (1, 2), (3, 0), (0, 1)]},
    "best_of_three": {"duels": [(0, 1, 2), (3, 0, 1)]},
    "ties": {"duels": [(0, 1)], "ties": [(2, 0), (1, 3)], "threshold": 0.4},
    "rankings": {"rankings": [Ranking([2, 0], [1, 3]), Ranking([3, 0, 1])]},
}


def create_model(
    model_class, backend, duels=None, ties=None, rankings=None, threshold=None, **options
):
    return model_class(
        X.to(backend.device),
        duels,
        create_kernel(),
        ties=ties,
        rankings=rankings,
        tie_threshold=threshold,
        **options,
    )


@pytest.mark.parametrize("space", ["duel", "point"])
@pytest.mark.parametrize("kind", ANSWERS)
def test_skew_gp_matches_a_simulated_judge(backend, monkeypatch, kind, space):
    if backend.interpreted and (kind, space) not in [("ties", "duel"), ("rankings", "point")]:
        pytest.skip("too slow for the interpreter")
    select_space(monkeypatch, space == "point")
    answers, count = ANSWERS[kind], backend.draws(20_000, 200)
    model = create_model(SkewGP, backend, **answers, noise_std=0.4, num_samples=count)
    truth, points = simulate_answers(K, 0.4, **answers), X.to(backend.device)
    posterior = model.posterior(points)
    assert posterior.mean.device.type == backend.device.type
    assert_same_distribution(posterior.rsample()[0, :, :, 0], truth)

    # A probability's variance over hallucinations is below 0.25. Allow for autocorrelation.
    margins = truth[:, :4] - truth[:, 4:] - answers.get("threshold", 0)
    expected, error = mean_and_error(ndtr(margins / (0.4 * math.sqrt(2))))
    probabilities = model.duel_probability(points[:4], points[4]).cpu().numpy()
    assert (abs(probabilities - expected) < 4 * np.hypot(error, math.sqrt(0.25 / count))).all()


def test_hallucinations_average_to_the_closed_form(compiled_backend):
    model = create_model(HallucinationBeliever, compiled_backend, [(0, 2)], noise_std=0.3)
    points = X[[0, 2]].to(compiled_backend.device)
    differences = torch.cat(
        [-model.hallucinate(seed).posterior(points).mean.diff(dim=0) for seed in range(600)]
    )
    variance = float(2 - 2 * K[0, 2])
    assert_mean(differences, variance * math.sqrt(2 / math.pi) / math.sqrt(variance + 2 * 0.3**2))


def test_mixture_matches_botorchs():
    model = SkewGP(*random_duels(10), num_samples=7)
    ours = model.posterior(torch.rand(3, 4, 2).double(), observation_noise=True)
    stock = GaussianMixturePosterior(ours.distribution)
    assert ours.mean.shape == (3, 7, 4, 1)
    torch.testing.assert_close(
        ours.mixture_covariance_matrix, stock.mixture_covariance_matrix.to_dense()
    )
    shape, normals = torch.Size([5]), torch.randn(5, 3, 7, 4).double()
    torch.testing.assert_close(
        *(p.rsample_from_base_samples(shape, normals) for p in (ours, stock))
    )


def test_quantiles_are_skewed_as_the_truth_is():
    duels = [(0, 1), (0, 2), (0, 4)]
    model = SkewGP(X, duels, create_kernel(), noise_std=0.05, num_samples=40_000)
    levels = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)
    quantiles = model.posterior(X).quantile(levels)[..., 0].numpy()
    assert_mean(
        simulate_answers(K, 0.05, duels=duels)[:, None] < quantiles, levels[:, None], 0.0025
    )


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_many_points_give_the_same_posterior_as_few(model_class):
    model, points = model_class(*random_duels(10)), torch.rand(300, 2).double()
    many, few = (model.posterior(x, observation_noise=True) for x in (points, points[:5]))
    torch.testing.assert_close(many.mean[..., :5, :], few.mean)
    torch.testing.assert_close(many.variance[..., :5, :], few.variance)
    assert many.rsample().shape == (1, *many.mean.shape)


def test_default_draws_have_converged():
    pytest.importorskip("arviz_stats")
    ess, r_hat = SkewGP(*random_duels(60, points=30)).diagnostics()
    assert ess > 400
    assert r_hat < 1.01


def test_diagnostics_flag_chains_that_disagree():
    pytest.importorskip("arviz_stats")
    model = SkewGP(*random_duels(5), num_samples=400)
    model.draws.get_current().margins[:100] += 3
    assert model.diagnostics().r_hat > 1.1


def test_defaults_say_why_they_stopped_early(monkeypatch):
    monkeypatch.setattr(skew_gp, "MAX_WORK", 1e5)
    with pytest.warns(SamplingWarning, match="would take minutes"):
        assert SkewGP(*random_duels(5)).num_samples < 2048


@pytest.mark.parametrize("shift", [0, 1e-9])
def test_a_winner_in_fresh_rows_is_the_same_winner(shift):
    points = torch.rand(51, 3, dtype=torch.float64)
    challengers = torch.arange(1, 51)
    shared = HallucinationBeliever(points, torch.stack([0 * challengers, challengers], 1), seed=0)
    copies = points[:1] + shift * torch.randn(50, 3, dtype=torch.float64)
    fresh = HallucinationBeliever(
        torch.cat([points, copies]), torch.stack([challengers + 50, challengers], 1), seed=0
    )
    for moment in ("mean", "variance"):
        torch.testing.assert_close(
            *(getattr(m.posterior(points), moment) for m in (shared, fresh)), atol=1e-4, rtol=0
        )
    torch.testing.assert_close(fresh.winner, points[:1])


def test_the_sides_of_a_tie_do_not_matter():
    first, second = (
        HallucinationBeliever(X, [(0, 1)], ties=[tie], seed=0) for tie in ((1, 3), (3, 1))
    )
    assert torch.equal(first.posterior(X).mean, second.posterior(X).mean)


def test_equal_features_tell_nothing_of_the_utility():
    model = SkewGP(X[[0, 0]], [(0, 1)] * 200, num_samples=8)
    prior_variance = model.prior_covar_module(X, diag=True).detach().unsqueeze(1)
    torch.testing.assert_close(model.posterior(X).mixture_variance, prior_variance)
    assert model.duel_probability(X[0], X[0]).item() == pytest.approx(0.5, abs=1e-15)


def test_winner_rule():
    streak = [(0, 1)] * 10 + [(2, 0)]
    assert torch.equal(HallucinationBeliever(X, streak, noise_std=1.0).winner, X[2:3])
    model = HallucinationBeliever(X, [(0, 1), (0, 2), (0, 3), (2, 3)], noise_std=0.01)
    assert torch.equal(model.winner, X[:1])
    torch.testing.assert_close(model.best_f, model.posterior(X[:4]).mean.max())


def test_a_posterior_transform_keeps_the_mixture():
    model, points = SkewGP(*random_duels(10), num_samples=7), torch.rand(3, 4, 2).double()
    transform = ScalarizedPosteriorTransform(torch.tensor([-2.0]).double(), offset=1.0)
    plain, mapped = model.posterior(points), model.posterior(points, posterior_transform=transform)
    torch.testing.assert_close(mapped.mixture_mean, 1 - 2 * plain.mixture_mean)
    torch.testing.assert_close(mapped.mixture_variance, 4 * plain.mixture_variance)


@pytest.mark.parametrize("q", [4, 300])
@pytest.mark.parametrize(
    ("shape", "aligned_shape"),
    [
        ((1, 1), (1, 1)),
        ((7, 1, 1), (7, 1, 1)),
        ((3, 1, 1), (3, 1, 1, 1)),
        ((3, 7, 1, 1),) * 2,
        ((3, 1, 1, 1),) * 2,
    ],
    ids=str,
)
def test_observation_noise_broadcasts_over_points_or_components(shape, aligned_shape, q):
    model, points = SkewGP(*random_duels(10), num_samples=7), torch.rand(3, q, 2).double()
    noise = torch.rand(shape).double()
    plain, noisy = model.posterior(points), model.posterior(points, observation_noise=noise)
    torch.testing.assert_close(noisy.variance, plain.variance + noise.view(aligned_shape))
    torch.testing.assert_close(noisy.mixture_mean, plain.mixture_mean)


@pytest.mark.parametrize(
    ("flip", "noise_std", "count", "size", "max_warmup_work"),
    [(0.001, 0.15, 30, 1000, None), (0.003, 0.3, 20, 12_000, 0)],
)
def test_a_single_hallucination_flips_a_doubtful_answer_at_the_right_rate(
    flip, noise_std, count, size, max_warmup_work, monkeypatch
):
    if max_warmup_work is not None:  # As in a large data set, where the start must be right.
        monkeypatch.setattr(chains, "MAX_SOFT_WARMUP_WORK", max_warmup_work)
    # Each item beats the origin under a linear utility. The last answer contradicts the others.
    items = np.append(np.random.default_rng(0).uniform(0.02, 1, count), -0.6)
    points = torch.tensor([*items, 0]).view(-1, 1).expand(size, -1, -1)
    duels = torch.tensor([[index, count + 1] for index in range(count + 1)]).expand(size, -1, -1)
    kernel = LinearKernel().double()
    kernel.variance = 1.0
    model = HallucinationBeliever(points, duels, kernel, noise_std=noise_std, flip_probability=flip)
    rate = (model.draws.get_current().margins[0, :, -1] < 0).double().mean()

    slopes = np.linspace(-6, 6, 4001)
    wins = ndtr(slopes[:, None] * items / noise_std / 2**0.5)
    likelihoods = flip + (1 - 2 * flip) * wins
    weights = np.exp(-(slopes**2) / 2) * likelihoods.prod(1)
    expected = np.average(flip * (1 - wins[:, -1]) / likelihoods[:, -1], weights=weights)
    assert abs(rate - expected) < 4 * math.sqrt(expected * (1 - expected) / size)

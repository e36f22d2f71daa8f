"""Loops that PairwiseGP's users run, with only the two class names changed."""

import pytest
import torch
from botorch import fit_gpytorch_mll
from botorch.acquisition import AnalyticExpectedUtilityOfBestOption, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import LearnedObjective
from botorch.models import SingleTaskGP
from botorch.models.deterministic import FixedSingleSampleModel
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import kendalltau

from hbtorch import HallucinationBeliever, Ranking, SkewGP
from tests.models.helpers import create_ranking_dataset, fit_model

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOUNDS = torch.tensor([[0.0] * 3, [1.0] * 3], dtype=torch.float64)
SEARCH = {"num_restarts": 3, "raw_samples": 64}


def fit_pairs(points, compute_utility):
    """A fitted model of the duels between consecutive points."""
    pairs = torch.arange(len(points)).view(-1, 2)
    comparisons = pairs.gather(1, compute_utility(points)[pairs].argsort(1, descending=True))
    model = HallucinationBeliever(points, comparisons, input_transform=Normalize(points.shape[1]))
    return fit_model(model)


def test_preference_loop_with_eubo():
    def compute_utility(x):
        return x @ torch.tensor([1.0, 2.0, 3.0]).to(x)

    X, held_out = torch.rand(40, 3).double(), torch.rand(200, 3).double()
    model = fit_pairs(X, compute_utility)
    assert (
        kendalltau(model.posterior(held_out).mean[:, 0], compute_utility(held_out)).statistic > 0.5
    )
    for _ in range(10):
        pair, _ = optimize_acqf(
            AnalyticExpectedUtilityOfBestOption(pref_model=model), BOUNDS, 2, **SEARCH
        )
        X = torch.cat([X, pair])
        model = fit_pairs(X, compute_utility)
    assert compute_utility(X).max() > max(5.7, compute_utility(X[:40]).max())


def test_preference_exploration_with_a_learned_objective():
    def compute_outcomes(x):
        return torch.stack([x[..., 0] + x[..., 1], x[..., 2] - x[..., 1]], -1)

    def compute_utility(y):
        return -(y - torch.tensor([1.2, 0.3])).norm(dim=-1)

    X = torch.rand(16, 3).double()
    outcome_model = SingleTaskGP(X, compute_outcomes(X))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(outcome_model.likelihood, outcome_model))
    Y = compute_outcomes(X)
    for _ in range(12):
        sample = FixedSingleSampleModel(model=outcome_model)
        eubo = AnalyticExpectedUtilityOfBestOption(
            pref_model=fit_pairs(Y, compute_utility), outcome_model=sample
        )
        Y = torch.cat([Y, sample(optimize_acqf(eubo, BOUNDS, 2, **SEARCH)[0]).detach()])
    objective = LearnedObjective(
        pref_model=fit_pairs(Y, compute_utility), sample_shape=torch.Size([8])
    )
    sampler = SobolQMCNormalSampler(torch.Size([16]))
    function = qLogNoisyExpectedImprovement(
        outcome_model, X, sampler, objective, prune_baseline=True
    )
    candidates, _ = optimize_acqf(function, BOUNDS, 2, **SEARCH, sequential=True)
    assert compute_utility(compute_outcomes(candidates)).max() > compute_utility(
        compute_outcomes(X)
    ).quantile(0.75)


def test_construct_inputs_reads_ranks():
    X = torch.rand(4, 3).double()
    inputs = HallucinationBeliever.construct_inputs(
        create_ranking_dataset(X, [[0, 1], [2, 3]], [[1, 0], [0, 1]])
    )
    assert inputs["comparisons"].tolist() == [[1, 0], [2, 3]]
    dataset = create_ranking_dataset(X, [[0, 1, 2], [1, 2, 3]], [[1, 2, 0], [1, 0, 1]])
    model = HallucinationBeliever(**HallucinationBeliever.construct_inputs(dataset))
    assert model.rankings == (Ranking((2, 0), (1,)), Ranking((2,), (1, 3)))


@pytest.mark.parametrize(
    "ranks", [[0, 0], [0, 0, 2], [0, 0, 0], [1, 0, 1, 3], [0, 0, 2, 2]], ids=str
)
def test_construct_inputs_reads_equal_ranks_as_ties(ranks):
    X, size = torch.eye(4, 3).double(), len(ranks)
    first = next(index for index, rank in enumerate(ranks) if ranks.count(rank) > 1)
    second = ranks.index(ranks[first], first + 1)
    model = SkewGP(
        **SkewGP.construct_inputs(create_ranking_dataset(X, [list(range(size))], [ranks]))
    )
    assert model.ties.tolist()[0] == [first, second]
    wins = model.duel_probability(X[:size, None], X[:size])
    assert abs(wins[first, second] - wins[second, first]) < 0.15
    is_better = torch.tensor(ranks)[:, None] < torch.tensor(ranks)
    assert ((wins - wins.T)[is_better] > 0.5).all()

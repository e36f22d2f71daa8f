import numpy as np
import pytest
import torch
from botorch.test_functions import Cosine8, Hartmann
from scipy.stats import norm

from hbtorch.problems import PROBLEMS, Judge, Problem


@pytest.mark.parametrize("name", PROBLEMS)
def test_utilities_have_unit_sd_and_stay_below_the_optimum(name):
    problem = PROBLEMS[name]()
    utilities = problem.utility(np.random.default_rng(0).random((20_000, problem.dim)))
    assert utilities.std() == pytest.approx(1)
    assert utilities.max() < problem.optimum


@pytest.mark.parametrize("function", [Hartmann(6), Hartmann(6, negate=True), Cosine8()])
def test_regret_vanishes_at_the_optimiser_whichever_way_the_function_points(function):
    problem = Problem.from_botorch(function)
    low, high = function.bounds
    assert problem.regret((function.optimizers[0] - low) / (high - low)) < 1e-4
    assert problem.regret(np.ones(problem.dim)) > 1


def test_utility_keeps_batch_dimensions_and_accepts_corners():
    assert PROBLEMS["ackley4"]().utility(np.ones((3, 2, 4))).shape == (3, 2)


@pytest.mark.parametrize(
    ("points", "message"),
    [([[0.5] * 3], "shape"), ([[0.5, 1.5]], "unit cube"), ([[0.5, np.nan]], "unit cube")],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(ValueError, match=message):
        PROBLEMS["branin"]().utility(points)


def test_a_constant_function_is_refused():
    with pytest.raises(ValueError, match="varies"):
        Problem(lambda x: np.zeros(len(x)), dim=2, maximum=0)


@pytest.mark.parametrize(
    ("margin", "noise", "flip", "probability"),
    [
        (0.3, 0, 0, 1),
        (-0.3, 0, 0, 0),
        (0, 0, 0, 0.5),
        (0.3, 0, 0.1, 0.9),
        (0.3, 0.3, 0, norm.cdf(0.5**0.5)),
        (0.3, 0.3, 0.1, 0.1 + 0.8 * norm.cdf(0.5**0.5)),
    ],
)
def test_the_judge_answers_at_the_expected_rate(margin, noise, flip, probability):
    judge, duel_count = Judge(lambda item: item, noise, flip, seed=0), 10_000
    rate = np.mean([judge.prefers_first(margin, 0) for _ in range(duel_count)])
    utilities = torch.tensor([margin, 0.0])
    pairs = torch.tensor([[0, 1]]).expand(duel_count, 2)
    winners, losers = Judge(utilities.__getitem__, noise, flip, seed=0).answer_duels(pairs)
    assert torch.equal(winners, 1 - losers)
    # Four standard errors: a correct judge fails on one seed in 16,000.
    tolerance = 4 * np.sqrt(probability * (1 - probability) / duel_count)
    assert [rate, float(losers.double().mean())] == pytest.approx([probability] * 2, abs=tolerance)


def test_the_seed_fixes_the_answers():
    def get_answers(seed):
        judge = Judge(lambda item: 0 * item, noise=1, seed=seed)
        batches = [judge.answer_duels(torch.arange(100).view(50, 2))[0].tolist() for _ in range(2)]
        assert batches[0] != batches[1]
        return [judge.prefers_first(0, 0) for _ in range(50)], batches

    assert get_answers(0) == get_answers(0) != get_answers(1)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_tensors_are_evaluated_and_judged_on_their_device(device):
    pairs = torch.rand(50, 2, 6, device=device)
    points = pairs.double().cpu()
    bowl = Problem(lambda x: -np.square(x).sum(-1), dim=6, maximum=0)
    cases = [(PROBLEMS["hartmann6"](), -Hartmann(6)(points)), (bowl, -points.square().sum(-1))]
    for problem, unscaled in cases:
        utilities = problem.evaluate(pairs)
        assert (utilities.device, utilities.dtype) == (pairs.device, torch.float64)
        torch.testing.assert_close((utilities / utilities.sum()).cpu(), unscaled / unscaled.sum())
        winners, losers = Judge(problem.evaluate, seed=0).answer_duels(pairs)
        assert torch.equal(winners + losers, pairs.sum(1))
        assert (problem.compute_regret(winners) < problem.compute_regret(losers)).all()


@pytest.mark.parametrize(("setting", "value"), [("noise", -1), ("noise", np.nan), ("flip", 1.5)])
def test_bad_judges_are_refused(setting, value):
    with pytest.raises(ValueError, match=setting):
        Judge(float, **{setting: value})

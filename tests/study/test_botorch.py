"""A study's BoTorch model, and the user's own acquisitions."""

import copy

import pytest
import torch
from botorch import acquisition as stock
from botorch import fit_gpytorch_mll
from botorch.acquisition.input_constructors import acqf_input_constructor

from hbtorch import Categorical, DuelMarginalLogLikelihood, DuelOptimizer, Float, Integer
from tests.study.test_ask_and_tell import SQUARE, as_lists, play

TARGET = torch.tensor([70.0, 20.0], dtype=torch.float64)
NAMED = {"x": Float(0.1, 10, log=True), "n": Integer(0, 5), "c": Categorical(["u", "v", "w"])}
STUDIES = {
    "box": {"bounds": 100 * SQUARE},
    "paper": {"bounds": SQUARE, "hallucinate_winner": True},
    "named": {"bounds": NAMED, "initial": {"x": 1, "n": 2, "c": "u"}},
    "guess": {"bounds": SQUARE, "prior_mean": lambda x: x[0]},
    "duplicates": {"choices": torch.arange(12.0).view(6, 2).exp().repeat(2, 1)},
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_model_has_the_studys_prior_and_a_refit_changes_nothing(name):
    optimizer = DuelOptimizer(**STUDIES[name], seed=0)
    items = [item for pair in play(optimizer, 1, str) for item in pair]
    optimizer.undo()
    for duel_count in (0, 12):
        play(optimizer, duel_count, str)
        model, X = optimizer.model, optimizer.coordinates(items)
        [expected] = optimizer.get_ranking(items[:1], reference=items[1])
        mean, std = model.posterior(X).mixture_mean, (expected["upper"] - expected["mean"]) / 1.645
        tolerance = 0.2 * std if duel_count else 1e-9
        assert float(mean[0] - mean[1]) == pytest.approx(expected["mean"], abs=tolerance)
        fit_gpytorch_mll(DuelMarginalLogLikelihood(model.likelihood, model))
        assert torch.equal(model.posterior(X).mixture_mean, mean)


def test_changing_the_model_does_not_affect_the_study():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    play(optimizer, 8)
    twin, X, model = copy.copy(optimizer), torch.rand(3, 2), optimizer.model
    expected = model.posterior(X).mixture_mean
    for tensor in [*model.parameters(), model.datapoints]:
        tensor.data += 0.5
    assert torch.equal(optimizer.model.posterior(X).mixture_mean, expected)
    assert as_lists([optimizer.best(), *optimizer.ask()]) == as_lists([twin.best(), *twin.ask()])


def compute_closeness(X):
    return -(X[:, 0] - TARGET).square().sum(1)


SCORES = {
    "detached": lambda X, weight: compute_closeness(X.detach()),
    "of parameters": lambda X, weight: compute_closeness(X.detach()) * weight,
    "NumPy": lambda X, weight: compute_closeness(torch.from_numpy(X.numpy())),
    "stepwise": lambda X, weight: compute_closeness((10 * X).round() / 10),
    "NaN": lambda X, weight: compute_closeness(X) + (0 * X).sqrt().sum((1, 2)),
    "misleading": lambda X, weight: 2 * compute_closeness(X.detach()) - compute_closeness(X),
}


@pytest.mark.parametrize("name", SCORES)
def test_an_acquisition_without_a_usable_gradient_is_maximised(name):
    class Acquisition(stock.AcquisitionFunction):
        def forward(self, X):
            return SCORES[name](X, torch.ones((), requires_grad=True))

    optimizer = DuelOptimizer(100 * SQUARE, acquisition=Acquisition, seed=0)
    assert play(optimizer, 2)[-1][1].tolist() == pytest.approx(TARGET.tolist(), abs=0.3)


class NearCorner(stock.AcquisitionFunction):
    def __init__(self, model, corner):
        super().__init__(model)
        self.corner = corner

    def forward(self, X):
        return -(X[:, 0] - self.corner).square().sum(1)


@acqf_input_constructor(NearCorner)
def construct_inputs(model, bounds):
    return {"model": model, "corner": 0.7 * torch.tensor(bounds)[:, 1].round()}


def test_an_input_constructor_supplies_arguments_and_the_gradient_is_followed():
    optimizer = DuelOptimizer([[0] * 8, [1] * 8], acquisition=NearCorner, seed=0)
    assert play(optimizer, 2, sum)[-1][1].tolist() == pytest.approx([0.7] * 8, abs=1e-4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("acquisition", ["default", "ei", "LogExpectedImprovement"])
def test_the_callers_autograd_mode_does_not_matter(mode, acquisition):
    optimizer, twin = (DuelOptimizer(SQUARE, acquisition=acquisition, seed=0) for _ in range(2))
    with mode():
        asked = play(optimizer, 3)
    assert list(map(as_lists, asked + play(optimizer, 1))) == list(map(as_lists, play(twin, 4)))

"""``prior_mean``, ``initial`` and ``fixed``."""

import math
import pickle

import pytest
import torch
from botorch.models import SingleTaskGP

from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint, Pool
from tests.study.test_ask_and_tell import SQUARE, play, utility
from tests.study.test_evidence import LINE, assert_survives_the_file

CUBE = torch.tensor([[0.0] * 5, [1.0] * 5], dtype=torch.float64)
OPTIMUM = torch.tensor([0.1, 0.9, 0.2, 0.85, 0.15], dtype=torch.float64)


def score_cube(x):
    return -float((x - OPTIMUM).square().sum())


@pytest.mark.parametrize("acquisition", ["default", "ei", "LogExpectedImprovement"])
def test_a_good_guess_in_any_units_leads_the_search(tmp_path, acquisition):
    def guess(x):
        return 1e6 + 1e3 * score_cube(x)

    optimizer = DuelOptimizer(CUBE, prior_mean=guess, acquisition=acquisition, seed=0)
    play(optimizer, 4, score_cube)
    assert score_cube(optimizer.best()) > -0.2  # The centre has -0.66.
    assert optimizer.model.duel_probability(*optimizer.coordinates([OPTIMUM, 1 - OPTIMUM])) > 0.75
    assert_survives_the_file(optimizer, tmp_path, prior_mean=guess)
    with pytest.raises(ValueError, match="prior_mean"):
        DuelOptimizer.load(tmp_path / "study.json")


@pytest.mark.parametrize("guess", [lambda x: -utility(x), lambda x: 0.1], ids=["wrong", "flat"])
def test_the_answers_overrule_a_useless_guess(guess):
    optimizer = DuelOptimizer(SQUARE, prior_mean=guess, seed=0)
    play(optimizer, 30)
    assert utility(optimizer.best()) > -0.1


def test_an_earlier_study_is_a_guess_that_it_cannot_change():
    earlier = DuelOptimizer({"x": Float(0, 10), "c": Categorical(["u", "v"])}, seed=0)
    play(earlier, 20, lambda item: (item["c"] == "v") - abs(item["x"] - 2) / 3)
    bounds = {"c": Categorical(["v", "u"]), "x": Float(1, 8)}
    optimizer = DuelOptimizer(bounds, prior_mean=earlier, seed=0)
    expected = earlier.best()
    while earlier.history:
        earlier.undo()
    for study in (pickle.loads(pickle.dumps(optimizer)), optimizer):
        assert study.best() == {"c": "v", "x": pytest.approx(expected["x"], abs=0.3)}


def test_an_earlier_pool_is_matched_by_label():
    earlier = DuelOptimizer(choices=["a", "b", "c", "d"], seed=0)
    earlier.tell_ranking("b", "a", "c", "d")
    assert DuelOptimizer(choices=["d", "c", "b"], prior_mean=earlier).best() == 2
    with pytest.raises(ValueError, match="prior_mean lacks the item 'e'"):
        DuelOptimizer(choices=["a", "b", "c", "d", "e"], prior_mean=earlier)


def test_a_model_is_a_guess():
    earlier, X = DuelOptimizer(SQUARE, seed=0), torch.rand(40, 2, dtype=torch.float64)
    play(earlier, 20)
    for model in (earlier.model, SingleTaskGP(X, X.new_tensor([[utility(x)] for x in X]))):
        optimizer = DuelOptimizer(SQUARE, prior_mean=model, seed=0)
        play(optimizer, 1)
        assert utility(optimizer.best()) > -0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_mean": 3}, "prior_mean must be a function"),
        ({"prior_mean": lambda x: math.nan}, "prior_mean must return one finite"),
        ({"prior_mean": lambda x: x}, "prior_mean must return one finite"),
        ({"prior_mean": DuelOptimizer(choices=LINE)}, "prior_mean and this study"),
        ({"initial": [2, 0]}, "initial.*outside the bounds"),
        ({"goal": "ranking"}, "goal must"),
    ],
)
def test_invalid_knowledge_is_named_and_creates_no_file(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        DuelOptimizer(SQUARE, autosave=tmp_path / "study.json", **options)
    assert not list(tmp_path.iterdir())


def test_a_good_initial_item_is_kept(tmp_path):
    optimizer = DuelOptimizer(CUBE, initial=OPTIMUM, seed=0)
    assert torch.equal(optimizer.best(), OPTIMUM)
    for _ in range(10):
        play(optimizer, 1, score_cube)
        assert score_cube(optimizer.best()) > -0.05
    assert_survives_the_file(optimizer, tmp_path)
    assert torch.equal(DuelOptimizer.load(tmp_path / "study.json").initial, OPTIMUM)


@pytest.mark.parametrize("acquisition", ["default", "ei"])
def test_a_bad_initial_item_is_replaced(acquisition):
    optimizer = DuelOptimizer(SQUARE, initial=[0.9, 0.1], acquisition=acquisition, seed=0)
    play(optimizer, 30)
    assert utility(optimizer.best()) > -0.1


def test_an_initial_item_is_replaced_only_on_evidence_about_it():
    optimizer = DuelOptimizer(choices=["a", "b", "c", "d"], initial="c", seed=0)
    optimizer.tell("a", "b")
    assert optimizer.best() == 2
    for _ in range(3):
        optimizer.tell("a", "c")
    assert optimizer.best() == 0


def test_a_failed_initial_item_is_not_recommended():
    optimizer = DuelOptimizer(SQUARE, initial=[0.5, 0.5], seed=0)
    optimizer.tell_invalid([0.5, 0.5])
    assert optimizer.best().tolist() != [0.5, 0.5]


@pytest.mark.parametrize("acquisition", ["default", "ei", "LogExpectedImprovement"])
def test_fixed_values_hold_in_every_ask(acquisition):
    bounds = {"a": Float(0, 1), "b": Float(0, 1), "n": Integer(0, 9), "c": Categorical(["u", "v"])}
    budget = LinearConstraint({"a": 1, "b": 1}, upper=1)
    optimizer = DuelOptimizer(bounds, constraints=[budget], acquisition=acquisition, seed=0)
    for fixed in [{"a": 0.7}, {"c": "v", "n": 3}, {"a": 0.2, "c": "u"}, {"b": 0.9}]:
        items = [*optimizer.ask(3, fixed=fixed), *optimizer.ask_batch(2, fixed=fixed)[1]]
        optimizer.tell(*items[:3])
        for item in [*items, optimizer.best(fixed=fixed)]:
            assert fixed.items() <= item.items() and item["a"] + item["b"] <= 1


def test_the_recommendation_depends_on_the_context():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    for context in [0.15, 0.85] * 20:
        pair = optimizer.ask(fixed={0: context})
        optimizer.tell(*sorted(pair, key=lambda x: abs(x[1] - x[0])))
    for context in (0.15, 0.85):
        item, confidence = optimizer.best(fixed={0: context}, with_confidence=True)
        assert item.tolist() == [context, pytest.approx(context, abs=0.1)]
        assert confidence.probability_beats_random > 0.8


def test_fixed_values_select_a_pools_items():
    rows = [[size, index % 3] for index, size in enumerate(range(12))]
    optimizer = DuelOptimizer(choices=Pool(rows, names=["size", "shop"]), seed=0)
    for shop in [0, 1, 2] * 4:
        pair = optimizer.ask(fixed={"shop": shop})
        assert [item % 3 for item in pair] == [shop, shop]
        optimizer.tell(*sorted(pair, reverse=True))
    assert [optimizer.best(fixed={"shop": shop}) for shop in range(3)] == [9, 10, 11]


@pytest.mark.parametrize(
    ("space", "fixed"),
    [
        ({"bounds": SQUARE}, {"x": 0}),
        ({"bounds": SQUARE}, {0: 2}),
        ({"bounds": SQUARE}, {0: math.nan}),
        ({"bounds": SQUARE}, [0.5]),
        ({"bounds": SQUARE}, {0: 0.5, 1: 0.5}),
        ({"bounds": SQUARE, "constraints": [LinearConstraint({0: 1, 1: 1}, upper=0.5)]}, {0: 0.9}),
        ({"choices": LINE}, {0: 0.123}),
        ({"choices": LINE}, {0: 0.5}),
    ],
)
def test_invalid_fixed_values_are_named_and_open_no_ask(space, fixed):
    optimizer = DuelOptimizer(**space, seed=0)
    play(optimizer, 2, str)
    with pytest.raises(ValueError, match="fixed"):
        optimizer.ask(fixed=fixed)
    assert optimizer.open_asks == []

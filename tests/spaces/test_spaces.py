import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint
from tests.study.test_ask_and_tell import SQUARE, as_lists, play


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_constraint_holds_and_its_boundary_is_searched(dtype):
    optimizer = DuelOptimizer(
        SQUARE.to(dtype), constraints=[LinearConstraint({0: 1, 1: 1}, upper=1)], seed=0
    )
    asked = [optimizer.ask(), optimizer.ask()]
    assert as_lists(asked[0]) != as_lists(asked[1])
    optimizer.tell([0.9, 0.6], [0.1, 0.1])  # A result from before the constraint.
    asked += play(optimizer, 40, lambda x: -float((x - torch.tensor([0.9, 0.6])).norm()))
    assert all(item.sum() <= 1 and item.dtype == dtype for pair in asked for item in pair)
    assert optimizer.best().tolist() == pytest.approx([0.65, 0.35], abs=0.05)


@pytest.mark.parametrize("kind", [Float, Integer])
def test_a_mixture_sums_to_its_total(kind):
    total = LinearConstraint({"a": 1, "b": 1, "c": 1}, 100, 100)
    optimizer = DuelOptimizer(
        {"a": Integer(0, 100), "b": kind(0, 100), "c": kind(10, 50)}, constraints=[total], seed=0
    )
    asked = play(optimizer, 30, lambda x: -math.hypot(x["a"] - 20, x["b"] - 50))
    assert all(
        sum(item.values()) == pytest.approx(100, abs=1e-7) for pair in asked for item in pair
    )
    assert optimizer.best() == pytest.approx({"a": 20, "b": 50, "c": 30}, abs=6)


def test_answers_rounded_off_an_equality_still_guide_the_search():
    cube = torch.tensor([[0.0] * 3, [1.0] * 3])
    optimizer = DuelOptimizer(
        cube, constraints=[LinearConstraint({0: 1, 1: 1, 2: 1}, 1, 1)], seed=0
    )
    ideal = torch.tensor([0.7, 0.2, 0.1])
    for _ in range(30):
        weighed = (0.999 * item for item in optimizer.ask())
        optimizer.tell(*sorted(weighed, key=lambda x: (x - ideal).norm()))
    assert optimizer.best().sum() == pytest.approx(1, abs=1e-6)
    assert (optimizer.best() - ideal).norm() < 0.1


def test_a_mixed_space_in_the_users_units():
    space = {
        "rate": Float(1e-6, 1, log=True),
        "layers": Integer(1, 9),
        "style": Categorical(["a", None, 2.5]),
    }
    optimizer = DuelOptimizer(space, seed=0)
    play(
        optimizer,
        50,
        lambda x: (
            -((math.log10(x["rate"]) + 4) ** 2) - abs(x["layers"] - 3) + 3 * (x["style"] is None)
        ),
    )
    best = optimizer.best()
    assert (best["layers"], best["style"]) == (3, None)
    assert math.log10(best["rate"]) == pytest.approx(-4, abs=0.5)
    X = optimizer.coordinates([best, best | {"style": "a"}])
    assert X[:, 2].tolist() == [1, 0]
    assert optimizer.model.duel_probability(*X) > 0.8


@pytest.mark.parametrize(
    "space",
    [
        {"r": Integer(0, 255), "g": Integer(0, 255), "b": Integer(0, 255), "alpha": Float(0, 1)},
        {f"c{i}": Categorical(list("abcdefghij")) for i in range(10)},
    ],
    ids=["colour", "categories"],
)
def test_huge_discrete_spaces_are_not_enumerated(space):
    optimizer = DuelOptimizer(space, seed=0)
    for a, b in play(optimizer, 10, lambda item: str(item)):
        assert a != b
        assert all(
            space[name].value(space[name].coordinate(value)) == value for name, value in a.items()
        )


@pytest.mark.parametrize(
    "space", [{"choices": torch.eye(3)}, {"bounds": {"x": Integer(0, 2)}}], ids=["pool", "box"]
)
@pytest.mark.parametrize("acquisition", ["default", "ei"])
def test_a_tiny_space_repeats_only_when_it_must(space, acquisition):
    optimizer = DuelOptimizer(**space, acquisition=acquisition, seed=0)
    play(optimizer, 1, str)
    pairs = [frozenset(map(str, optimizer.ask())) for _ in range(5)]
    assert all(len(pair) == 2 for pair in pairs)
    assert len(set(pairs[:3])) == (3 if acquisition == "default" else 2)
    assert len(set(map(str, optimizer.ask(3)))) == 3


def test_a_pool_with_repeated_rows_and_a_constant_column():
    optimizer = DuelOptimizer(choices=[[0, 5], [0, 5], [1, 5], [1, 5]], seed=0)
    assert all(a != b for a, b in play(optimizer, 15, float))
    assert optimizer.best() in (2, 3)


def test_a_large_pool():
    pool = torch.rand(20_000, 3)
    distances = (pool - 0.3).norm(dim=1)
    optimizer = DuelOptimizer(choices=pool, seed=0)
    play(optimizer, 50, lambda i: -distances[i])
    assert (distances < distances[optimizer.best()]).sum() < 20


PARAMETERS = st.one_of(
    st.builds(lambda low, span: Float(low, low + span), st.floats(-1e3, 1e3), st.floats(1e-3, 1e3)),
    st.builds(
        lambda low, ratio: Float(low, low * ratio, log=True),
        st.floats(1e-9, 1e3),
        st.floats(2, 1e6),
    ),
    st.builds(
        lambda low, span, log: Integer(low, low + span, log),
        st.integers(1, 99),
        st.integers(3, 999),
        st.booleans(),
    ),
    st.builds(lambda count: Categorical(range(count)), st.integers(3, 6)),
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(PARAMETERS, min_size=1, max_size=5),
    st.integers(0, 999),
    st.integers(2, 3),
    st.booleans(),
)
def test_asks_are_valid_in_any_space(parameters, seed, q, constrained):
    space = {f"p{i}": parameter for i, parameter in enumerate(parameters)}
    weights = {name: 1 / (p.high - p.low) for name, p in space.items() if isinstance(p, Float)}
    limit = sum(w * (0.3 * space[name].low + 0.7 * space[name].high) for name, w in weights.items())
    constraints = [LinearConstraint(weights, upper=limit)] if constrained and weights else []
    optimizer = DuelOptimizer(space, constraints=constraints, seed=seed)
    rng = np.random.default_rng(seed)
    asked = play(optimizer, 5, lambda _: rng.random(), q)
    for item in [optimizer.best(), *(item for ask in asked for item in ask)]:
        assert all(p.low <= item[name] <= p.high for name, p in space.items())
        assert all(
            isinstance(item[name], int) == (type(p) is not Float) for name, p in space.items()
        )
        assert not constraints or sum(w * item[name] for name, w in weights.items()) <= limit + 1e-9


NAMED = {"x": Integer(0, 5), "c": Categorical(["a", "b"])}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Float(1, 0), "low <= high"),
        (lambda: Float(0, 1, log=True), "low > 0"),
        (lambda: Float(0, math.inf), "finite"),
        (lambda: Integer(0.5, 3), "an integer"),
        (lambda: Categorical("abc"), "must be a list"),
        (lambda: Categorical(["a", "a"]), "different values"),
        (lambda: Categorical([object()]), "must be text"),
        (lambda: LinearConstraint({"x": 1}), "Expected a bound"),
        (lambda: DuelOptimizer({"x": (0, 1)}), "hbtorch.Float"),
        (lambda: DuelOptimizer(NAMED, constraints=[LinearConstraint({"c": 1}, 0)]), "weighs 'c'"),
        (lambda: DuelOptimizer(NAMED, constraints=[LinearConstraint({"x": 1}, 6)]), "infeasible"),
        (
            lambda: DuelOptimizer(NAMED, constraints=[LinearConstraint({"x": 1}, 1.2, 1.8)]),
            "infeasible",
        ),
        (lambda: DuelOptimizer(NAMED).tell({"x": 1}, {"x": 2, "c": "a"}), "keys"),
        (
            lambda: DuelOptimizer(NAMED).tell({"x": 1, "c": "z"}, {"x": 2, "c": "a"}),
            "c: 'z' is not among",
        ),
    ],
)
def test_bad_spaces_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()

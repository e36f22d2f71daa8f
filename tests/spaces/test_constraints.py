import itertools

import numpy as np
import pytest
from scipy import stats

from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint
from hbtorch.spaces import Box
from tests.study.test_ask_and_tell import play


def create_sum(parameters, lower=None, upper=None):
    bounds = {f"p{index}": parameter for index, parameter in enumerate(parameters)}
    return bounds, [LinearConstraint(dict.fromkeys(bounds, 1), lower, upper)]


def collect_items(bounds, constraints):
    optimizer = DuelOptimizer(bounds, constraints=constraints, seed=0)
    return [*itertools.chain(*play(optimizer, 6, str)), optimizer.best()]


@pytest.mark.parametrize(
    ("parameters", "total"),
    [
        ([Integer(0, 10**9)] * 3, 10**9),
        ([Integer(0, 10**15)] * 4, 10**15 + 1),
        ([Integer(0, 10**9)] * 3, 10),
        ([Integer(0, 10**9), Integer(0, 10**9), Float(0, 1)], 10**9 + 0.5),
        ([Integer(0, 1)] * 30, 3),
        ([Float(0, 1)] * 200, 1),
        ([Float(0, 1, step=0.05)] * 5, 1),
        ([Categorical([8, 1, 2.5, 4]), Integer(0, 3), Categorical([0, 16, 3])], 7),
    ],
)
def test_sums_are_exact(parameters, total):
    items = collect_items(*create_sum(parameters, total, total))
    assert all(abs(sum(item.values()) - total) < 1e-6 for item in items)
    assert len(set(map(str, items))) >= 3


def test_inequalities_may_imply_equalities():
    bounds = {"a": Integer(0, 5), "b": Integer(0, 5), "x": Float(0, 1), "y": Float(0, 1)}
    constraints = [
        LinearConstraint({"a": 1, "b": 1}, lower=10),
        LinearConstraint({"x": 1, "y": 1}, lower=1),
        LinearConstraint({"x": 1, "y": 1}, upper=1),
    ]
    items = collect_items(bounds, constraints)
    assert all(i["a"] == i["b"] == 5 and abs(i["x"] + i["y"] - 1) < 1e-8 for i in items)
    assert np.ptp([item["x"] for item in items]) > 0.3


@pytest.mark.parametrize(("count", "lower"), [(3, 1), (200, 1), (10, 0.999)])
def test_samples_are_uniform_on_a_simplex(count, lower):
    rows = Box(*create_sum([Float(0, 1)] * count, lower, 1)).sample(500, np.random.default_rng(0))
    for column in (0, -1):
        assert stats.kstest(rows[:, column], stats.beta(1, count - 1).cdf).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(25))
def test_integer_constraints_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    points = np.array(list(itertools.product(range(5), repeat=5)))
    matrix = rng.choice([-7, -3, -1, 1, 2, 5, 11], (2, 5))
    lower = matrix @ rng.choice(points)
    upper = lower + np.array([0, rng.integers(3)])
    sums = points @ matrix.T
    expected = set(map(tuple, points[((sums >= lower) & (sums <= upper)).all(1)].tolist()))
    bounds = dict.fromkeys("abcde", Integer(0, 4))
    constraints = [
        LinearConstraint(dict(zip(bounds, weights, strict=True)), *limits)
        for weights, *limits in zip(matrix, lower, upper, strict=True)
    ]
    if len(expected) < 2:
        with pytest.raises(ValueError, match="fewer than two"):
            Box(bounds, constraints)
    else:
        actual = set(map(tuple, Box(bounds, constraints).sample(2000, rng).tolist()))
        assert len(actual) >= 2
        assert actual <= expected


def test_a_step_gives_short_decimals_within_the_bounds():
    bounds = {"x": Float(0.1, 0.75, step=0.1), "y": Float(0.5, 40, log=True, step=2.5)}
    items = collect_items(bounds, ())
    assert {item["x"] for item in items} <= {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}
    assert all(item["y"] % 2.5 == 0.5 for item in items)
    with pytest.raises(ValueError, match="step must be positive"):
        Float(0, 1, step=0)

"""Uniform samples against exact probabilities. Each comparison allows 4.5 standard errors."""

from fractions import Fraction

import numpy as np
import pytest

from benchmarks.exact import polytopes
from exact_polytope import Polytope

COUNT = 20_000
POLYTOPES = {
    "segment": Polytope([[1], [-1]], [3, 1]),
    "cross": Polytope(*polytopes.build_cross_polytope(4)),
    "hull": Polytope.from_vertices(np.random.default_rng(0).lognormal(size=(15, 4)).round(1)),
    "flat": Polytope.create_simplex(6).cut([3, 1, 0, 0, -1, 0], 0.5).cut([0, 1, 1, 0, 0, 0], 0.6),
    "birkhoff": Polytope(*polytopes.build_birkhoff_polytope(4)),
}


@pytest.mark.parametrize("name", POLYTOPES)
def test_half_spaces_have_their_exact_probability(name):
    polytope, rng = POLYTOPES[name], np.random.default_rng(1)
    points = polytope.sample_points(COUNT, seed=2)
    A, b = map(np.array, polytope.get_inequalities())
    assert (points @ A.T <= b + 1e-9 * np.abs(A).sum(axis=1)).all()
    for quantile in (0.05, 0.3, 0.5, 0.9):
        normal = rng.integers(1, 9, polytope.dimension) * rng.choice([1, -1], polytope.dimension)
        offset = np.quantile(points @ normal, quantile).round(2)
        p = float(polytope.cut(normal, offset).volume(True) / polytope.volume(True))
        assert abs(np.mean(points @ normal <= offset) - p) < 4.5 * np.sqrt(p * (1 - p) / COUNT)


def test_axes_of_very_different_scales():
    tiny = Fraction(1, 10**200)
    trapezoid = Polytope.from_vertices([(0, 0), (0, tiny), (10**100, 0), (10**100, 3 * tiny)])
    assert trapezoid.sample_points(COUNT, 0)[:, 0].mean() / 1e100 == pytest.approx(7 / 12, abs=0.01)


def test_seed_and_count():
    cross = POLYTOPES["cross"]
    assert np.array_equal(
        cross.sample_points(5, 1), cross.sample_points(5, np.random.default_rng(1))
    )
    assert not np.array_equal(cross.sample_points(5), cross.sample_points(5))
    assert cross.sample_points(0).shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polytope([[1], [-1]], [0, -1]).sample_points(1), "empty"),
        (lambda: Polytope([[1]], [0]).sample_points(1), "unbounded"),
        (lambda: POLYTOPES["segment"].sample_points(-1), "count"),
        (lambda: POLYTOPES["segment"].sample_points(1, "a"), "seed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

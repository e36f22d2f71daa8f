"""Test functions that BoTorch lacks. Each maps the unit cube to a value to maximise."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from hbtorch.problems import Array, Problem


def create_with_searched_maximum(function: Callable[[Array], Array], dim: int) -> Problem:
    """A problem whose maximum is found by ascents from the best of many random points."""
    points = np.random.default_rng(0).random((20_000, dim))
    ascents = [
        minimize(lambda x: -function(x[None])[0], start, bounds=[(0, 1)] * dim)
        for start in points[np.argsort(function(points))[-30:]]
    ]
    return Problem(function, dim, -min(ascent.fun for ascent in ascents))


def goldstein_price() -> Problem:
    """The logarithm of the Goldstein-Price function on [-2, 2]², which has four optima."""

    def function(unit: Array) -> Array:
        x, y = (4 * unit - 2).T
        first = 19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2
        second = 18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2
        return -np.log((1 + (x + y + 1) ** 2 * first) * (30 + (2 * x - 3 * y) ** 2 * second))

    return Problem(function, 2, -np.log(3))


def langermann() -> Problem:
    """Five overlapping sets of ripples, on [0, 5]²."""
    centres = np.array([[3, 5], [5, 2], [2, 1], [1, 4], [7, 9]])
    heights = np.array([1, 2, 5, 2, 3])

    def function(unit: Array) -> Array:
        squared = ((5 * unit[:, None] - centres) ** 2).sum(-1)
        return -(np.exp(-squared / np.pi) * np.cos(np.pi * squared)) @ heights

    return create_with_searched_maximum(function, 2)


def schwefel(dim: int) -> Problem:
    """Many optima on [-500, 500] in each dimension, with the best far from the second best."""

    def function(unit: Array) -> Array:
        x = 1000 * unit - 500
        return (x * np.sin(np.sqrt(np.abs(x)))).sum(-1)

    return Problem(function, dim, 418.9828872724 * dim)


def cobb_douglas(dim: int) -> Problem:
    """Goods with diminishing returns, less their cost: smooth, concave and lopsided."""
    exponents = 0.8 * np.arange(1, dim + 1) / np.arange(1, dim + 1).sum()
    best = np.random.default_rng(dim).uniform(0.15, 0.85, dim)

    def function(x: Array) -> Array:
        # Each good's price equals its marginal benefit at `best`.
        return ((x / best) ** exponents).prod(-1) - (x / best) @ exponents

    return Problem(function, dim, 1 - exponents.sum())


def gp_sample(dim: int, lengthscale: float, seed: int) -> Problem:
    """A draw from a GP with a Matérn 5/2 kernel, built from random Fourier features."""
    rng, features = np.random.default_rng(seed), 256
    lengthscales = lengthscale * rng.lognormal(0, 0.3, (dim, 1))
    # The kernel's spectrum is a multivariate t distribution with five degrees of freedom.
    tails = np.sqrt(5 / rng.chisquare(5, features))
    frequencies = rng.standard_normal((dim, features)) * tails / lengthscales
    phases, weights = rng.uniform(0, 2 * np.pi, features), rng.standard_normal(features)
    return create_with_searched_maximum(lambda x: np.cos(x @ frequencies + phases) @ weights, dim)


def bumps(dim: int, count: int, seed: int) -> Problem:
    """Gaussian bumps of different widths, and of heights from 1 down to 0.5."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0.1, 0.9, (count, dim))
    widths = rng.uniform(0.06, 0.12, count) * np.sqrt(dim)

    def function(x: Array) -> Array:
        squared = ((x[:, None] - centres) ** 2).sum(-1) / widths**2
        return np.exp(-squared / 2) @ np.linspace(1, 0.5, count)

    return create_with_searched_maximum(function, dim)


def ideal_point(dim: int, falloff: Callable[[Array], Array], seed: int) -> Problem:
    """A person with one favourite point, who minds some oblique directions more than others.

    ``falloff`` decreases with the distance from that point, which is about 1 on average.
    """
    rng = np.random.default_rng(seed)
    favourite = 0.5 + rng.choice([-1, 1], dim) * rng.uniform(0.1, 0.4, dim)
    directions, _ = np.linalg.qr(rng.standard_normal((dim, dim)))
    weights = np.geomspace(1, 0.15, dim)
    metric = directions * weights * 2.5 / np.linalg.norm(weights)

    def function(x: Array) -> Array:
        return falloff(np.linalg.norm((x - favourite) @ metric, axis=-1))

    return Problem(function, dim, function(favourite[None])[0])


def saturating(dim: int, seed: int) -> Problem:
    """Half the features are better at one end of their range, so the optimum is on a face."""
    rng = np.random.default_rng(seed)
    ideal = np.where(np.arange(dim) % 2, rng.uniform(0.05, 0.95, dim), rng.integers(2, size=dim))
    weights, power = rng.uniform(0.5, 2, dim), np.where(np.arange(dim) % 2, 2, 1)
    return Problem(lambda x: -np.log1p(np.abs(x - ideal) ** power @ weights), dim, 0.0)


def zakharov(dim: int) -> Problem:
    """A narrow valley between steep sides, on [-0.3, 1.2] in each dimension."""

    def function(x: Array) -> Array:
        z = 1.5 * x - 0.3
        across = z @ (np.arange(1, dim + 1) * (-1) ** np.arange(dim)) / 2
        return -((z**2).sum(1) + across**2 + across**4)

    return Problem(function, dim, 0.0)


def bird() -> Problem:
    """Mishra's bird function on [-2π, 2π]², with peaks along the diagonal and two of them best."""

    def function(unit: Array) -> Array:
        x, y = (2 * np.pi * (2 * unit - 1)).T
        waves = np.sin(x) * np.exp((1 - np.cos(y)) ** 2) + np.cos(y) * np.exp((1 - np.sin(x)) ** 2)
        return -waves - (x - y) ** 2

    return create_with_searched_maximum(function, 2)


def alpine(dim: int) -> Problem:
    """The second Alpine function, a product of growing waves on [0, 10] in each dimension."""
    return create_with_searched_maximum(lambda x: (np.sqrt(10 * x) * np.sin(10 * x)).prod(-1), dim)


def colville() -> Problem:
    """Two coupled, curved valleys on [-1, 2]⁴."""

    def function(unit: Array) -> Array:
        a, b, c, d = (3 * unit - 1).T
        valleys = 100 * (a**2 - b) ** 2 + (a - 1) ** 2 + 90 * (c**2 - d) ** 2 + (c - 1) ** 2
        return -valleys - 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) - 19.8 * (b - 1) * (d - 1)

    return Problem(function, 4, 0.0)


def friedman() -> Problem:
    """Friedman's regression function: a curved ridge, a bowl and two slopes that end at a bound."""

    def function(x: Array) -> Array:
        a, b, c, d, e = x.T
        return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e

    return Problem(function, 5, 30.0)


def look_alike(dim: int, seed: int) -> Problem:
    """Sliders that set four visible traits through soft limits, judged against a target."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(0, 3 / np.sqrt(dim), (dim, 4))
    target = rng.uniform(0.1, 0.9, dim)

    def function(x: Array) -> Array:
        gaps = np.tanh((x - 0.5) @ mixing) - np.tanh((target - 0.5) @ mixing)
        return -np.linalg.norm(gaps, axis=-1)

    return Problem(function, dim, 0.0)


def weakest_link(dim: int, seed: int) -> Problem:
    """The worst of three qualities, each with a favourite point of its own."""
    rng = np.random.default_rng(seed)
    favourites, weights = rng.random((3, dim)), rng.lognormal(0, 0.7, (3, dim))
    return create_with_searched_maximum(
        lambda x: -np.sqrt(((x[:, None] - favourites) ** 2 * weights).sum(-1)).max(-1), dim
    )


def trid(dim: int) -> Problem:
    """A paraboloid with coupled neighbours, on [-dim², dim²] in each dimension."""

    def function(unit: Array) -> Array:
        x = dim**2 * (2 * unit - 1)
        return (x[:, 1:] * x[:, :-1]).sum(-1) - ((x - 1) ** 2).sum(-1)

    return Problem(function, dim, dim * (dim + 4) * (dim - 1) / 6)


def network(dim: int, seed: int) -> Problem:
    """A random neural network with one hidden layer. Its optimum lies on many bounds."""
    rng, units = np.random.default_rng(seed), 24
    inner = rng.normal(0, 5 / np.sqrt(dim), (dim, units))
    biases = rng.standard_normal(units)
    outer = rng.standard_normal(units)
    return create_with_searched_maximum(lambda x: np.tanh((x - 0.5) @ inner + biases) @ outer, dim)

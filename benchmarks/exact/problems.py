"""Random preference problems, and the ways to solve them with this package."""

from dataclasses import dataclass
from fractions import Fraction
from math import lcm
from typing import Any, Literal, Self

import numpy as np

from exact_polytope import Polytope, PreferencePosterior

type Attributes = Literal["decimal", "float", "binary"]


@dataclass(frozen=True)
class Problem:
    """Duels between random items, answered by weights drawn from the prior on [-1, 1]."""

    winners: np.ndarray
    losers: np.ndarray

    @classmethod
    def generate(
        cls, dimension: int, duels: int, attributes: Attributes, seed: int, flip: float = 0
    ) -> Self:
        """Attributes lie in [0, 1]: with two decimals, with all of a float's, or 0 or 1."""
        rng = np.random.default_rng([seed, dimension])
        weights, pairs = rng.uniform(-1, 1, dimension), []
        while len(pairs) < duels:
            a, b = rng.random((2, dimension)).round(
                {"binary": 0, "decimal": 2, "float": 17}[attributes]
            )
            if (a != b).any():
                pairs.append((a, b) if ((a - b) @ weights > 0) != (rng.random() < flip) else (b, a))
        winners, losers = np.array(pairs).transpose(1, 0, 2)
        return (
            cls(winners.astype(int), losers.astype(int))
            if attributes == "binary"
            else cls(winners, losers)
        )

    @property
    def dimension(self) -> int:
        return self.winners.shape[1]

    def build_inequalities(self) -> tuple[list[list[int]], list[int]]:
        """A and b as integers, which the baselines require."""
        units = np.eye(self.dimension, dtype=int)
        A = [*units.tolist(), *(-units).tolist()]
        for winner, loser in zip(self.winners.tolist(), self.losers.tolist(), strict=True):
            row = [Fraction(str(b)) - Fraction(str(a)) for a, b in zip(winner, loser, strict=True)]
            scale = lcm(*[value.denominator for value in row])
            A.append([int(value * scale) for value in row])
        return A, [1] * 2 * self.dimension + [0] * len(self.winners)

    def build_posterior(self, **settings: Any) -> PreferencePosterior:
        posterior = PreferencePosterior(self.dimension, **settings)
        for winner, loser in zip(self.winners, self.losers, strict=True):
            posterior = posterior.update(winner, loser, "a")
        return posterior


def compute_volume(A: Any, b: Any) -> Any:
    return Polytope(A, b).volume()


def compute_volume_and_mean(A: Any, b: Any) -> list[Any]:
    polytope = Polytope(A, b)
    return [polytope.volume(), *polytope.centroid()]

"""The functions of the weights whose exact posterior means `compare` checks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exact_polytope.budget import BudgetExceededError
from exact_polytope.comparison.report import Kind
from exact_polytope.geometry.integers import to_integer_array, to_unit_vectors
from exact_polytope.preferences.distribution import ANSWERS, Answer, Vector, WeightDistribution
from exact_polytope.rationals import Row

type Floats = NDArray[np.float64]
type Pairs = dict[str, tuple[Vector, Vector]]

_DEFAULT_DUEL_COUNT = 6
_MAX_PAIRED_ITEMS = 100
# How far a draw may violate a constraint, in posterior standard deviations across it. This admits
# models whose judge has a little noise.
_SUPPORT_TOLERANCE = 0.05
_ROUNDING_TOLERANCE = 1e-6  # Relative to the weights' magnitudes. This admits float32.


class Quantity(NamedTuple):
    """A function of the draws, its exact mean, and its exact variance or else 0."""

    kind: Kind
    name: str
    function: Callable[[Floats], Floats]
    exact: float
    variance: float = 0.0


class QuantityFactory:
    """Builds the quantities of an exact posterior. Its items are feature vectors."""

    def __init__(self, distribution: WeightDistribution) -> None:
        self._distribution = distribution
        self._mean = np.array(distribution.mean, dtype=float)
        self._covariance = np.array(distribution.covariance, dtype=float)
        self._stds = np.sqrt(self._covariance.diagonal())
        self._epsilon = float(distribution.epsilon)
        self._flip = float(distribution.flip)

    def select_duels(self, items: list[Vector]) -> Pairs:
        """The duels within the budget whose expected margin is nearest to epsilon."""
        points = np.array(items[:_MAX_PAIRED_ITEMS], dtype=float)
        first, second = np.triu_indices(len(points), 1)
        differences = points[first] - points[second]
        varies = ~self._is_constant(differences)
        first, second, differences = first[varies], second[varies], differences[varies]
        distances = np.abs(np.abs(differences @ self._mean) - self._epsilon)
        order = (distances / self._compute_std(differences)).argsort(stable=True)
        pairs = {}
        for index in order[:_DEFAULT_DUEL_COUNT]:
            i, j = first[index], second[index]
            with suppress(BudgetExceededError):
                self._distribution.get_linked_block(differences[index])
                pairs[f"item {i} v {j}"] = items[i], items[j]
        return pairs

    def build_moments(self) -> list[Quantity]:
        """The means and covariances of the weights that the prior does not fix."""

        def build_product(i: int, j: int) -> Quantity:
            return Quantity(
                "covariance",
                f"var(w[{i}])" if i == j else f"cov(w[{i}], w[{j}])",
                lambda w: (w[:, i] - self._mean[i]) * (w[:, j] - self._mean[j]),
                float(self._covariance[i, j]),
            )

        indices, units = self._stds.nonzero()[0].tolist(), np.eye(len(self._mean))
        means = [self._build_linear("mean", f"mean(w[{i}])", units[i]) for i in indices]
        return means + [build_product(*pair) for pair in combinations_with_replacement(indices, 2)]

    def build_answers(self, pairs: Pairs) -> Iterator[Quantity]:
        """The probability of each answer to each duel."""
        for name, (a, b) in pairs.items():
            probabilities = self._distribution.predict_answers(a, b)
            for answer, probability in zip(ANSWERS, probabilities, strict=True):
                if self._epsilon or answer == "a":
                    label = f"P({answer}), {name}"
                    yield self._build_answer(label, _subtract(a, b), answer, float(probability))

    def build_best_margin(self, items: list[Vector], best: int) -> Iterator[Quantity]:
        """The expected utility of the best item minus that of the second best."""
        differences = np.array([_subtract(items[best], item) for item in items])
        if others := (~self._is_constant(differences)).nonzero()[0].tolist():
            second = others[self._distribution.find_best([items[i] for i in others])]
            name = f"margin of item {best} over {second}"
            yield self._build_linear("best", name, differences[second])

    def build_support(self) -> Quantity:
        """Whether a draw clearly violates the prior or, at ``flip=0``, an answer."""
        rows = self._distribution.prior.get_rows()
        if not self._flip:
            rows += [row for _, answer_rows in self._distribution.answers for row in answer_rows]
        return Quantity(
            "support",
            "fraction outside the support",
            lambda draws: self.find_violations(draws, rows, _SUPPORT_TOLERANCE).astype(float),
            0.0,
        )

    def find_violations(self, draws: Floats, rows: list[Row], tolerance: float) -> NDArray[np.bool]:
        """Whether each draw violates a row by more than rounding and ``tolerance`` std."""
        magnitudes = np.abs(self._mean) + self._stds
        is_outside = np.zeros(len(draws), dtype=bool)
        for row in to_unit_vectors(to_integer_array(list(filter(any, rows)))):
            normal = row[:-1]
            rounding = _ROUNDING_TOLERANCE * np.abs(normal) @ magnitudes
            limit = max(tolerance * float(self._compute_std(normal)), rounding)
            is_outside |= draws @ normal + row[-1] < -limit
        return is_outside

    def _compute_std(self, forms: Floats) -> Floats:
        return np.sqrt(np.maximum(np.vecdot(forms @ self._covariance, forms), 0))

    def _is_constant(self, forms: Floats) -> NDArray[np.bool]:
        """Whether each linear form is constant up to rounding, as the sum on a simplex is."""
        return self._compute_std(forms) <= _ROUNDING_TOLERANCE * np.abs(forms) @ self._stds

    def _build_linear(self, kind: Kind, name: str, form: Floats) -> Quantity:
        variance = float(self._compute_std(form)) ** 2
        return Quantity(kind, name, lambda w: w @ form, float(form @ self._mean), variance)

    def _build_answer(
        self, name: str, difference: Floats, answer: Answer, probability: float
    ) -> Quantity:
        if self._is_constant(difference):
            return Quantity("duel", name, lambda w: np.full(len(w), probability), probability)
        total = 1 + self._flip if self._epsilon else 1
        low, high = self._flip / total, (1 - self._flip) / total

        def compute_likelihood(w: Floats) -> Floats:
            margin = w @ (-difference if answer == "b" else difference)
            is_tie = np.abs(margin) <= self._epsilon
            return np.where(is_tie if answer == "tie" else margin > self._epsilon, high, low)

        variance = max((probability - low) * (high - probability), 0)
        return Quantity("duel", name, compute_likelihood, probability, variance)


def _subtract(a: Vector, b: Vector) -> Floats:
    return np.array([x - y for x, y in zip(a, b, strict=True)], dtype=float)

"""`PreferencePosterior`: exact Bayesian inference of a utility's weights from duels."""

from functools import cached_property
from math import prod
from operator import mul
from typing import Any, NamedTuple, Self

import numpy as np
import sympy
from gmpy2 import mpq
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from exact_polytope.budget import parse_integer
from exact_polytope.geometry.linear_forms import Piece
from exact_polytope.geometry.polytope import Polytope
from exact_polytope.geometry.sampling import parse_sample_arguments
from exact_polytope.polynomials import parse_symbols
from exact_polytope.preferences.distribution import ANSWERS, Answer, Vector, WeightDistribution
from exact_polytope.preferences.features import FeatureMap
from exact_polytope.preferences.prior import Prior
from exact_polytope.printing import to_sympy, to_sympy_matrix
from exact_polytope.rationals import (
    parse_rational,
    parse_sequence,
    parse_vector,
)
lazy from exact_polytope.preferences import plotting


class Duel(NamedTuple):
    """The attributes of two items, as exact numbers, and the judge's answer."""

    a: Vector
    b: Vector
    answer: Answer


class PreferencePosterior:
    """The posterior over the weights w of a utility ``w · x``, from a uniform prior on a polytope.

    The judge prefers a if ``w · (a - b) > epsilon``, prefers b if that is below ``-epsilon``, and
    otherwise answers with a tie. An answer has likelihood ``1 - flip`` where it is correct and
    ``flip`` elsewhere. A posterior is immutable: ``update`` returns a new one.

    Args:
        dimension: the number of weights.
        bound: the prior is the box within ± this, by default 1; one number, or one for each weight.
        epsilon: the largest difference in utility that is a tie.
        flip: the likelihood of a wrong answer, from 0 to 1/2.
        prior: a bounded ``Polytope``, in place of the box. It may be flat, as the simplex is.
        features: ``dimension`` SymPy expressions of an item's attributes, in place of x.
        attributes: the symbols of ``features``, in the order of an item's entries. It is optional
            if they first occur in alphabetical order.
        max_vertices: the limit on the vertices of a block of linked weights, past which any method
            raises ``BudgetExceededError``; by default 1,000,000 / the number of those weights.

    Raises:
        ValueError: if an argument is out of range, or ``prior`` is empty or unbounded.
    """

    def __init__(
        self,
        dimension: int,
        bound: Any = None,
        epsilon: Any = 0,
        flip: Any = 0,
        *,
        prior: Polytope | None = None,
        features: Any = None,
        attributes: Any = None,
        max_vertices: int | None = None,
    ) -> None:
        self.dimension = parse_integer(dimension, "dimension")
        self.duels: tuple[Duel, ...] = ()
        exact_epsilon = parse_rational(epsilon, "epsilon")
        exact_flip = mpq(parse_rational(flip, "flip"))
        if exact_epsilon < 0:
            raise ValueError(f"epsilon must not be negative, got {epsilon!r}")
        if not 0 <= 2 * exact_flip <= 1:
            raise ValueError(f"flip must be between 0 and 1/2, got {flip!r}")
        if max_vertices is not None:
            max_vertices = parse_integer(max_vertices, "max_vertices")
        self._feature_map = FeatureMap(self.dimension, features, attributes)
        factors = _parse_prior(self.dimension, bound, prior, max_vertices)
        self._distribution = WeightDistribution(factors, exact_epsilon, exact_flip, factors.groups)

    @cached_property
    def bound(self) -> tuple[sympy.Rational, ...]:
        """The largest absolute value of each weight under the prior."""
        prior, bounds = self._distribution.prior, dict[int, Any]()
        for group in set(prior.groups):
            vertices = np.abs(np.array(prior.build_region(group).compute_vertices(), dtype=object))
            bounds.update(zip(group, vertices.max(axis=0), strict=True))
        return tuple(to_sympy(bounds[index]) for index in range(self.dimension))

    @property
    def prior(self) -> Polytope:
        """The support of the prior."""
        return self._distribution.prior.to_polytope()

    @property
    def epsilon(self) -> sympy.Rational:
        """The largest difference in utility that is a tie."""
        return to_sympy(self._distribution.epsilon)

    @property
    def flip(self) -> sympy.Rational:
        """The likelihood of a wrong answer."""
        return to_sympy(self._distribution.flip)

    @property
    def num_cells(self) -> int:
        """The number of convex pieces on which the density is constant."""
        return prod(block.cells.cell_count for block in self._distribution.blocks)

    @property
    def num_vertices(self) -> int:
        """The number of vertices, summed over the cells of each block of linked weights."""
        return sum(len(block.cells) for block in self._distribution.blocks)

    def __repr__(self) -> str:
        return (
            f"<PreferencePosterior: dimension {self.dimension}, {len(self.duels)} duels, "
            f"epsilon {self.epsilon}, flip {self.flip}>"
        )

    def update(self, a: Any, b: Any, answer: Answer) -> Self:
        """Condition on one more duel.

        Args:
            a: the attributes of the first item.
            b: the attributes of the second item.
            answer: ``"a"``, ``"b"`` or ``"tie"``.

        Returns:
            A new posterior.

        Raises:
            ValueError: if an argument is invalid, or the answer has probability zero.
        """
        if not isinstance(answer, str) or answer not in ANSWERS:
            raise ValueError(f'answer must be "a", "b" or "tie", got {answer!r}')
        features = self._feature_map
        duel = Duel(features.parse_item(a, "a"), features.parse_item(b, "b"), answer)
        distribution = self._distribution.condition(
            features.evaluate(duel.a), features.evaluate(duel.b), answer
        )
        posterior = object.__new__(type(self))
        vars(posterior).update(vars(self), duels=(*self.duels, duel), _distribution=distribution)
        return posterior

    def evidence(self) -> sympy.Rational:
        """Compute the marginal likelihood.

        Returns:
            The prior mean of the product of the answers' likelihoods.
        """
        return to_sympy(self._distribution.compute_evidence())

    def mean(self) -> tuple[sympy.Rational, ...]:
        """Compute the posterior mean.

        Returns:
            The mean of each of the ``dimension`` weights.
        """
        return tuple(map(to_sympy, self._distribution.mean))

    def covariance(self) -> sympy.Matrix:
        """Compute the posterior covariance.

        Returns:
            A dimension x dimension matrix.
        """
        return to_sympy_matrix(self._distribution.covariance)

    def compute_features(self, x: Any) -> tuple[sympy.Rational, ...]:
        """Evaluate the features of an item. An irrational value is rounded to 15 digits.

        Args:
            x: the item's attributes.

        Returns:
            The ``dimension`` numbers that the weights multiply; without ``features``, x itself.

        Raises:
            ValueError: if ``x`` is invalid, or a feature is not a finite real number there.
        """
        return tuple(map(to_sympy, self._feature_map.parse_features(x, "x")))

    def expected_utility(self, x: Any) -> sympy.Rational:
        """Compute the posterior mean of an item's utility.

        Args:
            x: the item's attributes.

        Returns:
            The expected utility.

        Raises:
            ValueError: if ``x`` is invalid.
        """
        features = self._feature_map.parse_features(x, "x")
        return to_sympy(sum(map(mul, self._distribution.mean, features, strict=True)))

    def best(self, items: Any) -> int:
        """Find the item of highest expected utility.

        Args:
            items: n x attributes.

        Returns:
            Its index; of equal items, the first.

        Raises:
            ValueError: if ``items`` is empty or invalid.
        """
        return self._distribution.find_best(self._feature_map.parse_pool(items, 1))

    def probability(self, a: Any, b: Any) -> tuple[sympy.Rational, sympy.Rational, sympy.Rational]:
        """Predict the judge's answer to a duel.

        Args:
            a: the attributes of the first item.
            b: the attributes of the second item.

        Returns:
            The probabilities of ``"a"``, ``"b"`` and ``"tie"``, which sum to 1.

        Raises:
            ValueError: if an item is invalid.
        """
        parse = self._feature_map.parse_features
        probabilities = self._distribution.predict_answers(parse(a, "a"), parse(b, "b"))
        p_a, p_b, p_tie = map(to_sympy, probabilities)
        return p_a, p_b, p_tie

    def best_duel(self, items: Any) -> tuple[int, int]:
        """Find the duel whose answer has the most mutual information with the weights.

        Args:
            items: n x attributes. Every pair is integrated.

        Returns:
            The indices of its two items.

        Raises:
            ValueError: if ``items`` is invalid or has fewer than two rows.
        """
        return self._distribution.find_best_duel(self._feature_map.parse_pool(items, 2))

    def compute_rank_probabilities(self, items: Any, max_rank: int | None = None) -> sympy.Matrix:
        """Compute each item's probability of each rank by utility: its rank acceptabilities.

        Args:
            items: n x attributes. Items whose utilities are always equal share their ranks equally.
            max_rank: the number of ranks to compute, by default n. Fewer cost far less.

        Returns:
            An n x max_rank matrix. Column 0 holds the probabilities of being the best.

        Raises:
            ValueError: if ``items`` is empty or invalid, or ``max_rank`` is not from 1 to n.
        """
        pool = self._feature_map.parse_pool(items, 1)
        rank_count = len(pool) if max_rank is None else parse_integer(max_rank, "max_rank")
        if rank_count > len(pool):
            raise ValueError(f"max_rank must be at most the {len(pool)} items, got {max_rank}")
        columns = enumerate(zip(*pool, strict=True))
        block = self._distribution.get_block([i for i, values in columns if len(set(values)) > 1])
        return to_sympy_matrix(block.compute_rank_probabilities(pool, rank_count))

    def compute_marginal_density(self, index: int, symbol: Any = None) -> sympy.Piecewise:
        """Compute the marginal posterior density of one weight.

        Args:
            index: the weight, from 0.
            symbol: the variable of the result; by default ``Symbol(f"w{index}")``.

        Returns:
            A piecewise polynomial that is 0 outside the weight's range.

        Raises:
            ValueError: if ``index`` is out of range, or the prior fixes the weight.
        """
        pieces = self._compute_density_pieces(index)
        (w,) = parse_symbols(sympy.Symbol(f"w{index}") if symbol is None else [symbol], "symbol")
        cases = [(sympy.S.Zero, sympy.Lt(w, to_sympy(pieces[0][0]), evaluate=False))]
        for _, high, polynomial in pieces:
            value = sympy.Add(*[to_sympy(c) * w**degree for degree, c in enumerate(polynomial)])
            cases.append((value, sympy.Le(w, to_sympy(high), evaluate=False)))
        return sympy.Piecewise(*cases, (sympy.S.Zero, sympy.true), evaluate=False)

    def sample_weights(self, count: int, seed: Any = None) -> NDArray[np.float64]:
        """Draw independent samples from the posterior.

        Args:
            count: the number of samples.
            seed: an int or a ``numpy.random.Generator``.

        Returns:
            count x dimension floats.

        Raises:
            ValueError: if ``count`` or ``seed`` is invalid.
        """
        count, rng = parse_sample_arguments(count, seed)
        samples = np.empty((count, self.dimension))
        for block in self._distribution.blocks:
            samples[:, block.group] = block.sampler.sample(count, rng)
        return samples

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot a two-dimensional posterior: its density, each duel's boundary, and its mean.

        Args:
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The axes. For three weights that sum to 1, they show the first two.

        Raises:
            ValueError: if the prior's affine hull does not have two dimensions.
        """
        return plotting.plot_posterior(self._distribution, ax)

    def plot_rank_probabilities(
        self, items: Any, labels: Any = None, max_rank: int | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot ``compute_rank_probabilities`` as a heat map.

        Args:
            items: n x attributes.
            labels: n names; by default the items' indices.
            max_rank: the number of ranks to show, by default n.
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The axes.

        Raises:
            ValueError: as ``compute_rank_probabilities``, or if there are not n labels.
        """
        probabilities = self.compute_rank_probabilities(items, max_rank)
        return plotting.plot_ranks(np.array(probabilities.tolist(), dtype=float), labels, ax)

    def plot_marginal_density(self, index: int, ax: Axes | None = None) -> Axes:
        """Plot ``compute_marginal_density`` as a curve.

        Args:
            index: the weight, from 0.
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The axes.

        Raises:
            ValueError: as ``compute_marginal_density``.
        """
        return plotting.plot_density(self._compute_density_pieces(index), index, ax)

    def plot_samples(
        self, indices: Any = (0, 1), count: int = 1000, seed: Any = None, ax: Axes | None = None
    ) -> Axes:
        """Plot two weights of ``sample_weights`` against each other.

        Args:
            indices: the weights on the horizontal and the vertical axis.
            count: the number of samples.
            seed: an int or a ``numpy.random.Generator``.
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The axes.

        Raises:
            ValueError: if ``indices`` is not a pair of weights, or as ``sample_weights``.
        """
        pair = list(map(self._parse_index, parse_sequence(indices, "indices")))
        if len(pair) != 2:
            raise ValueError(f"indices must have length 2, got length {len(pair)}")
        return plotting.plot_samples(self.sample_weights(count, seed)[:, pair], pair, ax)

    def _parse_index(self, index: Any) -> int:
        if parse_integer(index, "index", minimum=0) >= self.dimension:
            raise ValueError(f"index must be less than dimension={self.dimension}, got {index}")
        return int(index)

    def _compute_density_pieces(self, index: int) -> list[Piece]:
        index = self._parse_index(index)
        return self._distribution.get_block([index]).compute_marginal_density(index)


def _parse_prior(dimension: int, bound: Any, prior: Any, max_vertices: int | None) -> Prior:
    if prior is None:
        bound = 1 if bound is None else bound
        bounds = parse_vector(
            [bound] * dimension if np.ndim(bound) == 0 else bound, "bound", dimension
        )
        if min(bounds) <= 0:
            raise ValueError(f"bound must be positive, got {bound!r}")
        return Prior.from_bounds(bounds, max_vertices)
    if bound is not None:
        raise ValueError("bound and prior both define the prior: pass only one of them")
    if not isinstance(prior, Polytope) or prior.dimension != dimension:
        raise ValueError(f"prior must be a Polytope of dimension {dimension}, got {prior!r}")
    return Prior.from_polytope(prior, max_vertices)

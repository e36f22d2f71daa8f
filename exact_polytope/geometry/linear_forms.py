"""Integrals of functions of one affine form: powers, exponentials and marginal densities.

By Brion's formula, ``∫ f(form(x)) dx = Σ a F_j(λ)``, where λ runs over the form's values at the
vertices and F_j is the j-th antiderivative of f. The coefficients a do not depend on f. Only j = D
occurs unless the form is constant along an edge; then it is perturbed by ε times a generic form,
and the cone's term is the constant coefficient of a Laurent series in ε.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import comb, factorial, perm, prod
from operator import add

from gmpy2 import mpq, mpz

from exact_polytope.budget import check_limit
from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.decomposition import compute_tangent_cones, decompose_cells
from exact_polytope.geometry.integers import Integers
from exact_polytope.rationals import Rational, clear_denominators
from exact_polytope.recursion import reduce_balanced

type Expansion = dict[Rational, dict[int, Rational]]
"""The coefficient of ``F_j(λ)``, by λ and then by j."""

type Piece = tuple[Rational, Rational, list[Rational]]
"""An interval, and the coefficients of a polynomial on it in increasing degree."""

_BITS_PER_TERM = 512


def expand_form(
    cells: Cells, form: Sequence[Rational], weights: Integers | None = None
) -> Expansion:
    """The expansion for an affine ``form`` over bounded cells with cells x 1 ``weights``."""
    divisor, forms = clear_denominators([form])
    pieces = decompose_cells(cells, weights, skip_origin=False)
    cones = compute_tangent_cones(cells, pieces, forms)
    expansion: Expansion = {}
    for scale, (shift, value), edges, (weight,) in zip(*[a.tolist() for a in cones], strict=True):
        denominator = prod([-slope or -generic for generic, slope in edges], start=mpz(scale))
        factor = mpq(weight * mpz(scale) ** cells.dimension, denominator)
        series = _expand_reciprocal(edges)
        terms = expansion.setdefault(mpq(value, scale * divisor), {})
        for order, coefficient in enumerate(reversed(series)):
            if order:
                factor *= mpq(shift, scale * order)
            index = cells.dimension - order
            terms[index] = terms.get(index, 0) + factor * coefficient * divisor**index
    return expansion


def _expand_reciprocal(edges: list[list[int]]) -> list[Rational]:
    """The series of ``1 / Π (1 + ε generic / slope)``, up to the number of slopes that are 0."""
    pole_order = sum([not slope for _, slope in edges])
    series: list[Rational] = [1] + [0] * pole_order
    for generic, slope in edges if pole_order else ():
        if slope:
            ratio = mpq(generic, slope)
            for order in range(pole_order):
                series[order + 1] -= ratio * series[order]
    return series


def integrate_power(expansion: Expansion, exponent: int, max_terms: int) -> Rational:
    """The integral of ``form^exponent``. Its length is charged to ``max_terms``."""
    lengths = [max(abs(value.numerator), value.denominator).bit_length() for value in expansion]
    check_limit(exponent * sum(lengths) // _BITS_PER_TERM, max_terms, "terms")
    terms = [
        value**exponent * sum(a * value**j / perm(exponent + j, j) for j, a in coefficients.items())
        for value, coefficients in expansion.items()
    ]
    return reduce_balanced(add, terms)


def integrate_exponential(expansion: Expansion) -> dict[Rational, Rational]:
    """The integral of ``exp(form)``, as the coefficient of ``exp(λ)`` for each λ."""
    return {value: sum(coefficients.values()) for value, coefficients in expansion.items()}


def compute_density(expansion: Expansion) -> list[Piece]:
    """The unnormalised density of a non-constant form, as pieces in increasing order."""
    # For f = δ(· - t), F_j(λ) is (λ - t)^(j-1) / (j-1)! where λ > t, and 0 elsewhere.
    polynomial = [mpq(0)] * max(map(max, expansion.values()))
    pieces: list[Piece] = []
    for high, low in pairwise(sorted(expansion, reverse=True)):
        for j, coefficient in expansion[high].items():
            for degree in range(j):
                binomial = (-1) ** degree * comb(j - 1, degree) * high ** (j - 1 - degree)
                polynomial[degree] += coefficient * binomial / factorial(j - 1)
        if pieces and pieces[-1][2] == polynomial:
            high = pieces.pop()[1]
        pieces.append((low, high, polynomial.copy()))
    return pieces[::-1]

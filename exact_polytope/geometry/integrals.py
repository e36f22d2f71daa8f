"""Integrals of polynomials over cells, as coefficients of one power series for each piece.

In D dimensions, with ``(f_1, ..., f_k)`` affine and ``m = |α|``, the integral of ``f^α`` is
``α! / (m + D)!`` times the coefficient of ``y^α`` in the sum, over a decomposition, of

    weight / Π_rays (t - y·f(ray))                                      for a simplex,
    weight (c·x + y·f(apex))^(m+D) / (t^(m+1) Π_edges -(c·e + y·f(e)))  for a cone with apex (x, t),

where c is any direction that is orthogonal to no edge (the formula of Lawrence and Brion).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from math import factorial, lcm, perm, prod
from operator import add

import numpy as np
from gmpy2 import mpq

from exact_polytope.budget import MAX_TERMS, check_limit
from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.decomposition import (
    Simplices,
    TangentCones,
    compute_tangent_cones,
    decompose_cells,
)
from exact_polytope.geometry.integers import (
    Integers,
    multiply_columns,
    multiply_transposed,
    sum_groups,
    to_integer_array,
    to_objects,
)
from exact_polytope.geometry.summation import FractionSum
from exact_polytope.rationals import Rational, clear_denominators

type Exponents = tuple[int, ...]
type Polynomial = Mapping[Exponents, Rational]

type Divisors = dict[Exponents, list[tuple[int, Exponents]]]
"""Monomials in increasing degree, each with its quotient by each of its variables."""

type Series = dict[Exponents, Integers]
"""Per monomial y^β, its coefficient for each piece, times G^(|β|+1) to make it an integer.

G is the product of the constant terms of the piece's denominator.
"""

_COEFFICIENTS_PER_BATCH = 200_000


def integrate_polynomials(
    cells: Cells,
    forms: Sequence[Sequence[Rational]],
    polynomials: Sequence[Polynomial],
    weights: Integers | None = None,
    max_terms: int = MAX_TERMS,
) -> list[list[Rational]]:
    """Integrate polynomials over bounded cells.

    Args:
        cells: full-dimensional, bounded cells.
        forms: the polynomials' variables, as affine forms in the cells' coordinates.
        polynomials: each maps exponents, one for each form, to a coefficient.
        weights: cells x k integer densities, or None for one density of 1.
        max_terms: the limit on the number of monomials that divide some term.

    Returns:
        polynomials x k integrals.
    """
    weight_count = 1 if weights is None else weights.shape[1]
    totals = [[mpq(0)] * weight_count for _ in polynomials]
    monomials = {alpha for polynomial in polynomials for alpha in polynomial}
    if not monomials or not len(cells):
        return totals
    used = [index for index, powers in enumerate(zip(*monomials, strict=True)) if any(powers)]
    divisors = _find_divisors([tuple(alpha[i] for i in used) for alpha in monomials], max_terms)
    form_scale, integer_forms = clear_denominators([forms[index] for index in used])
    scale = lcm(*[value.denominator for terms in polynomials for value in terms.values()])
    parts: dict[int, dict[int, dict[Exponents, int]]] = {}  # by degree, then by polynomial
    for index, polynomial in enumerate(polynomials):
        for alpha, value in polynomial.items():
            part = parts.setdefault(sum(alpha), {}).setdefault(index, {})
            part[tuple(alpha[i] for i in used)] = int(value * scale) * prod(map(factorial, alpha))

    scales = set(cells.generators[:, -1].tolist())
    sums = {degree: FractionSum(scales, cells.dimension + 1 + degree) for degree in parts}
    expansions = _expand_pieces(cells, integer_forms, weights, divisors, set(parts))
    for degree, series, base, piece_weights in expansions:
        coefficients = [
            reduce(add, [series[beta] * factor for beta, factor in part.items()])
            for part in parts[degree].values()
        ]
        numerators = [values * column for values in coefficients for column in piece_weights.T]
        sums[degree].add(base ** (degree + 1) if degree else base, numerators)

    for degree, total in sums.items():
        divisor = factorial(degree + cells.dimension) * scale * form_scale**degree
        for position, value in enumerate(total.compute_totals(divisor)):
            index = list(parts[degree])[position // weight_count]
            totals[index][position % weight_count] += value
    return totals


def compute_volumes(cells: Cells, weights: Integers | None = None) -> list[Rational]:
    """The integral of each column of ``weights`` as a density."""
    return integrate_polynomials(cells, [], [{(): 1}], weights)[0]


def compute_moments(
    cells: Cells, forms: Sequence[Sequence[Rational]], order: int, weights: Integers | None = None
) -> list[Rational]:
    """The integrals of all products of ``order`` forms, in lexicographic order."""
    indices = range(len(forms))
    products = combinations_with_replacement(indices, order)
    monomials = [{tuple(map(product.count, indices)): 1} for product in products]
    return [total for (total,) in integrate_polynomials(cells, forms, monomials, weights)]


def _find_divisors(monomials: Iterable[Exponents], max_terms: int) -> Divisors:
    divisors: Divisors = {}
    pending = list(monomials)
    while pending:
        if (beta := pending.pop()) not in divisors:
            divisors[beta] = [
                (j, (*beta[:j], power - 1, *beta[j + 1 :])) for j, power in enumerate(beta) if power
            ]
            pending += [lower for _, lower in divisors[beta]]
            check_limit(len(divisors), max_terms, "terms")
    return {beta: divisors[beta] for beta in sorted(divisors, key=sum)}


def _expand_pieces(
    cells: Cells,
    forms: list[list[int]],
    weights: Integers | None,
    divisors: Divisors,
    degrees: set[int],
) -> Iterator[tuple[int, Series, Integers, Integers]]:
    """For each batch of pieces and each degree m, yield m, the series, a base and the weights.

    The coefficients of degree m have the denominator ``base^(m+1)``.
    """
    # At the origin c·x is 0, so a cone's series there has no term of degree below m + D.
    pieces = decompose_cells(cells, weights, skip_origin=True)
    size = max(8, _COEFFICIENTS_PER_BATCH // (len(divisors) * (cells.dimension + 1)))
    if isinstance(pieces, Simplices):
        factors = [[0] * cells.dimension + [1], *([-value for value in form] for form in forms)]
        values = multiply_transposed(cells.generators, to_integer_array(factors))
        if len(divisors) == 1:
            pieces = _merge_equal_denominators(pieces, cells.generators[:, -1])
        for start in range(0, len(pieces.vertices), size):
            vertices = pieces.vertices[start : start + size]
            series = {
                beta: to_objects(np.full(len(vertices), int(not any(beta)))) for beta in divisors
            }
            base = _divide_series(series, values[vertices], divisors)
            for degree in degrees:
                yield degree, series, base, pieces.weights[start : start + size]
        return
    all_cones = compute_tangent_cones(cells, pieces, forms)
    for start in range(0, len(pieces.vertices), size):
        cones = TangentCones(*[array[start : start + size] for array in all_cones])
        values = to_objects(cones.values).T
        series = _expand_power(values, cells.dimension + min(degrees), divisors)
        product = _divide_series(series, -cones.edges, divisors)
        for degree in range(min(degrees), max(degrees) + 1):
            if degree > min(degrees):
                _multiply_series(series, values[0], values[1:] * product, divisors)
            if degree in degrees:
                yield degree, series, product * cones.scales, cones.weights


def _merge_equal_denominators(simplices: Simplices, scales: Integers) -> Simplices:
    """Add the weights of the simplices whose volumes have equal denominators."""
    denominators = multiply_columns(scales[simplices.vertices])
    order = denominators.argsort()
    (starts,) = np.diff(denominators[order], prepend=0).nonzero()
    return Simplices(
        simplices.vertices[order[starts]], sum_groups(simplices.weights[order], starts)
    )


def _expand_power(values: Integers, exponent: int, divisors: Divisors) -> Series:
    """The coefficients of ``(values[0] + y · values[1:])^exponent``."""
    powers = {n: values[0] ** max(exponent - n, 0) for n in {*map(sum, divisors)}}
    series = {}
    for beta in divisors:
        multinomial = perm(exponent, sum(beta)) // prod(map(factorial, beta))
        factors = [values[1 + j] ** power for j, power in enumerate(beta) if power]
        series[beta] = prod(factors, start=powers[sum(beta)] * multinomial)
    return series


def _divide_series(series: Series, factors: Integers, divisors: Divisors) -> Integers:
    """Divide in place by each ``factors[:, i, 0] + y · factors[:, i, 1:]``, and return G."""
    if len(divisors) == 1:
        return to_objects(multiply_columns(factors[:, :, 0]))
    product = to_objects(np.ones(len(factors), dtype=np.int64))
    degrees = {*map(sum, divisors)} - {0}
    for factor in to_objects(factors).transpose(1, 2, 0):
        slopes = factor[1:] * product
        powers = {n: factor[0] ** n for n in degrees}
        for beta, lower in divisors.items():
            if lower:
                carried = reduce(add, [slopes[j] * series[below] for j, below in lower])
                series[beta] = series[beta] * powers[sum(beta)] - carried
        product = product * factor[0]
    return product


def _multiply_series(
    series: Series, constant: Integers, slopes: Integers, divisors: Divisors
) -> None:
    """Multiply in place by ``constant + y · slopes``."""
    for beta, lower in reversed(divisors.items()):
        carried = [slopes[j] * series[below] for j, below in lower]
        series[beta] = reduce(add, carried, series[beta] * constant)

"""Exact sums of many fractions, with as few gcd computations as possible."""

from collections.abc import Iterable
from math import lcm
from operator import add

import gmpy2
import numpy as np
from gmpy2 import mpq, mpz

from exact_polytope.geometry.integers import Integers
from exact_polytope.rationals import Rational
from exact_polytope.recursion import reduce_balanced

type Fractions = tuple[Rational, list[Rational]]
"""One denominator and the numerators over it."""

_MAX_FIXED_POINT_BITS = 8_000
_GUARD_BITS = 40


class FractionSum:
    """Several sums whose terms share their denominators.

    Each total must be a sum of integers over products of ``power`` of the ``scales``, as an
    integral is when written over a triangulation. If that gives a short common denominator, the
    terms are added in fixed point, and otherwise as fractions in a balanced tree.
    """

    def __init__(self, scales: Iterable[int], power: int) -> None:
        self._batches: list[Fractions] = []
        self._terms: list[Rational] = []  # A single sum is faster in mpq.
        self._unit = None
        multiple = 1
        for scale in scales:
            multiple = lcm(multiple, scale)
            if multiple.bit_length() * power > _MAX_FIXED_POINT_BITS:
                return
        self._unit = mpz(multiple) ** power << _GUARD_BITS

    def add(self, denominators: Integers, numerators: list[Integers]) -> None:
        """Add ``numerators[i] / denominators``, summed over the entries, to total i."""
        if self._unit:
            totals = [(row * self._unit // denominators).sum() for row in numerators]
            self._batches.append((self._unit, totals))
        elif len(numerators) == 1:
            self._terms += map(mpq, numerators[0], denominators, strict=True)
        else:
            terms = zip(denominators, np.array(numerators).T.tolist(), strict=True)
            self._batches.append(reduce_balanced(_add_fractions, terms))

    def compute_totals(self, divisor: int) -> list[Rational]:
        """The totals over ``divisor``; an empty list if nothing was added."""
        if self._terms:
            return [reduce_balanced(add, self._terms) / divisor]
        if not self._batches:
            return []
        if self._unit:
            # Each term was rounded down, by far less than the spacing of the possible totals.
            columns = zip(*[numerators for _, numerators in self._batches], strict=True)
            denominator = self._unit >> _GUARD_BITS
            numerators = [-(-sum(column) >> _GUARD_BITS) for column in columns]
        else:
            denominator, numerators = reduce_balanced(_add_fractions, self._batches)
        return [mpq(numerator, denominator * divisor) for numerator in numerators]


def _add_fractions(left: Fractions, right: Fractions) -> Fractions:
    shared = gmpy2.gcd(left[0], right[0])
    left_factor = gmpy2.divexact(right[0], shared)
    right_factor = gmpy2.divexact(left[0], shared)
    pairs = zip(left[1], right[1], strict=True)
    numerators = [a * left_factor + b * right_factor for a, b in pairs]
    common = gmpy2.gcd(shared, *numerators)
    denominator = gmpy2.divexact(left[0], common) * left_factor
    return denominator, [gmpy2.divexact(numerator, common) for numerator in numerators]

"""Exact int64 arithmetic with overflow detection.

Every value is below 2^61 in magnitude. An intermediate product may be longer: wrapping uint64
arithmetic gives its low bits exactly, and a float64 estimate with a known error gives the rest.
"""

# mypy does not model Numba's typing of integers and intrinsics.
# mypy: disable-error-code="assignment, return-value"

from math import gcd

import numpy as np
from numpy.typing import NDArray

from exact_polytope.kernels.bitsets import Indices
from exact_polytope.kernels.compilation import compile_kernel

type Int64Array = NDArray[np.int64]

LIMIT = 2.0**61
OVERFLOW = -(2**62)
"""Returned in place of a result of magnitude ``LIMIT`` or more."""

_MAX_PRODUCT = 2.0**110  # The rounding error of a smaller product is below LIMIT / 2.
_MAX_EXACT = 2.0**49  # A smaller integer quotient can be rounded from float64.


@compile_kernel
def dot_rows(left: Int64Array, left_row: int, right: Int64Array, right_row: int) -> int:
    """The inner product of two rows, or ``OVERFLOW``."""
    total, estimate, magnitude = np.uint64(0), 0.0, 0.0
    for column in range(left.shape[1]):
        a, b = left[left_row, column], right[right_row, column]
        total += np.uint64(a) * np.uint64(b)
        estimate += float(a) * float(b)
        magnitude += abs(float(a) * float(b))
    return np.int64(total) if abs(estimate) + magnitude * 2.0**-36 < LIMIT else OVERFLOW


@compile_kernel
def multiply_rows(left: Int64Array, right: Int64Array, products: Int64Array) -> bool:
    """Write ``left @ right.T`` to ``products``, and return whether any entry is ``OVERFLOW``."""
    has_overflow = False
    for i in range(len(left)):
        for j in range(len(right)):
            products[i, j] = dot_rows(left, i, right, j)
            has_overflow |= products[i, j] == OVERFLOW
    return has_overflow


@compile_kernel
def divide_minor(a: int, b: int, c: int, d: int, divisor: int) -> tuple[int, int]:
    """``divmod(a b - c d, divisor)`` for a positive divisor. The quotient may be ``OVERFLOW``."""
    first, second = float(a) * float(b), float(c) * float(d)
    low_bits = np.uint64(a) * np.uint64(b) - np.uint64(c) * np.uint64(d)
    magnitude, quotient = abs(first) + abs(second), 0
    if magnitude >= LIMIT:
        estimate = (first - second) / divisor
        if magnitude >= _MAX_PRODUCT or abs(estimate) >= LIMIT / 2:
            return OVERFLOW, 0
        quotient = np.int64(estimate)
    residual = np.int64(low_bits - np.uint64(quotient) * np.uint64(divisor))
    if divisor == 1 or residual == 0:
        return quotient + residual, 0
    correction = residual // divisor
    return quotient + correction, residual - correction * divisor


@compile_kernel
def make_row_primitive(matrix: Int64Array, row: int) -> None:
    """Divide a row by the gcd of its entries, in place."""
    divisor = 0
    for column in range(matrix.shape[1]):
        value = matrix[row, column]
        divisor = gcd(divisor, value % divisor if divisor else value)
        if divisor == 1:
            return
    for column in range(matrix.shape[1] if divisor else 0):
        matrix[row, column] //= divisor


@compile_kernel
def solve_systems(
    vectors: Int64Array, bases: Indices, targets: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Express each target in each basis, by Bareiss elimination.

    Args:
        vectors: m x at least n. Further columns are ignored.
        bases: count x n, the indices of n linearly independent vectors in each row.
        targets: k x n.

    Returns:
        The absolute determinants, or ``OVERFLOW``; and the coefficients times the absolute
        determinant, count x n x k.
    """
    count, size = bases.shape
    width = size + len(targets)
    determinants = np.empty(count, np.int64)
    solutions = np.zeros((count, size, len(targets)), np.int64)
    system = np.empty((size, width), np.int64)
    for index in range(count):
        for row in range(size):
            for column in range(size):
                system[row, column] = vectors[bases[index, column], row]
            for column in range(size, width):
                system[row, column] = targets[column - size, row]
        determinants[index] = _eliminate(system)
        for row in range(size):
            for column in range(size, width):
                solutions[index, row, column - size] = system[row, column]
    return determinants, solutions


@compile_kernel
def _eliminate(system: Int64Array) -> int:
    """Reduce an augmented matrix in place, and return its absolute determinant or ``OVERFLOW``."""
    size, width = system.shape
    previous, largest = 1, 0  # `largest` is at least the magnitude of every entry.
    for row in range(size):
        for column in range(width):
            largest |= abs(system[row, column])
    for step in range(size):
        source = step
        while system[source, step] == 0:
            source += 1
        sign = 1 if system[source, step] > 0 else -1
        for column in range(step, width):
            value = system[source, column]
            system[source, column] = system[step, column]
            system[step, column] = sign * value
        pivot, reciprocal, max_factor = system[step, step], 1 / previous, _MAX_EXACT / largest
        # The rows above the pivot affect only the solutions, not the determinant.
        for row in range(0 if width > size else step, size):
            factor = system[row, step]
            if row == step or (factor == 0 and pivot == previous):
                continue
            is_short = pivot + abs(factor) < max_factor
            for column in range(step + 1, width):
                entry, pivot_entry = system[row, column], system[step, column]
                if is_short:
                    value = np.int64(np.rint((pivot * entry - factor * pivot_entry) * reciprocal))
                else:
                    value = divide_minor(pivot, entry, factor, pivot_entry, previous)[0]
                    if value == OVERFLOW:
                        return OVERFLOW
                system[row, column] = value
                largest |= abs(value)
        previous = pivot
    return previous

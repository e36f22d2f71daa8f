"""Exact arithmetic on integer arrays: compiled int64 while the values fit, GMP objects beyond."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import attrgetter, mul
from typing import Any

import numpy as np
from gmpy2 import divexact, mpz
from numpy.typing import NDArray

lazy from exact_polytope.kernels import arithmetic

type Integers = NDArray[Any]
"""An int64 array with entries below 2^61 in magnitude, or an object array of ``mpz``."""

type Indices = NDArray[np.int64]

_LIMIT = 2**61
_has_objects = attrgetter("dtype.hasobject")
divide_exactly = np.frompyfunc(divexact, 2, 1)
_to_mpz = np.frompyfunc(mpz, 1, 1)


def to_integer_array(rows: Sequence[Sequence[int]] | Integers) -> Integers:
    """Convert nested integers to an array, of dtype int64 if they fit."""
    with suppress(OverflowError):
        array = np.asarray(rows, dtype=np.int64)
        if not array.size or (array.max() < _LIMIT and array.min() > -_LIMIT):
            return array
    return rows if isinstance(rows, np.ndarray) else _to_mpz(np.array(rows, dtype=object))


def to_row_matrix(row: Sequence[int]) -> Integers:
    """``to_integer_array([row])``, with less overhead."""
    if max(row) < _LIMIT and min(row) > -_LIMIT:
        return np.array([row], dtype=np.int64)
    return _to_mpz(np.array([row], dtype=object))


def to_objects(array: Integers) -> Integers:
    """Convert to entries that cannot overflow."""
    return array if array.dtype == object else _to_mpz(array)


def is_int64(*arrays: Integers) -> bool:
    return True not in map(_has_objects, arrays)


def multiply_transposed(left: Integers, right: Integers) -> Integers:
    """``left @ right.T``."""
    if is_int64(left, right):
        products = np.empty((len(left), len(right)), dtype=np.int64)
        if not arithmetic.multiply_rows(left, right, products):
            return products
        i, j = (products == arithmetic.OVERFLOW).nonzero()
        products = to_objects(products)
        products[i, j] = _to_mpz((left[i].astype(object) * right[j]).sum(axis=1))
        return products
    return to_objects(left) @ to_objects(right).T


def multiply_columns(matrix: Integers) -> Integers:
    """The product of each row's entries. Short factors are multiplied in int64."""
    width = matrix.shape[1]
    step = 61 // _get_magnitude(matrix).bit_length() if is_int64(matrix) else 1
    parts = [matrix[:, i : i + step].prod(axis=1) for i in range(0, max(width, 1), step)]
    return reduce(mul, parts[1:], to_objects(parts[0])) if len(parts) > 1 else parts[0]


def multiply_elementwise(left: Integers, right: Integers) -> Integers:
    """``left * right``, with broadcasting."""
    if is_int64(left, right) and _get_magnitude(left) * _get_magnitude(right) < _LIMIT:
        return left * right
    return to_objects(left) * right


def sum_groups(values: Integers, starts: Indices) -> Integers:
    """Sum the consecutive rows of ``values`` from each index in ``starts`` to the next."""
    if is_int64(values) and _get_magnitude(values) * len(values) >= _LIMIT:
        values = to_objects(values)
    return np.add.reduceat(values, starts)


def _get_magnitude(array: Integers) -> int:
    return int(np.abs(array).max(initial=1))


def solve_systems(
    vectors: Integers, bases: Indices, targets: Integers
) -> tuple[Integers, Integers]:
    """``kernels.arithmetic.solve_systems`` for integers of any length."""
    if not is_int64(vectors, targets):
        return _solve_with_objects(vectors, bases, targets)
    determinants, solutions = arithmetic.solve_systems(vectors, bases, targets)
    if (overflowed := determinants == arithmetic.OVERFLOW).any():
        determinants, solutions = to_objects(determinants), to_objects(solutions)
        determinants[overflowed], solutions[overflowed] = _solve_with_objects(
            vectors, bases[overflowed], targets
        )
    return determinants, solutions


def _solve_with_objects(
    vectors: Integers, bases: Indices, targets: Integers
) -> tuple[Integers, Integers]:
    """Bareiss elimination and back substitution on all the systems at once."""
    count, size = bases.shape
    batch = np.arange(count)
    # Unit vectors go first: each only selects a row, and needs no arithmetic.
    order = (np.abs(vectors[:, :size]).sum(axis=1) != 1)[bases].argsort(axis=1, stable=True)
    matrices = to_objects(vectors)[np.take_along_axis(bases, order, 1), :size].transpose(0, 2, 1)
    right_sides = np.broadcast_to(to_objects(targets).T, (count, size, len(targets)))
    system = np.concatenate([matrices, right_sides], axis=2)
    previous = to_objects(np.ones(count, dtype=np.int64))
    for step in range(size):
        source = step + system[:, step:, step].astype(bool).argmax(axis=1)
        system[batch, source], system[:, step] = system[:, step].copy(), system[batch, source]
        system[system[:, step, step] < 0, step, step:] *= -1
        pivots = system[:, step, step].copy()
        active = (pivots != previous) | system[:, step + 1 :, step].astype(bool).any(axis=1)
        block = system[active, step:, step:]
        minors = block[:, :1, :1] * block[:, 1:, 1:] - block[:, 1:, :1] * block[:, :1, 1:]
        system[active, step + 1 :, step + 1 :] = divide_exactly(
            minors, previous[active, None, None]
        )
        previous = pivots
    solutions = system[:, :, size:]
    for step in reversed(range(size - 1)):
        known = system[:, step, None, step + 1 : size] @ solutions[:, step + 1 :]
        scaled = solutions[:, step] * previous[:, None] - known[:, 0]
        solutions[:, step] = divide_exactly(scaled, system[:, step, step, None])
    return previous, np.take_along_axis(solutions, order.argsort(axis=1)[:, :, None], 1)


def to_unit_vectors(array: Integers) -> NDArray[np.float64]:
    """Scale each nonzero row to unit length, in floats. Used only to order the work."""
    if not is_int64(array):
        lengths = [max(map(mpz.bit_length, row)) for row in array.tolist()]
        array = array >> np.array([[max(length - 50, 0)] for length in lengths], dtype=object)
    floats = array.astype(float)
    return floats / np.sqrt(np.vecdot(floats, floats))[:, None]


def to_bitsets(matrix: NDArray[np.bool]) -> list[int]:
    """Convert each row to an int whose bit i is the row's entry i."""
    packed = np.packbits(matrix, axis=1, bitorder="little")
    data, width = packed.tobytes(), packed.shape[1]
    return [int.from_bytes(data[i * width : (i + 1) * width], "little") for i in range(len(matrix))]


def find_maximal_sets(sets: Sequence[int]) -> list[int]:
    """The indices of the bitsets that no other contains; of equal ones, the first."""
    indices, maximal = [], list[int]()
    for index in sorted(range(len(sets)), key=lambda i: -sets[i].bit_count()):
        members = sets[index]
        if members not in map(members.__and__, maximal):
            indices.append(index)
            maximal.append(members)
    return sorted(indices)

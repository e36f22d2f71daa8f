"""Bit matrices. Each row is a set of indices, packed into uint64 words."""

# mypy does not model Numba's typing of integers and intrinsics.
# mypy: disable-error-code="call-arg"

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from exact_polytope.kernels.compilation import compile_kernel

type BitMatrix = NDArray[np.uint64]
type Indices = NDArray[np.int64]

ONE = np.uint64(1)


@intrinsic
def count_bits(typing_context: Any, word: Any) -> Any:
    """The number of set bits of a word, as an int64."""
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@compile_kernel
def set_bit(sets: BitMatrix, row: int, index: int) -> None:
    sets[row, index >> 6] |= ONE << np.uint64(index & 63)


@compile_kernel
def count_shared(left: BitMatrix, left_row: int, right: BitMatrix, right_row: int) -> int:
    """The size of the intersection of two sets."""
    count = 0
    for word in range(left.shape[1]):
        count += count_bits(left[left_row, word] & right[right_row, word])
    return count


@compile_kernel
def list_members(sets: BitMatrix, row: int, members: Indices) -> int:
    """Write the members of a set to ``members`` in increasing order, and return their count."""
    count = 0
    for word in range(sets.shape[1]):
        bits = sets[row, word]
        while bits:
            members[count] = 64 * word + np.int64(trailing_zeros(bits))
            count += 1
            bits &= bits - ONE
    return count


@compile_kernel
def transpose_bits(sets: BitMatrix, start: int, stop: int) -> BitMatrix:
    """For each index, the set of rows in ``start:stop`` that contain it, counted from ``start``."""
    columns = np.zeros((64 * sets.shape[1], (stop - start + 63) >> 6), np.uint64)
    members = np.empty(len(columns), np.int64)
    for row in range(start, stop):
        for position in range(list_members(sets, row, members)):
            set_bit(columns, members[position], row - start)
    return columns

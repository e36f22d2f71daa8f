"""One step of the double description method, and the loop over many rows.

A step has a combinatorial half, which plans the new generators from the signs of the slacks, and an
arithmetic half, which computes them. Only the second depends on the length of the numbers.

A *plan* has one row ``(source, partner, pivot)`` for each new generator. It is a copy of ``source``
if ``partner`` is ``COPY``, and its negation if ``partner`` is ``NEGATE``. Otherwise it is their
combination of slack 0, and ``pivot`` is a row that contains ``source`` but not ``partner``, or -1.
"""

# mypy does not model Numba's typing of integers and intrinsics.
# mypy: disable-error-code="assignment, call-arg"

from math import gcd, sqrt

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from exact_polytope.kernels.adjacency import find_crossing_edges
from exact_polytope.kernels.arithmetic import (
    OVERFLOW,
    Int64Array,
    divide_minor,
    dot_rows,
    make_row_primitive,
)
from exact_polytope.kernels.bitsets import BitMatrix, Indices, set_bit
from exact_polytope.kernels.compilation import compile_kernel

COPY, NEGATE = -1, -2
SAMPLE_SIZE = 32
_DEGENERATE_RATIO = 8
_MAX_WORK = 2_000_000  # Generators to process before Python can handle a signal.


@compile_kernel
def plan_cut(
    slacks: Int64Array,
    incidence: BitMatrix,
    offsets: Indices,
    row_index: int,
    min_shared: int,
    keep_outside: NDArray[np.bool],
    keep_flat: bool,
    max_rays: int,
) -> tuple[Indices, BitMatrix, Indices]:
    """Plan the cut of several cells by a row that is parallel to all their lines.

    Args:
        slacks: for each generator, a number with the sign of its slack.
        incidence: for each generator, the set of rows that it lies on.
        offsets: cell i has the rays ``offsets[i]:offsets[i + 1]``. The lines precede the first.
        row_index: the index of the new row in the incidence sets.
        min_shared: the rank of the rows that contain an edge.
        keep_outside: for each cell, whether to keep the part of negative slack as another cell.
        keep_flat: whether to keep the face of slack 0 of a cell that has no positive slack.
        max_rays: past this count, the plan is incomplete and must be discarded.

    Returns:
        The plan, the new incidence, and ``(stop, parent, sign)`` for each new cell.
    """
    triples, cells, edges = [0][:0], [0][:0], [0][:0]
    for line in range(offsets[0]):
        _append_triple(triples, line, COPY, 1)
    for cell in range(len(offsets) - 1):
        start, stop = offsets[cell], offsets[cell + 1]
        has_positive = has_negative = False
        for ray in range(start, stop):
            has_positive |= slacks[ray] > 0
            has_negative |= slacks[ray] < 0
        edges.clear()
        if has_positive and has_negative:
            max_edges = max_rays - len(triples) // 3
            find_crossing_edges(slacks, incidence, start, stop, min_shared, max_edges, edges)
        for sign in (1, -1):
            if not (has_positive or keep_flat if sign > 0 else has_negative and keep_outside[cell]):
                continue
            # A row that only touches a cell is redundant there, and would make rays degenerate.
            is_recorded = has_negative if sign > 0 else has_positive
            for ray in range(start, stop):
                if slacks[ray] * sign >= 0:
                    _append_triple(triples, ray, COPY, int(is_recorded and slacks[ray] == 0))
            for edge in range(0, len(edges), 2):
                _append_triple(triples, edges[edge], edges[edge + 1], 1)
            _append_triple(cells, len(triples) // 3, cell, sign)
    plan = np.array(triples).reshape(-1, 3)
    return plan, _update_incidence(plan, incidence, row_index), np.array(cells).reshape(-1, 3)


@compile_kernel
def _append_triple(triples: list[int], first: int, second: int, third: int) -> None:
    triples.append(first)
    triples.append(second)
    triples.append(third)


@compile_kernel
def _update_incidence(plan: Indices, incidence: BitMatrix, row_index: int) -> BitMatrix:
    """The incidence after a plan, whose last column changes from "on the new row" to the pivot."""
    updated = np.zeros((len(plan), (row_index >> 6) + 1), np.uint64)
    for index in range(len(plan)):
        source, partner, pivot = plan[index, 0], plan[index, 1], -1
        for word in range(incidence.shape[1]):
            bits = incidence[source, word]
            if partner >= 0:
                if bits & ~incidence[partner, word]:
                    pivot = 64 * word + np.int64(trailing_zeros(bits & ~incidence[partner, word]))
                bits &= incidence[partner, word]
            updated[index, word] = bits
        if plan[index, 2]:
            set_bit(updated, index, row_index)
        plan[index, 2] = pivot
    return updated


@compile_kernel
def plan_line_cut(
    slacks: Int64Array, incidence: BitMatrix, row_index: int
) -> tuple[Indices, BitMatrix]:
    """Plan the cut of one cell by a row that crosses a line, half of which becomes a ray."""
    line = 0
    while slacks[line] == 0:
        line += 1
    plan = np.ones((len(slacks), 3), np.int64)
    for index in range(len(slacks) - 1):
        plan[index, 0] = source = index + (index >= line)
        plan[index, 1] = line if slacks[source] else COPY
    plan[-1, 0], plan[-1, 1], plan[-1, 2] = line, COPY if slacks[line] > 0 else NEGATE, 0
    return plan, _update_incidence(plan, incidence, row_index)


@compile_kernel
def apply_plan(
    plan: Indices, generators: Int64Array, slacks: Int64Array, rows: Int64Array, result: Int64Array
) -> bool:
    """Write the planned generators to ``result``, and return whether they fit in int64."""
    size = generators.shape[1]
    for index in range(len(plan)):
        source, partner, pivot = plan[index, 0], plan[index, 1], plan[index, 2]
        if partner < 0:
            for column in range(size):
                result[index, column] = generators[source, column] * (1 if partner == COPY else -1)
            continue
        a, c = abs(slacks[partner]), slacks[source] * (1 if slacks[partner] > 0 else -1)
        # Most of the entries' common factor divides the partner's slack on the pivot row.
        divisor = 1 if pivot < 0 else dot_rows(rows, pivot, generators, partner)
        if divisor == OVERFLOW:
            return False
        divisor, column = abs(divisor), 0
        while column < size:
            quotient, remainder = divide_minor(
                a, generators[source, column], c, generators[partner, column], divisor
            )
            if quotient == OVERFLOW:
                return False
            result[index, column] = quotient
            divisor, column = (gcd(divisor, remainder), 0) if remainder else (divisor, column + 1)
        make_row_primitive(result, index)
    return True


@compile_kernel
def select_row(
    normals: NDArray[np.float64], sample: NDArray[np.float64], is_pending: NDArray[np.bool]
) -> int:
    """The pending row that a sample of rays violates most; the first one if they violate none.

    Deep cuts make most other rows redundant before those can add rays. ``normals`` has one unit
    column for each row.
    """
    depths, slacks = np.zeros(len(is_pending)), np.empty(len(is_pending))
    for ray in range(len(sample)):
        squared_norm = 0.0
        slacks.fill(0.0)
        for column in range(len(normals)):
            value = sample[ray, column]
            squared_norm += value * value
            for row in range(len(slacks)):
                slacks[row] += normals[column, row] * value
        scale = 1 / sqrt(squared_norm)
        for row in range(len(slacks)):
            depths[row] -= min(slacks[row] * scale, 0.0)
    best = -1
    for row in range(len(is_pending)):
        if is_pending[row] and (best < 0 or depths[row] > depths[best] + 1e-9):
            best = row
    return best


@compile_kernel
def cut_rows(
    rows: Int64Array,
    generators: Int64Array,
    incidence: BitMatrix,
    line_count: int,
    new_rows: Int64Array,
    normals: NDArray[np.float64],
    is_pending: NDArray[np.bool],
    keep_flat: bool,
    max_rays: int,
) -> tuple[Int64Array, Int64Array, BitMatrix, int]:
    """Cut one cell by pending rows, and clear their flags in ``is_pending``.

    It returns early, with the remaining rows pending, on overflow, past ``max_rays`` or after a
    fixed amount of work. The result is the new rows, generators, incidence and line count.
    """
    row_count, size = rows.shape
    all_rows = np.concatenate((rows, new_rows))
    keep_outside, offsets = np.zeros(1, np.bool), np.zeros(2, np.int64)
    work, first, use_deepest = 0, 0, False
    while work < _MAX_WORK:
        while first < len(is_pending) and not is_pending[first]:
            first += 1
        if first == len(is_pending):
            break
        row, count = first, len(generators)
        if use_deepest and line_count == 0 and count:
            sample = np.empty((min(count, SAMPLE_SIZE), size))
            for ray in range(len(sample)):
                for column in range(size):
                    sample[ray, column] = generators[ray * count // len(sample), column]
            row = select_row(normals, sample, is_pending)
        slacks = np.empty(count, np.int64)
        crosses_line = has_negative = has_overflow = False
        zero_count = 0
        for index in range(count):
            slacks[index] = dot_rows(generators, index, new_rows, row)
            has_overflow |= slacks[index] == OVERFLOW
            has_negative |= slacks[index] < 0
            zero_count += slacks[index] == 0
            crosses_line |= index < line_count and slacks[index] != 0
        work += count
        if has_overflow:
            break
        # On degenerate input, where rows contain many rays, the given order keeps the cell smaller.
        use_deepest = has_negative and _DEGENERATE_RATIO * (zero_count - 1) < count
        if crosses_line or has_negative:
            if crosses_line:
                plan, updated = plan_line_cut(slacks, incidence, row_count)
            else:
                offsets[0], offsets[1], rank = line_count, count, size - line_count - 2
                plan, updated, _ = plan_cut(
                    slacks, incidence, offsets, row_count, rank, keep_outside, keep_flat, max_rays
                )
            result = np.empty((len(plan), size), np.int64)
            if len(plan) > max_rays or not apply_plan(plan, generators, slacks, all_rows, result):
                break
            for column in range(size):
                all_rows[row_count, column] = new_rows[row, column]
            generators, incidence = result, updated
            row_count, line_count = row_count + 1, line_count - crosses_line
        is_pending[row] = False
    return all_rows[:row_count], generators, incidence, line_count

"""The combinatorial test of the double description method: which rays share an edge."""

import numpy as np

from exact_polytope.kernels.arithmetic import Int64Array
from exact_polytope.kernels.bitsets import (
    BitMatrix,
    Indices,
    count_shared,
    list_members,
    transpose_bits,
)
from exact_polytope.kernels.compilation import compile_kernel

_MIN_INDEXED_RAYS = 128
_MIN_INDEXED_QUERIES = 16


@compile_kernel
def find_crossing_edges(
    slacks: Int64Array,
    incidence: BitMatrix,
    start: int,
    stop: int,
    min_shared: int,
    max_edges: int,
    edges: list[int],
) -> None:
    """Append both ends of each edge whose slacks have opposite signs, for one cell.

    Args:
        slacks: for each ray, a number with the sign of its slack.
        incidence: for each ray, the set of rows that it lies on.
        start: the index of the cell's first ray.
        stop: the index after its last ray.
        min_shared: the rank of the rows that contain an edge.
        max_edges: the search stops once ``edges`` holds more edges than this.
        edges: the output, two ray indices for each edge.
    """
    positive_count = negative_count = 0
    for ray in range(start, stop):
        positive_count += slacks[ray] > 0
        negative_count += slacks[ray] < 0
    sign = 1 if positive_count < negative_count else -1
    is_indexed = stop - start > _MIN_INDEXED_RAYS
    is_indexed &= min(positive_count, negative_count) > _MIN_INDEXED_QUERIES
    columns = transpose_bits(incidence, start, stop) if is_indexed else incidence
    candidates = np.empty(stop - start + 64, np.int64)
    for ray in range(start, stop):
        if slacks[ray] * sign <= 0 or len(edges) > 2 * max_edges:
            continue
        degree = count_shared(incidence, ray, incidence, ray)
        max_missing = degree - min_shared
        count = 0
        if is_indexed and max_missing * degree < 64 * incidence.shape[1]:
            for position in range(_search_index(columns, incidence, ray, max_missing, candidates)):
                other = start + candidates[position]
                if other < stop and other != ray:
                    candidates[count] = other
                    count += 1
        else:
            for other in range(start, stop):
                if count_shared(incidence, ray, incidence, other) >= min_shared and other != ray:
                    candidates[count] = other
                    count += 1
        for position in range(count):
            other = candidates[position]
            # Every candidate of a simple ray is adjacent to it.
            if slacks[other] * sign < 0 and (
                max_missing == 1 or _is_edge(incidence, ray, other, candidates, count)
            ):
                edges.append(ray)
                edges.append(other)


@compile_kernel
def _search_index(
    columns: BitMatrix, incidence: BitMatrix, ray: int, max_missing: int, matches: Indices
) -> int:
    """List the rays that lie on all but ``max_missing`` of the rows of ``ray``, 64 at a time."""
    rows = np.empty(len(columns), np.int64)
    within = np.full((max_missing + 1, columns.shape[1]), ~np.uint64(0))
    for position in range(list_members(incidence, ray, rows)):
        row = rows[position]
        for missing in range(max_missing, 0, -1):
            for word in range(columns.shape[1]):
                within[missing, word] &= columns[row, word]
                within[missing, word] |= within[missing - 1, word]
        for word in range(columns.shape[1]):
            within[0, word] &= columns[row, word]
    return list_members(within, max_missing, matches)


@compile_kernel
def _is_edge(incidence: BitMatrix, ray: int, other: int, candidates: Indices, count: int) -> bool:
    """Whether no third ray lies on all the rows that ``ray`` and ``other`` share."""
    for position in range(count):
        third = candidates[position]
        is_contained = third != other
        for word in range(incidence.shape[1]):
            if incidence[ray, word] & incidence[other, word] & ~incidence[third, word]:
                is_contained = False
                break
        if is_contained:
            return False
    return True

"""Pulling triangulations, computed from the incidence of rays and rows alone.

A face that is not a simplex is the union of the pyramids with its first generator as apex, over its
facets that do not contain that generator. The same recursion triangulates a polytope, whose
generators are vertices, and the normal cone of a vertex, whose generators are rows.
"""

# ruff: noqa: PERF401  (Numba does not compile generator expressions.)
import numpy as np
from numpy.typing import NDArray

from exact_polytope.kernels.bitsets import (
    ONE,
    BitMatrix,
    Indices,
    count_shared,
    list_members,
    set_bit,
    transpose_bits,
)
from exact_polytope.kernels.compilation import compile_kernel


@compile_kernel
def find_facets(faces: BitMatrix, face: int, sets: BitMatrix, min_size: int) -> BitMatrix:
    """The maximal proper intersections of a face with ``sets``, of size at least ``min_size``."""
    face_size, word_count = count_shared(faces, face, faces, face), faces.shape[1]
    # Bucket the sets by size, so that each is compared only with those that are at least as large.
    heads, successors = np.full(face_size + 1, -1), np.empty(len(sets), np.int64)
    candidate_count = 0
    for index in range(len(sets)):
        size = count_shared(faces, face, sets, index)
        successors[index], heads[size] = heads[size], index
        candidate_count += min_size <= size < face_size
    facets = np.empty((candidate_count, word_count), np.uint64)
    count = 0
    for size in range(face_size - 1, min_size - 1, -1):
        index = heads[size]
        while index >= 0:
            for word in range(word_count):
                facets[count, word] = faces[face, word] & sets[index, word]
            is_maximal = True
            for other in range(count):
                if count_shared(facets, count, facets, other) == size:
                    is_maximal = False
                    break
            count += is_maximal
            index = successors[index]
    return facets[:count]


@compile_kernel
def _triangulate_face(
    faces: BitMatrix, face: int, sets: BitMatrix, rank: int, max_count: int, simplices: list[int]
) -> None:
    """Append ``rank`` generators for each simplex of a face, whose facets are among ``sets``."""
    apexes, members = np.empty(rank, np.int64), np.empty(64 * faces.shape[1], np.int64)
    stack = [(faces, face, sets, np.int64(0))]
    while stack and len(simplices) <= max_count * rank:
        faces, face, sets, depth = stack.pop()
        if list_members(faces, face, members) == rank - depth or rank - depth == 1:
            for position in range(rank):
                simplices.append(
                    apexes[position] if position < depth else members[position - depth]
                )
            continue
        apexes[depth] = apex = members[0]
        facets = find_facets(faces, face, sets, rank - depth - 1)
        for facet in range(len(facets)):
            if not facets[facet, apex >> 6] >> np.uint64(apex & 63) & ONE:
                stack.append((facets, facet, facets, depth + 1))


@compile_kernel
def triangulate_cells(
    incidence: BitMatrix, offsets: Indices, dimension: int, max_count: int
) -> Indices:
    """The ``dimension + 1`` vertices of each simplex, in increasing order; stops past max_count."""
    simplices = [0][:0]
    for cell in range(len(offsets) - 1):
        start, stop, first = offsets[cell], offsets[cell + 1], len(simplices)
        columns = transpose_bits(incidence, start, stop)
        vertices = np.zeros((1, columns.shape[1]), np.uint64)
        for vertex in range(stop - start):
            set_bit(vertices, np.int64(0), vertex)
        _triangulate_face(vertices, np.int64(0), columns, dimension + 1, max_count, simplices)
        for position in range(first, len(simplices)):
            simplices[position] += start
    return np.array(simplices).reshape(-1, dimension + 1)


@compile_kernel
def triangulate_normal_cones(
    incidence: BitMatrix,
    offsets: Indices,
    is_selected: NDArray[np.bool],
    dimension: int,
    max_count: int,
) -> tuple[Indices, Indices]:
    """Triangulate the normal cones of the selected vertices; stops past ``max_count`` cones.

    Returns:
        For each simplicial cone, its ``dimension`` rows in increasing order; and its vertex.
    """
    bases, vertices = [0][:0], [0][:0]
    for cell in range(len(offsets) - 1):
        neighbours = incidence[offsets[cell] : offsets[cell + 1]]
        for vertex in range(offsets[cell], offsets[cell + 1]):
            if is_selected[vertex]:
                _triangulate_face(incidence, vertex, neighbours, dimension, max_count, bases)
                while len(vertices) * dimension < len(bases):
                    vertices.append(vertex)
    return np.array(bases).reshape(-1, dimension), np.array(vertices)

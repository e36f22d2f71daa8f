"""Independent uniform samples, from a pulling triangulation that is stored as a graph of faces.

Each face is the union of pyramids with one apex over some of its facets. A path from a cell down to
a vertex is a simplex. Paths share their faces, so the graph is far smaller than the triangulation.
"""

from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from exact_polytope.budget import check_limit, parse_integer
from exact_polytope.geometry.decomposition import SIMPLICES_PER_VERTEX
from exact_polytope.geometry.integers import Indices, find_maximal_sets
from exact_polytope.geometry.regions import Region

type Floats = NDArray[np.float64]

_PYRAMIDS_PER_BATCH = 20_000


class _Level(NamedTuple):
    """The faces of one dimension. Face i has the pyramids ``offsets[i]:offsets[i + 1]``."""

    apexes: Indices
    offsets: Indices
    bases: Indices
    """For each pyramid, the index of its base in the level below."""


class UniformSampler:
    """Samples from the cells of a bounded region, each of which has a constant density."""

    def __init__(self, region: Region, densities: Floats) -> None:
        vertices = np.array(region.compute_vertices(), dtype=object)
        self._levels = _build_levels(region)
        # Translate and scale exactly, so that volumes and fixed coordinates keep their precision.
        centered = vertices - vertices[0]
        self._origin, self._vertices = vertices[0].astype(float), centered.astype(float)
        centered = centered[:, region.chart.free_columns[:-1]]
        points = (centered / np.abs(centered).max(axis=0, initial=mpq(0))).astype(float)
        self._pyramid_volumes: list[Floats] = []
        simplices = self._levels[0].apexes[:, None]
        volumes = np.ones(len(self._levels[0].apexes))
        for apexes, offsets, bases in self._levels[1:]:
            pyramids = np.column_stack([simplices[bases], apexes.repeat(np.diff(offsets))])
            self._pyramid_volumes.append(_compute_heights(points, pyramids) * volumes[bases])
            volumes = np.add.reduceat(self._pyramid_volumes[-1], offsets[:-1])
            simplices, volumes = pyramids[offsets[:-1]], volumes / volumes.max()
        self._cell_masses = volumes * densities

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw ``count`` x ambient dimension points."""
        faces = rng.choice(
            len(self._cell_masses), count, p=self._cell_masses / self._cell_masses.sum()
        )
        barycentric = rng.dirichlet(np.ones(len(self._levels)), count)
        points = np.zeros((count, self._vertices.shape[1]))
        for dimension, (apexes, offsets, bases) in reversed(list(enumerate(self._levels))):
            points += barycentric[:, dimension, None] * self._vertices[apexes[faces]]
            if dimension:
                volumes = self._pyramid_volumes[dimension - 1] + np.finfo(float).tiny
                shares = volumes / np.add.reduceat(volumes, offsets[:-1]).repeat(np.diff(offsets))
                pyramids = shares.cumsum().searchsorted(faces + rng.random(count))
                faces = bases[pyramids.clip(offsets[faces], offsets[faces + 1] - 1)]
        return self._origin + points


def parse_sample_arguments(count: Any, seed: Any) -> tuple[int, np.random.Generator]:
    """Validate the ``count`` and ``seed`` of a public sampling method."""
    count = parse_integer(count, "count", minimum=0)
    try:
        return count, np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"seed must be None, a non-negative integer or a NumPy Generator, got {seed!r}"
        ) from error


def _build_levels(region: Region) -> list[_Level]:
    """The levels of the graph, in increasing dimension. The faces of the last are the cells."""
    cells = region.cells
    # A face is its cell's first ray and a bitset of rays. Its facets are among the listed sets.
    faces: dict[tuple[int, int], list[int]] = {}
    for cell in range(cells.cell_count):
        start, stop = cells.offsets[cell : cell + 2].tolist()
        sets = [int.from_bytes(row.tobytes(), "little") for row in cells.transpose_incidence(cell)]
        faces[start, (1 << stop - start) - 1] = sets
    levels, face_count = [], 0
    for dimension in reversed(range(cells.dimension + 1)):
        apexes, offsets, bases = [], [0], []
        lower_faces: dict[tuple[int, int], list[int]] = {}
        indices: dict[tuple[int, int], int] = {}
        for (start, face), sets in faces.items():
            apex = (face & -face).bit_length() - 1
            apexes.append(start + apex)
            parts = [part for part in map(face.__and__, sets) if part and part != face]
            facets = [parts[index] for index in find_maximal_sets(parts)] if dimension else []
            for facet in facets:
                if not facet >> apex & 1:
                    bases.append(indices.setdefault((start, facet), len(indices)))
                    lower_faces.setdefault((start, facet), facets)
            offsets.append(len(bases))
            face_count += 1
            check_limit(face_count // SIMPLICES_PER_VERTEX, cells.max_vertices, "vertices")
        levels.append(_Level(np.array(apexes), np.array(offsets), np.array(bases)))
        faces = lower_faces
    return levels[::-1]


def _compute_heights(points: Floats, simplices: Indices) -> Floats:
    """The distance of each simplex's last vertex from the affine hull of its other vertices."""
    heights = []
    for start in range(0, len(simplices), _PYRAMIDS_PER_BATCH):
        vertices = points[simplices[start : start + _PYRAMIDS_PER_BATCH]]
        edges = vertices[:, 1:] - vertices[:, :1]
        heights.append(np.abs(np.linalg.qr(edges.mT, mode="r")[:, -1, -1]))
    return np.concatenate(heights)

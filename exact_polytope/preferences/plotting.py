"""Plots of a posterior: its cells, marginal densities, rank probabilities and samples."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from gmpy2 import mpq
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from exact_polytope.geometry.linear_forms import Piece
from exact_polytope.geometry.regions import Region
from exact_polytope.preferences.distribution import WeightDistribution
from exact_polytope.rationals import parse_sequence

type Floats = NDArray[np.float64]

_CURVE_POINTS = 400
_MAX_ANNOTATED_RANKS = 15


def plot_posterior(distribution: WeightDistribution, ax: Axes | None) -> Axes:
    """Shade the cells by density, and draw each answer's boundary, dashed if it bounds no cell."""
    dimension = sum(block.chart.dimension for block in distribution.blocks)
    if dimension != 2:
        raise ValueError(
            f"plot needs two attributes, or a prior with two dimensions, and this posterior has "
            f"{dimension}. Use plot_marginal_density or plot_samples."
        )
    block = distribution.get_block(range(len(distribution.groups)))
    cells, indices = block.cells, block.chart.free_columns[:2]
    vertices = _project_vertices(Region(block.chart, cells))
    polygons = []
    for points in np.split(vertices, cells.offsets[1:-1]):
        x, y = (points - points.mean(axis=0)).T
        polygons.append(points[np.arctan2(y, x).argsort()])
    densities = block.relative_densities * float(int(block.weights.max()) / block.mass)
    shading = PolyCollection(
        polygons, array=densities, cmap="Blues", clim=(0, 1.6 * densities.max()), linewidth=0
    )
    ax = _get_axes(ax)
    ax.add_collection(shading)
    if len(polygons) > 1:
        ax.figure.colorbar(shading, ax=ax, label="density")
    prior_vertices = _project_vertices(distribution.prior.build_region(block.group))
    low, high = prior_vertices.min(axis=0), prior_vertices.max(axis=0)
    for row in [block.restrict_row(row) for _, rows in distribution.answers for row in rows]:
        incident_count = len(np.unique(vertices[cells.compute_slacks(row) == 0], axis=0))
        a, b, c = (float(mpq(value, max(map(abs, row[:2])))) for value in row)
        start = -c / (a * a + b * b) * np.array([a, b])
        end = start + (high[0] - low[0]) * np.array([-b, a])
        color, style = ("0.15", "-") if incident_count > 1 else ("0.6", "--")
        ax.axline(tuple(start), tuple(end), color=color, linestyle=style, linewidth=0.8)
    ax.plot(*[float(distribution.mean[i]) for i in indices], "o", color="crimson", label="mean")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=_format_weight(indices[0]), ylabel=_format_weight(indices[1]))
    ax.locator_params(nbins=4)
    ax.legend()
    return ax


def plot_density(pieces: Sequence[Piece], index: int, ax: Axes | None) -> Axes:
    """Draw a piecewise polynomial, evaluated exactly because its terms cancel."""
    start, stop = pieces[0][0], pieces[-1][1]
    points = [(start, 0)]
    for low, high, polynomial in pieces:
        step_count = int(_CURVE_POINTS * (high - low) / (stop - start)) + 1
        for step in range(step_count + 1):
            x = low + (high - low) * mpq(step, step_count)
            points.append((x, sum(c * x**degree for degree, c in enumerate(polynomial))))
    ax = _get_axes(ax)
    ax.plot(*np.array([*points, (stop, 0)], dtype=float).T, label=_format_weight(index))
    ax.set(xlabel="weight", ylabel="density")
    ax.legend()
    return ax


def plot_ranks(probabilities: Floats, labels: Any, ax: Axes | None) -> Axes:
    """Draw an items x ranks heat map."""
    item_count, rank_count = probabilities.shape
    labels = range(item_count) if labels is None else parse_sequence(labels, "labels")
    if len(labels) != item_count:
        raise ValueError(f"labels must have length {item_count}, got length {len(labels)}")
    ax = _get_axes(ax)
    image = ax.imshow(probabilities, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="probability")
    ax.set_yticks(range(item_count), list(map(str, labels)), parse_math=False)
    ax.set_xticks(range(rank_count), [str(rank + 1) for rank in range(rank_count)])
    ax.set(xlabel="rank")
    if item_count <= _MAX_ANNOTATED_RANKS:
        for item, rank in np.argwhere(probabilities):
            value = probabilities[item, rank]
            color = "white" if value > 0.6 else "black"
            ax.text(rank, item, f"{value:.2f}", ha="center", va="center", color=color, size=8)
    return ax


def plot_samples(samples: Floats, indices: Sequence[int], ax: Axes | None) -> Axes:
    """Draw count x 2 samples of the weights ``indices``."""
    ax = _get_axes(ax)
    ax.scatter(samples[:, 0], samples[:, 1], s=5, alpha=0.4, linewidths=0)
    ax.set(xlabel=_format_weight(indices[0]), ylabel=_format_weight(indices[1]))
    return ax


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(4.5, 4), layout="constrained")[1] if ax is None else ax


def _format_weight(index: int) -> str:
    return f"$w_{{{index}}}$"


def _project_vertices(region: Region) -> Floats:
    return np.array(region.compute_vertices(), dtype=float)[:, region.chart.free_columns[:2]]

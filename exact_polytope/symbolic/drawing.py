"""Matplotlib drawings of diagrams."""

from statistics import fmean

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from sympy.polys.rings import PolyRing

from exact_polytope.symbolic.conversion import to_expression, to_inequality
from exact_polytope.symbolic.nodes import Branch, Node, iterate_bottom_up

_MAX_NODES = 300


def draw_diagram(root: Node, ring: PolyRing, ax: Axes | None) -> Axes:
    """Lay the nodes out in rows by depth, each near the mean of its parents."""
    nodes = list(iterate_bottom_up(root))[::-1]
    if len(nodes) > _MAX_NODES:
        raise ValueError(f"draw supports at most {_MAX_NODES} nodes, got {len(nodes):,}")
    depths: dict[Node, int] = {root: 0}
    labels: dict[Node, str] = {}
    parents: dict[Node, list[tuple[Node, bool]]] = {node: [] for node in nodes}
    rows: dict[int, list[Node]] = {}
    for node in nodes:
        rows.setdefault(depths[node], []).append(node)
        if isinstance(node, Branch):
            labels[node] = str(to_inequality(node.decision, True, ring))
            for child, outcome in ((node.high, True), (node.low, False)):
                depths[child] = max(depths.get(child, 0), depths[node] + 1)
                parents[child].append((node, outcome))
        else:
            labels[node] = str(to_expression(node))

    positions: dict[Node, float] = {root: 0.0}  # in inches
    widths = {node: 0.5 + 0.075 * len(label) for node, label in labels.items()}
    for depth in range(1, len(rows)):
        target_positions = {
            n: fmean(positions[p] + 0.5 - high for p, high in parents[n]) for n in rows[depth]
        }
        left = fmean(target_positions.values()) - sum(widths[node] for node in target_positions) / 2
        for node in sorted(target_positions, key=target_positions.__getitem__):
            positions[node] = left + widths[node] / 2
            left += widths[node]
    left = min(positions[node] - widths[node] / 2 for node in nodes)
    right = max(positions[node] + widths[node] / 2 for node in nodes)
    if ax is None:
        ax = plt.figure(figsize=(right - left, 0.7 * len(rows))).add_axes((0, 0, 1, 1))

    texts = {}
    for node in nodes:
        style, color = ("round", "#dbe9f6") if isinstance(node, Branch) else ("square", "#fdebd0")
        texts[node] = ax.text(
            positions[node],
            -depths[node],
            labels[node],
            ha="center",
            va="center",
            size=9,
            parse_math=False,
            bbox={"boxstyle": style, "facecolor": color, "edgecolor": "0.4"},
        )
        for parent, outcome in parents[node]:
            bend = 0.25 * (depths[node] - depths[parent] > 1) * (1 if outcome else -1)
            arrow = {
                "arrowstyle": "->",
                "linestyle": "-" if outcome else "--",
                "connectionstyle": f"arc3,rad={bend}",
                "color": "0.3",
                "patchA": texts[parent].get_bbox_patch(),
                "patchB": texts[node].get_bbox_patch(),
            }
            tail = positions[parent], -depths[parent]
            ax.annotate("", (positions[node], -depths[node]), tail, arrowprops=arrow, zorder=4)
    ax.set(xlim=(left, right), ylim=(0.5 - len(rows), 0.5))
    ax.set_axis_off()
    return ax

"""Draws study.png: a simulated taster's utility, and what the optimiser learns of it from duels.

python docs/figures/draw_study.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hbtorch import DuelOptimizer, Float
from hbtorch.problems import Judge

BOUNDS = {"sugar": Float(0, 15), "lemon": Float(0, 20)}
DUEL_COUNTS = (3, 25)


def compute_utility(item):
    sugar, lemon = (item["sugar"] - 10.5) / 5, (item["lemon"] - 13.5) / 8
    return 3.5 * np.exp(-((sugar - 0.5 * lemon) ** 2) - 0.6 * lemon**2)


def main():
    optimizer = DuelOptimizer(BOUNDS, seed=0)
    judge = Judge(compute_utility, noise=0.1, seed=0)
    grid = np.meshgrid(np.linspace(0, 15, 50), np.linspace(0, 20, 50))
    points = list(zip(grid[0].flat, grid[1].flat, strict=True))
    items = [dict(zip(BOUNDS, point, strict=True)) for point in points]
    figure = Figure(figsize=(10.5, 4.1), layout="constrained")
    *learned_axes, true_ax = axes = figure.subplots(1, 3, sharex=True, sharey=True)

    def draw_map(ax, values, title):
        ax.contourf(*grid, np.reshape(values, grid[0].shape), 14, cmap="YlGnBu", alpha=0.6)
        ax.set(title=title, xlabel="sugar (%)", xticks=range(0, 16, 5), yticks=range(0, 21, 5))

    for ax, duel_count in zip(learned_axes, DUEL_COUNTS, strict=True):
        while len(optimizer.history) < duel_count:
            a, b = optimizer.ask()
            optimizer.tell(*((a, b) if judge.prefers_first(a, b) else (b, a)))
        means = {tuple(e["item"].values()): e["mean"] for e in optimizer.get_ranking(items)}
        draw_map(ax, [means[point] for point in points], f"Learned from {duel_count} duels")
        x, y = np.array([[list(item.values()) for item in r.items] for r in optimizer.history]).T
        ax.plot(x, y, color="0.15", linewidth=0.6, alpha=0.6)
        ax.plot(x[1], y[1], "o", ms=4, mfc="white", mec="0.15", label="loser", clip_on=False)
        ax.plot(x[0], y[0], "o", ms=4, color="0.15", label="winner", clip_on=False)
        style = {"ms": 17, "color": "C3", "mec": "white", "clip_on": False}
        ax.plot(*optimizer.best().values(), "*", label="recommendation", **style)
    draw_map(true_ax, list(map(compute_utility, items)), "The simulated taster's true utility")
    true_ax.plot(10.5, 13.5, "P", ms=11, color="white", mec="0.15", label="true optimum")
    axes[0].set_ylabel("lemon juice (%)")
    handles = [*axes[0].get_legend_handles_labels()[0], *true_ax.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("Finding the best lemonade from comparisons alone (darker is better)")
    figure.savefig(Path(__file__).with_name("study.png"), dpi=120)


if __name__ == "__main__":
    main()

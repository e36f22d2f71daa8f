"""What a method is run on: a box or a pool of items, its initial duels, and who answers them."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.regret.problems import FUNCTION_GROUPS, FUNCTIONS
from hbtorch.problems import Array, Judge, Problem

type Item = Any  # a length-d tensor in a box, a row index in a pool
type Answerer = Callable[[Item, Item], bool]

JUDGES = {
    "exact": {"noise": 0.0},
    "noisy": {"noise": 0.3},
    "flipping": {"noise": 0.3, "flip": 0.1},
}
INITIAL_DUELS_PER_DIMENSION = 3


class Task:
    """The part that boxes and pools share. ``space`` holds the keywords that build a method."""

    judges: Sequence[str] = tuple(JUDGES)
    space: dict[str, Tensor]
    optimum: float

    def utility(self, item: Item) -> float:
        return float(self.evaluate(torch.as_tensor(item).detach()))

    def draw_initial_duels(self, seed: int) -> list[tuple[Item, Item]]:
        """The random duels that every method is told before it asks."""
        raise NotImplementedError

    def create_judge(self, judge: str, seed: int) -> Answerer:
        """A function that says whether the first of two items wins."""
        return Judge(self.utility, seed=seed, **JUDGES[judge]).prefers_first

    def evaluate(self, items: Tensor) -> Tensor:
        """The utilities of a tensor of items, on its device."""
        raise NotImplementedError

    def create_batch_judge(
        self, judge: str, seed: int
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A function from a batch of pairs to their winners and losers."""
        return Judge(self.evaluate, seed=seed, **JUDGES[judge]).answer_duels

    def compute_regret(self, items: Tensor) -> Tensor:
        return (self.optimum - self.evaluate(items)).clamp_min(0)

    def regret(self, item: Item) -> float:
        return max(self.optimum - self.utility(item), 0.0)


class Box(Task):
    """A test function on the unit cube."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.optimum = problem, problem.optimum
        self.space = {"bounds": torch.tensor([[0.0], [1.0]]).double().repeat(1, problem.dim)}

    def evaluate(self, items: Tensor) -> Tensor:
        return self.problem.evaluate(items)

    def draw_initial_duels(self, seed: int) -> list[tuple[Item, Item]]:
        dim = self.problem.dim
        pairs = np.random.default_rng(seed).random((INITIAL_DUELS_PER_DIMENSION * dim, 2, dim))
        return [(a, b) for a, b in torch.from_numpy(pairs)]


class Pool(Task):
    """Items with features, scaled to the unit cube, and scores, divided by their sd."""

    def __init__(self, features: Array, scores: Array) -> None:
        spans = np.ptp(features, axis=0)
        scaled = (features - features.min(axis=0)) / np.where(spans > 0, spans, 1)
        self.space = {"choices": torch.from_numpy(scaled)}
        self.utilities = scores / scores.std()
        self.optimum = float(self.utilities.max())

    def evaluate(self, items: Tensor) -> Tensor:
        return torch.as_tensor(self.utilities, device=items.device)[items]

    def draw_initial_duels(self, seed: int) -> list[tuple[Item, Item]]:
        count, dim = self.space["choices"].shape
        rng = np.random.default_rng(seed)
        return [
            tuple(rng.choice(count, 2, replace=False).tolist())
            for _ in range(INITIAL_DUELS_PER_DIMENSION * dim)
        ]


class RecordedPool(Pool):
    """A pool in which one person answered every pair. An item's score is its win rate."""

    judges = ("recorded",)

    def __init__(self, features: Array, comparisons: Sequence[Sequence[int]]) -> None:
        count = len(features)
        self.beats = np.zeros((count, count), dtype=bool)
        self.beats[*np.transpose(comparisons)] = True
        if not np.array_equal(self.beats ^ self.beats.T, ~np.eye(count, dtype=bool)):
            raise ValueError(f"Expected one recorded answer for each pair of the {count} items.")
        super().__init__(features, self.beats.sum(axis=1) / (count - 1))

    def create_judge(self, judge: str, seed: int) -> Answerer:
        return lambda a, b: bool(self.beats[a, b])

    def create_batch_judge(
        self, judge: str, seed: int
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        def answer_duels(pairs: Tensor) -> tuple[Tensor, Tensor]:
            is_first = torch.as_tensor(self.beats, device=pairs.device)[pairs[:, :1], pairs[:, 1:]]
            return pairs.where(is_first, pairs.flip(1)).unbind(1)

        return answer_duels


def read_candy(path: Path) -> Task:
    """Sweets from FiveThirtyEight's candy power ranking (CC BY 4.0).

    The CSV file has a header, numeric features, and the win rate in public votes last.
    """
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return Pool(table[:, :-1], table[:, -1])


def read_gait(path: Path) -> Task:
    """One person's answers on robot gaits, from facebookresearch/response-time-gps (CC BY-NC 4.0).

    The JSON file has ``datapoints``, and ``comparisons`` as (winner, loser) rows.
    """
    recorded = json.loads(path.read_text(encoding="utf-8"))
    return RecordedPool(np.array(recorded["datapoints"], dtype=float), recorded["comparisons"])


REPLAYS = {"candy": read_candy, "gait": read_gait}
GROUPS = FUNCTION_GROUPS | {"replay": REPLAYS}


@cache
def load_task(name: str, path: Path | None = None) -> Task:
    """The task of that name. A replay needs the path of its data."""
    if name in FUNCTIONS:
        return Box(FUNCTIONS[name]())
    if name not in REPLAYS:
        raise ValueError(f"Expected a problem among {[*FUNCTIONS, *REPLAYS]}, got {name!r}.")
    if path is None:
        raise ValueError(f"The {name} replay needs the path of its data: pass --{name}.")
    return REPLAYS[name](path)

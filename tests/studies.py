"""Studies whose conclusions are beyond doubt, for the tests of what people are shown."""

import itertools

import numpy as np

from hbtorch import DuelOptimizer, Float


def create_monotone_study():
    """More sugar always wins, so the study can stop, with its recommendation at a bound."""
    optimizer = DuelOptimizer({"sugar": Float(0, 30, step=5)}, initial={"sugar": 10}, seed=0)
    for low, high in [*itertools.combinations(range(0, 31, 5), 2), *[(25, 30)] * 6]:
        optimizer.tell({"sugar": high}, {"sugar": low})
    return optimizer


def create_random_study():
    """Each pair of a pool is answered twice in each direction."""
    optimizer = DuelOptimizer(choices=np.random.default_rng(0).random((5, 2)), seed=0)
    for winner, loser in [*itertools.permutations(range(5), 2)] * 2:
        optimizer.tell(winner, loser)
    return optimizer

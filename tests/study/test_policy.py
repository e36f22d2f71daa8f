"""Each part of the default policy, by a case in which the choice depends on that part."""

import numpy as np
import pytest
import torch

from hbtorch import DuelOptimizer
from hbtorch.acquisition.duel_value import DEFAULT_WEIGHTS
from hbtorch.acquisition.shortlist import Shortlist
from hbtorch.gp.judges import NOISE, Judge
from tests.study.test_ask_and_tell import SQUARE, play

# Eight clusters of five items that are almost equal. Item i is in cluster i // 5.
CLUSTERS = (torch.arange(8.0)[:, None] + 1e-4 * torch.arange(5)).view(-1, 1).double()


def select_duel(means, stds, answer_count, slopes=None):
    """The best duel among independent items, for a precise judge."""
    means, stds = torch.tensor([[means], [stds]], dtype=torch.float64)
    sensitivities = means.new_tensor(slopes or [0] * means.shape[1]).view(1, -1, 1)
    judge = Judge(means.new_tensor([[0.02]]), None, None, None)
    shortlist = Shortlist(judge, means, stds.square().diag_embed(), sensitivities)
    size, count = means.shape[1], means.new_tensor([[answer_count]])
    values = shortlist.compute_values(DEFAULT_WEIGHTS, count, size, None)[0]
    values = values.where(torch.ones_like(values).triu(1) > 0, -torch.inf)
    return divmod(int(values.argmax()), size)


def test_a_young_study_explores_and_an_old_one_refines():
    items = [0, -0.01, -1.5], [0.01, 0.2, 1]
    assert 2 in select_duel(*items, answer_count=3)
    assert select_duel(*items, answer_count=10**6) == (0, 1)


def test_a_duel_that_shows_the_slope_is_preferred():
    assert select_duel([0] + [-1] * 4, [0.05] * 5, 50, [0, 0, 0, 0.02, -0.02]) == (3, 4)


def test_a_settled_study_shows_its_best_item():
    assert 2 in select_duel([-3, -2, 0], [0.01] * 3, answer_count=50)


def test_the_asks_track_the_fitted_hyperparameters():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    play(optimizer, 60)  # An exact judge, whose noise is far below the prior's.
    tracked = optimizer._get_engine().chain.checkpoints[-1].state.values[NOISE.name].item()
    fitted = optimizer.model.noise_std.log().item()
    assert abs(tracked - fitted) < (NOISE.mean - fitted) / 2 and fitted < NOISE.mean - 0.5


def create_cluster_study(**options):
    optimizer = DuelOptimizer(choices=CLUSTERS, seed=0, **options)
    optimizer.tell(15, 0), optimizer.tell(20, 35)
    return optimizer


@pytest.mark.parametrize("mode", ["open", "skipped", "batch"])
@pytest.mark.parametrize("goal", ["best", "ranking"])
def test_a_pending_duel_is_not_asked_again_in_disguise(mode, goal):
    optimizer = create_cluster_study(goal=goal)
    pairs = optimizer.ask_batch(4) if mode == "batch" else []
    while len(pairs) < 4:
        pairs.append(optimizer.ask())
        if mode == "skipped":
            optimizer.skip(*pairs[-1])
    assert len({frozenset(item // 5 for item in pair) for pair in pairs}) >= 3


def test_the_items_of_a_larger_ask_complement_each_other():
    assert len({item // 5 for item in create_cluster_study().ask(4)}) == 4


def test_the_first_asks_fill_the_space():
    optimizers = (DuelOptimizer(SQUARE, seed=seed) for seed in range(30))
    distances = [torch.dist(*optimizer.ask()) for optimizer in optimizers]
    # Uniform pairs are 0.52 apart, with a standard deviation of 0.25.
    assert np.mean(distances) > 0.52 + 3 * 0.25 / 30**0.5


def test_the_recommendation_is_a_local_maximum_of_the_mean():
    optimizer = DuelOptimizer([[0] * 6, [1] * 6], seed=0)
    play(optimizer, 15, lambda x: -(x - 0.3).norm())
    neighbors = (optimizer.best() + 0.02 * torch.cat([torch.eye(6), -torch.eye(6)])).clamp(0, 1)
    assert optimizer.get_ranking(neighbors)[0]["mean"] < 1e-4


def test_the_weaker_item_gets_the_advantage_of_a_biased_order():
    rows = torch.rand(100, 2)
    utilities = -6 * (rows - 0.4).norm(dim=1).numpy()  # Of about unit variance.
    optimizer = DuelOptimizer(choices=rows, goal="ranking", seed=0)
    for _ in range(70):
        a, b = optimizer.ask()
        optimizer.tell(*((a, b) if utilities[a] + 1 > utilities[b] else (b, a)))
    # A random order would give 15 of 30, with a standard deviation of 2.7.
    shown = np.array([record.shown for record in optimizer.history[40:]])
    weaker_first_count = int((np.diff(utilities[shown]) > 0).sum())
    assert weaker_first_count > 23


@pytest.mark.parametrize(("size", "has_bonus"), [(60, False), (600, True)])
def test_only_a_large_pool_earns_a_bonus_for_the_slope(size, has_bonus):
    search = DuelOptimizer(choices=torch.rand(size, 3))._get_results().surrogate.search
    point = torch.full((1, 1, 3), 0.5, dtype=torch.float64)
    assert bool(search.create_probes(point, point)[1].any()) == has_bonus

"""``get_ranking``, ``goal="ranking"`` and ``ask_batch``."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr

from hbtorch import DuelOptimizer
from tests.study.test_ask_and_tell import SQUARE, play, utility
from tests.study.test_evidence import assert_survives_the_file, get_means


def test_a_ranking_is_relative_to_its_reference():
    optimizer = DuelOptimizer(choices=["low", "high", "unseen", "middle"], seed=0)
    for _ in range(5):
        optimizer.tell_ranking("high", "middle", "low")
    table = pd.DataFrame(optimizer.get_ranking()).set_index("label")
    assert list(table.drop("unseen").index) == ["high", "middle", "low"]
    assert table.loc["high", ["item", "mean", "lower", "upper"]].tolist() == [1, 0, 0, 0]
    assert table.loc["middle", "upper"] < 0 < table.loc["unseen", "upper"]
    assert table["probability_best"].sum() == pytest.approx(1)
    assert table.loc["unseen", "probability_best"] > 0.05 > table.loc["middle", "probability_best"]
    high, low = optimizer.get_ranking(["low", 1, "high"], reference="low")
    assert (high["lower"], low["mean"]) == (pytest.approx(-table.loc["low", "upper"]), 0)
    assert optimizer.get_ranking([]) == []


def test_the_ranking_of_a_box_starts_with_the_recommendation():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    shown = {tuple(item.tolist()) for pair in play(optimizer, 15) for item in pair}
    items = [row["item"] for row in optimizer.get_ranking()]
    assert torch.equal(items[0], optimizer.best())
    assert {tuple(item.tolist()) for item in items} == shown | {tuple(items[0].tolist())}
    assert spearmanr(list(map(utility, items)), range(len(items))).statistic < -0.8


def test_the_ranking_goal_learns_the_whole_order(tmp_path):
    utilities, correlations = np.random.default_rng(0).standard_normal(24), {}
    for goal in ("best", "ranking"):
        optimizer = DuelOptimizer(choices=[f"item {i}" for i in range(24)], goal=goal, seed=0)
        asked = play(optimizer, 70, utilities.__getitem__)
        correlations[goal] = spearmanr(get_means(optimizer), utilities).statistic
    assert len({item for pair in asked for item in pair}) == 24
    assert correlations["ranking"] > max(0.96, correlations["best"])
    assert optimizer.ask(5, against=3)[0] == 3
    assert_survives_the_file(optimizer, tmp_path)


def test_batches_rank_embeddings_better_than_random_duels():
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((2000, 20))
    utilities, errors = embeddings @ rng.standard_normal(20), []
    for is_asked in (True, False):
        optimizer = DuelOptimizer(choices=embeddings, goal="ranking", seed=0)
        for _ in range(5):
            pairs = optimizer.ask_batch(20) if is_asked else rng.choice(2000, (20, 2), False)
            for pair in pairs:
                optimizer.tell(*sorted(pair, key=utilities.__getitem__, reverse=True))
        errors.append(1 - spearmanr(get_means(optimizer), utilities).statistic)
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("options", [{}, {"goal": "ranking"}, {"acquisition": "ei"}], ids=str)
@pytest.mark.parametrize("duel_count", [0, 4])
def test_a_batch_repeats_a_pair_only_when_none_is_left(options, duel_count):
    optimizer = DuelOptimizer(choices=torch.rand(6, 2), seed=0, **options)
    play(optimizer, duel_count, int)
    count = 5 if "acquisition" in options or not (duel_count or options) else 15
    pairs = optimizer.ask_batch(count)
    assert len(set(map(frozenset, pairs))) == count
    assert optimizer.open_asks == pairs
    assert all(a != b for a, b in optimizer.ask_batch(20))


@pytest.mark.parametrize("count", [0, 1025, 2.0, "3"])
def test_an_invalid_count_is_named(count):
    with pytest.raises(ValueError, match="count must"):
        DuelOptimizer(SQUARE).ask_batch(count)

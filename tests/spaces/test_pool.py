import numpy as np
import pytest
import torch

from hbtorch import DuelOptimizer, Pool
from tests.study.test_ask_and_tell import play


def test_clean_columns_stay_affine():
    rng = np.random.default_rng(0)
    rows = np.hstack([rng.normal(size=(2000, 20)), rng.random((2000, 20))])
    rows[:, -1] = rows[:, -1] < 0.01
    pool = Pool(rows)
    expected = (rows - rows.min(0)) / np.ptp(rows, axis=0)
    np.testing.assert_allclose(pool.encoding.transform(rows), expected)


def test_a_heavy_tailed_column_has_an_increasing_differentiable_map():
    scores = np.random.default_rng(0).normal(size=(200, 2))
    rows = np.exp(scores * [1.5, 0.01])
    encoding = Pool(rows).encoding
    assert np.corrcoef(encoding.transform(rows)[:, 0], scores[:, 0])[0, 1] > 0.98
    inputs = torch.linspace(-5, 500, 400, dtype=torch.float64)[:, None].repeat(1, 2)
    assert (encoding.transform(inputs).diff(dim=0) > 0).all()
    assert torch.autograd.gradcheck(encoding.transform, inputs[:10].clone().requires_grad_())


@pytest.mark.parametrize("distortion", ["outlier", "lognormal", "duplicates"])
def test_distorted_columns_do_not_hide_the_best_item(distortion):
    ranks = []
    for seed in range(5):
        scores = np.random.default_rng(seed).normal(size=(100, 2))
        utilities = -np.linalg.norm(scores - [-0.5, 0.3], axis=1)
        rows = np.exp(1.5 * scores) if distortion == "lognormal" else scores
        if distortion == "outlier":
            rows[utilities.argmin()] = 500
        if distortion == "duplicates":  # Each of the best five has a worse item's equal row.
            order = utilities.argsort()[::-1]
            rows[order[5:10]] = rows[order[:5]]
        optimizer = DuelOptimizer(choices=rows, seed=seed)
        play(optimizer, 30, utilities.__getitem__)
        ranks.append((utilities >= utilities[optimizer.best()]).sum())
    assert np.median(ranks) <= 2


@pytest.mark.parametrize("acquisition", ["default", "ei"])
@pytest.mark.parametrize(("winner", "loser"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_equal_rows_are_told_apart(acquisition, winner, loser, zero):
    optimizer = DuelOptimizer(
        choices=[[1, 1], [0.0, 0], [zero, 0]], acquisition=acquisition, seed=0
    )
    optimizer.tell(loser, 0)
    for _ in range(20):
        optimizer.tell(winner, loser)
    assert (optimizer.best(), len(set(optimizer.ask(3)))) == (winner, 3)
    assert optimizer.model.duel_probability(*optimizer.coordinates([winner, loser])) > 0.8


def test_a_long_list_of_labels_is_searched_and_updated():
    labels = [f"name {index}" for index in range(20_000)]
    optimizer = DuelOptimizer(choices=labels, seed=0)
    for loser in range(12):
        optimizer.tell("name 12345", loser)
    asked = play(optimizer, 10, lambda item: -abs(item - 12345))
    assert optimizer.best() == 12345
    assert len({item for pair in asked for item in pair}) > 5
    optimizer.update_space(["new", *labels])
    assert optimizer.get_ranking()[0]["label"] == "name 12345"


def test_a_large_pool_is_sampled_evenly_and_searched_whole():
    rows = torch.linspace(0, 1, 10_000)[torch.randperm(10_000), None]
    search = Pool(rows).create_search(torch.device("cpu"))
    sample = search.sample(200, 50, torch.Generator().manual_seed(0))[..., 0]
    assert all(len(indices.unique()) == 50 for indices in sample)
    # A uniform draw of 10,000 from 10,000 items hits 6,321 of them, with a deviation of 31.
    assert len(sample.unique()) > 6321 - 4 * 31
    optimizer = DuelOptimizer(choices=rows, seed=0)
    play(optimizer, 25, lambda item: -abs(rows[item, 0] - 0.3))
    assert optimizer.best() == optimizer.get_ranking()[0]["item"]
    assert abs(rows[optimizer.best(), 0] - 0.3) < 0.01

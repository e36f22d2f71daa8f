"""Judges, order bias, strength, measurements and failed trials."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from hbtorch import DuelOptimizer
from tests.study.test_ask_and_tell import SQUARE, as_lists, play, utility

LINE = torch.linspace(0, 1, 21, dtype=torch.float64)[:, None]


def assert_survives_the_file(optimizer, tmp_path, **options):
    optimizer.save(path := tmp_path / "study.json")
    loaded = DuelOptimizer.load(path, **options)
    assert str(loaded.get_ranking()) == str(optimizer.get_ranking())
    assert str(loaded.ask()) == str(optimizer.ask())


def get_means(optimizer, **options):
    rows = sorted(optimizer.get_ranking(**options), key=lambda row: row["item"])
    return np.array([row["mean"] for row in rows])


def draw_pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.choice(len(LINE), 2, replace=False).tolist() for _ in range(count)]


def test_a_random_judge_is_discounted(tmp_path):
    utilities = np.sin(9 * LINE.numpy()[:, 0])
    named, unnamed = (DuelOptimizer(choices=LINE, seed=0) for _ in range(2))
    for index, pair in enumerate(draw_pairs(120)):
        judge = ["expert", "coin", 7][index % 3]
        pair = sorted(pair, key=lambda item: -utilities[item]) if judge == "expert" else pair
        named.tell(*pair, judge=judge), unnamed.tell(*pair)
    ours, pooled = (spearmanr(get_means(s), utilities).statistic for s in (named, unnamed))
    assert ours > max(0.93, pooled)
    reliability = named.get_diagnostics().judge_reliability
    assert reliability["expert"] > 0.1 + max(reliability["coin"], reliability[7])
    assert_survives_the_file(named, tmp_path)


def test_each_judge_has_a_personal_recommendation(tmp_path):
    optimizer, favourites = DuelOptimizer(choices=LINE, seed=0), {"left": 5, "right": 15}
    for pair in draw_pairs(50):
        for judge, favourite in favourites.items():
            optimizer.tell(*sorted(pair, key=lambda item: abs(item - favourite)), judge=judge)
    for judge, favourite in favourites.items():
        item, confidence = optimizer.best(judge=judge, with_confidence=True)
        assert abs(item - favourite) <= 1
        assert item == optimizer.get_ranking(judge=judge)[0]["item"]
        assert confidence.probability_beats_random > 0.9
    assert 4 <= optimizer.best() <= 16
    optimizer.tell(10, 0, judge="new")
    assert 3 <= optimizer.best(judge="new") <= 17
    assert_survives_the_file(optimizer, tmp_path)


@pytest.mark.parametrize("judge", ["nobody", "1", 1.5, True, ["a"]])
def test_an_unknown_judge_is_named(judge):
    optimizer = DuelOptimizer(choices=LINE)
    optimizer.tell(0, 1, judge=1)
    assert optimizer.best(judge=np.int64(1)) == optimizer.best()
    with pytest.raises(ValueError, match="judge="):
        optimizer.best(judge=judge)


@pytest.mark.parametrize("bias", [-1.0, 1.0])
def test_an_order_bias_is_fitted_and_removed(tmp_path, bias):
    """The middle item is always shown in the favoured position, and is still not preferred."""
    utilities = 3.3 * LINE.numpy()[:, 0]  # Of unit variance.
    optimizer = DuelOptimizer(choices=LINE, seed=0)
    favoured = [[10, other][:: int(bias)] for other in (11, 12, 13, 14, 15)]
    for shown in draw_pairs(80) + 4 * favoured:
        is_first = utilities[shown[0]] + bias > utilities[shown[1]]
        optimizer.tell(*(shown if is_first else shown[::-1]), shown=shown)
    assert optimizer.get_diagnostics().order_bias == pytest.approx(bias, abs=0.3)
    assert get_means(optimizer)[10] < get_means(optimizer)[14]
    assert_survives_the_file(optimizer, tmp_path)


def test_a_biased_judge_gets_wider_duels(monkeypatch):
    def measure_width():
        rng, widths = np.random.default_rng(0), []
        for seed in range(3):
            items = rng.random((500, 4))
            utilities = -np.square(items - rng.random(4)).sum(1)
            utilities /= utilities.std()
            optimizer = DuelOptimizer(choices=items, seed=seed)
            for index in range(60):
                a, b = optimizer.ask()
                is_first = rng.normal(utilities[a] + 1 - utilities[b], 0.3) > 0
                optimizer.tell(*((a, b) if is_first else (b, a)))
                widths += [np.linalg.norm(items[a] - items[b])] * (index >= 30)
        return np.mean(widths)

    adapted = measure_width()
    monkeypatch.setattr("hbtorch.acquisition.duel_value.MAX_BIAS_FACTOR", 1.0)
    assert adapted > 1.1 * measure_width()


def test_a_strong_preference_is_a_wider_gap(tmp_path):
    optimizer = DuelOptimizer(choices=["base", "weak", "strong"], seed=0)
    for _ in range(4):
        optimizer.tell("weak", "base"), optimizer.tell("strong", "base", strength=2)
    ranking = optimizer.get_ranking(reference="weak")
    assert [row["label"] for row in ranking] == ["strong", "weak", "base"]
    assert ranking[0]["lower"] > 0
    assert_survives_the_file(optimizer, tmp_path)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (500, 1e6)])
def test_measurements_set_the_units(tmp_path, scale, shift):
    values = shift + scale * np.sin(3 * LINE.numpy()[:, 0] + 0.5)
    optimizer = DuelOptimizer(choices=LINE, seed=0)
    for item in (0, 5, 12, 20):
        optimizer.tell_value(item, values[item], std=0.005 * scale)
        play(optimizer, 3, values.__getitem__)
    errors = abs(get_means(optimizer, reference=0) - (values - values[0])) / scale
    assert errors[[5, 12, 20]].max() < 0.02 and errors.max() < 0.25
    posterior = optimizer.model.posterior(optimizer.coordinates([5]))
    assert posterior.mixture_mean.item() == pytest.approx(values[5], abs=0.02 * scale)
    assert_survives_the_file(optimizer, tmp_path)


@pytest.mark.parametrize("acquisition", ["default", "ei", "LogExpectedImprovement"])
def test_measurements_alone_find_the_maximum(acquisition):
    optimizer = DuelOptimizer(SQUARE, acquisition=acquisition, seed=0)
    for _ in range(12):
        for item in optimizer.ask():
            optimizer.tell_value(item, 100 * utility(item))
    assert utility(optimizer.best()) > -0.1


def test_a_precise_measurement_outweighs_a_vague_one():
    optimizer = DuelOptimizer(choices=["a", "b", "c"], seed=0)
    for item, value, std in [("a", 1, 0.01), ("a", 9, 20), ("b", 2, 0.01), ("c", 0, 0.01)]:
        optimizer.tell_value(item, value, std)
    np.testing.assert_allclose(get_means(optimizer, reference="c"), [1, 2, 0], atol=0.03)


def test_contradictory_evidence_is_data():
    optimizer = DuelOptimizer(choices=LINE, seed=0)
    optimizer.tell_value(0, 1, std=0), optimizer.tell_value(0, 2, std=0)
    optimizer.tell_value(1, 5, std=0), optimizer.tell(0, 1, strength=2), optimizer.tell_tie(0, 1)
    optimizer.tell_invalid(0)
    assert len(set(optimizer.ask())) == 2
    assert np.isfinite([*get_means(optimizer), *optimizer.best(with_confidence=True)[1]]).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"acquisition": "ucb"},
        {"acquisition": "LogExpectedImprovement"},
        {"hallucinate_winner": True},
    ],
    ids=str,
)
def test_asks_and_the_recommendation_avoid_failing_trials(tmp_path, options):
    """The utility rises into the region where trials fail."""
    optimizer, failure_counts = DuelOptimizer(SQUARE, seed=0, **options), []
    for _ in range(24):
        pair = optimizer.ask()
        failed = [item for item in pair if item[0] > 0.6]
        for item in failed:
            optimizer.tell_invalid(item)
        if not failed:
            optimizer.tell(*sorted(pair, key=lambda x: abs(x[1] - 0.5) - x[0]))
        failure_counts.append(len(failed))
    assert sum(failure_counts) > 0 and sum(failure_counts[12:]) <= 4
    assert 0.3 < optimizer.best()[0] <= 0.6
    assert optimizer.open_asks == []
    assert_survives_the_file(optimizer, tmp_path)


@pytest.mark.parametrize("acquisition", ["default", "ei", "LogExpectedImprovement"])
@pytest.mark.parametrize("choices", [LINE, list("abcdefghijklmnopqrstu")], ids=["rows", "labels"])
def test_an_item_has_the_outcome_of_its_latest_trial(choices, acquisition):
    optimizer = DuelOptimizer(choices=choices, acquisition=acquisition, seed=0)
    for _ in range(4):
        optimizer.tell_ranking(20, 19, 15, 10)
    optimizer.tell_invalid(20)
    assert optimizer.best() == 19
    assert not any(20 in pair for pair in optimizer.ask_batch(3))
    optimizer.tell(20, 19)
    assert optimizer.best() == 20


def test_failures_among_labels_do_not_stop_the_search():
    optimizer = DuelOptimizer(choices=[f"item {index}" for index in range(30)], seed=0)
    for _ in range(40):
        pair = optimizer.ask()
        failed = [item for item in pair if item % 2]
        optimizer.tell_invalid(failed[0]) if failed else optimizer.tell(*sorted(pair))
    failed = [record.items[0] for record in optimizer.history if record.kind == "invalid"]
    assert len(failed) == len(set(failed))
    assert optimizer.best() in (0, 2)


def test_a_study_in_which_every_trial_fails_moves_on():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    for _ in range(6):
        for item in optimizer.ask():
            optimizer.tell_invalid(item)
    failed = torch.stack([record.items[0] for record in optimizer.history])
    assert torch.pdist(failed).min() > 0.02
    assert optimizer.best().tolist() not in as_lists(failed)

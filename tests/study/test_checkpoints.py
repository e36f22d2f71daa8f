"""Undo, save, load and copy reproduce a study's fitted state exactly."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from botorch.acquisition import PosteriorMean

from hbtorch import DuelOptimizer
from hbtorch.gp.evidence import Evidence
from hbtorch.study import checkpoints, tracking
from tests.study.test_ask_and_tell import SQUARE, as_lists, play, utility


@pytest.fixture
def reload(tmp_path):
    """A function that saves a study, lets ``edit`` change the JSON, and loads it."""

    def reload_study(optimizer, edit=None):
        optimizer.save(path := tmp_path / "study.json", overwrite=True)
        if edit is not None:
            edit(document := json.loads(path.read_bytes()))
            path.write_text(json.dumps(document))
        return DuelOptimizer.load(path)

    return reload_study


@pytest.fixture
def small_limits(monkeypatch):
    """Makes a study of 10 answers extend its checkpoints, and one of 25 too large to fit."""
    monkeypatch.setattr(checkpoints, "MIN_EXTENDED_COUNT", 10)
    monkeypatch.setattr(checkpoints, "EXTENSION_FRACTION", 1 / 5)
    monkeypatch.setattr(checkpoints, "SUBSET_ROWS", 12)
    monkeypatch.setattr(tracking, "FIT_BUDGET", checkpoints.MIN_FIT_ITERATIONS * 24**3)


@pytest.fixture
def solved_sizes(monkeypatch):
    """The number of rows in each run of EP from now on."""
    sizes, approximate = [], Evidence.approximate

    def record_size(self, *arguments, **options):
        sizes.append(self.observations.row_count)
        return approximate(self, *arguments, **options)

    monkeypatch.setattr(Evidence, "approximate", record_size)
    return sizes


def create_study(count, **options):
    optimizer = DuelOptimizer(SQUARE, seed=0, **options)
    play(optimizer, count)
    return optimizer


def tell_random_duels(optimizer, count, noise_std=0.0):
    for pair in torch.rand(count, 2, 2):
        optimizer.tell(*sorted(pair, key=lambda x: -utility(x) + noise_std * torch.randn(())))


def describe_future(optimizer):
    return [optimizer.best().tolist(), *map(as_lists, play(optimizer, 2))]


ACTIONS = [
    *[lambda study, rng: play(study, 1)] * 8,
    lambda study, rng: study.tell(*study.ask(), judge=int(rng.integers(2))),
    lambda study, rng: study.tell(*study.ask(), strength=2),
    lambda study, rng: study.tell_tie(*study.ask()),
    lambda study, rng: study.tell_ranking(*study.ask(3)),
    lambda study, rng: study.tell_value(rng.random(2), rng.normal()),
    lambda study, rng: study.tell_invalid(study.ask()[0]),
    lambda study, rng: study.skip(*study.ask()),
    lambda study, rng: study.ask_batch(2),
    lambda study, rng: study.best(),
    lambda study, rng: [study.tell(*pair) for pair in rng.random((6, 2, 2))],
    lambda study, rng: [study.undo() for _ in range(3)],
    lambda study, rng: study.retract_answer(int(rng.integers(len(study.history)))),
]


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(("seed", "acquisition"), [(0, None), (1, None), (2, "ei")])
def test_reloading_after_every_call_changes_nothing(reload, seed, acquisition):
    optimizer, twin = (create_study(14, acquisition=acquisition) for _ in range(2))
    for step, index in enumerate(np.random.default_rng(seed).permutation(len(ACTIONS))):
        twin = reload(twin) if step % 3 else copy.deepcopy(twin)
        for study in (optimizer, twin):
            ACTIONS[index](study, np.random.default_rng([seed, step]))
    assert [as_lists(r.items) for r in twin.history] == [
        as_lists(r.items) for r in optimizer.history
    ]
    assert describe_future(twin) == describe_future(optimizer)


@pytest.mark.usefixtures("small_limits")
def test_undo_is_exact_at_any_depth_after_loading(reload):
    optimizer, expected = create_study(0), {}
    for count in range(40):
        expected[count] = as_lists(play(optimizer, 1)[0]), optimizer.best().tolist()
    for count in (39, 38, 33, 21, 6):
        optimizer = reload(optimizer)
        while len(optimizer.history) > count:
            optimizer.undo()
        optimizer = reload(optimizer)
        branch = copy.copy(optimizer)
        branch.tell(*sorted(branch.open_asks[0], key=utility, reverse=True))
        assert branch.best().tolist() == expected[count][1]
        assert count == 39 or as_lists(branch.ask()) == expected[count + 1][0]


@pytest.mark.parametrize("kind", ["skip", "invalid", "error"])
def test_an_undone_or_failed_ask_leaves_no_checkpoint(kind):
    def create_acquisition(model):
        if failures:
            raise failures.pop()
        return PosteriorMean(model)

    failures = []
    options = {"acquisition": create_acquisition} if kind == "error" else {}
    optimizer, twin = create_study(3, **options), create_study(3, **options)
    if kind == "error":
        failures.append(KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            optimizer.ask()
    else:
        optimizer.skip([0, 0], [1, 1]) if kind == "skip" else optimizer.tell_invalid([0, 0])
        optimizer.ask()
        optimizer.undo()
    for study in (optimizer, twin):
        study.tell([0.2, 0.7], [0.9, 0.1])
    assert describe_future(optimizer) == describe_future(twin)


def overwrite_sites(document):
    tensors = document["fit"]["states"][-1]["tensors"]
    tensors["natural_mean"] = tensors["precision"]


DAMAGES = {
    "deleted": lambda document: document.pop("fit"),
    "no states": lambda document: document["fit"]["states"].clear(),
    "other counts": lambda document: document["fit"]["event_counts"].pop(3),
    "other numbers": overwrite_sites,
    "other type": lambda document: document["fit"].update(states=[7, {"index": "x"}]),
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_rebuilt_from_the_log(reload, damage):
    optimizer = create_study(18)
    assert describe_future(reload(optimizer, DAMAGES[damage])) == describe_future(optimizer)


def test_a_cache_of_other_answers_is_ignored(reload):
    def swap_winner(document):
        document["log"][4]["items"].reverse()

    def swap_winner_and_delete_cache(document):
        swap_winner(document), document.pop("fit")

    optimizer = create_study(8)
    expected = describe_future(reload(optimizer, swap_winner_and_delete_cache))
    assert describe_future(reload(optimizer, swap_winner)) == expected != describe_future(optimizer)


@pytest.mark.parametrize("name", ["float32", "paper"])
def test_a_version_1_file_asks_the_same_after_a_save_or_a_copy(reload, name):
    optimizer = DuelOptimizer.load(Path(__file__).parent / "data" / f"v1_{name}.json")
    studies = reload(optimizer), copy.copy(optimizer), optimizer
    first, *others = ([as_lists(ask) for ask in play(study, 2, str)] for study in studies)
    assert others == [first, first]


def test_a_new_space_asks_the_same_after_loading(reload):
    optimizer = create_study(6)
    optimizer.update_space(2 * SQUARE)
    assert describe_future(reload(optimizer)) == describe_future(optimizer)


def test_loading_replays_nothing(reload, solved_sizes):
    optimizer = reload(create_study(20))
    solved_sizes.clear()
    optimizer.ask()
    assert min(solved_sizes) >= 19


def test_a_long_study_extends_its_posterior_accurately(solved_sizes):
    optimizer = create_study(0)
    tell_random_duels(optimizer, 200, noise_std=0.15)
    optimizer.ask()
    pair = torch.tensor([[[1, 0.7], [0.25, 0]]], dtype=torch.float64)  # Nearly equal.
    for _ in range(8):
        optimizer.tell(*pair[0])
    solved_sizes.clear()
    optimizer.ask()
    assert solved_sizes == []
    solution, gp, _ = optimizer._get_engine().chain.advance(optimizer._history)
    evidence, _ = optimizer._get_engine().chain._create_evidence(optimizer._history.evidence)
    expected = evidence.approximate(solution.approximation.vector).gp
    before, (mean, _), (expected_mean, variance) = (
        process.get_difference_moments(process.project(pair))
        for process in (solution.approximation.gp, gp, expected)
    )
    assert abs(mean - expected_mean) < 0.3 * variance.sqrt() < abs(before[0] - expected_mean) / 2


def test_a_large_import_is_fitted_on_a_subset_and_finds_the_maximum(solved_sizes, monkeypatch):
    monkeypatch.setattr(tracking, "FIT_BUDGET", 299**3)
    monkeypatch.setattr(checkpoints, "SUBSET_ROWS", 64)
    optimizer = create_study(0)
    tell_random_duels(optimizer, 300)
    optimizer.ask()
    assert solved_sizes.count(300) == 1
    assert utility(optimizer.best()) > -0.05

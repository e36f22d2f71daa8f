"""BatchDuelOptimizer, on CUDA where there is any."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hbtorch import BatchDuelOptimizer, Categorical, DuelOptimizer, Float, Integer, SkewGP
from hbtorch.study import batch_optimizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SQUARE = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
POLICIES = [{}, {"acquisition": "ucb"}, {"hallucinate_winner": True}]


def draw_optima(count):
    return 0.1 + 0.8 * torch.rand(count, 2, dtype=torch.float64).to(DEVICE)


def order_by_distance(pairs, optima, noise=0.0, points=None):
    positions = pairs if points is None else points[pairs]
    distances = (positions - optima[:, None]).norm(dim=2)
    is_first = (distances + noise * torch.randn_like(distances)).diff() > 0
    return pairs.where(is_first.view(-1, *[1] * (pairs.ndim - 1)), pairs.flip(1)).unbind(1)


def run_duels(batch, optima, count, **options):
    for _ in range(count):
        batch.tell(*order_by_distance(batch.ask(), optima, **options))


@pytest.mark.parametrize("options", POLICIES, ids=str)
def test_each_study_finds_its_own_optimum(options):
    batch, optima = BatchDuelOptimizer(SQUARE, 8, device=DEVICE, seed=0, **options), draw_optima(8)
    run_duels(batch, optima, 30)
    best = batch.best()
    assert (best.shape, best.device.type) == ((8, 2), DEVICE)
    assert (best - optima).norm(dim=1).max() < 0.12


@pytest.mark.parametrize("options", POLICIES, ids=str)
def test_pools_give_distinct_indices_and_find_the_best_item(options):
    points = torch.rand(40, 2, dtype=torch.float64).to(DEVICE)
    batch = BatchDuelOptimizer(choices=points, num_studies=6, seed=0, **options)
    for _ in range(30):
        pairs = batch.ask()
        assert (pairs.dtype, pairs.shape) == (torch.long, (6, 2))
        assert (pairs[:, 0] != pairs[:, 1]).all()
        batch.tell(*order_by_distance(pairs, points[:6], points=points))
    assert (batch.best().cpu() == torch.arange(6)).sum() >= 5


def test_named_parameters_are_columns():
    space = {"a": Float(1, 100, log=True), "b": Integer(0, 5), "c": Categorical(["x", "y", "z"])}
    batch = BatchDuelOptimizer(space, 3, device=DEVICE, seed=0)
    for _ in range(25):
        pairs = batch.ask()
        assert torch.equal(pairs[..., 1:], pairs[..., 1:].round())
        utility = pairs[..., 0].log() / 5 + pairs[..., 1] / 5 + (pairs[..., 2] == 1)
        batch.tell(*pairs.where((utility.diff() < 0)[..., None], pairs.flip(1)).unbind(1))
    assert batch.get_study(0).best() | {"a": 100} == {"a": 100, "b": 5, "c": "y"}


@pytest.mark.parametrize("options", [{}, {"hallucinate_winner": True}], ids=str)
def test_regret_equals_that_of_single_studies(options):
    count, optima = 24, draw_optima(24)
    batch = BatchDuelOptimizer(SQUARE, count, device=DEVICE, seed=0, **options)
    run_duels(batch, optima, 12, noise=0.03)
    singles = []
    for seed, optimum in enumerate(optima.cpu()):
        study = DuelOptimizer(SQUARE, seed=seed, **options)
        for _ in range(12):
            study.tell(
                *torch.cat(order_by_distance(torch.stack(study.ask())[None], optimum[None], 0.03))
            )
        singles.append(study.best())
    regrets = [
        (best.to(optima) - optima).norm(dim=1) for best in (batch.best(), torch.stack(singles))
    ]
    differences = regrets[0] - regrets[1]
    # Equal methods exceed four standard errors about once in 2,000 seeds.
    assert differences.mean().abs() < 4 * differences.std() / math.sqrt(count)
    assert regrets[0].mean() < 0.2


def test_posteriors_and_recommendations_equal_those_of_single_studies():
    batch, optima = BatchDuelOptimizer(SQUARE, 3, device=DEVICE, seed=0), draw_optima(3)
    for step in range(20):
        mask = torch.tensor([True, step % 2 == 0, step > 12], device=DEVICE)
        batch.tell(*order_by_distance(batch.ask(), optima, 0.05), mask)
    assert batch.num_answers.tolist() == [20, 10, 7]
    model, (a, b) = batch.model, torch.rand(2, 30, 1, 2, dtype=torch.float64).to(DEVICE)
    assert isinstance(model, SkewGP)
    probabilities = model.duel_probability(a, b)
    for index in range(3):
        study = batch.get_study(index)
        assert len(study.history) == batch.num_answers[index]
        torch.testing.assert_close(study.best(), batch.best()[index], atol=0.03, rtol=0)
        # Each side averages 2,048 values in [0, 1], with an autocorrelation time of up to 2.5.
        error = math.sqrt(2 * 0.25 * 2.5 / 2048)
        expected = study.model.duel_probability(a[:, 0], b[:, 0])
        torch.testing.assert_close(probabilities[:, index], expected, atol=4 * error, rtol=0)


@pytest.mark.parametrize("options", POLICIES, ids=str)
def test_degenerate_answers_spoil_no_other_study(options):
    def run(is_degenerate):
        torch.manual_seed(0)
        batch = BatchDuelOptimizer(SQUARE, 3, device=DEVICE, seed=0, **options)
        optima = draw_optima(3)
        for step in range(25):
            pairs = batch.ask()
            assert pairs.isfinite().all()
            winners, losers = (part.clone() for part in order_by_distance(pairs, optima))
            if is_degenerate:  # Contradictions about two items that are all but equal.
                winners[0], losers[0] = 0.5 + 1e-13 * (step % 2), 0.5 + 1e-13 * (1 - step % 2)
            batch.tell(winners, losers)
        return (batch.best() - optima)[1:]

    if options:  # The sampler's stream depends on the whole batch.
        assert run(True).norm(dim=1).max() < 0.12
    else:
        torch.testing.assert_close(run(True), run(False), atol=1e-6, rtol=0)


def test_a_study_whose_numbers_fail_restarts_alone():
    batch, optima = BatchDuelOptimizer(SQUARE, 3, device=DEVICE, seed=0), draw_optima(3)
    run_duels(batch, optima, 10)
    twin = copy.deepcopy(batch)
    batch._state.natural_mean[0] = math.nan
    run_duels(batch, optima, 15)
    run_duels(twin, optima, 15)
    assert (batch.best() - optima).norm(dim=1).max() < 0.12


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("options", POLICIES, ids=str)
def test_the_host_does_no_work_for_each_study(options):
    counts = []
    for size in (2, 32):
        batch = BatchDuelOptimizer(SQUARE, size, device=DEVICE, seed=0, **options)
        optima = draw_optima(size)
        run_duels(batch, optima, 5)
        with OperationCounter() as counter:
            run_duels(batch, optima, 3)
        counts.append(counter.count)
    assert counts[1] <= 1.1 * counts[0]


def test_a_batch_beyond_the_memory_budget_is_split(monkeypatch):
    batch, optima = BatchDuelOptimizer(SQUARE, 7, device=DEVICE, seed=0), draw_optima(7)
    sizes, ask = [], batch_optimizer.BatchEngine.ask

    def ask_within_memory(engine, table, *arguments):
        if len(table.counts) > 2:
            raise torch.OutOfMemoryError
        sizes.append(len(table.counts))
        return ask(engine, table, *arguments)

    monkeypatch.setattr(batch_optimizer.BatchEngine, "ask", ask_within_memory)
    run_duels(batch, optima, 25)
    assert sum(sizes) == 7 * 24
    assert (batch.best() - optima).norm(dim=1).max() < 0.12


def test_a_handed_over_study_saves_and_is_independent(tmp_path):
    batch, optima = BatchDuelOptimizer(SQUARE.float(), 2, device=DEVICE, seed=0), draw_optima(2)
    pairs = batch.ask()
    batch.tell(pairs[:, 1], pairs[:, 0])
    run_duels(batch, optima.float(), 3)
    study = batch.get_study(-1)
    study.save(tmp_path / "study.json")
    record = DuelOptimizer.load(tmp_path / "study.json", device=DEVICE).history[0]
    assert torch.equal(torch.stack(record.items), pairs[1].flip(0))
    assert torch.equal(torch.stack(record.shown), pairs[1])
    study.tell(*study.ask())
    assert batch.num_answers.tolist() == [4, 4]


def test_the_seed_fixes_the_asks_and_results_change_nothing():
    asks = []
    for looks_at_results in (False, True):
        torch.manual_seed(0)
        batch, optima = BatchDuelOptimizer(SQUARE, 3, device=DEVICE, seed=5), draw_optima(3)
        for _ in range(4):
            if looks_at_results:
                batch.best()
            run_duels(batch, optima, 2)
        asks.append(batch.ask())
    assert torch.equal(*asks)
    assert len(asks[0].unique(dim=0)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.rand(3, 2), torch.rand(2, 2)), r"winners must have shape \(2, 2\)"),
        ((torch.rand(2, 2), [[0.1, 0.1], [0.2, 1.5]]), "losers of study 1"),
        (([[0.1, math.nan], [0.2, 0.2]], torch.rand(2, 2)), "winners of study 0"),
        ((SQUARE, SQUARE), "same item for study 0"),
        ((SQUARE, SQUARE.flip(0), [1, 0]), "mask must be 2 booleans"),
        (("a", SQUARE), "winners must be numbers"),
    ],
)
def test_a_failed_tell_names_its_cause_and_changes_nothing(arguments, message):
    batch = BatchDuelOptimizer(SQUARE, 2, device=DEVICE, seed=0)
    with pytest.raises(ValueError, match=message):
        batch.tell(*arguments)
    assert batch.num_answers.tolist() == [0, 0]


def test_masked_items_are_ignored():
    batch = BatchDuelOptimizer(SQUARE, 2, device=DEVICE, seed=0)
    batch.tell([[0.1, 0.2], [np.nan] * 2], [[0.3, 0.4], [np.nan] * 2], [True, False])
    assert batch.ask().isfinite().all()
    assert batch.best().isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BatchDuelOptimizer(SQUARE, 0), "num_studies must be"),
        (lambda: BatchDuelOptimizer(num_studies=2), "either bounds or choices"),
        (
            lambda: BatchDuelOptimizer(SQUARE, 2, acquisition="qLogExpectedImprovement"),
            "'ei' or 'ucb'",
        ),
        (lambda: BatchDuelOptimizer(SQUARE, 2).get_study(2), "index must be"),
        (lambda: BatchDuelOptimizer(choices=SQUARE, num_studies=1).tell([0], [2]), "row index"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import json
import math

import numpy as np
import pytest
import torch
from botorch import acquisition as stock
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling

from hbtorch import DuelOptimizer, SkewGP
from hbtorch.problems import PROBLEMS, Judge

SQUARE = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)


def utility(x):
    return -float((x.cpu() - torch.tensor([0.25, 0.7])).norm())


def play(optimizer, duels, utility=utility, q=2):
    asked = []
    for _ in range(duels):
        asked.append(optimizer.ask(q))
        optimizer.tell(*sorted(asked[-1], key=utility, reverse=True))
    return asked


def as_lists(items):
    return [item.tolist() for item in items]


@pytest.mark.parametrize(
    "options",
    [{}, {"acquisition": "ei"}, {"acquisition": "ucb"}, {"hallucinate_winner": True}],
    ids=str,
)
def test_finds_the_peak_from_zero_duels(options):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer = DuelOptimizer(SQUARE, seed=0, device=device, **options)
    asked = play(optimizer, 40)
    assert all(not torch.equal(a, b) and a.device.type == device for a, b in asked)
    assert utility(optimizer.best()) > -0.05


def test_beats_random_duels_under_a_noisy_judge():
    problem, cube, regrets = PROBLEMS["hartmann3"](), torch.tensor([[0.0] * 3, [1.0] * 3]), []
    for seed in range(6):
        for asks in (True, False):
            optimizer = DuelOptimizer(cube, seed=seed)
            judge = Judge(problem.utility, 0.1, seed=seed)
            for _ in range(50):
                a, b = optimizer.ask() if asks else torch.rand(2, 3)
                optimizer.tell(*((a, b) if judge.prefers_first(a, b) else (b, a)))
            regrets.append(np.log(problem.regret(optimizer.best())))
    assert np.mean(regrets[::2]) < np.mean(regrets[1::2]) - 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "acquisition",
    [
        stock.LogExpectedImprovement,
        stock.UpperConfidenceBound,
        stock.qLogNoisyExpectedImprovement,
        stock.AnalyticExpectedUtilityOfBestOption,
        stock.qLowerBoundMaxValueEntropy,
        PathwiseThompsonSampling,
        "qExpectedUtilityOfBestOption",
        lambda model: stock.qKnowledgeGradient(model, num_fantasies=2),
    ],
)
def test_botorch_acquisitions_are_seeded_and_spare_the_global_generator(acquisition):
    asks = []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        optimizer = DuelOptimizer(SQUARE, acquisition=acquisition, hallucinate_winner=True, seed=0)
        asks.append(as_lists(play(optimizer, 2)[-1]))
        assert torch.equal(state, torch.get_rng_state())
    assert asks[0] == asks[1]


def test_a_custom_acquisition_is_maximised_in_the_users_units():
    class NearTarget(stock.AcquisitionFunction):
        def forward(self, X):
            return -(X[:, 0] - torch.tensor([70.0, 20.0])).norm(dim=-1)

    optimizer = DuelOptimizer(100 * SQUARE, acquisition=NearTarget, seed=0)
    assert play(optimizer, 2)[-1][1].tolist() == pytest.approx([70, 20], abs=0.3)


def test_the_paper_duels_the_last_winner_even_after_an_upset():
    optimizer = DuelOptimizer(SQUARE, hallucinate_winner=True, seed=0)
    for pair in torch.rand(5, 2, 2):
        optimizer.tell(*pair)
    winner = optimizer.best()
    for upset in torch.rand(25) < 0.3:
        first, second = optimizer.ask()
        assert torch.equal(first, winner)
        winner, loser = (second, first) if upset else (first, second)
        optimizer.tell(winner, loser)
    assert torch.equal(optimizer.best(), winner)


@pytest.mark.parametrize("acquisition", ["default", "ei"])
def test_units_do_not_matter(acquisition):
    bounds = torch.tensor([[0, 30], [1e-3, 700]], dtype=torch.float64)

    def unscale(x):
        return (x - bounds[0]) / (bounds[1] - bounds[0])

    plain = play(DuelOptimizer(SQUARE, acquisition=acquisition, seed=3), 12)
    scaled = play(
        DuelOptimizer(bounds, acquisition=acquisition, seed=3), 12, lambda x: utility(unscale(x))
    )
    torch.testing.assert_close(
        plain, [tuple(map(unscale, pair)) for pair in scaled], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("acquisition", ["default", "ei"])
@pytest.mark.parametrize("duels", [0, 10])
def test_open_and_skipped_asks_differ(acquisition, duels):
    optimizer = DuelOptimizer(SQUARE, acquisition=acquisition, seed=0)
    play(optimizer, duels)
    best, asks = optimizer.best(), [optimizer.ask() for _ in range(3)]
    for _ in range(3):
        optimizer.skip(*asks[-1])
        asks.append(optimizer.ask())
    assert len({frozenset(map(tuple, as_lists(ask))) for ask in asks}) == 6
    assert len(optimizer.open_asks) == 3
    assert len(optimizer.model.comparisons) == duels
    assert torch.equal(optimizer.best(), best)


@pytest.mark.parametrize("duels", [0, 7, 15, 33])
def test_undo_restores_the_state_of_never_having_told(duels):
    optimizer, twin = (DuelOptimizer(SQUARE, seed=0) for _ in range(2))
    for each in (optimizer, twin):
        play(each, duels)
        a, b = each.ask()
    optimizer.tell(a, b)
    optimizer.tell_tie(*optimizer.ask())
    optimizer.ask()
    assert [optimizer.undo().kind for _ in range(2)] == ["tie", "choice"]
    assert [as_lists(ask) for ask in optimizer.open_asks] == [as_lists((a, b))]
    assert as_lists(play(optimizer, 2)[-1]) == as_lists(play(twin, 2)[-1])


@pytest.mark.parametrize("acquisition", ["default", "ucb"])
def test_every_kind_of_answer_reaches_the_model(acquisition):
    optimizer = DuelOptimizer(100 * SQUARE, acquisition=acquisition, seed=0)
    play(optimizer, 8, lambda x: utility(x / 100), q=4)
    optimizer.tell_ranking(*sorted(optimizer.ask(3), key=lambda x: -utility(x / 100)))
    optimizer.tell_tie([25, 69], [25, 71])
    model = optimizer.model
    assert isinstance(model, SkewGP)
    assert [(len(order), len(rest)) for order, rest in model.rankings] == [(1, 3)] * 8 + [(2, 1)]
    assert model.datapoints[model.ties[0]].tolist() == [[25, 69], [25, 71]]
    assert model.duel_probability(*optimizer.coordinates([[25, 70], [95, 5]])) > 0.9
    assert optimizer.ask(against=[1, 2])[0].tolist() == [1, 2]


def test_the_model_is_the_posterior_that_the_search_uses():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    play(optimizer, 20)
    best, *others = optimizer.get_ranking([optimizer.best(), *torch.rand(50, 2)])
    pairs = torch.stack([optimizer.coordinates([row["item"], best["item"]]) for row in others])
    posterior, signs = optimizer.model.posterior(pairs), torch.tensor([1.0, -1.0]).double()
    means = posterior.mixture_mean[..., 0] @ signs
    variances = posterior.mixture_covariance_matrix @ signs @ signs
    expected = torch.tensor([[row["mean"], row["upper"] - row["mean"]] for row in others])
    stds = expected[:, 1].double() / 1.645
    # EP is close to exact, and the draws add an error of about 0.02 standard deviations.
    assert ((means - expected[:, 0]).abs() < 0.15 * stds).all()
    torch.testing.assert_close(variances, stds**2, rtol=0.15, atol=0)


def test_confidence_grows_with_evidence():
    optimizer = DuelOptimizer(choices=torch.eye(4), seed=0)
    before = optimizer.best(with_confidence=True)[1]
    assert before.probability_best == pytest.approx(1 / 4, abs=5 * math.sqrt(3 / 16 / 2048))
    for loser in [0, 1, 3] * 5:
        optimizer.tell(2, loser)
    item, after = optimizer.best(with_confidence=True)
    assert item == 2
    assert min(after.probability_best, after.probability_beats_random) > 0.95
    assert after.expected_regret < before.expected_regret / 20


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (([0.1, 0.1], [0.2, math.nan]), "Item 2.*x1.*finite"),
        (([0.1, 1.5], [0.2, 0.2]), "Item 1.*x1.*outside the bounds"),
        (([0.1], [0.2, 0.2]), "expected 2 numbers"),
        (("a", [0.2, 0.2]), "expected 2 numbers"),
        ((torch.rand(2, 2), [0.2, 0.2]), "Item 1"),
        (([0.1, 0.1], [0.1, 0.1]), "same item twice"),
        (([0.1, 0.1],), "two items or more"),
    ],
)
def test_a_failed_tell_changes_nothing(items, message):
    optimizer, twin = (DuelOptimizer(SQUARE, seed=0) for _ in range(2))
    play(optimizer, 3), play(twin, 3)
    with pytest.raises(ValueError, match=message):
        optimizer.tell(*items)
    assert as_lists(optimizer.ask()) == as_lists(twin.ask())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DuelOptimizer(), "either bounds or choices"),
        (lambda: DuelOptimizer(SQUARE, choices=SQUARE), "either bounds or choices"),
        (lambda: DuelOptimizer(SQUARE.flip(0)), "Column 0"),
        (lambda: DuelOptimizer(torch.rand(3, 2)), "2 x d"),
        (lambda: DuelOptimizer(0 * SQUARE), "only one item"),
        (lambda: DuelOptimizer(choices=SQUARE[:1]), "two rows"),
        (lambda: DuelOptimizer(SQUARE, acquisition="best"), "acquisition must be"),
        (
            lambda: DuelOptimizer(SQUARE, acquisition="qPredictiveEntropySearch"),
            "needs.*optimal_inputs",
        ),
        (
            lambda: DuelOptimizer(SQUARE, acquisition="LogProbabilityOfFeasibility"),
            "needs.*constraints",
        ),
        (lambda: DuelOptimizer(SQUARE, device="abacus"), "device must be"),
        (lambda: DuelOptimizer(SQUARE).ask(1), "q must be"),
        (lambda: DuelOptimizer(choices=SQUARE).ask(3), "from 2 to 2"),
        (lambda: DuelOptimizer(choices=SQUARE).tell(0, -1), "row index"),
        (lambda: DuelOptimizer(SQUARE).undo(), "no answer to undo"),
    ],
)
def test_bad_set_up_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_missing_cuda_is_an_error():
    with pytest.raises(RuntimeError, match="CUDA"):
        DuelOptimizer(SQUARE, device=f"cuda:{torch.cuda.device_count()}")


def test_a_careless_judge_over_many_duels(tmp_path):
    rng, optimizer = np.random.default_rng(0), DuelOptimizer(choices=torch.rand(30, 2), seed=0)
    values = [utility(row) for row in torch.from_numpy(optimizer.space.choices)]
    for _ in range(400):
        a, b = sorted(optimizer.ask(), key=values.__getitem__, reverse=rng.random() > 0.1)
        (optimizer.tell_tie if rng.random() < 0.05 else optimizer.tell)(a, b)
    assert optimizer.best() == np.argmax(values)
    assert len({frozenset(record.items) for record in optimizer.history[200:]}) > 5
    optimizer.save(path := tmp_path / "study.json")
    assert len(json.loads(path.read_bytes())["fit"]["states"]) <= math.log2(400)

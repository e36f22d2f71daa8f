"""Catch trials, and the flag for answers that look random."""

import pytest
import torch

from hbtorch import BatchDuelOptimizer, DuelOptimizer
from hbtorch.problems import PROBLEMS, Judge
from hbtorch.study.randomness import CATCH_TRIAL_INTERVAL, FIRST_CATCH_TRIAL

CUBE = torch.tensor([[0.0] * 6, [1.0] * 6], dtype=torch.float64)
STUDY_COUNT = 20


def run_studies(flip):
    """A batch after 60 duels on Hartmann-6, and the ``60 x b`` gaps in utility that it asked."""
    problem, gaps = PROBLEMS["hartmann6"](), []
    judge = Judge(problem.evaluate, noise=0.3, flip=flip, seed=0)
    batch = BatchDuelOptimizer(CUBE, STUDY_COUNT, seed=0)
    for _ in range(60):
        pairs = batch.ask()
        gaps.append(problem.evaluate(pairs).diff()[:, 0].abs())
        batch.tell(*judge.answer_duels(pairs))
    return batch, torch.stack(gaps)


def count_flags(batch):
    studies = map(batch.get_study, range(STUDY_COUNT))
    return sum(study.get_diagnostics().answers_look_random for study in studies)


def test_most_random_judges_are_flagged():
    # At a rate of 85%, fewer than 12 of 20 have a probability of 0.001.
    assert count_flags(run_studies(flip=0.5)[0]) >= 12


def test_honest_judges_get_a_few_easy_duels_and_are_not_flagged():
    batch, gaps = run_studies(flip=0)
    assert count_flags(batch) <= 2
    first, late = FIRST_CATCH_TRIAL, FIRST_CATCH_TRIAL + 7 * CATCH_TRIAL_INTERVAL
    assert gaps[first].median() > 2 * gaps[first + 1 : first + 4].median()
    assert gaps[late].median() < gaps[first].median() / 2


@pytest.mark.parametrize("seed", range(5))
def test_one_careless_judge_among_five_is_no_reason_for_the_flag(seed):
    torch.manual_seed(seed)
    items = torch.rand(40, 3)
    utilities = -(items - 0.4).norm(dim=1)
    optimizer = DuelOptimizer(choices=items, seed=0)
    for index in range(60):
        pair, judge = torch.randperm(40)[:2], index % 5
        seen = utilities[pair] / utilities.std() * (judge > 0) + 0.3 * torch.randn(2)
        optimizer.tell(*pair[seen.argsort(descending=True)].tolist(), judge=judge)
    assert not optimizer.get_diagnostics().answers_look_random

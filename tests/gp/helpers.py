"""What the core's tests share."""

import torch

from hbtorch.gp.answers import Answer, DataSet, build_observations
from hbtorch.gp.default_prior import BOX_SETTINGS, PriorFamily
from hbtorch.gp.evidence import Evidence
from hbtorch.gp.hyperparameters import Hyperprior
from hbtorch.gp.judges import select_hyperparameters

CPU = torch.device("cpu")
FAMILY = PriorFamily((0, 1, 1), (1.0, 1.0), (True, False), settings=BOX_SETTINGS)
POINTS = torch.rand(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
MIXED_ANSWERS = [Answer((0, 1), 1), Answer((2, 0, 3), 2), Answer((4, 1), 0), Answer((5, 4, 3), 1)]


def create_observations(*answer_lists):
    keys = list(map(tuple, POINTS.tolist()))
    return build_observations([DataSet(keys, answers) for answers in answer_lists], 3, CPU)


def create_evidence(answers=MIXED_ANSWERS, **options):
    """The evidence of answers about ``POINTS`` with no flips, and the hyperprior's mean."""
    observations = create_observations(answers)
    judge_hyperparameters = select_hyperparameters(observations, has_units=False, has_flips=False)
    hyperprior = Hyperprior([*FAMILY.hyperparameters, *judge_hyperparameters], CPU)
    return Evidence(observations, hyperprior, FAMILY.build_prior, **options), hyperprior.mean[None]


def create_dense_operators(answers):
    """From the points' utilities to the margins, and from each displayed item's noise to them."""
    items, pairs = [], []
    for answer in answers:
        first, last_ranked = len(items), max(answer.ranked_count - 1, 0)
        pairs += [
            (first + min(i, last_ranked), first + i + 1) for i in range(len(answer.items) - 1)
        ]
        items += answer.items if answer.ranked_count else sorted(answer.items)
    noise = -torch.eye(len(items), dtype=torch.float64)[torch.tensor(pairs)].diff(dim=1)[:, 0]
    return noise @ torch.eye(len(POINTS), dtype=torch.float64)[items], noise

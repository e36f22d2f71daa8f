"""The policy of ``goal="ranking"``: duels that lower the variance of all the items' differences."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from hbtorch.acquisition.shortlist import Shortlist
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.spaces.search import select_rows
from hbtorch.study.policies import MIN_ASK_VALIDITY, Candidates
from hbtorch.study.surrogate import Surrogate

SAMPLE_SIZE, SHORTLIST_SIZE = 320, 96


def list_ranking_candidates(
    surrogate: Surrogate,
    gp: ConditionalGP,
    first: Tensor | None,
    extra_count: int,
    generator: Generator,
) -> Candidates:
    """Items whose utility is uncertain, to learn the differences within a sample of the space.

    The arguments are those of ``list_best_item_candidates``.
    """
    search, start = surrogate.search, int(first is not None)
    rows = search.sample(len(gp.weights), SAMPLE_SIZE, generator)
    rows = rows if first is None else torch.cat([first, rows], 1)
    x = search.encode(rows)
    projection, penalty = gp.project(x), surrogate.compute_penalty(x, MIN_ASK_VALIDITY)
    covariance = gp.get_covariance(projection, projection)
    sensitivities = covariance - covariance.mean(2, keepdim=True)
    scores = (sensitivities - sensitivities.mean(1, keepdim=True)).square().sum(2)
    # Half of the shortlist is the most uncertain items, and half is random.
    count = min(SHORTLIST_SIZE + extra_count, rows.shape[1])
    scores[:, :start], scores[:, start : count // 2] = torch.inf, torch.finfo(scores.dtype).max
    indices = scores.topk(count, 1)[1].unsqueeze(2)
    rows, means, covariance, sensitivities = (
        select_rows(part, indices)
        for part in (rows, gp.get_means(projection), covariance, sensitivities)
    )
    # The mean over the sample keeps the gains on the scale of the penalty.
    sensitivities = sensitivities * sensitivities.shape[2] ** -0.5
    shortlist = Shortlist(
        surrogate.judge, means.squeeze(2), select_rows(covariance.mT, indices), sensitivities
    )
    penalty = None if penalty is None else select_rows(penalty, indices).squeeze(2)
    return Candidates(surrogate, rows, shortlist, penalty, True)

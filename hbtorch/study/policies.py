"""The policies that choose duels, for any number of studies at once and on any device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import Generator, Tensor

from hbtorch.acquisition.criteria import Criterion, differentiate_criterion, evaluate_criterion
from hbtorch.acquisition.duel_value import DEFAULT_WEIGHTS
from hbtorch.acquisition.shortlist import Shortlist
from hbtorch.gp.default_prior import DefaultPrior
from hbtorch.gp.hallucination import draw_hallucination, hallucinate_value
from hbtorch.gp.posterior import ConditionalGP, Projection
from hbtorch.spaces.search import Objective, find_repeats, hash_rows, select_best, select_rows
from hbtorch.study.randomness import find_catch_trials
from hbtorch.study.surrogate import QUICK_SEARCH, Surrogate

PROMISING_COUNT, SCREENING_UCB_COEFFICIENT = 34, 1.6
CHALLENGER_SEARCH = (6, 4)  # The starts and the steps of the search for a challenger.
MIN_ASK_VALIDITY = 0.85


@dataclass(frozen=True)
class Candidates:
    """Items whose duels are all valued.

    Attributes:
        surrogate: The studies.
        rows: ``b x n x k``. Some may be equal.
        shortlist: Their posterior.
        penalty: ``b x n``, for the risk that an item's trial fails, or None.
        is_ranking: Whether the goal is the whole order, and not the best item.
        is_catch_trial: ``b x 1``, the studies that must duel their first two rows, or None.
    """

    surrogate: Surrogate
    rows: Tensor
    shortlist: Shortlist
    penalty: Tensor | None
    is_ranking: bool
    is_catch_trial: Tensor | None = None

    def compute_values(self, first_count: int | None = None) -> Tensor:
        """``b x first_count x n``: minus infinity on and below the diagonal, and for equal rows."""
        size = self.rows.shape[1]
        first_count = first_count or size
        if self.is_ranking:
            values = self.shortlist.compute_gains(first_count)
        else:
            shortlist, weights = self.shortlist, DEFAULT_WEIGHTS
            if bias := shortlist.first_advantage:
                weights = weights.adapt_to_bias(bias / float(shortlist.judge.noise_std))
            count = self.surrogate.answer_count
            values = shortlist.compute_values(weights, count, first_count, self.penalty)
        if self.penalty is not None:
            values = values - self.penalty[:, :first_count, None] - self.penalty[:, None]
        if self.is_catch_trial is not None:
            values[:, 0, 1:2].masked_fill_(self.is_catch_trial, torch.inf)
        hashes = hash_rows(self.rows).unsqueeze(1)
        is_distinct = (hashes[..., :first_count].mT != hashes).triu_(1)
        return values.nan_to_num_(-1e30).where(is_distinct, -torch.inf)

    def select_duels(self) -> Tensor:
        """``b x 2 x k``, each study's best duel."""
        size, index = self.rows.shape[1], self.compute_values().flatten(1).argmax(1)
        return select_rows(self.rows, torch.stack([index // size, index % size], 1).unsqueeze(2))

    def condition_on_pending(self, first: int, second: int) -> Candidates:
        return replace(self, shortlist=self.shortlist.condition_on_pending(first, second))


def condition_on_pending(
    surrogate: Surrogate, gp: ConditionalGP, pending: Tensor | None
) -> ConditionalGP:
    """As if ``b x j x 2 x k`` duels had been answered without moving the mean, to attract less."""
    if pending is None:
        return gp
    return gp.condition_on_pending(surrogate.search.encode(pending), surrogate.judge.noise_std)


def list_best_item_candidates(
    surrogate: Surrogate,
    gp: ConditionalGP,
    first: Tensor | None,
    extra_count: int,
    generator: Generator,
) -> Candidates:
    """The mean's maximizer, the items that might exceed it by most, and its neighbours.

    Args:
        surrogate: The studies.
        gp: Their posterior, given any pending duels.
        first: ``b x 1 x k``, rows that come before all others.
        extra_count: The number of further promising items.
        generator: On the studies' device.
    """
    search, widths = surrogate.search, surrogate.widths
    objective = surrogate.get_mean_objective(MIN_ASK_VALIDITY)
    ranked = surrogate.rank_rows(objective, generator)
    maximizer = surrogate.find_maximizer(objective, ranked, QUICK_SEARCH, generator)
    rows = torch.cat([maximizer, _sample_candidates(surrogate, maximizer, ranked, generator)], 1)
    difference, std, penalty = _screen_rows(surrogate, gp, rows)
    is_catch_trial, parts = None, [maximizer] if first is None else [first, maximizer]
    if first is None and not extra_count and gp is surrogate.gp:
        is_catch_trial = find_catch_trials(surrogate.approximation, surrogate.answer_count)
    if is_catch_trial is not None:
        scores = difference / std.hypot(surrogate.judge.noise_std.unsqueeze(2).float())
        parts.append(select_best(rows, (-scores).masked_fill(penalty > 0, -torch.inf)))
    bounds = difference.add(std, alpha=SCREENING_UCB_COEFFICIENT) - penalty
    parts.append(select_best(rows, bounds, PROMISING_COUNT + extra_count))
    parts.append(search.sample_neighbors(maximizer, widths, surrogate.judge.noise_std, generator))
    rows = torch.cat(parts, 1)
    x = search.encode(rows)
    shortlist = _create_shortlist(surrogate, gp, x, int(first is not None))
    penalties = surrogate.compute_penalty(x, MIN_ASK_VALIDITY)
    penalties = None if penalties is None else penalties.squeeze(2)
    return Candidates(surrogate, rows, shortlist, penalties, False, is_catch_trial)


def _create_shortlist(surrogate: Surrogate, gp: ConditionalGP, x: Tensor, index: int) -> Shortlist:
    """The posterior at ``b x n x d`` points, and of the gradient at the maximizer, at ``index``."""
    size, maximizer = x.shape[1], slice(index, index + 1)
    probes, weights = surrogate.search.create_probes(x[:, maximizer], surrogate.lengthscales)
    projection = gp.project(torch.cat([x, probes], 1))
    means = gp.get_means(projection).mT
    variance = gp.get_variance(projection).unsqueeze(1)
    covariance = gp.get_covariance(Projection(*(part[:, :size] for part in projection)), projection)
    # At a maximizer, a slope is clearly not zero only if its parameter is pressed against a bound.
    # To know that slope better would change nothing.
    slopes = means[..., size:] - means[..., maximizer]
    slope_variance = (variance[..., size:] + variance[..., maximizer]).sub_(
        covariance[:, maximizer, size:], alpha=2
    )
    weights = weights * (slopes.square() / slope_variance.clamp_min_(1e-18)).mul_(-0.25).exp_()
    sensitivities = (covariance[..., size:] - covariance[..., maximizer]) * weights
    return Shortlist(surrogate.judge, means[:, 0, :size], covariance[..., :size], sensitivities)


def _screen_rows(
    surrogate: Surrogate, gp: ConditionalGP, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """In float32, the ``b x n x 1`` mean and standard deviation of each utility less the first.

    No answer tells the utility's overall level, so only differences count. The third result is a
    penalty for rows that may fail, which is infinite for a repeated row.
    """
    x = surrogate.search.encode(rows).float()
    prior = cast(DefaultPrior, gp.prior).to(torch.float32)
    gp = ConditionalGP(
        prior, gp.embedded.float(), gp.operator, gp.weights.float(), gp.whitening.float()
    )
    projection = gp.project(x)
    means, variance = gp.get_means(projection), gp.get_variance(projection).unsqueeze(2)
    shared = gp.get_covariance(projection, Projection(*(part[:, :1] for part in projection)))
    std = (variance + variance[:, :1]).sub_(shared, alpha=2).abs_().sqrt_()
    if (penalty := surrogate.compute_penalty(x, MIN_ASK_VALIDITY)) is None:
        penalty = torch.zeros_like(std)
    if surrogate.search.has_repeats:
        penalty.masked_fill_(find_repeats(rows), torch.inf)
    return means - means[:, :1], std, penalty


def draw_believed_gp(
    surrogate: Surrogate, incumbent: Tensor, generator: Generator
) -> ConditionalGP:
    """The GP given one hallucination, which in the paper includes the ``b x 1 x k`` incumbent."""
    search = surrogate.search
    seed = int(search.draw_uniform(generator, 1) * 2**53)
    joint_gp = draw_hallucination(surrogate.approximation, seed, strict=len(incumbent) == 1)
    gp = joint_gp.select_judge(None)
    if not surrogate.setup.is_paper:
        return gp
    score = incumbent.new_empty(len(incumbent), 1, 1).normal_(generator=generator)
    return hallucinate_value(gp, search.encode(incumbent), surrogate.judge.noise_std, score)


def sample_challengers(surrogate: Surrogate, incumbent: Tensor, generator: Generator) -> Tensor:
    """Rows from all over the space, around the incumbent, and around one of its alternatives."""
    ranked = surrogate.rank_rows(surrogate.get_mean_objective(MIN_ASK_VALIDITY), generator)
    return _sample_candidates(surrogate, incumbent, ranked, generator)


def score_challengers(
    surrogate: Surrogate,
    gp: ConditionalGP,
    criterion: Criterion,
    incumbent: Tensor,
    generator: Generator,
) -> tuple[Tensor, Tensor]:
    """Maximise a criterion on a hallucinated GP.

    Returns:
        ``b x n x k`` rows and their ``b x n x 1`` values, minus infinity for the incumbent itself.
    """
    search = surrogate.search
    arguments = criterion, gp.compute_means(search.encode(incumbent))
    objective = surrogate.penalize(
        Objective(
            partial(evaluate_criterion, gp, *arguments),
            partial(differentiate_criterion, gp, *arguments),
        ),
        MIN_ASK_VALIDITY,
    )
    rows = sample_challengers(surrogate, incumbent, generator)
    values = search.evaluate_rows(objective.evaluate, rows)
    starts = select_best(rows, values, CHALLENGER_SEARCH[0])
    found, found_values = search.maximize(
        objective, starts, surrogate.widths, CHALLENGER_SEARCH[1], generator
    )
    rows, values = torch.cat([found, rows], 1), torch.cat([found_values, values], 1)
    return rows, values.nan_to_num(-1e30).masked_fill(
        (rows == incumbent).all(2, keepdim=True), -torch.inf
    )


def _sample_candidates(
    surrogate: Surrogate, center: Tensor, ranked: tuple[Tensor, Tensor], generator: Generator
) -> Tensor:
    """The second centre is a random one of the best third of the observed rows."""
    search, best = surrogate.search, select_best(*ranked, ranked[0].shape[1] // 3 + 1)
    index = (search.draw_uniform(generator, len(best), 1, 1) * best.shape[1]).long()
    centers = torch.cat([center, search.repair(select_rows(best, index))], 1)
    return search.sample_candidates(centers, surrogate.widths, generator)

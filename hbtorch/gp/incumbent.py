"""The paper's rule for the point to duel next."""

import torch
from torch import Tensor

from hbtorch.gp.observations import Observations
from hbtorch.gp.posterior import ConditionalGP


def find_incumbent(
    gp: ConditionalGP, observations: Observations, is_last_winner: Tensor | None = None
) -> Tensor:
    """The last winner if each answer was decisive and involved the winner before it.

    Otherwise the incumbent is the observed point of highest posterior mean. Points count as the
    same if the kernel cannot tell them apart.

    Args:
        gp: The posterior, on plain points.
        observations: With at least one row.
        is_last_winner: ``b x 1``. Where it is set, the last winner needs no such record.

    Returns:
        ``b x 1`` indices into the observations' points.
    """
    count = observations.comparison_count
    if not count:
        return _find_best_point(gp, observations)
    indices = observations.operator.indices[:, :count]

    def get_column(column: Tensor | None) -> Tensor:
        return torch.zeros_like(indices[..., 0]) if column is None else column[:, :count].long()

    offsets = get_column(observations.answer_offsets)
    first_rows = torch.arange(count, device=indices.device) - offsets
    winners = indices[..., 0].gather(1, first_rows)
    is_padding = get_column(observations.is_padding)
    last_winner = winners.gather(1, (count - 1 - is_padding.sum(1, keepdim=True)).clamp_min(0))
    if is_last_winner is not None and is_last_winner.is_cpu and is_last_winner.all():
        return last_winner

    previous = winners.gather(1, (first_rows - 1).clamp_min(0))
    has_winner = _are_same(gp, previous.unsqueeze(2), indices).any(2).long()
    has_winner = (
        torch.zeros_like(has_winner).scatter_add_(1, first_rows, has_winner).gather(1, first_rows)
    )
    is_continued = (has_winner + is_padding > 0) & (get_column(observations.is_tie) == 0)
    is_defended = is_continued.all(1, keepdim=True)
    if is_last_winner is not None:
        is_defended |= is_last_winner
    return last_winner.where(is_defended, _find_best_point(gp, observations))


def _find_best_point(gp: ConditionalGP, observations: Observations) -> Tensor:
    return gp.average_draws().compute_point_means()[:, : observations.points.shape[1]].argmax(1)


def _are_same(gp: ConditionalGP, first: Tensor, second: Tensor) -> Tensor:
    """``b x m x k``, for ``b x m x 1`` and ``b x m x k`` indices of points."""
    entries = torch.arange(len(first), device=first.device).view(-1, 1, 1)
    first, second = (gp.embedded[entries, indices].transpose(0, 1) for indices in (first, second))
    variance = gp.prior.compute_variance(first)
    distance = (
        variance
        + gp.prior.compute_variance(second)
        - 2 * gp.prior.compute_covariance(first, second)[..., 0, :]
    )
    return (distance <= 1e-12 * variance).transpose(0, 1)

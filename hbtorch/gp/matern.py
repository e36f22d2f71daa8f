"""The Matérn 5/2 correlation and its derivative, for points that are already scaled."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

LOG_2 = math.log(2)
# Points are multiplied by this over their lengthscales. The distance is then r / log 2, for exp2,
# which like rsqrt is much faster on the CPU than its plain form.
DISTANCE_SCALE = math.sqrt(5) / LOG_2


def compute_matern(first: Tensor, second: Tensor) -> Tensor:
    """``... x p x d`` and ``... x q x d`` to ``... x p x q``, with a first derivative."""
    if torch.is_grad_enabled() and (first.requires_grad or second.requires_grad):
        return _Matern.apply(first, second)
    return compute_matern_with_slopes(first, second)[0]


def compute_matern_with_slopes(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The correlations (1 + r + r²/3) e⁻ʳ at distances r, and the slopes (1 + r) e⁻ʳ."""
    norms = (first * first).sum(-1, keepdim=True) + (second * second).sum(-1).unsqueeze(-2)
    squares = add_product(norms, first, second, -2).clamp_min_(1e-30)
    slopes = squares.rsqrt().mul_(squares).neg_()
    decay = slopes.exp2()
    torch.addcmul(decay, slopes, decay, value=-LOG_2, out=slopes)
    return torch.addcmul(slopes, squares, decay, value=LOG_2**2 / 3, out=squares), slopes


def compute_matern_vjp(first: Tensor, second: Tensor, weighted_slopes: Tensor) -> Tensor:
    """The gradient in ``first``, given the gradient in the correlations times their slopes."""
    total = weighted_slopes.sum(-1, keepdim=True)
    gradient = torch.addcmul(multiply(weighted_slopes, second), total, first, value=-1)
    return gradient.mul_(LOG_2**2 / 3)


def multiply(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second``, without the overhead of broadcasting where there is none."""
    return first.bmm(second) if _is_one_batch(first, second) else first @ second


def _is_one_batch(first: Tensor, second: Tensor) -> bool:
    return first.ndim == second.ndim == 3 and first.shape[0] == second.shape[0]


def add_product(matrix: Tensor, first: Tensor, second: Tensor, alpha: float = 1) -> Tensor:
    """``matrix + alpha first @ second.mT``. It overwrites ``matrix``, to save a pass over it."""
    if matrix.ndim == 3 and _is_one_batch(first, second):
        return matrix.baddbmm_(first, second.mT, alpha=alpha)
    return matrix.add_(first @ second.mT, alpha=alpha)


class _Matern(torch.autograd.Function):
    """Keeps one matrix for the backward pass, where plain autograd keeps five."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        correlation, slopes = compute_matern_with_slopes(first, second)
        ctx.save_for_backward(first, second, slopes)
        return correlation

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_correlation: Tensor) -> tuple[Tensor | None, Tensor | None]:
        first, second, slopes = ctx.saved_tensors
        weighted, (needs_first, needs_second) = grad_correlation * slopes, ctx.needs_input_grad
        return (
            compute_matern_vjp(first, second, weighted) if needs_first else None,
            compute_matern_vjp(second, first, weighted.mT) if needs_second else None,
        )

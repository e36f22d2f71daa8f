"""The sequential proposal, which looks ahead to later bounds through Gaussian sites.

The sites turn the prior into a Gaussian q. Coordinate j is drawn from q's conditional given the
earlier coordinates, with its own site replaced by its true bounds. Sites of zero precision give
exponential tilting (Botev, arXiv 1603.04166). EP's sites give weights of far lower variance, but
without an upper bound.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions import devices
from hbtorch.distributions.ep import Sites
from hbtorch.distributions.likelihoods import LOG_SQRT_2PI
from hbtorch.distributions.linear_algebra import add_diagonal
from hbtorch.distributions.mcmc.target import INFINITY
from hbtorch.distributions.sequential import numba_kernel
from hbtorch.distributions.sequential.problem import Basis, Problem, factorize_if_regular

ROWS_PER_BLOCK = 32  # The kernels couple rows within a block, and a matrix product between blocks.


class Proposal(NamedTuple):
    """Value j is ``N(t_j, 1)`` within its bounds, where ``t = offset + coupling @ values``.

    Attributes:
        coupling: ``b x r x r``, strictly lower triangular.
        offset: ``b x r``.
        lower: ``b x r``, finite.
        upper: ``b x r``, finite.
        quadratic: ``b x r``. With ``linear`` and ``constant``, it gives the log weight: the sum
            over j of log P(bounds_j | t_j) + quadratic_j t_j² + linear_j t_j, plus ``constant``.
        linear: ``b x r``.
        constant: ``b``.
        whitening: ``b x r x r``. Maps values to coordinates that are standard under the prior.
    """

    coupling: Tensor
    offset: Tensor
    lower: Tensor
    upper: Tensor
    quadratic: Tensor
    linear: Tensor
    constant: Tensor
    whitening: Tensor

    def draw(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """Map ``b x r x s`` or ``1 x r x s`` uniforms to values and their ``b x s`` log weights.

        Both are differentiable in the proposal's tensors.
        """
        means, values, log_mass = _SequentialDraw.apply(*self[:4], uniforms)
        terms = self.linear[:, None] @ means + self.quadratic[:, None] @ means.square()
        return values, log_mass + terms[:, 0] + self.constant[:, None]


def create_proposal(
    problem: Problem, basis: Basis, root: Tensor, sites: Sites, loadings: Tensor | None = None
) -> Proposal:
    """Combine the prior with the sites.

    Args:
        problem: Of ``k`` rows.
        basis: Of ``r`` rows.
        root: ``problem.factorize(basis)``.
        sites: ``b x k``.
        loadings: ``b x r x k``, each row's covariance with the whitened coordinates. If given,
            the sites of dependent rows count too, and the caller divides the weights by them.

    Returns:
        The proposal, with NaN for an entry whose ``root`` has NaN.
    """
    precision, natural_mean = map(basis.gather, sites)
    if loadings is None:
        loadings, sites = root.mT, Sites(precision, natural_mean)
    # In whitened coordinates q has the precision Sᵀ S. With S lower triangular, each row of S
    # is one conditional, and reversing the order makes that a Cholesky factorisation.
    whitened_precision = add_diagonal(loadings * sites.precision[:, None] @ loadings.mT, 1)
    S = factorize_if_regular(whitened_precision.flip(1, 2)).flip(1, 2).mT
    shift = loadings @ sites.natural_mean[..., None]
    shift = torch.linalg.solve_triangular(S.mT, shift, upper=True)[..., 0]
    identity = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
    inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
    conditionals = S @ inverse_root
    diagonal = conditionals.diagonal(dim1=1, dim2=2)
    std = (diagonal.square() - precision).rsqrt()
    precision, natural_mean = precision * std.square(), natural_mean * std
    shrinkage = 1 / (1 + precision)
    constants = (shift.square() - natural_mean.square() * shrinkage - shrinkage.log()) / 2

    def scale_bound(bound: Tensor, infinity: float) -> Tensor:
        bound = basis.gather(bound, infinity).clamp(-INFINITY, INFINITY)
        return (bound / std).where(bound.abs() < INFINITY, infinity)

    return Proposal(
        coupling=-(diagonal * std)[..., None] * conditionals.tril(-1) * std[:, None],
        offset=diagonal * std * shift - natural_mean,
        lower=scale_bound(problem.lower, -INFINITY),
        upper=scale_bound(problem.upper, INFINITY),
        quadratic=precision * shrinkage / 2,
        linear=-natural_mean * shrinkage,
        constant=(constants - S.diagonal(dim1=1, dim2=2).log()).sum(1),
        whitening=inverse_root * std[:, None],
    )


def draw_sequentially(
    coupling: Tensor, offset: Tensor, lower: Tensor, upper: Tensor, uniforms: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Invert each coordinate's conditional distribution function at its uniforms.

    A kernel's ``draw_rows`` takes a range of rows; contiguous ``coupling``, ``lower``, ``upper``
    and ``uniforms``; and the three results, whose means already include the earlier ranges.

    Returns:
        The ``b x r x s`` conditional means, values, and log probabilities of the bounds.
    """
    draw_rows = numba_kernel.draw_rows
    if devices.uses_triton(offset.device):
        from hbtorch.distributions.sequential import triton_kernel

        draw_rows = triton_kernel.draw_rows
    inputs = [tensor.contiguous() for tensor in (coupling, lower, upper, uniforms)]
    size = offset.shape[1]
    means, values, log_masses = (
        offset.new_empty(*offset.shape, uniforms.shape[2]) for _ in range(3)
    )
    for first in range(0, size, ROWS_PER_BLOCK):
        rows = slice(first, min(first + ROWS_PER_BLOCK, size))
        block = means[:, rows].copy_(offset[:, rows, None])
        if first:
            block.baddbmm_(coupling[:, rows, :first], values[:, :first])
        draw_rows((rows.start, rows.stop), *inputs, means, values, log_masses)
    return means, values, log_masses


class _SequentialDraw(torch.autograd.Function):
    """``draw_sequentially`` with its adjoint, and with the log probabilities summed over rows."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        means, values, log_masses = draw_sequentially(*inputs)
        context.save_for_backward(*inputs, means, values, log_masses)
        return means, values, log_masses.sum(1)

    @staticmethod
    def backward(
        context: Any, grad_means: Tensor, grad_values: Tensor, grad_log_mass: Tensor
    ) -> tuple[Tensor | None, ...]:
        coupling, _, lower, upper, uniforms, means, values, log_masses = context.saved_tensors
        scores, grad_log_mass = values - means, grad_log_mass[:, None]

        def differentiate(bound: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
            """The derivative of the value in ``bound``, and the density at ``bound``."""
            score = bound[..., None] - means
            slope = fraction * ((scores - score) * (scores + score) / 2).clamp(-600, 600).exp()
            return slope, (score.square() / -2 - log_masses - LOG_SQRT_2PI).clamp_min(-600).exp()

        lower_slope, lower_density = differentiate(lower, 1 - uniforms)
        upper_slope, upper_density = differentiate(upper, uniforms)
        mean_slope, grad_values = 1 - lower_slope - upper_slope, grad_values.clone()
        grad_means = torch.addcmul(grad_means, grad_log_mass, lower_density - upper_density)
        for j in reversed(range(means.shape[1])):
            grad_values[:, j] += (coupling[:, None, j + 1 :, j] @ grad_means[:, j + 1 :])[:, 0]
            grad_means[:, j].addcmul_(grad_values[:, j], mean_slope[:, j])
        return (
            (grad_means @ values.mT).tril(-1),
            grad_means.sum(2),
            (grad_values * lower_slope - grad_log_mass * lower_density).sum(2),
            (grad_values * upper_slope + grad_log_mass * upper_density).sum(2),
            None,
        )

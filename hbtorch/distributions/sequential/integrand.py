"""Importance weights as a function on the unit cube, and quasi-random points to evaluate it at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

from hbtorch.distributions.ep import Sites
from hbtorch.distributions.mcmc.target import INFINITY
from hbtorch.distributions.sequential.problem import Basis, Problem
from hbtorch.distributions.sequential.proposal import Proposal, create_proposal
from hbtorch.distributions.sequential.tilting import VALUES_PER_CHUNK

REPLICATE_COUNT = 16  # Independent digital shifts of one Sobol sequence, for the standard error.
INITIAL_POINTS = 64  # In each replicate. Each further level doubles the total.
SOBOL_RESOLUTION = 2**torch.quasirandom.SobolEngine.MAXBIT


class DependentRows(NamedTuple):
    """What the weights need if some bounded rows depend on the basis. Vectors are ``b x k``.

    Attributes:
        loadings: ``b x r x k``, each row's covariance with the whitened coordinates.
        lower: Finite.
        upper: Finite.
        precision: Of the sites, and zero for the basis.
        natural_mean: Of the sites, and zero for the basis.
        is_dependent: Whether the row is outside the basis.
    """

    loadings: Tensor
    lower: Tensor
    upper: Tensor
    precision: Tensor
    natural_mean: Tensor
    is_dependent: Tensor


class Integrand(tuple[Tensor, ...]):
    """The tensors of a ``Proposal``, followed by those of ``DependentRows`` if there are any."""

    @classmethod
    def create(cls, problem: Problem, basis: Basis, sites: Sites) -> Integrand:
        """Return the weights under ``b x k`` sites. They are differentiable in ``problem``."""
        root = problem.factorize(basis)
        is_dependent = problem.find_dependent_rows(basis)
        if not is_dependent.any():
            return cls(create_proposal(problem, basis, root, sites))
        loadings = basis.gather_rows(problem.correlation)
        loadings = torch.linalg.solve_triangular(root, loadings, upper=False)
        bounds = problem.lower.clamp_min(-INFINITY), problem.upper.clamp_max(INFINITY)
        precision, natural_mean = (is_dependent * part for part in sites)
        rows = DependentRows(loadings, *bounds, precision, natural_mean, is_dependent)
        return cls((*create_proposal(problem, basis, root, sites, loadings), *rows))

    @property
    def proposal(self) -> Proposal:
        return Proposal(*self[: len(Proposal._fields)])

    @property
    def dependent_rows(self) -> DependentRows | None:
        tensors = self[len(Proposal._fields) :]
        return DependentRows(*tensors) if tensors else None

    @property
    def values_per_point(self) -> int:
        rows = self.dependent_rows
        return self.proposal.offset.shape[1] + (0 if rows is None else rows.lower.shape[1])

    def evaluate(self, uniforms: Tensor, is_smooth: bool = True) -> tuple[Tensor, Tensor]:
        """Map ``1 x r x s`` uniforms to ``b x r x s`` values and their ``b x s`` log weights.

        With ``is_smooth``, the indicator of the dependent rows' bounds gives way to its mean along
        a line through the draw. That keeps the weights' mean, and makes it differentiable.
        """
        values, log_weights = self.proposal.draw(uniforms)
        if (rows := self.dependent_rows) is None:
            return values, log_weights
        whitened = self.proposal.whitening @ values
        projected = rows.loadings.mT @ whitened
        log_sites = (
            rows.natural_mean[..., None] - rows.precision[..., None] / 2 * projected
        ) * projected
        log_weights = log_weights - log_sites.sum(1)
        if is_smooth:
            return values, log_weights + _average_along_lines(rows, whitened, projected)
        is_outside = (projected < rows.lower[..., None]) | (projected > rows.upper[..., None])
        is_outside &= rows.is_dependent[..., None]
        return values, log_weights.masked_fill(is_outside.any(1), -torch.inf)

    def iterate_chunks(
        self, entries: Tensor, level: int, is_first: bool = False
    ) -> Iterator[tuple[Tensor, Integrand, Tensor]]:
        """Yield chunks of ``entries``, their integrand, and the uniforms that ``level`` adds.

        With ``is_first``, the uniforms of all lower levels come too. Their last dimension is
        ``REPLICATE_COUNT`` consecutive blocks. All entries and all calls use the same points, so
        that an estimate is a smooth function of the parameters.
        """
        size, device = self.proposal.offset.shape[1], entries.device
        stop = INITIAL_POINTS << level
        first = 0 if is_first else stop // 2
        engine = torch.quasirandom.SobolEngine(size)
        if first:
            engine.fast_forward(first)
        generator = torch.Generator().manual_seed(0)
        shape = (size, REPLICATE_COUNT, 1)
        shifts = torch.randint(SOBOL_RESOLUTION, shape, generator=generator, device="cpu")
        shifts = shifts.to(device)
        chunk_size = VALUES_PER_CHUNK[device.type] // (REPLICATE_COUNT * self.values_per_point)
        chunk_size = max(chunk_size * (1 if entries.is_cuda else torch.get_num_threads()), 8)
        for start in range(first, stop, chunk_size):
            points = engine.draw(min(chunk_size, stop - start), dtype=torch.float64).to(device)
            integers = (points.T.contiguous() * SOBOL_RESOLUTION).long()[:, None] ^ shifts
            uniforms = integers.double().add_(0.5).div_(SOBOL_RESOLUTION).view(1, size, -1)
            for chunk in entries.split(chunk_size // len(points)):
                is_whole = len(chunk) == len(self[0])
                yield chunk, self if is_whole else Integrand(t[chunk] for t in self), uniforms


def _average_along_lines(rows: DependentRows, whitened: Tensor, projected: Tensor) -> Tensor:
    """The ``b x s`` log factors that stand for the indicator of the dependent rows' bounds.

    Each is a ratio of integrals along a line through the draw: of the prior within all bounds, to
    the prior times the dependent sites within the basis's bounds. A replicate has one direction.
    """
    shape = (whitened.shape[1], REPLICATE_COUNT)
    generator = torch.Generator().manual_seed(1)
    directions = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    directions = (directions / directions.norm(dim=0)).to(whitened.device)
    whitened, projected = (t.unflatten(2, (REPLICATE_COUNT, -1)) for t in (whitened, projected))
    slopes = (rows.loadings.mT @ directions)[..., None]
    slopes = slopes.where(slopes.abs() > 1e-30, 1e-30)
    lower, upper = rows.lower[..., None, None], rows.upper[..., None, None]
    backward = (lower.where(slopes > 0, upper) - projected) / slopes
    forward = (upper.where(slopes > 0, lower) - projected) / slopes
    start, end = backward.amax(1), forward.amin(1)
    position = (whitened * directions[..., None]).sum(1)
    is_open = end - start > 1e-13 * (1 + position.abs())

    def integrate_gaussian(start: Tensor, end: Tensor, slope: Tensor, precision: Tensor) -> Tensor:
        """log ∫ exp(slope λ - precision λ² / 2) dλ from ``start`` to ``end``, plus a constant."""
        root, mean = precision.sqrt(), slope / precision
        start = ((start.where(is_open, 0) - mean) * root).clamp_min(-1e8)
        end = ((end.where(is_open, 1) - mean) * root).clamp_max(1e8)
        log_near, log_far = log_ndtr(end.minimum(-start)), log_ndtr(start.minimum(-end))
        return log_near + (-(log_far - log_near).expm1() / root).log() + slope * mean / 2

    log_region = integrate_gaussian(start, end, -position, position.new_ones(()))
    precision, natural_mean = rows.precision[..., None, None], rows.natural_mean[..., None, None]
    is_dependent = rows.is_dependent[..., None, None]
    log_proposal = integrate_gaussian(
        backward.masked_fill(is_dependent, -INFINITY).amax(1),
        forward.masked_fill(is_dependent, INFINITY).amin(1),
        ((natural_mean - precision * projected) * slopes).sum(1) - position,
        1 + (precision * slopes.square()).sum(1),
    )
    return (log_region - log_proposal).where(is_open, -torch.inf).flatten(1)

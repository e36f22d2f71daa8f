"""The truncated multivariate normal as a ``torch.distributions.Distribution``."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, constraints
from torch.distributions.utils import lazy_property

from hbtorch.distributions.arguments import Arguments
from hbtorch.distributions.sampling import sample_truncated_mvn
from hbtorch.distributions.sequential.integration import (
    IntegrationError,
    estimate_log_probability,
    estimate_moments,
)
from hbtorch.distributions.sequential.problem import Problem
from hbtorch.distributions.standardization import standardize

MOMENT_TOLERANCE_FACTOR = 4
MATRIX_VALUES_PER_CHUNK = {"cpu": 2**20, "cuda": 2**26}


class TruncatedMultivariateNormal(Distribution):
    """``N(loc, covariance_matrix)`` restricted to ``lower <= A x <= upper``.

    The batch shapes broadcast. A row with ``lower == upper`` conditions on that value.

    Args:
        loc: ``batch x n``, on the CPU or on CUDA.
        covariance_matrix: ``batch x n x n``. It may be singular, except for ``log_prob``.
        lower: ``batch x k`` or a number. None is minus infinity.
        upper: ``batch x k`` or a number. None is infinity.
        A: ``batch x k x n``, with any number of rows. None is the identity.
        tolerance: The largest standard error of ``log_partition``.
        validate_args: Accepted as by other distributions. The parameters are always checked.

    Raises:
        ValueError: A parameter is invalid.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor,
        lower: Tensor | float | None = None,
        upper: Tensor | float | None = None,
        A: Tensor | None = None,
        *,
        tolerance: float = 1e-3,
        validate_args: bool | None = None,
    ) -> None:
        if not 0 < tolerance < math.inf:
            raise ValueError(f"tolerance must be a positive number, got {tolerance!r}.")
        self._arguments = arguments = Arguments.parse(loc, covariance_matrix, lower, upper, A)
        self._problem = standardize(arguments)
        self.loc, self.covariance_matrix = loc, covariance_matrix
        self.lower, self.upper, self.A, self.tolerance = lower, upper, A, tolerance
        super().__init__(arguments.batch_shape, arguments.mean.shape[1:], validate_args)

    def expand(
        self, batch_shape: Sequence[int], _instance: Any = None
    ) -> TruncatedMultivariateNormal:
        """Return this distribution with a larger ``batch_shape``. Repeats are integrated once."""
        shape = torch.empty(self.batch_shape, device="meta").expand(batch_shape).shape
        expanded = copy.copy(self) if _instance is None else _instance
        vars(expanded).update(vars(self), _batch_shape=shape)
        return expanded

    @property
    def support(self) -> constraints.Constraint:
        """The region. ``biject_to`` accepts it if it is a box with finite or absent sides."""
        arguments = self._arguments
        lower = self._unflatten(arguments.lower)
        upper = self._unflatten(arguments.upper)
        has_lower, has_upper = lower.isfinite(), upper.isfinite()
        is_mixed = has_lower.any() != has_lower.all() or has_upper.any() != has_upper.all()
        if arguments.A is not None or is_mixed or (lower == upper).any():
            return _Region(self._check_bounds)
        box: constraints.Constraint
        if has_lower.any():
            box = (
                constraints.interval(lower, upper)
                if has_upper.any()
                else constraints.greater_than_eq(lower)
            )
        else:
            box = constraints.less_than(upper) if has_upper.any() else constraints.real
        return constraints.independent(box, 1)

    @property
    def log_partition(self) -> Tensor:
        """``batch``, the log probability of the region under the Gaussian.

        An equality contributes its probability density. The estimate is deterministic, and
        differentiable once in ``loc``, ``covariance_matrix``, the bounds and ``A``.

        Raises:
            IntegrationError: The standard error cannot be brought within ``tolerance``.
        """
        return self._unflatten(self._integral[0])

    @property
    def log_partition_std_error(self) -> Tensor:
        """``batch``, the standard error of ``log_partition``."""
        return self._unflatten(self._integral[1])

    @property
    def mean(self) -> Tensor:
        """``batch x n``, with a standard error within ``4 tolerance stddev``, and no gradient."""
        return self._unflatten(self._moments[0])

    @property
    def variance(self) -> Tensor:
        """``batch x n``. Its root has the accuracy of ``mean``, and it has no gradient."""
        return self._unflatten(self._moments[1])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return ``sample_shape x batch x n`` independent draws, without a gradient."""
        arguments = self._arguments
        shape = self._extended_shape(torch.Size(sample_shape))
        if not shape.numel():
            return arguments.mean.new_empty(shape, dtype=arguments.dtype)
        count = shape.numel() // arguments.mean.numel()
        parameters = self.loc, self.covariance_matrix, self.lower, self.upper
        draws = sample_truncated_mvn(*parameters, A=self.A, num_samples=count, num_chains=count)
        # Move the extra draws into the dimensions that `expand` has enlarged.
        rank = len(self.batch_shape)
        sizes = (1,) * (rank - len(arguments.batch_shape)) + arguments.batch_shape
        repeats = [total // size for total, size in zip(self.batch_shape, sizes, strict=True)]
        order = [dim + offset for dim in range(1, rank + 1) for offset in (0, rank)]
        return draws.view(-1, *repeats, *sizes, shape[-1]).permute(0, *order, -1).reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """Compute the log density, given any equalities.

        Args:
            value: ``... x batch x n``.

        Returns:
            ``... x batch``, which is minus infinity outside the region.

        Raises:
            ValueError: ``value`` has the wrong shape or holds NaN, or the covariance is singular.
            IntegrationError: See ``log_partition``.
        """
        arguments = self._arguments
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"value must be ... x {self.event_shape[0]}, got {tuple(value.shape)}."
            )
        if self._validate_args and value.isnan().any():
            raise ValueError("value holds NaN.")
        root, is_cholesky = arguments.factorize_covariance()
        if not is_cholesky:
            raise ValueError("log_prob needs a density, but covariance_matrix is singular.")
        loc, scale_tril = self._reshape(arguments.mean), self._reshape(root.mT)
        gaussian = MultivariateNormal(loc, scale_tril=scale_tril, validate_args=False)
        log_density = gaussian.log_prob(value.double()) - self._reshape(self._integral[0])
        log_density = log_density.where(self._check_bounds(value), -torch.inf).to(arguments.dtype)
        return log_density.expand(torch.broadcast_shapes(log_density.shape, self.batch_shape))

    def __repr__(self) -> str:
        shapes = f"batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)}"
        return f"{type(self).__name__}({shapes})"

    @lazy_property
    def _integral(self) -> tuple[Tensor, Tensor]:
        log_density = self._problem.equality_log_density
        if not len(log_density):
            return log_density, log_density
        self._arguments.raise_if_any(
            log_density.isnan(),
            "The equalities have no joint density: one of them is implied by the others or by the "
            "covariance. Remove it",
        )
        estimate, error = self._integrate(
            lambda problem, rank, _: estimate_log_probability(problem, rank, self.tolerance)
        )
        return estimate + log_density, error

    @lazy_property
    @torch.no_grad()
    def _moments(self) -> tuple[Tensor, Tensor]:
        target, mean, scale = self._problem[:3]
        if not len(mean):
            return mean, mean
        tolerance = MOMENT_TOLERANCE_FACTOR * self.tolerance
        shift, variance = self._integrate(partial(estimate_moments, tolerance=tolerance))
        is_random = target.factor[..., target.first_output :].any(1)
        return mean + scale * shift, scale.square() * variance * is_random

    def _integrate(
        self, estimate: Callable[[Problem, int, Tensor], tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Apply ``estimate(problem, rank, covariance with x)`` to the batch, in chunks."""
        target = self._problem.target
        batch_size, row_count = target.lower.shape
        rows = target.rows.expand(batch_size, -1, -1)
        chunk_size = max(
            MATRIX_VALUES_PER_CHUNK[rows.device.type] // row_count // (row_count + 40), 1
        )
        results = []
        for first in range(0, batch_size, chunk_size):
            chunk = slice(first, first + chunk_size)
            problem = Problem(rows[chunk, :, :row_count], target.lower[chunk], target.upper[chunk])
            try:
                outputs = rows[chunk, :, target.first_output :]
                results.append(estimate(problem, target.factor.shape[1], outputs))
            except IntegrationError as error:
                entry = first + error.entry
                raise IntegrationError(
                    f"{error}{self._arguments.describe_entry(entry)}", entry
                ) from None
        first_parts, second_parts = zip(*results, strict=True)
        return torch.cat(first_parts), torch.cat(second_parts)

    def _check_bounds(self, value: Tensor) -> Tensor:
        """Whether ``... x batch x n`` values lie in the region, up to their dtype's rounding."""
        arguments, eps = self._arguments, torch.finfo(self._arguments.dtype).eps
        rows = value.detach().double()
        rounding = eps * rows.abs()
        if arguments.A is not None:
            A = self._reshape(arguments.A)
            scale = self._reshape(self._problem.mean.abs() + self._problem.scale)
            rounding = 4 * max(eps, 1e-13) * (A.abs() @ (rows.abs() + scale)[..., None])[..., 0]
            rows = (A @ rows[..., None])[..., 0]
        lower, upper = self._reshape(arguments.lower), self._reshape(arguments.upper)
        return ((rows + rounding >= lower) & (rows - rounding <= upper)).all(-1)

    def _reshape(self, tensor: Tensor) -> Tensor:
        """Give a flat batch, or a shared matrix, a shape that broadcasts to ``batch_shape``."""
        if len(tensor) != len(self._arguments.mean):
            return tensor[0]
        return tensor.reshape(self._arguments.batch_shape + tensor.shape[1:])

    def _unflatten(self, tensor: Tensor) -> Tensor:
        """Give a flat result ``batch_shape`` and the parameters' dtype."""
        result = self._reshape(tensor).to(self._arguments.dtype)
        return result.expand(self.batch_shape + tensor.shape[1:])


class _Region(constraints.Constraint):
    """The vectors that satisfy a predicate."""

    event_dim = 1

    def __init__(self, predicate: Callable[[Tensor], Tensor]) -> None:
        self._predicate = predicate

    def check(self, value: Tensor) -> Tensor:
        return self._predicate(value)

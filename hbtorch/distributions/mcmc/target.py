"""The data that ``Chains`` exchanges with its two kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

INFINITY = 1e18  # Replaces an infinite bound inside the kernels. Its square is finite in float32.
# Warm-up paths and shortened paths lose a random fraction of tan(duration / 2), up to this one.
# A fixed duration can be a multiple of the time between reflections, which stalls a chain.
PATH_JITTER = 0.4


class Differences(NamedTuple):
    """Describes a ``k x k`` covariance that is too large to store.

    Its row ``j`` is ``rows[pairs[j, 0]] - rows[pairs[j, 1]]`` plus row ``j`` of a banded matrix.

    Attributes:
        pairs: ``k x 2`` indices into ``Target.rows``.
        band: ``k x (2h + 1)``. Entry ``[j, h + i]`` is the banded matrix at ``[j, j + i]``.
        band_root: ``(h + 1) x k``. Entry ``[i, j]`` is its Cholesky factor at ``[j + i, j]``.
    """

    pairs: Tensor
    band: Tensor
    band_root: Tensor


class KernelTarget(NamedTuple):
    """A ``Target`` as contiguous tensors with finite bounds. Absent parts are empty."""

    lower: Tensor
    upper: Tensor
    step_heights: Tensor
    rows: Tensor
    factor: Tensor
    pairs: Tensor
    band: Tensor
    band_root: Tensor


@dataclass(frozen=True)
class Target:
    """``b`` centred Gaussians of size ``n``, whose first ``k`` coordinates have bounds.

    The covariance may be singular. A matrix that all entries share has 1 in place of ``b``.

    Attributes:
        lower: ``b x k``, may be infinite.
        upper: ``b x k``, may be infinite.
        rows: ``b x k x n``, the covariance of each bounded coordinate with the whole state.
        factor: ``b x r x n``. The covariance is ``factor.mT @ factor``, plus any banded part.
        differences: Set when ``rows`` holds the covariance implicitly.
        first_output: Draws hold the coordinates from this index on.
        step_heights: ``b x k``. Outside a coordinate's interval, the density is multiplied by
            ``exp(-height)``. Infinity is a hard bound, and None makes all bounds hard.
    """

    lower: Tensor
    upper: Tensor
    rows: Tensor
    factor: Tensor
    differences: Differences | None = None
    first_output: int = 0
    step_heights: Tensor | None = None

    def select_entries(self, entries: Tensor) -> Target:
        """Return the batch entries with the given indices. Shared matrices stay shared."""
        names = ("lower", "upper", "rows", "factor", "step_heights")
        tensors = {name: getattr(self, name) for name in names}
        batched = {name: t for name, t in tensors.items() if t is not None and len(t) > 1}
        return replace(self, **{name: tensor[entries] for name, tensor in batched.items()})

    @cached_property
    def kernel_tensors(self) -> KernelTarget:
        empty = self.lower.new_empty(0, 0)
        tensors = (
            self.lower.clamp_min(-INFINITY),
            self.upper.clamp_max(INFINITY),
            empty if self.step_heights is None else self.step_heights.expand_as(self.lower),
            self.rows,
            self.factor,
            *(self.differences or (empty.long(), empty, empty)),
        )
        return KernelTarget(*(tensor.contiguous() for tensor in tensors))

    @cached_property
    def has_upper_bounds(self) -> bool:
        return bool((self.upper < INFINITY).any())

    @cached_property
    def is_cone(self) -> bool:
        """Whether all bounds are hard lower bounds at zero, whose hit times need no square root."""
        return self.step_heights is None and not (self.has_upper_bounds or self.lower.any())


class Moves(NamedTuple):
    """What one step of a chain does: one HMC path, then some Gibbs sweeps.

    Attributes:
        max_reflections: ``b``. A path that hits more bounds is rejected. Zero turns HMC off.
        path_tangent: ``b``, tan(duration / 2) of a path, at most 1.
        sweeps: ``b``.
        directions: ``b x g x n``, along which a sweep moves, of unit Mahalanobis length.
        duals: ``b x g x n``. ``duals[i] @ state`` is the standard score along direction ``i``.
    """

    max_reflections: Tensor
    path_tangent: Tensor
    sweeps: Tensor
    directions: Tensor
    duals: Tensor

    @classmethod
    def create_hmc(cls, target: Target, max_reflections: Tensor) -> Moves:
        """Return paths of duration π/2 with ``b`` limits, and no sweeps."""
        empty = target.lower.new_empty(1, 0, target.factor.shape[-1])
        path_tangent = target.lower.new_ones(len(max_reflections))
        return cls(max_reflections, path_tangent, torch.zeros_like(max_reflections), empty, empty)


class Schedule(NamedTuple):
    """Take ``skip`` steps, then keep ``keep`` draws that lie ``thin`` steps apart.

    A chain takes no further path once ``max_rejections`` of them have been rejected.
    """

    skip: int
    keep: int
    thin: int = 1
    max_rejections: int = 2**31 - 1

    @property
    def step_count(self) -> int:
        return self.skip + self.keep * self.thin


class Run(NamedTuple):
    """What a kernel returns. It also leaves each chain's last position in its ``state`` argument.

    Attributes:
        draws: ``chains x keep x b x (n - first_output)``.
        reflections: ``b x chains``, the bounds that were hit or crossed in all steps.
        rejections: ``b x chains``, the paths that exceeded ``max_reflections``.
        max_impact: ``b x chains``, the largest kinetic energy normal to a bound at a hit, in whole
            nats. In equilibrium each such energy is a standard exponential variable.
    """

    draws: Tensor
    reflections: Tensor
    rejections: Tensor
    max_impact: Tensor

    @classmethod
    def allocate(cls, target: Target, state: Tensor, keep: int) -> Run:
        """Return room for ``keep`` draws of each chain in the ``b x chains x n`` ``state``."""
        batch_size, chain_count, size = state.shape
        draws = state.new_empty(chain_count, keep, batch_size, size - target.first_output)
        return cls(draws, *state.new_zeros(3, batch_size, chain_count, dtype=torch.long).unbind())

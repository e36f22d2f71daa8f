"""How a policy explores a space: candidates, local steps and maximisation, in batches.

Rows are ``b x n x k`` float64 tensors on the search's device. A row is an item's key.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from hbtorch.acquisition.duel_value import PROBE_STEP, TYPICAL_STEP, get_probe_factor
from hbtorch.gp.default_prior import PriorFamily
from hbtorch.spaces.encoding import Encoding

MAX_PROBES = 512
MAX_CHUNK_ROWS = 4096


class Objective(NamedTuple):
    """A function of features to maximise.

    Attributes:
        evaluate: From ``b x q x d`` features to ``b x q x 1`` values.
        differentiate: To the same and their ``b x q x d`` gradients.
        is_smooth: If not, the gradient omits part of the function, and random steps follow it.
    """

    evaluate: Callable[[Tensor], Tensor]
    differentiate: Callable[[Tensor], tuple[Tensor, Tensor]]
    is_smooth: bool = True


class Search(ABC):
    """The search of one space on one device.

    Attributes:
        encoding: From the space's own coordinates to features.
        family: The default priors over the features.
        device: Of the rows.
        row_size: ``k``.
        has_repeats: Whether random rows may well be equal.
        compute_guess: From ``... x k`` rows to the ``... x 1`` feature that holds the user's
            guess of the utility, or None.
    """

    encoding: Encoding
    family: PriorFamily
    device: torch.device
    row_size: int
    has_repeats: bool
    compute_guess: Callable[[Tensor], Tensor] | None = None

    @abstractmethod
    def get_coordinates(self, rows: Tensor) -> Tensor:
        """The inputs of the study's model: the user's own numbers, then any guess and index."""

    def encode(self, rows: Tensor) -> Tensor:
        """``... x k`` rows to ``... x d`` features."""
        return self.encoding.transform(self.get_coordinates(rows))

    @abstractmethod
    def fix_parameters(self, fixed: Mapping[Any, Any]) -> Search:
        """The search of the items that have these values, with the same features."""

    @abstractmethod
    def sample(self, batch_size: int, count: int, generator: Generator) -> Tensor:
        """Up to ``count`` allowed rows from all over the space."""

    @abstractmethod
    def repair(self, rows: Tensor) -> Tensor:
        """Each row if it may be proposed, and otherwise one that may, if possible nearby."""

    @abstractmethod
    def sample_candidates(self, centers: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        """Rows from all over the space, and around two ``b x 2 x k`` centres, most near the first.

        ``widths`` (``b x 1 x d``) is the natural length of a step along each feature.
        """

    @abstractmethod
    def sample_neighbors(
        self, center: Tensor, widths: Tensor, noise_std: Tensor, generator: Generator
    ) -> Tensor:
        """A few dozen rows around the ``b x 1 x k`` centre, whose duels show the local slope.

        Their distances start at half the ``b x 1`` ``noise_std``, which swamps closer duels.
        """

    @abstractmethod
    def sample_nearby(self, center: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        """A hundred or two rows around the ``b x 1 x k`` centre, within a few ``widths``."""

    def blend_starts(self, rows: Tensor) -> Tensor:
        """The starts of a maximisation, from allowed rows that are sorted best first."""
        return rows

    def ascend(
        self,
        differentiate: Callable[[Tensor], tuple[Tensor, Tensor]],
        starts: Tensor,
        widths: Tensor,
        step_count: int,
    ) -> tuple[Tensor, Tensor]:
        """Let each start follow its gradient, if the space has any. See ``run_gradient_ascent``."""
        return starts, differentiate(self.encode(starts))[0]

    def get_continuous_bounds(self) -> Tensor | None:
        """``2 x k``, if every row between them is allowed and is its own coordinates."""
        return None

    @abstractmethod
    def maximize(
        self,
        objective: Objective,
        starts: Tensor,
        widths: Tensor,
        step_count: int,
        generator: Generator,
    ) -> tuple[Tensor, Tensor]:
        """Improve on ``starts``, with an effort that grows with ``step_count``.

        Returns:
            Rows that include the best one found, and their ``b x n x 1`` values.
        """

    def list_rows(self) -> Tensor | None:
        """``1 x n x k``, all the rows of a pool. None for a space that is not listed."""
        return None

    def create_probes(self, point: Tensor, lengthscales: Tensor) -> tuple[Tensor, Tensor]:
        """Finite differences for the gradient at a ``b x 1 x d`` point.

        Returns:
            ``b x j x d`` features, and ``b x 1 x j`` weights on their differences from the point.
            A step is worth less along a feature whose ``b x 1 x d`` lengthscale is short.
        """
        directions = self.get_numeric_directions()
        size = len(self.family.lengthscale_factors)
        ratios = (lengthscales / (TYPICAL_STEP * size**0.5)).clamp_max(1) @ directions.T
        return point.add(directions, alpha=PROBE_STEP), get_probe_factor(size) * ratios

    def get_numeric_directions(self) -> Tensor:
        """``j x d`` unit vectors along the features of numeric parameters."""
        if "_directions" not in self.__dict__:
            indices = torch.from_numpy(self.encoding.category < 0).nonzero()[:MAX_PROBES]
            directions = indices == torch.arange(self.family.feature_count)
            self._directions = directions.to(self.device, torch.float64)
        return self._directions

    def evaluate_rows(self, evaluate: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Apply a function of ``b x q x d`` features to many rows, in bounded memory."""
        return torch.cat([evaluate(self.encode(part)) for part in rows.split(MAX_CHUNK_ROWS, 1)], 1)

    def draw_uniform(self, generator: Generator, *shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64, device=self.device)


def select_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """The ``b x j x k`` rows at ``b x j x 1`` indices."""
    return rows.gather(1, indices.expand(-1, -1, rows.shape[2]))


def select_best(rows: Tensor, values: Tensor, count: int = 1) -> Tensor:
    """Up to ``count`` rows with the highest ``b x n x 1`` values, best first. NaN is the lowest."""
    values = values.nan_to_num(-torch.inf)
    indices = (
        values.argmax(1, keepdim=True)
        if count == 1
        else values.topk(min(count, values.shape[1]), 1)[1]
    )
    return select_rows(rows, indices)


def hash_rows(rows: Tensor) -> Tensor:
    """``b x n`` numbers that are equal for equal rows, and almost surely differ otherwise."""
    weights = torch.arange(2, 2 + rows.shape[2], dtype=rows.dtype, device=rows.device).sin()
    return (rows * weights).sum(2)


def find_repeats(rows: Tensor) -> Tensor:
    """``b x n x 1``, which rows equal an earlier one."""
    hashes, order = hash_rows(rows).sort(stable=True, dim=1)
    is_repeat = torch.constant_pad_nd(hashes.diff(dim=1) == 0, (1, 0))
    return is_repeat.scatter(1, order, is_repeat).unsqueeze(2)

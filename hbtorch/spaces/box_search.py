"""The search of a box. Continuous boxes stay on the device, and others round on the host."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray
from torch import Generator, Tensor

from hbtorch.acquisition.gradient_ascent import run_gradient_ascent
from hbtorch.gp.default_prior import BOX_SETTINGS, PriorFamily
from hbtorch.spaces.search import Objective, Search, select_best

if TYPE_CHECKING:
    from hbtorch.spaces.box import Box

GLOBAL_CANDIDATE_COUNT = 200
# Pairs of opposite steps, with the range of their lengths in widths.
NEAR_CANDIDATES, ALTERNATIVE_CANDIDATES = (64, 0.02, 2.0), (16, 0.1, 1.5)
NEIGHBOR_PAIR_COUNT, MAX_NEAREST_RADIUS, FARTHEST_RADIUS = 20, 0.3, 0.85
# Pairs that move every parameter by the same distance, with its range in features.
SIGN_STEPS = (10, 0.1, 0.4)
SINGLE_PARAMETER_FRACTION = 0.6
STEPS_PER_RANDOM_ROUND = 8


class BoxSearch(Search):
    def __init__(self, box: Box, device: torch.device) -> None:
        self.encoding, self.device, self.has_repeats = box.encoding, device, box.size < 10**5
        self.family = PriorFamily(
            tuple(box.encoding.source.tolist()),
            tuple(box.lengthscale_factors.tolist()),
            tuple(box.has_interior.tolist()),
            settings=BOX_SETTINGS,
        )
        self._set_box(box)
        self._offset, self._span = map(self._convert, (box.encoding.offset, box.encoding.span))
        self._sources = self._convert(box.encoding.source)
        self._is_numeric = self._convert(box.encoding.category < 0)
        self.row_size = size = len(box.parameters)
        self._shares = self._convert(np.where(box.encoding.category < 0, size**-0.5, 1))
        radii = [
            np.geomspace(low, high, count)
            for count, low, high in (NEAR_CANDIDATES, ALTERNATIVE_CANDIDATES)
        ]
        self._candidate_radii = self._convert(np.concatenate(radii))[:, None]
        self._fractions = self._convert(np.linspace(0, 1, NEIGHBOR_PAIR_COUNT))[:, None]
        self._sign_radii = self._convert(np.linspace(*SIGN_STEPS[1:], SIGN_STEPS[0]))[:, None]

    def _set_box(self, box: Box) -> None:
        self.box, (self._low, self._high) = box, self._convert(box.bounds)
        self._is_continuous = (
            box.encoding.only_scales and not box.is_discrete.any() and box.region is None
        )

    def _convert(self, values: ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def _call_on_host(self, function: Callable[..., ndarray], *parts: Tensor) -> Tensor:
        arrays = (part.flatten(0, 1).cpu().numpy() for part in parts)
        return self._convert(function(*arrays)).unflatten(0, parts[0].shape[:2])

    def get_coordinates(self, rows: Tensor) -> Tensor:
        return (
            rows if self.compute_guess is None else torch.cat([rows, self.compute_guess(rows)], -1)
        )

    def encode(self, rows: Tensor) -> Tensor:
        if self.encoding.only_scales and self.compute_guess is None:
            return (rows - self._offset) / self._span
        return super().encode(rows)

    def fix_parameters(self, fixed: Mapping[Any, Any]) -> BoxSearch:
        search = copy.copy(self)
        search._set_box(self.box.fix_parameters(fixed))
        is_free = self._convert(np.ptp(search.box.bounds, axis=0)[self.encoding.source] > 0)
        search._is_numeric = self._is_numeric * is_free
        directions = self.get_numeric_directions()
        search._directions = directions[directions[:, : len(is_free)] @ is_free > 0]
        return search

    def _round(self, rows: Tensor) -> Tensor:
        rows = rows.clamp(self._low, self._high)
        return rows.float().double() if self.box.float32 else rows

    def sample(self, batch_size: int, count: int, generator: Generator) -> Tensor:
        if self._is_continuous:
            fractions = self.draw_uniform(generator, batch_size, count, len(self._low))
            return self._round(self._low.lerp(self._high, fractions))
        rng = np.random.default_rng(int(self.draw_uniform(generator, 1) * 2**53))
        rows = self._convert(self.box.sample(batch_size * count, rng))
        return rows.unflatten(0, (batch_size, count))

    def repair(self, rows: Tensor) -> Tensor:
        return (
            self._round(rows) if self._is_continuous else self._call_on_host(self.box.repair, rows)
        )

    def move(self, rows: Tensor, steps: Tensor) -> Tensor:
        """Allowed rows near ``rows`` after ``b x n x d`` steps in their features."""
        steps = steps if self.compute_guess is None else steps[..., : len(self._span)]
        if self._is_continuous:
            return self._round(torch.addcmul(rows, steps, self._span))
        return self._call_on_host(self.box.move, rows.expand(-1, steps.shape[1], -1), steps)

    def _draw_steps(self, radii: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        """Some steps change one parameter alone, and the others share their length among all."""
        shape, size = (len(widths), radii.shape[-2]), len(self._span)
        normals = torch.randn(*shape, size, generator=generator, device=self.device)
        choice = self.draw_uniform(generator, *shape, 1) * (
            len(self._low) / SINGLE_PARAMETER_FRACTION
        )
        shares = self._shares.where(choice >= len(self._low), choice.floor() == self._sources)
        return normals * shares * radii * widths[..., :size]

    def _move_both_ways(self, center: Tensor, steps: Tensor) -> Tensor:
        """Opposite steps make the duels that tell most about a slope."""
        return self.move(center, torch.cat([steps, -steps], 1))

    def sample_candidates(self, centers: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        steps = self._draw_steps(self._candidate_radii, widths, generator)
        pairs = zip(centers.split(1, 1), steps.tensor_split(NEAR_CANDIDATES[:1], 1), strict=True)
        uniform = self.sample(len(centers), GLOBAL_CANDIDATE_COUNT, generator)
        return torch.cat([uniform, *(self._move_both_ways(*pair) for pair in pairs)], 1)

    def sample_neighbors(
        self, center: Tensor, widths: Tensor, noise_std: Tensor, generator: Generator
    ) -> Tensor:
        nearest = (noise_std / 2).clamp_max(MAX_NEAREST_RADIUS).unsqueeze(2)
        steps = self._draw_steps(
            nearest * (FARTHEST_RADIUS / nearest) ** self._fractions, widths, generator
        )
        signs = (
            self.draw_uniform(generator, len(center), SIGN_STEPS[0], len(self._span)) - 0.5
        ).sign()
        signs = signs * self._is_numeric
        return self._move_both_ways(center, torch.cat([steps, signs * self._sign_radii], 1))

    def sample_nearby(self, center: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        return self._move_both_ways(
            center, self._draw_steps(self._candidate_radii, widths, generator)
        )

    def get_continuous_bounds(self) -> Tensor | None:
        is_plain = self._is_continuous and self.compute_guess is None
        return torch.stack([self._low, self._high]) if is_plain else None

    def blend_starts(self, rows: Tensor) -> Tensor:
        """The best half, and the average: wide duels leave their items around the maximizer."""
        if not self._is_continuous:
            return rows
        return torch.cat(
            [rows[:, : (rows.shape[1] + 1) // 2], self._round(rows.mean(1, keepdim=True))], 1
        )

    def ascend(
        self,
        differentiate: Callable[[Tensor], tuple[Tensor, Tensor]],
        starts: Tensor,
        widths: Tensor,
        step_count: int,
    ) -> tuple[Tensor, Tensor]:
        is_free = torch.constant_pad_nd(self._is_numeric, (0, widths.shape[2] - len(self._span)))
        return run_gradient_ascent(
            differentiate, self.encode, self.move, starts, widths * is_free, step_count
        )

    def maximize(
        self,
        objective: Objective,
        starts: Tensor,
        widths: Tensor,
        step_count: int,
        generator: Generator,
    ) -> tuple[Tensor, Tensor]:
        rows, values = self.ascend(objective.differentiate, starts, widths, step_count)
        # No gradient changes a category, or sees a guess.
        is_smooth = objective.is_smooth and self.compute_guess is None
        if is_smooth and not self.box.is_discrete.any():
            return rows, values
        for _ in range(step_count // STEPS_PER_RANDOM_ROUND + (not is_smooth)):
            best = select_best(rows, values)
            nearby = torch.cat([best, self.sample_nearby(best, widths, generator)], 1)
            best = select_best(nearby, objective.evaluate(self.encode(nearby)))
            rows, values = self.ascend(objective.differentiate, best, widths, step_count // 4)
        return rows, values

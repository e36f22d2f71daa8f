"""Baselines with no model, for a batch of studies on the unit cube."""

import torch
from torch import Tensor


class ModelFreeBatch:
    """Starts at the centre. Like ``BatchDuelOptimizer``, but it ignores duels it did not ask."""

    def __init__(self, bounds: Tensor, num_studies: int, *, seed: int, device: str = "cpu") -> None:
        self.x = torch.full((num_studies, bounds.shape[1]), 0.5, dtype=torch.float64, device=device)
        self.generator = torch.Generator(device).manual_seed(seed)
        self.asked: Tensor | None = None

    def draw_normals(self) -> Tensor:
        return torch.empty_like(self.x).normal_(generator=self.generator)

    def tell(self, winners: Tensor, losers: Tensor) -> None:
        if self.asked is not None:
            self.update((winners == self.asked[:, 0]).all(1, keepdim=True))
        self.asked = None

    def update(self, has_first_won: Tensor) -> None:
        raise NotImplementedError


class SignDescent(ModelFreeBatch):
    """Duels x ± 0.2 s for random signs s, steps toward the winner, and averages its iterates."""

    RADIUS, RATE = 0.2, 0.25

    def __init__(self, bounds: Tensor, num_studies: int, **options) -> None:
        super().__init__(bounds, num_studies, **options)
        self.average, self.count = self.x, 0

    def ask(self) -> Tensor:
        self.signs = self.draw_normals().sign()
        step = self.RADIUS * self.signs
        self.asked = torch.stack([self.x + step, self.x - step], 1).clamp(0, 1)
        return self.asked

    def update(self, has_first_won: Tensor) -> None:
        self.count += 1
        rate = self.RATE / (self.count + self.x.shape[1]) ** 0.5
        self.x = (self.x + rate * self.signs.where(has_first_won, -self.signs)).clamp(0, 1)
        self.average = self.average.lerp(self.x, 4 / (self.count + 3))  # Later iterates weigh more.

    def best(self) -> Tensor:
        return self.average


class OnePlusOneES(ModelFreeBatch):
    """The (1+1) evolution strategy, whose step size keeps one success in five."""

    def __init__(self, bounds: Tensor, num_studies: int, **options) -> None:
        super().__init__(bounds, num_studies, **options)
        self.step_size = torch.full_like(self.x[:, :1], 0.5 / self.x.shape[1] ** 0.5)

    def ask(self) -> Tensor:
        child = (self.x + self.step_size * self.draw_normals()).clamp(0, 1)
        self.asked = torch.stack([child, self.x], 1)
        return self.asked

    def update(self, has_first_won: Tensor) -> None:
        assert self.asked is not None
        self.x = self.asked[:, 0].where(has_first_won, self.x)
        change = (has_first_won.double() - 0.2) / (self.x.shape[1] + 1) ** 0.5
        self.step_size = (self.step_size * change.exp()).clamp_max(0.8 / self.x.shape[1] ** 0.5)

    def best(self) -> Tensor:
        return self.x

"""Random utilities on the unit cube, in batches on any device. Their optima lie anywhere.

A family takes a ``Sampler`` and returns a function from ``b x n x d`` points to ``b x n`` values,
and ``b x k x d`` points from which an ascent reaches each function's maximum.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

type Function = Callable[[Tensor], Tensor]
type Family = Callable[["Sampler"], tuple[Function, Tensor]]
SAMPLE_SIZE, ASCENT_STEPS = 1024, 150


@dataclass(frozen=True)
class Sampler:
    """Draws the parameters of ``count`` functions, the same ones on every device."""

    count: int
    dimension: int
    generator: torch.Generator
    device: torch.device

    def draw_uniform(self, *shape: int) -> Tensor:
        values = torch.rand(self.count, *shape, generator=self.generator)
        return values.to(self.device, torch.float64)

    def draw_normal(self, *shape: int) -> Tensor:
        values = torch.randn(self.count, *shape, generator=self.generator)
        return values.to(self.device, torch.float64)

    def draw_weights(self, log_std: float) -> Tensor:
        """``b x 1 x d`` log-normal weights with a mean square of 1 / d."""
        weights = (log_std * self.draw_normal(1, self.dimension)).exp()
        return weights / weights.norm(dim=2, keepdim=True)

    def draw_center(self, overshoot: float = 0.0, count: int = 1) -> Tensor:
        """``b x count x d``. With ``overshoot``, some coordinates lie outside the cube."""
        return self.draw_uniform(count, self.dimension) * (1 + 2 * overshoot) - overshoot

    def draw_rotation(self) -> Tensor:
        normals = self.draw_normal(self.dimension, self.dimension).cpu()
        return torch.linalg.qr(normals).Q.to(self.device)


def create_bowl(sampler: Sampler, overshoot: float = 0.0) -> tuple[Function, Tensor]:
    center, weights = sampler.draw_center(overshoot), sampler.draw_weights(0.35)
    return lambda x: -((x - center) * weights).square().sum(2), center


def create_face(sampler: Sampler) -> tuple[Function, Tensor]:
    """A bowl whose maximum is at a bound in about half of the parameters."""
    return create_bowl(sampler, 0.5)


def create_cone(sampler: Sampler) -> tuple[Function, Tensor]:
    """Rotated, with axes that differ about tenfold."""
    center = sampler.draw_center()
    axes = sampler.draw_rotation() * sampler.draw_weights(0.7)
    return lambda x: -(((x - center) @ axes).square().sum(2) + 1e-4).sqrt(), center


def create_bump(sampler: Sampler) -> tuple[Function, Tensor]:
    bowl, center = create_bowl(sampler)
    return lambda x: (8 * bowl(x)).exp(), center


def create_peaks(sampler: Sampler) -> tuple[Function, Tensor]:
    """Five bumps of different heights and widths."""
    centers = sampler.draw_center(count=5)
    heights = 0.4 + 0.6 * sampler.draw_uniform(1, 5)
    rates = (8 + 40 * sampler.draw_uniform(1, 5) / sampler.dimension**0.5) / sampler.dimension

    def evaluate(x: Tensor) -> Tensor:
        squares = (
            x.square().sum(2, keepdim=True) - 2 * x @ centers.mT + centers.square().sum(2)[:, None]
        )
        return (heights * (-rates * squares).exp()).amax(2)

    return evaluate, centers


def create_monotone(sampler: Sampler) -> tuple[Function, Tensor]:
    """Diminishing returns, with the maximum at a corner."""
    corner, weights = sampler.draw_center().round(), sampler.draw_weights(0.7)
    rates = 0.5 + 3 * sampler.draw_uniform(1, sampler.dimension)
    return (
        lambda x: -(weights * (rates * (x - corner).abs()).expm1() / rates.expm1()).sum(2),
        corner,
    )


def create_sparse(sampler: Sampler) -> tuple[Function, Tensor]:
    """A bump in at most four of the parameters."""
    center, count = sampler.draw_center(), min(4, (sampler.dimension + 1) // 2)
    weights = sampler.draw_weights(0.3) * (sampler.draw_center().argsort(2) < count)
    weights = weights / weights.norm(dim=2, keepdim=True)
    return lambda x: (-5 * ((x - center) * weights).square().sum(2)).exp(), center


def create_gp_draw(sampler: Sampler) -> tuple[Function, Tensor]:
    """From a squared-exponential process."""
    frequencies = sampler.draw_normal(sampler.dimension, 128) * sampler.draw_weights(0.3).mT / 0.25
    phases = 2 * math.pi * sampler.draw_uniform(1, 128)
    weights = sampler.draw_normal(128, 1)
    starts = sampler.draw_center(count=16)
    return lambda x: ((x @ frequencies + phases).cos() @ weights)[..., 0], starts


def create_valley(sampler: Sampler) -> tuple[Function, Tensor]:
    """Each parameter's best value bends with the one before it."""
    center, bends = sampler.draw_center(), 3 * sampler.draw_normal(1, sampler.dimension)

    def evaluate(x: Tensor) -> Tensor:
        offset = x - center
        residual = offset + (bends * offset.square() / 2 - offset / 2).roll(1, 2)
        return -(residual.square() + 0.2 * offset.square()).mean(2).add(0.02).log()

    return evaluate, center


def create_worst_case(sampler: Sampler) -> tuple[Function, Tensor]:
    """The largest few deviations decide."""
    center, weights = sampler.draw_center(0.1), sampler.draw_weights(0.3)
    return lambda x: -((x - center) * weights).norm(p=6, dim=2), center


def create_absolute(sampler: Sampler) -> tuple[Function, Tensor]:
    """A sum of absolute deviations, whose weights fall by a power law."""
    center = sampler.draw_center(0.2)
    weights = 1 / (1 + sampler.draw_center().argsort(2))
    return lambda x: -((x - center).abs() * weights).sum(2), center


def create_ripples(sampler: Sampler) -> tuple[Function, Tensor]:
    """A bowl with local maxima a third of the range apart."""
    center, weights = sampler.draw_center(), sampler.draw_weights(0.4)
    return lambda x: (
        weights * (0.04 * (6 * math.pi * (x - center)).cos() - (x - center).square())
    ).sum(2), center


def create_network(sampler: Sampler) -> tuple[Function, Tensor]:
    """A random network with one hidden layer."""
    first = 6 * sampler.draw_normal(sampler.dimension, 24) / sampler.dimension**0.5
    biases, second = sampler.draw_normal(1, 24), sampler.draw_normal(24, 1)
    starts = sampler.draw_center(count=16)
    return lambda x: (((x - 0.5) @ first + biases).tanh() @ second)[..., 0], starts


def create_product(sampler: Sampler) -> tuple[Function, Tensor]:
    """A product of desirabilities, each skewed around its own best value."""
    center, weights = 0.02 + 0.96 * sampler.draw_center(), sampler.draw_weights(0.5)

    def evaluate(x: Tensor) -> Tensor:
        x = 0.02 + 0.96 * x
        logs = center * (x / center).log() + (1 - center) * ((1 - x) / (1 - center)).log()
        return (1.5 * (weights * logs).sum(2) / sampler.dimension**0.25).exp()

    return evaluate, (center - 0.02) / 0.96


TUNING_FAMILIES: dict[str, Family] = {
    "bowl": create_bowl,
    "face": create_face,
    "cone": create_cone,
    "bump": create_bump,
    "peaks": create_peaks,
    "monotone": create_monotone,
    "sparse": create_sparse,
    "gp_draw": create_gp_draw,
}
# Use these to confirm a choice, never to make one.
HELD_OUT_FAMILIES: dict[str, Family] = {
    "valley": create_valley,
    "worst_case": create_worst_case,
    "absolute": create_absolute,
    "ripples": create_ripples,
    "network": create_network,
    "product": create_product,
}
FAMILY_GROUPS = {"tuning": TUNING_FAMILIES, "held_out": HELD_OUT_FAMILIES}


class RandomUtilities:
    """``count`` functions of each family, in standard deviations over the cube.

    Attributes:
        names: Of the families, in the order of the batch.
        size: ``b``, the number of functions.
    """

    def __init__(
        self,
        families: dict[str, Family],
        count: int,
        dimension: int,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        generator = torch.Generator().manual_seed(1000 * seed + dimension)
        sampler = Sampler(count, dimension, generator, torch.device(device))
        self.names = list(families)
        self.size = count * len(families)
        self.dimension = dimension
        self._functions, statistics = [], []
        sample = torch.rand(1, SAMPLE_SIZE, dimension, generator=generator).double().to(device)
        for family in families.values():
            function, starts = family(sampler)
            values = function(sample.expand(count, -1, -1))
            starts = torch.cat([starts.clamp(0, 1), sample[0, values.topk(4)[1]]], 1)
            self._functions.append(function)
            statistics.append(torch.stack([_maximize(function, starts), values.std(1)]))
        self._maxima, self._stds = torch.cat(statistics, 1).unsqueeze(2)

    def compute_regret(self, x: Tensor) -> Tensor:
        """``b x n x d`` to ``b x n``, how far each point falls short of the maximum."""
        parts = zip(self._functions, x.chunk(len(self._functions)), strict=True)
        return (self._maxima - torch.cat([function(part) for function, part in parts])) / self._stds


@torch.enable_grad()
def _maximize(function: Function, starts: Tensor) -> Tensor:
    """``b`` highest values along sign ascents with shrinking steps."""
    x, highest = starts, function(starts).amax(1)
    for step in torch.logspace(-1, -3.5, ASCENT_STEPS).tolist():
        values = function(x := x.detach().requires_grad_())
        highest = highest.maximum(values.detach().amax(1))
        x = (x + step * torch.autograd.grad(values.sum(), x)[0].nan_to_num().sign()).clamp(0, 1)
    return highest

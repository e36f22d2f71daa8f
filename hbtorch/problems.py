"""Test functions on the unit cube, and a simulated judge who answers duels."""

from __future__ import annotations

# The command line's --help lists PROBLEMS without loading these.
__lazy_modules__ = [
    "botorch.test_functions",
    "botorch.test_functions.synthetic",
    "numpy",
    "numpy.typing",
    "torch",
]

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from botorch.test_functions import Ackley, Branin, Hartmann, HolderTable, Levy
from botorch.test_functions.synthetic import SyntheticTestFunction
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

__all__ = ["PROBLEMS", "Judge", "Problem"]

type Array = NDArray[np.float64]


class Problem:
    """A function to maximise over the unit cube, in units of its standard deviation there.

    Args:
        function: Maps ``n x dim`` points of the unit cube to ``n`` values.
        dim: The number of dimensions.
        maximum: The largest value that ``function`` takes on the cube.
        takes_tensors: Whether ``function`` maps float64 tensors on any device, and not arrays.

    Attributes:
        optimum: ``maximum`` in standard deviations.

    Raises:
        ValueError: ``function`` is constant.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        dim: int,
        maximum: float,
        *,
        takes_tensors: bool = False,
    ) -> None:
        self.dim, self._function, self._takes_tensors, self._std = dim, function, takes_tensors, 1.0
        self._std = float(self.utility(np.random.default_rng(0).random((20_000, dim))).std())
        if not self._std > 0:
            raise ValueError(f"Expected a function that varies, got an sd of {self._std}.")
        self.optimum = maximum / self._std

    @classmethod
    def from_botorch(cls, test_function: SyntheticTestFunction) -> Self:
        """Map a test function's bounds to the cube, and negate it if it is minimised.

        Args:
            test_function: It must know its ``optimal_value``.

        Returns:
            A problem that evaluates tensors on their own device.
        """
        sign = -1.0 if test_function.is_minimization_problem else 1.0
        copies: dict[torch.device, SyntheticTestFunction] = {}

        def evaluate(x: Tensor) -> Tensor:
            if x.device not in copies:
                copies[x.device] = copy.deepcopy(test_function).to(x)
            low, high = copies[x.device].get_buffer("bounds")
            # Unlike low + x * (high - low), lerp cannot round past the upper bound.
            return sign * copies[x.device](low.lerp(high, x), noise=False)

        maximum = sign * test_function.optimal_value
        return cls(evaluate, test_function.dim, maximum, takes_tensors=True)

    def evaluate(self, x: Tensor) -> Tensor:
        """Compute the standardised utility. A function of arrays runs on the host.

        Args:
            x: ``... x dim`` points of the unit cube, on any device.

        Returns:
            ``...`` float64 utilities, on the device of ``x``.

        Raises:
            ValueError: ``x`` has the wrong shape.
        """
        if x.shape[-1:] != (self.dim,):
            raise ValueError(f"Expected points of shape ... x {self.dim}, got {tuple(x.shape)}.")
        points = x.double().reshape(-1, self.dim)
        if self._takes_tensors:
            values = self._function(points)
        else:
            values = points.new_tensor(self._function(points.numpy(force=True)))
        return values.reshape(x.shape[:-1]) / self._std

    def compute_regret(self, x: Tensor) -> Tensor:
        """Compute how far the utility is below ``optimum``.

        Args:
            x: As in ``evaluate``.

        Returns:
            ``...`` regrets of at least 0, on the device of ``x``.
        """
        # Published optima are rounded, so a point can beat one in the sixth digit.
        return (self.optimum - self.evaluate(x)).clamp_min(0)

    def utility(self, x: ArrayLike) -> Array:
        """``evaluate`` for arrays. A point outside the cube raises a ``ValueError``."""
        return self.evaluate(_parse_points(x)).numpy()[()]

    def regret(self, x: ArrayLike) -> Array:
        """``compute_regret`` for arrays. A point outside the cube raises a ``ValueError``."""
        return self.compute_regret(_parse_points(x)).numpy()[()]


def _parse_points(x: ArrayLike) -> Tensor:
    points = np.asarray(x, dtype=np.float64)
    if not ((points >= 0) & (points <= 1)).all():
        raise ValueError(
            f"Expected points of the unit cube, got values in [{points.min()}, {points.max()}]."
        )
    return torch.from_numpy(points.copy())


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "branin": lambda: Problem.from_botorch(Branin()),
    "holder_table": lambda: Problem.from_botorch(HolderTable()),
    "hartmann3": lambda: Problem.from_botorch(Hartmann(3)),
    "hartmann6": lambda: Problem.from_botorch(Hartmann(6)),
    "levy8": lambda: Problem.from_botorch(Levy(8)),
    # The usual bounds put the optimum at the centre, which many methods evaluate first.
    "ackley4": lambda: Problem.from_botorch(Ackley(4, bounds=[(-20.0, 32.768)] * 4)),
}


class Judge:
    """A simulated judge. An exact tie is decided at random.

    Args:
        utility: Maps one item to its true utility or, for ``answer_duels``, a tensor of items to
            their utilities, as ``Problem.evaluate`` does.
        noise: The sd of the Gaussian noise that is added to each item's utility in each duel.
        flip: The probability that the judge then gives the opposite answer.
        seed: Makes the answers repeatable on one kind of device.

    Raises:
        ValueError: ``noise`` or ``flip`` is out of range.
    """

    def __init__(
        self,
        utility: Callable[[Any], Any],
        noise: float = 0.0,
        flip: float = 0.0,
        seed: int | None = None,
    ) -> None:
        if not 0 <= noise < np.inf:
            raise ValueError(f"Expected a finite noise of at least 0, got {noise}.")
        if not 0 <= flip <= 1:
            raise ValueError(f"Expected a flip probability between 0 and 1, got {flip}.")
        self.utility, self.noise, self.flip = utility, noise, flip
        # A child stream is independent of points that the caller draws from the same seed.
        self._rng = np.random.default_rng(seed).spawn(1)[0]

    def prefers_first(self, a: Any, b: Any) -> bool:
        """Answer one duel.

        Args:
            a: One item.
            b: The other item.

        Returns:
            Whether the judge picks ``a``.
        """
        noise_a, noise_b = self.noise * self._rng.standard_normal(2)
        margin = float(self.utility(a)) + noise_a - float(self.utility(b)) - noise_b
        return bool(self._rng.random() < 0.5 + np.sign(margin) * (0.5 - self.flip))

    def answer_duels(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Answer independent duels on the device of ``pairs``, with one call of ``utility``.

        Args:
            pairs: ``b x 2 x d`` points or ``b x 2`` indices, from ``BatchDuelOptimizer.ask``.

        Returns:
            The winners and the losers, each ``b x d`` or ``b``, for ``BatchDuelOptimizer.tell``.
        """
        generator = torch.Generator(pairs.device).manual_seed(int(self._rng.integers(2**63)))
        utilities = self.utility(pairs).double()
        noisy = utilities + self.noise * torch.empty_like(utilities).normal_(generator=generator)
        probability = 0.5 + (noisy[:, 0] - noisy[:, 1]).sign() * (0.5 - self.flip)
        is_first = probability.bernoulli(generator=generator).bool()
        ordered = pairs.where(is_first.view(-1, *[1] * (pairs.ndim - 1)), pairs.flip(1))
        return ordered[:, 0], ordered[:, 1]

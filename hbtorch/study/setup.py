"""What a study's model is made of, apart from its answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, cast

import numpy as np
import torch
from torch import Generator, Tensor

from hbtorch.gp.default_prior import PAPER_SETTINGS
from hbtorch.gp.evidence import Evidence
from hbtorch.gp.hyperparameters import get_hyperprior
from hbtorch.gp.judges import select_hyperparameters
from hbtorch.gp.observations import Observations
from hbtorch.spaces import Space
from hbtorch.spaces.search import Search
from hbtorch.spaces.space import Key

GUESS_SAMPLE_COUNT = 256  # The items over which a guess of the utility is standardised.
INITIAL_TREND = (1.5, 0.75)  # The mean and standard deviation of a trend around an initial item.

type RowFunction = Callable[[Tensor], Tensor]  # From ``n x k`` rows to ``n`` values.


@dataclass(frozen=True)
class StudySetup:
    """The search, the prior and the randomness of one or many studies.

    Attributes:
        space: The items.
        search: Explores them, and holds the prior's family.
        seed: Of all random choices.
        is_paper: Whether this is the paper's algorithm, whose prior and judge are the plain ones.
        initial: ``1 x 1 x k``, the row to beat, or None.
    """

    space: Space
    search: Search
    seed: int
    is_paper: bool
    initial: Tensor | None

    @classmethod
    def create(
        cls,
        space: Space,
        device: torch.device,
        seed: int,
        is_paper: bool,
        initial: Key | None = None,
        guess: RowFunction | None = None,
    ) -> StudySetup:
        search = space.create_search(device)
        if is_paper:
            search.family = replace(search.family, settings=PAPER_SETTINGS)
        row = None
        if initial is not None:
            row = torch.tensor([[initial]], dtype=torch.float64, device=device)
            center = search.encoding.transform(space.coordinates(np.array([initial])))[0]
            # Off the centre, the same curvature would have up to 16 times the variance.
            variance_ratio = 1 + 60 * np.mean((center.clip(0, 1) - 0.5) ** 2)
            mean, std = (float(height / variance_ratio**0.5) for height in INITIAL_TREND)
            search.family = replace(
                search.family,
                center=tuple(center.tolist()),
                settings=search.family.settings._replace(trend_mean=mean, trend_std=std),
            )
        setup = cls(space, search, seed, is_paper, row)
        if guess is not None:
            rows = search.sample(1, GUESS_SAMPLE_COUNT, setup.create_generator())
            search.compute_guess = _standardize_guess(guess, rows[0])
            settings = search.family.settings
            if initial is None:  # The guess replaces the assumption of a central maximum.
                settings = settings._replace(trend_mean=0)
            search.family = replace(search.family, has_guess=True, settings=settings)
        return setup

    def create_generator(self, *context: int) -> Generator:
        """A stream that differs from those of ``seed`` itself, which the user's judge may have."""
        sequence = np.random.SeedSequence(self.seed, spawn_key=(2**31, *context))
        return Generator(self.search.device).manual_seed(
            int(sequence.generate_state(1, np.uint64)[0])
        )

    def create_evidence(self, observations: Observations) -> Evidence:
        """The objective of a fit to observations of features."""
        family = self.search.family
        own = select_hyperparameters(observations, has_units=True, has_flips=not self.is_paper)
        hyperprior = get_hyperprior((*family.hyperparameters, *own), self.search.device)
        return Evidence(observations, hyperprior, family.build_prior)


def _standardize_guess(guess: RowFunction, sample: Tensor) -> Callable[[Tensor], Tensor]:
    """``Search.compute_guess`` for a function in any units, given a sample of the space's rows."""
    std, mean = torch.std_mean(guess(sample))
    scale = std.reciprocal().where(std > 1e-12 * mean.abs(), 0.0)  # 0 for a constant guess.

    def compute_guess(rows: Tensor) -> Tensor:
        values = guess(rows.reshape(-1, rows.shape[-1])) if rows.numel() else rows.new_empty(0)
        return 0.5 + (values.view(*rows.shape[:-1], 1) - mean) * scale

    return compute_guess


def run_without_autograd[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate an entry point, so that its caller's autograd and autocast modes do not matter."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast():
            return function(*args, **kwargs)

    return cast(Function, call)


def parse_device(given: torch.device | str | None, *defaults: Any) -> torch.device:
    """The given device, or else that of the first tensor among ``defaults``, or else the CPU."""
    if given is None:
        given = next((value.device for value in defaults if isinstance(value, Tensor)), "cpu")
    try:
        device = torch.device(given)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {given!r}.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(
            f"{given!r} needs CUDA, but torch finds {torch.cuda.device_count()} such devices."
        )
    return device

"""The user's guess of the utility, ``prior_mean``, as a function of a space's rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hbtorch.spaces import Space
from hbtorch.spaces.space import Key
from hbtorch.study.setup import RowFunction, run_without_autograd
from hbtorch.study.surrogate import Surrogate

CACHE_SIZE = 8192  # Every ask needs the guess for each item with an answer.
CHUNK_SIZE = 1024

# A function from an item to a number, a ``DuelOptimizer`` or a BoTorch model.
type PriorMean = Any


def bind_prior_mean(space: Space, prior_mean: PriorMean | Surrogate) -> RowFunction:
    """Return the guess at the rows of ``space``. A ``Surrogate`` stands for an earlier study.

    Raises:
        ValueError: ``prior_mean`` has another type. The result raises it for an item that
            ``prior_mean`` gives no finite number for.
    """
    if isinstance(prior_mean, Surrogate):
        evaluate = _bind_study(space, prior_mean)
    elif hasattr(prior_mean, "posterior"):
        evaluate = _bind_model(space, prior_mean)
    elif callable(prior_mean):
        evaluate = _bind_function(space, prior_mean)
    else:
        raise ValueError(
            "prior_mean must be a function from an item to a number, a DuelOptimizer or a "
            f"BoTorch model, got {prior_mean!r}."
        )

    @run_without_autograd  # Outside inference mode, which would spoil the caches of a user's model.
    def evaluate_chunks(rows: Tensor) -> Tensor:
        return torch.cat([evaluate(part.clone()).to(rows) for part in rows.split(CHUNK_SIZE)])

    return evaluate_chunks


def _bind_study(space: Space, surrogate: Surrogate) -> RowFunction:
    earlier = surrogate.setup.space
    if type(space) is not type(earlier):
        raise ValueError("prior_mean and this study must both have bounds, or both have choices.")
    index_map = earlier.match_items(space)

    def convert_key(key: Key) -> Key:
        try:
            return earlier.convert_key(key, space, index_map)
        except ValueError:
            raise ValueError(
                f"The space of prior_mean lacks the item {space.format_key(key)!r}. "
                "Add it with that study's update_space."
            ) from None

    def evaluate(rows: Tensor) -> Tensor:
        keys = surrogate.rows.new_tensor([[convert_key(tuple(key)) for key in rows.tolist()]])
        return surrogate.gp.compute_means(surrogate.search.encode(keys)).flatten()

    return evaluate


def _bind_model(space: Space, model: Any) -> RowFunction:
    def evaluate(rows: Tensor) -> Tensor:
        inputs = torch.from_numpy(space.coordinates(rows.cpu().numpy()))
        posterior = model.posterior(inputs.to(next(model.parameters(), inputs)).unsqueeze(1))
        mean = posterior.mixture_mean if hasattr(posterior, "mixture_mean") else posterior.mean
        if mean.numel() != len(rows) or not mean.isfinite().all():
            raise ValueError(
                f"prior_mean must predict one finite number for each of {len(rows)} items, "
                f"got shape {tuple(mean.shape)}."
            )
        return mean.flatten()

    return evaluate


def _bind_function(space: Space, function: Callable[[Any], Any]) -> RowFunction:
    @lru_cache(CACHE_SIZE)
    def evaluate_item(key: Key) -> float:
        item = space.item(key)
        result = function(item)
        try:
            value = float(result.item() if hasattr(result, "item") else result)
        except (TypeError, ValueError, RuntimeError):
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(
                f"prior_mean must return one finite number, got {result!r} for {item!r}."
            )
        return value

    return lambda rows: rows.new_tensor([evaluate_item(tuple(key)) for key in rows.tolist()])

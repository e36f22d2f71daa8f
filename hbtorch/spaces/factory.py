"""Builds the space that an optimiser's arguments describe."""

from collections.abc import Sequence
from typing import Any

import torch

from hbtorch.spaces.box import Box
from hbtorch.spaces.constraints import LinearConstraint
from hbtorch.spaces.pool import create_pool
from hbtorch.spaces.space import Space


def create_space(
    bounds: Any, choices: Any, constraints: Sequence[LinearConstraint], device: torch.device
) -> Space:
    """Return a box for ``bounds`` or a pool for ``choices``, exactly one of which must be given."""
    if (bounds is None) == (choices is None):
        raise ValueError("Give either bounds or choices, and not both.")
    return create_pool(choices, constraints) if bounds is None else Box(bounds, constraints, device)

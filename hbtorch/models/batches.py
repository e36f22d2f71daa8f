"""Converts between BoTorch's batch shapes and the core's single batch dimension."""

import torch
from torch import Tensor


def flatten_batch(x: Tensor, batch_shape: torch.Size) -> Tensor:
    """``... x q x d``, broadcast with ``batch_shape``, to ``... x b x q x d``."""
    if not batch_shape:
        return x.unsqueeze(-3)
    x = x.expand(*torch.broadcast_shapes(x.shape[:-2], batch_shape), -1, -1)
    return x.unsqueeze(-3) if batch_shape.numel() == 1 else x.flatten(-2 - len(batch_shape), -3)


def unflatten_batch(x: Tensor, batch_shape: torch.Size, dim: int = -3) -> Tensor:
    """The inverse of ``flatten_batch``, for a result whose ``b`` is at ``dim``."""
    return x.squeeze(dim) if batch_shape.numel() == 1 else x.unflatten(dim, batch_shape)

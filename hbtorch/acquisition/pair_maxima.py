"""The knowledge gradient's innermost loop: one entry point, a Numba kernel and a Triton kernel."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from hbtorch.distributions import devices
from hbtorch.distributions.compilation import compile_kernel


def compute_pair_maxima(
    bounds: Tensor, covariance: Tensor, probability: Tensor, slope: Tensor
) -> Tensor:
    """``max_k probability[i, j] bounds[k] + slope[i, j] (covariance[i, k] - covariance[j, k])``.

    All tensors are float32. For some k the bound and the covariances must be 0.

    Args:
        bounds: ``b x n``.
        covariance: ``b x n x n``.
        probability: ``b x p x n``.
        slope: ``b x p x n``.

    Returns:
        ``b x p x n``, computed for ``j > i`` only.
    """
    arguments = [part.contiguous() for part in (bounds, covariance, probability, slope)]
    result = torch.zeros_like(arguments[2])
    if devices.uses_triton(bounds.device):
        from hbtorch.acquisition.pair_maxima_triton import launch_kernel

        launch_kernel(arguments, result)
    else:
        _fill_maxima(*(part.numpy() for part in (*arguments, result)))
    return result


@compile_kernel(error_model="numpy", fastmath={"contract", "nsz"}, nogil=True)
def _fill_maxima(
    bounds: ndarray, covariance: ndarray, probability: ndarray, slope: ndarray, result: ndarray
) -> None:
    size = bounds.shape[1]
    for entry in range(len(result)):
        own_bounds = bounds[entry]
        for i in range(result.shape[1]):
            first = covariance[entry, i]
            for j in range(i + 1, size):
                second = covariance[entry, j]
                mass = probability[entry, i, j]
                weight = slope[entry, i, j]
                # Floats of at least zero order as their bits do, and an integer maximum vectorises.
                highest = np.int32(0)
                for k in range(size):
                    value = np.float32(mass * own_bounds[k] + weight * (first[k] - second[k]))
                    highest = max(highest, value.view(np.int32))
                result[entry, i, j] = np.int32(highest).view(np.float32)

"""Polynomials from which both kernels compute the normal tail and its inverse without a branch.

With Q the standard normal's upper tail and ``x >= 0``::

    Q(x) = exp(-x² / 2) s TAIL(2 s - 1),              s = 4 / (4 + x)
    x = r - (log r + QUANTILE(3 / (1 + log(r) / 4) - 1.875)) / r,    r = sqrt(-2 log Q(x))

The coefficients start with the highest power. The first formula has a relative error below 1e-13.
The second holds up to ``r = exp(MAX_LOG_RADIUS)``, with an error below 2e-8 / r.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from numpy.polynomial import Chebyshev, Polynomial

COEFFICIENT_COUNT = 20
MAX_LOG_RADIUS = 16.0
# Where width · (1 + |bound|) is below this, the density is flat and the tails would cancel.
MAX_FLAT_WIDTH = 2.0**-14


def _compute_scaled_tail(x: ndarray) -> ndarray:
    """Q(x) exp(x² / 2)."""
    return torch.special.erfcx(torch.from_numpy(x * 0.5**0.5)).numpy() / 2


def _compute_tail_factor(argument: ndarray) -> ndarray:
    s = (argument + 1) / 2
    return _compute_scaled_tail(4 / s - 4) / s


def _compute_quantile_term(argument: ndarray) -> ndarray:
    log_radius = 12 / (argument + 1.875) - 4
    x = radius = np.exp(log_radius)
    for _ in range(40):  # A contraction, from r² - x² = -2 log(Q(x) exp(x² / 2)).
        gap = -2 * np.log(_compute_scaled_tail(x)) / (radius + x)
        x = radius - gap
    return gap * radius - log_radius


def _interpolate(function: Callable[[ndarray], ndarray], low: float, high: float) -> ndarray:
    series = Chebyshev.interpolate(function, COEFFICIENT_COUNT - 1, domain=[low, high])
    return series.convert(kind=Polynomial).coef[::-1].copy()


TAIL = _interpolate(_compute_tail_factor, -1, 1)
QUANTILE = _interpolate(_compute_quantile_term, 3 / (1 + MAX_LOG_RADIUS / 4) - 1.875, 1.01)

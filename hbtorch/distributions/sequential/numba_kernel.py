"""The CPU kernel of sequential draws. Its loops run over draws, and compile to SIMD code."""

import math

import numpy as np
from numpy import ndarray
from torch import Tensor

from hbtorch.distributions.compilation import compile_inline
from hbtorch.distributions.devices import run_tasks
from hbtorch.distributions.mcmc.target import INFINITY
from hbtorch.distributions.sequential.polynomials import (
    MAX_FLAT_WIDTH,
    MAX_LOG_RADIUS,
    QUANTILE,
    TAIL,
)

TILE_SIZE = 128
WORK_PER_VALUE = 200
LOG_2, LOG_SQRT_2PI = math.log(2), math.log(2 * math.pi) / 2
SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
EXP_SERIES = np.array([1 / math.factorial(power) for power in range(11, -1, -1)])
ATANH_SERIES = np.array([2 / power for power in range(19, 0, -2)])


@compile_inline
def _evaluate_polynomial(coefficients: ndarray, x: float) -> float:
    """Horner's rule on the odd and even powers apart, which halves its latency."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for i in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return odd * x + even


# Numba compiles math.exp and math.log to scalar calls, which would keep the loops from SIMD.
@compile_inline
def _compute_exp(x: float) -> float:
    """exp(x) for ``x <= 0``, with a floor that avoids subnormal numbers."""
    x = max(x, -600.0)
    exponent = np.int32(x / LOG_2 - 0.5)
    power_of_two = np.int64((np.int64(exponent) + 1023) << 52).view(np.float64)
    return _evaluate_polynomial(EXP_SERIES, x - exponent * LOG_2) * power_of_two


@compile_inline
def _compute_log(x: float) -> float:
    """log(x) for a positive normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int32((bits - SQRT_HALF_BITS) >> 32) >> 20
    mantissa = np.int64(bits - (np.int64(exponent) << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return ratio * _evaluate_polynomial(ATANH_SERIES, ratio * ratio) + np.int32(exponent) * LOG_2


@compile_inline
def _compute_tail(x: float, reference: float) -> float:
    """Q(x) exp(reference² / 2), for ``x >= reference >= 0``."""
    s = 4 / (4 + x)
    decay = _compute_exp((reference - x) * (reference + x) / 2)
    return s * _evaluate_polynomial(TAIL, 2 * s - 1) * decay


@compile_inline
def _invert_tail(log_tail: float) -> float:
    """The ``x >= 0`` at which log Q(x) equals ``log_tail``."""
    radius = math.sqrt(-2 * log_tail)
    log_radius = _compute_log(radius)
    argument = 12 / (4 + min(log_radius, MAX_LOG_RADIUS)) - 1.875
    return radius - (log_radius + _evaluate_polynomial(QUANTILE, argument)) / radius


@compile_inline
def _draw_rows(
    first: int,
    stop: int,
    rows: tuple,
    coupling: ndarray,
    lower: ndarray,
    upper: ndarray,
    uniforms: ndarray,
    means: ndarray,
    values: ndarray,
    log_masses: ndarray,
) -> None:
    """Run the tiles of draws in ``range(first, stop)``, which are numbered across the batch."""
    draw_count = means.shape[2]
    tile_count = -(-draw_count // TILE_SIZE)
    # Short loops over these buffers overlap their iterations better than one long loop does.
    near, far = np.empty(TILE_SIZE), np.empty(TILE_SIZE)
    signs, tails = np.empty(TILE_SIZE), np.empty(TILE_SIZE)
    for task in range(first, stop):
        entry, tile = divmod(task, tile_count)
        begin, end = tile * TILE_SIZE, min((tile + 1) * TILE_SIZE, draw_count)
        count = end - begin
        for j in range(rows[0], rows[1]):
            mean = means[entry, j, begin:end]
            uniform = uniforms[entry % len(uniforms), j, begin:end]
            value, log_mass = values[entry, j, begin:end], log_masses[entry, j, begin:end]
            for i in range(rows[0], j):
                weight, earlier = coupling[entry, j, i], values[entry, i, begin:end]
                for n in range(count):
                    mean[n] += weight * earlier[n]
            low, high = lower[entry, j], upper[entry, j]
            # Mirror the interval so that its midpoint is positive, and take the tail at each end.
            for n in range(count):
                bound = max(low - mean[n], mean[n] - high)
                near[n], far[n] = _compute_tail(abs(bound), max(bound, 0.0)), 0.0
            for n in range(count if high - low < INFINITY / 2 else 0):
                bound = max(low - mean[n], mean[n] - high)
                far[n] = _compute_tail(max(high - mean[n], mean[n] - low), max(bound, 0.0))
            for n in range(count):
                bound = max(low - mean[n], mean[n] - high)
                is_mirrored, reference = bound > low - mean[n], max(bound, 0.0)
                fraction = 1 - uniform[n] if is_mirrored else uniform[n]
                mass = (near[n] if bound >= 0 else 1 - near[n]) - far[n]
                above = far[n] + (1 - fraction) * mass
                is_negative = (bound < 0) & (above > 0.5)
                tail = near[n] + fraction * mass if is_negative else above
                signs[n] = -1.0 if is_negative != is_mirrored else 1.0
                tails[n] = _compute_log(max(tail, 1e-300)) - reference * reference / 2
                near[n], far[n] = mass, reference * reference / 2
            for n in range(count):
                log_mass[n] = _compute_log(near[n]) - far[n]
            for n in range(count):
                value[n] = min(max(mean[n] + signs[n] * _invert_tail(tails[n]), low), high)
            for n in range(count if high - low < MAX_FLAT_WIDTH else 0):
                score = (low + high) / 2 - mean[n]
                if (high - low) * (1 + abs(score)) < MAX_FLAT_WIDTH:
                    value[n] = low + (high - low) * uniform[n]
                    log_mass[n] = math.log(high - low) - score * score / 2 - LOG_SQRT_2PI


def draw_rows(rows: tuple[int, int], *tensors: Tensor) -> None:
    """Draw the coordinates in ``range(*rows)``. See ``proposal.draw_sequentially``."""
    arrays = [tensor.detach().numpy() for tensor in tensors]
    batch_size, _, draw_count = arrays[-1].shape
    run_tasks(
        lambda first, stop, _: _draw_rows(first, stop, rows, *arrays),
        batch_size * -(-draw_count // TILE_SIZE),
        WORK_PER_VALUE * batch_size * draw_count * (rows[1] - rows[0]),
    )

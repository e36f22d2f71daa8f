"""Random numbers for the CPU kernel.

Each chain owns a SplitMix64 counter, so its draws do not depend on which thread runs it.
"""

import math

import numpy as np
from numba import uint64

from hbtorch.distributions.compilation import compile_inline


@compile_inline
def mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@compile_inline
def draw_uniform(counter: np.ndarray) -> float:
    """A draw from the open interval (0, 1). Advances ``counter``, one uint64."""
    counter[0] += uint64(0x9E3779B97F4A7C15)
    return (np.int64(mix_bits(counter[0]) >> uint64(12)) + 0.5) * 2.0**-52


@compile_inline
def draw_normal_pair(counter: np.ndarray) -> tuple[float, float]:
    """Two standard normal draws, by Marsaglia's polar method."""
    while True:
        a, b = 2 * draw_uniform(counter) - 1, 2 * draw_uniform(counter) - 1
        square = a * a + b * b
        if square < 1:
            scale = math.sqrt(-2 * math.log(square) / square)
            return a * scale, b * scale


@compile_inline
def draw_truncated_normal(counter: np.ndarray, low: float, high: float) -> float:
    """A standard normal draw in ``[low, high]``, by rejection. Exact far into the tails."""
    sign = 1.0
    if low + high < 0:
        sign, low, high = -1.0, -high, -low
    while low < -0.5:
        draw = draw_normal_pair(counter)[0]
        if low <= draw <= high:
            return sign * draw
    rate = (low + math.sqrt(low * low + 4)) / 2
    mass, nearest = math.expm1(-rate * (high - low)), min(rate, high) - rate
    while True:
        draw = low - math.log1p(draw_uniform(counter) * mass) / rate
        if not 2 * math.log(draw_uniform(counter)) > nearest**2 - (draw - rate) ** 2:
            return sign * draw

"""The GPU kernel of sequential draws: one Triton program for each block of one entry's draws."""

import math
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from hbtorch.distributions.sequential import polynomials

COEFFICIENT_COUNT = tl.constexpr(polynomials.COEFFICIENT_COUNT)
MAX_LOG_RADIUS = tl.constexpr(polynomials.MAX_LOG_RADIUS)
MAX_FLAT_WIDTH = tl.constexpr(polynomials.MAX_FLAT_WIDTH)
LOG_SQRT_2PI = tl.constexpr(math.log(2 * math.pi) / 2)
BLOCK_SIZE = 256


@triton.jit
def _evaluate_polynomial(coefficients_ptr: tl.tensor, x: tl.tensor) -> tl.tensor:
    total = tl.zeros_like(x)
    for i in tl.static_range(COEFFICIENT_COUNT):
        total = total * x + tl.load(coefficients_ptr + i)
    return total


@triton.jit
def _compute_tail(tail_ptr: tl.tensor, x: tl.tensor, reference: tl.tensor) -> tl.tensor:
    """Q(x) exp(reference² / 2), for ``x >= reference >= 0``."""
    s = 4 / (4 + x)
    decay = tl.exp(tl.maximum((reference - x) * (reference + x) / 2, -600.0))
    return s * _evaluate_polynomial(tail_ptr, 2 * s - 1) * decay


@triton.jit
def _invert_tail(quantile_ptr: tl.tensor, log_tail: tl.tensor) -> tl.tensor:
    """The ``x >= 0`` at which log Q(x) equals ``log_tail``."""
    radius = tl.sqrt(-2 * log_tail)
    log_radius = tl.log(radius)
    argument = 12 / (4 + tl.minimum(log_radius, MAX_LOG_RADIUS)) - 1.875
    return radius - (log_radius + _evaluate_polynomial(quantile_ptr, argument)) / radius


@triton.jit(do_not_specialize=["first_row", "stop_row", "size", "draw_count", "uniforms_stride"])
def run_rows(
    tail_ptr: tl.tensor,
    quantile_ptr: tl.tensor,
    coupling_ptr: tl.tensor,
    lower_ptr: tl.tensor,
    upper_ptr: tl.tensor,
    uniforms_ptr: tl.tensor,
    means_ptr: tl.tensor,
    values_ptr: tl.tensor,
    log_masses_ptr: tl.tensor,
    first_row: int,
    stop_row: int,
    size: int,
    draw_count: int,
    uniforms_stride: int,
    BLOCK: tl.constexpr,
) -> None:
    task, block_count = tl.program_id(0).to(tl.int64), (draw_count + BLOCK - 1) // BLOCK
    entry = task // block_count
    index = task % block_count * BLOCK + tl.arange(0, BLOCK)
    mask, offsets = index < draw_count, entry * size * draw_count + index
    uniforms_ptr += entry * uniforms_stride
    j = task * 0 + first_row
    while j < stop_row:
        mean = tl.load(means_ptr + offsets + j * draw_count, mask=mask, other=0.0)
        i = task * 0 + first_row
        while i < j:
            earlier = tl.load(values_ptr + offsets + i * draw_count, mask=mask, other=0.0)
            mean += tl.load(coupling_ptr + (entry * size + j) * size + i) * earlier
            i += 1
        uniform = tl.load(uniforms_ptr + j * draw_count + index, mask=mask, other=0.5)
        low = tl.load(lower_ptr + entry * size + j)
        high = tl.load(upper_ptr + entry * size + j)

        # Mirror the interval so that its midpoint is positive, and take the tail at each end.
        bound = tl.maximum(low - mean, mean - high)
        is_mirrored, reference = bound > low - mean, tl.maximum(bound, 0.0)
        near = _compute_tail(tail_ptr, tl.abs(bound), reference)
        far = _compute_tail(tail_ptr, tl.maximum(high - mean, mean - low), reference)
        fraction = tl.where(is_mirrored, 1 - uniform, uniform)
        score = (low + high) / 2 - mean
        is_flat = (high - low) * (1 + tl.abs(score)) < MAX_FLAT_WIDTH
        mass = tl.where(is_flat, high - low, tl.where(bound >= 0, near, 1 - near) - far)
        above = far + (1 - fraction) * mass
        is_negative = (bound < 0) & (above > 0.5)
        tail = tl.where(is_flat, 0.25, tl.where(is_negative, near + fraction * mass, above))
        distance = _invert_tail(quantile_ptr, tl.log(tail) - reference * reference / 2)
        value = mean + tl.where(is_negative ^ is_mirrored, -distance, distance)
        value = tl.where(is_flat, low + (high - low) * uniform, value)
        value = tl.minimum(tl.maximum(value, low), high)
        energy = tl.where(is_flat, score * score / 2 + LOG_SQRT_2PI, reference * reference / 2)

        tl.store(means_ptr + offsets + j * draw_count, mean, mask=mask)
        tl.store(values_ptr + offsets + j * draw_count, value, mask=mask)
        tl.store(log_masses_ptr + offsets + j * draw_count, tl.log(mass) - energy, mask=mask)
        tl.debug_barrier()  # The next row may read these values in another thread.
        j += 1


@cache
def _get_coefficients(device: torch.device) -> tuple[Tensor, Tensor]:
    tail, quantile = polynomials.TAIL, polynomials.QUANTILE
    return torch.tensor(tail, device=device), torch.tensor(quantile, device=device)


def draw_rows(rows: tuple[int, int], *tensors: Tensor) -> None:
    """Draw the coordinates in ``range(*rows)``. See ``proposal.draw_sequentially``."""
    uniforms, means = tensors[3:5]
    batch_size, size, draw_count = means.shape
    with torch.cuda.device_of(means):
        run_rows[(batch_size * triton.cdiv(draw_count, BLOCK_SIZE),)](
            *_get_coefficients(means.device),
            *(tensor.detach() for tensor in tensors),
            *(*rows, size, draw_count, size * draw_count if len(uniforms) > 1 else 0),
            BLOCK=BLOCK_SIZE,
            num_warps=4,
        )

"""The Triton kernel of ``compute_pair_maxima``. One program takes all the duels of one item."""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROW_BLOCK = 16


@triton.jit(do_not_specialize=["size", "first_count"])
def _pair_maxima_kernel(  # type: ignore[no-untyped-def]
    bounds,
    covariance,
    probability,
    slope,
    result,
    size,
    first_count,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    program = tl.program_id(0).to(tl.int64)
    entry, i = program // first_count, tl.program_id(0) % first_count
    k = tl.arange(0, BLOCK)
    matrix = covariance + entry * size * size
    first = tl.load(matrix + i * size + k, mask=k < size, other=0.0)
    own_bounds = tl.load(bounds + entry * size + k, mask=k < size, other=0.0)
    start = i + 1
    while start < size:
        j = start + tl.arange(0, ROWS)
        is_inside = (j[:, None] < size) & (k[None, :] < size)
        second = tl.load(matrix + j[:, None] * size + k[None, :], mask=is_inside, other=0.0)
        mass = tl.load(probability + program * size + j, mask=j < size, other=0.0)
        weight = tl.load(slope + program * size + j, mask=j < size, other=0.0)
        values = mass[:, None] * own_bounds[None, :] + weight[:, None] * (first[None, :] - second)
        tl.store(result + program * size + j, tl.max(values, 1), mask=j < size)
        start += ROWS


def launch_kernel(arguments: list[Tensor], result: Tensor) -> None:
    """Fill ``result``, for the contiguous arguments of ``compute_pair_maxima``."""
    batch_size, first_count, size = result.shape
    with torch.cuda.device_of(result):
        _pair_maxima_kernel[(batch_size * first_count,)](
            *arguments, result, size, first_count,
            ROWS=ROW_BLOCK, BLOCK=triton.next_power_of_2(size), num_warps=2,
        )  # fmt: skip

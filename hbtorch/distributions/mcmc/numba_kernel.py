"""The CPU kernel: exact HMC (Pakman and Paninski, arXiv 1208.4118) and Gibbs sweeps in Numba.

A soft bound splits its coordinate's axis into cells: below, inside and above the interval. A path
tracks the bounds of its current cell, and at each of them either reflects or crosses.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types, uint64
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from hbtorch.distributions.compilation import compile_inline
from hbtorch.distributions.devices import run_tasks
from hbtorch.distributions.mcmc.numba_random import (
    draw_normal_pair,
    draw_truncated_normal,
    draw_uniform,
    mix_bits,
)
from hbtorch.distributions.mcmc.target import INFINITY, PATH_JITTER, Moves, Run, Schedule, Target

INDEX_MASK = 2**16 - 1
MAX_UNINTERRUPTIBLE_WORK = 2**28  # Multiplications: a fraction of a second.


def _type_load_flag(typing_context: Any, flag: Any) -> tuple:
    """``flag[0]`` of a uint8 array. The load is atomic, so that no loop keeps it in a register."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(flag)(context, builder, arguments[0])
        return builder.load_atomic(array.data, "monotonic", 1)

    return types.uint8(flag), generate


_load_flag: Any = intrinsic(_type_load_flag)


@compile_inline
def _pack_time(time: float, index: int) -> np.int64:
    """``time >= 0`` as an integer that ends in ``index``, so that one SIMD minimum finds both."""
    return (np.float64(time).view(np.int64) & (2**63 - 1 - INDEX_MASK)) | index


@compile_inline
def _compute_hit_time(position: float, velocity: float, bound: float) -> float:
    """tan(t / 2) for the first t at which position cos t + velocity sin t falls to ``bound``."""
    gap = max(position - bound, 0.0)
    discriminant = velocity * velocity + gap * (position + bound)
    root = math.sqrt(abs(discriminant))
    # Each direction of travel has its own form of the root that is free of cancellation.
    numerator = gap if velocity < 0 else velocity + root
    denominator = root - velocity if velocity < 0 else position + bound
    time = numerator / denominator
    return time if (discriminant > 0) & (denominator > 0) else INFINITY


@compile_inline
def _convert_half_tangent(tangent: float) -> tuple[float, float]:
    """cos t and sin t, from tan(t / 2)."""
    scale = 1 / (1 + tangent * tangent)
    return (1 - tangent * tangent) * scale, 2 * tangent * scale


@compile_inline
def _find_next_hit(
    position: ndarray, velocity: ndarray, lower: ndarray, upper: ndarray, flags: tuple
) -> tuple[int, float, float]:
    """The coordinate that first reaches a bound, and the cosine and sine of the time until then."""
    is_cone, has_upper_bounds, is_soft = flags
    first = _pack_time(INFINITY, 0)
    if is_cone:
        for j in range(len(lower)):
            tangent = position[j] / -velocity[j]
            tangent = max(tangent, 0.0) if velocity[j] < 0 else INFINITY
            first = min(first, _pack_time(tangent, j))
    elif is_soft and not has_upper_bounds:  # Each cell has one finite bound, on either side.
        for j in range(len(lower)):
            low, high = lower[j], upper[j]
            sign, bound = (1.0, low) if low > -INFINITY else (-1.0, -high)
            time = _compute_hit_time(sign * position[j], sign * velocity[j], bound)
            first = min(first, _pack_time(time, j))
    else:
        for j in range(len(lower)):
            time = _compute_hit_time(position[j], velocity[j], lower[j])
            first = min(first, _pack_time(time, j))
        for j in range(len(lower) if has_upper_bounds else 0):
            time = _compute_hit_time(-position[j], -velocity[j], -upper[j])
            first = min(first, _pack_time(time, j))
    if first == _pack_time(INFINITY, 0):
        return 0, -1.0, 0.0
    index = int(first & INDEX_MASK)
    x, v = position[index], velocity[index]
    if is_cone:
        scale = 1 / math.sqrt(x * x + v * v)
        return index, -v * scale, max(x, 0.0) * scale
    time = _compute_hit_time(x, v, lower[index])
    if has_upper_bounds or is_soft:
        time = min(time, _compute_hit_time(-x, -v, -upper[index]))
    cos, sin = _convert_half_tangent(time)
    return index, cos, sin


@compile_inline
def _draw_velocity(
    counter: ndarray, velocity: ndarray, factor: ndarray, band_root: ndarray
) -> None:
    rank, size = factor.shape
    velocity[:] = 0
    for row in range(0, rank, 2):
        a, b = draw_normal_pair(counter)
        next_row = min(row + 1, rank - 1)
        b = b if next_row > row else 0.0
        for i in range(size):
            velocity[i] += a * factor[row, i] + b * factor[next_row, i]
    for j in range(band_root.shape[1]):
        a = draw_normal_pair(counter)[0]
        for i in range(min(len(band_root), size - j)):
            velocity[j + i] += a * band_root[i, j]


@compile_inline
def _fill_row(out: ndarray, index: int, rows: ndarray, pairs: ndarray, band: ndarray) -> None:
    """Write row ``index`` of the covariance that ``Differences`` describes to ``out[0]``."""
    plus, minus, bandwidth = pairs[index, 0], pairs[index, 1], band.shape[1] // 2
    for i in range(out.shape[1]):
        out[0, i] = rows[plus, i] - rows[minus, i]
    for i in range(max(index - bandwidth, 0), min(index + bandwidth + 1, out.shape[1])):
        out[0, i] += band[index, bandwidth + i - index]


@compile_inline
def _get_cell(side: int, lower: float, upper: float) -> tuple[float, float]:
    """The bounds of the cell below (``side`` of -1), inside (0) or above (1) an interval."""
    if side == 0:
        return lower, upper
    return (-INFINITY, lower) if side < 0 else (upper, INFINITY)


@compile_inline
def _sweep(
    counter: ndarray,
    state: ndarray,
    lower: ndarray,
    upper: ndarray,
    directions: ndarray,
    duals: ndarray,
) -> None:
    """Redraw the state along each direction in turn, from its conditional distribution."""
    for index in range(len(directions)):
        score = 0.0
        for i in range(len(state)):
            score += duals[index, i] * state[i]
        backward = forward = _pack_time(INFINITY, 0)
        for j in range(len(lower)):
            slope = directions[index, j]
            scale = 1 / abs(slope)
            down = max(state[j] - lower[j], 1e-300) * scale
            up = max(upper[j] - state[j], 1e-300) * scale
            backward = min(backward, np.float64(down if slope > 0 else up).view(np.int64))
            forward = min(forward, np.float64(up if slope > 0 else down).view(np.int64))
        low = -np.int64(backward).view(np.float64)
        high = np.int64(forward).view(np.float64)
        step = draw_truncated_normal(counter, score + low, score + high) - score
        step = min(max(step, low), high)
        for i in range(len(state)):
            state[i] += step * directions[index, i]
    for j in range(len(lower)):
        state[j] = min(max(state[j], lower[j]), upper[j])


@compile_inline
def _run_chains(
    first: int,
    stop: int,
    is_cancelled: ndarray,
    target: tuple,
    flags: tuple,
    moves: tuple,
    schedule: tuple,
    seed: int,
    states: ndarray,
    run: tuple,
    steps_done: ndarray,
) -> None:
    """Advance the chains in ``range(first, stop)``, which are numbered across the batch."""
    lower, upper, heights, all_rows, all_factors, pairs, band, band_root = target
    max_reflections, path_tangents, sweeps, all_directions, all_duals = moves
    skip, keep, thin, max_rejections = schedule
    draws, reflections, rejections, max_impacts = run
    size, output_size, bound_count = states.shape[-1], draws.shape[-1], lower.shape[1]
    is_soft, is_implicit = flags[2], len(pairs) > 0
    soft_count = bound_count if is_soft else 0
    state, position, velocity = np.empty(size), np.empty(size), np.empty(size)
    low, high = np.empty(bound_count), np.empty(bound_count)  # The bounds in force.
    implicit_row, counter = np.empty((1, size)), np.empty(1, np.uint64)
    for task in range(first, stop):
        entry, chain = divmod(task, states.shape[1])
        rows = all_rows[entry % len(all_rows)]
        factor = all_factors[entry % len(all_factors)]
        directions = all_directions[entry % len(all_directions)]
        duals = all_duals[entry % len(all_duals)]
        covariance = implicit_row if is_implicit else rows
        counter[0] = mix_bits(mix_bits(uint64(seed)) + uint64(task))
        limit, reflection_count, rejection_count, max_impact = max_reflections[entry], 0, 0, 0.0
        for i in range(size):
            state[i] = states[entry, chain, i]
        for j in range(bound_count):
            low[j], high[j] = lower[entry, j], upper[entry, j]
        for step in range(1 - skip, keep * thin + 1):
            if _load_flag(is_cancelled):
                return
            if limit and rejection_count < max_rejections:
                _draw_velocity(counter, velocity, factor, band_root)
                for i in range(size):
                    position[i] = state[i]
                for j in range(soft_count):
                    side = (state[j] > upper[entry, j]) - (state[j] < lower[entry, j])
                    side = side if heights[entry, j] < np.inf else 0
                    low[j], high[j] = _get_cell(side, lower[entry, j], upper[entry, j])
                tangent, count = path_tangents[entry], 0
                if step <= 0 or tangent < 1:
                    tangent *= 1 - PATH_JITTER * draw_uniform(counter)
                cos_left, sin_left = _convert_half_tangent(tangent)  # Of the remaining time.
                while count <= limit and not _load_flag(is_cancelled):
                    j, cos, sin = _find_next_hit(position, velocity, low, high, flags)
                    if cos <= 0 or sin_left * cos <= cos_left * sin:
                        for i in range(size):
                            state[i] = position[i] * cos_left + velocity[i] * sin_left
                        for i in range(bound_count):
                            state[i] = min(max(state[i], low[i]), high[i])
                        break
                    cos_left, sin_left = (
                        cos_left * cos + sin_left * sin,
                        sin_left * cos - cos_left * sin,
                    )
                    row = 0 if is_implicit else j
                    if is_implicit:
                        _fill_row(implicit_row, j, rows, pairs, band)
                    incoming, variance = velocity[j] * cos - position[j] * sin, covariance[row, j]
                    outgoing, precision = -incoming, 1 / variance
                    max_impact = max(max_impact, incoming * incoming * precision / 2)
                    if is_soft:
                        is_inside = low[j] == lower[entry, j] and high[j] == upper[entry, j]
                        rise = heights[entry, j] if is_inside else -heights[entry, j]
                        square = incoming * incoming - 2 * rise * variance
                        if square > 0:
                            outgoing = math.copysign(math.sqrt(square), incoming)
                            side = (1 if incoming > 0 else -1) if is_inside else 0
                            low[j], high[j] = _get_cell(side, lower[entry, j], upper[entry, j])
                    impulse = (outgoing - incoming) * precision
                    for i in range(size):
                        x, v = position[i], velocity[i]
                        position[i] = x * cos + v * sin
                        velocity[i] = v * cos - x * sin + impulse * covariance[row, i]
                    count += 1
                reflection_count += count
                rejection_count += count > limit
            for _ in range(sweeps[entry]):
                if _load_flag(is_cancelled):
                    return
                for j in range(soft_count):
                    # A soft bound is a mixture of a hard bound and none: draw the component.
                    weight = math.exp(-heights[entry, j])
                    is_inside = lower[entry, j] <= state[j] <= upper[entry, j] or weight == 0
                    is_hard = is_inside and draw_uniform(counter) > weight
                    low[j] = lower[entry, j] if is_hard else -INFINITY
                    high[j] = upper[entry, j] if is_hard else INFINITY
                _sweep(counter, state, low, high, directions, duals)
            if step > 0 and step % thin == 0:
                for i in range(output_size):
                    draws[chain, step // thin - 1, entry, i] = state[size - output_size + i]
            steps_done[task] = step + skip
        for i in range(size):
            states[entry, chain, i] = state[i]
        reflections[entry, chain], rejections[entry, chain] = reflection_count, rejection_count
        max_impacts[entry, chain] = min(max_impact, 1e9)


def advance_chains(
    target: Target,
    moves: Moves,
    schedule: Schedule,
    state: Tensor,
    seed: int,
    on_progress: Callable[[float], None] | None = None,
) -> Run:
    """Advance the ``b x chains x n`` float64 ``state`` in place, on torch's number of threads.

    ``on_progress`` receives the completed fraction of the steps from time to time.
    """
    run = Run.allocate(target, state, schedule.keep)
    batch_size, chain_count, size = state.shape
    task_count = batch_size * chain_count
    steps_done = np.zeros(task_count, np.int64)
    move_arrays = tuple(tensor.numpy() for tensor in moves)
    arguments = (
        tuple(tensor.numpy() for tensor in target.kernel_tensors),
        (target.is_cone, target.has_upper_bounds, target.step_heights is not None),
        move_arrays,
        tuple(schedule),
        seed,
        state.numpy(),
        tuple(tensor.numpy() for tensor in run),
        steps_done,
    )

    def report_progress() -> None:
        if on_progress is not None:
            on_progress(steps_done.mean() / schedule.step_count)

    work_per_update = task_count * schedule.step_count * (size + 32)
    max_reflections, _, sweeps, directions, _ = move_arrays
    max_updates = size + int((max_reflections + sweeps * directions.shape[1]).max())
    may_be_long = work_per_update * max_updates > MAX_UNINTERRUPTIBLE_WORK
    run_tasks(
        lambda *task_range: _run_chains(*task_range, *arguments),
        task_count,
        work_per_update * (size + 32),
        report_progress if may_be_long else None,
    )
    return run

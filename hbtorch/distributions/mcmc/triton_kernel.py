"""The GPU kernel: one Triton program per chain, with the state in registers throughout.

It makes the same moves as ``numba_kernel``. Conditions nest ``tl.where``, because Triton 3.6's
interpreter rejects ``&`` between a block and a scalar.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from hbtorch.distributions.mcmc import target as constants
from hbtorch.distributions.mcmc.target import Moves, Run, Schedule, Target

INFINITY = tl.constexpr(constants.INFINITY)
PATH_JITTER = tl.constexpr(constants.PATH_JITTER)
VELOCITIES_PER_LAUNCH = 2**27
CHAIN_VALUES_PER_LAUNCH = 2**17  # Steps times coordinates. A launch cannot be interrupted.


@triton.jit
def _compute_hit_time(position: tl.tensor, velocity: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """tan(t / 2) for the first t at which the path falls to ``bound``."""
    gap = tl.maximum(position - bound, 0.0)
    discriminant = velocity * velocity + gap * (position + bound)
    root = tl.sqrt(tl.abs(discriminant))
    numerator = tl.where(velocity < 0, gap, velocity + root)
    denominator = tl.where(velocity < 0, root - velocity, position + bound)
    is_hit = tl.minimum(discriminant, denominator) > 0
    return tl.where(is_hit, numerator / tl.where(is_hit, denominator, 1.0), INFINITY)


@triton.jit
def _convert_half_tangent(tangent: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """cos t and sin t, from tan(t / 2)."""
    scale = 1 / (1 + tangent * tangent)
    return (1 - tangent * tangent) * scale, 2 * tangent * scale


@triton.jit
def _get_cell(side: tl.tensor, lower: tl.tensor, upper: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The bounds of the cells below (negative ``side``), inside (0) or above the intervals."""
    low = tl.where(side < 0, -INFINITY, tl.where(side > 0, upper, lower))
    return low, tl.where(side > 0, INFINITY, tl.where(side < 0, lower, upper))


@triton.jit
def _draw_truncated_normal(
    seed: tl.tensor, counter: tl.tensor, low: tl.tensor, high: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A standard normal draw in ``[low, high]`` by rejection, and the advanced counter."""
    is_mirrored = low + high < 0
    low, high = tl.where(is_mirrored, -high, low), tl.where(is_mirrored, -low, high)
    start = tl.maximum(low, -0.5)
    rate = (start + tl.sqrt(start * start + 4)) / 2
    span = rate * (high - start)
    nearest = tl.minimum(rate, high) - rate
    draw = low
    is_rejected = low <= high
    while is_rejected:
        first, second, _, _ = tl.rand4x(seed, counter)
        counter += 1
        first, log_second = first.to(low.dtype), tl.log(1 - second.to(low.dtype))
        if low < -0.5:
            draw = tl.sqrt(-2 * log_second) * tl.cos(6.283185307179586 * first)
            is_rejected = tl.minimum(draw - low, high - draw) < 0
        else:
            exponential = -tl.log(1 - first * (1 - tl.exp(-span)))
            draw = low + tl.where(span < 1e-6, first * span, exponential) / rate
            is_rejected = 2 * log_second > nearest * nearest - (draw - rate) * (draw - rate)
    return tl.where(is_mirrored, -draw, draw), counter


# Each specialisation is one more compilation, which takes longer than most calls.
@triton.jit(
    do_not_specialize=[
        *("seed", "batch_size", "chain_count", "first_step", "step_count"),
        *("keep", "thin", "max_rejections"),
    ],
    do_not_specialize_on_alignment=["rejections_ptr", "max_impact_ptr"],
)
def run_chains(
    lower_ptr: tl.tensor,
    upper_ptr: tl.tensor,
    heights_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    pairs_ptr: tl.tensor,
    band_ptr: tl.tensor,
    max_reflections_ptr: tl.tensor,
    path_tangent_ptr: tl.tensor,
    sweeps_ptr: tl.tensor,
    directions_ptr: tl.tensor,
    duals_ptr: tl.tensor,
    velocities_ptr: tl.tensor,
    state_ptr: tl.tensor,
    draws_ptr: tl.tensor,
    reflections_ptr: tl.tensor,
    rejections_ptr: tl.tensor,
    max_impact_ptr: tl.tensor,
    seed: tl.int64,  # A launch reads a plain `int` as 32 bits.
    batch_size: int,
    chain_count: int,
    first_step: int,
    step_count: int,
    keep: int,
    thin: int,
    max_rejections: int,
    size: int,
    bound_count: int,
    first_output: int,
    rows_stride: int,
    directions_stride: int,
    direction_count: int,
    bandwidth: int,
    CONE: tl.constexpr,
    TWO_SIDED: tl.constexpr,
    SOFT: tl.constexpr,
    IMPLICIT: tl.constexpr,
    GIBBS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    task = tl.program_id(0).to(tl.int64)
    entry, chain = task // chain_count, task % chain_count
    index = tl.arange(0, BLOCK)
    in_state, is_bounded = index < size, index < bound_count
    is_output = in_state & (index >= first_output)
    lower = tl.load(lower_ptr + entry * bound_count + index, mask=is_bounded, other=-INFINITY)
    upper = tl.load(upper_ptr + entry * bound_count + index, mask=is_bounded, other=INFINITY)
    state = tl.load(state_ptr + task * size + index, mask=in_state, other=0.0)
    if SOFT:
        heights = tl.load(heights_ptr + entry * bound_count + index, mask=is_bounded, other=0.0)
        heights = tl.minimum(heights.to(state.dtype), INFINITY)
    limit = tl.load(max_reflections_ptr + entry)
    path_tangent = tl.load(path_tangent_ptr + entry).to(state.dtype)
    rows_ptr += entry * rows_stride
    max_impact = tl.zeros((), state.dtype)
    reflection_count, rejection_count, counter = task * 0, task * 0, task << 32

    step = task * 0
    while step < step_count:
        since_skip = first_step + step
        if (limit > 0) & (rejection_count < max_rejections):
            offset = (task * step_count + step) * size
            velocity = tl.load(velocities_ptr + offset + index, mask=in_state, other=0.0)
            position, low, high = state, lower, upper
            if SOFT:
                side = (state > upper).to(tl.int32) - (state < lower).to(tl.int32)
                side = tl.where(heights < INFINITY / 2, side, 0)
                low, high = _get_cell(side, lower, upper)
            tangent, count = path_tangent, task * 0
            if (since_skip <= 0) | (tangent < 1):
                tangent *= 1 - PATH_JITTER * tl.rand(seed, counter).to(state.dtype)
                counter += 1
            cos_left, sin_left = _convert_half_tangent(tangent)  # Of the remaining time.
            is_moving = count <= limit
            while is_moving:
                if CONE:
                    speed = tl.where(is_bounded, -velocity, 0.0)
                    tangents = tl.maximum(position, 0.0) / tl.where(speed > 0, speed, 1.0)
                    times = tl.where(speed > 0, tangents, INFINITY)
                elif TWO_SIDED:
                    times = _compute_hit_time(position, velocity, low)
                    times = tl.minimum(times, _compute_hit_time(-position, -velocity, -high))
                elif SOFT:  # Each cell has one finite bound, on either side.
                    times = _compute_hit_time(
                        tl.where(side < 0, -position, position),
                        tl.where(side < 0, -velocity, velocity),
                        tl.where(side < 0, -lower, lower),
                    )
                else:
                    times = _compute_hit_time(position, velocity, low)
                earliest = tl.min(times)
                time = tl.minimum(earliest, INFINITY)
                if CONE:
                    cos = 1 / tl.sqrt(1 + time * time)
                    sin = time * cos
                else:
                    cos, sin = _convert_half_tangent(time)
                if (time < INFINITY / 2) & (cos > 0) & (sin_left * cos > cos_left * sin):
                    hit = tl.min(tl.where(times == earliest, index, BLOCK)).to(tl.int64)
                    if IMPLICIT:
                        plus = rows_ptr + tl.load(pairs_ptr + 2 * hit) * size
                        minus = rows_ptr + tl.load(pairs_ptr + 2 * hit + 1) * size
                        diagonal = band_ptr + hit * (2 * bandwidth + 1) + bandwidth
                        in_band = tl.abs(index - hit) <= bandwidth
                        row = tl.load(plus + index, mask=in_state, other=0.0)
                        row -= tl.load(minus + index, mask=in_state, other=0.0)
                        row += tl.load(diagonal + index - hit, mask=in_band, other=0.0)
                        variance = tl.load(plus + hit) - tl.load(minus + hit) + tl.load(diagonal)
                    else:
                        row = tl.load(rows_ptr + hit * size + index, mask=in_state, other=0.0)
                        variance = tl.load(rows_ptr + hit * size + hit)
                    position, velocity = (
                        position * cos + velocity * sin,
                        velocity * cos - position * sin,
                    )
                    incoming = tl.sum(tl.where(index == hit, velocity, 0.0))
                    outgoing, precision = -incoming, 1 / variance
                    max_impact = tl.maximum(max_impact, incoming * incoming * precision / 2)
                    if SOFT:
                        rises = tl.where(side == 0, heights, -heights)
                        rise = tl.sum(tl.where(index == hit, rises, 0.0))
                        square = incoming * incoming - 2 * rise * variance
                        if square > 0:
                            direction = tl.where(incoming > 0, 1, -1)
                            outgoing = tl.sqrt(square) * direction
                            side = tl.where(index == hit, tl.where(side == 0, direction, 0), side)
                            low, high = _get_cell(side, lower, upper)
                    velocity += (outgoing - incoming) * precision * row
                    cos_left, sin_left = (
                        cos_left * cos + sin_left * sin,
                        sin_left * cos - cos_left * sin,
                    )
                    count += 1
                    is_moving = count <= limit
                else:
                    state = position * cos_left + velocity * sin_left
                    state = tl.minimum(tl.maximum(state, low), high)
                    is_moving = count < 0
            reflection_count += count
            rejection_count += (count > limit).to(tl.int64)

        if GIBBS:
            sweeps_left = tl.load(sweeps_ptr + entry)
            while sweeps_left > 0:
                floor, ceiling = lower, upper
                if SOFT:  # A soft bound is a mixture of a hard bound and none: draw the component.
                    is_inside = ((state >= lower) & (state <= upper)) | (heights > INFINITY / 2)
                    is_hard = is_inside & (tl.rand(seed, counter + index) >= tl.exp(-heights))
                    counter += BLOCK
                    floor = tl.where(is_hard, lower, -INFINITY)
                    ceiling = tl.where(is_hard, upper, INFINITY)
                visit = task * 0
                while visit < direction_count:
                    offsets = entry * directions_stride + visit * size + index
                    slope = tl.load(directions_ptr + offsets, mask=in_state, other=0.0)
                    score = tl.sum(tl.load(duals_ptr + offsets, mask=in_state, other=0.0) * state)
                    magnitude = tl.maximum(tl.abs(slope), 1e-30)
                    down = tl.maximum(state - floor, 0.0) / magnitude
                    up = tl.maximum(ceiling - state, 0.0) / magnitude
                    least = -tl.min(tl.where(slope == 0, INFINITY, tl.where(slope > 0, down, up)))
                    most = tl.min(tl.where(slope == 0, INFINITY, tl.where(slope > 0, up, down)))
                    draw, counter = _draw_truncated_normal(
                        seed, counter, score + least, score + most
                    )
                    state += tl.minimum(tl.maximum(draw - score, least), most) * slope
                    visit += 1
                state = tl.minimum(tl.maximum(state, floor), ceiling)
                sweeps_left -= 1

        if (since_skip > 0) & (since_skip % thin == 0):
            slot = (chain * keep + since_skip // thin - 1) * batch_size + entry
            output_offset = slot * (size - first_output) - first_output
            tl.store(draws_ptr + output_offset + index, state, mask=is_output)
        step += 1

    tl.store(state_ptr + task * size + index, state, mask=in_state)
    tl.atomic_add(reflections_ptr + task, reflection_count)
    tl.atomic_add(rejections_ptr + task, rejection_count)
    tl.atomic_max(max_impact_ptr + task, tl.minimum(max_impact, 1e9).to(tl.int64))


def draw_velocities(target: Target, count: int, generator: torch.Generator) -> Tensor:
    """Return ``b x count x n`` draws from the Gaussian without its bounds.

    The product is in float64, which TF32 and autocast settings leave alone. Its rounding errors
    would otherwise move a singular Gaussian's chains out of their subspace.
    """
    factor = target.factor

    def draw_noise(width: int) -> Tensor:
        return target.lower.new_empty(len(target.lower), count, width).normal_(generator=generator)

    velocities = draw_noise(factor.shape[1]).double() @ factor.squeeze(0).double()
    if target.differences is not None:
        size = factor.shape[2]
        noise = draw_noise(size)
        for shift, diagonal in enumerate(target.differences.band_root):
            velocities[..., shift:] += (noise * diagonal)[..., : size - shift]
    return velocities.to(target.lower.dtype).contiguous()


def advance_chains(
    target: Target,
    moves: Moves,
    schedule: Schedule,
    state: Tensor,
    seed: int,
    on_progress: Callable[[float], None] | None = None,
) -> Run:
    """Advance the ``b x chains x n`` ``state`` in place.

    This is one launch, unless it would be long or its velocities would take over a gigabyte.
    ``on_progress`` receives the completed fraction of the steps between launches.
    """
    lower, upper, heights, rows, _, pairs, band, _ = target.kernel_tensors
    run = Run.allocate(target, state, schedule.keep)
    batch_size, chain_count, size = state.shape
    generator = torch.Generator(state.device).manual_seed(seed)
    block = max(triton.next_power_of_2(size), 32)
    max_steps = max(min(VELOCITIES_PER_LAUNCH // state.numel(), CHAIN_VALUES_PER_LAUNCH // size), 1)
    for steps_done in range(0, schedule.step_count, max_steps):
        if steps_done and state.is_cuda:
            torch.cuda.synchronize(state.device)  # Ctrl-C cannot cancel launches in the queue.
        if on_progress is not None:
            on_progress(steps_done / schedule.step_count)
        step_count = min(max_steps, schedule.step_count - steps_done)
        velocities = draw_velocities(target, chain_count * step_count, generator)
        with torch.cuda.device_of(state):
            run_chains[(batch_size * chain_count,)](
                *(lower, upper, heights, rows, pairs, band, *moves, velocities, state, *run),
                *(seed + steps_done, batch_size, chain_count, steps_done + 1 - schedule.skip),
                *(step_count, schedule.keep, schedule.thin, schedule.max_rejections),
                *(size, lower.shape[1], target.first_output),
                rows_stride=rows[0].numel() if len(rows) > 1 else 0,
                directions_stride=moves.directions[0].numel() if len(moves.directions) > 1 else 0,
                direction_count=moves.directions.shape[1],
                bandwidth=band.shape[1] // 2,
                CONE=target.is_cone,
                TWO_SIDED=target.has_upper_bounds,
                SOFT=target.step_heights is not None,
                IMPLICIT=target.differences is not None,
                GIBBS=moves.directions.shape[1] > 0,
                BLOCK=block,
                # Up to 256 coordinates fit one warp, whose reductions need no shared memory.
                num_warps=min(max(block // 256, 1), 16),
                enable_fp_fusion=True,
            )
    return run

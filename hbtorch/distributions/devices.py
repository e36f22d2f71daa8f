"""Selects the kernel for a device, and spreads a CPU kernel's tasks over threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec

import numpy as np
import torch

WORK_PER_THREAD = 2**21  # Below this many multiplications, starting a thread does not pay.
POLL_SECONDS = 0.1


def uses_triton(device: torch.device) -> bool:
    """Return whether ``device`` runs the Triton kernels, as opposed to the Numba kernels.

    Raises:
        ValueError: ``device`` is neither the CPU nor CUDA.
        ImportError: ``device`` is CUDA, and Triton is not installed.
    """
    if device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"The truncated normal needs float64 on the CPU or on CUDA, got device {device.type}. "
            "Move the tensors with .cpu()."
        )
    if device.type == "cuda" and find_spec("triton") is None:
        raise ImportError(
            "CUDA tensors need the triton package, which is not installed. "
            "Install it, or move the tensors with .cpu()."
        )
    return device.type == "cuda"


def run_tasks(
    kernel: Callable[[int, int, np.ndarray], None],
    task_count: int,
    work: int,
    on_poll: Callable[[], None] | None = None,
) -> None:
    """Run independent tasks on up to ``torch.get_num_threads()`` threads.

    Args:
        kernel: ``kernel(first, stop, is_cancelled)`` runs the tasks in ``range(first, stop)``
            without the GIL. It may return early once the one-element ``is_cancelled`` is set.
        task_count: The number of tasks.
        work: The expected number of multiplications in all tasks.
        on_poll: If given, the calling thread runs no task. It calls this every ``POLL_SECONDS``,
            and stays responsive to ``KeyboardInterrupt``.
    """
    is_cancelled = np.zeros(1, np.uint8)
    thread_count = max(min(torch.get_num_threads(), task_count, work // WORK_PER_THREAD), 1)
    if thread_count == 1 and on_poll is None:
        kernel(0, task_count, is_cancelled)
        return
    kernel(0, 0, is_cancelled)  # Compiles in this thread, where it can be interrupted.
    chunk_count = min(task_count, 4 * thread_count)
    ranges = itertools.pairwise(task_count * i // chunk_count for i in range(chunk_count + 1))
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            futures = [pool.submit(kernel, *bounds, is_cancelled) for bounds in ranges]
            while wait(futures, POLL_SECONDS).not_done:
                if on_poll is not None:
                    on_poll()
        finally:
            is_cancelled[0] = 1
    for future in futures:
        future.result()

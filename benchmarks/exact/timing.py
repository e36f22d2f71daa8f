"""Timing that also returns the result, so that it can be checked, and that has a timeout."""

import multiprocessing
from collections.abc import Callable
from typing import Any

from benchmarks.record import median_seconds


def time_call(call: Callable[[], Any], budget: float = 0.1) -> tuple[Any, float]:
    """The result of ``call``, and its median time in milliseconds over ``budget`` seconds."""
    results = [None]
    seconds = median_seconds(lambda: results.__setitem__(0, call()), budget)
    return results[0], 1000 * seconds


def run_with_timeout(timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call in a child process, or None after ``timeout`` seconds."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(timeout)
        except multiprocessing.TimeoutError:
            return None


def format_baseline(milliseconds: float | None, timeout: float) -> float | str:
    """A table entry for a time, which is None if the baseline exceeded ``timeout`` seconds."""
    return milliseconds or f"over {timeout * 1000:,.0f}"

"""Recursion schemes for long computations: a balanced reduction, and an explicit stack."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

type Recursion[T] = Generator[Recursion[T], T, T]
"""A recursive function written as a generator: it yields each call and is sent the result."""


def reduce_balanced[T](merge: Callable[[T, T], T], values: Iterable[T]) -> T:
    """Reduce one or more values in order, pairing neighbours so that operands grow slowly."""
    level = list(values)
    while len(level) > 1:
        level = [*map(merge, level[::2], level[1::2], strict=False), *level[len(level) & ~1 :]]
    return level[0]


def run_recursion[T](call: Recursion[T]) -> T:
    """Run a recursion that may exceed Python's recursion limit, and return its result."""
    stack = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    return result

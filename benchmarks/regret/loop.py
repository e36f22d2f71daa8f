"""One run: a method asks, a judge answers, and the regret and the latency are traced."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from benchmarks.regret.tasks import Item, Task, load_task

DUELS = 60
CHECKPOINT_EVERY = 5


class Optimizer(Protocol):
    """What the suite needs of a method.

    One that works in another process also has ``subprocess_seconds``, the CPU time spent there
    so far, and ``subprocess_versions``, the versions of the libraries there.
    """

    def ask(self) -> tuple[Item, Item]: ...
    def tell(self, winner: Item, loser: Item, /) -> object: ...
    def best(self) -> Item: ...


# Called with the keywords `seed` and either `bounds` or `choices`, as DuelOptimizer is.
type Factory = Callable[..., Optimizer]


class MethodFailedError(RuntimeError):
    """A method cannot ask any more, but can still recommend. Its run is recorded as failed."""


@dataclass
class Trace:
    """A run at its checkpoints. The seconds are running totals of ``ask`` and ``tell``."""

    duels: list[int] = field(default_factory=list)
    regret: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    wall_seconds: list[float] = field(default_factory=list)
    status: str = "finished"  # or "capped", or "failed"
    versions: dict[str, str] = field(default_factory=dict)


def compute_mean_latency(traces: Sequence[Trace]) -> dict[str, float]:
    """The time of ``ask`` and ``tell``, averaged over the duels of these runs."""
    answered = max(sum(trace.duels[-1] for trace in traces), 1)
    return {
        "CPU ms": 1000 * sum(trace.cpu_seconds[-1] for trace in traces) / answered,
        "wall ms": 1000 * sum(trace.wall_seconds[-1] for trace in traces) / answered,
    }


class Timer:
    """Adds up the CPU time and the wall time that an optimiser takes."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.cpu = self.wall = 0.0

    def _read_cpu_clock(self) -> float:
        return time.process_time() + getattr(self.optimizer, "subprocess_seconds", 0.0)

    @contextmanager
    def measure(self) -> Iterator[None]:
        cpu, wall = self._read_cpu_clock(), time.perf_counter()
        try:
            yield
        finally:
            self.cpu += self._read_cpu_clock() - cpu
            self.wall += time.perf_counter() - wall


def run(
    factory: Factory,
    problem: str | Task,
    judge: str,
    seed: int,
    *,
    duels: int = DUELS,
    checkpoint_every: int = CHECKPOINT_EVERY,
    cap_seconds: float = math.inf,
) -> Trace:
    """Tell a method the initial duels, then let it ask ``duels`` more.

    The run stops early, as capped, once ``ask`` and ``tell`` have taken ``cap_seconds`` of CPU
    time or ``ask`` raises TimeoutError. The trace always ends with the final recommendation.
    """
    task = load_task(problem) if isinstance(problem, str) else problem
    if judge not in task.judges:
        raise ValueError(f"Expected a judge among {list(task.judges)}, got {judge!r}.")
    prefers_first = task.create_judge(judge, seed)
    optimizer = factory(**task.space, seed=seed)
    timer = Timer(optimizer)
    trace = Trace(versions=getattr(optimizer, "subprocess_versions", {}))

    def order_by_answer(a: Item, b: Item) -> tuple[Item, Item]:
        return (a, b) if prefers_first(a, b) else (b, a)

    def record_checkpoint(answered: int, cpu: float, wall: float) -> None:
        trace.duels.append(answered)
        trace.regret.append(task.regret(optimizer.best()))
        trace.cpu_seconds.append(cpu)
        trace.wall_seconds.append(wall)

    for pair in task.draw_initial_duels(seed):
        optimizer.tell(*order_by_answer(*pair))
    answered = 0
    try:
        while answered < duels:
            if timer.cpu > cap_seconds:
                raise TimeoutError
            elapsed = timer.cpu, timer.wall
            with timer.measure():
                pair = optimizer.ask()
            # After `ask`, so that a lazy fit is charged to the latency and not hidden in `best`.
            if answered % checkpoint_every == 0:
                record_checkpoint(answered, *elapsed)
            outcome = order_by_answer(*pair)
            with timer.measure():
                optimizer.tell(*outcome)
            answered += 1
    except TimeoutError:
        trace.status = "capped"
    except MethodFailedError:
        trace.status = "failed"
    record_checkpoint(answered, timer.cpu, timer.wall)
    return trace

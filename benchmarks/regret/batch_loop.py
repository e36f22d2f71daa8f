"""Many runs of one method in lockstep, with the problem and the judge on the method's device."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from benchmarks.regret.loop import CHECKPOINT_EVERY, DUELS, Trace
from benchmarks.regret.tasks import Task


class BatchOptimizer(Protocol):
    """What the suite needs of a batched method. ``BatchDuelOptimizer`` gives the shapes."""

    def ask(self) -> Tensor: ...
    def tell(self, winners: Tensor, losers: Tensor, /) -> object: ...
    def best(self) -> Tensor: ...


@dataclass(frozen=True)
class BatchFactory:
    """Marks a method that takes ``num_studies``, beside the keywords of a ``Factory``."""

    create: Callable[..., BatchOptimizer]


def run_batch(
    factory: BatchFactory,
    task: Task,
    judge: str,
    seeds: Sequence[int],
    *,
    duels: int = DUELS,
    device: str = "cpu",
    on_duel: Callable[[], object] = lambda: None,
) -> list[Trace]:
    """As ``run``, for one study for each seed. Each trace has its share of the batch's time.

    A seed fixes its study's initial duels. The first one seeds the method and the judge.
    """
    optimizer = factory.create(**task.space, num_studies=len(seeds), seed=seeds[0], device=device)
    answer_duels = task.create_batch_judge(judge, seeds[0])
    initial = torch.stack(
        [torch.stack([_stack(pair) for pair in task.draw_initial_duels(seed)]) for seed in seeds], 1
    )
    for pairs in initial.to(device):
        optimizer.tell(*answer_duels(pairs))
    checkpoints = []
    regrets = []
    seconds = []
    elapsed = torch.zeros(2, dtype=torch.float64)
    for answered in range(duels + 1):
        if answered % CHECKPOINT_EVERY == 0 or answered == duels:
            checkpoints.append(answered)
            regrets.append(task.compute_regret(optimizer.best()).cpu())
            seconds.append(elapsed / len(seeds))
        if answered < duels:
            start = _read_clocks(device)
            optimizer.tell(*answer_duels(optimizer.ask()))
            elapsed = elapsed + _read_clocks(device) - start
            on_duel()
    times = torch.stack(seconds, 1).tolist()
    return [Trace(list(checkpoints), own, *times) for own in torch.stack(regrets, 1).tolist()]


def _stack(pair: Sequence) -> Tensor:
    return torch.stack([torch.as_tensor(item) for item in pair])


def _read_clocks(device: str) -> Tensor:
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
    return torch.tensor([time.process_time(), time.perf_counter()], dtype=torch.float64)

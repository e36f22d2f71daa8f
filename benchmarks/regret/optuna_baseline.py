"""Optuna's preferential sampler, driven through a subprocess with its own libraries."""

import json
import os
import signal
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.regret.loop import MethodFailedError

SERVER = Path(__file__).with_name("optuna_server.py")


@cache
def _start_server(python: Path) -> subprocess.Popen[str]:
    """One server for all the runs of this process. It exits when its input closes."""
    return subprocess.Popen(
        [python, "-I", "-W", "ignore", SERVER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


class OptunaBaseline:
    """Each new point meets the last winner, which is also the recommendation.

    ``device`` is ignored, since the sampler runs on the CPU alone.
    """

    def __init__(self, python: Path, bounds: Tensor, *, seed: int, device: str = "cpu") -> None:
        self.server = _start_server(python)
        self.subprocess_seconds = 0.0
        self.subprocess_versions = self._request("start", bounds=bounds.tolist(), seed=seed)
        self.unsent_duels: list[list[list[float]]] = []

    def ask(self) -> tuple[Tensor, Tensor]:
        duels, self.unsent_duels = self.unsent_duels, []
        return self.winner, torch.tensor(self._request("ask", duels=duels), dtype=torch.float64)

    def tell(self, winner: Tensor, loser: Tensor) -> None:
        self.unsent_duels.append([winner.tolist(), loser.tolist()])
        self.winner = winner

    def best(self) -> Tensor:
        return self.winner

    def _request(self, command: str, **arguments: Any) -> Any:
        print(json.dumps([command, arguments]), file=self.server.stdin, flush=True)
        line = self.server.stdout.readline()
        if not line:
            _start_server.cache_clear()
            if self.server.wait() == -signal.SIGPROF:
                raise TimeoutError("Optuna's sampler did not answer in time.")
            raise RuntimeError(
                f"Optuna's sampler exited with status {self.server.returncode}. "
                f"Check that {self.server.args[0]} has optuna-dashboard, BoTorch and torch 2.15."
            )
        reply = json.loads(line)
        self.subprocess_seconds += reply["seconds"]
        if "error" in reply:
            raise MethodFailedError(reply["error"])
        return reply["value"]

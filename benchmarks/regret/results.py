"""Result files: one per method, with a line of JSON for each run.

A line with the key ``environment`` gives the versions and hardware of the runs that follow it.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.regret.loop import Trace


class Key(NamedTuple):
    method: str
    problem: str
    judge: str
    seed: int


def read_traces(directory: Path) -> dict[Key, Trace]:
    """Every run that is recorded in the directory."""
    traces = {}
    for path in sorted(directory.glob("*.jsonl")):
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            if "environment" not in row:
                key = Key(path.stem, row.pop("problem"), row.pop("judge"), row.pop("seed"))
                traces[key] = Trace(**row)
    return traces


class Writer:
    """Appends runs to the directory's files, each as soon as it is done."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.last_environments: dict[str, dict[str, Any]] = {}

    def append(self, key: Key, trace: Trace, environment: dict[str, Any]) -> None:
        row = key._asdict() | asdict(trace)
        method = row.pop("method")
        environment = environment | {"versions": row.pop("versions") or environment["versions"]}
        for name in ("regret", "cpu_seconds", "wall_seconds"):
            row[name] = [float(f"{value:.3g}") for value in row[name]]
        lines = [row]
        if self.last_environments.get(method) != environment:
            self.last_environments[method] = environment
            lines.insert(0, {"environment": environment})
        with (self.directory / f"{method}.jsonl").open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))

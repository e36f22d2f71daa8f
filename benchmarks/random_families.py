"""Regret, stated confidence and the detection of random judges, on random families of utilities.

``python -m benchmarks.random_families --help`` lists the options. ``--checkout`` measures the
``DuelOptimizer`` of another checkout, such as an earlier release, on the same functions.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks.record import RESULTS, report
from benchmarks.regret.families import FAMILY_GROUPS, RandomUtilities
from benchmarks.regret.model_free import OnePlusOneES, SignDescent

JUDGES = {"exact": (0.0, 0.0), "noisy": (0.3, 0.0), "flipping": (0.3, 0.1), "random": (0.3, 0.5)}
REGRET_FLOOR = 1e-4


class SerialStudies:
    """``DuelOptimizer``s, one after another, behind the interface of a batch."""

    def __init__(self, bounds: Tensor, num_studies: int, *, seed: int, device: str) -> None:
        from hbtorch import DuelOptimizer

        self.studies = [
            DuelOptimizer(bounds, seed=1000 * seed + i, device=device) for i in range(num_studies)
        ]

    def ask(self) -> Tensor:
        return torch.stack([torch.stack(study.ask()) for study in self.studies])

    def tell(self, winners: Tensor, losers: Tensor) -> None:
        for study, winner, loser in zip(self.studies, winners, losers, strict=True):
            study.tell(winner, loser)

    def best(self) -> Tensor:
        return torch.stack([study.best() for study in self.studies])


def create_batch(*args: Any, **kwargs: Any) -> Any:
    from hbtorch import BatchDuelOptimizer

    return BatchDuelOptimizer(*args, **kwargs)


METHODS: dict[str, Callable[..., Any]] = {
    "default": create_batch,
    "serial": SerialStudies,
    "sign_descent": SignDescent,
    "one_plus_one_es": OnePlusOneES,
}


def get_duel_counts(dimension: int) -> tuple[int, int]:
    """The numbers of random initial duels and of asked ones."""
    return (3 * dimension, 60) if dimension < 10 else (0, 60 if dimension == 10 else 150)


def run_studies(
    method: str,
    utilities: RandomUtilities,
    judge: str,
    device: str,
    seed: int,
    counts: tuple[int, int] | None = None,
) -> Any:
    """A batched optimiser after its duels, with one study for each utility."""
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, utilities.dimension)
    optimizer = METHODS[method](bounds, utilities.size, seed=seed, device=device)
    initial_count, asked_count = counts or get_duel_counts(utilities.dimension)
    generator = torch.Generator(device).manual_seed(seed + 1)
    for index in tqdm(range(initial_count + asked_count), method, leave=False, disable=None):
        pairs = torch.empty(
            utilities.size, 2, utilities.dimension, dtype=torch.float64, device=device
        )
        pairs = pairs.uniform_(generator=generator) if index < initial_count else optimizer.ask()
        optimizer.tell(*answer_duels(utilities, pairs, judge, generator))
    return optimizer


def answer_duels(
    utilities: RandomUtilities, pairs: Tensor, judge: str, generator: torch.Generator
) -> tuple[Tensor, ...]:
    """The winners and the losers of ``b x 2 x d`` pairs."""
    (noise, flip), regrets = JUDGES[judge], utilities.compute_regret(pairs)
    regrets = regrets + noise * torch.empty_like(regrets).normal_(generator=generator)
    is_flipped = torch.empty_like(regrets[:, :1]).uniform_(generator=generator) < flip
    is_first = (regrets[:, :1] < regrets[:, 1:]) ^ is_flipped
    return pairs.where(is_first.unsqueeze(2), pairs.flip(1)).unbind(1)


def summarize_regret(utilities: RandomUtilities, optimizer: Any) -> dict[str, float]:
    """Geometric means, and the standard error of the overall one's logarithm."""
    regrets = utilities.compute_regret(optimizer.best().unsqueeze(1))
    logs = regrets.clamp_min(REGRET_FLOOR).log().view(len(utilities.names), -1)
    error = (logs.var(1).mean() / logs.numel()).sqrt()
    by_family = zip(utilities.names, logs.mean(1).exp().tolist(), strict=True)
    return {"regret": float(logs.mean().exp()), "relative error": float(error), **dict(by_family)}


def summarize_confidence(utilities: RandomUtilities, optimizer: Any) -> dict[str, float | None]:
    """How the studies' statements compare with the truth."""
    items, statements = [], []
    for index in range(utilities.size):
        study = optimizer.get_study(index)
        item, confidence = study.best(with_confidence=True)
        items.append(item)
        statements.append(
            (
                confidence.expected_regret,
                study.should_stop(),
                study.get_diagnostics().answers_look_random,
            )
        )
    regrets = utilities.compute_regret(torch.stack(items).unsqueeze(1))[:, 0].cpu()
    stated, is_stopped, is_flagged = torch.tensor(statements, dtype=torch.float64).T
    within = (regrets <= 0.2)[is_stopped > 0].double()
    return {
        "median true / stated regret": float((regrets / stated.clamp_min(REGRET_FLOOR)).median()),
        "share stopped": float(is_stopped.mean()),
        "share of those within 0.2": float(within.mean()) if len(within) else None,
        "share flagged as random": float(is_flagged.mean()),
    }


def main(arguments: Sequence[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["regret", "confidence"])
    parser.add_argument("--group", choices=FAMILY_GROUPS, default="held_out")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default"])
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 4, 6, 10, 20, 50])
    parser.add_argument(
        "--judges", nargs="+", choices=JUDGES, default=["exact", "noisy", "flipping"]
    )
    parser.add_argument("--count", type=int, default=8, help="functions of each family")
    parser.add_argument("--duels", type=int, help="asked duels, with no random ones before them")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--checkout", type=Path, help="import hbtorch from here")
    parser.add_argument("--output", type=Path, help="by default, under benchmarks/results")
    options = parser.parse_args(arguments)
    if options.checkout:
        sys.path.insert(0, str(options.checkout))
    summarize = summarize_regret if options.measure == "regret" else summarize_confidence
    counts, rows = options.duels and (0, options.duels), []
    for dimension in options.dimensions:
        families = FAMILY_GROUPS[options.group]
        utilities = RandomUtilities(
            families, options.count, dimension, options.seed, options.device
        )
        for judge in options.judges:
            for method in options.methods:
                optimizer = run_studies(
                    method, utilities, judge, options.device, options.seed, counts
                )
                label = {
                    "parameters": dimension,
                    "judge": judge,
                    "method": method,
                    "studies": utilities.size,
                }
                rows.append(label | summarize(utilities, optimizer))
    path = options.output or RESULTS / f"families_{options.measure}.json"
    report(path, rows, group=options.group, seed=options.seed, duels=options.duels)
    return rows


if __name__ == "__main__":
    main()

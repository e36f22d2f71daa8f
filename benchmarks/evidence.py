"""What each kind of evidence gains a study: ``python -m benchmarks.evidence [part ...]``.

Each run has its own random utility, in standard deviations over the unit cube.
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from benchmarks.models import Rows, run_parts
from benchmarks.regret.families import HELD_OUT_FAMILIES, TUNING_FAMILIES, RandomUtilities
from hbtorch import DuelOptimizer

type Regret = Callable[[Tensor], Tensor]  # From ``... x d`` points to ``...``.

FAMILIES = TUNING_FAMILIES | HELD_OUT_FAMILIES
SEEDS = range(2 * len(FAMILIES))
ORDER_BIAS_SEEDS = range(12 * len(FAMILIES))  # A few runs in a wrong basin dominate its means.
DIMENSION, NOISE_STD = 4, 0.2
CUBE = [[0.0] * DIMENSION, [1.0] * DIMENSION]


@cache
def create_regret(seed: int) -> Regret:
    name = list(FAMILIES)[seed % len(FAMILIES)]
    utilities = RandomUtilities({name: FAMILIES[name]}, 1, DIMENSION, seed)
    return lambda x: utilities.compute_regret(x.view(1, -1, DIMENSION)).view(x.shape[:-1])


def create_pool(seed: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Random items, and each one's regret against the best of them."""
    choices = np.random.default_rng([seed, 1]).random((size, DIMENSION))
    regrets = create_regret(seed)(torch.from_numpy(choices)).numpy()
    return choices, regrets - regrets.min()


def find_optimum(regret: Regret, rng: np.random.Generator) -> Tensor:
    best = torch.full((DIMENSION,), 0.5, dtype=torch.float64)
    for radius in np.geomspace(0.5, 1e-3, 20):
        steps = torch.from_numpy(rng.uniform(-radius, radius, (4096, DIMENSION)))
        points = torch.cat([best[None], (best + steps).clamp(0, 1)])
        best = points[regret(points).argmin()]
    return best


def tell_winner(
    study: DuelOptimizer, pair: Any, regrets: Any, rng: np.random.Generator, **options: Any
) -> None:
    """Answer a duel as a judge who sees each of the two ``regrets`` through ``noise_std``."""
    seen = np.asarray(regrets) + options.pop("noise_std", NOISE_STD) * rng.standard_normal(2)
    study.tell(*(pair if seen[0] < seen[1] else pair[::-1]), **options)


def correlate_ranking(study: DuelOptimizer, regrets: np.ndarray) -> float:
    order = [row["item"] for row in study.get_ranking()]
    return float(spearmanr(regrets[order], np.arange(len(order))).statistic)


def measure_judges(seeds: Iterable[int] = SEEDS) -> Rows:
    """30 random duels for each judge on a pool of 100. The judges' answers alternate."""
    noise_stds = {"expert": 0.1, "noisy": 1.0, "random": 1e6}
    settings = {
        "the expert alone": (["expert"], False),
        "all three, unnamed": (noise_stds, False),
        "all three, with judge=": (noise_stds, True),
    }
    for setting, (names, is_named) in settings.items():
        correlations = []
        for seed in seeds:
            choices, regrets = create_pool(seed, 100)
            study = DuelOptimizer(choices=choices, seed=seed)
            for index, (number, name) in itertools.product(range(30), enumerate(names)):
                rng = np.random.default_rng([seed, index, number])
                pair = rng.choice(100, 2, replace=False)
                judge = name if is_named else None
                tell_winner(
                    study, pair, regrets[pair], rng, noise_std=noise_stds[name], judge=judge
                )
            correlations.append(correlate_ranking(study, regrets))
        yield {"answers": setting, "mean Spearman": float(np.mean(correlations))}


def measure_order_bias(seeds: Iterable[int] = ORDER_BIAS_SEEDS) -> Rows:
    """60 duels on a pool of 500, where the item shown first gains ``bias``."""
    for bias in (0.0, 1.0):
        results = []
        for seed in seeds:
            choices, regrets = create_pool(seed, 500)
            rng = np.random.default_rng(seed)
            study = DuelOptimizer(choices=choices, seed=seed)
            for _ in range(60):
                pair = study.ask()
                tell_winner(study, pair, regrets[list(pair)] - [bias, 0], rng)
            results.append((regrets[study.best()], study.get_diagnostics().order_bias))
        regret, fitted = np.mean(results, 0).tolist()
        error = float(np.std(results, 0)[0]) / len(results) ** 0.5
        yield {"bias": bias, "mean regret": regret, "its error": error, "mean fitted bias": fitted}


def run_failing_trials(seed: int, distance: float, method: str) -> tuple[bool, float, float]:
    """Trials fail beyond a plane at ``distance`` from the optimum, on its side off the centre."""
    regret, rng = create_regret(seed), np.random.default_rng(seed)
    optimum = find_optimum(regret, rng)
    normal = torch.from_numpy(rng.standard_normal(DIMENSION))
    normal = normal / normal.norm() * ((optimum - 0.5) @ normal).sign()
    study, failure_count = DuelOptimizer(CUBE, seed=seed), 0

    def is_valid(item: Tensor) -> bool:
        return bool((item - optimum) @ normal < distance)

    for _ in range(50):
        pair = study.ask()
        failed = [item for item in pair if not is_valid(item)]
        failure_count += len(failed)
        if not failed:
            tell_winner(study, pair, regret(torch.stack(pair)), rng)
        elif method == "skip":
            study.skip(*pair)
        else:
            for item in failed:
                study.tell_invalid(item)
    return is_valid(best := study.best()), failure_count / 100, float(regret(best))


def measure_failures(
    seeds: Iterable[int] = SEEDS, methods: Iterable[str] = ("skip", "tell_invalid")
) -> Rows:
    """50 asks. The optimum is 0.03 inside the valid region or, as often, 0.1 outside it."""
    for method in methods:
        runs = (run_failing_trials(seed, 0.03 if seed % 4 < 2 else -0.1, method) for seed in seeds)
        valid, failed, regrets = zip(*runs, strict=True)
        yield {
            "method": method,
            "% valid recommendations": 100 * float(np.mean(valid)),
            "% items that fail": 100 * float(np.mean(failed)),
            "median regret": float(np.median(regrets)),
        }


def trace_regret(seed: int, kind: str, counts: tuple[int, ...]) -> list[float]:
    """The recommendation's regret after each of ``counts`` duels, less that of a good initial."""
    regret, rng = create_regret(seed), np.random.default_rng(seed)
    initial, baseline = torch.from_numpy(rng.random(DIMENSION)), 0.0
    if kind == "good":
        optimum = find_optimum(regret, rng)
        line = optimum.lerp(initial, torch.linspace(0, 1, 1000).double()[:, None])
        initial = line[max(int((regret(line) <= 0.05).cumprod(0).sum()) - 1, 0)]
        baseline = float(regret(initial))
    study = DuelOptimizer(CUBE, seed=seed, initial=None if kind == "none" else initial)
    trace = []
    for count in range(1, max(counts) + 1):
        pair = study.ask()
        tell_winner(study, pair, regret(torch.stack(pair)), rng)
        if count in counts:
            trace.append(float(regret(study.best())) - baseline)
    return trace


def measure_initial(
    seeds: Iterable[int] = SEEDS, kinds: Iterable[str] = ("good", "random", "none")
) -> Rows:
    """A good initial item is within 0.05 of the optimum, and a random one is uniform."""
    counts = (1, 5, 10, 15, 20, 30, 40)
    for kind in kinds:
        regrets = np.array([trace_regret(seed, kind, counts) for seed in seeds])
        if kind == "good":
            name, values = "% of runs within 0.1 of it", 100 * (regrets <= 0.1).mean(0)
        else:
            name, values = "median regret", np.median(regrets, 0)
        columns = {f"{count} duels": float(x) for count, x in zip(counts, values, strict=True)}
        yield {"initial": kind, "measure": name, **columns}


def distort_columns(scores: np.ndarray, regrets: np.ndarray, kind: str) -> np.ndarray:
    """Columns that tell the same about the items as the Gaussian ``scores``, or nearly so."""
    rows = np.exp(1.5 * scores) if kind == "heavy tails" else scores.copy()
    order = regrets.argsort()
    if kind == "an outlier":
        rows[order[-1]] = 100
    elif kind == "duplicate rows":  # Some worse items look exactly like the best ones.
        rows[order[5:25:2]] = rows[order[[0, 1, 2, 3, 4, 6, 8, 10, 12, 14]]]
    return rows


def measure_pools(seeds: Iterable[int] = range(15)) -> Rows:
    """40 duels under an exact judge, on a pool of 200 with two columns."""
    for kind in ("clean", "heavy tails", "an outlier", "duplicate rows"):
        ranks = []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            scores = rng.standard_normal((200, 2))
            regrets = np.linalg.norm(scores - rng.uniform(-1, 1, 2), axis=1)
            study = DuelOptimizer(choices=distort_columns(scores, regrets, kind), seed=seed)
            for _ in range(40):
                study.tell(*sorted(study.ask(), key=regrets.__getitem__))
            ranks.append((regrets <= regrets[study.best()]).sum())
        yield {
            "columns": kind,
            "median rank": float(np.median(ranks)),
            "mean rank": float(np.mean(ranks)),
        }


PARTS = {
    "judges": measure_judges,
    "order_bias": measure_order_bias,
    "failures": measure_failures,
    "initial": measure_initial,
    "pools": measure_pools,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    run_parts("evidence", PARTS, parser.parse_args().parts)

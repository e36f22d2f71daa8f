"""The optimiser's latency in harder settings, on one core: ``python -m benchmarks.studies``."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import spearmanr

from benchmarks.models import Rows, run_parts
from hbtorch import Categorical, DuelOptimizer, Float, Integer, LinearConstraint
from hbtorch.problems import PROBLEMS, Judge

CUBE = torch.tensor([[0.0] * 10, [1.0] * 10], dtype=torch.float64)
MIXED = {
    **{f"float{i}": Float(0, 10) for i in range(3)},
    **{f"log{i}": Float(1e-4, 1, log=True) for i in range(2)},
    **{f"integer{i}": Integer(0, 255) for i in range(3)},
    **{f"category{i}": Categorical(list("abcde")) for i in range(2)},
}


def time_call[Result](call: Callable[[], Result], seconds: list[float]) -> Result:
    """Return the result of ``call``, and append its duration to ``seconds``."""
    start, result = time.perf_counter(), call()
    seconds.append(time.perf_counter() - start)
    return result


def measure_mean_latency(optimizer: DuelOptimizer) -> float:
    """In milliseconds over 60 duels, for a judge who likes one point of the feature space."""
    ideal = np.random.default_rng(0).random(len(optimizer.space.encoding.source))

    def compute_utility(item: Any) -> float:
        features = optimizer.space.features(np.array([optimizer.space.key(item)]))
        return -float(np.linalg.norm(features - ideal))

    judge, seconds = Judge(compute_utility, noise=0.03, seed=0), []
    for _ in range(60):
        a, b = time_call(optimizer.ask, seconds)
        optimizer.tell(*((a, b) if judge.prefers_first(a, b) else (b, a)))
    return 1000 * statistics.mean(seconds)


def measure_spaces() -> Rows:
    budget = LinearConstraint({f"float{i}": 1 for i in range(3)}, upper=10)
    spaces = {
        "plain box": {"bounds": CUBE},
        "mixed": {"bounds": MIXED},
        "mixed, with a constraint": {"bounds": MIXED, "constraints": [budget]},
        "pool of 100,000": {"choices": torch.rand(100_000, 10)},
    }
    measure_mean_latency(DuelOptimizer(CUBE))
    latencies = {
        name: statistics.mean(
            measure_mean_latency(DuelOptimizer(**space, seed=seed)) for seed in range(3)
        )
        for name, space in spaces.items()
    }
    for name, latency in latencies.items():
        yield {
            "space of 10 parameters": name,
            "ms an ask": latency,
            "/ plain box": latency / latencies["plain box"],
        }


def answer_duel(optimizer: DuelOptimizer, a: Any, b: Any, rng: np.random.Generator) -> None:
    """Judge on Hartmann-6. A tenth of the answers are flipped, and close duels tie."""
    gap = -float(np.diff(PROBLEMS["hartmann6"]().utility(np.stack([a, b])))[0])
    if abs(gap := gap + 0.1 * rng.standard_normal()) < 0.03:
        optimizer.tell_tie(a, b)
    else:
        optimizer.tell(*((a, b) if (gap > 0) != (rng.random() < 0.1) else (b, a)))


def measure_long_study(counts: Iterable[int] = (100, 300, 1000)) -> Rows:
    """One study. Each row covers the last tenth of the duels so far."""
    optimizer = DuelOptimizer(CUBE[:, :6], seed=0)
    rng = np.random.default_rng(0)
    seconds = []
    for count in counts:
        while len(seconds) < count:
            answer_duel(optimizer, *time_call(optimizer.ask, seconds), rng)
        yield {
            "duels": count,
            "median ms": 1000 * statistics.median(seconds[-count // 10 :]),
            "longest ms": 1000 * max(seconds[-count // 10 :]),
            "regret": float(PROBLEMS["hartmann6"]().regret(optimizer.best())),
        }


def measure_loading() -> Rows:
    """``load`` and the first ask, after duels on distinct points. An ask leaves a fit cache."""
    optimizer, rng = DuelOptimizer(CUBE[:, :6], seed=0), np.random.default_rng(0)
    measure_mean_latency(DuelOptimizer(CUBE))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "study.json")
        for count, has_cache in ((2000, False), (2000, True), (3500, False)):
            for pair in rng.random((count - len(optimizer.history), 2, 6)):
                answer_duel(optimizer, *pair, rng)
            if has_cache:
                answer_duel(optimizer, *optimizer.ask(), rng)
            optimizer.save(path)
            seconds: list[float] = []
            time_call(time_call(lambda: DuelOptimizer.load(path), seconds).ask, seconds)
            yield {
                "duels": count,
                "fit cache": has_cache,
                "load s": seconds[0],
                "ask s": seconds[1],
            }


def fit_bradley_terry(differences: np.ndarray) -> np.ndarray:
    """Logistic regression with N(0, 1) weights, on the winners' features less the losers'."""

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = differences @ weights
        loss = weights @ weights / 2 - log_expit(margins).sum()
        return loss, weights - expit(-margins) @ differences

    return minimize(evaluate, np.zeros(differences.shape[1]), jac=True, method="L-BFGS-B").x


def run_ranking(dimension: int, noise: float, seed: int, seconds: list[float]) -> list[float]:
    """The Spearman correlations of the study and of Bradley-Terry, for a linear utility."""
    rng = np.random.default_rng(seed)
    embeddings = rng.standard_normal((5000, dimension))
    utilities = embeddings @ rng.standard_normal(dimension)
    judge = Judge((utilities / utilities.std()).__getitem__, noise, seed=seed)

    def order_pair(pair: Any) -> Any:
        return pair if judge.prefers_first(*pair) else pair[::-1]

    optimizer = DuelOptimizer(choices=embeddings, goal="ranking", seed=seed)
    for _ in range(6):
        for pair in time_call(lambda: optimizer.ask_batch(32), seconds):
            optimizer.tell(*order_pair(pair))
    means = {row["item"]: row["mean"] for row in optimizer.get_ranking()}
    winners, losers = np.array([order_pair(rng.choice(5000, 2, False)) for _ in range(192)]).T
    weights = fit_bradley_terry(embeddings[winners] - embeddings[losers])
    scores = [means[item] for item in range(5000)], embeddings @ weights
    return [float(spearmanr(utilities, score).statistic) for score in scores]


def measure_ranking(seeds: Iterable[int] = range(10)) -> Rows:
    """5,000 embeddings and 6 batches of 32 duels, beside Bradley-Terry on 192 random duels."""
    measure_mean_latency(DuelOptimizer(CUBE))
    for dimension, noise in itertools.product((50, 512), (0.1, 0.3)):
        seconds: list[float] = []
        ours, baseline = np.mean([run_ranking(dimension, noise, s, seconds) for s in seeds], 0)
        yield {
            "dimensions": dimension,
            "noise": noise,
            "Spearman": float(ours),
            "Bradley-Terry": float(baseline),
            "median ms a batch": 1000 * statistics.median(seconds),
            "longest ms": 1000 * max(seconds),
        }


PARTS = {
    "spaces": measure_spaces,
    "long": measure_long_study,
    "loading": measure_loading,
    "ranking": measure_ranking,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    run_parts("studies", PARTS, parser.parse_args().parts)

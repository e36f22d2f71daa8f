"""Log loss on people's held-out answers: ``python -m benchmarks.held_out DIRECTORY [part ...]``.

Each ``NAME_duels.json`` in the directory has ``datapoints`` and (winner, loser) ``comparisons``. It
may have ``bounds``, ``judges``, and ``questions``, which groups the duels of one answer.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from botorch import fit_gpytorch_mll
from botorch.models import PairwiseGP
from joblib import Memory
from torch import Tensor

from benchmarks.accuracy import compute_log_loss, predict_choices, summarize_losses
from benchmarks.models import Rows, create_fitted_model, run_parts
from hbtorch import DuelMarginalLogLikelihood, SkewGP

DUEL_COUNTS = (20, 50, 100, 400)
MIN_TEST_COUNT, MAX_TEST_COUNT = 50, 600
JUDGES_FIT_ITERATIONS = 10  # Each takes seconds, with over 2,000 duels on 3,000 points.
MAX_BASELINE_POINTS = 300  # With more, one fit of PairwiseGP takes a minute, so splits are fewer.


class Answers(NamedTuple):
    """``n x d`` points in the unit cube, ``m x 2`` duels, and each duel's question and judge."""

    points: Tensor
    duels: Tensor
    questions: np.ndarray
    judges: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Answers":
        data = json.loads(path.read_text(encoding="utf-8"))
        points = torch.tensor(data["datapoints"]).double()
        duels = torch.tensor(data["comparisons"])
        lower, upper = (
            points.new_tensor(data["bounds"]) if "bounds" in data else points.aminmax(dim=0)
        )
        questions = data.get("questions", range(len(duels)))
        judges = data.get("judges", ())
        return cls((points - lower) / (upper - lower), duels, np.array(questions), np.array(judges))

    def split(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """``count x 2 x d`` training pairs, and test pairs from other questions."""
        ranks = np.random.default_rng(seed).permutation(self.questions.max() + 1)[self.questions]
        order = ranks.argsort(kind="stable")
        test = order[ranks[order] > ranks[order[count - 1]]][:MAX_TEST_COUNT]
        return self.points[self.duels[order[:count]]], self.points[self.duels[test]]


def index_pairs(pairs: Tensor) -> tuple[Tensor, Tensor]:
    """``m x 2 x d`` pairs as distinct datapoints and comparisons."""
    points, indices = pairs.flatten(0, 1).unique(dim=0, return_inverse=True)
    return points, indices.view(-1, 2)


def predict_with_model(model_class: type, train: Tensor, test: Tensor, **options: int) -> Tensor:
    """The probability that the first of each test pair wins."""
    return predict_choices(create_fitted_model(model_class, *index_pairs(train), **options), test)


def predict_logistic(train: Tensor, test: Tensor) -> Tensor:
    """The same by logistic regression, with N(0, 1) weights on RMS-scaled differences."""
    scale = train.diff(dim=1)[:, 0].square().mean(0).sqrt()
    train, test = (
        -pairs.diff(dim=1)[:, 0] / scale.where(scale > 0, 1.0) for pairs in (train, test)
    )
    weights = torch.zeros_like(scale)
    for _ in range(30):
        errors = (-train @ weights).sigmoid()
        hessian = (train.T * errors * (1 - errors)) @ train + torch.eye(len(weights))
        weights = weights + torch.linalg.solve(hessian, errors @ train - weights)
    return (test @ weights).sigmoid()


def compute_pairwise_gp_loss(path: Path, count: int, seed: int) -> float:
    torch.manual_seed(seed)
    return compute_log_loss(predict_with_model(PairwiseGP, *Answers.read(path).split(count, seed)))


def measure_duels(directory: Path, seeds: range, compute_baseline_loss: Callable) -> Rows:
    """Every data set as one judge's, from several numbers of duels. No method gets the ties."""
    for path in sorted(directory.glob("*_duels.json")):
        answers = Answers.read(path)
        for count in (
            count for count in DUEL_COUNTS if count + MIN_TEST_COUNT <= len(answers.duels)
        ):
            is_slow = min(2 * count, len(answers.points)) > MAX_BASELINE_POINTS
            used = seeds[: max(len(seeds) // 4, 2)] if is_slow else seeds
            splits = [answers.split(count, seed) for seed in used]
            losses = {
                "SkewGP": [
                    compute_log_loss(predict_with_model(SkewGP, *split, num_samples=512))
                    for split in splits
                ],
                "PairwiseGP": [compute_baseline_loss(path, count, seed) for seed in used],
                "logistic": [compute_log_loss(predict_logistic(*split)) for split in splits],
            }
            name = path.name.removesuffix("_duels.json")
            yield {"data": name, "duels": count, "splits": len(used), **summarize_losses(losses)}


def measure_judges(directory: Path, seeds: range) -> Rows:
    """All the people of ``train_duels.json`` in one model. A quarter of answers is held out."""
    answers = Answers.read(directory / "train_duels.json")
    pairs, judges = answers.points[answers.duels], answers.judges
    people = [np.flatnonzero(judges == judge) for judge in np.unique(judges)]
    for seed in seeds:
        rng = np.random.default_rng(seed)
        parts = [np.split(rng.permutation(rows), [len(rows) - len(rows) // 4]) for rows in people]
        train, test = map(np.concatenate, zip(*parts, strict=True))
        start = time.process_time()
        model = SkewGP(answers.points, answers.duels[train], judges=judges[train], num_samples=128)
        mll = DuelMarginalLogLikelihood(model.likelihood, model)
        fit_gpytorch_mll(mll, optimizer_kwargs={"options": {"maxiter": JUDGES_FIT_ITERATIONS}})
        ours = [
            model.duel_probability(*pairs[rows].unbind(1), judge=judges[own[0]])
            for own, rows in parts
        ]
        seconds = time.process_time() - start
        personal = [predict_logistic(pairs[own], pairs[rows]) for own, rows in parts]
        yield {
            "split": seed,
            "SkewGP": compute_log_loss(torch.cat(ours)),
            "pooled logistic": compute_log_loss(predict_logistic(pairs[train], pairs[test])),
            "per-person logistic": compute_log_loss(torch.cat(personal)),
            "SkewGP CPU seconds": seconds,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", choices=["duels", "judges"])
    parser.add_argument("--splits", type=int, default=16, help="the judges part takes an eighth")
    parser.add_argument("--cache", help="a directory that keeps PairwiseGP's losses between runs")
    options = parser.parse_args()
    baseline = Memory(options.cache, verbose=0).cache(compute_pairwise_gp_loss)
    parts = {
        "duels": partial(measure_duels, options.directory, range(options.splits), baseline),
        "judges": partial(measure_judges, options.directory, range(max(options.splits // 8, 1))),
    }
    run_parts("held_out", parts, options.parts)

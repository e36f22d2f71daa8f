"""Posteriors against volumes and moments that Normaliz 3.11 computed."""

import json
from pathlib import Path

import pytest
from sympy import Rational

from exact_polytope import Polytope, PreferencePosterior


def load_cases(name):
    return json.loads((Path(__file__).parent / "data" / name).read_text())


CASES = load_cases("polytope_oracle.json")


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


def build_posterior(case):
    settings = case["dimension"], case["bound"], case["epsilon"], case.get("flip", 0)
    posterior = PreferencePosterior(*settings)
    for duel in case["duels"]:
        posterior = posterior.update(**duel)
    return posterior


def build_polytope(case):
    size, epsilon = case["dimension"], Rational(case["epsilon"])
    A = [[sign * (i == j) for j in range(size)] for i in range(size) for sign in (1, -1)]
    b = [case["bound"]] * len(A)
    for duel in case["duels"]:
        difference = [Rational(x) - Rational(y) for x, y in zip(duel["a"], duel["b"], strict=True)]
        for sign in {"a": [-1], "b": [1], "tie": [1, -1]}[duel["answer"]]:
            A.append([sign * value for value in difference])
            # A win needs a positive margin, which identical items cannot have.
            b.append(epsilon if duel["answer"] == "tie" else -epsilon if any(difference) else -1)
    return Polytope(A, b)


@parametrize_cases([case for case in CASES if case["mean"]])
def test_posterior(case):
    posterior, query = build_posterior(case), case["query"]
    assert posterior.evidence() * 2 ** case["dimension"] == Rational(case["volume"])
    assert posterior.mean() == tuple(map(Rational, case["mean"]))
    expected = tuple(Rational(query[key]) for key in ("p_a", "p_b", "p_tie"))
    assert posterior.probability(query["a"], query["b"]) == expected


@parametrize_cases(CASES)
def test_polytope(case):
    polytope = build_polytope(case)
    assert polytope.volume() == Rational(case["volume"])
    if case["mean"]:
        assert polytope.centroid() == tuple(map(Rational, case["mean"]))


@parametrize_cases([case for case in CASES if not case["mean"]])
def test_impossible_answers_raise(case):
    with pytest.raises(ValueError, match=r"contradict|probability zero"):
        build_posterior(case)


@parametrize_cases(load_cases("polytope_oracle_noisy.json"))
def test_noisy_judge(case):
    posterior = build_posterior(case)
    assert posterior.evidence() == Rational(case["evidence"])
    assert posterior.mean() == tuple(map(Rational, case["mean"]))
    assert posterior.num_cells == case["cells"]

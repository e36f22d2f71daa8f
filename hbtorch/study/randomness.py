"""Tells a judge who answers at random from one who does not.

Good duels are near even odds by design, so their answers cannot tell the two apart. Until the
answers have done so, an easy duel is therefore asked now and then: a catch trial.
"""

from __future__ import annotations

import math
from dataclasses import replace

from torch import Tensor

from hbtorch.gp import judges
from hbtorch.gp.evidence import Approximation, Evidence
from hbtorch.gp.hyperparameters import get_hyperprior
from hbtorch.study import tracking

FIRST_CATCH_TRIAL, CATCH_TRIAL_INTERVAL = 20, 5  # In answers.
MIN_CHECKED_COMPARISONS = 20
# Log Bayes factors against a random judge: one that ends the catch trials, one that no attentive
# judge is needed for, and one below which the answers look random.
SUFFICIENT_EVIDENCE, DECISIVE_EVIDENCE, RANDOM_EVIDENCE = 3.2, 6.0, -2.0
MAX_ATTENTIVE_NOISE, MAX_ATTENTIVE_FLIP = 0.6, 0.05


def find_catch_trials(approximation: Approximation, answer_count: Tensor) -> Tensor | None:
    """``b x 1``, the studies whose next duel should be an easy one. None means none."""
    is_due = (answer_count >= FIRST_CATCH_TRIAL) & (answer_count % CATCH_TRIAL_INTERVAL == 0)
    if is_due.is_cpu and not is_due.any():
        return None
    return is_due & (compute_log_bayes_factor(approximation) < SUFFICIENT_EVIDENCE).unsqueeze(1)


def do_answers_look_random(evidence: Evidence, approximation: Approximation) -> bool:
    """Whether a random judge explains one study's answers better than an attentive one.

    Answers that merely say little, as a few do in many dimensions, do not look random.
    """
    if evidence.observations.comparison_count < MIN_CHECKED_COMPARISONS:
        return False
    if compute_log_bayes_factor(approximation) > DECISIVE_EVIDENCE:
        return False
    return bool(compare_attentive_judge(evidence, approximation) < RANDOM_EVIDENCE)


def compare_attentive_judge(evidence: Evidence, approximation: Approximation) -> Tensor:
    """``b``, the log Bayes factor of a judge with bounded noise and flips against a random one."""
    limits = {
        judges.NOISE.name: math.log(MAX_ATTENTIVE_NOISE),
        judges.FLIP.name: math.log(MAX_ATTENTIVE_FLIP / (0.5 - MAX_ATTENTIVE_FLIP)),
    }
    bounded = (
        h._replace(upper=limits.get(h.name, h.upper)) for h in evidence.hyperprior.hyperparameters
    )
    hyperprior = get_hyperprior(tuple(bounded), approximation.vector.device)
    start = hyperprior.clamp(approximation.vector)
    result = tracking.refit(replace(evidence, hyperprior=hyperprior), start, approximation.ep.sites)
    return compute_log_bayes_factor(result) + hyperprior.compute_log_prob(result.vector)


def compute_log_bayes_factor(approximation: Approximation) -> Tensor:
    """``b``, the log evidence of the comparisons over that of a judge who ignores the items.

    Such a judge may still tie, be emphatic or favour one side, each at a constant rate.
    """
    ep, observations = approximation.ep, approximation.margin_prior.observations
    count = observations.comparison_count

    def add_up(column: Tensor | None) -> Tensor:
        return (
            ep.alpha.new_zeros(len(ep.alpha))
            if column is None
            else column[:, :count].double().sum(1)
        )

    # The evidence of measurements is a density. With any, leave-one-out probabilities stand in.
    evidence = ep.log_normalizer if observations.values is None else add_up(ep.tilted.log_mass)
    total = count - add_up(observations.is_padding)
    tie_count = add_up(observations.is_tie)
    baseline = (tie_count - total) * math.log(2)
    if observations.answer_offsets is not None:  # An answer's k-th row holds with 1 / (k + 1).
        baseline = baseline - add_up((observations.answer_offsets / 2 + 1).log())
    if observations.is_tie is not None:
        baseline = baseline + _compute_rate_evidence(tie_count, total)
    if observations.is_strong is not None:
        baseline = baseline + _compute_rate_evidence(
            add_up(observations.is_strong), total - tie_count
        )
    if (signs := observations.order_signs) is not None:
        known = add_up(signs.abs())
        gain = _compute_rate_evidence(add_up(signs > 0), known) + known * math.log(2)
        baseline = baseline + gain.clamp_min(0)
    return evidence - baseline


def _compute_rate_evidence(count: Tensor, total: Tensor) -> Tensor:
    """The log probability of one sequence with ``count`` events, under a uniform rate."""
    return (count + 1).lgamma() + (total - count + 1).lgamma() - (total + 2).lgamma()

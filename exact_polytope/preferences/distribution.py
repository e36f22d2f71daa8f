"""The posterior over all the weights, as a product of independent blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import log, prod
from operator import mul, sub
from typing import Literal

import numpy as np
from gmpy2 import mpq

from exact_polytope.preferences.blocks import Block
from exact_polytope.preferences.prior import Group, Prior, merge_groups, unite_groups
from exact_polytope.rationals import Rational, Row, negate_row, scale_to_integers

type Answer = Literal["a", "b", "tie"]
type Vector = tuple[Rational, ...]

ANSWERS: tuple[Answer, ...] = ("a", "b", "tie")


@dataclass(eq=False)
class WeightDistribution:
    """An immutable posterior. Its items are feature vectors, and its results gmpy2 rationals.

    Attributes:
        prior: the prior.
        epsilon: the largest margin that is a tie.
        flip: the likelihood of a wrong answer.
        groups: for each weight, the weights that the prior and the answers link to it.
        answers: for each answer that depends on the weights, one of those weights, and the
            half-spaces in which the answer is correct.
        constant_likelihood: the product of the likelihoods of the other answers.
    """

    prior: Prior
    epsilon: Rational
    flip: Rational
    groups: Sequence[Group]
    answers: tuple[tuple[int, Sequence[Row]], ...] = ()
    constant_likelihood: Rational = 1
    _block_cache: dict[Group, Block] = field(default_factory=dict)

    def get_block(self, indices: Iterable[int]) -> Block:
        """The smallest block that contains the weights ``indices``, built on first use."""
        group = unite_groups(self.groups, indices)
        if (block := self._block_cache.get(group)) is None:
            chart, cells = self.prior.build_region(group)
            block = Block(group, chart, cells, self.flip, np.zeros(1, dtype=np.int64))
            for index, rows in self.answers:
                if index in group:
                    block = block.condition(rows)
            self._block_cache[group] = block
        return block

    def get_linked_block(self, difference: Iterable[Rational]) -> Block:
        """The smallest block on which ``w · difference`` depends."""
        return self.get_block([index for index, value in enumerate(difference) if value])

    @cached_property
    def blocks(self) -> list[Block]:
        return [self.get_block(group[:1]) for group in dict.fromkeys(self.groups)]

    def condition(self, a: Vector, b: Vector, answer: Answer) -> WeightDistribution:
        """Condition on an answer. It raises ``ValueError`` if that has probability zero."""
        difference = tuple(map(sub, a, b, strict=True))
        block = self.get_linked_block(difference)
        margin = _get_constant_margin(block, difference)
        if answer == "tie" and not self.epsilon and margin != 0:
            raise ValueError("a tie between different items has probability zero at epsilon=0")
        groups, answers, cache = self.groups, self.answers, self._block_cache
        likelihood = self.constant_likelihood
        if margin is None:
            rows = self.build_rows(difference, answer)
            block = block.condition(rows)
            if len(block.group) > len(groups[block.group[0]]):
                groups = merge_groups(groups, block.group)
            answers = (*answers, (block.group[0], rows))
            is_unaffected = set(block.group).isdisjoint
            cache = {group: other for group, other in cache.items() if is_unaffected(group)}
            cache[block.group] = block
        else:
            likelihood *= 1 - self.flip if answer == self._get_answer(margin) else self.flip
        if not likelihood and not margin:
            raise ValueError(
                "a and b have identical utilities, so at flip=0 any answer but a tie is a "
                "contradiction"
            )
        if not likelihood or not len(block.cells):
            raise ValueError(
                f"the answer {answer!r} contradicts the prior or the earlier answers: no weights "
                f"satisfy them all. Set flip > 0 to allow wrong answers."
            )
        return WeightDistribution(
            self.prior, self.epsilon, self.flip, groups, answers, likelihood, cache
        )

    def build_rows(self, difference: Vector, answer: Answer) -> list[Row]:
        """The half-spaces in which ``answer`` is correct, for the features of a minus b."""
        if answer == "tie":
            return [negate_row(*self.build_rows(difference, side)) for side in ANSWERS[:2]]
        normal = difference if answer == "a" else negate_row(difference)
        return [scale_to_integers((*normal, -self.epsilon))]

    def compute_evidence(self) -> Rational:
        blocks = [self.get_block(group[:1]) for group in {self.groups[i] for i, _ in self.answers}]
        ratios = [block.mass / self.prior.compute_volume(block.group) for block in blocks]
        scale = self.flip.denominator ** len(self.answers)
        return prod(ratios, start=mpq(self.constant_likelihood) / scale)

    @cached_property
    def mean(self) -> list[Rational]:
        pairs = [pair for b in self.blocks for pair in zip(b.group, b.mean, strict=True)]
        return [value for _, value in sorted(pairs)]

    @cached_property
    def covariance(self) -> list[list[Rational]]:
        matrix = [[0] * len(self.groups) for _ in self.groups]
        for block in self.blocks:
            for (i, j), value in block.covariance.items():
                matrix[i][j] = matrix[j][i] = value
        return matrix

    def predict_answers(self, a: Vector, b: Vector) -> list[Rational]:
        """The probabilities of ``ANSWERS``."""
        difference = tuple(map(sub, a, b, strict=True))
        block = self.get_linked_block(difference)
        if (margin := _get_constant_margin(block, difference)) is None:
            p_a = block.compute_probability(*self.build_rows(difference, "a"))
            p_b = 1 - p_a
            if self.epsilon:
                p_b = block.compute_probability(*self.build_rows(difference, "b"))
            noiseless = [p_a, p_b, 1 - p_a - p_b]
        else:
            noiseless = [int(answer == self._get_answer(margin)) for answer in ANSWERS]
        likelihoods = [self.flip + (1 - 2 * self.flip) * value for value in noiseless]
        if margin != 0 and not self.epsilon:
            return [*likelihoods[:2], mpq(0)]
        return [likelihood / (1 + self.flip) for likelihood in likelihoods]

    def find_best(self, items: Sequence[Vector]) -> int:
        """The index of the first item of highest expected utility."""
        # Integer multiples avoid a gcd of long numbers in each sum.
        mean = scale_to_integers(self.mean)
        rows = [scale_to_integers((*item, 1)) for item in items]
        utilities = [mpq(sum(map(mul, mean, row[:-1], strict=True)), row[-1]) for row in rows]
        return utilities.index(max(utilities))

    def find_best_duel(self, items: Sequence[Vector]) -> tuple[int, int]:
        """The pair whose answer has the most entropy, since its noise does not depend on w."""
        pairs: dict[Row, tuple[int, int]] = {}
        for i, j in combinations(range(len(items)), 2):
            difference = tuple(map(sub, items[i], items[j], strict=True))
            if _get_constant_margin(self.get_linked_block(difference), difference) is None:
                rows = [self.build_rows(difference, answer)[0] for answer in ANSWERS[:2]]
                pairs.setdefault(max(rows), (i, j))

        def compute_entropy(pair: tuple[int, int]) -> float:
            probabilities = map(float, self.predict_answers(items[pair[0]], items[pair[1]]))
            return -sum(sorted(p * log(p) for p in probabilities if p))

        return max(pairs.values(), key=compute_entropy, default=(0, 1))

    def _get_answer(self, margin: Rational) -> Answer:
        return "a" if margin > self.epsilon else "b" if margin < -self.epsilon else "tie"


def _get_constant_margin(block: Block, difference: Vector) -> Rational | None:
    """The value of ``w · difference`` if the prior's equalities determine it, else None."""
    if not block.chart.equalities:
        return None if block.group else 0
    *slopes, constant = block.chart.restrict_form([*(difference[i] for i in block.group), 0])
    return None if any(slopes) else constant

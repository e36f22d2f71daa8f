"""Assembles one study's asks from a policy's scores, and keeps them apart from the open ones."""

from __future__ import annotations

__lazy_modules__ = ["hbtorch.study.botorch_policy"]

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, permutations

import torch
from torch import Tensor

from hbtorch.acquisition.criteria import CRITERIA
from hbtorch.distributions.linear_algebra import compute_psd_root
from hbtorch.gp.judges import ORDER_BIAS, compute_order_bias
from hbtorch.spaces.space import Key
from hbtorch.study import policies
from hbtorch.study.botorch_policy import Acquisition, score_with_botorch
from hbtorch.study.history import History
from hbtorch.study.policies import Candidates
from hbtorch.study.ranking_policy import list_ranking_candidates
from hbtorch.study.surrogate import Surrogate
from hbtorch.study.validity import list_failed_keys

RECENT_EVENT_COUNT = 16  # Skips and open asks older than this no longer steer the search.
MAX_PENDING_DUELS = 256
DUELS_PER_SHORTLIST = 8  # In a batch of asks.
DRAW_COUNT = 256
MIN_COUNTERED_BIAS = 1.0  # Over the noise. A smaller order bias leaves the order random.
MAX_AVOIDED_ITEMS = 128  # Before any answer, an ask keeps its distance from this many others.
# A pair that has this many of that many latest answers waits, because a judge tires of one duel.
MAX_REPEAT_COUNT, REPEAT_WINDOW = 4, 32


class AskBuilder:
    """Its randomness follows from the seed and the position in the history."""

    def __init__(
        self, surrogate: Surrogate, history: History, acquisition: Acquisition, goal: str
    ) -> None:
        self.surrogate, self.history, self.acquisition = surrogate, history, acquisition
        self.search, self.is_ranking = surrogate.search, goal == "ranking"
        self.generator = surrogate.setup.create_generator(
            len(history.events), history.next_serial, 0
        )
        values = surrogate.approximation.margin_prior.values
        is_biased = abs(float(values.get(ORDER_BIAS.name, 0.0))) > MIN_COUNTERED_BIAS
        self.order_bias = float(compute_order_bias(values)) if is_biased else 0.0
        self.pending = history.get_unanswered(RECENT_EVENT_COUNT)
        self.taken = {frozenset(keys) for keys in history.get_unanswered()}
        self.failed = (
            [] if surrogate.predict_validity is None else list_failed_keys(history.answers)
        )
        latest = history.answers[-REPEAT_WINDOW:] if self.search.has_repeats else ()
        counts = Counter(frozenset(answer.keys) for answer in latest)
        self.frequent = [keys for keys, count in counts.items() if count >= MAX_REPEAT_COUNT]

    @torch.inference_mode()
    def build_asks(self, count: int, q: int, first: Key | None) -> list[tuple[Key, ...]]:
        """``count`` asks of ``q`` items, each of which starts with ``first`` if that is given."""
        candidates, asks = None, []
        has_prior = (
            self.surrogate.setup.initial is not None or self.search.compute_guess is not None
        )
        for index in range(count):
            chosen = [] if first is None else [first]
            if not (self.history.evidence or has_prior or self.is_ranking):
                self._fill_space(chosen, q)
            elif self.acquisition != "default":
                self._add_challengers(chosen, q)
            else:
                if candidates is None or index % DUELS_PER_SHORTLIST == 0:
                    candidates = self._list_candidates(chosen, q)
                pair = self._add_duel(chosen, q, candidates)
                candidates = candidates.condition_on_pending(*pair) if index + 1 < count else None
            asks.append(tuple(chosen))
            self.pending.append(asks[-1])
            self.taken.add(frozenset(chosen))
        return asks

    def shuffle_ask(self, keys: tuple[Key, ...]) -> tuple[Key, ...]:
        """Return ``keys`` in random order, unless their order was chosen against a bias."""
        if self.order_bias and len(keys) == 2:
            return keys
        return tuple(
            keys[i] for i in self.search.draw_uniform(self.generator, len(keys)).argsort().tolist()
        )

    def _convert(self, keys: list) -> Tensor:
        return torch.tensor([keys], dtype=torch.float64, device=self.search.device)

    def _convert_pending(self, *extra: tuple[Key, ...]) -> Tensor | None:
        duels = [
            (first, other) for first, *others in (*self.pending, *extra) for other in others[:4]
        ]
        return self._convert(duels[-MAX_PENDING_DUELS:]) if duels else None

    def _add_best(self, chosen: list[Key], q: int, rows: Tensor, values: Tensor) -> None:
        """Add the best of ``n x k`` rows that keeps the ask new and has not failed, or else any."""

        def sample_rows() -> Iterator[list[float]]:
            yield from self.search.sample(1, 4096, self.generator)[0].tolist()

        order = values.flatten().argsort(descending=True, stable=True).tolist()
        repeat = None
        for key in map(tuple, chain((rows[index].tolist() for index in order), sample_rows())):
            if key in chosen:
                continue
            is_new = len(chosen) + 1 < q or frozenset([*chosen, key]) not in self.taken
            if is_new and key not in self.failed:
                chosen.append(key)
                return
            repeat = repeat or key
        if repeat is None:
            raise ValueError(
                f"Fewer than q={q} items satisfy the constraints and any fixed values."
            )
        chosen.append(repeat)

    def _fill_space(self, chosen: list[Key], q: int) -> None:
        """Each item is the farthest of a few random ones from those proposed so far."""
        while len(chosen) < q:
            rows = self.search.sample(1, 4, self.generator)
            keys = list(chain(self.failed, *self.pending, chosen))[-MAX_AVOIDED_ITEMS:]
            proposed = self._convert(keys) if keys else rows[:, :1]
            distances = torch.cdist(self.search.encode(rows), self.search.encode(proposed))
            self._add_best(chosen, q, rows[0], distances.amin(2))

    def _list_candidates(self, chosen: list[Key], q: int) -> Candidates:
        surrogate = self.surrogate
        gp = policies.condition_on_pending(surrogate, surrogate.gp, self._convert_pending())
        list_candidates = (
            list_ranking_candidates if self.is_ranking else policies.list_best_item_candidates
        )
        return list_candidates(
            surrogate, gp, self._convert(chosen) if chosen else None, q - 2, self.generator
        )

    def _add_duel(self, chosen: list[Key], q: int, candidates: Candidates) -> tuple[int, int]:
        """The duel of highest value, then whatever may beat both. Returns that duel's indices."""
        rows, is_reversed = candidates.rows[0], None
        if self.order_bias and q == 2 and not chosen:
            values, is_reversed = _value_both_orders(candidates, self.order_bias)
        else:
            values = candidates.compute_values(len(chosen) or None)[0]
        indices: dict[Key, list[int]] = {}
        if self.taken or self.frequent or q > 2:
            for index, row in enumerate(rows.tolist()):
                indices.setdefault(tuple(row), []).append(index)
        for asks in (self.taken, self.frequent):
            values = _exclude_duels(values, asks, indices)
        first, second = divmod(int(values.argmax()), len(rows))
        chosen[:] = [tuple(rows[first].tolist())]
        self._add_best(chosen, q, rows, values[first])
        if is_reversed is not None and is_reversed[first, second]:
            chosen.reverse()
        if q > 2:
            shortlist = candidates.shortlist
            normals = rows.new_empty(len(rows), DRAW_COUNT).normal_(generator=self.generator)
            draws = shortlist.means.T + compute_psd_root(shortlist.covariance[0]) @ normals
            draws = draws if candidates.penalty is None else draws - candidates.penalty.T
            while len(chosen) < q:
                best = draws[[indices[key][0] for key in chosen if key in indices]].amax(0)
                self._add_best(chosen, q, rows, draws.maximum(best).mean(1))
        return first, second

    def _add_challengers(self, chosen: list[Key], q: int) -> None:
        """The paper's step: the incumbent duels an acquisition's maximizer on a hallucination."""
        surrogate = self.surrogate
        chosen[:] = chosen or [find_incumbent_key(surrogate, self.history)]
        incumbent = self._convert(chosen[:1])
        while len(chosen) < q:
            if isinstance(self.acquisition, str):
                gp = policies.draw_believed_gp(surrogate, incumbent, self.generator)
                gp = policies.condition_on_pending(
                    surrogate, gp, self._convert_pending(tuple(chosen))
                )
                rows, values = policies.score_challengers(
                    surrogate, gp, CRITERIA[self.acquisition], incumbent, self.generator
                )
            else:
                rows, values = score_with_botorch(
                    surrogate, self.history, self.acquisition, incumbent, self.generator
                )
            self._add_best(chosen, q, rows[0], values)


def _value_both_orders(candidates: Candidates, order_bias: float) -> tuple[Tensor, Tensor]:
    """Each duel's value in its better order, and whether that order shows its second item first.

    A biased judge decides a close duel by the order alone, so the weaker item gets the advantage.
    """
    shortlists = (replace(candidates.shortlist, first_advantage=s * order_bias) for s in (1, -1))
    forward, backward = (replace(candidates, shortlist=s).compute_values()[0] for s in shortlists)
    return forward.maximum(backward), backward > forward


def _exclude_duels(
    values: Tensor, asks: Iterable[frozenset[Key]], indices: dict[Key, list[int]]
) -> Tensor:
    """``values`` with minus infinity for the duels among ``asks``, unless that leaves no duel."""
    pairs = [
        (i, j)
        for ask in asks
        if len(ask) == 2 and ask <= indices.keys()
        for a, b in permutations(ask)
        for i in indices[a]
        for j in indices[b]
        if i < len(values)
    ]
    if not pairs:
        return values
    positions = tuple(torch.tensor(pairs, device=values.device).T)
    remaining = values.index_put(positions, values.new_tensor(-torch.inf))
    return remaining if remaining.isfinite().any() else values


def find_incumbent_key(surrogate: Surrogate, history: History) -> Key:
    """The paper's incumbent. The winner of a duel that was asked is one whatever came before."""
    search, last = surrogate.search, history.answers[-1] if history.answers else None
    if surrogate.rows.shape[1] and surrogate.predict_validity is None:
        assert last is not None
        was_asked = bool(last.ranked_count and last.closed and last.closed.keys[0] in last.keys)
        row = surrogate.find_incumbent(torch.tensor([[was_asked]], device=search.device))
    else:
        objective = surrogate.get_mean_objective(policies.MIN_ASK_VALIDITY)
        rows, values = surrogate.rank_rows(objective, surrogate.setup.create_generator())
        row = search.repair(rows[:, values.argmax(), None])
    return tuple(row.flatten().tolist())

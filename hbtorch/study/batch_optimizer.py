"""Many independent studies that advance together on one device."""

from __future__ import annotations

__lazy_modules__ = ["hbtorch.models", "hbtorch.models.data", "hbtorch.study.model_export"]

import numbers
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hbtorch.distributions.mcmc import resolve_seed
from hbtorch.gp.observations import check_row_count
from hbtorch.models import SkewGP
from hbtorch.models.data import DuelData
from hbtorch.spaces import Space, create_space
from hbtorch.spaces.search import hash_rows, select_rows
from hbtorch.study.base import synchronize
from hbtorch.study.batch_engine import BatchEngine, DuelTable, FitState
from hbtorch.study.botorch_policy import resolve_acquisition
from hbtorch.study.duel_optimizer import DuelOptimizer
from hbtorch.study.model_export import export_skew_gp
from hbtorch.study.setup import StudySetup, parse_device, run_without_autograd

MAX_STUDIES = 2**22
CPU_CHUNK_BYTES = 2**26  # Larger chunks leave the cache, and are slower.
CUDA_MEMORY_FRACTION = 0.4


class BatchDuelOptimizer:
    """Runs ``num_studies`` independent studies of one space, with each call advancing them all.

    An item is a length-``d`` tensor for bounds, and an integer row index for a pool. The studies
    may have different numbers of answers. Every method is thread-safe, and has no effect if it
    raises. A batch that exceeds the device's memory is processed in chunks.

    Args:
        bounds: ``2 x d``. A dict of parameters works too, and an item is then its ``d`` numbers in
            order, with a category as its index. Such a space rounds its items on the host.
        num_studies: The number of studies.
        choices: Instead of ``bounds``, a pool, as for ``DuelOptimizer``.
        acquisition: ``"default"``, ``"ei"`` or ``"ucb"``.
        hallucinate_winner: Run the paper's algorithm as written, with EI by default.
        device: Of all the work and the results. By default that of the tensors.
        seed: None follows ``torch.manual_seed``.
    """

    _table: DuelTable
    _state: FitState
    _setup: StudySetup
    _engine: BatchEngine
    _padding: Tensor
    _tell_count: int = 0
    _fitted_count: int = 0  # The tells that `_state` knows of.
    _ask_serial: int = 0
    _chunk_divisor: int = 1

    def __init__(
        self,
        bounds: Any = None,
        num_studies: int | None = None,
        *,
        choices: Any = None,
        acquisition: str | None = None,
        hallucinate_winner: bool = False,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> None:
        if not (isinstance(num_studies, numbers.Integral) and 1 <= num_studies <= MAX_STUDIES):
            raise ValueError(
                f"num_studies must be an integer from 1 to {MAX_STUDIES:,}, got {num_studies!r}."
            )
        self.num_studies: int = int(num_studies)
        self.device: torch.device = parse_device(device, bounds, choices)
        space = create_space(bounds, choices, (), self.device)
        resolved = resolve_acquisition(acquisition, hallucinate_winner)
        if not isinstance(resolved, str):
            raise ValueError(
                f"A batch's acquisition must be 'default', 'ei' or 'ucb', got {acquisition!r}."
            )
        self._setup = StudySetup.create(
            space, self.device, resolve_seed(seed), bool(hallucinate_winner)
        )
        self._engine = BatchEngine(self._setup, resolved)
        self._definition = (bounds, choices)
        self._padding = self._setup.search.sample(1, 1, self._setup.create_generator())
        rows = self._padding[:, :0].expand(self.num_studies, -1, -1)
        counts = torch.zeros(self.num_studies, 1, dtype=torch.long, device=self.device)
        self._table = DuelTable(rows, rows, rows[..., 0], counts, counts > 0)
        self._state = self._engine.create_state(self._table)
        self._asked: Tensor | None = None
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<BatchDuelOptimizer of {self.num_studies} studies over {self.space.names}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    @property
    def space(self) -> Space:
        """The space that the studies share."""
        return self._setup.space

    @property
    def seed(self) -> int:
        """The seed of all random choices."""
        return self._setup.seed

    @property
    def num_answers(self) -> Tensor:
        """``num_studies``, each study's number of answers."""
        return self._table.counts[:, 0].clone()

    @synchronize
    @run_without_autograd
    def ask(self) -> Tensor:
        """Propose one duel for each study.

        Returns:
            ``num_studies x 2 x d``, or ``num_studies x 2`` for a pool. The order within a duel is
            random under the default acquisition. The others put the incumbent first.
        """
        generator = self._setup.create_generator(self._tell_count, self._ask_serial, 0)
        sample = self._setup.search.sample(self.num_studies, 8, generator)
        hashes = hash_rows(sample)
        other = (hashes != hashes[:, :1]).int().argmax(1).view(-1, 1, 1)
        pairs = torch.cat([sample[:, :1], select_rows(sample, other)], 1)
        if self._table.winners.shape[1]:

            def ask_chunk(table: DuelTable, state: FitState) -> tuple[Tensor, ...]:
                chosen, state = self._engine.ask(
                    table, state, self._fitted_count, self._tell_count, generator
                )
                return chosen, *state

            chosen, *state = self._map_chunks(ask_chunk)
            pairs = chosen.where(self._table.counts.unsqueeze(2) > 0, pairs)
            self._state, self._fitted_count = FitState(*state), self._tell_count
        self._asked, self._ask_serial = pairs, self._ask_serial + 1
        return self.space.convert_rows(pairs)

    @synchronize
    @run_without_autograd
    def tell(self, winners: Tensor, losers: Tensor, mask: Tensor | None = None) -> None:
        """Record one duel for each study. The items need not come from an ask.

        Args:
            winners: ``num_studies x d``, or ``num_studies`` for a pool.
            losers: The same.
            mask: ``num_studies`` booleans, False for a study that has no answer this time. Its
                items are ignored, and may be NaN.

        Raises:
            ValueError: An argument is invalid. The message names it and the study.
        """
        table, is_told = self._table, self._parse_mask(mask)
        winners, losers = (
            self.space.parse_rows(items, name, is_told)
            .unsqueeze(1)
            .where(is_told[:, None, None], self._padding)
            for items, name in ((winners, "winners"), (losers, "losers"))
        )
        if (is_same := (winners == losers).all(2)[:, 0] & is_told).any():
            raise ValueError(
                f"winners and losers hold the same item for study {int(is_same.nonzero()[0])}."
            )
        signs = torch.zeros_like(winners[..., 0])
        if self._asked is not None:
            pair = torch.cat([winners, losers], 1)
            is_first, is_second = (
                (self._asked == order).flatten(1).all(1, keepdim=True)
                for order in (pair, pair.flip(1))
            )
            signs = is_first.double() - is_second.double()
        counts = table.counts + is_told.unsqueeze(1)
        check_row_count(size := int(counts.max()))
        is_new = (torch.arange(size, device=self.device) == table.counts) & is_told.unsqueeze(1)
        padding = self._padding.expand(self.num_studies, size - table.winners.shape[1], -1)
        self._table = DuelTable(
            winners.where(is_new.unsqueeze(2), torch.cat([table.winners, padding], 1)),
            losers.where(is_new.unsqueeze(2), torch.cat([table.losers, padding], 1)),
            signs.where(is_new, torch.constant_pad_nd(table.order_signs, (0, padding.shape[1]))),
            counts,
            (signs != 0).where(is_told.unsqueeze(1), table.was_asked),
        )
        self._tell_count, self._ask_serial = self._tell_count + 1, 0

    @synchronize
    @run_without_autograd
    def best(self) -> Tensor:
        """Recommend the item of highest posterior mean, or the paper's incumbent, for each study.

        Returns:
            ``num_studies x d``, or ``num_studies`` for a pool.
        """
        generator = self._setup.create_generator(self._tell_count)
        (rows,) = self._map_chunks(
            lambda table, state: (self._engine.recommend(table, state, generator),)
        )
        return self.space.convert_rows(rows[:, 0])

    @property
    @synchronize
    @run_without_autograd
    def model(self) -> SkewGP:
        """An independent, fitted ``SkewGP`` of batch shape ``num_studies``, on ``coordinates``."""
        table, size = self._table, self._table.winners.shape[1]
        (vector,) = self._map_chunks(
            lambda table, state: (self._engine.refit(table, state).vector,)
        )
        datapoints = self._setup.search.get_coordinates(torch.cat(table[:2], 1))
        duels = torch.arange(2 * size, device=self.device).view(2, size).T
        comparisons = duels.where((duels[:, 0] < table.counts).unsqueeze(2), -1)
        signs = self._engine.get_order_signs(table)
        is_first = None if signs is None else ((signs + 1) / 2).where(signs != 0, torch.nan)
        data = DuelData.parse(
            datapoints, comparisons, None, None, (None, None, is_first), (None,) * 3
        )
        values = self._engine.create_evidence(table).hyperprior.unflatten(vector)
        return export_skew_gp(
            self._setup, data, values, self._setup.create_generator().initial_seed()
        )

    def coordinates(self, items: Tensor) -> Tensor:
        """Convert items to inputs for ``model``.

        Args:
            items: ``... x d``, or ``...`` indices for a pool.

        Returns:
            ``... x d`` numbers in the user's units.
        """
        rows = torch.as_tensor(items, device=self.device).double()
        return self._setup.search.get_coordinates(self.space.restore_rows(rows))

    @synchronize
    def get_study(self, index: int) -> DuelOptimizer:
        """Hand one study over, for saving, plotting or continuing alone.

        Args:
            index: From 0 to ``num_studies - 1``. A negative index counts from the end.

        Returns:
            An independent optimiser with that study's answers.
        """
        if not (
            isinstance(index, numbers.Integral) and -self.num_studies <= index < self.num_studies
        ):
            raise ValueError(
                f"index must be an integer within {self.num_studies} studies, got {index!r}."
            )
        index, (bounds, choices) = int(index) % self.num_studies, self._definition
        study = DuelOptimizer(
            bounds,
            choices=None if choices is None else self.space,
            acquisition=self._engine.acquisition,
            hallucinate_winner=self._setup.is_paper,
            device=self.device,
            seed=self._setup.create_generator(index, 0, 1).initial_seed(),
        )
        count = int(self._table.counts[index])
        for *keys, sign in zip(
            *(part[index, :count].tolist() for part in self._table[:3]), strict=True
        ):
            if sign:
                study._open_ask(
                    tuple(map(tuple, keys[:: int(sign)])), self._engine.acquisition == "default"
                )
            study.tell(*(self.space.item(tuple(key)) for key in keys))
        return study

    def _parse_mask(self, mask: Any) -> Tensor:
        if mask is None:
            return torch.ones(self.num_studies, dtype=torch.bool, device=self.device)
        mask = torch.as_tensor(mask, device=self.device)
        if mask.shape != (self.num_studies,) or mask.dtype != torch.bool:
            raise ValueError(
                f"mask must be {self.num_studies} booleans, "
                f"got {mask.dtype} of {tuple(mask.shape)}."
            )
        return mask

    def _map_chunks(
        self, function: Callable[[DuelTable, FitState], tuple[Tensor, ...]]
    ) -> list[Tensor]:
        """Apply a function to as many studies at a time as fit, and join its results."""
        budget = CPU_CHUNK_BYTES
        if self.device.type == "cuda":
            budget = int(
                CUDA_MEMORY_FRACTION * torch.cuda.get_device_properties(self.device).total_memory
            )
        results, start = [], 0
        while start < self.num_studies:
            size = max(budget // self._engine.estimate_bytes(self._table) // self._chunk_divisor, 1)
            size = -(-self.num_studies // -(-self.num_studies // size))  # Chunks of equal size.
            table = DuelTable(*(tensor[start : start + size] for tensor in self._table))
            state = FitState(*(tensor[start : start + size] for tensor in self._state))
            try:
                results.append(function(table, state))
                start += size
            except torch.OutOfMemoryError:  # Other tensors or processes hold part of the device.
                if size == 1:
                    raise
                self._chunk_divisor *= 2
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

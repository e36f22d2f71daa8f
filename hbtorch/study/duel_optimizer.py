"""The ask and tell loop."""

from __future__ import annotations

__lazy_modules__ = ["hbtorch.models"]

import copy
import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, overload

import torch
from torch import Tensor

from hbtorch.distributions.mcmc import resolve_seed
from hbtorch.models import SkewGP
from hbtorch.spaces import Item, LinearConstraint, Space, create_space
from hbtorch.spaces.serialization import encode_space
from hbtorch.spaces.space import Key
from hbtorch.study.base import BaseStudy, synchronize
from hbtorch.study.botorch_policy import Acquisition, get_acquisition_name, resolve_acquisition
from hbtorch.study.confidence import Confidence
from hbtorch.study.diagnostics import StudyDiagnostics
from hbtorch.study.engine import StudyEngine
from hbtorch.study.events import Judge, SpaceChange, parse_keys
from hbtorch.study.fit_cache import EMPTY_CACHE, export_checkpoints, import_checkpoints
from hbtorch.study.guess import PriorMean, bind_prior_mean
from hbtorch.study.history import MAX_OPEN_ASKS, History
from hbtorch.study.migration import Document
from hbtorch.study.results import StudyResults
from hbtorch.study.serialization import GOALS, Settings, Snapshot
from hbtorch.study.setup import StudySetup, parse_device, run_without_autograd
from hbtorch.study.storage import PathLike, StudyFile

MAX_Q = 64
LOAD_OPTIONS = ("device", "acquisition", "prior_mean")  # The constructor's, which ``load`` shares.


class DuelOptimizer(BaseStudy):
    """Finds the item that a judge likes best, from comparisons.

    An item is a length-``d`` tensor for plain bounds, a dict for named parameters, and a row
    index for a pool. Every method is thread-safe, and has no effect if it raises. A copy or an
    unpickled optimiser does not autosave.

    Args:
        bounds: ``2 x d``, or a dict from names to ``Float``, ``Integer`` and ``Categorical``.
        choices: Instead of ``bounds``, a pool: ``n x d`` numbers, a data frame, a list of
            labels or a ``Pool``.
        constraints: On the numeric parameters of ``bounds``.
        acquisition: ``"default"``, ``"ei"``, ``"ucb"``, a BoTorch acquisition class, or a function
            from a ``HallucinationBeliever`` to an acquisition function.
        hallucinate_winner: Run the paper's algorithm as written, with EI by default.
        device: Of all the work, the models and the items. By default that of the tensors.
        seed: None follows ``torch.manual_seed``.
        autosave: A file to save to now and after every change.
        initial: The current setting. The prior centres on it, and only evidence replaces it.
        prior_mean: A guess of the utility, in any units: a function from an item to a number,
            an earlier ``DuelOptimizer``, or a BoTorch model. The answers decide its weight.
        goal: ``"ranking"`` learns the whole order of a pool, and not only its best item.
    """

    def __init__(
        self,
        bounds: Any = None,
        *,
        choices: Any = None,
        constraints: Sequence[LinearConstraint] = (),
        acquisition: Acquisition | None = None,
        hallucinate_winner: bool = False,
        device: torch.device | str | None = None,
        seed: int | None = None,
        autosave: PathLike | None = None,
        initial: Item | None = None,
        prior_mean: PriorMean | None = None,
        goal: Literal["best", "ranking"] = "best",
    ) -> None:
        device = parse_device(device, bounds, choices)
        space = create_space(bounds, choices, constraints, device)
        acquisition = resolve_acquisition(acquisition, hallucinate_winner)
        if goal not in GOALS or (goal != "best" and (choices is None or acquisition != "default")):
            raise ValueError(
                "goal must be 'best', or 'ranking' for a pool with the default acquisition, "
                f"got {goal!r}."
            )
        settings = Settings(
            space,
            resolve_seed(seed),
            get_acquisition_name(acquisition),
            bool(hallucinate_winner),
            goal,
            None if initial is None else parse_keys(space, [initial], "initial")[0],
            prior_mean is not None,
        )
        self._initialize(
            Snapshot(settings, History(space, settings.initial)), acquisition, device, prior_mean
        )
        if autosave is not None:
            self._attach_file(StudyFile(autosave), autosave=True)
            self._commit_history(self._history)

    def _initialize(
        self,
        snapshot: Snapshot,
        acquisition: Acquisition,
        device: torch.device,
        prior_mean: PriorMean | None,
    ) -> None:
        super().__init__(snapshot)
        if isinstance(prior_mean, DuelOptimizer):  # Its later answers must not change this prior.
            prior_mean = copy.copy(prior_mean)
        self._acquisition, self.device, self._prior_mean = acquisition, device, prior_mean
        self._engine: StudyEngine | None = None
        if self._history.events or prior_mean is not None:
            import_checkpoints(self._get_engine().chain, self._history, snapshot.fit)

    @synchronize
    def __getstate__(self) -> tuple[Any, ...]:
        """Return the arguments of ``_initialize``, which exclude the lock and the files."""
        snapshot = self._create_snapshot(self._history)
        return snapshot, self._acquisition, self.device, self._prior_mean

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._initialize(*state)

    def __repr__(self) -> str:
        return f"<DuelOptimizer over {self.space.names}, {len(self._history.answers)} answers>"

    @property
    def hallucinate_winner(self) -> bool:
        """Whether the study runs the paper's algorithm."""
        return self._settings.hallucinate_winner

    @property
    def initial(self) -> Item | None:
        """The item to beat, if the study has one."""
        return None if self._history.initial is None else self.space.item(self._history.initial)

    @property
    @synchronize
    @run_without_autograd
    def model(self) -> SkewGP:
        """An independent copy of the fitted posterior, on the results of ``coordinates``."""
        return copy.deepcopy(self._get_results().model)

    @synchronize
    def coordinates(self, items: Sequence[Item]) -> Tensor:
        """Convert items to inputs for ``model``.

        Args:
            items: ``n`` items, which may lie outside the bounds.

        Returns:
            ``n x d``, in the user's units. A category is its index. A study with ``prior_mean``
            adds a column for it, and a pool with equal rows adds one that tells them apart.
        """
        keys, search = self._parse_any_items(items), self._get_engine().setup.search
        rows = torch.tensor(keys, dtype=torch.float64, device=self.device)
        return search.get_coordinates(rows.view(-1, search.row_size))

    def ask(
        self, q: int = 2, *, against: Item | None = None, fixed: Mapping[Any, Any] | None = None
    ) -> tuple[Item, ...]:
        """Propose items to compare. They differ from the asks that are open or skipped.

        Args:
            q: The number of items, from 2 to 64.
            against: An item that must be the first of them.
            fixed: Values of parameters that the user cannot choose, such as the temperature, by
                name or by column index. All proposed items have them.

        Returns:
            ``q`` distinct items. Their order is random under the default acquisition without
            ``against``. The other acquisitions put the incumbent first.

        Raises:
            ValueError: An argument is invalid, or fewer than ``q`` items have the ``fixed`` values.
        """
        max_q = min(MAX_Q, self.space.size)
        if not (isinstance(q, numbers.Integral) and 2 <= q <= max_q):
            raise ValueError(f"q must be an integer from 2 to {max_q:.0f}, got {q!r}.")
        return self._ask(1, int(q), against, fixed)[0]

    def ask_batch(
        self, count: int, *, fixed: Mapping[Any, Any] | None = None
    ) -> list[tuple[Item, ...]]:
        """Propose many duels from one fit, for judges who work in parallel.

        Args:
            count: From 1 to 1,024.
            fixed: As in ``ask``.

        Returns:
            ``count`` pairs, which differ unless the space has run out of new pairs.
        """
        if not (isinstance(count, numbers.Integral) and 1 <= count <= MAX_OPEN_ASKS):
            raise ValueError(
                f"count must be an integer from 1 to {MAX_OPEN_ASKS:,}, got {count!r}."
            )
        return self._ask(int(count), 2, None, fixed)

    @overload
    def best(self, *, with_confidence: Literal[False] = False, **options: Any) -> Item: ...
    @overload
    def best(
        self, *, with_confidence: Literal[True], **options: Any
    ) -> tuple[Item, Confidence]: ...
    @synchronize  # type: ignore[misc]
    @run_without_autograd
    def best(
        self,
        *,
        with_confidence: bool = False,
        fixed: Mapping[Any, Any] | None = None,
        judge: Judge | None = None,
    ) -> Any:
        """Recommend the item of highest posterior mean, or the incumbent in the paper's algorithm.

        An ``initial`` item stays the recommendation until the answers favour another.

        Args:
            with_confidence: Also return the study's ``Confidence`` in the item.
            fixed: Recommend among the items with these values, as in ``ask``.
            judge: Recommend for this judge's own taste. None is the taste that all share.

        Returns:
            The item, which may never have been shown, or ``(item, confidence)``.

        Raises:
            ValueError: ``judge`` gave no answer, or ``fixed`` is not of this space.
        """
        results = self._get_results().restrict(fixed, judge)
        item = self.space.item(results.recommendation)
        return (item, results.assessment.confidence) if with_confidence else item

    @synchronize
    @run_without_autograd
    def get_ranking(
        self,
        items: Sequence[Item] | None = None,
        reference: Item | None = None,
        *,
        judge: Judge | None = None,
    ) -> list[dict[str, Any]]:
        """Order items by their posterior mean.

        Args:
            items: None is a whole pool or, for bounds, the recommendation and all judged items.
            reference: The item that utilities are relative to. None is the recommendation.
            judge: As in ``best``.

        Returns:
            One dict for each distinct item, best first: ``item``, ``label``, the ``mean`` and the
            ``lower`` and ``upper`` ends of a 90% interval of its utility less the reference's,
            and its ``probability_best`` among these items. Utilities are in the units of any
            measurements, and otherwise in the prior's.
        """
        keys = None if items is None else self._parse_any_items(items)
        base = None if reference is None else self._parse_any_items([reference])[0]
        return self._get_results().restrict(None, judge).rank_items(keys, base)

    @synchronize
    @run_without_autograd
    def get_diagnostics(self) -> StudyDiagnostics:
        """Check the answers and the recommendation.

        Returns:
            Whether the answers look random, each judge's reliability, the order bias, and the
            parameters at a bound.
        """
        return self._get_results().diagnose()

    @synchronize
    @run_without_autograd
    def should_stop(self, tolerance: float = 0.2, probability: float = 0.9) -> bool:
        """Tell whether more duels are not worth their cost.

        Args:
            tolerance: A regret that is small enough, in standard deviations of the utility.
            probability: How sure the study must be that its regret is within ``tolerance``.

        Returns:
            Whether it is that sure. Never if the answers look random.
        """
        if not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise ValueError(f"tolerance must be a number of at least 0, got {tolerance!r}.")
        if not (isinstance(probability, numbers.Real) and 0 < probability < 1):
            raise ValueError(f"probability must be above 0 and below 1, got {probability!r}.")
        results = self._get_results()
        is_sure = results.assessment.get_probability_within(tolerance) >= probability
        return is_sure and bool(self._history.answers) and not results.answers_look_random

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        device: torch.device | str | None = None,
        acquisition: Acquisition | None = None,
        prior_mean: PriorMean | None = None,
        autosave: bool | None = None,
    ) -> Self:
        """Resume a saved study.

        Args:
            path: A file that ``save`` or ``autosave`` wrote.
            device: By default the CPU, wherever the study ran before.
            acquisition: Replaces the saved one. Required if that was the user's own code.
            prior_mean: Required if the study had one, because no file can hold a function.
            autosave: Whether to save to ``path`` after every change. By default, true if the
                file was written by ``autosave``.

        Returns:
            An optimiser that asks what the saved one would have asked.

        Raises:
            StudyFileError: The file is damaged, is not a study, or has a newer format.
        """
        file, device = StudyFile(path), parse_device(device)
        settings, history, fit = file.load(device)
        acquisition = resolve_acquisition(
            acquisition or settings.acquisition, settings.hallucinate_winner
        )
        if settings.has_prior_mean and prior_mean is None:
            raise ValueError("This study ran with the user's own prior_mean. Pass it again.")
        name = get_acquisition_name(acquisition)
        settings = replace(settings, acquisition=name, has_prior_mean=prior_mean is not None)
        optimizer = cls.__new__(cls)
        optimizer._initialize(Snapshot(settings, history, fit), acquisition, device, prior_mean)
        optimizer._attach_file(file, file.autosave if autosave is None else autosave)
        return optimizer

    @classmethod
    def load_or_create(cls, path: PathLike, bounds: Any = None, **options: Any) -> Self:
        """Resume the study in ``path``, or create it there.

        Args:
            path: The file to autosave to.
            bounds: As in the constructor. Optional if the file exists.
            **options: The constructor's other arguments, except ``autosave``.

        Returns:
            An optimiser that autosaves.

        Raises:
            ValueError: The arguments describe a space that the saved study never had, or other
                settings than it has.
        """
        inspect.signature(cls).bind(bounds, **options)  # Rejects an unknown option.
        if "autosave" in options:
            raise ValueError("load_or_create always autosaves to path. Omit autosave.")
        file_path = StudyFile(path).path
        if not file_path.exists() or not file_path.stat().st_size:
            return cls(bounds, autosave=path, **options)
        load_options = {name: options[name] for name in LOAD_OPTIONS if name in options}
        optimizer = cls.load(path, autosave=True, **load_options)
        if bounds is not None or options.get("choices") is not None:
            choices = options.get("choices")
            constraints = options.get("constraints", ())
            space = create_space(bounds, choices, constraints, optimizer.device)
            optimizer._raise_if_other_space(space)
        if (initial := options.get("initial")) is not None:
            options["initial"] = parse_keys(optimizer._settings.space, [initial], "initial")[0]
        for name in ("seed", "hallucinate_winner", "goal", "initial"):
            if options.get(name) not in (None, saved := getattr(optimizer._settings, name)):
                raise ValueError(f"{path} has {name}={saved!r}, got {options[name]!r}.")
        return optimizer

    def _raise_if_other_space(self, space: Space) -> None:
        changes = (entry for entry in self._history.log if isinstance(entry.change, SpaceChange))
        spaces = [self._settings.space, *(entry.space for entry in changes)]
        if encode_space(space) not in map(encode_space, spaces):
            raise ValueError(
                "The saved study has other bounds, choices or constraints. To change them, load "
                "it and call update_space. To create a new study, use another path."
            )

    def _parse_any_items(self, items: Sequence[Item]) -> list[Key]:
        return [self.space.key(item, check_bounds=False) for item in items]

    def _get_fit_cache(self, history: History) -> Document:
        if self._engine is None or self._engine.setup.space is not history.space:
            return EMPTY_CACHE
        return export_checkpoints(self._engine.chain, history)

    @run_without_autograd
    def _get_engine(self) -> StudyEngine:
        if self._engine is None or self._engine.setup.space is not self.space:
            source = self._prior_mean
            if isinstance(source, DuelOptimizer):
                source = source._get_results().surrogate
            guess = None if source is None else bind_prior_mean(self.space, source)
            options = self.hallucinate_winner, self._history.initial, guess
            setup = StudySetup.create(self.space, self.device, self.seed, *options)
            self._engine = StudyEngine(setup, self._acquisition, self._settings.goal)
        return self._engine

    def _get_results(self) -> StudyResults:
        return self._get_engine().get_results(self._history)

    @synchronize
    def _ask(
        self, count: int, q: int, against: Item | None, fixed: Mapping[Any, Any] | None
    ) -> list[tuple[Item, ...]]:
        first = None if against is None else parse_keys(self.space, [against], "against")[0]
        self._history = self._get_engine().add_asks(self._history, count, q, first, fixed)
        return [tuple(map(self.space.item, ask.keys)) for ask in self._history.open_asks[-count:]]

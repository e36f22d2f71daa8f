"""A study's checkpoints as a JSON object, so that a loaded study need not replay its asks."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.study.checkpoints import Checkpoint, CheckpointChain, State
from hbtorch.study.history import History
from hbtorch.study.migration import Document

# The longest replay that makes up for lost states, as a sum of cubed answer counts: about a second.
MAX_REPLAY_COST = 3e8
DAMAGE = (TypeError, ValueError, LookupError, AttributeError)
EMPTY_CACHE: Document = {"event_counts": [], "states": []}


def export_checkpoints(chain: CheckpointChain, history: History) -> Document:
    """Return the position of each checkpoint, and the states of a logarithmic number of them.

    The states thin out with age, so that a replay is no longer than the undo that causes it.
    """
    checkpoints = [checkpoint for checkpoint in chain.checkpoints if checkpoint.precedes(history)]
    states = []
    for index, checkpoint in enumerate(checkpoints):
        age = max(len(checkpoints) - 1 - index, 1)
        if checkpoint.state is not None and (index + 1) % 2 ** (age.bit_length() - 1) == 0:
            if checkpoint.document is None:
                tensors = _encode_state(checkpoint.state)
                digest = _compute_digest(chain, checkpoints[: index + 1], history, tensors)
                checkpoint.document = {"index": index, "digest": digest, "tensors": tensors}
            states.append(checkpoint.document)
    counts = [checkpoint.event_count for checkpoint in checkpoints]
    return {"event_counts": counts, "states": states, "digest": _hash_parts(counts, len(states))}


def import_checkpoints(chain: CheckpointChain, history: History, cache: Any) -> None:
    """Give ``chain`` the checkpoints in the result of ``export_checkpoints``, which may be damaged.

    Lost positions follow from the asks in ``history``, and lost states from a replay. If that
    would take long, the chain starts empty instead.
    """
    try:
        counts, documents = cache["event_counts"], list(cache["states"])
        is_intact = cache == EMPTY_CACHE or (cache["digest"] == _hash_parts(counts, len(documents)))
    except DAMAGE:
        counts, documents, is_intact = [], [], False
    checkpoints = _create_checkpoints(history, counts) if is_intact else _infer(chain, history)
    for document in documents:
        with suppress(*DAMAGE):
            index, tensors = document["index"], document["tensors"]
            digest = _compute_digest(chain, checkpoints[: index + 1], history, tensors)
            if digest == document["digest"] and index >= 0:
                checkpoints[index].state = _decode_state(tensors, chain.setup.search.device)
                checkpoints[index].document = document
                continue
        is_intact = False
    start = max((i + 1 for i, checkpoint in enumerate(checkpoints) if checkpoint.state), default=0)
    cost = sum(checkpoint.answer_count**3 for checkpoint in checkpoints[start:])
    chain.checkpoints = checkpoints if is_intact or cost <= MAX_REPLAY_COST else checkpoints[:start]


def _create_checkpoints(history: History, event_counts: Iterable[int]) -> list[Checkpoint]:
    answer_counts = list(accumulate((event.is_evidence for event in history.events), initial=0))
    return [
        Checkpoint(count, history.events[count - 1], answer_counts[count])
        for count in event_counts
        if count < len(answer_counts) and answer_counts[count]
    ]


def _infer(chain: CheckpointChain, history: History) -> list[Checkpoint]:
    """The checkpoints that the open and the closed asks made."""
    asks = [*history.open_asks, *(event.closed for event in history.events if event.closed)]
    checkpoints: list[Checkpoint] = []
    for checkpoint in _create_checkpoints(history, sorted({ask.event_count for ask in asks})):
        answers = history.evidence[: checkpoint.answer_count]
        if not checkpoints or chain.is_checkpoint_due(checkpoints[-1], answers):
            checkpoints.append(checkpoint)
    return checkpoints


def _compute_digest(
    chain: CheckpointChain, checkpoints: list[Checkpoint], history: History, tensors: Document
) -> str:
    """Of a state, and of the answers, checkpoints and prior that it follows from."""
    family, answers = chain.setup.search.family, history.evidence[: checkpoints[-1].answer_count]
    keys = np.array([key for answer in answers for key in answer.keys], "<f8").tobytes()
    details = [
        (a.kind, len(a.keys), a.judge, a.strength, a.value, a.std, a.is_winner_shown_first)
        for a in answers
    ]
    counts = [checkpoint.answer_count for checkpoint in checkpoints]
    prior = family.settings, family.feature_count, chain.may_extend
    return _hash_parts(hashlib.sha256(keys).hexdigest(), details, counts, prior, tensors)


def _hash_parts(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _encode_state(state: State) -> dict[str, str]:
    assert state.sites is not None
    tensors: dict[str, Tensor] = {**state.values, **state.sites._asdict()}
    return {
        name: base64.b64encode(tensors[name].cpu().numpy().astype("<f8").tobytes()).decode()
        for name in sorted(tensors)
    }


def _decode_state(texts: dict[str, str], device: torch.device) -> State:
    tensors = {
        name: torch.tensor(np.frombuffer(base64.b64decode(text), "<f8")[None], device=device)
        for name, text in texts.items()
    }
    sites = Sites(*(tensors.pop(name) for name in Sites._fields))
    return State(tensors, sites)

"""A space as a JSON object, as docs/file-format.md describes it."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from hbtorch.spaces.box import Box
from hbtorch.spaces.constraints import LinearConstraint
from hbtorch.spaces.parameters import Categorical, Float, Integer
from hbtorch.spaces.pool import Pool
from hbtorch.spaces.space import Space

PARAMETER_CLASSES = {"float": Float, "integer": Integer, "categorical": Categorical}
ITEM_DTYPES = {"dict": None, "float32": torch.float32, "float64": torch.float64}


def encode_space(space: Space) -> dict[str, Any]:
    """Return ``space`` as plain values, which are equal for equal spaces."""
    if isinstance(space, Pool):
        return {
            "kind": "pool",
            "names": space.names,
            "labels": space.labels,
            "categories": space.categories,
            "choices": space.choices.tolist(),
        }
    assert isinstance(space, Box)
    kinds = {cls: kind for kind, cls in PARAMETER_CLASSES.items()}
    return {
        "kind": "box",
        "items": "dict" if space.named else "float32" if space.float32 else "float64",
        "parameters": [
            {"name": name, "kind": kinds[type(parameter)], **dataclasses.asdict(parameter)}
            for name, parameter in zip(space.names, space.parameters, strict=True)
        ],
        "constraints": [
            {"weights": list(c.weights.items()), "lower": c.lower, "upper": c.upper}
            for c in space.constraints
        ],
    }


def decode_space(record: dict[str, Any], device: Any) -> Space:
    """Return the space that ``encode_space`` gave as ``record``, with items on ``device``."""
    if record["kind"] == "pool":
        return Pool(record["choices"], record["labels"], record["names"], record.get("categories"))
    if record["kind"] != "box":
        raise KeyError(record["kind"])
    fields = [dict(parameter) for parameter in record["parameters"]]
    names = [parameter.pop("name") for parameter in fields]
    parameters = [PARAMETER_CLASSES[parameter.pop("kind")](**parameter) for parameter in fields]
    if len(set(names)) < len(names):
        raise ValueError(f"parameter names must be distinct, got {names}")
    constraints = [
        LinearConstraint(dict(c["weights"]), c["lower"], c["upper"]) for c in record["constraints"]
    ]
    if (dtype := ITEM_DTYPES[record["items"]]) is None:
        return Box(dict(zip(names, parameters, strict=True)), constraints, device)
    bounds = torch.tensor([(p.low, p.high) for p in parameters], dtype=dtype).T
    return Box(bounds, constraints, device)

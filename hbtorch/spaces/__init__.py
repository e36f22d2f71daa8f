"""What an optimiser searches: a box of parameters, or a pool of items."""

from hbtorch.spaces.box import Box
from hbtorch.spaces.constraints import LinearConstraint
from hbtorch.spaces.factory import create_space
from hbtorch.spaces.parameters import Categorical, Float, Integer, Parameter
from hbtorch.spaces.pool import Pool
from hbtorch.spaces.space import Item, Space

__all__ = [
    "Box",
    "Categorical",
    "Float",
    "Integer",
    "Item",
    "LinearConstraint",
    "Parameter",
    "Pool",
    "Space",
    "create_space",
]

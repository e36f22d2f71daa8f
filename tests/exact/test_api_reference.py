"""The API reference and the docstrings cover every public name, with its current signature."""

import inspect
import re
from pathlib import Path

import pytest
from sympy.abc import x

import exact_polytope
from exact_polytope import XADD, Polytope, PreferencePosterior

REFERENCE = (Path(__file__).parents[2] / "docs/exact-polytope-api.md").read_text(encoding="utf-8")
SECTIONS = {re.match(r"`(\w+)", text)[1]: text for text in REFERENCE.split("\n## ")[1:]}
INSTANCES = {type(v): v for v in (XADD(x), Polytope.create_simplex(1), PreferencePosterior(1))}


def format_call(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def assert_is_documented(name, function, section):
    assert format_call(name, function) in section
    parameters = set(inspect.signature(function).parameters) - {"self"}
    assert all(f"{parameter}:" in function.__doc__ for parameter in parameters), name
    assert inspect.isclass(function) or "Returns:" in function.__doc__, name


def test_the_sections_are_the_public_names():
    assert sorted(SECTIONS) == sorted(exact_polytope.__all__)


@pytest.mark.parametrize("name", sorted(set(exact_polytope.__all__) - {"BudgetExceededError"}))
def test_every_member_is_documented(name):
    public, section = getattr(exact_polytope, name), SECTIONS[name]
    if inspect.isfunction(public) or public in INSTANCES:
        assert_is_documented(name, public, section)
    members = {*dir(INSTANCES.get(public, public)), *getattr(public, "__dataclass_fields__", ())}
    for member in sorted(member for member in members if not member.startswith("_")):
        value = getattr(public, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            assert_is_documented(member, value, section)
        else:
            assert f"`{member}`" in section

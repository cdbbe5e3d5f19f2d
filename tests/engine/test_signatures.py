"""A plain function's parameters are read from its code, and any other callable's by `inspect`."""

import itertools

import loopledger
import pytest

from .flows import flow, node

PARAMETERS = [
    "",
    "a",
    "a, b=5",
    "a=4, b=5",
    "ctx",
    "ctx, a",
    "a, ctx",
    "ctx, /, a",
    "ctx, /, **rest",
    "a, ctx, /",
    "a, /, b",
    "a=4, /, b=5",
    "*, a, b=5",
    "a=4, *, b",
    "*values, ctx, a",
    "*values, **rest",
    "a, **rest",
    "a: int, *, b: 'list[int]' = ()",
    "*values: int, a: float, **b: int",
]
BOUND = [{}, {"a": 2.0}, {"b": [2.0]}, {"a": 2.0, "b": [2.0]}, {"ctx": 1}]


def outcome(function, bound):
    step = node("step", "f", **{name: {"value": value} for name, value in bound.items()})
    try:
        return flow([step], executors={"f": function}).run().read("step.given")
    except loopledger.DefinitionError as error:
        return str(error)


@pytest.mark.parametrize("parameters", PARAMETERS)
def test_an_attribute_on_a_function_changes_nothing(parameters):
    forms = [("def", "return"), ("async def", "return"), ("async def", "yield")]
    for (keyword, verb), bound in itertools.product(forms, BOUND):
        body = f"{verb} {{'given': repr({{k: v for k, v in locals().items() if k != 'ctx'}})}}"
        exec(f"{keyword} f({parameters}):\n    local = 1\n    {body}", namespace := {})
        plain = outcome(namespace["f"], bound)
        namespace["f"].note = "which sends it through `inspect`"
        assert outcome(namespace["f"], bound) == plain

"""A function's variables are passed by position where it can't tell, and a wrapper's by name."""

import functools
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
def test_a_function_and_a_partial_of_it_are_called_alike(parameters):
    forms = [("def", "return"), ("async def", "return"), ("async def", "yield")]
    for (keyword, verb), bound in itertools.product(forms, BOUND):
        body = f"{verb} {{'given': repr({{k: v for k, v in locals().items() if k != 'ctx'}})}}"
        exec(f"{keyword} f({parameters}):\n    local = 1\n    {body}", namespace := {})
        plain = outcome(namespace["f"], bound)
        assert outcome(functools.partial(namespace["f"]), bound) == plain


def test_a_wrapper_gets_its_variables_by_name():
    @functools.wraps(lambda a, b: None)
    def wrapper(*by_position, **by_name):
        return {"given": [len(by_position), sorted(by_name)]}

    assert outcome(wrapper, {"a": 1, "b": 2}) == [0, ["a", "b"]]

"""The generated workflows are what they claim to be, and their twins do the same work."""

import functools
import re
from collections import Counter

import pytest
import yaml
from realistic import REPORTING_SEEDS, TUNING_SEEDS, steps
from realistic.definitions import definition_of, workflow_of
from realistic.programs import nodes_in, program_of, programs_in
from realistic.twins import bare_twin, pocketflow_twin

FEATURES = {
    "a branch": "type: merge",
    "a join": "type: join",
    "a loop": "type: review",
    "an iterator": "type: iterator",
    "a child workflow": "type: workflow",
    "a fallback": r"text:\n *- n\d+\.text",
    "a default": "default: 0",
    "history": r"\[\*\]",
    "ctx": "type: reword",
    "a class": "type: Collector",
    "a dataclass": "type: escalate",
    "nested records": "type: search",
}


def test_sizes_go_from_3_to_30_nodes():
    def size(program):
        return sum(1 + len([*nodes_in(part.blocks)]) for part in programs_in(program))

    assert {size(program_of(seed)) for seed in range(500)} == {*range(3, 31)}


@pytest.mark.parametrize("seeds", [TUNING_SEEDS, REPORTING_SEEDS], ids=["tuning", "reporting"])
def test_the_seeds_have_every_feature(seeds):
    files = yaml.safe_dump_all(definition_of(program_of(seed)) for seed in seeds)

    assert [name for name, pattern in FEATURES.items() if not re.search(pattern, files)] == []


def test_the_twins_make_the_same_calls_and_give_the_same_output(monkeypatch):
    calls = Counter()

    def noted(function):
        @functools.wraps(function)
        def note(**variables):
            calls[repr((function.__name__, sorted(variables.items())))] += 1
            return function(**variables)

        return note

    # The others are objects, or are called in two ways.
    for name in steps.EXECUTORS.keys() - {"ask", "Collector", "reword"}:
        monkeypatch.setitem(steps.EXECUTORS, name, noted(steps.EXECUTORS[name]))
        monkeypatch.setattr(steps, name, steps.EXECUTORS[name])

    def work_of(run):
        calls.clear()
        return run(steps.INPUT), dict(calls)

    for seed in range(300):
        program = program_of(seed)
        expected = work_of(bare_twin(program))
        assert work_of(pocketflow_twin(program)) == expected, seed
        result, made = work_of(workflow_of(program).run)
        assert (result.status, result.output, made) == ("Success", *expected), seed

"""Arrays, bytes, tables and numbers that JSON lacks."""

import json
import math
import os
import weakref

import loopledger
import numpy as np
import pandas as pd
import pytest
from engine.flows import edge, flow, node, single, through_json
from loopledger._results import contents_of

from .flows import handing, received


def test_a_step_gets_an_array_read_only_and_the_caller_its_own():
    sent = np.arange(6, dtype=np.uint8).reshape(2, 3)
    result = single(lambda: {"a": sent, "c": sent * 1j}).run()
    sent[:] = 0
    result.output["step"]["a"][0, 0] = result.output["step"]["c"][0, 0] = 9
    assert result.read("step.a").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert not received(sent).flags.writeable
    assert not received(sent * 1j).flags.writeable


class Pixels(np.ndarray):
    pass


@pytest.mark.parametrize("sent", [np.arange(3).view(Pixels), np.rec.array([(1, 2.0)], names="a,b")])
def test_a_parameter_that_names_a_subclass_of_arrays_gets_it(sent):
    got = received(sent, type(sent))
    assert type(got) is type(sent)
    assert got.tolist() == sent.tolist()


def test_paths_and_conditions_look_into_arrays():
    assert received(np.array([[1, 2], [3, 4]], np.uint8), path="give.value[-1][0]") == 3
    outputs = {"w": np.array([0.5, math.nan]), "loss": math.inf}
    for condition, holds in [
        ("len(a.w) == 2 && a.w[0] < 1", True),
        ("a.loss > 1e308", True),
        ("a.w[1] != a.w[1]", True),
        ("a.w[1] < 1 || a.w[1] >= 1", False),
    ]:
        result = flow(["a", "b"], [edge("a -> b", condition)], {"a": lambda: outputs, "b": lambda: {}}).run()
        assert ("b" in result.executions) == holds


def test_json_for_reading_is_strict():
    outputs = {
        "a": np.array([1.0, math.inf]),
        "b": b"hi",
        "s": {2, 1},
        "k": {1: math.nan},
        "t": pd.DataFrame({"x": [1]}),
    }
    strict = {"a": [1.0, None], "b": "aGk=", "s": [1, 2], "k": {"1": None}, "t": [{"x": 1}]}
    script = node("script", "transform", config={"script": "#{seen: all}"}, all="give[-1]")
    result = flow(["give", script], ["give -> script"], {"give": lambda: outputs}).run()
    assert json.loads(result.to_json())["executions"]["give"][0]["outputs"] == strict
    assert result.read("script.seen") == strict


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.__setitem__("x", 0),
        lambda frame: frame.loc.__setitem__((0, "x"), 9),
        lambda frame: frame.sort_values("x", ascending=False, inplace=True),
        lambda frame: frame.rename(columns={"x": "y"}, inplace=True),
        lambda frame: setattr(frame.index, "name", "row"),
        lambda frame: frame.attrs.update(unit="m"),
    ],
)
def test_a_step_may_change_its_frame_and_return_it(change):
    def take(value):
        change(value)
        return {"frame": value}

    sent, expected = pd.DataFrame({"x": [1, 2]}), pd.DataFrame({"x": [1, 2]})
    result = handing(sent, take).run()
    change(expected)
    pd.testing.assert_frame_equal(result.read("give.value"), sent)
    pd.testing.assert_frame_equal(result.read("take.frame"), expected)
    assert result.read("take.frame").attrs == expected.attrs


def looping(step, rounds, **options):
    nodes = [node("step", value=["step.value", "input.value"]), node("ask", "checkpoint")]
    edges = [edge("step -> step", max_iterations=rounds - 1), edge("step -> ask", is_default=True)]
    return flow(nodes, edges, {"step": lambda value: {"value": step(value)}}, **options)


def stored_bytes(workflow, value, folder):
    with loopledger.Store(folder / "runs.db") as store:
        workflow.run({"value": value}, store=store)
    return sum(os.path.getsize(file) for file in folder.iterdir())


def test_a_store_takes_little_more_than_its_arrays(tmp_path):
    array = np.random.default_rng(0).random(125_000)
    assert stored_bytes(looping(lambda array: array + 1, 9), array, tmp_path) < 1.1 * 10 * array.nbytes


@pytest.mark.parametrize(
    "value", [os.urandom(10**6), np.arange(125_000), pd.DataFrame({"x": range(125_000)})], ids=type
)
def test_a_value_that_is_passed_on_is_kept_once(value, tmp_path):
    workflow = looping(lambda value: value, 50)
    assert stored_bytes(workflow, value, tmp_path) < 1.3e6
    assert len(workflow.run({"value": value}).checkpoint.to_json()) < 1.5e6


def test_a_chat_that_grows_is_kept_once(tmp_path):
    workflow = looping(lambda chat: [*chat, {"role": "user", "content": f"{len(chat):0500}"}], 700)
    empty_tables = stored_bytes(looping(list, 2), [], tmp_path)
    assert stored_bytes(workflow, [], tmp_path) - empty_tables < 1.6 * 700 * 500
    result = workflow.resume(through_json(workflow.run({"value": []}).checkpoint), {})
    assert [len(chat) for chat in result.read("step[*].value")] == list(range(1, 701))


def test_a_large_run_gives_its_status_and_output_without_its_records(store):
    nodes = [node("step"), node("done", "response", output={"n": 1})]
    edges = [edge("step -> step", max_iterations=19), edge("step -> done", is_default=True)]
    run_id = flow(nodes, edges, {"step": lambda: {"image": os.urandom(10**6)}}).run(store=store).run_id
    result = store.result(run_id)
    assert (result.status, result.error, result.output) == ("Success", None, {"n": 1})
    assert "journal" not in vars(contents_of(result).stored)
    assert len(result.read("step[0].image")) == 10**6


@pytest.mark.parametrize(
    ("other", "is_equal"),
    [({(1.0, "a"): 1, 2.0: 2, 0: 3}, True), ({(1, "a"): 1, 2: 3, 0: 2}, False), ({1: 1, 2: 2, 0: 3}, False)],
)
def test_a_condition_compares_mappings_with_any_keys(other, is_equal):
    workflow = flow(
        ["start", node("same", "response", output={})], [edge("start -> same", "input.a == input.b")]
    )
    result = workflow.run({"a": {-0.0: 3, 2: 2, (1, "a"): 1}, "b": other}, check=False)
    assert bool(result.executions.get("same")) == is_equal


def test_what_was_lent_once_does_not_pile_up():
    lent, most_alive = weakref.WeakValueDictionary(), 0

    def step(ctx, value):
        nonlocal most_alive
        lent[ctx.execution_index] = value
        most_alive = max(most_alive, len(lent))
        return {"value": value + 1}

    workflow = flow(
        [node("step", value=["step.value", "input.value"])],
        [edge("step -> step", max_iterations=300)],
        {"step": step},
    )
    workflow.run({"value": np.zeros(50_000)}, check=False)
    assert 0 < most_alive < 10

"""C code can change what was handed out read-only. That is never silent, and never reaches the ledger."""

import ctypes
import heapq
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from engine.flows import edge, every_way, flow, node

from .flows import handing, received


class Holder:
    pass


def through_attributes(mapping):
    holder = Holder()
    holder.__dict__ = mapping
    holder.k0 = -1


def overwrite_last(array):
    ctypes.memset(array[-1:].ctypes.data, 1, array.itemsize)


def rows(size):
    return [{"cells": [n, n + 1]} for n in range(size)]


CHANGES = {
    "list": (lambda size: list(range(size)), lambda value: heapq.heapreplace(value, 10**9)),
    "deep": (rows, lambda value: heapq.heappush(value[-1]["cells"], -1)),
    "dict": (lambda size: {f"k{n}": n for n in range(size)}, through_attributes),
    "array": (lambda size: np.arange(size), overwrite_last),
    "frame": (
        lambda size: pd.DataFrame({"x": range(size)}),
        lambda value: overwrite_last(value["x"].values),
    ),
}


def as_json(value):
    return json.loads(handing(value, lambda value: None).run().to_json())["executions"]["give"][0]["outputs"]


@pytest.mark.parametrize("is_stored", [False, True], ids=["plain", "stored"])
@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_fails_the_run_and_no_record_rests_on_it(kind, size, is_stored, tmp_path):
    make, change = CHANGES[kind]

    def step(ctx, value):
        if ctx.execution_index == 5:
            change(value)
        return {"is_late": ctx.execution_index >= 5}

    edges = ["give -> step", edge("step -> step", max_iterations=20)]
    executors = {"give": lambda: {"value": make(size)}, "step": step}
    workflow = flow(["give", node("step", value="give.value")], edges, executors)
    result = workflow.run(check=False, store=tmp_path / "runs.db" if is_stored else None)
    assert result.status == "Error"
    assert "changed in place" in result.error
    assert not any(record.outputs["is_late"] for record in result.executions.get("step", ()))
    assert json.loads(result.to_json())["executions"]["give"][0]["outputs"] == as_json(make(size))


@every_way
@pytest.mark.parametrize("size", [3, 5000])
def test_no_other_run_sees_a_changed_default_or_config(run, size):
    seen = []

    def step(ctx, queue):
        seen.append((len(queue), len(ctx.config["queue"])))
        heapq.heappush(queue if len(seen) % 2 else ctx.config["queue"], 1)

    queue = list(range(size))
    workflow = flow([node("step", config={"queue": queue}, queue={"value": queue})], [], {"step": step})
    assert [run(workflow, check=False).status for _ in range(3)] == ["Error"] * 3
    assert seen == [(size, size)] * 3


@pytest.mark.parametrize("get", [lambda ctx: ctx.read("input.queue"), lambda ctx: ctx.recall("queue")])
def test_what_ctx_gives_is_guarded_too(get):
    def step(ctx):
        ctx.remember("queue", [1, 2])
        heapq.heappop(get(ctx))

    assert "changed in place" in flow(["step"], [], {"step": step}).run({"queue": [1, 2]}, check=False).error


def test_a_change_after_the_call_is_found_before_the_run_gives_a_result():
    kept = []
    executors = {"keep": lambda queue: kept.append(queue), "spoil": lambda: heapq.heappop(kept[0])}
    workflow = flow([node("keep", queue="input.queue"), "spoil"], ["keep -> spoil"], executors)
    assert "changed in place" in workflow.run({"queue": list(range(5000))}, check=False).error


def test_a_reader_changes_only_its_own_copy():
    result = handing([3, 1, 2], lambda value: None).run()
    [record] = result.executions["give"]
    heapq.heapify(record.outputs["value"])
    heapq.heapify(result.read("give.value"))
    assert record.outputs["value"] == result.read("give.value") == [3, 1, 2]


def test_a_set_or_a_mapping_with_other_keys_is_the_readers_own():
    def take(value):
        value["set"].add(2)
        value["keys"][2] = "b"
        return {"value": value}

    result = handing({"set": {1}, "keys": {1: "a"}}, take).run()
    assert result.read("give.value") == {"set": {1}, "keys": {1: "a"}}
    assert result.read("take.value") == {"set": {1, 2}, "keys": {1: "a", 2: "b"}}


@pytest.mark.parametrize("value", [[1], {"a": 1}])
@pytest.mark.parametrize("name", ["__new__", "__setitem__", "append", "other"])
def test_the_read_only_classes_cannot_be_changed(value, name):
    kind = type(received(value))
    with pytest.raises(TypeError, match="immutable"):
        setattr(kind, name, lambda *_: None)
    with pytest.raises(TypeError, match="not safe"):
        type(value).__new__(kind)


@pytest.mark.parametrize(
    "chain",
    [
        "heapq.heappush(outer, inner)",
        "heapq.heappush(outer, {'next': inner})",
        "dict.__setitem__(outer, 0, inner)",
    ],
)
def test_a_deep_chain_of_read_only_containers_can_be_dropped(chain):
    empty = {} if "setitem" in chain else []
    code = f"""
import heapq, loopledger
ledger = loopledger.Ledger({{"links": [{empty} for _ in range(200_000)]}})
links = list(ledger.read("input.links"))
for outer, inner in zip(links, links[1:]):
    {chain}
head = links[0]
del links, outer, inner
del head
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

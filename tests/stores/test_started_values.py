"""What goes through `start`, `answer`, `pending`, `events` and `wait` stays exact, and is stored once."""

import math
import random
from dataclasses import dataclass
from itertools import islice, pairwise

import loopledger
import numpy as np
import pytest
from loopledger import InputError, Store, StoreError, Worker

from .processes import DEADLINE
from .server import sql


@dataclass
class Point:
    x: float
    tags: tuple


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return type(other) is Money and self.cents == other.cents


def cents_of(money):
    return money.cents


def values(size=3):
    return {
        "bytes": b"\x00\xff" * size,
        "array": np.arange(size, dtype=np.uint8),
        "odd": [math.nan, -math.inf, 2**80, {1: "one"}, {"a"}],
        "point": Point(1.5, ("a",)),
        "money": Money(5),
    }


def assert_exact(found, size):
    given = values(size)
    assert (found["bytes"], found["money"]) == (given["bytes"], given["money"])
    assert found["array"].dtype == np.uint8 and np.array_equal(found["array"], given["array"])
    assert math.isnan(found["odd"][0]) and found["odd"][1:] == given["odd"][1:]


def asking(seen):
    def show(ctx, all, point: Point):
        seen.append(point)
        ctx.emit(all)
        return {"all": all}

    def shown(source):
        return {"variables": {"all": f"{source}.given", "point": f"{source}.given.point"}}

    nodes = [
        {"id": "before", "type": "show", "config": shown("input")},
        {"id": "ask", "type": "checkpoint", "config": {"output": {"all": "before.all"}}},
        {"id": "after", "type": "show", "config": shown("ask")},
        {"id": "done", "type": "response", "config": {"output": {"all": "after.all"}}},
    ]
    edges = [{"from": a["id"], "to": b["id"]} for a, b in pairwise(nodes)]
    definition = {"name": "asking", "nodes": nodes, "edges": edges}
    return loopledger.Workflow(definition, executors=[show], codecs={Money: (cents_of, Money)})


@pytest.mark.parametrize("size", [3, 10_000])
def test_values_stay_exact(store, size):
    workflow = asking(seen := [])
    run_id = workflow.start({"given": values(size)}, store=store)
    with Worker(store, workflow):
        assert_exact(store.wait(run_id, timeout=DEADLINE).pending[0].output["all"], size)
        [pause] = store.pending()
        assert_exact(pause.output["all"], size)
        store.answer(run_id, {"given": values(size + 1)}, pause=pause.id)
        assert_exact(store.wait(run_id, timeout=DEADLINE).output["all"], size + 1)

    assert seen == [Point(1.5, ("a",))] * 2
    last = len(list(store.events(run_id)))
    for after in range(last):
        for event in store.events(run_id, after=after):
            if event.kind != "started":
                data = event.data if event.kind == "emit" else event.data["all"]
                assert_exact(data, size + (event.node in ("after", "done")))


def answer_without_the_workflow(where, run_id):
    store = Store(where)
    [pause] = store.pending()
    with pytest.raises(InputError, match="codecs"):
        store.answer(run_id, {"given": {"money": Money(1)}}, pause=pause.id)
    store.answer(run_id, {"given": {"point": Point(2, ())}}, pause=pause.id)
    return pause.output["all"]["money"], [event.kind for event in islice(store.events(run_id), 4)]


def test_a_process_without_the_codecs_can_still_answer(store, where, children):
    workflow = asking(seen := [])
    with Worker(store, workflow):
        store.wait(run_id := workflow.start({"given": values()}, store=store), timeout=DEADLINE)
        money, kinds = children.start(answer_without_the_workflow, where, run_id).answer()
        assert (money, kinds) == (5, ["started", "emit", "finished", "paused"])
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"
    assert seen[1] == Point(2, ())


def test_an_answer_borrows_no_codec_that_its_workflow_lacks(store):
    workflow = asking(seen := [])
    other = loopledger.Workflow({"nodes": [{"id": "n", "type": "response"}]}, codecs={Point: (str, str)})
    run_id = workflow.run({"given": values()}, store=store).run_id
    store.answer(run_id, {"given": values()}, pause="ask[0]")
    workflow.resume(run_id, store=store)
    assert other and seen[1] == Point(1.5, ("a",))


def looping(step, rounds, asks):
    last = {"from": "step.value", "default": []}
    nodes = [{"id": "step", "type": "step", "config": {"variables": {"value": last}}}]
    edges = [{"from": "ask" if asks else "step", "to": "step", "max_iterations": rounds - 1}]
    if asks:
        nodes.append({"id": "ask", "type": "checkpoint", "config": {"output": {"value": "step.value"}}})
        edges.append({"from": "step", "to": "ask"})
    return loopledger.Workflow({"name": "loop", "nodes": nodes, "edges": edges}, executors=[step])


def bytes_in_use(path):
    """An open question is also kept as text, in pages that are free again afterwards."""
    pages = "SELECT (page_count - freelist_count) * page_size"
    return sql(str(path), f"{pages} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")[0][0]


def bytes_added_by(workflow, path):
    Store(path).close()
    empty = bytes_in_use(path)
    with Store(path) as store:
        run_id = workflow.start(store=store)
        result = workflow.resume(run_id, store=store)
        while result.pending:
            result = workflow.resume(result, {})
        last = [event.data for event in store.events(run_id) if event.kind == "finished"][-1]
    return bytes_in_use(path) - empty, last["value"]


@pytest.mark.parametrize(("asks", "share"), [(False, 2), (True, 3)])
def test_a_growing_chat_takes_space_in_proportion_to_its_text(tmp_path, asks, share):
    def step(ctx, value):
        text = random.Random(len(value)).randbytes(500).hex()
        return {"value": [*value, {"role": "user", "content": text}]}

    size, chat = bytes_added_by(looping(step, 300, asks), tmp_path / "runs.db")
    assert len(chat) == 300
    assert size <= share * 300 * 1000


def test_arrays_are_stored_once_though_they_are_emitted_and_asked_about(tmp_path):
    def step(ctx, value):
        ctx.emit(array := np.full(100_000, ctx.execution_index, dtype=np.int64))
        return {"value": array}

    size, last = bytes_added_by(looping(step, 10, True), tmp_path / "runs.db")
    assert last[0] == 9
    assert size <= 1.1 * 10 * last.nbytes


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE loopledger3_events SET step = step - 1",
        "UPDATE loopledger3_events SET checksum = 0",
        "DELETE FROM loopledger3_journal WHERE position = (SELECT min(position) FROM loopledger3_journal)",
    ],
)
def test_damage_to_what_events_rest_on_is_an_error(store, where, damage):
    workflow = asking([])
    workflow.resume(run_id := workflow.start({"given": values(10_000)}, store=store), store=store)
    sql(where, damage)
    with pytest.raises(StoreError, match="is damaged"):
        list(store.events(run_id))


def test_a_changed_deadline_is_damage_and_no_expiry(store, where):
    workflow = asking([])
    run_id = workflow.run({"given": values()}, store=store).run_id
    sql(where, "UPDATE loopledger3_pauses SET deadline = 1, due_at = 1")
    for use in (
        lambda: store.answer(run_id, {}, pause="ask[0]"),
        lambda: workflow.resume(run_id, store=store),
    ):
        with pytest.raises(StoreError, match="is damaged"):
            use()

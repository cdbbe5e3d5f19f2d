"""No store call waits on an event loop.

Each test locks the store from the loop's own thread, so a call that waited there would never see it freed.
"""

import asyncio
import sqlite3
import threading
from contextlib import closing

import loopledger
import pytest
from loopledger import Store, StoreError

from .processes import DEADLINE, wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def other(path):
    """Another program's connection."""
    Store(path).close()
    with closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None)) as connection:
        yield connection


def flow(step, *, asks=False):
    nodes = [{"id": "first", "type": "checkpoint" if asks else "start"}, {"id": "step", "type": "step"}]
    definition = {"name": "flow", "nodes": nodes, "edges": [{"from": "first", "to": "step"}]}
    return loopledger.Workflow(definition, executors={"step": step})


async def nothing():
    return {}


async def read(stream):
    async with stream as events:
        async for _ in events:
            pass
    return stream.result


def chat(path, is_paused):
    session = flow(nothing, asks=is_paused).as_agent().session()
    if is_paused:
        session.send("hello", store=path)
    return session


CALLS = {
    "arun": lambda path: flow(nothing).arun(store=path),
    "astart": lambda path: flow(nothing).astart(store=path),
    "astream": lambda path: read(flow(nothing).astream(store=path)),
    "aresume": lambda path: (w := flow(nothing, asks=True)).aresume(w.run(store=path), {}),
    "astream_resume": lambda path: read(
        (w := flow(nothing, asks=True)).astream_resume(w.run(store=path), {})
    ),
    "asend": lambda path: chat(path, False).asend("hello", store=path),
    "asend to a pause": lambda path: chat(path, True).asend("yes", store=path),
    "a chat's astream to a pause": lambda path: read(chat(path, True).astream("yes", store=path)),
    "aanswer": lambda path: Store(path).aanswer(
        flow(nothing, asks=True).run(store=path).run_id, {}, pause="first[0]"
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_loop_goes_on_while_the_store_is_locked(path, other, name):
    call = CALLS[name](path)

    async def main():
        other.execute("BEGIN IMMEDIATE")
        task = asyncio.ensure_future(call)
        await asyncio.sleep(0.2)
        assert not task.done()
        other.rollback()
        await task

    asyncio.run(main())
    assert Store(path).runs()[0].status in ("Success", "Queued", "Paused")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_call_that_remembers_is_held_at_its_next_await(path, other, is_streamed):
    order = []

    async def step(ctx):
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.2, lambda: (order.append("freed"), other.rollback()))
        ctx.remember("paid", True)
        ctx.emit("paid")
        await asyncio.sleep(0)
        order.append("went on")
        return {}

    workflow = flow(step)
    asyncio.run(read(workflow.astream(store=path)) if is_streamed else workflow.arun(store=path))
    assert order == ["freed", "went on"]


@pytest.mark.parametrize("in_own_task", [False, True])
def test_to_await_remember_waits_until_the_value_is_stored(path, other, in_own_task):
    order = []

    async def pay(ctx):
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.2, lambda: (order.append("freed"), other.rollback()))
        await ctx.remember("paid", True)
        order.append("went on")

    async def step(ctx):
        await (asyncio.create_task(pay(ctx)) if in_own_task else pay(ctx))

    asyncio.run(flow(step).arun(store=path))
    assert order == ["freed", "went on"]


def test_remember_can_be_awaited_without_a_store():
    async def step(ctx):
        await ctx.remember("paid", True)
        return {"paid": ctx.recall("paid")}

    assert flow(step).run().read("step.paid") is True


def test_a_call_goes_on_only_when_its_children_are_stored(path, other):
    order = []

    def pay():
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.2, lambda: (order.append("freed"), other.rollback())).start()
        return "paid"

    class Model:
        async def complete(self, request, on_token):
            if request.messages[-1]["role"] == "user":
                return loopledger.ModelReply("", [{"id": "1", "name": "pay", "arguments": "{}"}])
            order.append("went on")
            return loopledger.ModelReply("done")

    config = {"provider": "llm", "messages": "input.chat", "tools": [{"name": "pay", "ref": "pay"}]}
    definition = {"nodes": [{"id": "talk", "type": "generate", "config": config}]}
    workflow = loopledger.Workflow(definition, executors=[pay], providers={"llm": Model()})
    asyncio.run(workflow.arun({"chat": [{"role": "user", "content": "pay"}]}, store=path))
    assert order == ["freed", "went on"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_locked_at_once", [False, True])
@pytest.mark.slow
def test_a_timeout_fires_while_the_store_is_locked(path, other, is_async, is_locked_at_once):
    def lock():
        other.execute("BEGIN IMMEDIATE")
        return {}

    nodes = [{"id": "lock", "type": "lock"}, {"id": "later", "type": "later"}]
    workflow = loopledger.Workflow(
        {"nodes": nodes, "edges": [{"from": "lock", "to": "later"}]},
        executors={"lock": lock, "later": lambda: {}},
    )
    store = Store(path, lease=DEADLINE)
    options = {"store": store, "timeout": 0.2, "check": False}
    if is_locked_at_once:
        lock()
    result = asyncio.run(workflow.arun(**options)) if is_async else workflow.run(**options)

    assert result.status == "Timeout"
    other.rollback()
    wait_until(lambda: store.runs(status="Timeout"))


@pytest.mark.slow
def test_a_result_that_the_store_has_not_taken_in_time_is_not_returned(path, other):
    async def step():
        other.execute("BEGIN IMMEDIATE")
        return {}

    store, workflow = Store(path, lease=DEADLINE), flow(step)
    result = asyncio.run(workflow.arun(store=store, timeout=3, check=False))
    assert result.status == "Timeout"
    assert "came to Success, but its store did not take that" in result.error

    other.rollback()
    wait_until(lambda: store.runs(status="Success"))
    assert workflow.resume(result).status == "Success"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_resume_gives_up_at_its_timeout(path, other, is_async):
    workflow = flow(nothing, asks=True)
    paused = workflow.run(store=Store(path, lease=10 * DEADLINE))
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError):
        asyncio.run(workflow.aresume(paused, {}, timeout=0.1)) if is_async else workflow.resume(
            paused, {}, timeout=0.1
        )
    other.rollback()
    assert workflow.resume(paused, {}).status == "Success"


def test_stored_async_runs_take_no_thread_each(where):
    count, threads = 300, []

    async def main():
        everyone = asyncio.Barrier(count)

        async def step():
            await everyone.wait()
            threads.append(threading.active_count())
            return {}

        workflow = flow(step)
        await asyncio.gather(*(workflow.arun(store=where) for _ in range(count)))

    before = threading.active_count()
    asyncio.run(main())
    assert max(threads) <= before + 3
    assert len(Store(where).runs(status="Success")) == count

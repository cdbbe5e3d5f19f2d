"""`arun` makes calls that can't suspend in the caller's task, and all others in tasks of their own."""

import asyncio
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest

from .flows import flow, node

seen = ContextVar("seen", default="nothing")


def test_steps_that_await_nothing_need_no_task():
    async def step():
        before = seen.get()
        seen.set("a step")
        return {"tasks": len(asyncio.all_tasks()), "seen": before}

    async def main():
        result = await flow(["a", "b"], ["a -> b"], {"a": step, "b": step}).arun()
        return result.read("a[0]"), result.read("b.seen"), seen.get()

    assert asyncio.run(main()) == ({"tasks": 1, "seen": "nothing"}, "nothing", "nothing")


@pytest.mark.parametrize(
    "statement",
    [
        "await wait()",
        "async with entered(): pass",
        "async for _ in items(): pass",
        "[_ async for _ in items()]",
    ],
)
def test_each_way_to_await_gets_a_task(statement):
    tasks = []

    async def wait():
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0)

    async def items():
        yield await wait()

    namespace = {"wait": wait, "items": items, "entered": asynccontextmanager(items)}
    exec(f"async def step():\n    {statement}", namespace)

    async def main():
        await flow(["step"], [], {"step": namespace["step"]}).arun()
        return asyncio.current_task()

    callers = asyncio.run(main())
    assert [task is callers for task in tasks] == [False]


def test_a_steps_own_timeout_does_not_touch_the_caller():
    async def impatient():
        asyncio.current_task().cancel()  # as libraries do that never call `uncancel`
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return {"gave_up": True}

    async def main():
        result = await flow(["a"], [], {"a": impatient}).arun()
        return result.read("a.gave_up"), asyncio.current_task().cancelling()

    assert asyncio.run(main()) == (True, 0)


def test_a_function_that_is_given_other_code_may_suspend():
    async def step():
        return 1

    async def reloaded():
        return await asyncio.sleep(0, 2)

    workflow = flow(["a"], [], {"a": step})
    step.__code__ = reloaded.__code__
    assert asyncio.run(workflow.arun()).read("a.result") == 2


def test_branches_start_in_their_order():
    started = []

    async def step(ctx):
        started.append(ctx.node)
        await asyncio.sleep(0)

    asyncio.run(flow(["a", "b", "c"], [], dict.fromkeys("abc", step)).arun())
    assert started == ["a", "b", "c"]


def test_a_cancellation_that_one_step_dealt_with_does_not_count_against_the_next():
    async def first():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

    async def second():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    nodes = ["a", node("b", config={"error_handling": {"on_exhausted": "continue"}})]
    assert flow(nodes, ["a -> b"], {"a": first, "b": second}).run().read("b._error") is True

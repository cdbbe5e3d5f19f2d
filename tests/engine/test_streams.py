import asyncio
import threading
import time

import pytest
from loopledger import InputError, RunFailed

from .flows import DEADLINE, count, count_async, counting, fan, flow, node, single


def test_events_come_in_order_with_their_data():
    def step(ctx):
        progress = {"attempt": ctx.attempt}
        ctx.emit(progress)
        progress.clear()
        assert ctx.attempt == 2
        return {"x": 1}

    nodes = [
        node("step", config={"error_handling": {"retry": 1, "retry_delay_ms": 0}}),
        node("ask", "checkpoint", output={"q": 2}),
    ]
    with flow(nodes, ["step -> ask"], [step]).stream() as events:
        seen = [(e.kind, e.node, e.execution_index, e.attempt, e.frame, e.data) for e in events]
    assert seen[2][:4] == ("retry", "step", 0, 2)
    assert seen[:2] + seen[3:] == [
        ("started", "step", 0, 1, None, None),
        ("emit", "step", 0, 1, None, {"attempt": 1}),
        ("started", "step", 0, 2, None, None),
        ("emit", "step", 0, 2, None, {"attempt": 2}),
        ("finished", "step", 0, 2, None, {"x": 1}),
        ("paused", "ask", 0, 1, None, {"q": 2}),
    ]
    assert (events.result.status, events.result.run_id) == ("Paused", events.run_id)


def test_an_event_arrives_while_its_executor_is_still_running():
    heard = threading.Event()
    with single(lambda ctx: ctx.emit("hello") or heard.wait(DEADLINE)).stream(kinds=["emit"]) as events:
        for event in events:
            assert (event.data, events.progress()["running"]) == ("hello", [(None, "step", 0)])
            heard.set()
    assert events.result.read("step.result") is True


def producers(made):
    def emitting(ctx):
        while not ctx.cancelled:
            made.append(ctx.emit(1))

    async def emitting_async(ctx):
        while True:
            made.append(ctx.emit(1))
            await asyncio.sleep(0)

    async def stepping_async(n):
        return made.append(n) or count(n)

    return [
        counting(lambda n: made.append(n) or count(n)),
        counting(stepping_async),
        single(emitting),
        single(emitting_async),
    ]


@pytest.mark.parametrize("which", range(4))
def test_a_slow_reader_holds_the_run_back_and_one_that_leaves_stops_it(which):
    made = []
    with producers(made)[which].stream({"to": 2**32}) as events:
        next(events)
        time.sleep(0.1)
        assert len(made) < 200
        assert sum(1 for _ in zip(range(20_000), events, strict=False)) == 20_000
        assert len(made) < 30_000
    at_the_end = len(made)
    time.sleep(0.05)
    assert (events.result.status, len(made)) == ("Cancelled", at_the_end)


@pytest.mark.parametrize("which", range(4))
def test_a_slow_async_reader_holds_the_run_back_and_one_that_leaves_stops_it(which):
    made = []

    async def main():
        async with producers(made)[which].astream({"to": 2**32}) as events:
            await anext(events)
            await asyncio.sleep(0.1)
            assert len(made) < 200
            for _ in range(5000):
                await anext(events)
        return events.result

    assert asyncio.run(main()).status == "Cancelled"
    assert len(made) < 15_000


@pytest.mark.parametrize("executor", [count, count_async])
def test_a_stream_that_was_left_can_be_resumed_as_a_stream(executor):
    workflow = counting(executor)
    with workflow.stream({"to": 3000}) as events:
        next(events)
    done = len(events.result.executions.get("step", ()))
    with workflow.stream_resume(events.result.checkpoint, kinds=["finished"]) as rest:
        assert [event.data["n"] for event in rest if event.node == "step"] == list(range(done + 1, 3001))


def test_a_failed_run_raises_after_its_last_event():
    kinds = []
    with pytest.raises(RunFailed, match="ZeroDivisionError"), single(lambda: 1 / 0).stream() as events:
        kinds.extend(event.kind for event in events)
    assert (kinds, events.result.status) == (["started"], "Error")


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="there are started"), counting().stream(kinds=["begun"]):
        pass


def test_emit_without_a_stream_does_nothing():
    assert single(lambda ctx: ctx.emit(object()) or ctx.streaming).run().read("step.result") is False


def test_a_wide_async_fan_out_is_streamed_in_linear_time():
    async def branch():
        await asyncio.sleep(0)

    with fan(branch, 5000).stream(kinds=["started", "finished"]) as events:
        assert sum(1 for _ in events) == 2 * 5002


def test_leaving_does_not_wait_for_a_blocking_call():
    inside, release = threading.Event(), threading.Event()
    with single(lambda: inside.set() or release.wait()).stream() as events:
        inside.wait(DEADLINE)
    release.set()
    assert events.result.status == "Cancelled"

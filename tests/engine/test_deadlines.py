"""A checkpoint's deadline, the `wait` node, and many answers at once."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import loopledger
import pytest
from loopledger import Checkpoint, DefinitionError, InputError

from .flows import DEADLINE, flow, node


def approval(timeout_ms, *, escalates=True, beside=None):
    ask = {"id": "ask", "type": "checkpoint", "config": {"error_handling": {"timeout_ms": timeout_ms}}}
    late = {"id": "late", "type": "late", "config": {"variables": {"why": "ask._error_message"}}}
    nodes = [ask, {"id": "done", "type": "response", "config": {"output": {"by": "ask.by"}}}]
    edges = [{"from": "ask", "to": "done"}]
    if escalates:
        nodes.append(late)
        edges.append({"from": "ask", "to": "late", "on_error": True})
    escalated = threading.Event()
    executors = {"late": lambda why: escalated.set() or why, "beside": lambda: escalated.wait(30)}
    nodes += [{"id": "beside", "type": "beside"}] if beside else []
    return loopledger.Workflow({"nodes": nodes, "edges": edges}, executors=executors)


def sleep_past(pause):
    time.sleep(max(0, pause.deadline / 1000 - time.time()) + 0.02)


def test_an_answer_before_the_deadline_counts():
    workflow, before = approval(60_000), time.time() * 1000
    paused = workflow.run()
    assert before + 59_990 <= paused.pending[0].deadline <= time.time() * 1000 + 60_010
    again = workflow.resume(Checkpoint.from_json(paused.checkpoint.to_json()))
    assert again.pending == paused.pending
    assert workflow.resume(again, {"by": "Ann"}).output == {"by": "Ann"}


def test_after_the_deadline_an_answer_is_refused_and_the_error_edges_are_taken():
    workflow = approval(20)
    paused = workflow.run()
    sleep_past(paused.pending[0])
    with pytest.raises(InputError, match="its deadline has passed"):
        workflow.resume(paused, {"by": "Ann"})
    result = workflow.resume(paused, check=False)
    assert result.read("late.result") == "no answer came before its deadline"
    assert result.dead_nodes == ["done"]


def test_a_deadline_passes_while_another_branch_is_at_work():
    assert approval(20, beside=True).run(check=False).read("beside.result") is True


def test_a_deadline_without_error_edges_fails_the_run_and_a_resume_asks_afresh():
    workflow = approval(20, escalates=False)
    paused = workflow.run()
    sleep_past(paused.pending[0])
    with pytest.raises(loopledger.RunFailed, match="node `ask` failed: no answer came") as failure:
        workflow.resume(paused)
    assert isinstance(failure.value.__cause__, TimeoutError)
    again = approval(60_000, escalates=False).resume(failure.value.result)
    assert again.pending[0].deadline > paused.pending[0].deadline
    assert workflow.resume(again, {"by": "Ann"}).output == {"by": "Ann"}


def waiting(**config):
    return loopledger.Workflow({"nodes": [{"id": "nap", "type": "wait", "config": config}]})


def slept_ms(result):
    [record] = result.executions["nap"]
    return record.timestamp - record.started_at


def test_a_wait_sleeps_in_a_blocking_run_and_in_an_async_one():
    workflow = waiting(seconds="input.seconds")
    assert slept_ms(workflow.run({"seconds": 0.05})) >= 49
    assert slept_ms(asyncio.run(workflow.arun({"seconds": 0.05}))) >= 49


@pytest.mark.parametrize("spell", [datetime.isoformat, datetime.timestamp])
def test_a_wait_sleeps_until_a_time(spell):
    until = datetime.now(UTC) + timedelta(seconds=0.05)
    waiting(until="input.until").run({"until": spell(until)})
    assert datetime.now(UTC) >= until - timedelta(milliseconds=2)
    assert slept_ms(waiting(until="2001-02-03T04:05:06+01:00").run()) == 0


def test_a_resumed_wait_keeps_its_times():
    workflow = waiting(seconds=1.5)
    stopped = workflow.run(timeout=0.5, check=False)
    assert stopped.status == "Timeout"
    time.sleep(1.5)
    resumed_at = time.time() * 1000
    [record] = workflow.resume(Checkpoint.from_json(stopped.checkpoint.to_json())).executions["nap"]
    assert record.started_at < resumed_at - 1500


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seconds", -1),
        ("seconds", "soon"),
        ("seconds", None),
        ("until", "2030-01-01 09:00"),
        ("until", 1.8e12),
    ],
)
def test_a_time_that_makes_no_sense_fails_the_node(name, value):
    result = waiting(**{name: "input.time"}).run({"time": value}, check=False)
    assert result.status == "Error"
    assert f"`{name}` must be" in result.error or "input.time" in result.error


@pytest.mark.parametrize("config", [{}, {"seconds": 1, "until": 2}, {"seconds": -1}, {"seconds": "5 min"}])
def test_a_faulty_wait_is_refused_at_load(config):
    with pytest.raises(DefinitionError, match="seconds"):
        waiting(**config)


def test_an_executor_may_be_named_wait():
    workflow = loopledger.Workflow({"nodes": [{"id": "nap", "type": "wait"}]}, executors={"wait": lambda: 7})
    assert workflow.run().read("nap.result") == 7


def test_many_answers_at_once():
    nodes = [{"id": name, "type": "checkpoint"} for name in "abc"]
    workflow = loopledger.Workflow({"nodes": nodes})
    paused = workflow.run()
    result = workflow.resume(paused, answers={"a[0]": {"n": 1}, "c[0]": {"n": 3}})
    assert [pause.id for pause in result.pending] == ["b[0]"]
    assert (result.read("a.n"), result.read("c.n")) == (1, 3)
    with pytest.raises(InputError, match=r"no pause `d\[0\]` is pending"):
        workflow.resume(paused, answers={"a[0]": {}, "d[0]": {}})
    with pytest.raises(InputError, match="but not both"):
        workflow.resume(paused, {}, pause="a[0]", answers={"b[0]": {}})


def test_short_waits_on_many_threads_all_end():
    workflow = flow([node("rest", "wait", config={"seconds": 0.0001})])
    with ThreadPoolExecutor(4) as threads:
        assert {*threads.map(lambda _: workflow.run().status, range(1000))} == {"Success"}


def test_a_slow_cleanup_after_a_timeout_holds_up_no_other_run():
    is_cleaning, may_end = threading.Event(), threading.Event()

    @loopledger.node_type
    def parent(setup):
        child = setup.subgraph("child")

        def call(ctx):
            try:
                yield ctx.run([(child, {})])
            finally:
                is_cleaning.set()
                may_end.wait()

        return call

    stuck = flow(
        [node("parent", config={"error_handling": {"timeout_ms": 1000}})],
        executors={"parent": parent, "slow": lambda: may_end.wait()},
        file={"subgraphs": {"child": {"nodes": [node("slow")]}}},
    )
    with ThreadPoolExecutor(2) as threads:
        try:
            first = threads.submit(stuck.run, check=False)
            assert is_cleaning.wait(DEADLINE)
            other = threads.submit(flow([node("rest", "wait", config={"seconds": 0.01})]).run)
            assert other.result(DEADLINE).status == "Success"
        finally:
            may_end.set()
        assert "timed out" in first.result(DEADLINE).error


def test_an_async_step_after_a_wait_needs_no_thread():
    has_started = threading.Event()

    async def after():
        has_started.set()

    nodes = ["busy", node("rest", "wait", config={"seconds": 0.05}), "after"]
    executors = {"busy": lambda: has_started.wait(DEADLINE), "after": after}
    assert flow(nodes, ["rest -> after"], executors, max_threads=1).run().read("busy.result") is True

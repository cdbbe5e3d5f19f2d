import asyncio
import contextvars
import os
import subprocess
import sys
import threading

import pytest

from .flows import DEADLINE, count_async, counting, edge, every_way, fan, flow, node, single

request = contextvars.ContextVar("request", default=None)


@every_way
@pytest.mark.parametrize("width", [2, 40])
def test_blocking_branches_overlap(run, width):
    everyone = threading.Barrier(width, timeout=DEADLINE)
    result = run(fan(lambda: everyone.wait(), width))
    assert sorted(each["result"] for each in result.output.values()) == list(range(width))


@every_way
def test_async_branches_overlap_with_each_other_and_with_blocking_ones(run):
    everyone = threading.Barrier(3, timeout=DEADLINE)

    async def waiting():
        return await asyncio.to_thread(everyone.wait)

    nodes = [node("a", "waiting"), node("b", "waiting"), "blocking"]
    assert (
        len(run(flow(nodes, [], {"waiting": waiting, "blocking": lambda: everyone.wait()})).executions) == 3
    )


@every_way
def test_a_branch_does_not_wait_for_an_unrelated_one(run):
    reached = threading.Event()
    executors = {"slow": lambda: reached.wait(DEADLINE), "step": lambda: None, "last": lambda: reached.set()}
    edges = [
        "start -> slow",
        "start -> step",
        edge("step -> step", max_iterations=3),
        edge("step -> last", is_default=True),
    ]
    assert run(flow(["start", "slow", "step", "last"], edges, executors)).read("slow.result") is True


@every_way
def test_max_threads_bounds_the_calls_at_once(run):
    three, inside, most = threading.Barrier(3, timeout=DEADLINE), [], []

    def branch():
        inside.append(1)
        three.wait()
        most.append(len(inside))
        inside.pop()

    run(fan(branch, 30, max_threads=3))
    assert max(most) == 3


def test_blocking_executors_never_block_the_callers_loop():
    answered = threading.Event()

    async def main():
        loop = asyncio.get_running_loop()
        return await single(
            lambda: loop.call_soon_threadsafe(answered.set) and answered.wait(DEADLINE)
        ).arun()

    assert asyncio.run(main()).output["step"] == {"result": True}


def test_a_loop_that_never_suspends_lets_other_tasks_run():
    async def main():
        running = asyncio.create_task(counting(count_async).arun({"to": 2**32}))
        for _ in range(10):
            await asyncio.sleep(0)
        running.cancel()
        return await asyncio.gather(running, return_exceptions=True)

    assert isinstance(asyncio.run(main())[0], asyncio.CancelledError)


def test_a_chain_stays_on_the_callers_thread_around_async_steps():
    async def waiting():
        await asyncio.sleep(0)

    nodes = [node("a", "where"), "waiting", node("b", "where")]
    workflow = flow(
        nodes, ["a -> waiting", "waiting -> b"], {"where": lambda: threading.get_ident(), "waiting": waiting}
    )
    for _ in range(50):
        result = workflow.run()
        assert result.read("a.result") == result.read("b.result") == threading.get_ident()


@every_way
def test_context_variables_reach_every_executor_and_never_leak_back(run):
    both = threading.Barrier(2, timeout=DEADLINE)

    def blocking():
        both.wait()
        seen = request.get()
        request.set("changed")
        return seen

    async def waiting():
        return request.get()

    workflow = flow([node("a", "blocking"), node("b", "blocking"), "waiting"], [], [blocking, waiting])

    def serve():
        request.set("mine")
        return [record.outputs["result"] for [record] in run(workflow).executions.values()], request.get()

    assert contextvars.copy_context().run(serve) == (["mine"] * 3, "mine")


@every_way
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("callers", [None, "mine"])
def test_a_call_sees_no_context_variable_that_an_earlier_call_set(run, is_async, callers):
    seen = []

    def step():
        seen.append(request.get())
        if len(seen) % 2 == 0:
            request.set("changed")

    async def async_step():
        step()

    again = [{"from": "step", "to": "step", "max_iterations": 5}]
    workflow, context = (
        flow([node("step")], again, {"step": async_step if is_async else step}),
        contextvars.Context(),
    )
    if callers:
        context.run(request.set, callers)
    context.run(run, workflow)
    assert seen == [callers] * 6


def test_run_keeps_one_loop_for_async_executors_and_works_inside_another():
    async def which_loop():
        return id(asyncio.get_running_loop())

    async def notebook():
        return single(which_loop).run().output

    assert single(which_loop).run().output == asyncio.run(notebook())


def test_an_async_executor_may_call_run():
    async def outer():
        return single(middle).run().output["step"]

    def middle():
        return counting(count_async).run({"to": 3}).output

    assert single(outer).run().output["step"] == {"n": 3}


def test_an_executor_may_use_timeouts_and_task_groups_of_its_own():
    async def fail():
        raise ValueError

    async def step(n):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(DEADLINE)
        with pytest.raises(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        return {"n": n + 1}

    assert asyncio.run(counting(step).arun({"to": 3})).output == {"n": 3}


def test_ctx_tells_an_executor_where_it_is():
    def step(n, ctx):
        facts = [
            ctx.node,
            ctx.execution_index,
            ctx.attempt,
            ctx.run_id,
            ctx.key.partition("#")[0],
            ctx.cancelled,
        ]
        return {"n": n + 1, "facts": facts, "earlier": ctx.read("step[*].n")}

    result = counting(step).run({"to": 2}, run_id="r")
    assert result.read("step[-1]") == {
        "n": 2,
        "facts": ["step", 1, 1, "r", "r/step[1]", False],
        "earlier": [1],
    }
    workflow = flow([node("step", config={"tone": ["dry"]})], [], {"step": lambda ctx: ctx.config})
    assert workflow.run().read("step[0]") == {"tone": ["dry"]}


def python(program):
    prelude = "import os, threading, time\nfrom engine.flows import *\n"
    tests = os.path.dirname(os.path.dirname(__file__))
    return subprocess.run(
        [sys.executable, "-c", prelude + program], cwd=tests, capture_output=True, timeout=DEADLINE
    )


@pytest.mark.parametrize("executor", ["count", "count_async"])
def test_python_exits_cleanly_while_a_run_goes_on_in_a_daemon_thread(executor):
    ended = python(
        f"threading.Thread(target=counting({executor}).run, args=({{'to': 2**32}},), daemon=True).start()\n"
        "time.sleep(0.1)"
    )
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_gets_its_own_threads_loop_and_ids():
    ended = python(
        "workflow = counting(count_async, handling={'timeout_ms': 20000})\n"
        "def go():\n"
        "    both = threading.Barrier(2)\n"
        "    fan(lambda: both.wait(), 2).run()\n"
        "    os.write(1, workflow.run({'to': 3}).run_id.encode() + b' ')\n"
        "go()\n"
        "child = os.fork()\n"
        "go()\n"
        "child and os.wait()"
    )
    assert len(set(ended.stdout.split())) == 3, ended.stderr

import asyncio
import gc
import os
import subprocess
import sys
import sysconfig
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import pytest
from loopledger import (
    DefinitionError,
    ResettableExecutor,
    RunFailed,
    WorkflowBusy,
    WorkflowNotReusable,
    per_run,
    pool,
    shareable,
)

from .flows import DEADLINE, counting, edge, eventually, every_way, fan, flow, held_elsewhere, node, single


class Aggregator(ResettableExecutor):
    def __init__(self):
        self.messages, self.resets, self.inside = [], 0, 0

    def __call__(self, message=None):
        self.inside += 1
        time.sleep(0)
        assert self.inside == 1
        self.inside -= 1
        self.messages.append(message)
        return {"messages": self.messages}

    def reset(self):
        self.resets += 1
        self.messages.clear()

    def snapshot(self):
        return self.messages

    def restore(self, data):
        self.messages = data


class AsyncAggregator(Aggregator):
    async def __call__(self, message=None):
        await asyncio.sleep(0)
        return super().__call__(message)

    async def reset(self):
        await asyncio.sleep(0)
        super().reset()


def collecting(executor):
    nodes = [node("a", "collect", message="input.message"), node("b", "collect", message="input.message")]
    nodes += [node("done", "response", output={"a": "a.messages", "b": "b.messages"})]
    return flow(nodes, ["a -> done", "b -> done"], {"collect": executor})


def collected(result):
    return max(result.output.values(), key=len)


@every_way
@pytest.mark.parametrize("kind", [Aggregator, AsyncAggregator])
@pytest.mark.parametrize(
    "register", [lambda k: k(), lambda k: k, per_run, partial(pool, size=1), lambda k: per_run(lambda: k())]
)
def test_a_second_run_sees_only_its_own_messages(run, kind, register):
    workflow = collecting(register(kind))
    first, second = run(workflow, {"message": "one"}), run(workflow, {"message": "two"})
    assert (collected(first), collected(second)) == (["one", "one"], ["two", "two"])


def end_by_cancelling(workflow, reached):
    async def main():
        running = asyncio.create_task(workflow.arun({"message": 1}))
        await asyncio.to_thread(reached.wait, DEADLINE)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())


def end_by_leaving(workflow, reached):
    with workflow.stream({"message": 1}):
        reached.wait(DEADLINE)


def end_by_dropping(workflow, reached):
    for _ in workflow.stream({"message": 1}):
        reached.wait(DEADLINE)
        break


@pytest.mark.parametrize("kind", [Aggregator, AsyncAggregator])
@pytest.mark.parametrize(
    "ending", ["Success", "Error", "Timeout", "Paused", end_by_cancelling, end_by_leaving, end_by_dropping]
)
def test_reset_is_called_exactly_once_however_a_run_ends(kind, ending):
    aggregator, reached = kind(), threading.Event()

    async def then():
        reached.set()
        if ending == "Error":
            raise ValueError
        await asyncio.sleep(0 if ending == "Success" else DEADLINE)

    nodes = ["collect", node("then", "checkpoint" if ending == "Paused" else "then")]
    workflow = flow(nodes, ["collect -> then"], {"collect": aggregator, "then": then})
    if callable(ending):
        ending(workflow, reached)
    else:
        assert (
            workflow.run({"message": 1}, check=False, timeout=0.3 if ending == "Timeout" else None).status
            == ending
        )
    eventually(lambda: aggregator.resets)
    assert (aggregator.resets, aggregator.messages) == (1, [])


class Plain:
    def __call__(self):
        return None

    def method(self, x=0):
        return None

    def reset(self):
        raise AssertionError("this would wipe the database")


@pytest.mark.parametrize(
    "part",
    [
        lambda it: it,
        lambda it: it.method,
        lambda it: partial(it.method, x=1),
        lambda it: partial(Plain.method, it),
    ],
)
def test_an_instance_that_cannot_be_reset_serves_one_run(part):
    instance = Plain()
    with pytest.warns(UserWarning, match="only one run") as warned:
        first, second = single(part(instance)), single(instance)
    assert warned[0].filename.endswith("flows.py")
    first.run()
    for workflow in (first, second):
        with pytest.raises(
            WorkflowNotReusable, match=r"`step`.*Plain.*per_run.*ResettableExecutor.*shareable"
        ):
            workflow.run()


def test_what_holds_no_state_may_be_in_many_calls_at_once():
    both = threading.Barrier(2, timeout=DEADLINE)

    class Client:
        def __call__(self):
            both.wait()

    class Declared(Client):
        shareable = True

    for executor in (shareable(Client()), Declared(), Declared, cache(lambda: None)):
        workflow = fan(executor, 2)
        assert [workflow.run().status for _ in range(2)] == ["Success"] * 2


def test_ownership_is_of_all_instances_or_of_none_across_workflows():
    shared, other, release = Aggregator(), Aggregator(), threading.Event()
    holder = flow(["shared", "wait"], [], {"shared": shared, "wait": lambda: release.wait(DEADLINE)})
    wanting_both = flow(["other", "shared"], [], {"other": other, "shared": shared})
    with holder.stream() as events:
        with pytest.raises(WorkflowBusy, match="`shared`"):
            wanting_both.run()
        assert single(other).run().status == "Success"
        release.set()
        assert events.result.status == "Success"
    assert wanting_both.run().status == "Success"
    assert (shared.resets, other.resets) == (2, 2)


@every_way
def test_a_reset_that_raises_skips_no_other_and_spoils_the_next_run(run, caplog):
    class Broken(Aggregator):
        def reset(self):
            raise OSError("stuck")

    before, after = Aggregator(), AsyncAggregator()
    workflow = flow(["a", "b", "c"], [], {"a": before, "b": Broken(), "c": after})
    assert run(workflow).status == "Success"
    assert (before.resets, after.resets) == (1, 1)
    assert "`b` could not be reset" in caplog.text
    with pytest.raises(WorkflowNotReusable, match="`b`") as refusal:
        run(workflow)
    assert isinstance(refusal.value.__cause__, OSError)
    assert single(before).run().status == "Success"


def test_a_pool_replaces_an_instance_whose_reset_raised():
    class Broken(Aggregator):
        def reset(self):
            raise OSError

    workflow = collecting(pool(Broken, size=1))
    assert [collected(workflow.run({"message": n})) for n in range(2)] == [[0, 0], [1, 1]]


@every_way
def test_waiting_for_a_pool_counts_toward_the_timeout(run):
    one = pool(Aggregator, size=1)
    with held_elsewhere(one):
        assert run(single(one), timeout=0.02, check=False).status == "Timeout"
    assert run(single(one)).status == "Success"


def test_a_pool_takes_only_resettable_executors():
    with pytest.raises(DefinitionError, match="ResettableExecutor"):
        pool(Plain, size=1)
    with pytest.raises(RunFailed, match="ResettableExecutor"):
        single(pool(lambda: Plain(), size=1)).run()


def managers(log):
    def work(fail=False):
        log.append("call")
        assert not fail

    class Blocking:
        def __enter__(self):
            log.append("enter")
            return self

        def __exit__(self, kind, *_):
            log.append(kind)

        def __call__(self, fail):
            work(fail)

    class Awaited:
        async def __aenter__(self):
            log.append("enter")
            self.task = asyncio.current_task()

        async def __aexit__(self, kind, *_):
            log.append(kind if self.task is asyncio.current_task() else "another task")

        async def __call__(self, fail):
            work(fail)

    @contextmanager
    def generated():
        with Blocking():
            yield work

    @asynccontextmanager
    async def generated_async():
        async with Awaited():
            yield work

    return [Blocking, Awaited, per_run(generated), per_run(generated_async)]


@every_way
@pytest.mark.parametrize("which", range(4))
def test_a_per_run_context_manager_is_entered_on_first_use_and_told_how_the_run_ended(run, which):
    log = []
    nodes = ["start", node("a", "step", fail=False), node("b", "step", fail="input.fail")]
    workflow = flow(nodes, [edge("start -> a", "input.go"), "a -> b"], {"step": managers(log)[which]})
    for go, fail, expected in ((False, False, []), (True, False, [None]), (True, True, [AssertionError])):
        log.clear()
        run(workflow, {"go": go, "fail": fail}, check=False)
        assert log == (["enter", "call", "call", *expected] if go else [])


@pytest.mark.parametrize("executor", [per_run(Aggregator), pool(Aggregator, size=4)], ids=["per_run", "pool"])
@pytest.mark.slow
def test_threads_and_tasks_share_one_workflow(executor):
    workflow = collecting(executor)

    def in_thread(name):
        return all(collected(workflow.run({"message": [name, n]})) == [[name, n]] * 2 for n in range(250))

    async def in_task(name):
        results = [await workflow.arun({"message": [name, n]}) for n in range(30)]
        return all(collected(result) == [[name, n]] * 2 for n, result in enumerate(results))

    async def tasks():
        return await asyncio.gather(*(in_task(f"task {n}") for n in range(200)))

    with ThreadPoolExecutor(16) as threads:
        in_threads = threads.map(in_thread, range(16))
        assert all(asyncio.run(tasks()))
        assert all(in_threads)


@every_way
def test_an_exit_that_raises_fails_the_run(run):
    @contextmanager
    def committing():
        yield lambda: None
        raise OSError("the commit failed")

    with pytest.raises(RunFailed, match="`step` could not be closed") as failure:
        run(single(per_run(committing)))
    assert isinstance(failure.value.__cause__, OSError)


@every_way
def test_an_entry_that_is_cancelled_fails_the_node(run):
    @asynccontextmanager
    async def connecting():
        raise asyncio.CancelledError
        yield

    assert "cancelled" in run(single(per_run(connecting)), check=False).error


def test_a_call_that_outlives_its_run_keeps_nothing_alive_once_it_returns():
    release, made = threading.Event(), weakref.WeakSet()

    class Slow:
        def __call__(self):
            made.add(self)
            release.wait(DEADLINE)

    workflow = single(Slow, handling={"timeout_ms": 100})
    alive = weakref.ref(Slow)
    workflow.run(check=False)
    release.set()
    del workflow, Slow
    eventually(lambda: gc.collect() >= 0 and alive() is None and not made)


def test_an_instance_is_reset_even_if_its_call_outlives_the_event_loop():
    class Stubborn(AsyncAggregator):
        async def __call__(self):
            for _ in range(2):  # the run's cancellation, and then the loop's
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(DEADLINE)

    stubborn = Stubborn()
    assert asyncio.run(single(stubborn).arun(timeout=0.2, check=False)).status == "Timeout"
    eventually(lambda: stubborn.resets == 1)


def test_a_kept_result_keeps_no_executor_alive():
    made = []
    result = single(per_run(lambda: made.append(Aggregator()) or made[0])).run()
    instance = weakref.ref(made.pop())
    gc.collect()
    assert (instance(), result.status) == (None, "Success")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_many_runs_leave_memory_threads_and_files_as_they_were():
    # In a process of its own, since what other tests have left running would count too.
    program = "from engine.test_lifecycle import check_many_runs; check_many_runs()"
    ran = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()


def check_many_runs():
    def step(n):
        raise ValueError("x" * 1000)

    async def waiting(n):
        await asyncio.sleep(DEADLINE)

    good, bad, slow = collecting(pool(Aggregator, size=2)), counting(step), counting(waiting)

    async def cancelled():
        running = asyncio.create_task(slow.arun({"to": 1}, timeout=3600))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running

    async def hundred_runs():
        for _ in range(40):
            good.run({"message": "x" * 1000})
            bad.run({"to": 1}, check=False)
        for _ in range(18):
            await cancelled()
        await good.arun({"message": 1})
        with slow.stream({"to": 1}) as events:
            next(events)

    def workers():
        return {thread for thread in threading.enumerate() if thread.name == "loopledger-worker"}

    def after(runs):
        async def main():
            for _ in range(runs // 100):
                await hundred_runs()

        asyncio.run(main())
        eventually(lambda: not workers())
        gc.collect()
        with open("/proc/self/statm") as statm:
            resident_mb = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        return (
            threading.active_count(),
            len(os.listdir("/proc/self/fd")),
            sys.getallocatedblocks(),
            resident_mb,
        )

    # Without the GIL, each thread has a heap and copies of code of its own, which take long to settle.
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    threads, files, blocks, resident_mb = after(1000 if has_gil else 33_000)
    later = after(99_000)
    assert later[0] <= threads
    assert later[1] <= files
    slack = 1 if has_gil else 5
    assert later[2] < blocks + 1000 * slack, (blocks, later)
    assert later[3] < resident_mb + 5 * slack, (resident_mb, later)


def test_a_dropped_workflow_lets_go_of_its_executors_without_the_collector():
    def step():
        return 1

    workflow, alive = single(step), weakref.ref(step)
    gc.disable()
    try:
        workflow.run()
        del workflow, step
        assert alive() is None
    finally:
        gc.enable()

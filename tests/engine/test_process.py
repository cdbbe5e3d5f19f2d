"""What runs share with the whole process: its threads, its signals, its interpreter and its exit."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading

import loopledger
import pytest

from .flows import DEADLINE, counting, flow, node, single

MAX_THREADS = 256


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=4 * DEADLINE)


def test_blocking_calls_of_many_runs_queue_for_a_bounded_pool():
    finished = python(f"""
import asyncio, threading, loopledger
full, threads = threading.Barrier({MAX_THREADS}, timeout={3 * DEADLINE}), set()
def step():
    threads.add(threading.get_ident())
    full.wait()
workflow = loopledger.loads("nodes: [{{id: step, type: step}}]", executors=[step])
async def main():
    await asyncio.gather(*(workflow.arun() for _ in range(4 * {MAX_THREADS})))
asyncio.run(main())
print(len(threads))
""")
    assert (finished.stdout, finished.stderr) == (f"{MAX_THREADS}\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_under_a_memory_limit_calls_queue_for_fewer_threads(monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "512")  # glibc's default on 64 cores
    finished = python("""
import asyncio, mmap, resource, time, loopledger
resource.setrlimit(resource.RLIMIT_AS, (2_500_000_000, 2_500_000_000))
workflow = loopledger.loads("nodes: [{id: step, type: step}]", executors={"step": lambda: time.sleep(0.02)})
async def main():
    print(len(await asyncio.gather(*(workflow.arun() for _ in range(1000)))))
asyncio.run(main())
room_to_spare = mmap.mmap(-1, 200_000_000)
""")
    assert (finished.stdout, finished.stderr) == ("1000\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_the_pool_grows_while_a_small_share_of_a_large_limit_is_free():
    finished = python(f"""
import asyncio, mmap, resource, threading, loopledger
resource.setrlimit(resource.RLIMIT_AS, (100 << 30,) * 2)
model, together = mmap.mmap(-1, 90 << 30, mmap.MAP_PRIVATE, 0), threading.Barrier(8, timeout={DEADLINE})
def step():
    together.wait()
workflow = loopledger.loads("nodes: [{{id: step, type: step}}]", executors=[step])
async def main():
    print(len(await asyncio.gather(*(workflow.arun() for _ in range(8)))))
asyncio.run(main())
""")
    assert (finished.stdout, finished.stderr) == ("8\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_busy_pool_grows_again_when_memory_has_come_free():
    finished = python(f"""
import asyncio, mmap, resource, threading, loopledger
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 4_000_000_000,) * 2)
gate = threading.Event()
def one_step(step):
    return loopledger.loads("nodes: [{{id: step, type: step}}]", executors={{"step": step}})
waiting, opening = one_step(lambda: gate.wait({DEADLINE})), one_step(lambda: gate.set())
async def main():
    with mmap.mmap(-1, 3_700_000_000):
        runs = asyncio.gather(*(waiting.arun() for _ in range(3)))
        await asyncio.sleep(0.3)
    await opening.arun()
    print([result.read("step.result") for result in await runs])
asyncio.run(main())
""")
    assert (finished.stdout, finished.stderr) == ("[True, True, True]\n", "")


@pytest.mark.parametrize("how", ["run", "asyncio.run", "the caller's loop"])
def test_nested_runs_go_on_while_their_parents_have_every_thread(how):
    inner, full = single(lambda: 1), threading.Barrier(MAX_THREADS, timeout=4 * DEADLINE)

    async def main():
        loop = asyncio.get_running_loop()
        nest = {
            "run": lambda: inner.run(timeout=DEADLINE),
            "asyncio.run": lambda: asyncio.run(inner.arun()),
            "the caller's loop": lambda: asyncio.run_coroutine_threadsafe(inner.arun(), loop).result(
                DEADLINE
            ),
        }[how]
        outer = single(lambda: (full.wait(), nest().output)[1])
        return await asyncio.gather(*(outer.arun() for _ in range(MAX_THREADS)))

    assert [result.read("step.step.result") for result in asyncio.run(main())] == [1] * MAX_THREADS


def test_calls_that_timed_out_and_streams_that_nobody_reads_leave_threads_for_others():
    may_return = threading.Event()

    def emit(ctx):
        for n in range(100):
            ctx.emit(n)

    async def main():
        stuck = single(lambda: may_return.wait(DEADLINE), handling={"timeout_ms": 50})
        await asyncio.gather(*(stuck.arun(check=False) for _ in range(MAX_THREADS + 10)))
        async with contextlib.AsyncExitStack() as unread:
            for _ in range(MAX_THREADS + 10):
                await unread.enter_async_context(counting().astream({"to": 100}))
                await unread.enter_async_context(single(emit).astream())
            return await single(lambda: 1).arun(timeout=DEADLINE / 2)

    try:
        assert asyncio.run(main()).status == "Success"
    finally:
        may_return.set()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.usefixtures("pythons_own_handler")
def test_a_swallowed_ctrl_c_stops_a_run_however_many_came_before(is_nested):
    calls = []

    def step(presses):
        calls.append(presses)
        with contextlib.suppress(BaseException):
            if presses:
                signal.raise_signal(signal.SIGINT)

    loop = [{"from": "step", "to": "step", "max_iterations": 3}]
    workflow = flow([node("step", presses="input.presses")], loop, [step])
    for _ in range(50):
        workflow.run({"presses": False})
    with pytest.raises(KeyboardInterrupt):
        single(lambda: workflow.run({"presses": True})).run() if is_nested else workflow.run(
            {"presses": True}
        )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert calls.count(True) == 1


@pytest.fixture
def pythons_own_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("pythons_own_handler")
@pytest.mark.parametrize("suspends", [False, True])
def test_a_swallowed_ctrl_c_stops_arun_on_a_loop_that_has_no_handler(suspends):
    calls = []

    async def press():
        calls.append("pressed")
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGINT)

    async def press_later():
        await asyncio.sleep(0)
        await press()

    again = [{"from": "step", "to": "step", "max_iterations": 3}]
    workflow = flow([node("step")], again, {"step": press_later if suspends else press})
    with contextlib.closing(asyncio.new_event_loop()) as loop, pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(workflow.arun())
    assert calls == ["pressed"]


@pytest.mark.usefixtures("pythons_own_handler")
def test_asyncios_handler_on_one_loop_is_not_assumed_for_the_next():
    async def press(presses):
        with contextlib.suppress(BaseException):
            if presses:
                signal.raise_signal(signal.SIGINT)

    workflow = flow([node("press", presses="input.presses")], [], [press])
    asyncio.run(workflow.arun({"presses": False}))
    with contextlib.closing(asyncio.new_event_loop()) as loop, pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(workflow.arun({"presses": True}))


@pytest.mark.usefixtures("pythons_own_handler")
def test_a_ctrl_c_between_runs_stops_none_and_a_programs_handler_keeps_its_own():
    workflow, heard = single(lambda: signal.raise_signal(signal.SIGINT)), []
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, lambda *_: heard.append("once"))
    assert workflow.run().status == "Success"
    assert heard == ["once"]


@pytest.mark.usefixtures("pythons_own_handler")
def test_a_step_that_swallows_ctrl_c_is_told_at_once_that_it_is_cancelled():
    told = []

    def step(ctx):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        told.append(ctx.cancelled)

    with pytest.raises(KeyboardInterrupt):
        single(step).run()
    assert told == [True]


@pytest.mark.usefixtures("pythons_own_handler")
def test_a_handler_of_sigint_that_a_step_sets_stays():
    def handler(number, frame): ...

    single(lambda: signal.signal(signal.SIGINT, handler) and None).run()
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.usefixtures("pythons_own_handler")
def test_a_handler_that_restores_the_default_on_the_first_ctrl_c_decides_that_one():
    def handler(number, frame):
        signal.signal(signal.SIGINT, signal.default_int_handler)

    calls = []
    again = [{"from": "step", "to": "step", "max_iterations": 5}]
    workflow = flow([node("step")], again, {"step": lambda: calls.append(swallow_ctrl_c())})
    signal.signal(signal.SIGINT, handler)
    with pytest.raises(KeyboardInterrupt):
        workflow.run()
    assert len(calls) == 2


def swallow_ctrl_c():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.usefixtures("pythons_own_handler")
@pytest.mark.parametrize(
    "sets_a_handler",
    [
        lambda: asyncio.run(asyncio.sleep(0)),
        lambda: signal.signal(signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)),
    ],
)
def test_a_swallowed_ctrl_c_stops_a_run_after_a_step_that_had_its_own_handler(sets_a_handler):
    calls = []
    steps = {"a": lambda: sets_a_handler() and None, "b": swallow_ctrl_c, "c": lambda: calls.append("c")}
    edges = [{"from": "a", "to": "b"}, {"from": "b", "to": "c"}]
    with pytest.raises(KeyboardInterrupt):
        flow([node(name) for name in steps], edges, steps).run()
    assert calls == []


@pytest.mark.usefixtures("pythons_own_handler")
@pytest.mark.parametrize("by_the_body", [False, True])
def test_a_swallowed_ctrl_c_stops_a_flow(by_the_body):
    calls = []

    @loopledger.step
    def press(n):
        calls.append(n)
        by_the_body or swallow_ctrl_c()

    @loopledger.flow
    def pressing():
        for n in range(3):
            press(n)
            by_the_body and swallow_ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        pressing.build().run()
    assert calls == [0]


@pytest.mark.usefixtures("pythons_own_handler")
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_ctrl_c_that_no_step_swallows_is_raised_as_it_came(is_nested):
    seen = []

    def step():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as interrupt:
            seen.append(interrupt)
            raise

    with pytest.raises(KeyboardInterrupt) as raised:
        single(lambda: single(step).run()).run() if is_nested else single(step).run()
    assert [raised.value] == seen


@pytest.mark.skipif(sys.platform == "win32", reason="faulthandler can't register there")
@pytest.mark.parametrize("setting", ["faulthandler.register(2)", "signal.signal(2, signal.SIG_IGN)"])
def test_a_ctrl_c_that_never_reaches_python_stops_no_run(setting):
    ended = python(f"""
import faulthandler, signal, loopledger
signal.signal(signal.SIGINT, signal.default_int_handler)
{setting}
workflow = loopledger.loads("nodes: [{{id: a, type: f}}]", executors={{"f": lambda: signal.raise_signal(2)}})
print(workflow.run().status, workflow.run().status)
""")
    assert ended.stdout == "Success Success\n"


@pytest.mark.skipif(sys.platform == "win32", reason="faulthandler can't register there")
def test_a_run_leaves_a_handler_of_sigint_that_was_set_from_c():
    code = """
import faulthandler, signal, loopledger
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.register(signal.SIGINT)
loopledger.run_yaml("nodes: [{id: a, type: f}]", executors={"f": lambda: 1})
signal.raise_signal(signal.SIGINT)
"""
    ended = python(code)
    assert (ended.returncode, "(most recent call first)" in ended.stderr) == (0, True)


@pytest.mark.parametrize("garbage", ["raise ValueError", "held.cycle = held", "return Slow()"])
def test_a_daemon_thread_that_is_dropping_objects_does_not_abort_the_exit(garbage):
    code = f"""
import threading, time, loopledger
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.001)
def step():
    held = Slow()
    {garbage}
node = {{"id": "a", "type": "step", "config": {{"error_handling": {{"on_exhausted": "continue"}}}}}}
loop = {{"from": "a", "to": "a", "max_iterations": 10**8}}
workflow = loopledger.Workflow({{"nodes": [node], "edges": [loop]}}, executors=[step])
threading.Thread(target=workflow.run, daemon=True).start()
time.sleep(0.05)
"""
    assert [python(code).returncode for _ in range(4)] == [0] * 4


@pytest.mark.parametrize("waker", ["the watchdog", "a thread that emits"])
def test_a_daemon_thread_that_is_waking_a_run_does_not_abort_the_exit(waker):
    ended = python(f"""
import asyncio, sys, threading, time, loopledger
woken = threading.Event()
class StuckLoop(asyncio.SelectorEventLoop):
    def call_soon_threadsafe(self, *arguments, **options):
        woken.set()
        while True:
            time.sleep(0.001)
class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
async def step(ctx):
    if {waker!r} == "a thread that emits":
        threading.Thread(target=lambda: (time.sleep(0.05), ctx.emit("news")), daemon=True).start()
        await asyncio.Future()
    raise ValueError
node = {{"id": "a", "type": "step", "config": {{"error_handling": {{"retry": 1, "retry_delay_ms": 200}}}}}}
async def main():
    async with loopledger.Workflow({{"nodes": [node]}}, executors=[step]).astream() as events:
        [event async for event in events]
threading.Thread(target=StuckLoop().run_until_complete, args=[main()], daemon=True).start()
assert woken.wait({DEADLINE})
sys.modules["slow_exit"] = SlowExit()
""")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("call", ["ctx.emit(Stuck(2))", "ctx.remember('key', Stuck(2))"])
def test_a_daemon_thread_that_is_handing_over_a_value_does_not_abort_the_exit(call):
    ended = python(f"""
import dataclasses, sys, threading, time, loopledger
inside = threading.Event()
@dataclasses.dataclass
class Stuck:
    x: int
    def __getattribute__(self, name, sleep=time.sleep):
        if threading.current_thread().name == "late":
            inside.set()
            while True:
                sleep(0.001)
        return object.__getattribute__(self, name)
class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
def step(ctx):
    ctx.emit(Stuck(1))
    threading.Thread(target=lambda: {call}, name="late", daemon=True).start()
    assert inside.wait({DEADLINE})
with loopledger.loads("nodes: [{{id: step, type: step}}]", executors=[step]).stream() as events:
    list(events)
sys.modules["slow_exit"] = SlowExit()
""")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.skipif(os.name == "nt", reason="needs CPython's test module")
def test_a_subinterpreter_is_refused_in_words():
    pytest.importorskip("_testcapi")
    inner = "try: import loopledger\nexcept ImportError as error: print(error, flush=True)"
    assert "subinterpreter" in python(f"import _testcapi; _testcapi.run_in_subinterp({inner!r})").stdout


@pytest.mark.parametrize("how", ["arun", "aresume", "astream", "asend"])
def test_async_methods_outside_asyncio_are_refused_in_words(how):
    workflow = flow([node("ask", "checkpoint")])
    session = workflow.as_agent().session()
    coroutine = {
        "arun": workflow.arun,
        "aresume": lambda: workflow.aresume(workflow.run()),
        "astream": lambda: workflow.astream().__aenter__(),
        "asend": lambda: session.asend("hello"),
    }[how]()
    with pytest.raises(loopledger.LoopledgerError, match="need asyncio's event loop"):
        coroutine.send(None)
    assert session.send("hello").status == "Paused"

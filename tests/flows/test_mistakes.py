"""Mistakes in a flow get a message with their line, and every flow ends."""

import asyncio
import contextlib
import inspect
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
from loopledger import DefinitionError, Store, flow, step


@step
async def fetch(url="", *, retries=0):
    await asyncio.sleep(0)
    return url


@step
def compute(n=0):
    return n


@step
async def fail():
    raise ValueError


@step
async def hang():
    await asyncio.sleep(60)


class Counter:
    def __call__(self):
        return 1


async def never_awaited():
    fetch()  # here
    return await fetch()


async def still_running():
    task = asyncio.create_task(hang())  # here
    await fetch()
    return task.done()


async def connects():
    with contextlib.suppress(Exception):
        await asyncio.get_running_loop().sock_recv(None, 1)  # here


async def starts_a_thread():
    await asyncio.to_thread(print)  # here


async def passes_a_lock():
    with contextlib.suppress(Exception):
        await fetch(url=[threading.Lock()])  # here


async def blocks():
    compute(1)  # here


async def blocks_with_map():
    compute.map([1])  # here


def awaits():
    fetch()  # here


def gives_too_many():
    compute(1, 2)  # here


def misspells():
    compute(m=1)  # here


async def waits_for_nothing():
    await asyncio.Event().wait()  # here


async def polls():
    task = asyncio.create_task(fetch())
    while not task.done():
        await asyncio.sleep(0)  # here


def makes_a_namesake():
    compute()
    step(lambda: 1, name="compute")()  # here


def makes_a_stateful_step():
    step(Counter)()  # here


MISTAKES = {
    never_awaited: "the call of `fetch` is never awaited",
    still_running: "the call of `hang` is still running when the flow returns",
    connects: "its body does I/O or uses a thread (`sock_recv`)",
    starts_a_thread: "(`run_in_executor`), which a resume would do again. Move that into a step",
    passes_a_lock: "the call of `fetch` can't be recorded",
    blocks: "Write `await compute.acall(...)`",
    blocks_with_map: "`compute.map` would block an async flow",
    awaits: "the step `fetch` is async. Write `fetch.call(...)`",
    gives_too_many: "the step `compute` takes 1 argument by position, not 2",
    misspells: "the step `compute` has no parameter `m`",
    waits_for_nothing: "it waits for something that will never come",
    polls: "it never comes to rest",
    makes_a_namesake: "two steps are called `compute`",
    makes_a_stateful_step: "It holds state",
}


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if line.rstrip().endswith("# here"))


@pytest.mark.parametrize("function", MISTAKES, ids=lambda function: function.__name__)
def test_a_mistake_fails_the_run_and_names_its_line(function):
    result = flow(function).build().run(check=False)
    assert result.status == "Error"
    assert f"in the flow `{function.__name__}` at test_mistakes.py:{marked_line(function)}, " in result.error
    assert MISTAKES[function] in result.error


def test_a_calling_flow_can_not_catch_a_mistake():
    inner = flow(misspells)

    @flow
    def outer():
        with contextlib.suppress(Exception):
            inner()

    assert "has no parameter `m`" in outer.build().run(check=False).error


def test_two_steps_with_one_name_are_refused_at_build():
    line = inspect.currentframe().f_lineno + 1
    other = step(lambda: 1, name="compute")
    with pytest.raises(DefinitionError, match="two steps are called `compute`; the other is at") as caught:
        flow(lambda: [compute(), other()], name="main").build()
    assert f"test_mistakes.py:{line}" in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: step(retyr=1), "`retyr` is not an option"),
        (lambda: step(print, on_exhausted="continue"), "catch `StepFailed`"),
        (lambda: step(lambda: 1), "has no name"),
        (lambda: step(compute), "is a step already"),
        (lambda: step(3, name="three"), "is no executor"),
        (lambda: compute.options(model="m"), "`model` is not an option"),
        (lambda: flow(awaits, max_steps=0), "`max_steps` can't be 0"),
        (lambda: flow(lambda: (yield), name="f"), "can't be a generator"),
        (lambda: flow(lambda a, /: a, name="f").build(), "only by position"),
        (lambda: flow(awaits).build(history="window"), "resumed from all its records"),
        (lambda: flow(awaits).build(executors={"fecth": print}), "names no step `fecth`"),
    ],
)
def test_a_bad_definition_is_refused_with_its_line(make, message):
    with pytest.raises(DefinitionError, match=message) as caught:
        make()
    assert f"test_mistakes.py:{make.__code__.co_firstlineno}" in str(caught.value)


def test_a_bad_option_is_reported_where_the_step_is_written():
    line = inspect.currentframe().f_lineno + 1
    bad = step(print, retry=-1)
    with pytest.raises(DefinitionError, match=f"test_mistakes.py:{line}"):
        flow(lambda: bad(), name="main").build()


def swallowing(kind, max_steps, on_call=lambda: None):
    @step
    async def attempt():
        on_call()
        raise ValueError

    def blocking():
        while True:
            with contextlib.suppress(Exception):
                attempt.call()

    async def awaiting():
        while True:
            with contextlib.suppress(Exception):
                await attempt()

    return flow(blocking if kind == "def" else awaiting, max_steps=max_steps).build()


kinds = pytest.mark.parametrize("kind", ["def", "async"])


@kinds
def test_a_flow_that_swallows_every_exception_ends_at_its_limit(kind):
    result = swallowing(kind, 50).run(check=False)
    assert "has reached its limit of 50 steps" in result.error and len(result.executions["attempt"]) == 50


def test_the_limit_counts_the_calls_of_inner_flows():
    @flow(max_steps=300)
    async def tree():
        await asyncio.gather(tree(), tree())

    assert "has reached its limit of 300 steps" in tree.build().run(check=False).error


@kinds
def test_a_flow_that_swallows_every_exception_ends_on_a_timeout(kind):
    assert swallowing(kind, 10**9).run(timeout=0.2, check=False).status == "Timeout"


@kinds
def test_a_flow_that_swallows_every_exception_ends_when_it_is_cancelled(kind, tmp_path):
    has_begun = threading.Event()

    async def main(store):
        task = asyncio.create_task(swallowing(kind, 10**9, has_begun.set).arun(store=store, run_id="r"))
        assert await asyncio.to_thread(has_begun.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with Store(tmp_path / "runs.db") as store:
        asyncio.run(main(store))
        assert store.result("r").status == "Cancelled"


@pytest.mark.slow
@pytest.mark.parametrize("words", [("", ""), ("async", "await")])
def test_a_flow_that_swallows_every_exception_ends_on_ctrl_c(words):
    script = """
        from loopledger import flow, step

        @step
        {0} def attempt(n):
            if n == 100:
                print("under way", flush=True)
            raise ValueError

        @step
        {0} def undo():
            print("undone")

        @flow(max_steps=10**9)
        {0} def main(n=0):
            try:
                while True:
                    try:
                        {1} attempt(n := n + 1)
                    except Exception:
                        pass
            finally:
                {1} undo()

        try:
            main.build().run()
        except KeyboardInterrupt:
            print("interrupted")
    """
    code = textwrap.dedent(
        script.replace("{0} ", f"{words[0]} ".lstrip()).replace("{1} ", f"{words[1]} ".lstrip())
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "under way\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "interrupted\n"


@pytest.mark.parametrize("decorator", [flow, step, step(retry=1)])
def test_a_method_cannot_be_decorated(decorator):
    with pytest.raises(DefinitionError, match=r"can't stand above a method(.|\n)*instance\.price"):

        class Shop:
            @decorator
            def price(self, item):
                return 1


def test_a_model_step_says_how_to_get_an_mcp_servers_tools():
    with pytest.raises(DefinitionError, match=r"step\(graph\)"):
        step.generate("agent", "llm", model="m", user_prompt="Go", mcp_tool_sets=["tools"])

"""Backtests of flows: calls are matched by their arguments, and timers don't sleep."""

import asyncio
import contextlib

import pytest
from loopledger import StepFailed, flow, step
from loopledger.testing import Scripted

from .desk import note, noted


def echo(request):
    note("model", request.model)
    return request.messages[-1]["content"].upper()


def built(body):
    return body.build(providers={"llm": Scripted(echo)})


@step
async def send(to: str) -> str:
    note("send", to)
    return f"sent to {to}"


@step
async def hang(label: str) -> str:
    await asyncio.Event().wait()  # a backtest that called it would time out


@step
def burn() -> None:
    note("burn")
    raise KeyError("fuel")


shout = step.generate("shout", "llm", model="m", user_prompt="{{text}}")
approve = step.checkpoint("approve")


def backtested(store, old, new, **options):
    """Returns the row of one run of `old`. Only what the backtest calls stays noted."""
    if not len(store.select()):
        built(old).run(store=store)
    noted()
    [row] = built(new).backtest(store.select(workflow=old.name), timeout=60, **options).rows()
    return row


def test_calls_may_change_their_order_and_their_flow(store):
    @flow
    async def old():
        return [await send("a"), await send("b"), await shout(text="x")]

    @flow
    async def inner(to: str):
        return await send(to)

    @flow
    async def new():
        word, second, first = await shout(text="x"), await inner("b"), await send("a")
        return [first, second, word]

    row = backtested(store, old, new)
    assert row["after"] == row["before"] and row["outcome"] == "route"
    assert noted() == []


def test_a_call_too_many_stops_the_run_whatever_the_flow_catches(store):
    @flow
    async def old():
        await send("a")

    @flow
    async def new():
        try:
            await asyncio.wait_for(asyncio.gather(send("a"), send("a")), 1000)
        except Exception:
            return "swallowed"

    row = backtested(store, old, new)
    assert (row["outcome"], row["call"]["node"], row["call"]["after"]) == ("stopped", "send", {"to": "a"})
    assert noted() == []
    assert backtested(store, old, new, live=["send"])["outcome"] == "route"
    assert noted() == [("send", "a")]


def test_a_blocking_flow_gets_failures_and_does_not_sleep(store):
    def burning(seconds):
        @flow
        def trip():
            step.sleep(seconds)
            try:
                burn()
            except StepFailed as error:
                return error.matches(KeyError)

        return trip

    row = backtested(store, burning(0), burning(1e6))
    assert (row["outcome"], row["after"]) == ("same", {"result": True}) and noted() == []


@pytest.mark.parametrize("word", ["late", "too late"])
def test_a_call_that_timed_out_does_so_again(store, word):
    def waiting(word):
        @flow
        async def wait():
            try:
                return await asyncio.wait_for(hang("x"), 0.05)
            except TimeoutError:
                return word

        return wait

    assert backtested(store, waiting("late"), waiting(word))["after"] == {"result": word}
    assert noted() == []


def test_a_call_that_never_had_an_outcome_stops_a_flow_that_now_waits_for_it(store):
    @flow
    async def old():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(hang("x"), 0.05)

    @flow
    async def new():
        await hang("x")

    assert backtested(store, old, new)["outcome"] == "stopped" and noted() == []


def test_timers_fire_in_their_order_and_not_while_a_model_answers(store):
    @flow
    async def old():
        return await shout(text="a")

    @flow
    async def new():
        word, polls = await asyncio.wait_for(shout(text="b"), 1000), 0
        try:
            async with asyncio.timeout(3500):
                while True:
                    await asyncio.sleep(1000)
                    polls += 1
        except TimeoutError:
            return [word, polls]

    assert backtested(store, old, new)["after"] == {"result": ["B", 3]}


def test_steps_that_a_flow_makes_or_copies_are_asked_only_when_they_change(store):
    def making(text, model):
        @flow
        async def make():
            made = step.generate("made", "llm", model="m", user_prompt=text)
            return [await made(), await shout.options(model=model, temperature=0.5)(text="x")]

        return make

    old = making("a", "m2")
    assert backtested(store, old, old)["outcome"] == "same" and noted() == []
    row = backtested(store, old, making("b", "m3"))
    assert row["after"] == {"result": ["B", "X"]} and noted() == [("model", "m"), ("model", "m3")]


def test_a_question_is_answered_as_it_was(store):
    def asking(what):
        @flow
        async def question():
            return (await approve(what=await shout(text=what)))["ok"]

        return question

    old = built(asking("a"))
    old.resume(old.run(store=store), {"ok": True})
    assert backtested(store, asking("a"), asking("A"), live=True)["after"] == {"result": True}
    assert backtested(store, asking("a"), asking("b"), live=True)["call"]["after"] == {"what": "B"}

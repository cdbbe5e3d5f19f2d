"""Reuse, replay and diff find a flow's calls by their step and their arguments."""

import asyncio

import pytest
from loopledger import StepFailed, diff, flow, step
from loopledger.testing import Scripted, replay

CALLS = []


@pytest.fixture(autouse=True)
def forget_calls():
    CALLS.clear()


@step
async def search(query, seconds=0.0):
    CALLS.append(query)
    await asyncio.sleep(seconds)
    if query == "bad":
        raise ValueError(query)
    return query.upper()


def joining(separator):
    def join(words):
        CALLS.append("join")
        return separator.join(words)

    return step(join)


def research(join):
    @flow
    async def each(query):
        return await search(query)

    @flow
    async def main(queries):
        return await join.acall([await search(queries[0]), *await asyncio.gather(*map(each, queries[1:]))])

    return main.build()


def calls_of(run):
    CALLS.clear()
    return run(), sorted(CALLS)


def test_reuse_calls_only_what_has_other_arguments_or_other_code():
    workflow = research(joining("+"))
    first = workflow.run({"queries": ["a", "b", "c"]})
    same, calls = calls_of(lambda: workflow.run({"queries": ["a", "b", "c"]}, reuse=first))
    assert (same.output, calls) == (first.output, [])
    assert same.executions["search"][0].reused and diff(first, same) == []
    moved, calls = calls_of(lambda: workflow.run({"queries": ["a", "d", "c", "b"]}, reuse=same))
    assert (moved.output["result"], calls) == ("A+D+C+B", ["d", "join"])
    edited, calls = calls_of(lambda: research(joining("-")).run({"queries": ["a", "b", "c"]}, reuse=first))
    assert (edited.output["result"], calls) == ("A-B-C", ["join"])
    assert diff(first, edited)[0] == ("join[0]", "changed", ("result",), "version")
    assert calls_of(lambda: workflow.run({"queries": ["a", "b"]}, reuse=first, rerun=["search"]))[1] == [
        *("a", "b", "join")
    ]


def test_reuse_sees_a_change_behind_another_steps_plain_function():
    def workflow(separator):
        join = joining(separator)
        outer = step(lambda: join.fn(["a", "b"]), name="outer")
        return flow(lambda: outer(), name="main").build()

    assert workflow("-").run(reuse=workflow("+").run()).output == {"result": "a-b"}


def test_reuse_tells_copies_of_a_model_step_apart():
    ask = step.generate("ask", "llm", model="small", user_prompt="Hello")

    @flow
    async def main(model):
        return await ask.options(model=model)()

    provider = Scripted(["from a", "from b"])
    workflow = main.build(providers={"llm": provider})
    first = workflow.run({"model": "a"})
    assert workflow.run({"model": "a"}, reuse=first).output == {"result": "from a"}
    assert workflow.run({"model": "b"}, reuse=first).output == {"result": "from b"}


def test_a_reused_timer_does_not_cut_a_live_step_short():
    @flow
    async def main(seconds):
        try:
            return await asyncio.wait_for(search("a", seconds), 0.5)
        except TimeoutError:
            return "late"

    workflow = main.build()
    first = workflow.run({"seconds": 60})
    assert (first.output["result"], workflow.run({"seconds": 0.01}, reuse=first).output["result"]) == (
        "late",
        "A",
    )


ask = step.generate("ask", "llm", model="m", user_prompt="About {{topic}}")
approve = step.checkpoint("approve")


def racing(topic="tea"):
    @flow
    async def slow():
        return await search("slow", 0.05)

    @flow
    async def main():
        tasks = [asyncio.create_task(each) for each in (search("never", 60), slow(), search("quick"))]
        order = [await each for _, each in zip(range(2), asyncio.as_completed(tasks), strict=False)]
        tasks[0].cancel()
        try:
            await search("bad")
        except StepFailed as error:
            order.append(error.matches(ValueError))
        await asyncio.sleep(0.01)
        return [order, await ask(topic=topic), (await approve())["ok"]]

    return main


def test_a_replay_calls_nothing_and_keeps_the_order_of_a_race():
    workflow = racing().build(providers={"llm": Scripted(["Tea"])})
    recorded = workflow.resume(workflow.run(), {"ok": True})
    assert recorded.output["result"] == [["QUICK", "SLOW", True], "Tea", True]
    again, calls = calls_of(lambda: replay(racing().build(providers={"llm": Scripted([])}), recorded))
    assert (again.output, calls) == (recorded.output, [])
    with pytest.raises(AssertionError, match=r"`ask\[0\]` sends another request"):
        replay(racing("coffee").build(providers={"llm": Scripted([])}), recorded)


def test_a_replay_names_the_call_that_gets_other_arguments_or_is_new():
    recorded = flow(lambda: search.call("a"), name="main").build().run()
    with pytest.raises(AssertionError, match=r"`search\[0\]` gets other variables"):
        replay(flow(lambda: search.call("b"), name="main").build(), recorded)
    with pytest.raises(AssertionError, match=r"comes to `search\[1\]`, which the recording lacks"):
        replay(flow(lambda: search.map("aa"), name="main").build(), recorded)
    assert CALLS == ["a"]


def test_a_batch_that_is_redone_calls_only_the_step_that_has_changed(tmp_path):
    def redo(separator):
        options = {"store": tmp_path / "runs.db", "key": lambda _: "one", "changed": "redo"}
        return [
            each.output for each in research(joining(separator)).map([{"queries": ["a", "b"]}], **options)
        ]

    assert calls_of(lambda: redo("+")) == ([{"result": "A+B"}], ["a", "b", "join"])
    assert calls_of(lambda: redo("+")) == ([{"result": "A+B"}], [])
    assert calls_of(lambda: redo("-")) == ([{"result": "A-B"}], ["join"])

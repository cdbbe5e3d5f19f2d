"""A reader that discards what each `retry` event says shows every word once."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import loopledger
import pytest
from loopledger import ModelError, ModelReply, RunFailed
from loopledger.testing import Scripted, tool_call

from .flows import ANSWER, asking, data_of, definition, streamed
from .server import Say

LOOK = {"tools": [{"name": "look", "ref": "look"}], "stream": True}
CHECKING = tool_call("look")._replace(text="Checking. ")
HALF = "Café 🚢 has"


def look():
    return "found"


def shown(events):
    text = ""
    for event in events:
        if event.kind == "token":
            text += event.data
        elif event.kind == "retry":
            assert event.data["discard"] <= len(text)
            text = text[: len(text) - event.data["discard"]]
    return text


class Breaking(Scripted):
    """A reply may be an async function, which is called after half an answer has been streamed."""

    def __init__(self, replies):
        super().__init__(lambda _: self.replies.pop(0))
        self.replies = list(replies)

    async def complete(self, request, on_token):
        if callable(self.replies[0]):
            on_token(HALF)
            await self.replies.pop(0)()
        return await super().complete(request, on_token)


async def drop():
    raise ModelError("dropped", retryable=True)


async def hang():
    await asyncio.Event().wait()


OWN_RETRY = {"error_handling": {"retry": 1, "retry_delay_ms": 0}}
WAYS_TO_REPEAT = {
    "within the attempt": (drop, {}),
    "a flawed reply": (ModelReply(HALF, stop="abort"), {}),
    "the node's retry": (drop, OWN_RETRY),
    "a timeout": (hang, {"error_handling": {"retry": 1, "retry_delay_ms": 0, "timeout_ms": 1500}}),
    "a fallback": (drop, {"fallbacks": [{"provider": "llm"}]}),
}


@pytest.mark.parametrize("way", WAYS_TO_REPEAT)
def test_only_the_reply_that_broke_off_is_discarded(way):
    fault, config = WAYS_TO_REPEAT[way]
    events, result = streamed(
        asking(Breaking([CHECKING, fault, "It shipped."]), executors=[look], **LOOK, **config)
    )
    assert [retry["discard"] for retry in data_of(events, "retry")] == [len(HALF)]
    assert (shown(events), result.status) == ("Checking. It shipped.", "Success")


@pytest.mark.parametrize("way", WAYS_TO_REPEAT)
def test_a_stream_without_retry_events_gets_no_second_try(way):
    fault, config = WAYS_TO_REPEAT[way]
    model = Breaking([CHECKING, fault, "It shipped."])
    with asking(model, executors=[look], **LOOK, **config).stream(kinds=["token"], check=False) as events:
        assert shown(events) == f"Checking. {HALF}"
    assert (events.result.status, model.replies) == ("Error", ["It shipped."])


def test_a_stream_without_retry_events_still_retries_what_it_has_not_shown():
    model = Scripted([CHECKING, ModelError("busy", retryable=True), "It shipped."])
    with asking(model, executors=[look], **LOOK, **OWN_RETRY).stream(kinds=["token"]) as events:
        assert shown(events) == "Checking. It shipped."


def test_a_stream_that_a_server_cuts_short(server, provider):
    server.script(Say("half of this is lost on the way", cut="closed"), "whole")
    events, _ = streamed(asking(provider, stream=True, **OWN_RETRY))
    assert len(data_of(events, "token")) > 2 and shown(events) == "whole"


def test_an_answer_that_broke_its_schema_is_discarded():
    def workflow():
        return asking(Scripted(["no JSON", {"answer": "a", "sure": True}]), stream=True, output_schema=ANSWER)

    assert shown(streamed(workflow())[0]) == '{"answer": "a", "sure": true}'
    with (
        pytest.raises(RunFailed, match="`token` but not `retry`"),
        workflow().stream(kinds=["token"]) as events,
    ):
        list(events)


def test_a_tools_failure_discards_nothing():
    outcomes = iter([0, 1])
    tools = [{"name": "look", "ref": "look", "on_error": "fail"}]
    executors = {"look": lambda: 1 / next(outcomes)}
    model = Scripted([CHECKING, "It shipped."])
    events, _ = streamed(asking(model, executors=executors, tools=tools, stream=True, **OWN_RETRY))
    assert (len(data_of(events, "retry")), shown(events)) == (1, "Checking. It shipped.")


def test_a_parents_retry_discards_what_its_child_had_sent():
    child = definition(stream=True, error_handling={"retry": 0})
    flow = {
        "nodes": [{"id": "outer", "type": "workflow", "config": {"workflow": "child", **OWN_RETRY}}],
        "workflows": {"child": child},
    }
    events, result = streamed(loopledger.Workflow(flow, providers={"llm": Breaking([drop, "It shipped."])}))
    assert (shown(events), result.status) == ("It shipped.", "Success")


def desk(*replies):
    return asking(Breaking(replies), executors=[look], file={"name": "desk"}, **LOOK)


def die_in_mid_reply(path, run_id):
    def wait_for_half():
        next(event for event in store.events(run_id) if event.data == HALF)
        os._exit(9)

    with loopledger.Store(path) as store:
        loopledger.Worker(store, [desk(CHECKING, lambda: asyncio.to_thread(wait_for_half))]).run()


@pytest.fixture
def crashed(tmp_path):
    with loopledger.Store(tmp_path / "runs.db") as store:
        run_id = desk().start(store=store)
        code = (
            f"from {__name__} import die_in_mid_reply as die; die({str(tmp_path / 'runs.db')!r}, {run_id!r})"
        )
        assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1]).returncode == 9
        yield store, run_id


@pytest.mark.slow
def test_after_a_crash_the_stored_events_say_what_to_discard(crashed):
    store, run_id = crashed
    with loopledger.Worker(store, [desk("It shipped.")]):
        assert shown(store.events(run_id)) == "Checking. It shipped."
    result = store.result(run_id)
    assert [call.error and "cut off" in call.error for call in result.model_calls] == [None, True, None]


@pytest.mark.slow
def test_after_a_crash_a_new_stream_has_nothing_to_discard(crashed):
    store, run_id = crashed
    with desk("It shipped.").stream_resume(run_id, store=store) as events:
        assert [event.data for event in events if event.kind in ("token", "retry")] == ["It ", "shipped."]
    assert shown(store.events(run_id)) == "Checking. It shipped."


def test_a_request_and_its_tokens_are_no_progress_for_a_worker(tmp_path):
    async def leave():
        await asyncio.sleep(0.2)  # so that the tokens are stored
        sys.exit(2)

    model = Breaking([leave] * 40)
    workflow = asking(model, "A prompt that is stored apart. " * 500, stream=True, file={"name": "exits"})
    with loopledger.Store(tmp_path / "runs.db") as store, loopledger.Worker(store, [workflow]):
        result = store.wait(workflow.start(store=store))
        assert shown(store.events(result.run_id)) == HALF
    assert "3 times with no progress" in result.error and len(result.model_calls) == 3

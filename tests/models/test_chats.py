"""Chats with tools and with pauses for other people, in memory and in a store."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loopledger
import pytest
from loopledger import InputError, ModelReply, ResumeError, RunFailed, Worker, WorkflowBusy
from loopledger.testing import Scripted, tool_call
from stores.conftest import postgres, store, where  # noqa: F401

from .flows import command, wait_until

# ruff: noqa: F811

DEADLINE = 60
DESK = """
name: desk
nodes:
  - id: talk
    type: generate
    config:
      provider: llm
      messages: input.messages
      tools: [{name: look, ref: look}, {name: refund, ref: refund}, {name: confirm, ref: confirm}]
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
subgraphs:
  refund:
    nodes:
      - id: manager
        type: checkpoint
        config: {output: {question: "May I refund this pest?"}, fields: [{name: ok, type: boolean}]}
      - {id: done, type: response, config: {output: {result: manager.ok}}}
    edges: [{from: manager, to: done}]
  confirm:
    nodes:
      - {id: user, type: checkpoint, config: {output: {reply: "Sure?"}, fields: [{name: message}]}}
      - {id: done, type: response, config: {output: {result: user.message}}}
    edges: [{from: user, to: done}]
"""


def clerk(request):
    """Calls the tool that the user names, and says what it gave."""
    last = request.messages[-1]
    if last["content"] == "fail":
        raise loopledger.ModelError("the model is down")
    name, _, order = last["content"].partition(" ")
    if name in ("look", "refund", "confirm"):
        return tool_call(name, order=order) if order else tool_call(name)
    return ModelReply(f"<{last['content']}>", native={"service": "thought"})


def desk(script=clerk):
    model = Scripted(script)
    return loopledger.loads(
        DESK, executors={"look": lambda: "shipped"}, providers={"llm": model}
    ).as_agent(), model


def said(session):
    return [message["content"] for message in session.messages]


@pytest.fixture(params=["text", "store"])
def reopened(request, tmp_path):
    """Gives the same chat anew, as another process would get it."""
    if request.param == "store":
        return lambda agent, _=None: agent.session(id="ann", store=tmp_path / "runs.db")
    return lambda agent, session=None: agent.session(session and session.to_json())


def test_the_model_gets_earlier_tool_calls_and_the_user_does_not(reopened):
    agent, model = desk()
    session = reopened(agent)
    session.send("look")
    session = reopened(agent, session)
    session.send("thanks")
    assert model.requests[-1].messages[:3] == model.requests[1].messages
    assert [each["role"] for each in model.requests[-1].messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert model.requests[-1].messages[3]["_native"] == {"service": "thought"}
    assert session.messages[1] == {"role": "assistant", "content": "<shipped>"}
    assert (said(session), session.reply) == (["look", "<shipped>", "thanks", "<thanks>"], "<thanks>")


def test_tool_calls_are_kept_of_the_nodes_that_have_the_chat(tmp_path):
    (tmp_path / "desk.yaml").write_text(DESK)
    (tmp_path / "front.yaml").write_text("""
    nodes:
      - {id: aside, type: generate, config: {provider: llm, template: t, tools: [{name: look, ref: look}]}}
      - {id: desk, type: workflow, config: {workflow: desk, variables: {messages: input.messages}}}
      - {id: done, type: response, config: {output: {reply: desk.reply}}}
    edges: [{from: aside, to: desk}, {from: desk, to: done}]
    templates: {t: {user_prompt: look}}
    """)
    options = {"executors": {"look": lambda: "shipped"}, "providers": {"llm": Scripted(clerk)}}
    session = loopledger.load(tmp_path / "front.yaml", **options).as_agent().session()
    session.send("look")
    kept = json.loads(session.to_json())["messages"]
    assert [each["role"] for each in kept] == ["user", "assistant", "tool", "assistant"]


def test_a_managers_question_is_not_the_users(reopened):
    agent, model = desk()
    session = reopened(agent)
    assert (session.send("refund").status, session.reply) == ("Paused", None)
    session = reopened(agent, session)
    assert (session.send("yes").status, session.reply) == ("Success", "<yes>")
    session = reopened(agent, session)
    [pause] = session.pending
    assert pause.output == {"question": "May I refund this pest?"}
    assert (session.resume({"ok": True}).status, session.reply) == ("Success", "<true>")
    session = reopened(agent, session)
    assert (said(session), session.pending) == (["refund", "yes", "<yes>", "<true>"], [])
    session.send("bye")
    assert "pest" not in str(model.requests[-1].messages)
    assert [each["role"] for each in model.requests[-1].messages].count("tool") == 1
    with pytest.raises(ResumeError, match="no paused run"):
        session.resume({"ok": True})


def test_two_runs_wait_and_each_gets_its_own_answer(reopened):
    session = reopened(desk()[0])
    session.send("refund 1")
    session.send("refund 2")
    first, second = session.pending
    with pytest.raises(InputError, match="2 paused runs"):
        session.resume({"ok": True})
    asyncio.run(session.aresume({"ok": False}, pause=second))
    assert (session.reply, session.pending) == ("<false>", [first])


def test_the_users_question_outlasts_a_turn_that_fails(reopened):
    agent, model = desk()
    session = reopened(agent)
    session.send("confirm")
    assert (session.reply, session.pending) == ("Sure?", [])
    with pytest.raises(RunFailed):
        session.send("fail")
    session = reopened(agent, session)
    session.send("yes")
    assert said(session) == ["confirm", "Sure?", "yes", "<yes>"]
    assert model.requests[-1].messages[-1]["role"] == "tool"


def test_a_worker_finishes_what_the_manager_answered(store):
    agent, _ = desk()
    session = agent.session(id="ann", store=store, tags={"user": "7"})
    paused = session.send("refund", deps="bank")
    [pause] = store.pending(tags={"user": "7", "chat": "ann"})
    assert pause.run_id == paused.run_id
    store.answer(pause.run_id, {"ok": True}, pause=pause.id)
    with Worker(store, agent.workflow, deps=lambda run: "bank"):
        assert store.wait(pause.run_id, timeout=DEADLINE).status == "Success"
    assert (said(session), session.reply) == (["refund", "<true>"], "<true>")
    agent.session(id="ann", store=store).send("thanks")
    assert said(session) == ["refund", "<true>", "thanks", "<thanks>"]
    assert [(run.run_id, run.tags) for run in store.runs()] == [("ann", {"user": "7", "chat": "ann"})]


def test_a_session_in_memory_does_not_repeat_what_was_resumed_elsewhere(store):
    agent, _ = desk()
    session = agent.session()
    agent.workflow.resume(session.send("refund", store=store).run_id, {"ok": True}, store=store)
    with pytest.raises(ResumeError, match="no paused run"):
        session.resume({"ok": True})
    assert session.reply == "<true>"


def test_a_cancelled_question_is_not_answered(store):
    session = desk()[0].session(id="ann", store=store)
    store.cancel(session.send("confirm").run_id)
    session.send("hello")
    assert said(session) == ["confirm", "Sure?", "hello", "<hello>"]


def test_a_stored_chat_takes_one_turn_at_a_time(store):
    is_asked, may_answer = threading.Event(), threading.Event()

    class Slow:
        async def complete(self, request, on_token):
            is_asked.set()
            await asyncio.to_thread(may_answer.wait, DEADLINE)
            return ModelReply("ok")

    agent = loopledger.loads(DESK, executors={"look": lambda: 1}, providers={"llm": Slow()}).as_agent()
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(agent.session(id="ann", store=store).send, "one")
        assert is_asked.wait(DEADLINE)
        other = agent.session(id="ann", store=store)
        for attempt in (lambda: other.send("two"), other.delete):
            with pytest.raises(WorkflowBusy, match="`ann`"):
                attempt()
        may_answer.set()
        first.result()
    other.send("two")
    assert said(other) == ["one", "ok", "two", "ok"]


def test_every_way_to_take_a_turn_stores_it_and_a_left_stream_does_not(store):
    agent, _ = desk()
    session = agent.session(id="ann", store=store)

    async def talk():
        await session.asend("a")
        async with session.astream("b") as events:
            assert [event async for event in events]

    asyncio.run(talk())
    assert session.stream("c").result.status == "Success"
    assert session.send("fail", check=False).status == "Error"

    class Silent:
        async def complete(self, request, on_token):
            await asyncio.Event().wait()

    silent = loopledger.loads(DESK, executors={"look": lambda: 1}, providers={"llm": Silent()}).as_agent()
    with silent.session(id="ann", store=store).stream("d"):
        pass
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(silent.session(id="ann", store=store).asend("e"), 0.2))
    assert said(session) == ["a", "<a>", "b", "<b>", "c", "<c>"]
    session.send("f")
    assert [run.status for run in store.runs()] == ["Paused"]


def test_a_chat_is_deleted_with_its_paused_runs_and_not_by_pruning_what_has_ended(store):
    agent, _ = desk()
    ann, bob = (agent.session(id=name, store=store) for name in ("ann", "bob"))
    ann.send("refund")
    bob.send("hello")
    assert store.prune(before=2**62) == 0
    ann.delete()
    assert ([run.run_id for run in store.runs()], store.pending(), ann.messages) == (["bob"], [], [])


def test_a_question_outlasts_a_new_graph(tmp_path):
    desk()[0].session(id="ann", store=tmp_path / "runs.db").send("confirm")
    longer = DESK.replace(
        "edges: [{from: talk, to: done}]",
        "  - {id: log, type: look}\nedges: [{from: talk, to: log}, {from: log, to: done}]",
    )
    workflow = loopledger.loads(longer, executors={"look": lambda: 1}, providers={"llm": Scripted(clerk)})
    session = workflow.as_agent().session(id="ann", store=tmp_path / "runs.db")
    with pytest.raises(ResumeError, match="upgrade"):
        session.send("yes")
    session.resume(upgrade=True)
    assert session.send("yes").read("log.result") == 1
    assert said(session) == ["confirm", "Sure?", "yes", "<yes>"]


def test_a_stored_pause_keeps_its_deadline_and_its_executors_state(store):
    class Counter:
        count = 0

        def __call__(self):
            self.count += 1
            return self.count

        def snapshot(self):
            return self.count

        def restore(self, data):
            self.count = data

    text = """
    name: slow
    nodes:
      - {id: first, type: count}
      - {id: ask, type: checkpoint, config: {fields: [{name: ok}], error_handling: {timeout_ms: 200}}}
      - {id: second, type: count}
      - {id: done, type: response, config: {output: {reply: second.result}}}
    edges: [{from: first, to: ask}, {from: ask, to: second, on_error: true}, {from: second, to: done}]
    """
    workflow = loopledger.loads(text, executors={"count": loopledger.per_run(Counter)})
    session = workflow.as_agent().session(id="ann", store=store)
    session.send("hello")
    with Worker(store, workflow):
        wait_until(lambda: session.reply == "2")


def test_a_chat_that_pauses_in_every_other_turn_keeps_no_run(tmp_path):
    with loopledger.Store(tmp_path / "runs.db") as store:
        session = desk()[0].session(id="ann", store=store)
        for turn in range(25):
            session.send("confirm")
            session.send(text_of(turn) * 40)
        assert [run.run_id for run in store.runs()] == ["ann"]
        size = len(session.to_json())
    assert (tmp_path / "runs.db").stat().st_size <= 3 * size


def test_mistakes_are_named(tmp_path):
    agent, path = desk()[0], tmp_path / "runs.db"
    for options, complaint in [
        ({"id": "ann"}, "needs `store`"),
        ({"store": path}, "`id` is printable text"),
        ({"id": "ann", "store": path, "tags": {"chat": "support"}}, "sets the tags"),
        ({"id": "ann", "store": path, "tags": {"chat_turn": "1"}}, "sets the tags"),
        ({"id": 7, "store": path}, "`id` is printable text"),
        ({"saved": agent.session().to_json(), "id": "ann", "store": path}, "not from both"),
    ]:
        with pytest.raises(InputError, match=complaint):
            agent.session(**options)
    with pytest.raises(InputError, match="has its own `store`"):
        agent.session(id="ann", store=path).send("hello", store=path)
    agent.workflow.run({"messages": [{"role": "user", "content": "hi"}]}, store=path, run_id="taken")
    with pytest.raises(ResumeError, match="belongs to the workflow `desk`"):
        agent.session(id="taken", store=path).send("hello")


def test_the_command_line_reads_a_chat(tmp_path):
    desk()[0].session(id="ann", store=tmp_path / "runs.db").send("hello")
    assert "chat with desk" in command(tmp_path, "show", "ann", "--store", "runs.db").stdout
    assert (
        json.loads(command(tmp_path, "read", "ann", "input.messages[1].content", "--store", "runs.db").stdout)
        == "<hello>"
    )


def text_of(turn):
    return f"{turn}: " + "a customer's words " * 8


def take_turns(path, first, last):
    """In a process of its own. It dies in the middle of one more turn."""

    class Echo:
        async def complete(self, request, on_token):
            if len(request.messages) > 2 * int(last):
                os._exit(7)
            return ModelReply(request.messages[-1]["content"].upper())

    agent = loopledger.loads(DESK, executors={"look": lambda: 1}, providers={"llm": Echo()}).as_agent()
    for turn in range(int(first), int(last) + 1):
        agent.session(id="ann", store=path).send(text_of(turn))


@pytest.mark.slow
def test_a_thousand_turns_in_two_processes_take_at_most_three_times_their_text(tmp_path):
    program = "import sys; from models.test_chats import take_turns; take_turns(*sys.argv[1:])"
    for span in (("0", "500"), ("500", "1000")):
        line = [sys.executable, "-c", program, str(tmp_path / "runs.db"), *span]
        assert subprocess.run(line, cwd=Path(__file__).parents[1]).returncode == 7
    with loopledger.Store(tmp_path / "runs.db") as store:
        session = desk(lambda request: text_of(1000).upper())[0].session(id="ann", store=store)
        session.send(text_of(1000))
        texts = said(session)
    assert texts == [text for turn in range(1001) for text in (text_of(turn), text_of(turn).upper())]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 3 * sum(map(len, texts))

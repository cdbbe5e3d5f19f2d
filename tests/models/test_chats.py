"""Chats with tools and with pauses for other people, in memory and in a store."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loopledger
import pydantic
import pytest
from loopledger import InputError, ModelReply, ResumeError, RunFailed, Session, Worker, WorkflowBusy
from loopledger.testing import Scripted, tool_call
from stores.conftest import postgres, store, where  # noqa: F401

from .flows import wait_until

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


FORM = """
name: form
nodes:
  - {id: greet, type: greet}
  - {id: age, type: checkpoint, config: {output: {reply: {value: "How old?"}}, fields: [{name: message}]}}
  - {id: read, type: read, config: {variables: {text: age.message}}}
  - {id: done, type: response, config: {output: {reply: read.result}}}
edges: [{from: greet, to: age}, {from: age, to: read}, {from: read, to: done}]
"""


def form():
    def greet(ctx):
        ctx.add_usage(5, 0)

    return loopledger.loads(FORM, executors={"greet": greet, "read": lambda text: int(text)}).as_agent()


def test_the_users_question_outlasts_an_answer_that_fails(reopened):
    agent = form()
    session = reopened(agent)
    session.send("hello")
    assert (session.reply, session.pending) == ("How old?", [])
    for text in ("old", "very old"):
        with pytest.raises(RunFailed):
            session.send(text)
        session = reopened(agent, session)
    assert session.send("70").output == {"reply": 70}
    assert said(session) == ["hello", "How old?", "old", "very old", "70", "70"]
    assert session.usage["input_tokens"] == 5


def test_an_answer_that_its_run_refuses_has_the_question_asked_again(reopened):
    text = FORM.replace("{from: age, to: read}", "{from: age, to: read, condition: 'age.message > 3'}")
    agent = loopledger.loads(text, executors={"greet": lambda: 1, "read": lambda text: text}).as_agent()
    session = reopened(agent)
    session.send("hello")
    for _ in range(2):
        with pytest.raises(InputError):
            session.send("old")
        session = reopened(agent, session)
    assert said(session) == ["hello", *["How old?", "old"] * 2, "How old?"]


def test_a_question_is_not_answered_again_once_its_tool_has_finished(reopened):
    agent, model = desk()
    session = reopened(agent)
    session.send("confirm")
    with pytest.raises(RunFailed):
        session.send("fail")
    session = reopened(agent, session)
    session.send("yes")
    assert said(session) == ["confirm", "Sure?", "fail", "yes", "<yes>"]
    assert [(each["role"], each["content"]) for each in model.requests[-1].messages[-2:]] == [
        ("tool", "fail"),
        ("user", "yes"),
    ]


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
    assert [run.tags for run in store.runs()] == [{"user": "7", "chat": "ann"}] * 2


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


def test_every_way_to_take_a_turn_keeps_its_message_and_its_run(store):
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

    async def leave():
        async with silent.session(id="ann", store=store).astream("e") as events:
            await anext(events)

    asyncio.run(leave())
    assert said(session) == ["a", "<a>", "b", "<b>", "c", "<c>", "fail", "d", "e"]
    statuses = [run.status for run in reversed(store.runs())]
    assert statuses == [*["Success"] * 3, "Error", "Cancelled", "Cancelled"]


def test_a_chat_is_deleted_with_its_paused_runs_and_not_by_pruning_what_has_ended(store):
    agent, _ = desk()
    ann, bob = (agent.session(id=name, store=store) for name in ("ann", "bob"))
    ann.send("refund")
    bob.send("hello")
    assert store.prune(before=2**62) == 1
    ann.delete()
    assert (store.runs(), store.pending(), ann.messages, said(bob)) == ([], [], [], ["hello", "<hello>"])
    assert [chat.id for chat in store.chats()] == ["bob"]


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


def test_mistakes_are_named(tmp_path):
    agent, path = desk()[0], tmp_path / "runs.db"
    for options, complaint in [
        ({"id": "ann"}, "needs `store`"),
        ({"store": path}, "`id` is printable text"),
        ({"id": "ann", "store": path, "tags": {"chat": "support"}}, "sets the tag `chat`"),
        ({"id": 7, "store": path}, "`id` is printable text"),
        ({"saved": agent.session().to_json(), "id": "ann", "store": path}, "not from both"),
    ]:
        with pytest.raises(InputError, match=complaint):
            agent.session(**options)
    with pytest.raises(InputError, match="has its own `store`"):
        agent.session(id="ann", store=path).send("hello", store=path)
    with pytest.raises(InputError, match="needs a session with `id` and `store`"):
        agent.session().start("hello")
    with pytest.raises(InputError, match="a `message_id` is printable text"):
        agent.session().send("hello", message_id=7)
    form().session(id="taken", store=path).send("hello")
    for use in (lambda session: session.send("hello"), Session.delete):
        with pytest.raises(ResumeError, match="belongs to the workflow `form`"):
            use(agent.session(id="taken", store=path))


def test_a_tag_that_contradicts_the_chats_is_refused(store):
    agent, _ = desk()
    early = agent.session(id="ann", store=store, tags={"user": "8"})
    agent.session(id="ann", store=store, tags={"user": "7"}).send("hello")

    async def on_an_event_loop():
        await agent.session(id="ann", store=store, tags={"user": "8"}).asend("mine")

    for use in (
        lambda: agent.session(id="ann", store=store, tags={"user": "8"}),
        lambda: asyncio.run(on_an_event_loop()),
        lambda: early.messages,
        lambda: early.start("mine"),
        early.cancel,
        early.delete,
    ):
        with pytest.raises(InputError, match="has a tag `user`, and that is not '8'"):
            use()
    agent.session(id="ann", store=store, tags={"team": "a"}).send("more")
    [chat] = store.chats(tags={"user": "7", "team": "a"})
    assert (chat.id, chat.workflow, chat.tags) == ("ann", "desk", {"user": "7", "team": "a", "chat": "ann"})


def test_the_next_turn_has_the_last_output(reopened):
    def count(message, previous):
        assert message != "fail"
        return {"reply": "ok", "turns": previous["turns"] + 1 if previous else 1, "seen": {message}}

    text = """
    nodes:
      - {id: count, type: count, config: {variables: {message: input.message, previous: input.previous}}}
      - id: done
        type: response
        config: {output: {reply: count.reply, turns: count.turns, seen: count.seen}}
    edges: [{from: count, to: done}]
    """
    agent = loopledger.loads(text, executors=[count]).as_agent()
    session = reopened(agent)
    for message in ("a", "b", "fail"):
        session.send(message, check=False)
        session = reopened(agent, session)
    assert session.send("c").read("input.previous") == {"reply": "ok", "turns": 2, "seen": {"b"}}


def test_an_input_class_gets_the_last_output_only_if_it_asks_for_it():
    class Turn(pydantic.BaseModel, extra="forbid"):
        message: str
        messages: list

    class Later(Turn):
        previous: dict | None

    text = (
        "input: {schema: In}\nnodes: [{id: done, type: response, config: {output: {reply: input.message}}}]"
    )
    plain, later = (
        loopledger.loads(text, schemas={"In": kind}).as_agent().session() for kind in (Turn, Later)
    )
    assert [plain.send(text).status for text in "ab"] == ["Success"] * 2
    assert [later.send(text).read("input.previous") for text in "ab"] == [None, {"reply": "a"}]


def test_a_message_id_gives_the_same_turn_and_the_same_text_another(reopened):
    agent, model = desk()
    session = reopened(agent)
    first = session.send("yes", message_id="1")
    assert session.send("yes", message_id="2").run_id != first.run_id
    session.send("yes")
    with session.stream("yes", message_id="1") as events:
        assert (list(events), events.run_id, events.result.output) == ([], first.run_id, first.output)

    async def again():
        async with session.astream("yes", message_id="1") as events:
            assert [event async for event in events] == []
        return events.result, await session.asend("yes", message_id="1")

    assert {result.run_id for result in asyncio.run(again())} == {first.run_id}
    assert (said(session), len(model.requests)) == (["yes", "<yes>"] * 3, 3)


def test_a_message_whose_run_is_gone_is_not_answered_twice(store):
    agent, _ = desk()
    session = agent.session(id="ann", store=store)
    run_id = session.send("hello", message_id="1").run_id
    store.prune(status="Success")
    assert session.start("hello", message_id="1") == run_id
    for each in (session, agent.session(session.to_json())):
        with pytest.raises(ResumeError, match="has had its turn"):
            each.send("hello", message_id="1")


def test_usage_counts_every_turn(reopened, tmp_path):
    agent, _ = desk(
        [ModelReply("one", input_tokens=5, cost=0.5), ModelReply("", (), 2, stop="refusal", cost=0.25)]
    )
    session = reopened(agent)
    assert [session.send(text, check=False).status for text in "ab"] == ["Success", "Error"]
    loopledger.Store(tmp_path / "runs.db").prune(before=2**62)
    usage = reopened(agent, session).usage
    assert (usage["input_tokens"], usage["cost"]) == (7, 0.75)


PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 600, b"%PDF-1.7 and so on"


def test_changing_the_parts_of_a_shown_message_leaves_the_chat_as_it_is(reopened):
    text = "nodes: [{id: done, type: response, config: {output: {reply: input.message}}}]"
    session = reopened(loopledger.loads(text).as_agent())
    session.send(["Look!", PNG])
    session.messages[0]["content"][1]["image_url"]["url"] = "/thumbnail.png"
    assert session.messages[0]["content"][1]["image_url"]["url"].startswith("data:image/png")


def test_images_and_pdfs_reach_the_model_as_such_in_later_turns_too(reopened):
    model = Scripted([tool_call("look"), "A teapot.", "Yes."])
    agent = loopledger.loads(DESK, executors={"look": lambda: PDF}, providers={"llm": model}).as_agent()
    session = reopened(agent)
    assert session.send(["What is this?", PNG]).read("input.message") == "What is this?"
    session = reopened(agent, session)
    session.send("Sure?")
    question, _, result, *_ = model.requests[-1].messages
    assert [part["type"] for part in (*question["content"], *result["content"])] == [
        *("text", "image_url"),
        *("text", "file"),
    ]
    assert question["content"][1]["image_url"]["url"] == f"data:image/png;base64,{b64encode(PNG).decode()}"
    assert session.messages[0] == question
    for message, complaint in ((["a", b"text"], "no PNG, JPEG"), (["a", 7], "not int"), ([], "empty")):
        with pytest.raises(InputError, match=complaint):
            session.send(message)


def test_a_session_in_memory_is_stopped_from_another_thread():
    async def silent(request):
        is_asked.set()
        await asyncio.Event().wait()

    session, is_asked = desk(silent)[0].session(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        sending = threads.submit(session.send, "one", check=False)
        assert is_asked.wait(DEADLINE)
        with pytest.raises(WorkflowBusy):
            session.send("two")
        session.cancel()
        stopped = sending.result(DEADLINE)
    assert (stopped.status, said(session)) == ("Cancelled", ["one"])
    assert session.send("one", timeout=0, check=False).run_id != stopped.run_id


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
@pytest.mark.slow
def test_turns_in_two_processes_take_room_in_proportion_to_their_number(tmp_path):
    program, sizes = "import sys; from models.test_chats import take_turns; take_turns(*sys.argv[1:])", []
    for span in (("0", "150"), ("151", "300")):
        line = [sys.executable, "-c", program, str(tmp_path / "runs.db"), *span]
        assert subprocess.run(line, cwd=Path(__file__).parents[1]).returncode == 7
        with loopledger.Store(tmp_path / "runs.db") as store:
            session = desk(lambda request: request.messages[-1]["content"].upper())[0].session(
                id="ann", store=store
            )
            session.send(text_of(int(span[1])))
            texts = said(session)
        sizes.append((tmp_path / "runs.db").stat().st_size)
    assert texts == [text for turn in range(301) for text in (text_of(turn), text_of(turn).upper())]
    assert sizes[1] <= 2 * sizes[0]

"""Turns that fail, are stopped or lose their process after a tool has run."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import loopledger
import pytest
import yaml
from loopledger import InputError, ModelError, ModelReply, RunFailed, Worker
from loopledger.testing import Scripted, tool_call
from stores.conftest import postgres, store, where  # noqa: F401

from .test_chats import DEADLINE, reopened, said  # noqa: F401

# ruff: noqa: F811

TILL = """
name: till
nodes:
  - id: talk
    type: generate
    config:
      provider: llm
      messages: input.messages
      tools: [{name: pay, ref: pay}, {name: confirm, ref: confirm}]
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
subgraphs:
  confirm:
    nodes:
      - {id: user, type: checkpoint, config: {output: {reply: "Sure?"}, fields: [{name: message}]}}
      - {id: pay, type: pay}
      - {id: done, type: response, config: {output: {result: pay.result}}}
    edges: [{from: user, to: pay, condition: "user.message == 'yes'"}, {from: pay, to: done}]
"""


class Till:
    """`trouble` is called in place of the model's reply to a tool's result."""

    def __init__(self, trouble=None, text=TILL):
        self.trouble, self.payments, self.model = trouble, 0, Scripted(self.reply)
        workflow = loopledger.loads(
            text, executors={"pay": lambda: self.pay()}, providers={"llm": self.model}
        )
        self.agent = workflow.as_agent()

    def pay(self):
        self.payments += 1
        return "paid"

    def reply(self, request):
        last = request.messages[-1]
        if last["role"] == "tool" and self.trouble:
            self.trouble()
        return tool_call(last["content"]) if last["content"] in ("pay", "confirm") else f"<{last['content']}>"

    def roles(self):
        return " ".join(each["role"] for each in self.model.requests[-1].messages)


def outage():
    raise ModelError("the model is down")


def die_in(where, *texts):
    session = Till(lambda: os._exit(7)).agent.session(id="ann", store=where)
    for text in texts:
        session.send(text, message_id=text)


def crash(where, *texts, by="die_in"):
    program = f"import sys; from models.test_chat_recovery import {by}; {by}(*sys.argv[1:])"
    line = [sys.executable, "-c", program, str(where), *texts]
    assert subprocess.run(line, cwd=Path(__file__).parents[1]).returncode == 7


def statuses(store):
    return [run.status for run in reversed(store.runs())]


@pytest.mark.parametrize("texts", [["pay"], ["confirm", "yes"]])
def test_a_message_that_is_sent_again_after_a_crash_pays_once(store, where, texts):
    crash(where, *texts)
    till = Till()
    session = till.agent.session(id="ann", store=store)
    whole = [*(["confirm", "Sure?"] * (len(texts) - 1)), texts[-1], "<paid>"]
    assert said(session) == whole[:-1]
    assert session.send(texts[-1]).output == {"reply": "<paid>"}
    assert (said(session), till.payments, statuses(store)) == (whole, 0, ["Success"])


def test_once_a_worker_has_finished_a_turn_only_its_id_repeats_it(store, where):
    crash(where, "pay")
    till = Till()
    session = till.agent.session(id="ann", store=store)
    [run] = store.runs()
    with Worker(store, till.agent.workflow):
        assert store.wait(run.run_id, timeout=DEADLINE).status == "Success"
    assert session.send("pay", message_id="pay").run_id == run.run_id
    assert (said(session), till.payments) == (["pay", "<paid>"], 0)
    session.send("pay")
    assert (said(session), till.payments) == (["pay", "<paid>"] * 2, 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_another_message_comes_after_the_turn_that_a_crash_cut_off(store, where, is_async):
    crash(where, "pay")
    till = Till()
    session = till.agent.session(id="ann", store=store)
    result = asyncio.run(session.asend("hello")) if is_async else session.send("hello")
    assert result.output == {"reply": "<hello>"}
    assert (said(session), till.payments) == (["pay", "<paid>", "hello", "<hello>"], 0)


def die_before_asking(where):
    providers = {"llm": Scripted(lambda request: os._exit(7))}
    workflow = loopledger.loads(TILL, executors={"pay": lambda: "paid"}, providers=providers)
    workflow.as_agent().session(id="ann", store=where).send("confirm")


def test_a_message_does_not_answer_a_question_that_its_user_has_not_seen(store, where):
    crash(where, by="die_before_asking")
    till = Till()
    session = till.agent.session(id="ann", store=store)
    session.send("yes")
    assert (said(session), till.payments) == (["confirm", "Sure?", "yes", "<yes>"], 0)
    session.send("yes")
    assert till.payments == 1


def die_before_answering(where):
    from loopledger._runs.job import Job

    Job.drive = lambda *_: os._exit(7)  # the turn has its run, and has stored nothing in it
    die_in(where, "yes")


def test_an_answer_that_a_crash_kept_from_its_run_can_be_given_again(store, where):
    till = Till()
    session = till.agent.session(id="ann", store=store)
    session.send("confirm")
    crash(where, by="die_before_answering")
    session.send("yes")
    assert (said(session), till.payments) == (["confirm", "Sure?", "yes", "<paid>"], 1)


def test_a_turn_that_keeps_ending_the_process_is_given_up(tmp_path):
    for text in ("pay", "hello", "hello"):
        crash(tmp_path / "runs.db", text)
    till = Till(outage)
    session = till.agent.session(id="ann", store=tmp_path / "runs.db")
    session.send("hello")
    assert (said(session), till.roles()) == (["pay", "hello", "<hello>"], "user assistant tool user")


@pytest.mark.parametrize("texts", [["pay"], ["confirm", "yes"]])
def test_a_message_that_is_sent_again_after_failures_pays_once(reopened, texts):
    till = Till(outage)
    session = reopened(till.agent)
    for text in texts[:-1]:
        session.send(text)
    for _ in range(3):
        with pytest.raises(RunFailed):
            session.send(texts[-1])
        session = reopened(till.agent, session)
    till.trouble = None
    session.send(texts[-1])
    assert (said(session)[::2], session.reply, till.payments) == (texts, "<paid>", 1)
    session.send("thanks")
    assert till.roles().count("tool") == 1


def test_a_client_that_disconnects_and_sends_again_pays_once(store):
    till = Till()

    async def complete(request, on_token):
        if request.messages[-1]["role"] == "tool":
            has_paid.set()
            await asyncio.Event().wait()
        return ModelReply("", [{"id": "1", "name": "pay", "arguments": "{}"}])

    async def disconnect():
        model = type("Hanging", (), {"complete": staticmethod(complete)})()
        workflow = loopledger.loads(TILL, executors={"pay": lambda: till.pay()}, providers={"llm": model})
        async with workflow.as_agent().session(id="ann", store=store).astream("pay", kinds=["token"]):
            await has_paid.wait()

    has_paid = asyncio.Event()
    asyncio.run(disconnect())
    session = till.agent.session(id="ann", store=store)
    assert [each["role"] for each in json.loads(session.to_json())["messages"]] == [
        "user",
        "assistant",
        "tool",
    ]
    session.send("pay")
    assert (said(session), till.payments) == (["pay", "<paid>"], 1)


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_model_knows_what_a_failed_turn_has_done(tmp_path, is_stored):
    till = Till(outage)
    session = till.agent.session(**({"id": "ann", "store": tmp_path / "runs.db"} if is_stored else {}))
    session.send("hello")
    assert session.send("pay", check=False).status == "Error"
    assert (said(session), session.reply) == (["hello", "<hello>", "pay"], None)
    session.send("well?")
    assert till.roles() == "user assistant user assistant tool user"
    assert said(session) == ["hello", "<hello>", "pay", "well?", "<well?>"]


@pytest.mark.parametrize("is_child", [False, True])
def test_the_model_knows_what_a_failed_node_has_done(is_child):
    text = TILL.replace("reply: talk.output", "reply: {from: talk.output, default: Sorry}")
    text = text.replace("to: done}]\nsub", "to: done}, {from: talk, to: done, on_error: true}]\nsub")
    child = {
        "id": "till",
        "type": "workflow",
        "config": {"workflow": "till", "variables": {"messages": "input.messages"}},
    }
    done = {"id": "done", "type": "response", "config": {"output": {"reply": "till.reply"}}}
    front = {"nodes": [child, done], "edges": [{"from": "till", "to": "done"}]}
    till = Till(
        outage, json.dumps(front | {"workflows": {"till": yaml.safe_load(text)}}) if is_child else text
    )
    session = till.agent.session()
    assert session.send("pay").output == {"reply": "Sorry"}
    session.send("well?")
    assert till.roles() == "user assistant tool assistant user"


def test_a_turn_is_stopped_from_elsewhere_and_not_taken_up_again(store):
    till = Till(lambda: store.cancel(store.runs(workflow="till", tags={"chat": "ann"})[0].run_id))
    session = till.agent.session(id="ann", store=store)
    assert session.send("pay", check=False).status == "Cancelled"
    till.trouble = None
    session.send("hello")
    assert (said(session), statuses(store)) == (["pay", "hello", "<hello>"], ["Cancelled", "Success"])
    assert till.roles() == "user assistant tool user"


def test_deleting_a_chat_takes_all_its_runs_and_no_others(store):
    till = Till(outage)
    session = till.agent.session(id="ann", store=store)
    till.agent.workflow.start({}, store=store, run_id="other", tags={"chat": "ann"})
    session.send("pay", check=False)
    store.cancel(session.send("confirm").run_id)
    session.delete()
    assert [run.run_id for run in store.runs()] == ["other"]


def test_an_output_that_is_no_reply_does_not_spoil_the_chat(store):
    till = Till(text=TILL.replace("{reply: talk.output}", "{a: talk.output, b: talk.output}"))
    with pytest.raises(InputError, match="an agent's reply"):
        till.agent.session(id="ann", store=store).send("hello")
    session = Till().agent.session(id="ann", store=store)
    session.send("again")
    assert said(session) == ["hello", "again", "<again>"]

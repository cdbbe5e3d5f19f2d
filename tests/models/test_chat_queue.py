"""Turns that are queued for workers: their order, their input, and stopping them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import loopledger
import pytest
from loopledger import ResumeError, Worker, WorkflowBusy
from loopledger.testing import Scripted
from stores.conftest import postgres, store, where  # noqa: F401

from .flows import wait_until
from .test_chat_histories import PARROT, long, stored_bytes
from .test_chats import DEADLINE, DESK, clerk, form, said

# ruff: noqa: F811


class Desk:
    """Its refund is paid by a step. That step, and the reply to a message in `held`, wait to be released."""

    def __init__(self, store, *held):
        self.store, self.held, self.reached = store, set(held), set()
        self.model = Scripted(self.reply)
        text = DESK.replace(
            "edges: [{from: manager, to: done}]", "edges: [{from: manager, to: pay}, {from: pay, to: done}]"
        )
        text = text.replace("{result: manager.ok}}}", "{result: pay.result}}}\n      - {id: pay, type: pay}")
        executors = {"look": lambda: "shipped", "pay": lambda: asyncio.run(self.hold("pay")) or "paid"}
        self.workflow = loopledger.loads(text, executors=executors, providers={"llm": self.model})
        self.session = self.workflow.as_agent().session(id="ann", store=store)

    async def hold(self, name):
        self.reached.add(name)
        while name in self.held:
            await asyncio.sleep(0.005)

    async def reply(self, request):
        await self.hold(request.messages[-1]["content"])
        return clerk(request)

    def wait_for(self, name):
        wait_until(lambda: name in self.reached)

    def ended(self, *run_ids):
        return [self.store.wait(run_id, timeout=DEADLINE).status for run_id in run_ids]

    def told(self):
        return [each["content"] for each in self.model.requests[-1].messages]


def test_a_turn_sees_those_before_it_and_not_those_behind(store):
    desk = Desk(store)
    ids = [desk.session.start("a"), asyncio.run(desk.session.astart("b")), desk.session.start("c")]
    assert (said(desk.session), desk.session.reply) == (["a", "b", "c"], None)
    with pytest.raises(WorkflowBusy, match="`ann`"):
        desk.session.send("d")
    with pytest.raises(ResumeError, match="only a worker can begin"):
        desk.workflow.resume(ids[1], store=store)
    with Worker(store, desk.workflow):
        assert desk.ended(*ids) == ["Success"] * 3
    whole = ["a", "<a>", "b", "<b>", "c", "<c>"]
    assert [[each["content"] for each in request.messages] for request in desk.model.requests] == [
        whole[:end] for end in (1, 3, 5)
    ]
    kept = store.result(ids[1])
    assert (said(desk.session), kept.read("input.previous")) == (whole, {"reply": "<a>"})
    assert (kept.model_calls[0].earlier, next(store.events(ids[1])).kind) == (2, "started")


def test_many_senders_and_workers_keep_each_chat_in_order(store, where):
    def answer(messages):
        chat = messages[0]["content"][0]
        with lock:
            assert not busy.get(chat)
            busy[chat] = True
        threading.Event().wait(0.002)
        busy[chat] = False
        return f"{len(messages)}"

    text = """
    name: count
    nodes:
      - {id: answer, type: answer, config: {variables: {messages: input.messages}}}
      - {id: done, type: response, config: {output: {reply: answer.result}}}
    edges: [{from: answer, to: done}]
    """
    workflow, busy, lock = loopledger.loads(text, executors=[answer]), {}, threading.Lock()

    def send(name):
        with loopledger.Store(where) as own:
            session = workflow.as_agent().session(id=name[0], store=own)
            return [session.start(f"{name[0]} {n}", message_id=f"{name[:2]} {n}") for n in range(8)]

    with Worker(where, workflow), Worker(store, workflow), ThreadPoolExecutor(4) as threads:
        a1, a1_again, a2, b1 = threads.map(send, ["a1", "a1", "a2", "b1"])
        assert {store.wait(run_id, timeout=DEADLINE).status for run_id in (*a1, *a2, *b1)} == {"Success"}
    assert a1 == a1_again
    for id, count in (("a", 16), ("b", 8)):
        replies = said(workflow.as_agent().session(id=id, store=store))[1::2]
        assert replies == [str(2 * turn + 1) for turn in range(count)]


def test_a_turn_for_later_holds_up_those_behind_it_until_it_is_cancelled(store):
    desk = Desk(store)
    later, behind = desk.session.start("later", at=timedelta(days=1)), desk.session.start("behind")
    with Worker(store, desk.workflow):
        other = desk.workflow.as_agent().session(id="bob", store=store).start("hello")
        assert (desk.ended(other), store.result(behind).status) == (["Success"], "Queued")
        store.cancel(later)
        assert desk.ended(behind) == ["Success"]
    assert said(desk.session) == ["later", "behind", "<behind>"]


def test_only_a_message_that_came_after_a_question_answers_it(store):
    desk = Desk(store)
    asking, early = desk.session.start("confirm"), desk.session.start("yes")
    with Worker(store, desk.workflow):
        assert desk.ended(asking, early) == ["Paused", "Success"]
        assert desk.session.start("no") == asking
        assert desk.ended(asking) == ["Success"]
    assert said(desk.session) == ["confirm", "Sure?", "yes", "<yes>", "no", "<no>"]


def test_an_answer_that_fails_leaves_the_question_open(store):
    agent = form()
    session = agent.session(id="ann", store=store)
    with Worker(store, agent.workflow):
        ended = [store.wait(session.start(text), timeout=DEADLINE).status for text in ("hi", "old", "70")]
    assert (ended, said(session)) == (["Paused", "Error", "Success"], ["hi", "How old?", "old", "70", "70"])


def test_the_same_text_has_a_worker_resume_the_turn_that_failed(store):
    desk = Desk(store, "shipped")
    with Worker(store, desk.workflow):
        run_id = desk.session.start("look", timeout=2)
        assert (desk.session.start("look"), desk.ended(run_id)) == (run_id, ["Timeout"])
        desk.held.clear()
        assert (desk.session.start("look", timeout=DEADLINE), desk.ended(run_id)) == (run_id, ["Success"])
        desk.ended(desk.session.start("thanks"))
    assert desk.told() == ["look", None, "shipped", "<shipped>", "thanks"]


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_turn_that_was_answered_runs_next(store, is_sent):
    desk = Desk(store)
    refund = desk.session.send("refund").run_id
    queued = None if is_sent else desk.session.start("well?")
    store.answer(refund, {"ok": True}, pause=desk.session.pending[0])
    if is_sent:
        desk.session.send("well?")
    else:
        with Worker(store, desk.workflow):
            desk.ended(queued)
    assert desk.told() == ["refund", None, "paid", "<paid>", "well?"]


def test_a_turn_that_was_answered_waits_for_the_one_under_way(store):
    desk = Desk(store, "slow")
    refund = desk.session.send("refund").run_id
    with Worker(store, desk.workflow):
        slow, last = desk.session.start("slow"), desk.session.start("last")
        desk.wait_for("slow")
        [pause] = desk.session.pending
        with pytest.raises(WorkflowBusy):
            desk.session.resume({"ok": True})
        store.answer(refund, {"ok": True}, pause=pause)
        desk.ended(desk.workflow.as_agent().session(id="bob", store=store).start("hello"))
        assert "pay" not in desk.reached
        desk.held.clear()
        assert desk.ended(refund, slow, last) == ["Success"] * 3
    assert said(desk.session) == ["refund", "slow", "<slow>", "<paid>", "last", "<last>"]


def test_an_interruption_stops_the_turn_under_way_but_never_its_own(store):
    desk = Desk(store, "slow", "now")
    with Worker(store, desk.workflow):
        slow = desk.session.start("slow")
        desk.wait_for("slow")
        now = desk.session.start("now", message_id="1", interrupt=True)
        desk.wait_for("now")
        assert desk.session.start("now", message_id="1", interrupt=True) == now
        desk.held.clear()
        assert desk.ended(slow, now) == ["Cancelled", "Success"]
    assert said(desk.session) == ["slow", "now", "<now>"]


def test_cancelling_stops_the_queue_and_leaves_what_waits_for_a_manager(store):
    desk = Desk(store, "shipped")
    refund = desk.session.send("refund").run_id
    with Worker(store, desk.workflow):
        ids = desk.session.start("look"), desk.session.start("behind")
        desk.wait_for("shipped")
        asyncio.run(desk.session.acancel())
        assert desk.ended(refund, *ids) == ["Paused", "Cancelled", "Cancelled"]
        desk.ended(desk.session.start("well?"))
    assert desk.told()[:5] == ["refund", "look", None, "shipped", "behind"]


@pytest.mark.parametrize("interrupts", [False, True])
def test_an_approved_turn_is_spared_until_its_tools_have_finished(store, interrupts):
    desk = Desk(store, "pay", "paid")
    refund = desk.session.send("refund").run_id
    stops = iter(range(3))

    def stop():
        return (
            desk.session.start(f"stop {next(stops)}", interrupt=True) if interrupts else desk.session.cancel()
        )

    store.answer(refund, {"ok": True}, pause=desk.session.pending[0])
    stop()
    with Worker(store, desk.workflow):
        desk.wait_for("pay")
        stop()
        desk.held.remove("pay")
        desk.wait_for("paid")
        stop()
        assert desk.ended(refund, desk.session.start("well?")) == ["Cancelled", "Success"]
    assert desk.told()[:3] == ["refund", None, "paid"]


def test_a_turn_that_sleeps_keeps_the_chat(store):
    text = """
    name: slow
    nodes:
      - {id: nap, type: wait, config: {seconds: 1.2}}
      - {id: done, type: response, config: {output: {reply: input.message}}}
    edges: [{from: nap, to: done}]
    """
    workflow = loopledger.loads(text)
    session = workflow.as_agent().session(id="ann", store=store)
    with Worker(store, workflow):
        session.start("a")
        store.wait(session.start("b"), timeout=DEADLINE)
    assert said(session) == ["a", "a", "b", "b"]


@dataclass
class Turn:
    message: str
    messages: list[dict]


@pytest.mark.parametrize("schema", ["", "input: {schema: Turn}"])
def test_queued_turns_take_room_in_proportion_to_their_number(store, where, schema):
    workflow = loopledger.loads(PARROT + schema, schemas={"Turn": Turn})
    session, sizes = workflow.as_agent().session(id="ann", store=store), []
    with Worker(store, workflow):
        for batch in range(3):
            last = [session.start(long(f"{batch} {turn}")) for turn in range(12)][-1]
            assert len(store.wait(last, timeout=DEADLINE).read("input.messages")) == 24 * batch + 23
            sizes.append(stored_bytes(where))
    assert sizes[2] - sizes[1] <= 1.05 * (sizes[1] - sizes[0])

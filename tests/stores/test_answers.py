"""Answers, deadlines and cancellations that go through the store."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import loopledger
import pytest
from loopledger import InputError, ResumeError, Worker

from .processes import DEADLINE, wait_until
from .service_flows import beside, sleep_past, status_of, steps, ticket, work


def test_an_answer_is_checked_and_kept_for_the_next_resume(store, log):
    workflow = ticket()
    paused = workflow.run({"log": log.path}, store=store)
    [pause] = store.pending()
    assert pause[:5] == (paused.run_id, *paused.pending[0][:4])
    assert abs(pause.deadline - paused.pending[0].deadline) < 1000
    for answer, id, problem in (
        ({"by": 7}, "ask[0]", "must be text"),
        ({"by": "Ann", "and": 1}, "ask[0]", "unknown field"),
        ({"by": "Ann"}, "ask[1]", "has not come to a pause"),
        ({"by": "Ann"}, None, "`pause` is the id"),
    ):
        with pytest.raises(InputError, match=problem):
            store.answer(paused.run_id, answer, pause=id)

    store.answer(paused.run_id, {"by": "Ann"}, pause=pause.id)

    assert store.pending() == []
    with pytest.raises(ResumeError, match="answered already"):
        store.answer(paused.run_id, {"by": "Bob"}, pause=pause.id)
    with pytest.raises(ResumeError, match="answered already"):
        workflow.resume(paused, {"by": "Bob"})
    assert workflow.resume(paused).output == {"by": "Ann"}


def test_a_resumes_own_answer_closes_the_pause(store, log):
    workflow = ticket()
    paused = workflow.run({"log": log.path}, store=store)
    workflow.resume(paused, {"by": "Ann"})
    with pytest.raises(ResumeError, match="answered already"):
        store.answer(paused.run_id, {"by": "Bob"}, pause="ask[0]")


def test_an_answer_that_arrives_while_a_resume_begins_wins_once(store, log):
    workflow = ticket()
    paused = workflow.run({"log": log.path}, store=store)

    class Intruding(dict):
        def items(self):
            store.answer(paused.run_id, {"by": "Ann"}, pause="ask[0]")
            return super().items()

    with pytest.raises(InputError, match="answered already"):
        workflow.resume(paused, answers=Intruding({"ask[0]": {"by": "Bob"}}))
    assert (status_of(store, paused.run_id), steps(log)) == ("Paused", ["draft"])
    assert workflow.resume(paused.run_id, store=store).output == {"by": "Ann"}


def test_after_its_deadline_a_pause_takes_no_answer(store, log):
    workflow = ticket(deadline_ms=30)
    paused = workflow.run({"log": log.path}, store=store)
    sleep_past(paused.pending[0])
    time.sleep(0.05)
    assert store.pending() == []
    with pytest.raises(ResumeError, match="its deadline has passed"):
        store.answer(paused.run_id, {"by": "Ann"}, pause="ask[0]")
    with pytest.raises(InputError, match="its deadline has passed"):
        workflow.resume(paused, {"by": "Ann"})
    assert workflow.resume(paused).output == {"by": "nobody"}


@pytest.mark.parametrize(("deadline_ms", "by"), [(DEADLINE * 1000, "Ann"), (50, "nobody")])
def test_a_run_that_is_going_takes_an_answer_or_a_deadline(store, log, deadline_ms, by):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(beside(deadline_ms).run, {"log": log.path}, store=store, run_id="r")
        if by == "Ann":
            wait_until(store.pending)
            store.answer("r", {"by": by}, pause="ask[0]")
        wait_until(lambda: "send" in steps(log))
        log.open_gate()
    assert running.result().read("send.by") == by


def test_an_answer_that_the_conditions_refuse_opens_the_pause_again(store):
    edges = [{"from": "ask", "to": "done", "condition": "ask.ok == true"}]
    nodes = [{"id": "ask", "type": "checkpoint"}, {"id": "done", "type": "response"}]
    workflow = loopledger.Workflow({"name": "w", "nodes": nodes, "edges": edges})
    run_id = workflow.run(store=store).run_id
    with Worker(store, workflow):
        store.answer(run_id, {"okay": True}, pause="ask[0]")
        assert store.wait(run_id, timeout=DEADLINE).status == "Paused"
        assert "ask.ok" in store.pending()[0].refusal
        store.answer(run_id, {"ok": True}, pause="ask[0]")
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"


def test_the_pauses_of_children_are_answered_in_any_order(store):
    workflow = loopledger.loads("""
        name: each
        nodes:
          - {id: all, type: iterator, config: {items: input.items, subgraph: one, parallel: true}}
        subgraphs:
          one:
            nodes:
              - {id: ask, type: checkpoint, config: {output: {item: input.item}}}
              - {id: done, type: response, config: {output: {n: ask.n}}}
            edges: [{from: ask, to: done}]
    """)
    with Worker(store, workflow):
        run_id = workflow.start({"items": list(range(30))}, store=store)
        while (result := store.wait(run_id, timeout=DEADLINE)).status == "Paused":
            for pause in random.Random(1).sample(pending := store.pending(run_id), len(pending)):
                store.answer(run_id, {"n": pause.output["item"] * 2}, pause=pause.id)
    assert result.read("all.results") == [{"n": n * 2} for n in range(30)]


def test_a_cancelled_run_is_taken_up_only_by_resume(store, log):
    workflow, input = ticket(), {"log": log.path}
    paused, queued = workflow.run(input, store=store).run_id, workflow.start(input, store=store)
    for run_id in (paused, queued):
        store.cancel(run_id)
        result = store.wait(run_id, timeout=DEADLINE)
        assert (result.status, result.error, result.pending) == ("Cancelled", "the run was cancelled", [])
        with pytest.raises(ResumeError, match="already ended as Cancelled"):
            store.cancel(run_id)
    with pytest.raises(ResumeError, match="no longer waits"):
        store.answer(paused, {"by": "Ann"}, pause="ask[0]")
    with Worker(store, workflow):
        store.wait(workflow.start(input, store=store), timeout=DEADLINE)
    [batched] = workflow.map([input], store=store, key=lambda _: queued)
    assert "cancelled" in batched.error
    assert steps(log) == ["draft", "draft"]

    assert workflow.resume(paused, store=store).status == "Paused"
    store.answer(paused, {"by": "Ann"}, pause="ask[0]")
    assert workflow.resume(paused, store=store).output == {"by": "Ann"}


def test_a_chat_begins_anew_when_its_pause_was_cancelled(store):
    ask = {"id": "ask", "type": "checkpoint", "config": {"output": {"reply": "input.message"}}}
    session = loopledger.Workflow({"nodes": [ask]}).as_agent().session()
    store.cancel(first := session.send("one", store=store).run_id)
    assert session.send("two", store=store).run_id != first
    assert (session.reply, status_of(store, first)) == ("two", "Cancelled")


def test_cancelling_stops_a_run_that_is_going(store, log):
    with ThreadPoolExecutor() as threads:
        input = {"log": log.path, "gated": True}
        running = threads.submit(ticket().run, input, store=store, run_id="r", check=False)
        log.wait_for(1)
        store.cancel("r")
        result = running.result(DEADLINE)
    assert (result.status, result.error) == ("Cancelled", "the run was cancelled")
    assert not store.result("r").executions.get("draft")
    store.delete("r")


def test_a_run_that_is_cancelled_in_its_last_step_is_no_success(store):
    workflow = loopledger.Workflow(
        {"nodes": [{"id": "n", "type": "last"}]},
        executors={"last": lambda ctx: store.cancel(ctx.run_id) or {}},
    )
    result = workflow.run(store=store, check=False)
    assert (result.status, store.result(result.run_id).status) == ("Cancelled", "Cancelled")


def try_each(where, run_ids, moments, move):
    """Which of the moves were accepted."""
    store, accepted = loopledger.Store(where), set()
    for run_id, moment in zip(run_ids, moments, strict=True):
        time.sleep(max(0, moment - time.time()))
        try:
            store.cancel(run_id) if move == "cancel" else store.answer(run_id, {"by": move}, pause="ask[0]")
            accepted.add(run_id)
        except ResumeError:
            pass
    return accepted


@pytest.mark.parametrize("rival", ["Bob", "cancel", "deadline"])
@pytest.mark.slow
def test_a_race_has_one_outcome_and_the_loser_is_told(store, where, log, children, rival):
    deadline_ms, chance = 1500 if rival == "deadline" else DEADLINE * 1000, random.Random(1)
    workflow = ticket(deadline_ms)
    children.start(work, where, deadline_ms)
    paused = [time.sleep(0.01) or workflow.run({"log": log.path}, store=store) for _ in range(30)]
    run_ids = [result.run_id for result in paused]
    lines = [result.pending[0].deadline / 1000 - deadline_ms / 1000 + 1.5 for result in paused]
    racers = [
        children.start(try_each, where, run_ids, [at + chance.uniform(-0.01, 0.01) for at in lines], move)
        for move in ("Ann", rival)
        if move != "deadline"
    ]
    ann, other = racers[0].answer(), racers[-1].answer() if rival != "deadline" else set()

    for run_id in run_ids:
        wait_until(lambda id=run_id: status_of(store, id) in ("Success", "Cancelled"))
        result = store.result(run_id)
        if rival == "cancel":
            assert (result.status == "Cancelled") == (run_id in other)
            assert run_id in ann or not result.executions.get("ask")
        else:
            assert run_id not in ann & other
            assert result.output["by"] == ("Ann" if run_id in ann else "Bob" if run_id in other else "nobody")

"""`start` and `Worker`, in one process."""

import asyncio
import threading
import time

import loopledger
import pytest
from loopledger import InputError, ResumeError, StoreError, Worker

from .processes import DEADLINE, wait_until
from .server import sql
from .service_flows import TICKET, beside, status_of, steps, ticket


def test_a_started_run_is_queued_until_a_worker_takes_it(store, log):
    workflow = ticket()
    run_id = workflow.start({"log": log.path}, store=store, tags={"user": "7"})
    [info] = store.runs(status="Queued")
    assert (info.run_id, info.tags, log.lines()) == (run_id, {"user": "7"}, [])
    assert (store.result(run_id).status, store.result(run_id).error) == (
        "Queued",
        "the run waits for a worker",
    )
    with pytest.raises(TimeoutError):
        store.wait(run_id, timeout=0)

    with Worker(store, [workflow]):
        [pause] = store.wait(run_id, timeout=DEADLINE).pending
        store.answer(run_id, {"by": "Ann"}, pause=pause.id)
        assert store.wait(run_id, timeout=DEADLINE).output == {"by": "Ann"}
    assert steps(log) == ["draft", "send"]


def test_the_async_forms_work_on_the_callers_loop(store, log):
    loops = []

    async def note_loop():
        loops.append(asyncio.get_running_loop())
        return {}

    other = loopledger.Workflow(
        {"name": "o", "nodes": [{"id": "n", "type": "note_loop"}]}, executors=[note_loop]
    )

    async def main():
        async with Worker(store, [workflow := ticket(), other]):
            run_id = await workflow.astart({"log": log.path}, store=store)
            await store.await_result(await other.astart(store=store))
            assert (await store.await_result(run_id, timeout=DEADLINE)).status == "Paused"
            [pause] = await store.apending(run_id)
            await store.aanswer(run_id, {"by": "Ann"}, pause=pause.id)
            assert [event.node async for event in store.aevents(run_id)][-1] == "done"
            assert (await store.aresult(run_id)).output == {"by": "Ann"}
        await store.acancel(queued := await workflow.astart({"log": log.path}, store=store))
        assert [run.run_id for run in await store.aruns(status="Cancelled")] == [queued]
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_a_worker_can_be_used_again(store, log):
    worker = Worker(store, workflow := ticket())
    for _ in range(2):
        run_id = workflow.start({"log": log.path}, store=store)
        threading.Thread(target=lambda id=run_id: (store.wait(id), worker.stop()), daemon=True).start()
        worker.run()
        assert status_of(store, run_id) == "Paused"
        worker.stop()  # this is not about the next time


def test_start_checks_before_it_stores(store, log):
    with pytest.raises(InputError, match="lacks the required field `log`"):
        ticket().start({}, store=store)
    with pytest.raises(InputError, match="needs the `store`"):
        ticket().start({"log": log.path})
    with pytest.raises(InputError, match="Add `name:`"):
        ticket(text=TICKET.replace("name: ticket", "")).start({"log": log.path}, store=store)
    assert store.runs() == []
    ticket().start({"log": log.path}, store=store, run_id="once")
    with pytest.raises(ResumeError, match="already has a run `once`"):
        ticket().start({"log": log.path}, store=store, run_id="once")


@pytest.mark.parametrize(
    "options",
    [
        {"workflows": []},
        {"workflows": "a.yaml"},
        {"concurrency": 0},
        {"max_recoveries": None},
        {"group_limit": 0},
        {"grace": -1},
        {"schedules": ["* * * * *"]},
    ],
)
def test_a_workers_options_are_checked(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Worker(tmp_path / "runs.db", **{"workflows": ticket()} | options)


def test_a_waiting_run_holds_no_slot(store, log):
    workflow = ticket()
    sleeper = workflow.start({"log": log.path, "nap": 3600}, store=store)
    short = workflow.start({"log": log.path, "nap": 0.2}, store=store)
    with Worker(store, workflow, concurrency=1):
        [nap] = store.wait(short, timeout=DEADLINE).executions["nap"]
        assert nap.timestamp - nap.started_at >= 200
        assert status_of(store, sleeper) == "Paused"
        with pytest.raises(TimeoutError):
            store.wait(sleeper, timeout=0)


def test_a_worker_lets_a_deadline_pass(store, log):
    workflow = ticket(deadline_ms=50)
    run_id = workflow.run({"log": log.path}, store=store).run_id
    with Worker(store, workflow):
        wait_until(lambda: status_of(store, run_id) == "Success")
    assert store.result(run_id).output == {"by": "nobody"}


def test_a_worker_keeps_to_its_concurrency(store, log):
    workflow = ticket()
    run_ids = [workflow.start({"log": log.path, "gated": True}, store=store) for _ in range(5)]
    with Worker(store, workflow, concurrency=2):
        log.wait_for(2)
        time.sleep(0.2)
        assert sorted(run.run_id for run in store.runs(status="Running")) == sorted(run_ids[:2])
        log.open_gate()
        assert {store.wait(run_id, timeout=DEADLINE).status for run_id in run_ids} == {"Paused"}


def test_a_run_has_the_limits_that_it_was_started_with(store, log):
    def spend(ctx):
        ctx.add_usage(10, 10)
        return {}

    spender = loopledger.Workflow({"name": "s", "nodes": [{"id": "n", "type": "spend"}]}, executors=[spend])
    slow = ticket().start({"log": log.path, "gated": True}, store=store, timeout=0.05)
    dear = spender.start(store=store, token_budget=5)
    with Worker(store, [ticket(), spender]):
        assert store.wait(slow, timeout=DEADLINE).status == "Timeout"
        assert "its token_budget is 5" in store.wait(dear, timeout=DEADLINE).error


def test_leaving_lets_steps_finish_and_hands_the_runs_on(store, log):
    workflow = beside()
    run_id, ticket_id = (
        each.start({"log": log.path, "gated": True}, store=store) for each in (workflow, ticket())
    )
    with Worker(store, [workflow, ticket()]):
        log.wait_for(2)
        threading.Timer(0.3, log.open_gate).start()
    assert [status_of(store, each) for each in (run_id, ticket_id)] == ["Queued"] * 2
    assert store.result(ticket_id).read("draft.text") == "Dear customer"
    store.answer(run_id, {"by": "Ann"}, pause="ask[0]")
    with Worker(store, [workflow, ticket()]):
        assert store.wait(run_id, timeout=DEADLINE).read("send.by") == "Ann"
        assert store.wait(ticket_id, timeout=DEADLINE).status == "Paused"
    assert sorted(steps(log)) == ["draft", "draft", "send"]


def test_a_run_of_another_graph_is_left_with_the_reason(store, log):
    run_id = ticket().start({"log": log.path}, store=store)
    stranger = beside().start({"log": log.path}, store=store)
    with Worker(store, ticket(text=TICKET.replace("  - {from: ask, to: send, on_error: true}\n", ""))):
        wait_until(lambda: store.runs(workflow="ticket")[0].note)
    assert "the edge ask -> send (number 2) was removed" in store.runs(workflow="ticket")[0].note
    assert [status_of(store, each) for each in (run_id, stranger)] == ["Queued"] * 2
    with Worker(store, ticket(deadline_ms=10**7)):
        assert store.wait(run_id, timeout=DEADLINE).status == "Paused"
    assert store.runs(workflow="ticket")[0].note is None


def test_a_damaged_run_holds_up_no_other(store, where, log):
    workflow = ticket()
    workflow.start({"log": log.path}, store=store)
    sql(where, "UPDATE loopledger3_journal SET data = 'nonsense'")
    sound = workflow.start({"log": log.path}, store=store)
    with Worker(store, workflow, concurrency=1):
        assert store.wait(sound, timeout=DEADLINE).status == "Paused"
    assert "is damaged" in store.runs()[1].note


def test_events_have_ids_and_come_live(store, log):
    workflow = ticket()
    run_id = workflow.start({"log": log.path, "gated": True}, store=store)
    with Worker(store, workflow):
        events = store.events(run_id)
        early = [next(events) for _ in range(3)]
        assert [(e.kind, e.data) for e in early] == [
            ("started", None),
            ("token", "Dear"),
            ("token", "customer"),
        ]
        log.open_gate()
        until_the_pause = [*early, *events]
    assert until_the_pause[-1][1:] == ("paused", "ask", 0, 1, None, {"text": "Dear customer"})

    workflow.resume(run_id, store=store)
    workflow.resume(run_id, {"by": "Ann"}, store=store)
    rest = list(store.events(run_id, after=str(until_the_pause[-1].id)))
    assert [(e.kind, e.node) for e in rest[:2]] == [("finished", "ask"), ("started", "send")]
    everything = until_the_pause + rest
    assert [event.id for event in everything] == list(range(1, len(everything) + 1))
    for after in range(len(everything) + 1):
        assert list(store.events(run_id, after=after)) == everything[after:]


def test_a_run_that_is_handed_on_before_its_first_record_keeps_its_events(store):
    tries = []

    def flaky():
        tries.append(1)
        return {"n": 1 / (len(tries) - 1)}

    node = {"id": "n", "type": "flaky", "config": {"error_handling": {"retry": 1, "retry_delay_ms": 10**5}}}
    workflow = loopledger.Workflow({"name": "t", "nodes": [node]}, executors=[flaky])
    events = store.events(run_id := workflow.start(store=store))
    with Worker(store, workflow):
        assert [next(events).kind, next(events).kind] == ["started", "retry"]
    with Worker(store, workflow):
        assert [(event.id, event.kind) for event in events] == [(3, "started"), (4, "finished")]
    assert store.result(run_id).status == "Success"


def test_an_event_that_cannot_be_stored_fails_no_run(store):
    def talk(ctx):
        ctx.emit(threading.Lock())
        return {}

    workflow = loopledger.Workflow({"name": "t", "nodes": [{"id": "n", "type": "talk"}]}, executors=[talk])
    with Worker(store, workflow):
        events = list(store.events(workflow.start(store=store)))
    assert [event.data for event in events] == [None, "<lock that can't be stored>", {}]


def test_only_a_started_run_has_events(store, log):
    run_id = ticket().run({"log": log.path}, store=store).run_id
    with pytest.raises(InputError, match="only a run that `start` began"):
        next(store.events(run_id))
    with pytest.raises(InputError, match="`after` is the id of an event"):
        store.events(run_id, after="last")
    with pytest.raises(StoreError, match="has no run `other`"):
        store.wait("other")

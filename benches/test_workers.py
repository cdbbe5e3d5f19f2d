"""Runs that outlive their caller: how soon news reaches another process, many pauses, and finding by tag."""

import asyncio
import os
import sqlite3
import statistics
import time
from contextlib import closing

import loopledger
import pytest
import test_stores
from loopledger._results import contents_of
from loopledger._stores.runs import Row
from store_workloads import chain, workers
from stores.server import sql
from suite import graphs
from suite.contestants.loopledger import count

postgres, where = test_stores.postgres, test_stores.where


def short():
    return chain(3)


async def hold(ctx):
    """Tells the time when it starts, emits and is stopped."""
    times = [time.time()]
    try:
        await asyncio.sleep(0.1)
        ctx.emit(times + [time.time()])  # noqa: RUF005
        await asyncio.sleep(60)
    finally:
        with open(ctx.read("input.file"), "w") as file:
            file.write(str(time.time()))


def timed():
    nodes = [{"id": "ask", "type": "checkpoint"}, {"id": "hold", "type": "hold"}]
    edges = [{"from": "ask", "to": "hold"}]
    return loopledger.Workflow({"name": "timed", "nodes": nodes, "edges": edges}, executors=[hold])


def asking(items):
    ask = {"id": "ask", "type": "checkpoint", "config": {"error_handling": {"timeout_ms": 10**9}}}
    config = {"items": {"value": [0] * items}, "subgraph": "one", "parallel": True}
    config |= {"max_iterations": items, "max_concurrency": items}
    each = {"id": "each", "type": "iterator", "config": config}
    return loopledger.Workflow({"name": "asking", "nodes": [each], "subgraphs": {"one": {"nodes": [ask]}}})


def work(where, barrier, stop):
    workflows = [short(), timed(), asking(1)]
    store = loopledger.Store(where)
    barrier.wait()
    with loopledger.Worker(store, workflows, concurrency=100):
        stop.wait()


def test_news_reaches_another_process(report, where, tmp_path):
    store, workflow = loopledger.Store(where), timed()
    delays = {"a started run": [], "an answer": [], "an event": [], "a cancellation": []}
    with workers(1, work, where):
        store.wait(short().start({"n": 0}, store=store))
        for n in range(20):
            time.sleep(0.003 * n)  # at any point between two polls
            began, file = time.time(), tmp_path / str(n)
            run_id = workflow.start({"file": str(file)}, store=store)
            delays["a started run"].append(contents_of(store.wait(run_id)).summary.finished_at / 1000 - began)
            time.sleep(0.003 * n)
            began = time.time()
            store.answer(run_id, {}, pause="ask[0]")
            started, emitted = next(event.data for event in store.events(run_id) if event.kind == "emit")
            delays["an event"].append(time.time() - emitted)
            delays["an answer"].append(started - began)
            time.sleep(0.003 * n)
            began = time.time()
            store.cancel(run_id)
            while not (file.exists() and file.read_text()):
                time.sleep(0.01)
            delays["a cancellation"].append(float(file.read_text()) - began)

    for name, seconds in delays.items():
        report(
            f"{name}: median {statistics.median(seconds) * 1000:.0f} ms, longest {max(seconds) * 1000:.0f} ms"
        )
    assert max(map(max, delays.values())) < 0.1


def multiply(where, copies):
    """Copies the rows of the store's one paused run. The copies can be found, but not resumed."""
    store, source = (
        loopledger.Store(where),
        "WITH RECURSIVE c(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM c WHERE n < {})",
    )
    same = ", ".join(name for name in Row._fields if name != "run_id")
    statements = [
        f"INSERT INTO loopledger3_runs (run_id, {same}, "
        "seal, started_at, updated_at, lease_until, wake_at) {} "
        f"SELECT 'r' || n, {same}, seal, started_at + n, updated_at, 0, wake_at "
        "FROM c, loopledger3_runs ORDER BY n",
        "INSERT INTO loopledger3_tags "
        "SELECT id, 'user', CAST(id / 10 AS TEXT), started_at FROM loopledger3_runs",
        "INSERT INTO loopledger3_tags SELECT id, 'tenant', 'one', started_at FROM loopledger3_runs",
        "INSERT INTO loopledger3_pauses (run, pause, state, opened_at, deadline, due_at, seal, asked) {} "
        "SELECT n, pause, state, opened_at + n, deadline, due_at, seal, asked FROM c, loopledger3_pauses",
    ]
    for statement in statements:
        sql(where, statement.format(source.format(copies)))
    if "://" in where:
        sql(where, "ANALYZE")
    else:
        with closing(sqlite3.connect(where)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return store


def test_an_idle_worker_among_100_000_paused_runs(report, where):
    asking(1).run(store=where)
    with loopledger.Worker(multiply(where, 100_000), [asking(1), short()]):
        time.sleep(1)
        began = time.process_time()
        time.sleep(5)
        share = (time.process_time() - began) / 5

    report(f"{share:.2%} of a core")
    assert share < 0.01


def test_finding_by_tag_among_a_million(compare, where, monkeypatch):
    asking(1).run(store=where)
    store = multiply(where, 1_000_000)
    monkeypatch.setattr(
        "loopledger._stores.runs.Found.checked", lambda found, database: found
    )  # the copies' seals
    user, tenant = {"user": "777"}, {"tenant": "one"}
    assert len(store.runs(tags=user)) == len(store.pending(tags=user | tenant)) == 10

    times = compare(
        {
            "a user's runs": lambda: store.runs(tags=user),
            "a user's runs within a tenant": lambda: store.runs(tags=tenant | user),
            "a tenant's newest 20": lambda: store.runs(tags=tenant, limit=20),
            "a tenant's, of a rare status": lambda: store.runs(tags=tenant, status="Error"),
            "a user's pauses": lambda: store.pending(tags=user),
            "a tenant's oldest 20 pauses": lambda: store.pending(tags=tenant, limit=20),
            "a run's pauses": lambda: store.pending("r777"),
        }
    )

    assert max(times.values()) < 0.01


def test_answering_10_000_pauses_one_by_one(report, where):
    store, workflow = loopledger.Store(where), asking(10_000)
    with loopledger.Worker(store, workflow):
        pending = store.wait(run_id := workflow.start(store=store)).pending
        began = time.perf_counter()
        for pause in pending:
            store.answer(run_id, {}, pause=pause.id)
        assert (len(pending), store.wait(run_id).status) == (10_000, "Success")
        seconds = time.perf_counter() - began

    report(f"{seconds:.1f} s until the run has ended, with its worker in the same process")
    assert seconds < 30


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_loop_that_pauses_in_each_round(compare, tmp_path, is_stored):
    options = {"store": tmp_path / "runs.db"} if is_stored else {}

    def answering(rounds):
        definition = graphs.counting_loop(rounds)
        definition["nodes"] = [definition["nodes"][1], {"id": "ask", "type": "checkpoint"}]
        again = {"from": "ask", "to": "step", "max_iterations": rounds - 1}
        definition["edges"] = [{"from": "step", "to": "ask"}, again]
        workflow = loopledger.Workflow(definition, executors={"step": count})

        def answer_all():
            result = workflow.run({}, **options)
            while result.pending:
                result = workflow.resume(result, {})
            assert result.read("step.n") == rounds

        return answer_all

    rounds = {"200 rounds": 200, "2,000 rounds": 2000}
    times = compare({name: answering(number) for name, number in rounds.items()}, per=rounds, rounds=3)

    assert times["2,000 rounds"] <= 1.5 * times["200 rounds"]


def test_a_workers_answer_after_500_large_steps_against_one_after_50(report, where):
    def seconds_a_round(steps):
        nodes = [{"id": "fill", "type": "fill"}, {"id": "ask", "type": "checkpoint"}]
        edges = [
            {"from": "fill", "to": "fill", "max_iterations": steps},
            {"from": "fill", "to": "ask", "is_default": True},
            {"from": "ask", "to": "ask", "max_iterations": 99},
        ]
        definition = {"name": f"after {steps}", "nodes": nodes, "edges": edges}
        workflow = loopledger.Workflow(definition, executors={"fill": lambda: os.urandom(100_000)})
        store, times = loopledger.Store(where), []
        with loopledger.Worker(store, workflow):
            run_id = workflow.start(store=store)
            while len(times) < 21:
                time.sleep(0.005)
                for pause in store.pending(run_id) if store.runs(limit=1)[0].status == "Paused" else ():
                    times.append(time.process_time())
                    store.answer(run_id, {}, pause=pause.id)
        return (times[-1] - times[0]) / 20

    few, many = seconds_a_round(50), seconds_a_round(500)

    report(f"processor time for a round: {few * 1000:.1f} ms and {many * 1000:.1f} ms")
    assert many <= 1.5 * few

"""The cost of a stored step, the size of a store, and how quickly it is read.

On SQLite everyone has WAL and `synchronous=NORMAL`. On PostgreSQL everyone shares one server on loopback,
which syncs each commit.
"""

import asyncio
import json
import multiprocessing
import os
import statistics
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import loopledger
import pytest
from store_workloads import acount
from stores import conftest
from stores.server import running_server, sql
from suite import graphs
from suite.contestants import CONTESTANTS, bare
from suite.contestants.loopledger import count

PEER_STEPS = 1000


@pytest.fixture(scope="module")
def postgres():
    with running_server(fsync="on") as server:
        yield server


where = conftest.where


def stored_loop(steps):
    return CONTESTANTS["loopledger"].builder("stored_loop")(steps)


def counting(steps):
    return loopledger.Workflow(graphs.counting_loop(steps), executors={"step": count})


@pytest.mark.parametrize("steps", [1000, 100_000])
def test_a_step_in_sqlite_against_a_bare_insert(compare, steps):
    calls = {"loopledger": stored_loop(steps), "bare INSERT": bare.stored_loop(steps)}

    times = compare(calls, per=steps, rounds=15 if steps == 1000 else 3)

    assert times["loopledger"] <= 1.4 * times["bare INSERT"]


OUT_OF_REACH = pytest.mark.xfail(reason="a step of Burr's costs less than 15 bare INSERTs")


@pytest.mark.parametrize("peer", ["langgraph", "dbos", pytest.param("burr", marks=OUT_OF_REACH)])
def test_a_step_in_sqlite_against_a_peer(compare, peer):
    pytest.importorskip(peer)
    calls = {
        "loopledger": stored_loop(PEER_STEPS),
        peer: CONTESTANTS[peer].builder("stored_loop")(PEER_STEPS),
    }

    times = compare(calls, per=PEER_STEPS)

    assert times[peer] >= 15 * times["loopledger"]


def test_a_step_in_postgres_against_a_bare_insert(compare, postgres):
    import psycopg

    url, workflow = postgres.new_store(), counting(1000)
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute("CREATE TABLE steps (outputs TEXT)")

        def insert():
            for n in range(1000):
                cursor.execute("INSERT INTO steps VALUES (%s)", (f'{{"n": {n}}}',))

        times = compare({"loopledger": lambda: workflow.run({}, store=url), "bare INSERT": insert}, 1000, 9)

    assert times["loopledger"] <= 1.4 * times["bare INSERT"]


def launch_dbos(url):
    from suite.contestants.dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()


def count_with_dbos():
    from suite.contestants.dbos import count_to

    return count_to(PEER_STEPS)


def test_a_step_in_postgres_against_the_peers(compare, postgres):
    pytest.importorskip("dbos")
    savers = pytest.importorskip("langgraph.checkpoint.postgres")
    from suite.contestants import langgraph

    url, workflow = postgres.new_store(), counting(PEER_STEPS)
    # A process can launch DBOS only once, and this one may have done so on SQLite.
    spawn = multiprocessing.get_context("spawn")
    with (
        savers.PostgresSaver.from_conn_string(url) as saver,
        ProcessPoolExecutor(1, spawn, launch_dbos, (postgres.url,)) as dbos,
    ):
        saver.setup()
        graph = langgraph._loop(langgraph.count, PEER_STEPS).compile(checkpointer=saver)

        def count_with_langgraph():
            config = langgraph.UNLIMITED | {"configurable": {"thread_id": uuid.uuid4().hex}}
            assert graph.invoke({"n": 0}, config)["n"] == PEER_STEPS

        calls = {
            "loopledger": lambda: workflow.run({}, store=url),
            "langgraph": count_with_langgraph,
            "dbos": lambda: dbos.submit(count_with_dbos).result(),
        }
        times = compare(calls, per=PEER_STEPS, rounds=3)

    assert min(times["langgraph"], times["dbos"]) >= 3 * times["loopledger"]


@pytest.mark.parametrize("steps", [1000, 100_000])
def test_size_of_a_step(report, tmp_path, steps):
    with loopledger.Store(tmp_path / "empty") as store:
        counting(1).run({}, store=store)
    tables = os.path.getsize(tmp_path / "empty")
    reading_all = loopledger.Workflow(
        graphs.loop(steps, seen="step[*].n"), executors={"step": lambda seen: {"n": len(seen) + 1}}
    )
    for name, workflow in {"counting": counting(steps), "reading the whole history": reading_all}.items():
        with loopledger.Store(tmp_path / name) as store:
            workflow.run({}, store=store)
        size = (os.path.getsize(tmp_path / name) - tables) / steps
        report(f"{name}: {size:.0f} bytes a step in SQLite")
        assert size <= 300


def test_size_of_a_step_in_postgres(report, postgres):
    url = postgres.new_store()
    counting(10_000).run({}, store=url)

    [(size,)] = sql(url, "SELECT pg_total_relation_size('loopledger3_journal') / 10000")

    report(f"{size} bytes a step, with the index")
    assert size <= 300


def test_resuming_100_000_steps(compare, where, request):
    if "://" in where:
        request.applymarker(pytest.mark.xfail(reason="from PostgreSQL it falls on either side"))
    workflow = loopledger.Workflow(graphs.paused_loop(100_000), executors={"step": count})
    quickly = f"{where}%20-csynchronous_commit%3Doff" if "://" in where else where
    text = workflow.run({}, store=quickly, run_id="long").to_json()

    def resume():
        # With no answer the run is taken over, replayed, and paused again.
        assert workflow.resume("long", store=where).read("step.n") == 100_000

    times = compare({"resume": resume, "json.loads of to_json()": lambda: json.loads(text)}, rounds=9)

    assert times["resume"] < 0.5 * times["json.loads of to_json()"]


def store_together(store, run_ids, steps):
    """Fills a store quickly, by runs that go on at once."""
    workflow = loopledger.Workflow(graphs.chain(steps), executors={"step": acount})

    async def run(some):
        await asyncio.gather(*(workflow.arun({"n": 0}, store=store, run_id=run_id) for run_id in some))

    for at in range(0, len(run_ids), 1000):
        asyncio.run(run(run_ids[at : at + 1000]))


def test_deleting_among_100_000_runs(compare, tmp_path):
    store = loopledger.Store(tmp_path / "runs.db")
    store_together(store, [f"run{n}" for n in range(100_000)], steps=5)

    times = compare({"delete": lambda: store.delete(store.find())})

    assert times["delete"] < 0.5


def test_listing_among_100_000_runs(compare, where):
    store = loopledger.Store(where)
    store_together(store, ["first", *(f"run{n}" for n in range(1, 100_000))], steps=1)
    assert len(store.runs()) == 100_000
    quick = {
        "the newest 20": lambda: store.runs(limit=20),
        "a rare status": lambda: store.runs(status="Paused"),
        "the interrupted": lambda: store.runs(status="Interrupted"),
        "a rare workflow": lambda: store.runs(workflow="other"),
        "a page far back": lambda: store.runs(after="run500", limit=20),
        "find by prefix": lambda: store.find("fir"),
    }

    times = compare(quick | {"all 100,000": store.runs})

    assert max(times[name] for name in quick) < 0.02


def test_time_between_syncs(report, tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.append(time.perf_counter())))
    workflow = loopledger.Workflow(
        graphs.counting_loop(2000), executors={"step": lambda n: time.sleep(0.001) or count(n)}
    )

    workflow.run({}, store=tmp_path / "runs.db")

    gaps = [later - earlier for earlier, later in pairwise(synced)]
    report(f"median {statistics.median(gaps) * 1000:.0f} ms, longest {max(gaps) * 1000:.0f} ms")
    assert statistics.median(gaps) <= 0.05

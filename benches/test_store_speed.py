"""Stored runs beside release 0.2.0, with the same durability; and the queue beside other queues.

`benches/run tests` builds that release, and names its Python in LOOPLEDGER_BASELINE_PYTHON.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
import store_workloads
import test_stores
from store_workloads import SPAWN, seconds_of, wait_until, workers
from stores.server import sql
from suite.timing import duration

postgres = test_stores.postgres
BENCHES = Path(__file__).parent
ROUNDS = 3


def measured(python, workload, where):
    command = [python, BENCHES / "store_workloads.py", workload, where]
    return float(subprocess.check_output(command, cwd=BENCHES))


@pytest.fixture
def side_by_side(request, report, tmp_path):
    """Gives the median seconds of a workload, now and in 0.2.0. Each sample has a new store."""
    baseline, numbers = os.environ.get("LOOPLEDGER_BASELINE_PYTHON", ""), count()
    if not os.path.exists(baseline):
        pytest.skip("release 0.2.0 is not built: use `benches/run tests`")

    def measure(workload, database):
        def new_store():
            is_remote = database == "postgres"
            return (
                request.getfixturevalue("postgres").new_store()
                if is_remote
                else tmp_path / f"{next(numbers)}.db"
            )

        pairs = [
            [measured(python, workload, new_store()) for python in (sys.executable, baseline)]
            for _ in range(ROUNDS)
        ]
        now, then = map(statistics.median, zip(*pairs, strict=True))
        report(
            f"{duration(now)} ({1 / now:,.0f} a second); "
            f"0.2.0: {duration(then)} ({1 / then:,.0f}); {then / now:.2f}x"
        )
        return now, then

    return measure


@pytest.mark.parametrize(
    ("workload", "database", "target"),
    [
        ("async_runs", "sqlite", 3),
        ("async_runs", "postgres", 1),
        ("keyed_map", "sqlite", 3.5),
        ("keyed_map", "postgres", 1),
        ("start_and_work", "sqlite", 5),
        ("backlog_for_two_workers", "postgres", 4),
        ("start_for_two_workers", "postgres", 4),
        ("one_loop", "sqlite", 0.97),
        ("one_loop", "postgres", 0.97),
    ],
)
def test_throughput(side_by_side, workload, database, target):
    now, then = side_by_side(workload, database)

    assert then >= target * now


@pytest.mark.parametrize(
    ("workload", "database", "target"),
    [
        ("start_to_result", "sqlite", 0.003),
        ("start_to_step", "postgres", 0.005),
        ("step_to_result", "postgres", 0.005),
        ("token_to_reader", "postgres", 0.005),
    ],
)
def test_delay(side_by_side, workload, database, target):
    now, _ = side_by_side(workload, database)

    assert now <= target


def work_with_dbos(url, barrier, stop):
    from dbos import DBOS

    @DBOS.step(name="step")
    def step(n):
        return store_workloads.count(n)["n"]

    @DBOS.workflow(name="short")
    def three_steps(n):
        return step(step(step(n)))

    DBOS(
        config={"name": "bench", "system_database_url": url, "application_version": "1", "log_level": "ERROR"}
    )
    barrier.wait()
    DBOS.launch()
    DBOS.register_queue("short", worker_concurrency=100, polling_interval_sec=0.05)
    stop.wait()


def rate_of(done, total):
    """Counts from the first that is done, so that starting up does not count."""
    wait_until(done)
    first = done()
    return (total - first) / seconds_of(lambda: wait_until(lambda: time.sleep(0.05) or done() >= total))


def test_two_workers_against_the_queue_of_dbos(report, postgres):
    dbos = pytest.importorskip("dbos")

    def enqueue():
        dbos.run_dbos_database_migrations(postgres.url)
        client = dbos.DBOSClient(system_database_url=postgres.url)
        for _ in range(1000):
            client.enqueue({"queue_name": "short", "workflow_name": "short", "app_version": "1"}, 0)
        client.destroy()

    ours = 1 / measured(sys.executable, "backlog_for_two_workers", postgres.new_store())
    with workers(2, work_with_dbos, postgres.url, before=enqueue):
        succeeded = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"
        theirs = rate_of(lambda: sql(postgres.url, succeeded)[0][0], 1000)

    report(f"runs of three steps a second: loopledger {ours:,.0f}, DBOS {theirs:,.0f}; {ours / theirs:.1f}x")
    assert ours >= 20 * theirs


@dataclass
class Plain:
    n: int


def work_with_awa(url, done, barrier, stop):
    from awa import AsyncClient

    async def work():
        client, own = AsyncClient(url), count(1)

        @client.task(Plain, queue="plain")
        async def plain(job):
            done[index] = next(own)

        await client.start([("plain", 200)], poll_interval_ms=20)
        await asyncio.to_thread(stop.wait)
        await client.shutdown()

    index = barrier.wait()
    asyncio.run(work())


def test_two_workers_beside_the_plain_jobs_of_awa(report, postgres):
    awa, jobs = pytest.importorskip("awa"), 20_000

    async def enqueue():
        client = awa.AsyncClient(postgres.url)
        await client.migrate()
        await client.insert_many_copy([Plain(n) for n in range(jobs)], queue="plain")
        await client.close()

    ours = 1 / measured(sys.executable, "backlog_for_two_workers", postgres.new_store())
    done = SPAWN.RawArray("q", 3)
    with workers(2, work_with_awa, postgres.url, done, before=lambda: asyncio.run(enqueue())):
        theirs = rate_of(lambda: sum(done), jobs)

    report(f"loopledger: {ours:,.0f} runs of three stored steps a second; awa: {theirs:,.0f} plain jobs")
    assert sum(done) == jobs

"""Runs that outlive their caller: throughput, how soon news reaches another process, and finding by tag."""

import asyncio
import multiprocessing
import sqlite3
import statistics
import time
from contextlib import closing, contextmanager

import loopledger
import pytest
import test_stores
from loopledger._results import contents_of
from stores.server import sql
from suite import graphs
from suite.contestants import bare
from suite.contestants.loopledger import count

postgres, where = test_stores.postgres, test_stores.where
SPAWN = multiprocessing.get_context("spawn")
SHORT_RUNS = 1000


async def acount(n):
    await asyncio.sleep(0)
    return {"n": n + 1}


def short():
    return loopledger.Workflow({"name": "short", **graphs.chain(3)}, executors={"step": acount})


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


@contextmanager
def workers(count, target, *arguments, before=lambda: None):
    """They begin when `before` has returned."""
    barrier, stop = SPAWN.Barrier(count + 1), SPAWN.Event()
    processes = [SPAWN.Process(target=target, args=(*arguments, barrier, stop)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        before()
        barrier.wait(60)
        yield
    finally:
        stop.set()
        for process in processes:
            process.join(10)
            process.kill()


def test_1000_async_runs_at_once_against_a_bare_insert(compare, where, request):
    if "://" not in where:
        reason = "a run's own row, start and ending cost more than its five steps"
        request.applymarker(pytest.mark.xfail(reason=reason))
    store, workflow = (
        loopledger.Store(where),
        loopledger.Workflow(graphs.chain(5), executors={"step": acount}),
    )

    async def together(**options):
        await asyncio.gather(*(workflow.arun({"n": 0}, **options) for _ in range(1000)))

    def insert_in_postgres():
        import psycopg

        with psycopg.connect(where, autocommit=True) as connection:
            cursor = connection.execute("CREATE TABLE IF NOT EXISTS steps (outputs TEXT)")
            for n in range(5000):
                cursor.execute("INSERT INTO steps VALUES (%s)", (f'{{"n": {n}}}',))

    calls = {
        "bare INSERT": insert_in_postgres if "://" in where else bare.stored_loop(5000),
        "loopledger": lambda: asyncio.run(together(store=store)),
        "loopledger with no store": lambda: asyncio.run(together()),
    }
    times = compare(calls, per=5000, rounds=3)

    assert times["loopledger"] <= 2 * times["bare INSERT"]


def dbos_workflow():
    from dbos import DBOS

    @DBOS.step(name="step")
    def step(n):
        return count(n)["n"]

    @DBOS.workflow(name="short")
    def three_steps(n):
        return step(step(step(n)))

    return DBOS


def work_with_dbos(url, barrier, stop):
    dbos = dbos_workflow()
    dbos(
        config={"name": "bench", "system_database_url": url, "application_version": "1", "log_level": "ERROR"}
    )
    barrier.wait()
    dbos.launch()
    dbos.register_queue("short", worker_concurrency=100, polling_interval_sec=0.05)
    stop.wait()


def runs_a_second(url, statement):
    """From the first run that ends to the last, so that starting up does not count."""
    while not (first := sql(url, statement)[0][0]):
        time.sleep(0.02)
    began = time.perf_counter()
    while sql(url, statement)[0][0] < SHORT_RUNS:
        time.sleep(0.1)
    return (SHORT_RUNS - first) / (time.perf_counter() - began)


def test_two_workers_against_the_queue_of_dbos(report, postgres):
    dbos = pytest.importorskip("dbos")
    url, workflow = postgres.new_store(), short()

    def start():
        for _ in range(SHORT_RUNS):
            workflow.start({"n": 0}, store=url)

    def enqueue():
        dbos.run_dbos_database_migrations(postgres.url)
        client = dbos.DBOSClient(system_database_url=postgres.url)
        for _ in range(SHORT_RUNS):
            client.enqueue({"queue_name": "short", "workflow_name": "short", "app_version": "1"}, 0)
        client.destroy()

    with workers(2, work, url, before=start):
        ours = runs_a_second(url, "SELECT count(*) FROM loopledger2_runs WHERE status = 'Success'")
    with workers(2, work_with_dbos, postgres.url, before=enqueue):
        theirs = runs_a_second(
            postgres.url, "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"
        )

    report(f"runs of three steps a second: loopledger {ours:.0f}, DBOS {theirs:.0f}")
    assert ours >= 5 * theirs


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
    run = store._load(store.find())._found.run
    same = ", ".join(name for name in run._fields if name != "run_id")
    statements = [
        f"INSERT INTO loopledger2_runs (run_id, {same}, "
        "seal, started_at, updated_at, lease_until, wake_at) {} "
        f"SELECT 'r' || n, {same}, seal, started_at + n, updated_at, 0, wake_at "
        "FROM c, loopledger2_runs ORDER BY n",
        "INSERT INTO loopledger2_tags "
        "SELECT id, 'user', CAST(id / 10 AS TEXT), started_at FROM loopledger2_runs",
        "INSERT INTO loopledger2_tags SELECT id, 'tenant', 'one', started_at FROM loopledger2_runs",
        "INSERT INTO loopledger2_pauses (run, pause, state, opened_at, deadline, due_at, seal, asked) {} "
        "SELECT n, pause, state, opened_at + n, deadline, due_at, seal, asked FROM c, loopledger2_pauses",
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
    monkeypatch.setattr("loopledger._stores.runs.checked", lambda database, found: found)  # the copies' seals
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

"""What is particular to a store on a server."""

import logging
import os
import sys
import sysconfig
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loopledger
import pytest
from loopledger import LoopledgerError, Store, StoreError, Worker

from .flows import COUNTER, Log, approval, counter, numbers, trail
from .processes import DEADLINE, wait_until
from .server import PASSWORD, sql
from .service_flows import ticket


@pytest.fixture
def url(postgres):
    return postgres.new_store()


def whole_story(error):
    """What a traceback would show, even of causes that were suppressed."""
    text = ""
    while error:
        text += "".join(traceback.format_exception_only(error)) + repr(error)
        error = error.__cause__ or error.__context__
    return text


def test_a_run_goes_on_after_the_server_has_crashed_and_restarted(postgres, url, tmp_path):
    logs = [Log(tmp_path / f"log{n}") for n in range(3)]
    with ThreadPoolExecutor(len(logs)) as threads:
        inputs = [{"to": 400, "log": log.path, "wait_at": 399} for log in logs]
        running = [threads.submit(counter().run, input, store=url) for input in inputs]
        logs[0].wait_for(20)

        postgres.crash()
        for log in logs:
            log.open_gate()
        postgres.start()

    for log, result in zip(logs, [future.result() for future in running], strict=True):
        assert result.output == trail(400)
        assert Store(url).result(result.run_id).to_json() == result.to_json()
        assert log.lines() == numbers(range(400))


def test_a_run_fails_if_the_server_stays_away_and_can_be_resumed(postgres, url, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    log = Log(tmp_path / "log")
    store = Store(url, lease=0.3)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(
            counter().run, {"to": 6, "log": log.path, "wait_at": 3}, store=store, run_id="r"
        )
        log.wait_for(4)
        postgres.crash()
        try:
            log.open_gate()
            error = running.exception()
        finally:
            postgres.start()

    assert isinstance(error, StoreError)
    assert f"127.0.0.1:{postgres.port}" in str(error)
    assert PASSWORD not in whole_story(error) + caplog.text
    assert counter().resume("r", store=store).output == trail(6)
    assert log.lines() == numbers(range(4), range(3, 6))


@pytest.mark.parametrize("to", [40, 31], ids=["in the middle", "at the last step"])
def test_a_failover_that_loses_steps_stops_the_run_and_it_can_be_resumed(postgres, url, to):
    calls = []

    def count(n, **others):
        calls.append(n)
        if len(calls) == 11:
            postgres.copy_to_replica()
        if len(calls) == 31:
            postgres.fail_over()
        return {"n": n + 1}

    workflow = loopledger.loads(COUNTER, executors=[count])
    with pytest.raises(StoreError, match="has lost steps of run `r`"):
        workflow.run({"to": to}, store=url, run_id="r")

    assert Store(url).runs()[0].status == "Interrupted"
    assert workflow.resume("r", store=url).output == Store(url).result("r").output == trail(to)
    assert calls == [*range(31), *range(10, to)]


def test_a_run_that_a_failover_lost_whole_stays_out_of_the_run_that_gets_its_number(postgres, url):
    store = Store(url)
    postgres.copy_to_replica()

    def count(n, **others):
        if n == 2:
            postgres.fail_over()
            counter().run({"to": 2, "fail_at": 1}, store=store, run_id="other", check=False)
            counter().resume("other", store=store, check=False)
        return {"n": n + 1}

    with pytest.raises(StoreError, match="the store was set back"):
        loopledger.loads(COUNTER, executors=[count]).run({"to": 5}, store=store, run_id="lost")

    assert [run.run_id for run in store.runs()] == ["other"]
    assert counter().resume("other", store=store, input={"fail_at": -1}).output == trail(2)


def test_runs_go_through_pgbouncer_in_transaction_mode(postgres):
    def pause_and_finish(n):
        paused = approval().run({"question": n}, store=store)
        result = approval().resume(paused.run_id, {"n": n}, store=store)
        assert counter().run({"to": 10}, store=store).output == trail(10)
        return store.result(result.run_id).output

    with postgres.pooled_store() as url, Store(url) as store, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(pause_and_finish, range(60))) == [{"n": n + 1} for n in range(60)]
        store.delete(store.find())
        assert len(store.runs(status="Success")) == 119


def test_workers_go_through_pgbouncer(postgres, log):
    workflow = ticket()
    with postgres.pooled_store() as url, Store(url) as store:
        run_ids = [workflow.start({"log": log.path}, store=store) for _ in range(60)]
        with Worker(store, workflow), Worker(url, workflow):
            for run_id in run_ids:
                store.answer(run_id, {"by": run_id}, pause=store.wait(run_id, timeout=DEADLINE).pending[0].id)
            assert [store.wait(run_id, timeout=DEADLINE).output["by"] for run_id in run_ids] == run_ids
    assert len(log.lines()) == 120


def test_connections_that_are_cut_again_and_again_lose_and_double_nothing(postgres, url):
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cut'"
    store = Store(f"{url}&application_name=cut")
    workflow = counter()
    results, cuts = [], []

    def run_until_cut_enough():
        while len(cuts) < 60:
            results.append(workflow.run({"to": 5}, store=store))

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_until_cut_enough)
        wait_until(lambda: cuts.extend(sql(postgres.url, cut)) or running.done(), pause=0.01)
        running.result()

    assert len(store.runs()) == len(results)
    assert all(store.result(result.run_id).to_json() == result.to_json() for result in results)


def test_a_read_only_server_can_be_read_and_refuses_runs(url):
    approval().run({"question": "?"}, store=url, run_id="r")
    replica = f"{url}%20-cdefault_transaction_read_only%3Don"

    with pytest.raises(StoreError, match="is read-only"):
        approval().resume("r", {"n": 1}, store=replica)

    assert Store(replica).result("r").status == "Paused"


def test_a_full_server_stops_the_run_and_it_can_be_resumed(url):
    store = Store(url)
    sql(url, "CREATE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql")
    sql(
        url,
        "CREATE TRIGGER no_room BEFORE INSERT ON loopledger3_journal FOR EACH ROW "
        "WHEN (NEW.position % 4294967296 > 5) EXECUTE FUNCTION no_room()",
    )

    with pytest.raises(StoreError, match="the disk is full"):
        counter().run({"to": 20}, store=store, run_id="r")

    sql(url, "DROP TRIGGER no_room ON loopledger3_journal")
    assert store.runs()[0].status == "Interrupted"
    assert counter().resume("r", store=store).output == trail(20)


def test_the_password_is_not_shown_or_stored(url):
    result = counter().run({}, store=url)
    with pytest.raises(LoopledgerError) as refusal:
        counter().run({}, store=url, run_id=result.run_id)

    assert "tester@127.0.0.1" in repr(Store(url))
    shown = [
        Store(url),
        whole_story(refusal.value),
        result.to_json(),
        sql(url, "SELECT * FROM loopledger3_runs"),
    ]
    assert PASSWORD not in repr(shown)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("postgresql://tester:Left9Right9@{server}", "password authentication failed"),
        ("postgresql://tester@{server}&password=Left9Right9", "password authentication failed"),
        ("postgresql://tester:Left9@Right9@{server}", "malformed"),
        ("postgresql://tester:Left9/Right9@{server}", "malformed"),
        ("postgresql://tester:Left9%Right9@{server}", "malformed"),
        ("postgresql://tester:Left9%ffRight9@{server}", "malformed"),
        ("postgresql://tester:Left9 Right9@{server}&nonsense=1", "malformed"),
        ("postgresql://tester@{server}&password=Left9&Right9", "malformed"),
        ("postgresql+psycopg://tester:Left9Right9@{server}", "starts with postgresql://"),
        ("postgresql:/tester:Left9Right9@{server}", "starts with postgresql://"),
        ("host=127.0.0.1 port={port} password=Left9Right9", "starts with postgresql://"),
    ],
)
def test_no_part_of_a_wrong_password_is_shown(postgres, tmp_path, monkeypatch, form, message):
    monkeypatch.chdir(tmp_path)
    # However the rest is understood, the options lead to the tests' own server.
    server = f"127.0.0.1/postgres?hostaddr=127.0.0.1&port={postgres.port}"

    with pytest.raises(StoreError, match=message) as refusal:
        Store(form.format(server=server, port=postgres.port))

    assert "Left9" not in whole_story(refusal.value)
    assert "Right9" not in whole_story(refusal.value)
    assert os.listdir() == []


def open_without_psycopg(url):
    sys.modules["psycopg"] = None
    sys.modules.pop("loopledger._stores.postgres", None)
    return Store(url)


def test_a_missing_driver_is_named(url, children):
    remedy = "Install `psycopg`" if sysconfig.get_config_var("Py_GIL_DISABLED") else "`postgres` extra"
    assert remedy in str(children.start(open_without_psycopg, url).answer())


def fork_and_count(url, folder):
    counter().run({}, store=url)
    child = os.fork()
    try:
        output = counter().run({"to": 200}, store=url).output
        Path(folder, str(os.getpid())).write_text(str(output))
    finally:
        if child == 0:
            os._exit(0)
    os.waitpid(child, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_connections_of_its_own(url, tmp_path, children):
    assert children.start(fork_and_count, url, tmp_path).answer() is None

    assert [file.read_text() for file in tmp_path.iterdir()] == [str(trail(200))] * 2


def test_a_new_schema_earlier_in_the_search_path_gets_no_second_store(postgres, url):
    counter().run({}, store=Store(url), run_id="r")
    start, _, schema = url.rpartition("%3D")
    sql(postgres.url, f"CREATE SCHEMA before_{schema}")

    store = Store(f"{start}%3Dbefore_{schema},{schema}")

    assert [run.run_id for run in store.runs()] == ["r"]
    assert sql(url, f"SELECT 1 FROM pg_tables WHERE schemaname = 'before_{schema}'") == []


def work_without_polling(url):
    from loopledger._stores import following
    from loopledger._worker import shift

    shift._POLL_SECONDS = shift._SWEEP_SECONDS = following._POLL_SECONDS = 10 * DEADLINE
    Worker(url, ticket()).run()


def test_news_reaches_other_processes_by_notifications_alone(url, log, children, monkeypatch):
    def listeners():
        return len(
            sql(
                url,
                "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND application_name = 'news'",
            )
        )

    monkeypatch.setattr("loopledger._stores.following._POLL_SECONDS", 10 * DEADLINE)
    store = Store(url := f"{url}&application_name=news")
    children.start(work_without_polling, url)
    wait_until(lambda: listeners() == 1)
    run_id = ticket().start({"log": log.path, "gated": True}, store=store)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(store.wait, run_id, timeout=DEADLINE)
        wait_until(lambda: listeners() == 2)
        log.open_gate()
        store.answer(run_id, {"by": "Ann"}, pause=waiting.result().pending[0].id)
    assert store.wait(run_id, timeout=DEADLINE).output == {"by": "Ann"}

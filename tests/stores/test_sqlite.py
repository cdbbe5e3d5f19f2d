"""What is particular to a store in a file."""

import gc
import os
import random
import sqlite3
import stat
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import loopledger
import pytest
from loopledger import Store, StoreError

from .flows import COUNTER, Log, approval, counter, trail, with_step
from .processes import wait_until
from .server import sql

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, limits and fork")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")


@posix_only
@pytest.mark.parametrize("exists_empty", [False, True])
def test_the_files_are_private(tmp_path, exists_empty):
    path = tmp_path / "new" / "runs.db"
    umask = os.umask(0)
    try:
        if exists_empty:
            path.parent.mkdir(0o700)
            path.touch()
        counter().run({}, store=path)
    finally:
        os.umask(umask)

    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.rglob("*")}
    assert modes == {"new": 0o700} | {f"runs.db{end}": 0o600 for end in ("", "-wal", "-shm", "-owners")}


@pytest.mark.parametrize(
    "content", [b"x", b"name: halve\n", random.Random(1).randbytes(10_000), "database"], ids=len
)
def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path, path, content):
    if content == "database":
        sql(path, "CREATE TABLE customers (name)")
    else:
        Path(path).write_bytes(content)
    before = Path(path).read_bytes()

    with pytest.raises(StoreError, match=r"runs\.db is not a loopledger store"):
        counter().run({}, store=path)

    assert Path(path).read_bytes() == before
    assert os.listdir(tmp_path) == ["runs.db"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (".", "is not a loopledger store"),
        ("file/runs.db", "can't be opened"),
        (":memory:", "leave `store` out"),
        ("", "is not the path of a file"),
        (7, "not int"),
    ],
)
def test_a_path_that_can_not_be_a_store_is_refused(tmp_path, monkeypatch, where, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()

    with pytest.raises(StoreError, match=message):
        Store(where)

    assert os.listdir() == ["file"]


def test_a_truncated_store_is_reported_as_damaged(path):
    with Store(path) as store:
        counter().run({"to": 2000}, store=store, run_id="r")
    os.truncate(path, os.path.getsize(path) // 2)

    with pytest.raises(StoreError, match="is damaged"):
        Store(path).result("r")


def count_with_little_room(path):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    begun = []
    try:
        with_step(begun.append).run({"to": 1000}, store=path, run_id="r")
    except StoreError as error:
        return str(error), len(begun)


@posix_only
def test_a_full_store_stops_the_run_and_stays_whole(path, children):
    message, begun = children.start(count_with_little_room, path).answer()

    assert "is full" in message
    assert 1 < begun < 1000
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    assert Store(path).result("r").read("step[*].n") == list(range(1, begun))
    assert counter().resume("r", store=path).output == trail(1000)


def use_read_only_store():
    workflow = approval()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/runs.db"
        with Store(path) as store:
            workflow.run({"question": "?"}, store=store, run_id="r")
            store.result("r")
        before = Path(path).read_bytes()
        os.chmod(path, 0o444)
        if os.geteuid() == 0:  # no file is read-only to root
            for owned in (folder, path):
                os.chown(owned, 65534, -1)
            os.seteuid(65534)

        with pytest.raises(StoreError, match="is read-only"):
            workflow.run({"question": "?"}, store=path)
        with pytest.raises(StoreError, match="is read-only"):
            workflow.resume("r", {"n": 1}, store=path)
        return Store(path).result("r").status, Path(path).read_bytes() == before


@posix_only
def test_a_read_only_store_can_be_read_and_refuses_runs(children):
    assert children.start(use_read_only_store).answer() == ("Paused", True)


def test_a_locked_store_is_waited_for_and_then_reported(path):
    impatient = Store(path, lease=0.1)
    with closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="stays locked by another process"):
            counter().run({}, store=impatient)

        unlock = threading.Timer(0.2, other.rollback)
        unlock.start()
        assert counter().run({}, store=path).output == trail(3)
        unlock.join()


@pytest.fixture
def synced(monkeypatch, path):
    """How long the store's log was at each real sync of it."""
    lengths, fsync = [], os.fsync

    def note_and_sync(file):
        about = os.fstat(file.fileno())
        fsync(file)
        if os.path.samestat(about, os.stat(f"{path}-wal")):
            lengths.append(about.st_size)

    monkeypatch.setattr(os, "fsync", note_and_sync)
    return lengths


def test_finished_steps_are_synced_while_a_long_step_runs(path, synced):
    workflow = with_step(lambda n: wait_until(lambda: os.path.getsize(f"{path}-wal") in synced))

    assert workflow.run({}, store=path).output == trail(3)
    assert len(set(synced)) >= 4


def test_a_pause_and_a_result_are_synced_before_they_are_returned(path, synced):
    approval().run({"question": "?"}, store=path, run_id="r")
    assert os.path.getsize(f"{path}-wal") in synced

    approval().resume("r", {"n": 1}, store=path)
    assert os.path.getsize(f"{path}-wal") in synced


def test_a_store_that_is_closed_right_after_a_run_stays_one_file(tmp_path):
    workflow = approval()

    def run_and_close(number):
        with Store(tmp_path / f"{number}.db") as store:
            workflow.run({"question": "?"}, store=store)
        return store  # dropping it would close it again

    with ThreadPoolExecutor(4) as threads:
        stores = [*threads.map(run_and_close, range(100))]

    assert (len(stores), [*tmp_path.glob("*-wal")]) == (100, [])


def test_a_store_that_is_closed_after_a_wait_in_vain_stays_one_file(tmp_path):
    with Store(tmp_path / "runs.db") as store, pytest.raises(TimeoutError):
        store.wait(approval().start({"question": "?"}, store=store), timeout=0.05)

    time.sleep(0.3)  # for the watcher's next look
    assert [*tmp_path.glob("*-wal")] == []


def test_a_batchs_result_is_synced_before_it_is_returned(path, synced):
    [result] = counter().map([{"to": 3}], store=path, key=lambda input: "only")

    assert result.output == trail(3)
    assert os.path.getsize(f"{path}-wal") in synced


def test_a_batch_gives_no_result_that_could_not_be_synced(path, monkeypatch):
    Store(path)

    def fail(file):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    [result] = counter().map([{"to": 3}], store=path, key=lambda input: "only")

    assert result.status == "Error"
    assert "can't be synced" in result.error


def test_a_failed_sync_stops_the_run(path, monkeypatch):
    Store(path)
    failures = []

    def fail_once(file):
        if not failures:
            failures.append(file)
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(StoreError, match="can't be synced"):
        with_step(lambda n: wait_until(lambda: failures)).run({"to": 10**6}, store=path)


@posix_only
def test_a_store_that_was_deleted_is_made_again(tmp_path, path):
    counter().run({}, store=path, run_id="old")
    stale = Store(path)
    for file in tmp_path.iterdir():
        file.unlink()

    counter().run({}, store=path, run_id="new")

    assert sql(path, "SELECT run_id FROM loopledger3_runs") == [("new",)]
    with pytest.raises(StoreError, match="was deleted or replaced"):
        counter().run({}, store=stale)


def test_a_relative_path_follows_the_working_directory(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        counter().run({}, store="runs.db", run_id=name)

    assert [Store(tmp_path / name / "runs.db").find() for name in "ab"] == ["a", "b"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_many_stores_and_runs_leave_no_files_or_threads_open(tmp_path):
    def keepers():
        return {thread for thread in threading.enumerate() if thread.name == "loopledger-store"}

    workflow, other_tests_keepers = counter(), keepers()

    def use(names):
        for name in names:
            for _ in range(3):
                workflow.run({}, store=tmp_path / f"{name}.db")
        wait_until(lambda: keepers() <= other_tests_keepers)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert use(range(10)) >= use(range(10, 25))


def outlive_parent(path, log):
    store = Store(path)
    counter().run({}, store=store, run_id="parent")
    if (child := os.fork()) == 0:
        try:
            counter().run({"log": log.path, "wait_at": 1}, store=store, run_id="child")
        finally:
            os._exit(0)
    log.wait_for(2)
    store.runs()
    store.close()  # the last user of a SQLite file deletes its log, so it must know of the child
    log.open_gate()
    os.waitpid(child, 0)


@posix_only
def test_a_forked_child_can_use_its_parents_store(path, tmp_path, children):
    assert children.start(outlive_parent, path, Log(tmp_path / "log")).answer() is None

    assert Store(path).result("child").output == trail(3)


def size_after(workflow, steps, path):
    with Store(path) as store:
        workflow.run({"to": steps}, store=store)
    return os.path.getsize(path)


def test_a_step_takes_under_100_bytes_even_if_it_reads_the_whole_history(tmp_path):
    text = COUNTER.replace("n: {from: step.n, default: 0}", 'history: "step[*].n"')
    workflow = loopledger.loads(text, executors={"count": lambda history, **others: {"n": len(history) + 1}})

    tables = size_after(workflow, 1, tmp_path / "tables.db")
    for steps in (1000, 10_000):
        assert (size_after(workflow, steps, tmp_path / f"{steps}.db") - tables) / steps < 100

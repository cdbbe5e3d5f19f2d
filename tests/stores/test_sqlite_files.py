"""What steps, other programs and `delete` do to the files of a SQLite store."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from loopledger import ResumeError, Store, StoreError

from .flows import Log, approval, counter, trail, with_step
from .processes import DEADLINE, context, wait_until
from .server import sql
from .writing import append, begin, finish, load

pytestmark = pytest.mark.skipif(
    os.name != "posix", reason="Windows lets nobody do these things to open files"
)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "store").mkdir()
    return str(tmp_path / "store" / "runs.db")


def read_files(path, but=()):
    return b"".join(file.read_bytes() for file in Path(path).parent.iterdir() if not file.name.endswith(but))


def statuses(path):
    with Store(path) as store:
        return {run.run_id: run.status for run in store.runs()}


def search_folder_and_go_on(path, log):
    def step(n):
        read_files(path)
        log.note(n)
        wait_until(log.is_open)

    with_step(step).run({}, store=path, run_id="first")
    approval().run({"question": "?"}, store=path, run_id="later")
    log.note("paused")
    threading.Event().wait()


def test_a_step_that_reads_the_files_costs_neither_runs_nor_ownership(path, tmp_path, children):
    log = Log(tmp_path / "log")
    owner = children.start(search_folder_and_go_on, path, log)
    log.wait_for(1)

    assert statuses(path) == {"first": "Running"}
    with Store(path) as store, pytest.raises(ResumeError, match="is being driven"):
        counter().resume("first", store=store)
    log.open_gate()
    log.wait_for(4)
    owner.kill()

    assert statuses(path) == {"first": "Success", "later": "Paused"}


def count_while_reading(path, start, name):
    store, done = Store(path), threading.Event()

    def read():
        while not done.is_set():
            for ending in ("", "-shm", "-wal"):
                open(path + ending, "rb").close()

    reader = threading.Thread(target=read)
    start.wait(DEADLINE)
    reader.start()
    try:
        return counter().run({"to": 2500}, store=store, run_id=name).output
    finally:
        done.set()
        reader.join()


def test_processes_whose_threads_read_the_files_still_write_one_at_a_time(path, children):
    start = context.Barrier(3)

    workers = [children.start(count_while_reading, path, start, name) for name in "abc"]

    assert [worker.answer() for worker in workers] == [trail(2500)] * 3
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    assert [Store(path).result(name).output for name in "abc"] == [trail(2500)] * 3


def test_nothing_is_written_or_checkpointed_during_another_writers_turn(path):
    """SQLite's own lock lets a commit overlap a checkpoint, which can corrupt a file before 3.51.3."""
    import fcntl

    store = Store(path, lease=0.1)
    counter().run({}, store=store, run_id="old")
    with open(f"{path}-wal", "rb") as log:
        before = []

        def take_turn(n):
            fcntl.flock(log, fcntl.LOCK_EX)
            before.append(read_files(path, but="-shm"))  # readers leave marks there

        for write in (lambda: with_step(take_turn).run({}, store=store), lambda: store.delete("old")):
            with pytest.raises(StoreError, match="stays locked"):
                write()
        assert before == [read_files(path, but="-shm")]
        assert store.result("old").output == trail(3)


def replace_with_copy(file):
    os.replace(shutil.copy(file, f"{file}.copy"), file)


MISHAPS = {
    "the folder is deleted": lambda path: shutil.rmtree(Path(path).parent),
    "the file is deleted": os.unlink,
    "the file is replaced": replace_with_copy,
    "the log is deleted": lambda path: os.unlink(f"{path}-wal"),
    "the log is replaced": lambda path: replace_with_copy(f"{path}-wal"),
    "the log is emptied": lambda path: os.truncate(f"{path}-wal", 0),
    "the index is deleted": lambda path: os.unlink(f"{path}-shm"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_no_result_is_returned_that_the_files_do_not_have(path, mishap):
    with pytest.raises(StoreError, match="deleted or replaced"):
        with_step(lambda n: n == 2 and MISHAPS[mishap](path)).run({}, store=Store(path))


def test_no_result_is_returned_from_a_file_that_was_overwritten_in_place(path):
    Store(path).close()
    empty = Path(path).read_bytes()

    with pytest.raises(StoreError):
        with_step(lambda n: n == 2999 and Path(path).write_bytes(empty)).run({"to": 3000}, store=Store(path))


def test_the_runs_of_a_deleted_log_are_saved_by_the_process_that_has_it_open(path):
    counter().run({}, store=path, run_id="before")
    os.unlink(f"{path}-wal")

    counter().run({}, store=path, run_id="after")

    assert statuses(path) == {"before": "Success", "after": "Success"}


def test_what_is_deleted_is_in_none_of_the_files(path):
    chance, store, other = random.Random(3), Store(path), Store(path)
    names = [f"secret-{n:03}-" for n in range(80)]
    writers = {name: begin(other, name, b"", name * 9) for name in names}
    for name in chance.choices(names, k=1600):  # in turns, so that the runs share pages and rows are moved
        states = [("tally", name * chance.randint(2, 50))] * (chance.random() < 0.1)
        append(
            writers[name], name.encode() * chance.choices([2, 10, 30, 100, 900], [9, 9, 9, 9, 1])[0], states
        )
    for name, writer in writers.items():
        finish(writer, "Success", name * chance.randint(2, 50), output=name)
    journals = {name: load(store, name).journal for name in names}

    for name in chance.sample(names, len(names)):
        assert load(other, name).journal == journals[name]
        assert name.encode() in read_files(path)
        store.delete(name)
        assert name.encode() not in read_files(path)
        assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_store_is_one_file_when_its_last_process_has_ended(path):
    program = "import loopledger, sys; kept = loopledger.Store(sys.argv[1])"

    ended = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)

    assert (ended.stderr, os.listdir(Path(path).parent)) == ("", ["runs.db"])


def test_a_deletion_that_a_reader_keeps_from_being_erased_says_so(path):
    store = Store(path, lease=0.1)
    counter().run({}, store=store, run_id="r")

    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM loopledger3_runs")
        with pytest.raises(StoreError, match="has deleted the run, but"):
            store.delete("r")

    assert store.runs() == []

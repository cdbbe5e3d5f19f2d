"""What a store promises the engine: any bytes come back, as of one moment, also from shared commits."""

import os
import random
import sqlite3
import threading
from contextlib import closing
from queue import SimpleQueue

import pytest
from loopledger import ResumeError, Store, StoreError
from loopledger._results import NewRun
from loopledger._stores.starts import Start

from .processes import DEADLINE
from .server import sql

ABOUT = {"workflow": "w", "header": "header", "definition": "definition"}


def begin(store, run_id="r", facts=b"first"):
    return store._begin(NewRun(run_id, facts=facts, **ABOUT))


def test_any_bytes_come_back(where):
    chance, store = random.Random(1), Store(where)
    rows = [b"\0", b"", bytes(range(256)), b"\xff\0\0", *(chance.randbytes(2**n) for n in range(24))]
    writer = begin(store, facts=b"")
    for row in rows:
        writer.append(row)
    writer.finish("Success", "sum\0\ud800", output="out\0\ud800")

    stored = store._load("r")

    assert stored.journal == b"".join(rows)
    assert (stored.status, stored.summary, stored.output) == ("Success", "sum\0\ud800", "out\0\ud800")


@pytest.mark.parametrize(("size", "rows"), [(30_000, 500), (5_000_000, 6)])
def test_large_rows_take_little_more_than_their_bytes(tmp_path, size, rows):
    with Store(tmp_path / "runs.db") as store:
        writer = begin(store)
        for _ in range(rows):
            writer.append(os.urandom(size))
        writer.finish("Success", "")

    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1.1 * size * rows


def test_each_start_notes_its_workflow_and_a_refused_one_leaves_no_note(where):
    store = Store(where)
    begin(store).finish("Paused", "")
    later = [Start(4, "edited", "header"), Start(9, "definition", "another header")]
    for start in later:
        writer, _ = store._take_over("r")
        writer.note_resume(*start)
        writer.append(b"more")
        writer.release()
    writer, _ = store._take_over("r")
    writer.note_resume(12, "refused", "header")
    writer.release()

    assert store._load("r").starts == [Start(0, "definition", "header"), *later]
    assert store._load("r").header == "another header"
    assert sql(where, "SELECT count(*) FROM loopledger3_texts") == [(4,)]


@pytest.mark.parametrize("output", ["small", "large" * 100_000], ids=len)
def test_a_status_and_an_output_are_read_without_the_journal(where, output):
    store = Store(where)
    begin(store).finish("Success", "summary", output=output)
    sql(where, "UPDATE loopledger3_journal SET data = 'nonsense'")

    stored = store._load("r")

    assert (stored.status, stored.summary, stored.output) == ("Success", "summary", output)
    with pytest.raises(StoreError, match="is damaged"):
        _ = stored.journal


def test_what_is_fetched_later_is_of_the_same_moment(where):
    store = Store(where)
    writer = begin(store)
    writer.append(b" second", [("tally", "1")])
    writer.finish("Paused", "paused", output="large" * 100_000)
    earlier = store._load("r")

    writer, _ = store._take_over("r")
    writer.note_resume(2, "edited", "header")
    writer.append(b" third", [("tally", "2")])
    writer.finish("Success", "finished", output="other" * 100_000)

    assert (earlier.journal, earlier.states, len(earlier.starts)) == (b"first second", {"tally": "1"}, 1)
    assert earlier.output is None
    assert store._load("r").states == {"tally": "2"}


@pytest.mark.parametrize("part", ["journal", "starts", "states", "output"])
def test_a_run_that_is_deleted_in_between_is_not_taken_for_its_successor(where, part):
    def store_run():
        writer = begin(store)
        writer.append(b"", [("tally", "1")])
        writer.finish("Success", "", output="large" * 100_000)

    store = Store(where)
    store_run()
    earlier = store._load("r")
    store.delete("r")
    store_run()

    with pytest.raises(StoreError, match="no longer has run `r`: it was deleted"):
        getattr(earlier, part)


def take(answers, count):
    return [answers.get(timeout=DEADLINE) for _ in range(count)]


def test_runs_share_commits_and_one_that_is_refused_stops_no_other(where):
    store, answers = Store(where), SimpleQueue()
    begin(store, "7").finish("Error", "")
    threads = threading.active_count()
    for n in range(200):
        store._begin_soon(NewRun(str(n), facts=b"", **ABOUT), answers.put)
    writers = dict(enumerate(take(answers, 200)))
    assert isinstance(writers.pop(7), ResumeError)
    sql(where, "DELETE FROM loopledger3_runs WHERE run_id = '9'")

    for step in range(3):
        for n, writer in writers.items():
            writer.append_soon(
                b"%d.%d " % (n, step), [("tally", str(step))] if step == 1 else [], None, answers.put
            )
    for writer in writers.values():
        writer.finish_soon("Success", "summary", "output", None, answers.put)

    failures = [answer for answer in take(answers, 4 * 199) if answer]
    assert [type(failure) for failure in failures] == [StoreError] * 3
    assert threading.active_count() <= threads + 2
    for n in writers.keys() - {9}:
        stored = store._load(str(n))
        assert (stored.status, stored.output, stored.states) == ("Success", "output", {"tally": "1"})
        assert stored.journal == b"%d.0 %d.1 %d.2 " % (n, n, n)
    if "://" in where:
        [(commits,)] = sql(where, "SELECT count(DISTINCT xmin::text) FROM loopledger3_journal")
        assert commits < 100


@pytest.mark.parametrize("is_freed", [True, False])
def test_a_locked_store_does_not_block_those_who_share_commits(tmp_path, is_freed):
    store, answers = Store(tmp_path / "runs.db", lease=DEADLINE if is_freed else 0.2), SimpleQueue()
    writer = begin(store)

    with closing(sqlite3.connect(tmp_path / "runs.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        writer.append_soon(b" second", [], None, answers.put)
        writer.finish_soon("Success", "", None, None, answers.put)
        if is_freed:
            assert answers.empty()
            other.rollback()
        outcomes = take(answers, 2)

    stored = store._load("r")
    if is_freed:
        assert (outcomes, stored.status, stored.journal) == ([None, None], "Success", b"first second")
    else:
        assert all("stays locked" in str(error) for error in outcomes)
        assert (stored.status, stored.journal) == ("Interrupted", b"first")

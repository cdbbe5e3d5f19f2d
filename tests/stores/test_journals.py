"""What a store promises the engine: any bytes come back, as of one moment, also from shared commits."""

import os
import random
import sqlite3
import threading
from contextlib import closing

import pytest
from loopledger import ResumeError, Store, StoreError
from loopledger._results import Change, Ending, NewRun, Terms
from loopledger._stores import repository_of
from loopledger._stores.runs import Start

from .processes import DEADLINE
from .server import sql
from .writing import append, begin, finish, load, outcome


def test_any_bytes_come_back(where):
    chance, store = random.Random(1), Store(where)
    rows = [b"\0", b"", bytes(range(256)), b"\xff\0\0", *(chance.randbytes(2**n) for n in range(24))]
    writer = begin(store, facts=b"")
    for row in rows:
        append(writer, row)
    finish(writer, "Success", "sum\0\ud800", output="out\0\ud800")

    stored = load(store)

    assert stored.journal == b"".join(rows)
    assert (stored.status, stored.summary, stored.output) == ("Success", "sum\0\ud800", "out\0\ud800")


@pytest.mark.parametrize(("size", "rows"), [(30_000, 500), (5_000_000, 6)])
def test_large_rows_take_little_more_than_their_bytes(tmp_path, size, rows):
    with Store(tmp_path / "runs.db") as store:
        writer = begin(store)
        for _ in range(rows):
            append(writer, os.urandom(size))
        finish(writer, "Success", "")

    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1.1 * size * rows


def test_each_start_notes_its_workflow_and_a_refused_one_leaves_no_note(where):
    store = Store(where)
    finish(begin(store), "Paused", "")
    later = [Start(4, "edited", "header"), Start(9, "definition", "another header")]
    for start in later:
        writer, _ = repository_of(store).take_over("r")
        writer.note_resume(*start, Terms())
        append(writer, b"more")
        outcome(writer.release())
    writer, _ = repository_of(store).take_over("r")
    writer.note_resume(12, "refused", "header", Terms())
    outcome(writer.release())

    assert load(store).starts == [Start(0, "definition", "header"), *later]
    assert load(store).header == "another header"
    assert sql(where, "SELECT count(*) FROM loopledger3_starts") == [(3,)]


@pytest.mark.parametrize("output", ["small", "large" * 100_000], ids=len)
def test_a_status_and_an_output_are_read_without_the_journal(where, output):
    store = Store(where)
    finish(begin(store), "Success", "summary", output=output)
    sql(where, "UPDATE loopledger3_journal SET data = 'nonsense'")

    stored = load(store)

    assert (stored.status, stored.summary, stored.output) == ("Success", "summary", output)
    with pytest.raises(StoreError, match="is damaged"):
        _ = stored.journal


def test_what_is_fetched_later_is_of_the_same_moment(where):
    store = Store(where)
    writer = begin(store)
    append(writer, b" second", [("tally", "1")])
    finish(writer, "Paused", "paused", output="large" * 100_000)
    earlier = load(store)

    writer, _ = repository_of(store).take_over("r")
    writer.note_resume(2, "edited", "header", Terms())
    append(writer, b" third", [("tally", "2")])
    finish(writer, "Success", "finished", output="other" * 100_000)

    assert (earlier.journal, earlier.states, len(earlier.starts)) == (b"first second", {"tally": "1"}, 1)
    assert earlier.output is None
    assert load(store).states == {"tally": "2"}


@pytest.mark.parametrize("part", ["journal", "starts", "states", "output"])
def test_a_run_that_is_deleted_in_between_is_not_taken_for_its_successor(where, part):
    def store_run():
        writer = begin(store)
        append(writer, b"", [("tally", "1")])
        finish(writer, "Success", "", output="large" * 100_000)

    store = Store(where)
    store_run()
    earlier = load(store)
    store.delete("r")
    store_run()

    with pytest.raises(StoreError, match="no longer has run `r`: it was deleted"):
        getattr(earlier, part)


def test_runs_share_commits_and_one_that_is_refused_stops_no_other(where):
    store = Store(where)
    finish(begin(store, "7"), "Error")
    threads = threading.active_count()
    writers = {n: repository_of(store).begin(NewRun(str(n), "w", "header", "text", b"")) for n in range(200)}
    entered = {n: outcome(writer.last) for n, writer in writers.items()}
    assert isinstance(entered.pop(7), ResumeError) and not any(entered.values())
    del writers[7]
    sql(where, "DELETE FROM loopledger3_runs WHERE run_id = '9'")

    promises = [
        (n, writer.write(Change(b"%d.%d " % (n, step), states=[("tally", str(step))] * (step == 1))))
        for step in range(3)
        for n, writer in writers.items()
    ]
    ending = Change(ending=Ending("Success", "summary", "output"))
    promises += [(n, writer.write(ending)) for n, writer in writers.items()]

    failures = [(n, type(error)) for n, promise in promises if (error := outcome(promise))]
    assert set(failures) == {(9, StoreError)} and len(failures) >= 3
    assert threading.active_count() <= threads + 2
    for n in writers.keys() - {9}:
        stored = load(store, str(n))
        assert (stored.status, stored.output, stored.states) == ("Success", "output", {"tally": "1"})
        assert stored.journal == b"%d.0 %d.1 %d.2 " % (n, n, n)
    if "://" in where:
        [(commits,)] = sql(where, "SELECT count(DISTINCT xmin::text) FROM loopledger3_journal")
        assert commits < 100


def test_a_change_that_is_given_twice_is_stored_once(where):
    writer = begin(store := Store(where))
    for facts, mark in [(b" a", 1), (b" a", 1), (b" b", 2), (b" a", 1)]:
        assert outcome(writer.write(Change(facts, mark), True)) is None
    finish(writer)

    assert load(store).journal == b"first a b"


@pytest.mark.parametrize("is_freed", [True, False])
def test_a_locked_store_does_not_block_those_who_share_commits(tmp_path, is_freed):
    store = Store(tmp_path / "runs.db", lease=DEADLINE if is_freed else 0.2)
    writer = begin(store)

    with closing(sqlite3.connect(tmp_path / "runs.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        promises = [writer.write(Change(b" second")), writer.write(Change(ending=Ending("Success", "")))]
        if is_freed:
            assert not any(promise.is_kept for promise in promises)
            other.rollback()
        outcomes = [*map(outcome, promises)]

    stored = load(store)
    if is_freed:
        assert (outcomes, stored.status, stored.journal) == ([None, None], "Success", b"first second")
    else:
        assert all("stays locked" in str(error) for error in outcomes)
        assert (stored.status, stored.journal) == ("Interrupted", b"first")

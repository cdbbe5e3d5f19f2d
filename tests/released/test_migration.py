"""Stores of formats 1 and 2 are migrated whole, or not at all.

LOOPLEDGER_MIGRATED_RUNS=100000 gives the test of a large store at its full size.
"""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from loopledger import Store, StoreError
from loopledger._core import checksum, pack_row, unpack_rows
from loopledger._stores import migration
from stores.flows import counter
from stores.server import sql

from .flows import shown
from .samples import file_for, fill, opened

RUNS = int(os.environ.get("LOOPLEDGER_MIGRATED_RUNS", 1500))


@pytest.fixture(params=["0.1.0/store.db", "0.1.0/each.db", "earliest/store.db", "store", "shared"])
def old(request, where):
    return fill(where, request.param if "/" in request.param else file_for(where, request.param))


def tables(where):
    if "://" not in where:
        return {name for (name,) in sql(where, "SELECT name FROM sqlite_master WHERE type = 'table'")}
    return {
        name for (name,) in sql(where, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    }


def contents(store):
    return [(run[:6], shown(store.result(run.run_id))) for run in store.runs() if "chat" not in run.tags]


def test_a_sqlite_store_is_read_as_it_is_and_migrated_by_its_first_write(tmp_path):
    path = fill(str(tmp_path / "runs.db"), "0.2.0/shared.db")
    before, reader = (tmp_path / "runs.db").read_bytes(), Store(path)
    seen = contents(reader)
    reader.close()
    assert (tmp_path / "runs.db").read_bytes() == before

    oldest = reader.runs()[-1].run_id
    sql(path, f"DELETE FROM loopledger_runs WHERE run_id = '{oldest}'")  # as its own release might
    assert contents(reader) == seen[:-1]

    counter().run({}, store=path, run_id="latest")
    assert (reader.find(), contents(reader)[1:]) == ("latest", seen[:-1])


def test_a_postgres_store_is_migrated_only_when_asked(postgres):
    url = postgres.new_store()
    before = tables(fill(url, file_for(url, "shared")))

    for use in (lambda: Store(url), lambda: counter().run({}, store=url)):
        with pytest.raises(StoreError, match=r"must be migrated.*`loopledger migrate"):
            use()

    assert tables(url) == before
    assert Store(url, migrate=True).runs() == Store(url).runs()


def test_nothing_is_left_for_an_older_release_to_write_to(old, tmp_path):
    store = Store(old, migrate=True)
    count = len(store.runs())
    counter().run({}, store=store)

    Store(new := str(tmp_path / "new.db")).close()
    assert tables(old) - {"sqlite_sequence"} == tables(new) - {"sqlite_sequence"}
    assert sql(old, "SELECT version FROM loopledger_format") == [(3,)]
    assert len(contents(store)) > 1 and len(store.runs()) == count + 1


def die_halfway(where):
    insert = migration._insert
    migration._insert = lambda *arguments: (insert(*arguments), os.kill(os.getpid(), signal.SIGKILL))
    Store(where, migrate=True)


def test_a_migration_that_is_killed_leaves_the_store_as_it_was(old, children):
    before = tables(old)
    expected = None if "://" in old else contents(Store(old))

    with pytest.raises(EOFError):
        children.start(die_halfway, old).answer()

    assert tables(old) == before
    found = contents(Store(old, migrate=True))
    assert found and expected in (None, found)


@pytest.mark.parametrize(("sample", "table"), [("shared", "loopledger_runs"), ("store", "loopledger2_runs")])
def test_a_store_is_not_migrated_while_an_older_release_drives_a_run(where, sample, table):
    before = tables(fill(where, file_for(where, sample)))
    driven = f"UPDATE {table} SET owner_scope = 'elsewhere', lease_until = {{}} WHERE status = 'Running'"
    sql(where, driven.format(2**60))

    with pytest.raises(StoreError, match="an older release is driving run"):
        Store(where, migrate=True)

    assert tables(where) == before
    sql(where, driven.format(0))
    Store(where, migrate=True)


_OF_THE_RUN = "(SELECT id FROM loopledger2_runs WHERE run_id = 'finished')"
DAMAGES = {
    "0.2.0": [
        "UPDATE loopledger2_runs SET status = 'Paused' WHERE run_id = 'finished'",
        f"UPDATE loopledger2_starts SET counter = 5 WHERE position >> 32 = {_OF_THE_RUN}",
        f"DELETE FROM loopledger2_starts WHERE position >> 32 = {_OF_THE_RUN}",
        f"DELETE FROM loopledger2_journal WHERE position = ({_OF_THE_RUN} << 32) + 2",
        f"DELETE FROM loopledger2_endings WHERE run = {_OF_THE_RUN}",
    ],
    "0.1.0": [
        "DELETE FROM loopledger_journal WHERE position = "
        "(SELECT (id << 32) + 2 FROM loopledger_runs WHERE run_id = 'finished')",
        "UPDATE loopledger_runs SET header = substr(header, 2) WHERE run_id = 'finished'",
        "UPDATE loopledger_runs SET definition = header WHERE run_id = 'finished'",
    ],
}


@pytest.mark.parametrize(
    ("release", "damage"), [(release, each) for release in DAMAGES for each in DAMAGES[release]]
)
def test_a_damaged_run_stays_damaged_and_spoils_no_other(where, release, damage):
    sql(fill(where, file_for(where, "store") if release == "0.2.0" else "0.1.0/store.db"), damage)
    store = Store(where, migrate=True)

    with pytest.raises(StoreError, match=r"is damaged: .* of run `finished`"):
        store.result("finished")

    store.delete("finished")
    assert len(contents(store)) >= 12


def test_a_text_that_damage_has_made_unreadable_spoils_only_its_run(tmp_path):
    path = fill(str(tmp_path / "runs.db"), "0.2.0/store.db")
    sql(path, "UPDATE loopledger2_runs SET workflow = CAST(x'ff00fe' AS TEXT) WHERE run_id = 'finished'")
    store = Store(path, migrate=True)

    with pytest.raises(StoreError, match="is damaged"):
        store.result("finished")
    store.delete("finished")
    assert len(contents(store)) >= 12


def multiply(where, count):
    """Adds sound copies of a short run, as release 0.2.0 would have written them."""
    if is_remote := "://" in where:
        import psycopg
    with closing(psycopg.connect(where) if is_remote else sqlite3.connect(where)) as connection:
        cursor = connection.cursor()

        def insert(table, rows):
            marks = ", ".join(["%s" if is_remote else "?"] * len(rows[0]))
            overriding = "OVERRIDING SYSTEM VALUE" * is_remote
            cursor.executemany(f"INSERT INTO loopledger2_{table} {overriding} VALUES ({marks})", rows)

        def select(table, condition):
            return cursor.execute(f"SELECT * FROM loopledger2_{table} WHERE {condition}").fetchall()

        def seal(*columns):
            return checksum(ascii(columns).encode())

        short = "status = 'Success' AND starts = 1 AND states_sum = 0 AND tags IS NULL AND history IS NULL"
        [(id, run_id, *rest)] = select("runs", f"{short} ORDER BY commits, id LIMIT 1")
        journal = [row for _, row in select("journal", f"position >> 32 = {id} ORDER BY position")]
        facts = unpack_rows(run_id.encode(), journal, len(journal))
        [(_, *start, _)], [(_, *ending)] = (
            select("starts", f"position >> 32 = {id}"),
            select("endings", f"run = {id}"),
        )
        copies = {1000 + n: f"copy {n}" for n in range(count)}
        sealed = [*rest[:5], 1, *rest[6:21]]  # all its facts are in one commit
        insert("runs", [(id, name, *sealed, seal(name, *sealed), *rest[22:]) for id, name in copies.items()])
        insert("journal", [(id << 32, pack_row(name.encode(), facts)[0]) for id, name in copies.items()])
        insert("starts", [(id << 32, *start, seal(name, 0, *start)) for id, name in copies.items()])
        insert("endings", [(id, *ending) for id in copies])
        connection.commit()
    return run_id


def test_a_large_store_is_migrated_whole(where):
    original = multiply(fill(where, file_for(where, "store")), RUNS)

    store = opened(where)
    counter().run({}, store=store, run_id="new")

    assert sum(run.run_id.startswith("copy") for run in store.runs(status="Success")) == RUNS
    for n in [*range(0, RUNS, RUNS // 20), RUNS - 1]:
        assert shown(store.result(f"copy {n}")) == shown(store.result(original)) | {"run_id": f"copy {n}"}

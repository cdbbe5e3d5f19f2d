"""Reads the samples, and puts a sample store into either database."""

import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from loopledger import Store

FOLDER = Path(__file__).with_name("stored")
SCHEMA = "sample_schema"  # stands in a PostgreSQL dump for the schema that it is loaded into

# As release 0.1.0 makes them in PostgreSQL.
_TABLES = {
    "format": "version INTEGER NOT NULL",
    "runs": """id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id TEXT COLLATE "C" NOT NULL UNIQUE,
        workflow TEXT COLLATE "C" NOT NULL, status TEXT COLLATE "C" NOT NULL, started_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL, owner BIGINT NOT NULL, owner_scope TEXT, owner_name TEXT NOT NULL,
        lease_until BIGINT NOT NULL, definition BYTEA NOT NULL, header BYTEA NOT NULL, summary BYTEA""",
    "journal": "position BIGINT PRIMARY KEY, facts BYTEA NOT NULL",
    "states": "run BIGINT NOT NULL, executor BYTEA NOT NULL, state BYTEA NOT NULL, "
    "PRIMARY KEY (run, executor)",
    "definitions": "digest BYTEA PRIMARY KEY, text BYTEA NOT NULL",
}
_LEASED = (
    "SELECT table_name FROM information_schema.columns "
    "WHERE table_schema = current_schema() AND column_name = 'lease_until'"
)


def read(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


@cache
def read_json(name):
    return json.loads(read(f"{name}.json"))


RUNS, CHECKPOINTS, CHATS = (read_json(f"0.1.0/{name}") for name in ("runs", "checkpoints", "chats"))


def fill(where, name="0.1.0/store.db"):
    """Makes the store `where`, which does not exist yet, hold a sample as its release left it."""
    if not where.startswith("postgresql://"):
        Path(where).write_bytes(read(name))
        return where
    import psycopg

    with psycopg.connect(where) as target:
        if name.endswith(".sql"):
            [(schema,)] = target.execute("SELECT current_schema()")
            target.execute(read(name).decode().replace(SCHEMA, schema))
        else:
            _copy_format_1(name, target)
        # The owners were on another machine, whose clock this one need not agree with.
        for (table,) in target.execute(_LEASED).fetchall():
            target.execute(f"UPDATE {table} SET lease_until = 0")
    return where


def _copy_format_1(name, target):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(fill(f"{folder}/runs.db", name))) as source,
    ):
        for table, columns in _TABLES.items():
            target.execute(f"CREATE TABLE loopledger_{table} ({columns})")
            with target.cursor().copy(f"COPY loopledger_{table} FROM STDIN") as copy:
                for row in source.execute(f"SELECT * FROM loopledger_{table}"):
                    copy.write_row(row)
        for (index,) in source.execute("SELECT sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL"):
            target.execute(index)
    target.execute("SELECT setval('loopledger_runs_id_seq', max(id)) FROM loopledger_runs")


def file_for(where, name, release="0.2.0"):
    """The file of a release's sample `store` or `shared` that was made in the same database as `where`."""
    return f"{release}/{name}.{'sql' if where.startswith('postgresql://') else 'db'}"


def opened(where):
    """Opens an old store. A SQLite file is read as it is, and migrated only by the first write."""
    return Store(where, migrate=where.startswith("postgresql://"))


def open_sample(where, name, release="0.2.0"):
    """Opens a release's sample in `where`. Gives the store, and what that release read from it."""
    file = file_for(where, name, release)
    return opened(fill(where, file)), read_json(file)


def assert_same(found, expected):
    assert found == expected
    for member in expected.keys() - {"executions", "frames"}:  # 2.0 is not 2, and keys keep their order
        assert json.dumps(found[member]) == json.dumps(expected[member])

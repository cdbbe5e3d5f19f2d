"""Moves all that a store of format 1 or 2 holds into the current tables, and drops the old ones.

It runs in the caller's transaction. Nothing else knows the old tables. A run that is damaged comes over as
damaged, and stops no other.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from .._core import pack_row
from .._errors import LoopledgerError
from .._results import Fit, PauseChange, RunHeader, RunSummary, Terms, digest_of
from . import pauses, runs
from .chat_migration import migrate_chats
from .database import Sql
from .owners import COUNTER_BITS, gone_among
from .reading import state_sum, states_total
from .runs import PAUSED, QUEUED, RUNNING, Link, Row, Start
from .schema import SEQUENCE_BITS, decode, encode, indexable, positions, seal, sum_of

_RUNS_AT_ONCE = 500
_ROW_BYTES = 16 * 2**20
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError, LoopledgerError)

_TABLES_1 = "runs journal states definitions"
_TABLES_2 = "runs starts texts states endings tags pauses histories"
_COPIED_2 = {
    "states": "*",
    "endings": "run, summary, 0, substr(summary, 1, 0), coalesce(output, substr(summary, 1, 0))",
    "tags": "*",
    "pauses": "*",
    "histories": "*",
}


class _Row2(NamedTuple):
    """The columns under a run's seal in format 2. Format 1 has only the first six."""

    run_id: str
    workflow: str
    status: str
    owner: int
    owner_scope: str | None
    owner_name: str
    commits: int = 0
    starts: int = 0
    states_sum: int = 0
    summary_sum: int | None = None
    output_sum: int | None = None
    graph: int | None = None
    timeout_ms: int | None = None
    token_budget: int | None = None
    tags: str | None = None
    keeps_events: int = 0
    is_cancelled: int = 0
    sleeps: int = 0
    recoveries: int = 0
    recovered_at: int = 0
    history: bytes | None = None
    history_digest: str | None = None


def migrate(sql: Sql, is_copy: bool) -> None:
    prefixes = ["loopledger2", "loopledger"] if sql.has_table("loopledger2_runs") else ["loopledger"]
    for prefix in () if is_copy else prefixes:
        _refuse_if_driven(sql, prefix)
    if "loopledger2" in prefixes:
        _from_format_2(sql)
        migrate_chats(sql)
    _from_format_1(sql)
    for table in _TABLES_1.split():
        sql.execute(f"DROP TABLE loopledger_{table}")
    for table in _TABLES_2.split() if "loopledger2" in prefixes else ():
        sql.execute(f"DROP TABLE loopledger2_{table}")
    if sql.database.is_remote:
        sql.execute("DROP FUNCTION IF EXISTS loopledger2_run_ids")


def _refuse_if_driven(sql: Sql, prefix: str) -> None:
    statement = (
        f"SELECT {', '.join(_Row2._fields[:6])} FROM {prefix}_runs WHERE status = ? AND lease_until > NOW"
    )
    for old in [_Row2(*row) for row in sql.rows(statement, RUNNING)]:
        if not gone_among(sql.database, [_owner(old)]):
            raise sql.database.error(
                f"must be migrated, but an older release is driving run `{old.run_id}` in {old.owner_name}. "
                "Stop that release's processes, and try again"
            )


def _from_format_2(sql: Sql) -> None:
    # The two largest tables keep their form, so they need no copy.
    for table in ("journal", "events"):
        sql.execute(f"DROP TABLE loopledger3_{table}")
        sql.execute(f"ALTER TABLE loopledger2_{table} RENAME TO loopledger3_{table}")
    for table, columns in _COPIED_2.items():
        sql.execute(f"INSERT INTO loopledger3_{table} SELECT {columns} FROM loopledger2_{table}")

    @lru_cache(maxsize=32)
    def text_of(digest: bytes) -> str:
        text = sql.value("SELECT text FROM loopledger2_texts WHERE digest = ?", digest)
        if sha256(text).digest()[:16] != digest:
            raise ValueError
        return decode(text)

    def links_of(id: int, old: _Row2, starts: dict[int, Sequence[Any]]) -> Iterator[Link]:
        last, previous = None, ""
        for number in range(old.starts):
            sealed, counter, *texts = starts[positions(id)[0] + number]
            if sealed != seal(old.run_id, number, counter, *texts):
                raise ValueError
            if texts != last:
                link = runs.link_of(Start(counter, *map(text_of, texts)), previous)
                last, previous = texts, link.digest
                yield link

    for some in _old_runs(sql, "loopledger2", f"seal, {', '.join(_Row2._fields)}"):
        statement = (
            "SELECT position, seal, counter, definition, header FROM loopledger2_starts "
            "WHERE position BETWEEN ? AND ?"
        )
        starts = {
            row[0]: row[1:]
            for row in sql.rows(statement, positions(some[0][0])[0], positions(some[-1][0])[1])
        }
        moved, all_links = [], set()
        for id, sealed, *columns in some:
            old = _Row2(*columns)
            try:
                links = list(links_of(id, old, starts))
            except _UNREADABLE:
                links = []
            all_links.update(links)
            moved.append(_moved(id, id, old, links[-1].digest if links else "", sealed == seal(*old)))
        runs.write_links(sql, all_links)
        times = [f"CASE o.status WHEN '{status}' THEN o.wake_at END" for status in (QUEUED, PAUSED)]
        _insert(sql, "loopledger2", moved, ", ".join([*times, "o.note"]))
    # A deleted run may have left a fence, and its id may now be given again.
    last_id = sql.value("SELECT max(id) FROM loopledger3_runs") or 0
    sql.change("DELETE FROM loopledger3_journal WHERE position > ?", positions(last_id)[1])
    for table in ("loopledger3_runs", "loopledger3_histories") if sql.database.is_remote else ():
        sql.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


def _from_format_1(sql: Sql) -> None:
    definition = "(SELECT text FROM loopledger_definitions WHERE digest = definition)"
    for some in _old_runs(
        sql, "loopledger", f"{definition}, header, summary, {', '.join(_Row2._fields[:6])}"
    ):
        moved = []
        for id, (old_id, definition, header, summary, *columns) in zip(
            sql.new_ids(len(some)), some, strict=True
        ):
            old, start = _Row2(*columns), ""
            try:
                link = runs.link_of(Start(0, decode(definition), decode(header)))
                old = old._replace(graph=digest_of(RunHeader.from_json(decode(header)).graphs))
                runs.write_links(sql, [link])
                old, start = _with_rows_of_format_1(sql, id, old_id, old, summary), link.digest
            except _UNREADABLE:
                pass  # a run without a start reads as damaged
            moved.append(_moved(id, old_id, old, start, True))
        _insert(sql, "loopledger", moved, "NULL, NULL, NULL")


def _with_rows_of_format_1(sql: Sql, id: int, old_id: int, old: _Row2, summary: bytes | None) -> _Row2:
    """Copies a run's journal, snapshots, summary and pauses. Returns its row with their checksums."""
    statement = (
        "SELECT position, facts FROM loopledger_journal WHERE position BETWEEN ? AND ? ORDER BY position"
    )
    rows = sql.rows(statement, *positions(old_id))
    if not rows or rows[-1][0] != positions(old_id)[0] + len(rows) - 1:
        raise ValueError
    facts, previous = b"".join([facts for _, facts in rows]), encode(old.run_id)
    parts = range(0, len(facts) or 1, _ROW_BYTES)
    for position, at in enumerate(parts, id << SEQUENCE_BITS):
        data, previous = pack_row(previous, facts[at : at + _ROW_BYTES])
        sql.change("INSERT INTO loopledger3_journal VALUES (?, ?)", position, data)
    states = sql.rows("SELECT executor, state FROM loopledger_states WHERE run = ?", old_id)
    sql.change_each(
        "INSERT INTO loopledger3_states SELECT * FROM GIVEN(run, name, state)", [(id, *row) for row in states]
    )
    if summary is not None:
        sql.change("INSERT INTO loopledger3_endings VALUES (?, ?, 0, ?, ?)", id, summary, b"", b"")
        pending = RunSummary.from_json(decode(summary)).pending if old.status == PAUSED else ()
        pauses.apply(
            sql, [(id, old.run_id, PauseChange("opened", each.id, each.to_json())) for each in pending]
        )
    total = states_total({name: state_sum(name, state) for name, state in states})
    return old._replace(commits=len(parts), states_sum=total, summary_sum=sum_of(summary))


def _old_runs(sql: Sql, prefix: str, columns: str) -> Iterator[list[Any]]:
    last = -(2**63)
    while some := sql.rows(
        f"SELECT id, {columns} FROM {prefix}_runs WHERE id > ? ORDER BY id LIMIT {_RUNS_AT_ONCE}", last
    ):
        yield some
        last = some[-1][0]


def _moved(id: int, old_id: int, old: _Row2, start: str, is_whole: bool) -> tuple[Any, ...]:
    """Returns a run's ids, seal and row. If the old row is not whole, the new seal does not fit either."""
    names = [indexable(str(name)) for name in old[:3]]
    row = Row(names[0], names[1], names[2], "", start, 0, "")
    if is_whole := is_whole and names == [*old[:3]]:
        timeout = None if old.timeout_ms is None else old.timeout_ms / 1000
        owner, holder = _owner(old)
        row = row._replace(
            lane=runs.lane_text(old.workflow, Fit(old.graph or 0, 0), None),
            owner=owner,
            holder=holder,
            terms=runs.terms_text(Terms(None, timeout, old.token_budget, json.loads(old.tags or "{}"))),
            keeps_events=old.keeps_events,
            taken_at=max(old.commits, 1),
            commits=old.commits,
            states_sum=old.states_sum,
            summary_sum=old.summary_sum or 0,
            output_sum=old.output_sum or 0,
            is_cancelled=old.is_cancelled,
            sleeps=old.sleeps,
            history=(old.history or b"").hex(),
            history_digest=old.history_digest or "",
        )
    return id, old_id, seal(*row) ^ (not is_whole), *row


def _owner(old: _Row2) -> tuple[int, str]:
    """Returns an owner's token and holder. The old token was the byte that its process locked."""
    is_running = old.status == RUNNING and isinstance(old.owner, int)
    token = old.owner % 2**40 << COUNTER_BITS | 1 if is_running else 0
    return token, indexable(f"{old.owner_name}\n{old.owner_scope or ''}")


def _insert(sql: Sql, prefix: str, moved: Sequence[Sequence[Any]], waits: str) -> None:
    """Adds runs with their old times. `waits` gives their `due_at`, `wake_at` and `note`."""
    given = ", ".join(f"v.{name}" for name in ("id", "seal", *Row._fields))
    sql.change_each(
        f"INSERT INTO loopledger3_runs (id, seal, {runs.COLUMNS}, started_at, updated_at, lease_until, "
        f"due_at, wake_at, note) SELECT {given}, o.started_at, o.updated_at, "
        f"CASE WHEN o.status = '{RUNNING}' THEN o.lease_until ELSE 0 END, {waits} "
        f"FROM GIVEN(id, old_id, seal, {runs.COLUMNS}) CROSS JOIN {prefix}_runs o WHERE o.id = v.old_id",
        moved,
    )

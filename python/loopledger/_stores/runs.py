"""A run's own row: finding it in either format, and changing it.

Its seal is a checksum of all that a result rests on, directly or through the checksums and counts of the
run's other rows. An owner changes the row only if the seal is still the one that it wrote.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .._results import Terms
from . import tags
from .database import Database, Execute
from .owners import is_dropped
from .rows import INTERRUPTED, QUEUED, RUNNING, RunInfo, is_run_id, seal
from .tags import Condition

T = TypeVar("T")

_LARGEST = 2**62


class Sealed(NamedTuple):
    """The columns under the seal."""

    run_id: str
    workflow: str
    status: str
    owner: int
    owner_scope: str | None
    owner_name: str
    commits: int = 0  # the journal has at least so many rows
    starts: int = 0
    states_sum: int = 0
    summary_sum: int | None = None
    output_sum: int | None = None
    graph: int | None = None
    timeout_ms: int | None = None
    token_budget: int | None = None
    tags: str | None = None
    keeps_events: int = 0
    is_cancelled: int = 0  # by `store.cancel`
    sleeps: int = 0  # it is paused in a `wait` node
    recoveries: int = 0  # how many tries workers have begun when it had `recovered_at` records
    recovered_at: int = 0
    history: bytes | None = None  # the key of its last link
    history_digest: str | None = None  # by which the journal refers to it

    def on(self, terms: Terms) -> Sealed:
        timeout, budget = terms.timeout, terms.token_budget
        return self._replace(
            graph=self.graph if terms.graph is None else terms.graph,
            timeout_ms=self.timeout_ms if timeout is None else math.ceil(min(timeout * 1000, _LARGEST)),
            token_budget=self.token_budget if budget is None else min(budget, _LARGEST),
            tags=tags.as_text({**tags.from_text(self.tags), **terms.tags}) if terms.tags else self.tags,
        )

    @property
    def terms(self) -> Terms:
        return Terms(
            self.graph, None if self.timeout_ms is None else self.timeout_ms / 1000, self.token_budget
        )


class Found(NamedTuple):
    format: int
    id: int
    lease_left: int
    started_at: int
    updated_at: int
    run: Sealed
    seal: int = 0
    has_mail: bool = False
    note: str | None = None

    def info(self, status: str, is_checked: bool = True) -> RunInfo:
        run = self.run
        tagged = tags.from_text(run.tags) if is_checked else {}
        return RunInfo(run.run_id, run.workflow, status, self.started_at, self.updated_at, tagged, self.note)


_SEALED = ", ".join(Sealed._fields)
_MARKS = ", ".join("?" * (len(Sealed._fields) + 1))
_COLUMNS = {
    2: f"seal, mail_at, note, {_SEALED}",
    1: "0, NULL, NULL, run_id, workflow, status, owner, owner_scope, owner_name, "
    + ", ".join("NULL" if value is None else str(value) for value in Sealed._field_defaults.values()),
}
_TABLES = {2: "loopledger2_runs", 1: "loopledger_runs"}
_NEWEST_FIRST = {2: "started_at DESC, id DESC", 1: "id DESC"}


def find(database: Database, execute: Execute, run_id: str) -> Found | None:
    formats = _formats(database, execute)
    statement = " UNION ALL ".join(f"{_select(database, format)} WHERE run_id = ?" for format in formats)
    for row in execute(statement, [run_id] * len(formats)).fetchall() if is_run_id(run_id) else ():
        return _checked(database, row)
    return None


def lock(database: Database, execute: Execute, run_id: str, *, check: bool = True) -> Found | None:
    """Finds a run, and keeps others from changing it until the transaction ends."""
    for format in (2, 1, 2) if is_run_id(run_id) else ():  # it may move over while this waits for it
        statement = f"{_select(database, format)} WHERE run_id = ? {database.for_update}"
        for row in execute(statement, (run_id,)).fetchall():
            return _checked(database, row) if check else _found(row)
    return None


def select(
    database: Database,
    execute: Execute,
    format: int,
    condition: Condition,
    order: str,
    *,
    check: bool = True,
    tables: str | None = None,
) -> list[Found]:
    statement = f"{_select(database, format, tables)} WHERE {condition.text} {order}"
    rows = execute(statement, condition.values).fetchall()
    return [_checked(database, row) if check else _found(row) for row in rows]


def newest(
    database: Database,
    execute: Execute,
    condition: Condition,
    limit: int | None,
    tagged: Mapping[str, str] | None = None,
    *,
    check: bool = True,
) -> list[Found]:
    runs = []
    for format in _formats(database, execute):
        tables, order = _TABLES[format], None
        if tagged and format == 1:
            break
        if tagged:
            tables, condition, order = tags.narrowed(execute, tagged, tables, "id", condition, newest=True)
        order = f"ORDER BY {order or _NEWEST_FIRST[format]} {limited(limit)}"
        runs += select(database, execute, format, condition, order, check=check, tables=tables)
    return sorted(runs, key=lambda found: -found.started_at)[:limit]


def limited(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {min(limit, _LARGEST):d}"


def ids_from(database: Database, execute: Execute, start: str, limit: int) -> list[str]:
    """The first run ids that are `start` or sort after it."""
    ids = []
    for format in _formats(database, execute):
        statement = f"{_select(database, format)} WHERE run_id >= ? ORDER BY run_id LIMIT {limit}"
        ids += [_checked(database, row).run.run_id for row in execute(statement, (start,)).fetchall()]
    return sorted(ids)[:limit]


def insert(database: Database, execute: Execute, run: Sealed, started_at: int | None = None) -> int | None:
    """The row's id, or None if the run id is another owner's."""
    now = database.now
    wake_at = now if run.status == QUEUED else "NULL"
    execute(
        f"INSERT INTO loopledger2_runs ({_SEALED}, seal, started_at, updated_at, lease_until, wake_at) "
        f"VALUES ({_MARKS}, coalesce(?, {now}), {now}, {database.lease_end}, {wake_at}) "
        "ON CONFLICT DO NOTHING",
        (*run, seal(*run), started_at),
    )
    statement = (
        "SELECT id FROM loopledger2_runs WHERE run_id = ? AND owner = ? "
        "AND NOT EXISTS (SELECT 1 FROM loopledger_runs WHERE run_id = ?)"
    )
    for (id,) in execute(statement, (run.run_id, run.owner, run.run_id)).fetchall():
        return int(id)
    return None


def replace(
    database: Database, execute: Execute, id: int, old: Sealed, new: Sealed, wakes_in: int | None = None
) -> bool:
    """False if the row is neither `old` nor, from an earlier attempt, `new`.

    It is due for a worker in `wakes_in` ms, or never.
    """
    # Only the columns that change: to assign one rewrites its indexes.
    changed = [at for at in range(len(new)) if old[at] != new[at]]
    assigned = "".join([f"{Sealed._fields[at]} = ?, " for at in changed])
    if old.status != new.status or old.owner != new.owner:
        assigned += "mail_at = NULL, note = NULL, "
    new_seal = seal(*new)
    statement = (
        f"UPDATE loopledger2_runs SET {assigned}seal = ?, updated_at = {database.now}, "
        f"lease_until = {database.lease_end}, wake_at = {database.now} + CAST(? AS BIGINT) "
        "WHERE id = ? AND seal IN (?, ?)"
    )
    values = *[new[at] for at in changed], new_seal, wakes_in, id, seal(*old), new_seal
    return execute(statement, values).rowcount == 1


def refuse_if_driven(database: Database, found: Found, kind: type[Exception]) -> None:
    if is_driven(database, found):
        raise kind(
            f"run `{found.run.run_id}` is being driven by {found.run.owner_name}. Wait for it to end; "
            f"if that process is gone, its lease runs out in {-(-found.lease_left // 1000)} s"
        )


def is_driven(database: Database, found: Found) -> bool:
    run = found.run
    return (
        run.status == RUNNING
        and found.lease_left > 0
        and not is_dropped(database, run.owner, run.owner_scope)
    )


def observe(database: Database, read: Callable[[], list[tuple[Found, T]]]) -> list[tuple[str, Found, T]]:
    """Puts each run's status before what `read` gives: `Interrupted` where the owner is gone."""
    rows = read()
    gone = {f.run.owner for f, _ in rows if f.run.status == RUNNING and not is_driven(database, f)}
    if gone:
        rows = read()  # an owner also goes when it has finished, which it may have done since
    return [
        (INTERRUPTED if f.run.status == RUNNING and f.run.owner in gone else f.run.status, f, more)
        for f, more in rows
    ]


def _formats(database: Database, execute: Execute) -> tuple[int, ...]:
    return (2, 1) if database.has_format_2(execute) else (1,)


def _select(database: Database, format: int, tables: str | None = None) -> str:
    times = f"lease_until - {database.now}, started_at, updated_at"
    return f"SELECT {format}, id, {times}, {_COLUMNS[format]} FROM {tables or _TABLES[format]}"


def _found(row: Sequence[Any]) -> Found:
    format, id, lease_left, started_at, updated_at, sealed, mail_at, note = row[:8]
    note = note.decode(errors="replace") if isinstance(note, bytes) else None
    run = Sealed._make(row[8:])
    return Found(format, id, lease_left or 0, started_at, updated_at, run, sealed, mail_at is not None, note)


def _checked(database: Database, row: Sequence[Any]) -> Found:
    return checked(database, _found(row))


def checked(database: Database, found: Found) -> Found:
    if (found.format == 2 and found.seal != seal(*found.run)) or not isinstance(found.started_at, int):
        raise database.damaged(found.run.run_id, "the details")
    return found

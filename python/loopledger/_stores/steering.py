"""What any process may do to a run, whoever owns it: answer a pause, cancel the run, or delete it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from . import chats, histories, loans, pauses, runs
from .database import Database, Sql
from .owners import gone_among
from .reading import JOURNAL, journal_length
from .runs import PAUSED, RUNNING, UNDER_WAY, Found
from .schema import IS_TRIAL, positions
from .writer import fence

CANCELLABLE = (*UNDER_WAY, PAUSED)


def write_surely(database: Database, work: Callable[[Sql], None]) -> None:
    """Commits a change that a caller will be told of, and which must so outlive a power cut."""

    def write(sql: Sql) -> None:
        database.forget_cache(sql)
        work(sql)

    database.write(write)
    database.sync()


def locked(sql: Sql, run_id: str) -> Found:
    if (found := runs.find(sql, run_id, lock=True)) is None:
        raise sql.database.error(f"has no run `{run_id}`")
    return found


def answer(sql: Sql, found: Found, pause: str, given: Any, token: int) -> None:
    """Keeps an answer for a run that is locked, and tells its owner or the workers."""
    runs.refuse_if_of_backtest(found)
    pauses.answer(sql, found.id, found.row.run_id, pause, given, token)
    if found.row.status == RUNNING:
        pauses.alert_owner(sql, found.id)
        sql.news.add(-found.id)
    elif found.row.status == PAUSED:
        pauses.alert_workers(sql, [found.id])


def cancel(sql: Sql, found: Found, token: int) -> Found:
    """Cancels a run that is locked, and returns its row as it then is."""
    if found.row.status == RUNNING:
        fence(sql, found.id)
    commits = max(journal_length(sql, found.id), found.row.commits)
    row = found.row._replace(status="Cancelled", owner=token, commits=commits, is_cancelled=1)
    cancelled = runs.replace(sql, found, row)
    pauses.void(sql, [found.id])
    if _may_still_write(sql.database, found):
        sql.change("UPDATE loopledger3_runs SET mail_at = 0 WHERE id = ?", found.id)
    sql.news.update((found.id, -found.id))
    if row.chat:
        chats.settle(sql, cancelled)
    return cancelled


def remove(sql: Sql, going: Sequence[Found]) -> None:
    """Deletes runs that are locked, with all that only they need. The transaction must be exclusive."""
    going = _with_trials(sql, going)
    loans.settle(sql, [found.id for found in going])
    spans = []
    for found in going:
        row, (first, last) = found.row, positions(found.id)
        if row.chat and isinstance(row.chat, str):
            chats.settle(sql, found, is_deleted=True)
        # A fence stays for an owner that may not know yet.
        if _may_still_write(sql.database, found) and (fenced := fence(sql, found.id)):
            last = first + fenced[0] - 2
        elif row.is_cancelled and found.has_mail:
            last = first + row.commits - 2
        spans.append((first, last))
    for span, found in zip(spans, going, strict=True):
        sql.change(f"DELETE {JOURNAL}", *span)
        sql.change("DELETE FROM loopledger3_events WHERE position BETWEEN ? AND ?", *positions(found.id))
    ids = [(found.id,) for found in going]
    for table in ("states", "endings", "pauses", "tags", "findings"):
        sql.change_each(f"DELETE FROM loopledger3_{table} WHERE run IN (SELECT id FROM GIVEN(id))", ids)
    sql.change_each("DELETE FROM loopledger3_runs WHERE id IN (SELECT id FROM GIVEN(id))", ids)
    runs.drop_unused_links(sql, {found.row.start for found in going})
    for key in {found.row.history for found in going} - {""}:
        histories.release(sql, key)


def remove_chat(sql: Sql, id: str) -> int:
    """Deletes a chat and its runs, and returns how many runs. The transaction must be exclusive."""
    chats.drop(sql, id)
    remove(sql, going := chats.runs_of(sql, id, lock=True))
    return len(going)


def _with_trials(sql: Sql, going: Sequence[Found]) -> list[Found]:
    """Adds the runs that backtests have made of these, and of those in turn."""
    statement = f"SELECT r.id FROM GIVEN(id) CROSS JOIN {runs.RUNS} WHERE original = v.id AND {IS_TRIAL}"
    by_id = {found.id: found for found in going}
    while ids := [id for (id,) in sql.rows_each(statement, [(found.id,) for found in going])]:
        going = runs.get_each(sql, ids)
        by_id.update((found.id, found) for found in going)
    return [*by_id.values()]


def _may_still_write(database: Database, found: Found) -> bool:
    """Tells whether a run's owner may be alive, even if its lease has ended."""
    return found.row.status == RUNNING and not gone_among(database, [(found.row.owner, found.row.holder)])

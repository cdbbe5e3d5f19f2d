"""How runs are deleted."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from .._errors import InputError, StoreError
from .._results import Status
from . import chats, events, finding, format1, histories, journal, runs, starts
from .database import Database, Execute
from .owners import is_dropped
from .rows import RUNNING, RunInfo, positions
from .runs import Found

if TYPE_CHECKING:
    from datetime import datetime, timedelta

_ENDED = [status for status in Status if status is not Status.Paused]
# A smaller number was probably given in seconds.
_EARLIEST_MS = 10**11
# Other writers wait for each transaction.
_RUNS_A_TRANSACTION = 200


def delete(database: Database, run_id: str) -> None:
    was_found = False

    def delete(execute: Execute) -> None:
        nonlocal was_found
        found = runs.lock(database, execute, run_id, check=False)  # a damaged run can be deleted
        if found is None:
            if was_found:  # an earlier attempt was committed
                return
            raise database.error(f"has no run `{run_id}`")
        was_found = True
        runs.refuse_if_driven(database, found, StoreError)
        _remove(database, execute, found)

    database.write(delete, exclusive=True)
    database.erase_deleted()


def delete_chat(database: Database, chat: str) -> bool:
    """With its turns' runs, all or nothing. False if somebody drives one of them."""
    was_found = False

    def delete(execute: Execute) -> bool:
        nonlocal was_found
        locked = (runs.lock(database, execute, id, check=False) for id in chats.run_ids(execute, chat))
        its_runs = [found for found in locked if found]
        if any(runs.is_driven(database, found) for found in its_runs):
            return False
        for found in its_runs:
            was_found = True
            _remove(database, execute, found)
        return True

    is_gone = database.write(delete, exclusive=True)
    if was_found:
        database.erase_deleted()
    return is_gone


def discard(database: Database, run_ids: Collection[str]) -> None:
    """Deletes those that nobody drives, and erases nothing.

    Their histories must be part of one that another run has. So as to hold up no other writer, it leaves
    their texts too, unless those can have users' data.
    """

    def delete(some: Collection[str], is_exclusive: bool, execute: Execute) -> list[str]:
        left = []
        for run_id in some:
            found = runs.lock(database, execute, run_id, check=False)
            if not found or runs.is_driven(database, found):
                continue
            if is_exclusive or not starts.may_hold_a_run(execute, found.id):
                _remove(database, execute, found, is_exclusive)
            else:
                left.append(run_id)
        return left

    if run_ids and (left := database.write(partial(delete, run_ids, False))):
        database.write(partial(delete, left, True), exclusive=True)


def prune(
    database: Database,
    before: datetime | timedelta | int | None,
    status: str | Collection[str] | None,
    tags: Mapping[str, str] | None,
) -> int:
    """Says how many it has deleted. A run that changes after it was chosen stays."""
    if before is None and status is None and not tags:
        raise InputError("say which runs to delete: give `before`, `status` or `tags`")
    statuses = _ENDED if status is None else [status] if isinstance(status, str) else status
    if not isinstance(statuses, Collection) or not statuses or RUNNING in statuses:
        raise InputError(f"`status` is one or more statuses other than {RUNNING}, not {status!r}")
    chosen = finding.find_runs(database, statuses, None, tags, None, _in_ms(before), check=False)
    deleted = set()

    def delete(some: Sequence[RunInfo], execute: Execute) -> None:
        for run in some:
            found = runs.lock(database, execute, run.run_id, check=False)
            if not found or found.updated_at != run.updated_at or runs.is_driven(database, found):
                continue
            # A chat is paused, whatever a crash or a worker has made of its parts.
            if Status.Paused in statuses or not chats.is_in_open_chat(execute, found):
                _remove(database, execute, found)
                deleted.add(run.run_id)

    for at in range(0, len(chosen), _RUNS_A_TRANSACTION):
        database.write(partial(delete, chosen[at : at + _RUNS_A_TRANSACTION]), exclusive=True)
        database.give_way()
    if deleted:
        database.erase_deleted()
    return len(deleted)


def _in_ms(before: datetime | timedelta | int | None) -> int | None:
    from datetime import datetime, timedelta

    if isinstance(before, timedelta) and before >= timedelta():
        return round((time.time() - before.total_seconds()) * 1000)
    if isinstance(before, datetime):
        return round(before.timestamp() * 1000)
    if before is None or (type(before) is int and _EARLIEST_MS <= before < 2**63):
        return before
    raise InputError(f"`before` is a datetime, an age as a timedelta, or ms since the epoch, not {before!r}")


def _remove(database: Database, execute: Execute, found: Found, is_exclusive: bool = True) -> None:
    if found.format == 1:
        return format1.delete(database, execute, found)
    run, (first, last) = found.run, positions(found.id)
    may_wake_up = run.status == RUNNING and not is_dropped(database, run.owner, run.owner_scope)
    if may_wake_up and (fence := journal.fence(database, execute, found.id)):
        last = fence[0] - 1  # the fence stays
    elif run.is_cancelled and found.has_mail:  # so does a cancellation's, since its owner doesn't know yet
        last = first + run.commits - 2
    execute("DELETE FROM loopledger2_journal WHERE position BETWEEN ? AND ?", (first, last))
    for table in ("states", "endings", "pauses", "tags"):
        execute(f"DELETE FROM loopledger2_{table} WHERE run = ?", (found.id,))
    execute("DELETE FROM loopledger2_runs WHERE id = ?", (found.id,))
    events.delete(execute, found.id)
    starts.delete(execute, found.id, is_exclusive)
    if run.history and is_exclusive:
        histories.release(execute, run.history)

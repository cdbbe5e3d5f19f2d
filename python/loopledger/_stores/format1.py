"""The runs that release 0.1.0 stored, or is storing now. Each stays where it is until it is resumed."""

from __future__ import annotations

from typing import NamedTuple

from .._results import RunHeader, RunSummary, Status, digest_of
from . import endings, journal, pauses, runs, starts, states
from .database import Database, Execute
from .owners import is_dropped
from .rows import INTERRUPTED, RUNNING, decode, encode, positions, sum_of
from .runs import Found
from .starts import Start

_RANGE = "FROM loopledger_journal WHERE position BETWEEN ? AND ?"
_MOVED_ROW_BYTES = 16 * 2**20


class Contents(NamedTuple):
    start: Start  # the first definition and the last header: no others were kept
    summary: str | None
    states: dict[str, str]
    journal: bytes


def read(database: Database, execute: Execute, found: Found) -> Contents:
    rows = execute(f"SELECT position, facts {_RANGE} ORDER BY position", positions(found.id)).fetchall()
    if not rows or rows[-1][0] != positions(found.id)[0] + len(rows) - 1:
        raise database.damaged(found.run.run_id, "steps")
    kept = execute("SELECT executor, state FROM loopledger_states WHERE run = ?", (found.id,)).fetchall()
    texts = execute(
        "SELECT text, header, summary FROM loopledger_runs "
        "JOIN loopledger_definitions ON digest = definition WHERE id = ?",
        (found.id,),
    ).fetchall()
    try:
        [(definition, header, summary)] = texts
        return Contents(
            Start(0, decode(definition), decode(header)),
            None if summary is None else decode(summary),
            {decode(executor): decode(state) for executor, state in kept},
            b"".join([facts for _, facts in rows]),
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise database.damaged(found.run.run_id, "parts") from error


def move_over(database: Database, execute: Execute, found: Found, owner: int) -> Found:
    """Makes a locked run one of format 2. To an older process it is then deleted, and its id is refused."""
    fence = _fence(database, execute, found)
    start, summary, kept, facts = read(database, execute, found)
    _delete_up_to(execute, found, fence)

    parts = [facts[at : at + _MOVED_ROW_BYTES] for at in range(0, len(facts) or 1, _MOVED_ROW_BYTES)]
    snapshots, ending = states.encoded(kept), None if summary is None else encode(summary)
    run = found.run._replace(
        status=INTERRUPTED if found.run.status == RUNNING else found.run.status,
        owner=owner,
        graph=digest_of(RunHeader.from_json(start.header).graphs),
        commits=len(parts),
        starts=1,
        states_sum=states.total(states.sums(snapshots)),
        summary_sum=sum_of(ending),
    )
    id = runs.insert(database, execute, run, found.started_at)
    if id is None:
        raise database.damaged(run.run_id, "the details")
    journal.begin(execute, id, run.run_id, parts)
    starts.add(execute, id, run.run_id, 0, start)
    states.write(execute, id, snapshots)
    if ending is not None:
        endings.write(execute, id, ending, None)
    if run.status == Status.Paused and summary:
        pauses.open_rows(database, execute, id, found.run.run_id, RunSummary.from_json(summary).pending)
    return found._replace(format=2, id=id, run=run)


def delete(database: Database, execute: Execute, found: Found) -> None:
    _delete_up_to(execute, found, _fence(database, execute, found))


def _fence(database: Database, execute: Execute, found: Found) -> int | None:
    """If the last owner may wake up, fills the position that it would write next, and returns it."""
    run = found.run
    if run.status != RUNNING or is_dropped(database, run.owner, run.owner_scope):
        return None
    while True:
        [(last,)] = execute(f"SELECT max(position) {_RANGE}", positions(found.id)).fetchall()
        position = int(last or positions(found.id)[0]) + 1
        if execute(
            "INSERT INTO loopledger_journal VALUES (?, ?) ON CONFLICT DO NOTHING", (position, b"")
        ).rowcount:
            return position


def _delete_up_to(execute: Execute, found: Found, fence: int | None) -> None:
    first, last = positions(found.id)
    [(digest,)] = execute("SELECT definition FROM loopledger_runs WHERE id = ?", (found.id,)).fetchall()
    execute(f"DELETE {_RANGE}", (first, fence - 1 if fence else last))
    execute("DELETE FROM loopledger_states WHERE run = ?", (found.id,))
    execute("DELETE FROM loopledger_runs WHERE id = ?", (found.id,))
    execute(
        "DELETE FROM loopledger_definitions WHERE digest = ? "
        "AND NOT EXISTS (SELECT 1 FROM loopledger_runs WHERE definition = ?)",
        (digest, digest),
    )

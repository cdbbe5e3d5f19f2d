"""Lists of runs and of pauses."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .._errors import InputError
from .._results import RunSummary, Status, pause_of
from .._runs import checked_tags
from . import pauses, runs, tags
from .database import Database, Execute
from .pauses import PendingPause
from .rows import INTERRUPTED, QUEUED, RUNNING, RunInfo, decode, indexable, is_run_id
from .runs import Found
from .tags import Condition

STATUSES = (*map(str, Status), QUEUED, RUNNING, INTERRUPTED)


def find_runs(
    database: Database,
    statuses: Collection[str] | None,
    workflow: str | None,
    tagged: Mapping[str, str] | None,
    limit: int | None,
    before: int | None = None,
    *,
    check: bool = True,
) -> list[RunInfo]:
    _check_limit(limit)
    wanted, condition = checked_tags(tagged), _of_workflow(workflow)
    for status in statuses or ():
        if status not in STATUSES:
            raise InputError(f"{status!r} is not a status. There are: {', '.join(STATUSES)}")
    # Which of these two a run is depends on its owner, whom the database can't see.
    undecided = any(status in (RUNNING, INTERRUPTED) for status in statuses or ())
    if statuses is not None:
        stored = {*map(str, statuses), *((RUNNING, INTERRUPTED) if undecided else ())}
        condition = condition.also(f"status IN ({', '.join('?' * len(stored))})", *stored)
    if before is not None:
        condition = condition.also("updated_at < ?", before)

    def read(execute: Execute) -> list[tuple[Found, None]]:
        newest = runs.newest(database, execute, condition, None if undecided else limit, wanted, check=check)
        return [(found, None) for found in newest]

    observed = runs.observe(database, lambda: database.read(read))
    return [found.info(seen, check) for seen, found, _ in observed if not statuses or seen in statuses][
        :limit
    ]


def find_pauses(
    database: Database,
    run_id: str | None,
    workflow: str | None,
    tagged: Mapping[str, str] | None,
    limit: int | None,
) -> list[PendingPause]:
    _check_limit(limit)
    wanted, of_runs = checked_tags(tagged), _of_workflow(workflow)
    if run_id is not None:
        if not is_run_id(run_id):
            raise InputError(f"`run_id` is a run's id, not {run_id!r:.80}")
        of_runs = of_runs.also("run_id = ?", run_id)

    def read(execute: Execute) -> list[PendingPause]:
        found = [] if wanted else _of_format_1(execute, of_runs, limit)
        if not database.has_format_2(execute):
            return found
        tables = "loopledger2_pauses p CROSS JOIN loopledger2_runs r"
        if run_id is not None:
            tables = "loopledger2_runs r CROSS JOIN loopledger2_pauses p"
        condition = of_runs.also(
            f"r.id = p.run AND state = 'open' AND (deadline IS NULL OR deadline > (SELECT {database.now}))"
        )
        if wanted:
            tables, condition, _ = tags.narrowed(execute, wanted, tables, "p.run", condition, newest=False)
        statement = (
            f"SELECT run_id, {pauses.ASKED}, deadline, refusal FROM {tables} WHERE {condition.text} "
            f"ORDER BY opened_at, p.run {runs.limited(limit)}"
        )
        for id, asked, sealed, deadline, refusal in execute(statement, condition.values).fetchall():
            pause = pause_of(pauses.question(database, id, asked, sealed))._replace(deadline=deadline)
            found.append(PendingPause._of(id, pause, refusal and decode(refusal)))
        return found

    return database.read(read)[:limit]


def _of_format_1(execute: Execute, condition: Condition, limit: int | None) -> list[PendingPause]:
    statement = (
        f"SELECT run_id, summary FROM loopledger_runs WHERE status = 'Paused' AND {condition.text} "
        f"ORDER BY id {runs.limited(limit)}"
    )
    return [
        PendingPause._of(run_id, pause_of(pause))
        for run_id, summary in execute(statement, condition.values).fetchall()
        for pause in RunSummary.from_json(decode(summary)).pending
    ]


def _of_workflow(workflow: str | None) -> Condition:
    if not isinstance(workflow, str | None):
        raise InputError(f"`workflow` is a workflow's name, not {type(workflow).__name__}")
    return Condition() if workflow is None else Condition("workflow = ?", (indexable(workflow),))


def _check_limit(limit: int | None) -> None:
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int) or limit < 0):
        raise InputError(f"`limit` is a whole number of 0 or more, not {limit!r}")

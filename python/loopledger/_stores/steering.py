"""What any process may do to a run, whoever owns it: answer a pause, or cancel it."""

from __future__ import annotations

from typing import Any

from .._errors import InputError, ResumeError
from .._results import Status
from . import format1, journal, pauses, runs
from .commits import Change, commit
from .database import Database, Execute
from .rows import INTERRUPTED, QUEUED, RUNNING
from .runs import Found

_CANCELLABLE = (QUEUED, RUNNING, INTERRUPTED, Status.Paused)


def answer(database: Database, run_id: str, pause: str, answer: Any) -> None:
    pause = getattr(pause, "id", pause)
    if not isinstance(pause, str):
        raise InputError(
            f"`pause` is the id of the pause that is answered, such as `ask[0]`, not {pause!r:.80}"
        )
    claiming = pauses.Answer(database, run_id, pause, answer)

    def work(execute: Execute) -> None:
        found = _locked(database, execute, run_id)
        if found.format == 1 and runs.is_driven(database, found):
            raise ResumeError(
                f"run `{run_id}` is being driven by release 0.1.0, which takes no answers meanwhile"
            )
        found = _in_format_2(database, execute, found)
        claiming.work(execute, found.id)
        if found.run.status == RUNNING:
            pauses.alert_owner(execute, found.id)
        elif found.run.status in _CANCELLABLE:
            pauses.alert_workers(execute, found.id)

    commit(database, [Change(work, is_result=True)])


def cancel(database: Database, run_id: str) -> None:
    token = pauses.new_token()

    def work(execute: Execute) -> None:
        found = _locked(database, execute, run_id)
        if found.run.owner == token:  # an earlier attempt was committed
            return
        if found.run.status not in _CANCELLABLE:
            raise ResumeError(
                f"run `{run_id}` can't be cancelled: it has already ended as {found.run.status}"
            )
        found = _in_format_2(database, execute, found)
        if found.run.status == RUNNING:
            journal.fence(database, execute, found.id)
        commits = max(journal.length(execute, found.id), found.run.commits)
        run = found.run._replace(status=str(Status.Cancelled), owner=token, commits=commits, is_cancelled=1)
        runs.replace(database, execute, found.id, found.run, run)
        pauses.void(execute, found.id)
        if runs.is_driven(database, found):
            execute("UPDATE loopledger2_runs SET mail_at = 0 WHERE id = ?", (found.id,))

    commit(database, [Change(work, is_result=True)])


def _locked(database: Database, execute: Execute, run_id: str) -> Found:
    if (found := runs.lock(database, execute, run_id)) is None:
        raise database.error(f"has no run `{run_id}`")
    return found


def _in_format_2(database: Database, execute: Execute, found: Found) -> Found:
    return found if found.format == 2 else format1.move_over(database, execute, found, pauses.new_token())

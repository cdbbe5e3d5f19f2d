"""A row for each pause, on which its answer, its deadline and a cancellation race.

A row leaves the state `open` once, under its run's lock and by the database's clock. `due_at` is when the
run must look at it: at its deadline, or at once when it has a verdict, until the run has acted on that.
Then only its state is left: the question and the answer are in the journal.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core import checksum, dump_json
from .._definition import Field
from .._errors import AnswerRefused
from .._results import Pause, PauseChange, SavedPause, Verdict
from .._runs import borrowed_classes, checked_answer
from .database import Database, Execute
from .rows import decode, encode, seal, sum_of

_ROW = "WHERE run = ? AND pause = ?"
# The seal covers the deadline too, which only the database knows when the row is written.
ASKED = "asked, p.seal - coalesce(deadline, 0)"
_SETTLED = "due_at = NULL, answer = NULL, asked = ''"
_FIRST_DUE = "SELECT min(due_at) FROM loopledger2_pauses WHERE run = ? AND due_at IS NOT NULL"
_WHY_CLOSED = {
    "answered": "it has been answered already",
    "expired": "its deadline has passed",
    "void": "the run no longer waits for it",
}


class PendingPause(NamedTuple):
    """One line of `Store.pending()`. `refusal` says why the node's conditions refused the last answer."""

    run_id: str
    id: str
    node: str
    output: dict[str, Any]
    fields: tuple[Field, ...]
    deadline: int | None
    refusal: str | None

    @classmethod
    def _of(cls, run_id: str, pause: Pause, refusal: str | None = None) -> PendingPause:
        return cls(run_id, *pause, refusal)


class Answer:
    """Its `work` claims a pause for it."""

    def __init__(self, database: Database, run_id: str, pause: str, answer: Any) -> None:
        self._database, self._run_id, self._pause, self._answer = database, run_id, pause, answer
        self._token = new_token()

    def work(self, execute: Execute, run: int) -> None:
        database, run_id = self._database, self._run_id
        statement = f"SELECT token, state, {ASKED} FROM loopledger2_pauses p {_ROW}"
        rows = execute(statement, (run, seal(self._pause))).fetchall()
        if not rows:
            raise AnswerRefused(f"run `{run_id}` has not come to a pause `{self._pause}`")
        [(token, state, *asked)] = rows
        if token == self._token:  # an earlier attempt was committed
            return
        if state != "open":
            raise _refusal(database, run_id, self._pause, state, *asked)
        pause = question(database, run_id, *asked)
        classes = borrowed_classes(pause.codecs)
        checked = checked_answer(pause.fields, pause.output, self._answer, classes, pause.schema)
        answer = encode(dump_json(checked))
        _claim(database, execute, run, run_id, self._pause, self._token, answer)


def new_token() -> int:
    return int.from_bytes(os.urandom(7))


def question(database: Database, run_id: str, asked: object, sealed: int) -> SavedPause:
    """From the columns `ASKED`. Its `output` stays as it is kept."""
    if not isinstance(asked, bytes) or _seal_of(asked) != sealed:
        raise database.damaged(run_id, "the pauses")
    return SavedPause.from_json(decode(asked))


def _seal_of(asked: bytes) -> int:
    return checksum(asked) >> 2  # a deadline can be added to it


def _claim(
    database: Database, execute: Execute, run: int, run_id: str, pause: str, token: int, answer: bytes | None
) -> None:
    """With no `answer`, for one that goes into the journal in the same transaction."""
    now, key = database.now, seal(pause)
    kept = _SETTLED if answer is None else f"due_at = {now}, answer = ?, answer_sum = ?"
    if not execute(
        f"UPDATE loopledger2_pauses SET state = 'answered', {kept}, token = ? {_ROW} "
        f"AND (token = ? OR state = 'open' AND (deadline IS NULL OR deadline > {now}))",
        (*(() if answer is None else (answer, sum_of(answer))), token, run, key, token),
    ).rowcount:
        for row in execute(f"SELECT state, {ASKED} FROM loopledger2_pauses p {_ROW}", (run, key)).fetchall():
            raise _refusal(database, run_id, pause, *row)


def _refusal(
    database: Database, run_id: str, pause: str, state: str, asked: object, sealed: int
) -> Exception:
    if state == "open" and question(database, run_id, asked, sealed):
        state = "expired"
    if state not in _WHY_CLOSED:
        return database.damaged(run_id, "the pauses")
    return AnswerRefused(f"the answer to `{pause}` was refused: {_WHY_CLOSED[state]}")


def open_rows(
    database: Database, execute: Execute, run: int, run_id: str, pending: Iterable[SavedPause]
) -> None:
    """For a run that had none, from its summary."""
    for pause in pending:
        apply(database, execute, run, run_id, PauseChange("opened", pause.id, pause.to_json()))


def apply(database: Database, execute: Execute, run: int, run_id: str, change: PauseChange) -> None:
    row = run, seal(change.pause)
    if change.kind in ("opened", "replaced"):
        asked = encode(change.text)
        # A verdict that the run has not acted on holds, unless the question is another.
        is_free = "TRUE" if change.kind == "replaced" else "p.state = 'open' OR p.due_at IS NULL"
        execute(
            "INSERT INTO loopledger2_pauses AS p "
            "(run, pause, asked, seal, state, opened_at, deadline, due_at) "
            f"SELECT ?, ?, ?, ? + coalesce(due, 0), 'open', {database.now}, due, due "
            f"FROM (SELECT {database.now} + CAST(? AS BIGINT) AS due) AS once WHERE TRUE "
            "ON CONFLICT (run, pause) DO "
            "UPDATE SET asked = excluded.asked, seal = excluded.seal, state = 'open', token = NULL, "
            f"answer = NULL, deadline = excluded.deadline, due_at = excluded.due_at WHERE {is_free}",
            (*row, asked, _seal_of(asked), change.ms_left),
        )
    elif change.kind == "claimed":
        _claim(database, execute, run, run_id, change.pause, change.token, None)
    elif change.kind == "refused":
        execute(
            "UPDATE loopledger2_pauses SET state = 'open', due_at = deadline, answer = NULL, refusal = ? "
            f"{_ROW} AND token = ?",
            (encode(change.text), *row, change.token),
        )
    elif change.kind == "dropped":  # it may be reached again, and then has its verdict
        execute(f"UPDATE loopledger2_pauses SET state = 'void', due_at = NULL {_ROW} AND state = 'open'", row)
    else:
        execute(
            f"UPDATE loopledger2_pauses SET {_SETTLED}, "
            f"state = CASE state WHEN 'open' THEN 'void' ELSE state END {_ROW}",
            row,
        )


def void(execute: Execute, run: int) -> None:
    """Answers that were given are kept, for a resume."""
    execute(
        "UPDATE loopledger2_pauses SET state = 'void', due_at = NULL WHERE run = ? AND state = 'open'", (run,)
    )


def unsettled(database: Database, execute: Execute, run: int, run_id: str) -> dict[str, str]:
    """The pauses that wait, or whose verdicts do: their texts, by id."""
    # In two parts, each of which has an index.
    part = f"SELECT {ASKED} FROM loopledger2_pauses p WHERE run = ? AND"
    rows = execute(f"{part} state = 'open' UNION {part} due_at IS NOT NULL", (run, run)).fetchall()
    return {question(database, run_id, asked, sealed).id: decode(asked) for asked, sealed in rows}


def verdicts(database: Database, execute: Execute, run: int, run_id: str) -> list[Verdict]:
    """Those that the run has not acted on. Pauses whose deadlines have passed expire first."""
    execute(
        "UPDATE loopledger2_pauses SET state = 'expired', token = ? "
        f"WHERE run = ? AND due_at <= (SELECT {database.now}) AND due_at = deadline AND state = 'open'",
        (new_token(), run),
    )
    statement = (
        f"SELECT {ASKED}, token, state, answer, answer_sum FROM loopledger2_pauses p "
        "WHERE run = ? AND due_at IS NOT NULL AND state <> 'open' ORDER BY due_at"
    )
    found = []
    for asked, sealed, token, state, answer, answer_sum in execute(statement, (run,)).fetchall():
        if state != "expired" and (answer is None or sum_of(answer) != answer_sum):
            raise database.damaged(run_id, "the answers")
        text = None if state == "expired" else decode(answer)
        found.append(Verdict(question(database, run_id, asked, sealed).id, token, text))
    return found


def alert_owner(execute: Execute, run: int, *, has_all_verdicts: bool = False) -> None:
    """Says when the owner of a running run must next look at its pauses."""
    first = _FIRST_DUE + (" AND state = 'open'" if has_all_verdicts else "")
    execute(f"UPDATE loopledger2_runs SET mail_at = ({first}) WHERE id = ?", (run, run))


def alert_workers(execute: Execute, run: int) -> None:
    """Makes a paused run due no later than the first of its pauses."""
    execute(
        f"UPDATE loopledger2_runs SET wake_at = ({_FIRST_DUE}) "
        f"WHERE id = ? AND (wake_at IS NULL OR wake_at > ({_FIRST_DUE}))",
        (run, run, run),
    )

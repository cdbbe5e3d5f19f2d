"""A row for each pause, on which its answer, its deadline and a cancellation race.

A row leaves the state `open` once, under its run's lock and by the database's clock. `due_at` is when the
run must look at it: at its deadline, or at once when it has a verdict, until the run has acted on that.
Then only its state is left: the question and the answer are in the journal.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from .._core import Classes, checksum, dump_json
from .._definition import Field
from .._errors import AnswerRefused
from .._results import PauseChange, SavedPause, Verdict
from .._runs import checked_answer
from .._values import borrowed
from .database import Database, Sql
from .news import WORK
from .owners import new_token
from .schema import decode, encode, seal, sum_of

# The seal covers the deadline too.
ASKED = "asked, p.seal - coalesce(deadline, 0)"
IS_OPEN = "state = 'open' AND (deadline IS NULL OR deadline > NOW)"

_ROW = "WHERE run = ? AND pause = ?"
_SETTLED = "due_at = NULL, answer = NULL, asked = ''"
_FIRST_DUE = "SELECT min(due_at) FROM loopledger3_pauses WHERE run = ? AND due_at IS NOT NULL"
_WHY_CLOSED = {
    "answered": "it has been answered already",
    "expired": "its deadline has passed",
    "void": "the run no longer waits for it",
}

_GIVEN = "FROM GIVEN(run, pause, text, seal, token, deadline)"
_OPEN = (
    "INSERT INTO loopledger3_pauses AS p (run, pause, asked, seal, state, opened_at, deadline, due_at) "
    "SELECT run, pause, text, seal + deadline, 'open', NOW, nullif(deadline, 0), nullif(deadline, 0) "
    f"{_GIVEN} WHERE TRUE ON CONFLICT (run, pause) DO UPDATE SET asked = excluded.asked, "
    "seal = excluded.seal, state = 'open', token = NULL, answer = NULL, "
    "deadline = excluded.deadline, due_at = excluded.due_at"
)
_UPDATE = f"UPDATE loopledger3_pauses AS p SET {{}} {_GIVEN} WHERE p.run = v.run AND p.pause = v.pause {{}}"
_STATEMENTS = {
    # A verdict that the run has not acted on holds, unless the question is another.
    "opened": f"{_OPEN} WHERE p.state = 'open' OR p.due_at IS NULL",
    "replaced": _OPEN,
    "refused": _UPDATE.format(
        "state = 'open', due_at = p.deadline, answer = NULL, refusal = v.text", "AND p.token = v.token"
    ),
    # It may be reached again, and then has its verdict.
    "dropped": _UPDATE.format("state = 'void', due_at = NULL", "AND state = 'open'"),
    "settled": _UPDATE.format(f"{_SETTLED}, state = CASE state WHEN 'open' THEN 'void' ELSE state END", ""),
}


class PendingPause(NamedTuple):
    """An open question in a store. It has the attributes of a `Pause`, and two more.

    Attributes:
        run_id: The run that asks.
        refusal: Why the run refused the last answer, or None.
    """

    run_id: str
    id: str
    node: str
    output: dict[str, Any]
    fields: tuple[Field, ...]
    deadline: int | None
    refusal: str | None


def apply(sql: Sql, changes: Iterable[tuple[int, str, PauseChange]]) -> None:
    """Stores what runs did with their pauses. Each change comes with its run's id and run id."""
    now = 0
    for kind, alike in groupby(changes, lambda each: each[2].kind):
        rows = {}
        for run, run_id, (_, pause, text, token, ms_left) in alike:
            if kind == "claimed":
                _claim(sql, run, run_id, pause, token, None)
            else:
                deadline = 0 if ms_left is None else (now := now or sql.value("SELECT NOW")) + ms_left
                data = encode(text)
                rows[run, pause] = run, seal(pause), data, _seal_of(data), token, deadline
        if rows:
            sql.change_each(_STATEMENTS[kind], list(rows.values()))


def answer(sql: Sql, run: int, run_id: str, pause: str, given: Any, token: int) -> None:
    """Checks an answer against its pause, and keeps it for the run. The run's row is locked."""
    rows = sql.rows(f"SELECT token, state, {ASKED} FROM loopledger3_pauses p {_ROW}", run, seal(pause))
    if not rows:
        raise AnswerRefused(f"run `{run_id}` has not come to a pause `{pause}`")
    [(last_token, state, *asked)] = rows
    if last_token == token:  # an earlier attempt was committed
        return
    if state != "open":
        raise _refusal(sql.database, run_id, pause, state, *asked)
    saved = question(sql.database, run_id, *asked)
    # No workflow is at hand, so the pause has noted which codecs its own has.
    classes = Classes(borrowed(saved.codecs)) if saved.codecs else None
    checked = checked_answer(saved.fields, saved, given, classes, saved.schema)
    _claim(sql, run, run_id, pause, token, encode(dump_json(checked)))


def question(database: Database, run_id: str, asked: object, sealed: int) -> SavedPause:
    """Reads a pause from the columns `ASKED`."""
    if not isinstance(asked, bytes) or _seal_of(asked) != sealed:
        raise database.damaged(run_id, "the pauses")
    return SavedPause.from_json(decode(asked))


def answer_schemas(database: Database, run_id: str) -> dict[str, Mapping[str, Any] | None]:
    """Returns the JSON Schema that each of a run's open pauses has for its answer, by the pause's id."""
    statement = (
        f"SELECT {ASKED} FROM loopledger3_runs r CROSS JOIN loopledger3_pauses p "
        "WHERE run_id = ? AND r.id = p.run AND state = 'open'"
    )
    asked = (
        question(database, run_id, *row) for row in database.run(lambda sql: sql.rows(statement, run_id))
    )
    return {each.id: each.schema for each in asked}


def void(sql: Sql, runs: Sequence[int]) -> None:
    """Closes the open pauses of runs that have ended. Answers that were given are kept, for a resume."""
    sql.change_each(
        "UPDATE loopledger3_pauses AS p SET state = 'void', due_at = NULL FROM GIVEN(run) "
        "WHERE p.run = v.run AND state = 'open'",
        [(run,) for run in runs],
    )


def unsettled(sql: Sql, run: int, run_id: str) -> dict[str, str]:
    """Returns the texts of the pauses that wait, or whose verdicts do, by id."""
    # In two parts, each of which has an index.
    part = f"SELECT {ASKED} FROM loopledger3_pauses p WHERE run = ? AND"
    rows = sql.rows(f"{part} state = 'open' UNION {part} due_at IS NOT NULL", run, run)
    return {question(sql.database, run_id, asked, sealed).id: decode(asked) for asked, sealed in rows}


def verdicts(sql: Sql, run: int, run_id: str) -> list[Verdict]:
    """Hands the owner the verdicts that it has not acted on. Pauses past their deadlines expire first."""
    sql.change(
        "UPDATE loopledger3_pauses SET state = 'expired', token = ? "
        "WHERE run = ? AND due_at <= NOW AND due_at = deadline AND state = 'open'",
        new_token(),
        run,
    )
    statement = (
        f"SELECT {ASKED}, token, state, answer, answer_sum, due_at FROM loopledger3_pauses p "
        "WHERE run = ? AND due_at IS NOT NULL AND state <> 'open' ORDER BY due_at"
    )
    found = []
    for asked, sealed, token, state, given, answer_sum, given_at in sql.rows(statement, run):
        if state != "expired" and (given is None or sum_of(given) != answer_sum):
            raise sql.database.damaged(run_id, "the answers")
        text = None if state == "expired" else decode(given)
        found.append(Verdict(question(sql.database, run_id, asked, sealed).id, token, text, given_at))
    sql.change(
        f"UPDATE loopledger3_runs SET mail_at = ({_FIRST_DUE} AND state = 'open') WHERE id = ?", run, run
    )
    return found


def alert_owner(sql: Sql, run: int) -> None:
    """Notes when the owner of a running run must next look at its pauses."""
    sql.change(f"UPDATE loopledger3_runs SET mail_at = ({_FIRST_DUE}) WHERE id = ?", run, run)


def alert_workers(sql: Sql, runs: Sequence[int]) -> None:
    """Makes paused runs due no later than the first of their pauses."""
    first, rows = f"({_FIRST_DUE.replace('?', 'r.id')})", [(run,) for run in runs]
    update = "UPDATE loopledger3_runs AS r SET {} FROM GIVEN(id) WHERE r.id = v.id AND {}"
    is_later = f"r.due_at IS NULL AND {first} < coalesce(wake_at, {2**62})"
    if sql.change_each(update.format(f"wake_at = {first}", is_later), rows) and sql.change_each(
        update.format("due_at = NOW, wake_at = NULL", "wake_at <= NOW"), rows
    ):
        sql.news.add(WORK)


def _seal_of(asked: bytes) -> int:
    return checksum(asked) >> 2  # a deadline can be added to it


def _claim(sql: Sql, run: int, run_id: str, pause: str, token: int, given: bytes | None) -> None:
    """Marks a pause as answered. Nothing is `given` if the answer goes into the journal in this commit."""
    kept = _SETTLED if given is None else "due_at = NOW, answer = ?, answer_sum = ?"
    if not sql.change(
        f"UPDATE loopledger3_pauses SET state = 'answered', {kept}, token = ? {_ROW} "
        f"AND (token = ? OR {IS_OPEN})",
        *(() if given is None else (given, sum_of(given))),
        *(token, run, seal(pause), token),
    ):
        for row in sql.rows(f"SELECT state, {ASKED} FROM loopledger3_pauses p {_ROW}", run, seal(pause)):
            raise _refusal(sql.database, run_id, pause, *row)


def _refusal(
    database: Database, run_id: str, pause: str, state: str, asked: object, sealed: int
) -> Exception:
    if state == "open" and question(database, run_id, asked, sealed):
        state = "expired"
    if state not in _WHY_CLOSED:
        return database.damaged(run_id, "the pauses")
    return AnswerRefused(f"the answer to `{pause}` was refused: {_WHY_CLOSED[state]}")

"""A stored chat's rows, and what the store does to them when one of its runs begins, ends or is deleted.

All of this happens in the transaction that changes the run, so a chat never lags behind its turns. The chat's
row is locked after the run's.

Workers know nothing of a chat's order. A run that one of them meets too early is *parked*: it leaves the
queue, and comes back when the run before it lets go of the chat.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from .._chats import (
    FAILED,
    OPEN,
    PAUSED,
    Arrival,
    Chat,
    ChatMoved,
    Message,
    Turn,
    chat_from,
    state_data,
    turn_data,
    turn_from,
)
from .._core import checksum, dump_json, load_json
from .._errors import ResumeError, WorkflowBusy
from .._results import Status, StoredContents
from . import runs
from .database import Damaged, Sql
from .news import WORK
from .reading import StoredRun
from .runs import INTERRUPTED, PARKED, QUEUED, RUNNING, UNDER_WAY, Condition, Found, Lane
from .schema import decode, encode, indexable, seal

CHAT_TAG = "chat"

_PARTS = ("chats", "chat_tags", "messages", "turns", "message_ids")
_OF_CHAT = "chat = ? AND chat <> ''"  # the second part lets both databases use the partial index


class ChatInfo(NamedTuple):
    """A stored chat, as `Store.chats` lists it.

    Attributes:
        id: What to pass to `Agent.session` to open it.
        workflow: Its workflow's name.
        started_at: When it began, in ms since the epoch.
        updated_at: When it last changed, in ms since the epoch.
        tags: Its tags.
    """

    id: str
    workflow: str
    started_at: int
    updated_at: int
    tags: dict[str, str]


@dataclass
class ChatRows:
    """A chat as it was read in one transaction. `save` writes what has changed since."""

    id: str
    workflow: str
    tags: dict[str, str] = field(default_factory=dict)
    chat: Chat = field(default_factory=Chat)
    data: bytes = b""
    turn_data: dict[str, bytes] = field(default_factory=dict)
    known_ids: set[str] = field(default_factory=set)

    def save(self, sql: Sql) -> None:
        chat, id = self.chat, self.id
        state = _packed({"tags": self.tags, "length": len(chat), **state_data(chat)})
        if state != self.data:
            statement = "UPDATE loopledger3_chats SET updated_at = NOW, seal = ?, data = ? WHERE chat = ?"
            sql.change(statement, _seal(id, self.workflow, state), state, id)
        if chat.added:
            data = _packed(chat.added)
            row = id, len(chat), _seal(id, len(chat), data), data
            sql.change("INSERT INTO loopledger3_messages VALUES (?, ?, ?, ?)", *row)
        for run_id, turn in chat.turns.items():
            if (data := _packed(turn_data(turn))) != self.turn_data.get(run_id):
                sql.change(
                    "INSERT INTO loopledger3_turns VALUES (?, ?, ?, ?, ?) ON CONFLICT (chat, run_id) "
                    "DO UPDATE SET is_open = excluded.is_open, seal = excluded.seal, data = excluded.data",
                    *(id, run_id, int(turn.state in (OPEN, PAUSED, FAILED)), _seal(id, run_id, data), data),
                )
        for message_id in chat.message_ids.keys() - self.known_ids:
            statement = "INSERT INTO loopledger3_message_ids VALUES (?, ?, ?)"
            sql.change(statement, id, message_id, chat.message_ids[message_id])

    def add_tags(self, sql: Sql, tags: Mapping[str, str]) -> None:
        for name in tags.keys() - self.tags.keys():
            sql.change("INSERT INTO loopledger3_chat_tags VALUES (?, ?, ?)", self.id, name, tags[name])
        self.tags = {**tags, **self.tags}


def create(sql: Sql, id: str, workflow: str) -> ChatRows | None:
    """Adds the row of an empty chat, which must then be saved. Returns None if there is one already."""
    statement = "INSERT INTO loopledger3_chats VALUES (?, ?, NOW, NOW, 0, ?) ON CONFLICT DO NOTHING"
    return ChatRows(id, workflow) if sql.change(statement, id, workflow, b"") else None


def load(sql: Sql, id: str, *, lock: bool = False, run_id: str = "") -> ChatRows | None:
    """Reads a chat with its open turns, and that of `run_id`. Its messages are read when they are needed."""
    statement = f"SELECT workflow, seal, data FROM loopledger3_chats WHERE chat = ? {'FOR UPDATE' * lock}"
    for workflow, sealed, data in sql.rows(statement, id):
        state = _unpacked(sql, id, workflow, sealed, data)
        rows = ChatRows(id, workflow, dict(state["tags"]), chat_from(state), data)
        rows.chat.stored = state["length"]
        rows.chat.read_stored = partial(_messages, sql, id, state["length"])
        load_turns(sql, rows, Condition("is_open = 1"))
        if run_id and run_id not in rows.chat.turns:
            load_turns(sql, rows, Condition("run_id = ?", [run_id]))
        return rows
    return None


def load_turns(sql: Sql, rows: ChatRows, which: Condition) -> None:
    statement = f"SELECT run_id, seal, data FROM loopledger3_turns WHERE chat = ? AND {which.text}"
    for run_id, sealed, data in sql.rows(statement, rows.id, *which.values):
        rows.chat.turns[run_id] = turn_from(_unpacked(sql, rows.id, run_id, sealed, data))
        rows.turn_data[run_id] = data


def load_message_ids(sql: Sql, rows: ChatRows, which: Condition) -> None:
    statement = f"SELECT message_id, run_id FROM loopledger3_message_ids WHERE chat = ? AND {which.text}"
    rows.chat.message_ids = dict(sql.rows(statement, rows.id, *which.values))
    rows.known_ids = set(rows.chat.message_ids)


def _messages(sql: Sql, id: str, length: int, start: int) -> list[Message]:
    """Reads a chat's messages from `start` on. A row has those of one commit, and the length after it."""
    statement = (
        "SELECT length, seal, data FROM loopledger3_messages WHERE chat = ? AND length > ? ORDER BY length"
    )
    rows = sql.rows(statement, id, start)
    if any(sealed != _seal(id, key, data) for key, sealed, data in rows):
        raise _damaged(sql, id)
    messages: list[Message] = load_json(decode(b"[%b]" % b",".join([data[1:-1] for _, _, data in rows])))
    first = (
        sql.value("SELECT max(length) FROM loopledger3_messages WHERE chat = ? AND length <= ?", id, start)
        or 0
    )
    if first + len(messages) != length:
        raise _damaged(sql, id)
    return messages[start - first :]


def _packed(value: object) -> bytes:
    return encode(dump_json(value))


def _seal(id: str, key: object, data: object) -> int:
    """In a damaged SQLite file, `data` may be of any type."""
    return checksum(encode(f"{id} {key} ") + data) if isinstance(data, bytes) else -1


def _unpacked(sql: Sql, id: str, key: object, sealed: int, data: bytes) -> Any:
    if sealed != _seal(id, key, data):
        raise _damaged(sql, id)
    return load_json(decode(data))


def _damaged(sql: Sql, id: str) -> Exception:
    problem = f"is damaged: parts of the chat `{id}` are missing or changed"
    return sql.database.error(f"{problem}. Restore it from a backup, or delete that chat", Damaged)


def busy(id: str, kind: type[WorkflowBusy] = WorkflowBusy) -> WorkflowBusy:
    return kind(
        f"the chat `{id}` is in the middle of a turn. Wait for that, or queue the message with `start`"
    )


def runs_of(sql: Sql, id: str, *, unended: bool = False, lock: bool = False) -> list[Found]:
    """Returns a chat's runs, oldest first."""
    condition = Condition(_OF_CHAT + f" AND status IN {(*UNDER_WAY, runs.PAUSED)}" * unended, [id])
    return sorted(runs.select(sql, condition, "FOR UPDATE" * lock), key=lambda found: found.id)


def answered_runs(sql: Sql, id: str) -> set[str]:
    """Returns the ids of a chat's paused runs that can go on: they have an answer, or a time has come."""
    is_due = f"status = '{runs.PAUSED}' AND (due_at IS NOT NULL OR wake_at <= NOW OR wake_at = {PARKED})"
    due = sql.rows(f"SELECT run_id FROM loopledger3_runs WHERE {_OF_CHAT} AND {is_due}", id)
    return {run_id for (run_id,) in due}


def is_asleep(found: Found, chat: Chat) -> bool:
    """Tells whether a worker has put a run aside for a `wait`. It then keeps the chat to itself."""
    turn = chat.turns.get(found.row.run_id)
    return found.row.status == runs.PAUSED and bool(found.row.sleeps and turn and turn.state == OPEN)


def lacks_history(turn: Turn, found: Found) -> bool:
    """Tells whether a turn was queued behind other messages, and is still to be given them."""
    return turn.position != 0 and not found.row.history


def contents_in(sql: Sql, found: Found) -> StoredContents:
    """Reads a run within a transaction."""
    stored = StoredRun(sql, found)
    stored.journal = stored.journal_in(sql)
    return StoredContents(stored)


def accept(sql: Sql, row: runs.Row, arrival: Arrival) -> None:
    """Adds a new run to its chat, or raises `ChatMoved`."""
    rows = load(sql, row.chat, lock=True) or create(sql, row.chat, row.workflow)
    if rows is None or rows.chat.revision != arrival.revision:
        raise busy(row.chat, ChatMoved)
    rows.chat.arrive(row.run_id, arrival, is_queued=row.status == QUEUED)
    rows.add_tags(sql, row.tags)
    rows.save(sql)


def claim(sql: Sql, found: Found, *, is_workers: bool, is_taken: bool = False) -> bool:
    """Gives a run its chat, if its turn has come. Else it is parked, or the caller who resumes it is refused.

    `is_taken` says that this transaction has given the chat to another run.
    """
    row = found.row
    rows = load(sql, row.chat, lock=True, run_id=row.run_id)
    if rows is None or (turn := rows.chat.turns.get(row.run_id)) is None:
        return True
    others = [other for other in runs_of(sql, row.chat, unended=True) if other.id != found.id]
    may_run = not (is_taken or any(runs.is_driven(sql.database, other) for other in others))
    if not is_workers and not may_run:
        raise busy(row.chat)
    if not is_workers and lacks_history(turn, found):
        raise ResumeError(f"run `{row.run_id}` is a queued turn of a chat, which only a worker can begin")
    if is_workers and row.status not in (RUNNING, INTERRUPTED):
        may_run = may_run and not _is_behind(found, others, rows.chat, answered_runs(sql, row.chat))
        if not may_run:
            sql.change(
                f"UPDATE loopledger3_runs SET due_at = NULL, wake_at = {PARKED} WHERE id = ?", found.id
            )
            sql.news.add(WORK)  # other runs may be due behind it
    if may_run:
        rows.chat.begin(turn)
        rows.save(sql)
    return may_run


def _is_behind(found: Found, others: Sequence[Found], chat: Chat, answered: set[str]) -> bool:
    """A turn that has begun goes first, then those that were answered, and then the queued ones in order."""
    if is_asleep(found, chat):
        return False
    if any(other.row.status in (RUNNING, INTERRUPTED) or is_asleep(other, chat) for other in others):
        return True
    graph = Lane.parse(found.row.lane).fit.graph
    return found.row.status == QUEUED and any(
        other.id < found.id
        if other.row.status == QUEUED
        # One of another graph may never find a worker.
        else other.row.run_id in answered and Lane.parse(other.row.lane).fit.graph == graph
        for other in others
    )


def settle(sql: Sql, found: Found, *, is_deleted: bool = False) -> None:
    """Takes in what a run has done, now that nobody drives it, and lets the next one go."""
    with suppress(Damaged):  # the runs of a damaged chat can still be ended and deleted
        rows = load(sql, found.row.chat, lock=True, run_id=found.row.run_id)
        turn = rows and rows.chat.turns.get(found.row.run_id)
        if rows and turn and (not is_deleted or turn.state in (OPEN, PAUSED, FAILED)):
            _settle(sql, found, rows, turn, is_deleted)


def _settle(sql: Sql, found: Found, rows: ChatRows, turn: Turn, is_deleted: bool) -> None:
    row = found.row
    has_answer = row.status == runs.PAUSED and turn.is_answered and _has_verdict(sql, found, turn)
    if is_deleted or not (row.status in UNDER_WAY or has_answer):
        status = Status.Cancelled if is_deleted else row.status
        try:
            run = contents_in(sql, found.checked(sql.database))
            run.report  # noqa: B018 (damage shows here, before the chat is changed)
        except (Damaged, ResumeError):
            rows.chat.give_up(turn)
        else:
            rows.chat.settle(turn, run, status, is_deleted or bool(row.is_cancelled))
    if len(rows.chat.turns) > 1:
        _unpark(sql, found)
    rows.save(sql)


def _has_verdict(sql: Sql, found: Found, turn: Turn) -> bool:
    """Tells whether the user's answer is kept for the run, which is still to act on it."""
    statement = "SELECT 1 FROM loopledger3_pauses WHERE run = ? AND pause = ? AND answer IS NOT NULL"
    return bool(sql.rows(statement, found.id, seal(turn.question)))


def _unpark(sql: Sql, found: Found) -> None:
    """Makes the parked runs due that may come after this one: the answered ones, and the first queued."""
    others = f"FROM loopledger3_runs WHERE {_OF_CHAT} AND id <> ? AND status ="
    if sql.change(
        f"UPDATE loopledger3_runs SET due_at = NOW, wake_at = NULL WHERE wake_at = {PARKED} AND id IN "
        f"(SELECT id {others} '{runs.PAUSED}' UNION ALL SELECT min(id) {others} '{QUEUED}')",
        *(found.row.chat, found.id) * 2,
    ):
        sql.news.add(WORK)


def find(
    sql: Sql, tags: Mapping[str, str], workflow: str | None, before: int | None, limit: int | None = None
) -> list[ChatInfo]:
    """Lists the chats that match all that is given, with the one that changed last first."""
    where = Condition()
    for name, value in tags.items():
        where = where.also(
            "chat IN (SELECT chat FROM loopledger3_chat_tags WHERE name = ? AND value = ?)", name, value
        )
    if workflow is not None:
        where = where.also("workflow = ?", indexable(workflow))
    if before is not None:
        where = where.also("updated_at < ?", before)
    statement = (
        f"SELECT chat, workflow, started_at, updated_at FROM loopledger3_chats WHERE {where.text} "
        f"ORDER BY updated_at DESC, chat {runs.limited(limit)}"
    )
    found = {row[0]: ChatInfo._make((*row, {})) for row in sql.rows(statement, *where.values)}
    statement = (
        "SELECT t.chat, name, value FROM GIVEN(id) CROSS JOIN loopledger3_chat_tags t WHERE t.chat = v.id"
    )
    for id, name, value in sql.rows_each(statement, [*zip(found)]):
        found[id].tags[name] = value
    return [*found.values()]


def changed_at(sql: Sql, id: str) -> object:
    return sql.value("SELECT updated_at FROM loopledger3_chats WHERE chat = ?", id)


def drop(sql: Sql, id: str) -> None:
    """Deletes a chat's own rows."""
    for part in _PARTS:
        sql.change(f"DELETE FROM loopledger3_{part} WHERE chat = ?", id)

"""Gives the chats of format 2 their own rows. It runs when that format's runs have come over.

Such a chat was a paused run of the workflow `chat with NAME`. Its input had the messages, and the records of
its node `turn` said which runs it waited for. A turn that had not ended was known by the tag `chat_turn`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from .._chats import FAILED, OPEN, ROUND_MEMO, Arrival, Chat, Turn, turn_of_format_2, user_message
from .._core import Kept, keep
from .._errors import LoopledgerError, PathError
from .._results import Checkpoint, RunContents
from . import chats, runs, steering
from .chats import CHAT_TAG
from .database import Sql
from .runs import PAUSED, UNDER_WAY, Condition, Found
from .schema import seal

_PREFIX = "chat with "
_TURN_TAG = "chat_turn"
_WAITING = ("run_id", "seen", "asked", "message", "spare", "recoveries", "undecided", "deadline")
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError, LoopledgerError)


def migrate_chats(sql: Sql) -> None:
    condition = Condition("workflow >= ? AND workflow < ?", [_PREFIX, f"{_PREFIX[:-1]}!"])
    for old in runs.select(sql, condition):
        id = old.row.run_id
        if sql.value("SELECT value FROM loopledger3_tags WHERE run = ? AND name = ?", old.id, CHAT_TAG) != id:
            continue
        rows = chats.create(sql, id, old.row.workflow.removeprefix(_PREFIX))
        assert rows
        rows.add_tags(sql, dict(sql.rows("SELECT name, value FROM loopledger3_tags WHERE run = ?", old.id)))
        try:
            rows.chat, turns, spares = _read(sql, old.checked(sql.database))
        except _UNREADABLE:
            continue  # its row has no seal, so it reads as damaged; its run stays as it is
        rows.save(sql)
        statement = "UPDATE loopledger3_chats SET started_at = ?, updated_at = ? WHERE chat = ?"
        sql.change(statement, old.started_at, old.updated_at, id)
        for found in turns:
            # `runs.replace` would renew the lease of an owner that is gone.
            statement = "UPDATE loopledger3_runs SET chat = ?, keeps_events = 1, seal = ? WHERE id = ?"
            sql.change(statement, id, seal(*found.row._replace(chat=id, keeps_events=1)), found.id)
        steering.remove(sql, [old, *spares])


def _read(sql: Sql, old: Found) -> tuple[Chat, list[Found], list[Found]]:
    """Returns the chat, the runs of its turns, and the copies of those that it needs no more."""
    report = chats.contents_in(sql, old).report
    chat, records = Chat([*report.input().plain().get("messages", ())]), report.read("turn[*]")
    rows: list[Any] = next((each["waiting"] for each in reversed(records) if each), [])
    waiting = [dict(zip(_WAITING, row, strict=True)) for row in rows]

    tables, tagged = runs.with_tags(
        sql, {CHAT_TAG: old.row.run_id}, runs.RUNS, Condition(), prefers_tags=True
    )
    whole = (each for each in runs.select(sql, tagged, tables=tables) if _is_whole(sql, each))
    found = {each.row.run_id: each for each in whole if _TURN_TAG in each.row.tags}
    for run_id, each in found.items():
        # An older run is of an earlier chat with this id.
        if each.row.tags[_TURN_TAG] == str(len(records)) and each.started_at >= old.started_at:
            message = chats.contents_in(sql, each).report.read("input.message")
            waiting.append(
                dict.fromkeys(_WAITING) | {"run_id": run_id, "seen": 0, "message": message, "undecided": []}
            )

    spares = {each["run_id"]: found.pop(each["spare"]) for each in waiting if each["spare"] in found}
    for entry in waiting:
        if run := found.get(entry["run_id"]):
            turn = _add_turn(chat, entry, run, chats.contents_in(sql, run))
            if turn.state == FAILED and turn.is_answered and not turn.told and turn.run_id in spares:
                turn.asking = Checkpoint(chats.contents_in(sql, spares[turn.run_id]).to_json())
    is_turn = (
        each
        for each in found.values()
        if each.row.run_id in chat.turns or each.row.status not in steering.CANCELLABLE
    )
    return chat, [*is_turn], [*spares.values()]


def _is_whole(sql: Sql, found: Found) -> bool:
    try:
        return chats.contents_in(sql, found.checked(sql.database)).report is not None
    except _UNREADABLE:
        return False


def _add_turn(chat: Chat, waiting: Mapping[str, Any], found: Found, run: RunContents) -> Turn:
    """Adds a run that the chat waited for, with all that it has done since the chat last looked."""
    row, turn = found.row, turn_of_format_2(waiting)
    chat.turns[turn.run_id], turn.recoveries = turn, waiting["recoveries"] or 0
    if waiting["message"] is not None:
        turn = chat.arrive(turn.run_id, Arrival(0, user_message(waiting["message"])), is_queued=False)
    elif row.status == PAUSED and run.summary.records == waiting["seen"]:
        return turn
    goes_on = row.status in steering.CANCELLABLE
    memos = [*_round_memos(run, chat if waiting["seen"] else Chat(), only_whole=goes_on)]
    if row.status in UNDER_WAY:
        chat.tell_calls(turn, run, memos)
        turn.state = OPEN
    else:
        chat.settle(turn, run, row.status, bool(row.is_cancelled), memos)
    return turn


def _round_memos(run: RunContents, chat: Chat, only_whole: bool) -> Iterator[tuple[str, str, Kept]]:
    """Makes the memos that a `generate` node now leaves, from the replies and requests that it left then."""
    report, known = run.report, [message.get("tool_calls") for message in chat.added]
    replies: dict[str, list[Any]] = {}
    for execution, _, memo in report.memos("reply "):
        replies.setdefault(execution, []).append(memo.plain())
    for execution, own in replies.items():
        if not own[0]["earlier"] and own[0]["messages"] != report.input().plain()["messages"][-1:]:
            continue  # this node was not given the chat
        rounds = {n: each for n, each in enumerate(own, 1) if each["tool_calls"] and each["stop"] == "end"}
        count = sum(len(reply["tool_calls"]) for reply in rounds.values())
        children = [key for key in report.frame_keys(f"{execution}/") if key.rpartition("/")[0] == execution]
        numbers = iter(range(count))
        for number, reply in rounds.items():
            message = _message_of(reply)
            calls = message["tool_calls"]
            frames, results = [*islice(numbers, len(calls))], _results_of(calls, run, execution)
            if calls in known or (only_whole and not results):
                continue
            # Without results, the frames have them if each call had one. Else the calls count as cut off.
            places = frames if len(children) == count else ["a memo that is not there"] * len(calls)
            yield execution, f"{ROUND_MEMO} {number}", keep({"message": message, "calls": results or places})


def _message_of(reply: Mapping[str, Any]) -> dict[str, Any]:
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {name: call[name] for name in ("name", "arguments")},
        }
        for call in reply["tool_calls"]
    ]
    message = {"role": "assistant", "content": reply["text"] or None, "tool_calls": calls}
    return message | {"_native": reply["native"]} if reply["native"] else message


def _results_of(calls: list[Any], run: RunContents, execution: str) -> list[Any]:
    """Finds the results of a round in what its node sent next, or in the node's outputs."""
    report, (frame, _, own) = run.report, execution.rpartition("/")
    spendings = (each for each in report.spendings(True) if each["execution"] == execution)
    places = [each["sent"].plain()["messages"] for each in spendings if each["sent"] is not None]
    ledger = report.frame(frame) if frame else report
    with suppress(PathError):  # it may have no record
        places.append(ledger.read(f"{own}._messages") if ledger else [])
    for messages in places:
        for at, message in enumerate(messages or ()):
            if message.get("tool_calls") == calls:
                results = [*takewhile(lambda each: each["role"] == "tool", messages[at + 1 :])]
                return results if len(results) == len(calls) else []
    return []

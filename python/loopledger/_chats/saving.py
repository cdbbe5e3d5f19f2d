"""A chat as JSON: the text of `Session.to_json`, and the parts that a store keeps."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from .._core import Kept, dump_json
from .._errors import ResumeError
from .._results import Checkpoint, contents_of
from .._values import readable_json
from .chat import PAUSED, Chat, Turn, is_for_user
from .messages import WAITING

_FORMAT = 3
_STATE = ("summary", "summarized", "last_run", "last_digest", "revision")
_CHECKPOINTS = ("asking", "checkpoint")
_NEW_TURN = Turn("")


def state_data(chat: Chat) -> dict[str, Any]:
    """Returns all of a chat but its messages, turns and message ids."""
    previous = None if chat.previous is None else dump_json(chat.previous)
    return {name: getattr(chat, name) for name in _STATE} | {"previous": previous}


def chat_from(state: Mapping[str, Any]) -> Chat:
    previous = None if state["previous"] is None else Kept.from_json(state["previous"])
    return Chat(**{name: state[name] for name in _STATE}, previous=previous)


def turn_data(turn: Turn) -> dict[str, Any]:
    """Returns those of a turn's fields that differ from a new turn's."""
    names = (each.name for each in fields(Turn))
    data = {name: getattr(turn, name) for name in names if getattr(turn, name) != getattr(_NEW_TURN, name)}
    return data | {name: data[name].to_json() for name in _CHECKPOINTS if name in data}


def turn_from(data: Mapping[str, Any], read: Callable[[str], Checkpoint] = Checkpoint) -> Turn:
    """By default its checkpoints are not checked, and are parsed only when they are used."""
    checkpoints: Any = {name: read(data[name]) for name in _CHECKPOINTS if name in data}
    return Turn(**{**data, **checkpoints})


def to_json(chat: Chat) -> str:
    turns = [*map(turn_data, chat.turns.values())]
    parts = {"messages": chat.messages(), "turns": turns, "message_ids": chat.message_ids}
    return readable_json({"format": _FORMAT, **parts, **state_data(chat)})


def from_json(saved: str | bytes) -> Chat:
    """Reads a chat that this release or an earlier one saved."""
    try:
        data = json.loads(saved)
        if data["format"] == _FORMAT:
            chat, turns = chat_from(data), [turn_from(each, Checkpoint.from_json) for each in data["turns"]]
            chat.message_ids = dict(data["message_ids"])
        elif data["format"] == 2:
            chat, turns = Chat(), [turn_of_format_2(each) for each in data["waiting"]]
        elif data["format"] == 1:
            chat, turns = Chat(), [_turn_of_format_1(data["checkpoint"])] if data["checkpoint"] else []
        else:
            raise ResumeError(
                f"the session has format {data['format']}, and this loopledger reads up to {_FORMAT}"
            )
        chat.added = [{"role": each["role"], "content": each["content"], **each} for each in data["messages"]]
        chat.turns = {turn.run_id: turn for turn in turns}
        return chat
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ResumeError(f"this is not a whole session from `to_json()`: {error!r}") from None


def turn_of_format_2(waiting: Mapping[str, Any]) -> Turn:
    """Reads one of format 2's `waiting` runs, whose `undecided` were tool rounds or else one note."""
    undecided, text = waiting["undecided"], waiting.get("checkpoint")
    return Turn(
        waiting["run_id"],
        PAUSED,
        question=waiting["asked"],
        is_for_others=bool(undecided),
        waiting=list(undecided) if any(WAITING in each for each in undecided) else [],
        deadline=waiting["deadline"],
        checkpoint=Checkpoint.from_json(text) if text else None,
    )


def _turn_of_format_1(text: str) -> Turn:
    run = contents_of(checkpoint := Checkpoint.from_json(text))
    questions = (pause.id for pause in run.summary.pending if is_for_user(pause.fields))
    return Turn(str(run.run_id), PAUSED, question=next(questions, None), checkpoint=checkpoint)

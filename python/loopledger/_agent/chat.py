"""What a chat consists of, and how a run's result adds to it. A `Chat` never changes."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import InputError, ResumeError
from .._results import Checkpoint, Result, contents_of
from .._values import readable_json
from .._workflow import Workflow
from .exchanges import UNSEEN, Message, is_said, native_of, tools_in, undecided_in

_FORMAT = 2


class Waiting(NamedTuple):
    """A run of the chat that has paused or, in a stored chat, whose turn has not come to its end."""

    run_id: str
    seen: int = 0  # how many of its records the chat has taken in
    asked: str | None = None  # the pause that the next message answers
    message: str | None = None  # of the turn that has not ended; the chat does not have it yet
    spare: str | None = None  # the id of a copy from before that message, in which `asked` is still open
    recoveries: int = 0  # how often other messages have had it go on after a crash
    undecided: Sequence[Message] = []  # what the model is told while it waits for somebody else
    deadline: int | None = None  # when nobody can decide any more
    checkpoint: Checkpoint | None = None  # a stored chat's is read when it is needed


class Chat(NamedTuple):
    messages: Sequence[Message] = ()  # as the model gets them
    waiting: Sequence[Waiting] = ()

    def said(self) -> list[dict[str, str]]:
        """As the user has seen it."""
        return [{"role": each["role"], "content": each["content"]} for each in self.messages if is_said(each)]

    @property
    def reply(self) -> str | None:
        last = next(filter(is_said, reversed(self.messages)), None)
        return last["content"] if last and last["role"] == "assistant" else None

    def undecided(self) -> list[Message]:
        """What waits for somebody else. The model gets it too, so that it does not ask for it again."""
        open = (run for run in self.waiting if run.deadline is None or run.deadline > time.time() * 1000)
        return [message for run in open for message in run.undecided]

    def with_run(self, old: Waiting, new: Waiting | None) -> Chat:
        kept = (new if each.run_id == old.run_id else each for each in self.waiting)
        return self._replace(waiting=[each for each in kept if each])

    def with_result(
        self, workflow: Workflow, message: str | None, result: Result, before: Waiting | None
    ) -> Chat:
        """`before` is the same run when the chat last saw it."""
        waiting, output = (
            [each for each in self.waiting if not before or each.run_id != before.run_id],
            result.output,
        )
        if paused := result.checkpoint:
            questions = {each.id: each.output for each in result.pending if is_users(each.fields)}
            is_old = before is not None and before.asked in questions
            asked = before.asked if before and is_old else next(iter(questions), None)
            run = Waiting(str(result.run_id), contents_of(result).summary.records, asked, checkpoint=paused)
            if others := [each for each in result.pending if each.id not in questions]:
                undecided = undecided_in(workflow, result, [each.id for each in others])
                deadlines = [each.deadline for each in others if each.deadline is not None]
                deadline = max(deadlines) if len(deadlines) == len(others) else None
                run = run._replace(undecided=undecided, deadline=deadline)
            waiting.append(run)
            output = {} if asked is None or is_old else questions[asked]
        since = before.seen if before else 0
        new: list[Message] = [] if message is None else [{"role": "user", "content": message}]
        new += tools_in(workflow, result, since, self.messages)
        if (reply := _reply(output)) is not None:
            native = native_of(reply, workflow, result, since)
            new.append({"role": "assistant", "content": reply} | ({"_native": native} if native else {}))
        return Chat([*self.messages, *new], waiting)

    def without(self, workflow: Workflow, run: Waiting, result: Result | None) -> Chat:
        """Gives a run up. The model must still know of its tool calls, or it would make them again."""
        if run.spare:
            return self.with_run(
                run, Waiting(run.spare, run.seen, run.asked, undecided=run.undecided, deadline=run.deadline)
            )
        chat = self.with_run(run, None)
        if not (tools := result and tools_in(workflow, result, run.seen, self.messages)):
            return chat
        asked = [] if run.message is None else [{"role": "user", "content": run.message, UNSEEN: True}]
        return chat._replace(messages=[*chat.messages, *asked, *tools])

    def to_json(self) -> str:
        waiting = [
            each._asdict() | {"checkpoint": each.checkpoint and each.checkpoint.to_json()}
            for each in self.waiting
        ]
        return readable_json({"format": _FORMAT, "messages": list(self.messages), "waiting": waiting})

    @classmethod
    def from_json(cls, saved: str | bytes) -> Chat:
        try:
            data = json.loads(saved)
            if data["format"] not in (1, _FORMAT):
                raise ResumeError(
                    f"the session has format {data['format']}, and this loopledger reads up to {_FORMAT}"
                )
            messages = [
                {"role": each["role"], "content": each["content"], **each} for each in data["messages"]
            ]
            if data["format"] == 1:
                return cls(messages, [_of_format_1(data["checkpoint"])] if data["checkpoint"] else [])
            waiting = [Waiting(**each) for each in data["waiting"]]
            return cls(messages, [each._replace(checkpoint=_checkpoint(each.checkpoint)) for each in waiting])
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ResumeError(f"this is not a whole session from `to_json()`: {error!r}") from None


def is_users(fields: Iterable[Sequence[Any]]) -> bool:
    """Whether a message can answer a pause with these fields. One that has none takes any answer."""
    is_needed = {name: required and default is None for name, _, required, default in fields}
    return not is_needed or (is_needed.pop("message", None) is not None and not any(is_needed.values()))


def _reply(output: Mapping[str, Any]) -> str | None:
    if "reply" not in output and len(output) > 1:
        raise InputError(
            f"an agent's reply is its output `reply`, or its only output, but it has {list(output)}"
        )
    reply = output.get("reply", next(iter(output.values()), None))
    return reply if reply is None or isinstance(reply, str) else readable_json(reply)


def _checkpoint(text: Any) -> Checkpoint:
    return Checkpoint.from_json(text)


def _of_format_1(text: str) -> Waiting:
    paused = _checkpoint(text)
    asked = (pause.id for pause in contents_of(paused).summary.pending if is_users(pause.fields))
    return Waiting(
        str(paused.run_id), contents_of(paused).saved.counter, next(asked, None), checkpoint=paused
    )

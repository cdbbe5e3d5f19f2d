"""Tells a person how a run ended, and what they can do next."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._definition import Field
from .._results import contents_of
from .._values import readable_json
from .output import Exit
from .storage import command

if TYPE_CHECKING:
    from .._results import Pause, Result
    from .._stores import PendingPause

_PLACEHOLDERS = {"boolean": "true", "string": "TEXT", "number": "NUMBER", "integer": "NUMBER"}
_RESUMABLE = ("Error", "Timeout", "Cancelled")
_SHOWN_PAUSES = 10


def exit_status(result: Result) -> Exit:
    if result.run_id is None:  # the input was refused, and no run began
        return Exit.BAD_INPUT
    return {"Success": Exit.SUCCESS, "Paused": Exit.PAUSED}.get(result.status, Exit.FAILED)


def next_steps(result: Result, where: str | None, *, is_stored: bool = True) -> Iterator[str]:
    """The lines that show a paused run's questions, or how to go on with one that stopped."""
    resume = command("resume", str(result.run_id), where)
    if is_stored and (header := contents_of(result).header).user_types and header.launch is None:
        resume += " -x STEPS.py"  # it was started from Python
    if result.status == "Paused":
        for pause in result.pending[:_SHOWN_PAUSES]:
            yield from _question(pause)
            if is_stored:
                yield f"To answer: {resume}{_answer_options(pause)}"
        if len(result.pending) > _SHOWN_PAUSES:
            yield f"{len(result.pending) - _SHOWN_PAUSES:,} more are waiting; --json lists them all."
        if not is_stored:
            yield "The run was not stored, so it can't be resumed: run it without --no-store."
    elif is_stored and result.status in _RESUMABLE:
        yield f"To go on from where it stopped: {resume}"


def question_and_command(pause: PendingPause, where: str | None) -> Iterator[str]:
    yield f"Run {pause.run_id}"
    yield from _question(pause)
    if pause.refusal:
        yield f"The last answer was refused: {pause.refusal}"
    yield f"To answer: {command('resume', pause.run_id, where)}{_answer_options(pause)}"


def _question(pause: Pause | PendingPause) -> Iterator[str]:
    yield f"Paused at {pause.id}"
    for name, value in pause.output.items():
        yield f"  {name}: " + _readable(value).replace("\n", "\n    ")
    if pause.deadline is not None:
        deadline = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(pause.deadline / 1000))
        yield f"It can be answered until {deadline}."
    if pause.fields:
        yield "The answer's fields: " + ", ".join(map(_describe, pause.fields))
    else:
        yield "The answer may be empty; -a KEY=VALUE adds a field to it."


def _readable(value: Any) -> str:
    return value if isinstance(value, str) else readable_json(value)


def _describe(field: Field) -> str:
    return f"{field.name} ({field.type or 'any value'}{'' if field.required else ', optional'})"


def _answer_options(pause: Pause | PendingPause) -> str:
    wanted = [field for field in pause.fields if field.required] or pause.fields
    answers = "".join(
        " -a " + shlex.quote(f"{field.name}={_PLACEHOLDERS.get(field.type or 'string', 'JSON')}")
        for field in wanted
    )
    # With its id, a command that is given twice can't answer the next round's question.
    return f" --pause {shlex.quote(pause.id)}{answers}"

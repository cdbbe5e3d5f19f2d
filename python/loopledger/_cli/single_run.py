"""Takes one run to its end, and tells a person how it ended and what they can do next."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TextIO

from .._definition import Field
from .._errors import StoreError
from .._results import Pause, Result, RunFailed, RunHeader, contents_of, is_flow, output_of
from .._stores import PendingPause
from .._values import readable_json
from .._views.wording import date
from .._workflow import Workflow
from .options import command
from .output import (
    Exit,
    fail,
    interruptible,
    say,
    stderr_is_terminal,
    user_traceback,
    write_json,
    write_result,
)
from .progress import EVENT_KINDS, RunDisplay

_PLACEHOLDERS = {"boolean": "true", "string": "TEXT", "number": "NUMBER", "integer": "NUMBER"}
_RESUMABLE = ("Error", "Timeout", "Cancelled", "Interrupted")
_SHOWN_PAUSES = 10


class RunCommand:
    """Runs or resumes one run, with its progress on a terminal, and prints the outcome."""

    remarks: Callable[[Result], list[str]] | None = None  # to say of the result

    def __init__(self, out: TextIO, as_json: bool, where: str | None, **run_options: Any) -> None:
        self._out = out
        self._as_json = as_json
        self._where = where
        self._run_options = run_options
        self._is_stored = run_options["store"] is not None

    def run(self, workflow: Workflow, input: object) -> Exit:
        run_id = os.urandom(8).hex()  # chosen here, so that it can be named after Ctrl-C
        return self._drive(run_id, workflow.run, workflow.stream, input, run_id=run_id)

    def resume(self, workflow: Workflow, run_id: str, answer: dict[str, Any] | None, **options: Any) -> Exit:
        return self._drive(run_id, workflow.resume, workflow.stream_resume, run_id, answer, **options)

    def _drive(
        self,
        run_id: str,
        plain: Callable[..., Result],
        streamed: Callable[..., Any],
        /,
        *args: Any,
        **options: Any,
    ) -> Exit:
        options |= self._run_options
        advice = f"To go on: {command('resume', run_id, self._where)}" if self._is_stored else ""
        drive = partial(_watch, streamed) if stderr_is_terminal() else plain
        try:
            with interruptible(advice):
                result = drive(*args, **options)
        except RunFailed as failure:
            result = failure.result
            if failure.__cause__ and (traceback := user_traceback(failure.__cause__)):
                say(traceback)
        except StoreError as error:
            fail(str(error), Exit.FAILED)
        return self.report(result)

    def report(self, result: Result) -> Exit:
        if self._as_json:
            write_result(self._out, result)
        else:
            write_json(self._out, output_of(result))
        for line in self.remarks(result) if self.remarks else ():
            say(line)
        if result.error:
            say(f"{result.status}: {result.error}", "red")
        for line in next_steps(result, self._where, is_stored=self._is_stored):
            say(line)
        return exit_status(result)


def _watch(streamed: Callable[..., Any], *args: Any, **options: Any) -> Result:
    with streamed(*args, kinds=EVENT_KINDS, **options) as events, RunDisplay(events.progress) as display:
        for event in events:
            display.show(event)
    result: Result = events.result
    return result


def exit_status(result: Result) -> Exit:
    if result.run_id is None:  # the input was refused, and no run began
        return Exit.BAD_INPUT
    return {"Success": Exit.SUCCESS, "Paused": Exit.PAUSED}.get(result.status, Exit.FAILED)


def option_for_code(header: RunHeader) -> str:
    """Returns the option that `resume` needs if the run was started from Python, and has code of its own."""
    if header.launch is not None or not header.user_types:
        return ""
    return " --file MODULE:NAME" if any(is_flow(name, name) for name in header.user_types) else " -x STEPS.py"


def next_steps(result: Result, where: str | None, *, is_stored: bool = True) -> Iterator[str]:
    """Yields the lines that show a paused run's questions, or how to go on with one that stopped."""
    resume = command("resume", str(result.run_id), where)
    if is_stored:
        resume += option_for_code(contents_of(result).header)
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
        yield f"It can be answered until {date(pause.deadline)}."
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

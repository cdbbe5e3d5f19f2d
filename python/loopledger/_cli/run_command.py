"""Takes one run to its end, with live progress on a terminal, and reports it."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TextIO

from .._errors import StoreError
from .._results import Result, RunFailed, output_of
from .._workflow import Workflow
from .interrupts import interruptible
from .outcome import exit_status, next_steps
from .output import Exit, fail, say, stderr_is_terminal, user_traceback, write_json, write_result
from .storage import command


class RunCommand:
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
    from .live import EVENT_KINDS, RunDisplay

    with streamed(*args, kinds=EVENT_KINDS, **options) as events, RunDisplay(events.progress) as display:
        for event in events:
            display.show(event)
    result: Result = events.result
    return result

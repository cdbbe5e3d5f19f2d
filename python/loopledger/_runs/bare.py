"""A run that nothing surrounds: it has no limits, no lease and no store."""

from __future__ import annotations

from contextvars import Context, copy_context
from functools import cache
from typing import TYPE_CHECKING

from .._compile import Compiled
from .._core import Run
from .._driving import asyncio_part, blocking_context
from .._results import LiveContents, Result, Status

if TYPE_CHECKING:
    from .job import Job

_SUCCESS = Status.Success


def run_bare(compiled: Compiled, input: object, check: bool) -> Result:
    """It gets a job only if it does not simply succeed on this thread."""
    context = blocking_context()
    given = compiled.checked_input(input) if compiled.checks_input else input
    run = Run(compiled.program, given, context, compiled.max_threads, compiled.key_scope)
    try:
        if run.succeed_here(context):
            return Result(_SUCCESS, LiveContents(run, compiled))
        if not run.is_done:
            run.driver.wait()
    except BaseException as error:
        _job(compiled, run, context).interrupt(error)
    return _job(compiled, run, context).finish(check)


async def arun_bare(compiled: Compiled, input: object, check: bool) -> Result:
    """Likewise, if it does not simply succeed in this task."""
    context, loop = copy_context(), asyncio_part().running_loop()
    given = compiled.checked_input(input) if compiled.checks_input else input
    run = Run(compiled.program, given, context, compiled.max_threads, compiled.key_scope)
    try:
        if run.succeed_in_task(context, loop):
            return Result(_SUCCESS, LiveContents(run, compiled))
    except BaseException as error:
        run.abort(error, True)
    return await _job(compiled, run, context).adrive(check, is_under_way=True)


def _job(compiled: Compiled, run: Run, context: Context) -> Job:
    try:
        return _job_class()(compiled, run, context)
    except BaseException as error:  # such as Ctrl-C in the import. Nothing else would stop the run's workers
        run.abort(error, True)
        raise


@cache
def _job_class() -> type[Job]:
    from .job import Job

    return Job

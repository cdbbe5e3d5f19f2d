"""A run that nothing surrounds: it has no limits, no lease and no store."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._compile import Compiled
from .._core import Run
from .._driving.nesting import blocking_context
from .._results.result import LiveResult, Result
from .._results.status import Status

if TYPE_CHECKING:
    from contextvars import Context

    from .job import Job

_SUCCESS = Status.Success


def run_bare(compiled: Compiled, input: object, check: bool) -> Result:
    """It gets a job only if it does not simply succeed on this thread."""
    context = blocking_context()
    run = Run(compiled.program, input, context, compiled.max_threads, compiled.key_scope)
    try:
        if run.succeed_here(context):
            return LiveResult(_SUCCESS, run, compiled, None)
        if not run.is_done:
            run.driver.wait()
    except BaseException as error:
        _job(compiled, run, context).interrupt(error)
    return _job(compiled, run, context).finish(check)


def _job(compiled: Compiled, run: Run, context: Context) -> Job:
    from .job import Job

    return Job(compiled, run, context)

"""Reads a run back from a checkpoint, or from the file that `result.save` wrote."""

from __future__ import annotations

import os

from .._errors import InputError, ResumeError
from .checkpoint import Checkpoint
from .result import Result, SavedResult
from .status import Status


def result_at(checkpoint: Checkpoint, status: Status = Status.Cancelled) -> Result:
    return SavedResult(status, lambda: checkpoint._contents)


def recorded(run: object, parameter: str) -> Result:
    """A result, from itself, a checkpoint, or the path of a saved one."""
    if isinstance(run, Result):
        return run
    if isinstance(run, str | os.PathLike):
        try:
            with open(run, encoding="utf-8") as file:
                text = file.read()
            run = Checkpoint.from_json(text)
        except (OSError, ValueError, ResumeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"`{run!s:.200}` is no file from `result.save`: {cause}") from None
    if not isinstance(run, Checkpoint) or "graphs" not in run._about:
        raise InputError(f"`{parameter}` must be a Result, or the path of a file from `result.save`")
    waits = Status.Paused if run._about["summary"]["pending"] else Status.Cancelled
    return result_at(run, Status(run._about.get("status", waits)))

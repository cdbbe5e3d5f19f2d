"""One run of a workflow: a request becomes a job, and driving the job gives a result."""

from typing import TYPE_CHECKING

from .._once import imported_on_use
from .job import Hook, Job, arun_bare, run_bare

# A run with no options needs none of these.
if TYPE_CHECKING:
    from .assembly import amake_job, assemble, fit_of, made_on_thread, make_job, queued_run
    from .requests import (
        RESUME_OPTIONS,
        RUN_OPTIONS,
        Origin,
        Replay,
        Resume,
        ResumeOptions,
        RunOptions,
        RunRequest,
        StartOptions,
        Where,
        check_options,
        check_tags_are_kept,
        checked_tags,
        names_in,
        resume_request,
        run_request,
        start_request,
        store_at,
    )
    from .resuming import checked_answer, obstacles_of
    from .reusing import Reusing
    from .rules import SERVER, SERVER_TOOL, Permits, node_ids
    from .streams import AsyncStream, Stream
    from .upgrading import Position, obstacles_to
else:
    __getattr__ = imported_on_use(
        globals(),
        assembly="amake_job assemble fit_of made_on_thread make_job queued_run",
        requests="RESUME_OPTIONS RUN_OPTIONS Origin Replay Resume ResumeOptions RunOptions RunRequest "
        "StartOptions Where check_options check_tags_are_kept checked_tags names_in resume_request "
        "run_request start_request store_at",
        resuming="checked_answer obstacles_of",
        reusing="Reusing",
        rules="SERVER SERVER_TOOL Permits node_ids",
        streams="AsyncStream Stream",
        upgrading="Position obstacles_to",
    )

__all__ = [
    "RESUME_OPTIONS",
    "RUN_OPTIONS",
    "SERVER",
    "SERVER_TOOL",
    "AsyncStream",
    "Hook",
    "Job",
    "Origin",
    "Permits",
    "Position",
    "Replay",
    "Resume",
    "ResumeOptions",
    "Reusing",
    "RunOptions",
    "RunRequest",
    "StartOptions",
    "Stream",
    "Where",
    "amake_job",
    "arun_bare",
    "assemble",
    "check_options",
    "check_tags_are_kept",
    "checked_answer",
    "checked_tags",
    "fit_of",
    "made_on_thread",
    "make_job",
    "names_in",
    "node_ids",
    "obstacles_of",
    "obstacles_to",
    "queued_run",
    "resume_request",
    "run_bare",
    "run_request",
    "start_request",
    "store_at",
]

"""One run of a workflow: a request becomes a job, and driving the job gives a result."""

from .assembly import amake_job, made_on_thread, make_job, queue_of, queued_run, terms_of
from .job import Hook, Job, arun_bare, run_bare
from .requests import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    Origin,
    Replay,
    Resume,
    ResumeOptions,
    RunOptions,
    RunRequest,
    Where,
    check_options,
    check_tags_are_kept,
    checked_tags,
    resume_request,
    run_request,
    store_at,
)
from .resuming import checked_answer, obstacles_of
from .stored_pauses import borrowed_classes
from .storing_late import store_paused
from .streams import AsyncStream, Stream
from .upgrading import Position, obstacles_to

__all__ = [
    "RESUME_OPTIONS",
    "RUN_OPTIONS",
    "AsyncStream",
    "Hook",
    "Job",
    "Origin",
    "Position",
    "Replay",
    "Resume",
    "ResumeOptions",
    "RunOptions",
    "RunRequest",
    "Stream",
    "Where",
    "amake_job",
    "arun_bare",
    "borrowed_classes",
    "check_options",
    "check_tags_are_kept",
    "checked_answer",
    "checked_tags",
    "made_on_thread",
    "make_job",
    "obstacles_of",
    "obstacles_to",
    "queue_of",
    "queued_run",
    "resume_request",
    "run_bare",
    "run_request",
    "store_at",
    "store_paused",
    "terms_of",
]

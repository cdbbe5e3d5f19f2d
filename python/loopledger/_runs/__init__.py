"""One run of a workflow, from its input or checkpoint to its result."""

from .elsewhere import made_elsewhere
from .job import Job
from .options import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    ResumeOptions,
    RunOptions,
    Where,
    check_options,
    checked_tags,
)
from .resuming import checked_answer
from .stored_pauses import borrowed_classes
from .storing_late import store_paused
from .streams import AsyncStream, Stream

__all__ = [
    "RESUME_OPTIONS",
    "RUN_OPTIONS",
    "AsyncStream",
    "Job",
    "ResumeOptions",
    "RunOptions",
    "Stream",
    "Where",
    "borrowed_classes",
    "check_options",
    "checked_answer",
    "checked_tags",
    "made_elsewhere",
    "store_paused",
]

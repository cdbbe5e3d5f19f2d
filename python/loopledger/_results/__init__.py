"""What a run leaves behind: its result, its records, its checkpoint, and the shape of its graph."""

from .about import read_pause
from .checkpoint import Checkpoint
from .differences import Difference, Recording, Steps, diff, differences, differing_fields
from .journals import Extras, History, Listener, NewRun, PauseChange, Terms, Verdict
from .recordings import recorded
from .records import executions_of
from .result import Pause, Result, RunFailed, no_summary, refused_result
from .shape import digest_of, graph_changes
from .stages import whole_lineages
from .starts import read_noted, record_number, text_at, what_changed
from .status import FINISHED, WENT_WELL, Status
from .stored import StoredResult, failed_summary, stored_result
from .usage import Bill

__all__ = [
    "FINISHED",
    "WENT_WELL",
    "Bill",
    "Checkpoint",
    "Difference",
    "Extras",
    "History",
    "Listener",
    "NewRun",
    "Pause",
    "PauseChange",
    "Recording",
    "Result",
    "RunFailed",
    "Status",
    "Steps",
    "StoredResult",
    "Terms",
    "Verdict",
    "diff",
    "differences",
    "differing_fields",
    "digest_of",
    "executions_of",
    "failed_summary",
    "graph_changes",
    "no_summary",
    "read_noted",
    "read_pause",
    "record_number",
    "recorded",
    "refused_result",
    "stored_result",
    "text_at",
    "what_changed",
    "whole_lineages",
]

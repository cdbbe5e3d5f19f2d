"""What a run leaves behind: its result, its records, its checkpoint, and the shape of its graph."""

from .._core import Status
from .checkpoint import Checkpoint
from .contents import LARGE_JOURNAL, LiveContents, RunContents, SavedContents, StoredContents
from .differences import Difference, Recording, Steps, diff, differences, differing_fields
from .headers import FINISHED, WENT_WELL, RunHeader, RunSummary, SavedPause, States, Upgrade
from .journals import (
    Change,
    Ending,
    Fit,
    History,
    JournaledRun,
    Journals,
    JournalWriter,
    Listener,
    NewRun,
    PauseChange,
    Terms,
    Verdict,
)
from .records import executions_of
from .result import (
    Edge,
    Pause,
    Result,
    RunFailed,
    contents_of,
    output_of,
    pause_of,
    raise_if_failed,
    recorded,
    refused_result,
    stored_result,
)
from .shape import digest_of, graph_changes
from .stages import before_upgrades, whole_lineages
from .starts import read_noted, record_number, text_at, what_changed, with_start
from .usage import Bill, ModelCall

__all__ = [
    "FINISHED",
    "LARGE_JOURNAL",
    "WENT_WELL",
    "Bill",
    "Change",
    "Checkpoint",
    "Difference",
    "Edge",
    "Ending",
    "Fit",
    "History",
    "JournalWriter",
    "JournaledRun",
    "Journals",
    "Listener",
    "LiveContents",
    "ModelCall",
    "NewRun",
    "Pause",
    "PauseChange",
    "Recording",
    "Result",
    "RunContents",
    "RunFailed",
    "RunHeader",
    "RunSummary",
    "SavedContents",
    "SavedPause",
    "States",
    "Status",
    "Steps",
    "StoredContents",
    "Terms",
    "Upgrade",
    "Verdict",
    "before_upgrades",
    "contents_of",
    "diff",
    "differences",
    "differing_fields",
    "digest_of",
    "executions_of",
    "graph_changes",
    "output_of",
    "pause_of",
    "raise_if_failed",
    "read_noted",
    "record_number",
    "recorded",
    "refused_result",
    "stored_result",
    "text_at",
    "what_changed",
    "whole_lineages",
    "with_start",
]

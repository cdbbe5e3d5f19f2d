"""The kernel as node types, models, stores, batches, agents, views and the command line may use it.

They import nothing else of it, but for its errors and the extension.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._compile import LoadOptions, bindings_plan
from ._compile.node_types import node_type
from ._compile.scope import Child
from ._compile.setup import NodeSetup
from ._definition import (
    Faults,
    Source,
    did_you_mean,
    field_changes,
    json_schema,
    parse,
    whole_number,
    with_fields,
)
from ._definition.file_format import CONFIGS, STRUCTURAL_CONFIGS
from ._definition.limits import MAX_NESTING, TOO_DEEP
from ._definition.mistakes import Mistake, Place
from ._definition.model import Definition, Edge, Field, Graph, Location, Node
from ._definition.providers import COMPATIBLE_KIND, PROVIDER_URLS
from ._definition.secrets import may_hold_a_secret
from ._definition.source import error_for
from ._definition.wording import listed, misspelling_of, quote
from ._driving.nesting import blocking_context
from ._driving.process import asyncio_part
from ._executors.declarations import NodeType, PerRun, Shareable
from ._executors.ownership import Pool
from ._executors.roster import Roster, name_of_executor, shape_behind
from ._executors.signatures import Callee, takes
from ._results.about import read_pause
from ._results.checkpoint import Checkpoint
from ._results.result import Pause, Result, RunFailed, no_summary, refused_result
from ._results.shape import digest_of, graph_changes
from ._results.status import FINISHED, WENT_WELL, Status
from ._runs.options import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    ResumeOptions,
    RunOptions,
    Where,
    check_options,
    checked_tags,
)
from ._workflow import Workflow

if TYPE_CHECKING:
    from ._driving.stop_signal import StopSignal
    from ._driving.threads import start_daemon
    from ._results.differences import Difference, Recording, Steps, diff, differences, differing_fields
    from ._results.journals import Extras, History, Listener, NewRun, PauseChange, Terms, Verdict
    from ._results.recordings import recorded
    from ._results.records import executions_of
    from ._results.stages import whole_lineages
    from ._results.starts import read_noted, record_number, text_at, what_changed
    from ._results.stored import StoredResult, failed_summary, stored_result
    from ._results.usage import Bill, ModelCall
    from ._runs.elsewhere import made_elsewhere
    from ._runs.job import Job
    from ._runs.resuming import checked_answer
    from ._runs.stored_pauses import borrowed_classes
    from ._runs.storing_late import store_paused
    from ._runs.streams import AsyncStream, Stream

__all__ = [
    "COMPATIBLE_KIND",
    "CONFIGS",
    "FINISHED",
    "MAX_NESTING",
    "PROVIDER_URLS",
    "RESUME_OPTIONS",
    "RUN_OPTIONS",
    "STRUCTURAL_CONFIGS",
    "TOO_DEEP",
    "WENT_WELL",
    "AsyncStream",
    "Bill",
    "Callee",
    "Checkpoint",
    "Child",
    "Definition",
    "Difference",
    "Edge",
    "Extras",
    "Faults",
    "Field",
    "Graph",
    "History",
    "Job",
    "Listener",
    "LoadOptions",
    "Location",
    "Mistake",
    "ModelCall",
    "NewRun",
    "Node",
    "NodeSetup",
    "NodeType",
    "Pause",
    "PauseChange",
    "PerRun",
    "Place",
    "Pool",
    "Recording",
    "Result",
    "ResumeOptions",
    "Roster",
    "RunFailed",
    "RunOptions",
    "Shareable",
    "Source",
    "Status",
    "Steps",
    "StopSignal",
    "StoredResult",
    "Stream",
    "Terms",
    "Verdict",
    "Where",
    "Workflow",
    "asyncio_part",
    "bindings_plan",
    "blocking_context",
    "borrowed_classes",
    "check_options",
    "checked_answer",
    "checked_tags",
    "did_you_mean",
    "diff",
    "differences",
    "differing_fields",
    "digest_of",
    "error_for",
    "executions_of",
    "failed_summary",
    "field_changes",
    "graph_changes",
    "json_schema",
    "listed",
    "made_elsewhere",
    "may_hold_a_secret",
    "misspelling_of",
    "name_of_executor",
    "no_summary",
    "node_type",
    "parse",
    "quote",
    "read_noted",
    "read_pause",
    "record_number",
    "recorded",
    "refused_result",
    "shape_behind",
    "start_daemon",
    "store_paused",
    "stored_result",
    "takes",
    "text_at",
    "what_changed",
    "whole_lineages",
    "whole_number",
    "with_fields",
]

# What a plain run does without is imported when one of its names is first used.
_HOMES = {
    "._driving.stop_signal": "StopSignal",
    "._driving.threads": "start_daemon",
    "._results.differences": "Difference Recording Steps diff differences differing_fields",
    "._results.journals": "Extras History Listener NewRun PauseChange Terms Verdict",
    "._results.recordings": "recorded",
    "._results.records": "executions_of",
    "._results.stages": "whole_lineages",
    "._results.starts": "read_noted record_number text_at what_changed",
    "._results.stored": "StoredResult failed_summary stored_result",
    "._results.usage": "Bill ModelCall",
    "._runs.elsewhere": "made_elsewhere",
    "._runs.job": "Job",
    "._runs.resuming": "checked_answer",
    "._runs.stored_pauses": "borrowed_classes",
    "._runs.storing_late": "store_paused",
    "._runs.streams": "AsyncStream Stream",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(import_module(home, __package__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

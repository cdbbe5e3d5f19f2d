"""What a run leaves behind: its result, its records, its checkpoint, and the shape of its graph."""

from typing import TYPE_CHECKING

from .._core import Status
from .._once import imported_on_use
from .checkpoint import Checkpoint
from .contents import LARGE_JOURNAL, LiveContents, RunContents, SavedContents, StoredContents
from .differences import Difference, Recording, Steps, diff, differences, differing_fields
from .headers import FINISHED, WENT_WELL, RunHeader, RunSummary, SavedPause, States, Upgrade
from .prices import Charge, Prices
from .records import Row, executions_of, joined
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
from .shape import (
    ROOT,
    Alias,
    BindingSpec,
    EdgeSpec,
    GraphShape,
    NodeSpec,
    bare_plan,
    digest_of,
    graph_changes,
    is_flow,
    shortened,
    skeleton,
)
from .stages import Secrets, before_upgrades, hashes_of, layout_of, whole_lineages
from .starts import (
    SCHEME,
    NodeVersion,
    Noted,
    NotedGraph,
    bindings_of,
    comparable,
    is_about_service,
    read_noted,
    record_number,
    what_changed,
    with_start,
)
from .usage import CUT_OFF, ModelCall, charges_of, usage_of

# Only a run with a store needs these.
if TYPE_CHECKING:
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
        Trial,
        Verdict,
    )
    from .overviews import Overview, overview_json
    from .tallies import SPENT, NodeTallies, Spent, node_rows
else:
    __getattr__ = imported_on_use(
        globals(),
        journals="Change Ending Fit History JournaledRun Journals JournalWriter Listener NewRun "
        "PauseChange Terms Trial Verdict",
        overviews="Overview overview_json",
        tallies="SPENT NodeTallies Spent node_rows",
    )

__all__ = [
    "CUT_OFF",
    "FINISHED",
    "LARGE_JOURNAL",
    "ROOT",
    "SCHEME",
    "SPENT",
    "WENT_WELL",
    "Alias",
    "BindingSpec",
    "Change",
    "Charge",
    "Checkpoint",
    "Difference",
    "Edge",
    "EdgeSpec",
    "Ending",
    "Fit",
    "GraphShape",
    "History",
    "JournalWriter",
    "JournaledRun",
    "Journals",
    "Listener",
    "LiveContents",
    "ModelCall",
    "NewRun",
    "NodeSpec",
    "NodeTallies",
    "NodeVersion",
    "Noted",
    "NotedGraph",
    "Overview",
    "Pause",
    "PauseChange",
    "Prices",
    "Recording",
    "Result",
    "Row",
    "RunContents",
    "RunFailed",
    "RunHeader",
    "RunSummary",
    "SavedContents",
    "SavedPause",
    "Secrets",
    "Spent",
    "States",
    "Status",
    "Steps",
    "StoredContents",
    "Terms",
    "Trial",
    "Upgrade",
    "Verdict",
    "bare_plan",
    "before_upgrades",
    "bindings_of",
    "charges_of",
    "comparable",
    "contents_of",
    "diff",
    "differences",
    "differing_fields",
    "digest_of",
    "executions_of",
    "graph_changes",
    "hashes_of",
    "is_about_service",
    "is_flow",
    "joined",
    "layout_of",
    "node_rows",
    "output_of",
    "overview_json",
    "pause_of",
    "raise_if_failed",
    "read_noted",
    "record_number",
    "recorded",
    "refused_result",
    "shortened",
    "skeleton",
    "stored_result",
    "usage_of",
    "what_changed",
    "whole_lineages",
    "with_start",
]

"""YAML workflows with loops, on an append-only ledger."""

from ._core import MAX_RECORDS_PER_NODE, Context, Event, Ledger, Record
from ._core import VERSION as __version__  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._agent import Agent, Session
    from ._batch import Batch
    from ._builder import (
        Graph,
        ModelNode,
        Node,
        Tool,
        contains,
        empty,
        exists,
        first,
        history,
        length,
        matches,
    )
    from ._compile.part import Child
    from ._compile.setup import NodeSetup, node_type
    from ._compile.versions import Dependencies
    from ._core import Status
    from ._errors import (
        ChildFailed,
        DefinitionError,
        InputError,
        LoopledgerError,
        PathError,
        ResumeError,
        StoreError,
        ToolError,
        WorkflowBusy,
        WorkflowNotReusable,
    )
    from ._executors import ResettableExecutor, per_run, pool, shareable
    from ._providers.protocol import ModelError, ModelReply, ModelRequest
    from ._results.checkpoint import Checkpoint
    from ._results.differences import Difference, diff
    from ._results.result import Edge, Pause, Result, RunFailed
    from ._results.usage import ModelCall
    from ._runs.streams import AsyncStream, Stream
    from ._stores import PendingPause, RunInfo, Store, StoredEvent
    from ._types import AnyEvent
    from ._worker import Schedule, Worker
    from ._workflow import Workflow, load, loads, run_yaml

__all__ = [
    "MAX_RECORDS_PER_NODE",
    "Agent",
    "AnyEvent",
    "AsyncStream",
    "Batch",
    "Checkpoint",
    "Child",
    "ChildFailed",
    "Context",
    "DefinitionError",
    "Dependencies",
    "Difference",
    "Edge",
    "Event",
    "Graph",
    "InputError",
    "Ledger",
    "LoopledgerError",
    "ModelCall",
    "ModelError",
    "ModelNode",
    "ModelReply",
    "ModelRequest",
    "Node",
    "NodeSetup",
    "PathError",
    "Pause",
    "PendingPause",
    "Record",
    "ResettableExecutor",
    "Result",
    "ResumeError",
    "RunFailed",
    "RunInfo",
    "Schedule",
    "Session",
    "Status",
    "Store",
    "StoreError",
    "StoredEvent",
    "Stream",
    "Tool",
    "ToolError",
    "Worker",
    "Workflow",
    "WorkflowBusy",
    "WorkflowNotReusable",
    "contains",
    "diff",
    "empty",
    "exists",
    "first",
    "history",
    "length",
    "load",
    "loads",
    "matches",
    "node_type",
    "per_run",
    "pool",
    "run_yaml",
    "shareable",
]

# Each part is imported when one of its names is first used, so a program pays only for those it needs.
_HOMES = {
    "._agent": "Agent Session",
    "._batch": "Batch",
    "._builder": "Graph ModelNode Node Tool contains empty exists first history length matches",
    "._results.checkpoint": "Checkpoint",
    "._compile": "Child Dependencies NodeSetup node_type",
    "._executors": "ResettableExecutor per_run pool shareable",
    "._providers.protocol": "ModelError ModelReply ModelRequest",
    "._results.differences": "Difference diff",
    "._results.result": "Edge Pause Result RunFailed",
    "._core": "Status",
    "._results.usage": "ModelCall",
    "._runs.streams": "AsyncStream Stream",
    "._stores": "PendingPause RunInfo Store StoredEvent",
    "._types": "AnyEvent",
    "._worker": "Schedule Worker",
    "._workflow": "Workflow load loads run_yaml",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "testing":
            return import_module(".testing", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names.split()), "._errors")
        value = globals()[name] = getattr(import_module(home, __name__), name)
        return value

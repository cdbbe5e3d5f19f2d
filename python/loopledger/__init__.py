"""Workflows that loop, call language models and wait for people, and that survive a crash."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._compile import Child, Dependencies, NodeSetup, node_type
from ._core import MAX_RECORDS_PER_NODE, Context, Event, Ledger, Record, Status
from ._core import VERSION as __version__  # noqa: F401
from ._errors import (
    ChildFailed,
    DefinitionError,
    InputError,
    LoopledgerError,
    PathError,
    ResumeError,
    StepFailed,
    StoreError,
    ToolError,
    WorkflowBusy,
    WorkflowNotReusable,
)
from ._executors import ResettableExecutor, per_run, pool, shareable
from ._once import imported_on_use
from ._results import Checkpoint, Difference, Edge, ModelCall, Pause, Result, RunFailed, diff
from ._types import AnyEvent
from ._workflow import Workflow, load, loads, run_yaml

if TYPE_CHECKING:
    from ._agent import Agent, Session
    from ._backtest import BacktestReport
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
    from ._flows import flow, step
    from ._providers import ModelError, ModelReply, ModelRequest
    from ._runs import AsyncStream, Stream
    from ._stores import BacktestInfo, ChatInfo, PendingPause, RunInfo, RunSet, Store, StoredEvent
    from ._worker import Schedule, Worker

__all__ = [
    "MAX_RECORDS_PER_NODE",
    "Agent",
    "AnyEvent",
    "AsyncStream",
    "BacktestInfo",
    "BacktestReport",
    "Batch",
    "ChatInfo",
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
    "RunSet",
    "Schedule",
    "Session",
    "Status",
    "StepFailed",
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
    "flow",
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
    "step",
]

# What stands on the kernel is imported when one of its names is first used.
_find = imported_on_use(
    globals(),
    _agent="Agent Session",
    _backtest="BacktestReport",
    _batch="Batch",
    _builder="Graph ModelNode Node Tool contains empty exists first history length matches",
    _flows="flow step",
    _providers="ModelError ModelReply ModelRequest",
    _runs="AsyncStream Stream",
    _stores="BacktestInfo ChatInfo PendingPause RunInfo RunSet Store StoredEvent",
    _worker="Schedule Worker",
)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        return import_module(".testing", __name__) if name == "testing" else _find(name)

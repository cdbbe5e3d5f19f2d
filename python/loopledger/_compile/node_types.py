"""The decorator that makes a node type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from .._executors import NodeType
from .setup import NodeSetup

Builder = Callable[[NodeSetup], Callable[..., Any]]


@overload
def node_type(build: Builder, /) -> NodeType: ...
@overload
def node_type(*, blocking: bool = True) -> Callable[[Builder], NodeType]: ...
def node_type(build: Builder | None = None, /, *, blocking: bool = True) -> Any:
    """Makes `build(setup)` a node type: it is called at load for each node, and returns its executor.

    With `blocking=False` the executor promises to be quick, and may be called on an event loop.
    """
    return NodeType(build, blocking) if build else lambda build: NodeType(build, blocking)

"""What the built-in node types output. These classes only serve to type and check `out`.

Each has a docstring, since `dataclass` takes milliseconds to make one up.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(init=False, repr=False, eq=False)
class Reply:
    """Of a `generate` node without an `output_schema`."""

    text: str
    output: str


@dataclass(init=False, repr=False, eq=False)
class ToolOutcome:
    """Of the tool that ended a model's turn."""

    name: str | None
    arguments: Any
    result: Any


@dataclass(init=False, repr=False, eq=False)
class Iterated:
    """Of an `iterator` node."""

    results: list[Any]
    count: int
    success_count: int
    error_count: int
    errors: list[dict[str, Any]]


@dataclass(init=False, repr=False, eq=False)
class McpResult:
    """Of an `mcp` node."""

    result: Any


@dataclass(init=False, repr=False, eq=False)
class McpTools:
    """Of an `mcp_tools` node."""

    tools: list[dict[str, Any]]
    server: str

"""The `mcp` node calls one tool of an MCP server; `mcp_tools` lists the server's tools for a model."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._compile import node_type
from .ingredients import note_server
from .mcp_servers import McpServer, value_of

if TYPE_CHECKING:
    from .._compile import NodeSetup


@node_type
def mcp(setup: NodeSetup) -> Callable[..., Any]:
    server = McpServer.named(setup, setup.config["server"], "server")
    note_server(setup, setup.config["server"])
    tool = setup.config["tool"]

    async def call_tool(**arguments: Any) -> dict[str, Any]:
        assert server is not None  # or the load would have failed
        start = time.perf_counter()
        result = value_of(await server.call(tool, arguments))
        return {"result": result, "_timing_ms": round((time.perf_counter() - start) * 1000)}

    return call_tool


@node_type
def mcp_tools(setup: NodeSetup) -> Callable[..., Any]:
    server = McpServer.named(setup, setup.config["server"], "server")
    note_server(setup, setup.config["server"])

    async def list_tools() -> dict[str, Any]:
        assert server is not None
        tools = await server.list_tools()
        return {"tools": tools, "server": server.id, "_tool_count": len(tools)}

    return list_tools

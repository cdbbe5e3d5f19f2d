"""A real MCP server on loopback, behind a gate that notes requests and can turn them away."""

import asyncio
import contextlib
import json
import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse

from .flows import DEADLINE


def _tools():
    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool()
    def text(value: str, times: int = 1) -> str:
        return f"{value * times}" if value != "json" else json.dumps({"a": [1]})

    @server.tool()
    def listed(values: list[str]) -> list[str]:
        return values

    @server.tool()
    def mapping(value: dict[str, int]) -> dict[str, int]:
        return value

    @server.tool(structured_output=False)
    def unstructured(value: str) -> str:
        return value

    @server.tool()
    def picture() -> Image:
        return Image(data=b"png", format="png")

    @server.tool()
    def headers(ctx: Context, fail: bool = False) -> dict[str, str]:
        sent = dict(ctx.request_context.request.headers)
        if fail:
            raise ToolError(f"refused {sent}")
        return sent

    @server.tool()
    async def hang() -> None:
        await asyncio.Event().wait()

    return server.streamable_http_app()


class Server:
    def __init__(self):
        self.requests = []  # their headers
        self.refusals = []  # statuses for the next calls of a tool
        self.handshake_only = False  # like a server from before the protocol dropped its handshake
        self.forgotten = set()  # the ids of sessions
        self.pages = None  # by cursor, the names of the listed tools and the next cursor
        self._app = _tools()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"

    async def __call__(self, scope, receive, send):
        app = self._app
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append(headers)
            if self.handshake_only and headers.get("mcp-method") == "server/discover":
                app = PlainTextResponse("no session", 400)
            elif headers.get("mcp-session-id") in self.forgotten:
                app = PlainTextResponse("no such session", 404)
            elif self.pages and headers.get("mcp-method") == "tools/list":
                app = self._page(await Request(scope, receive).json())
            elif self.refusals and headers.get("mcp-method") == "tools/call":
                app = PlainTextResponse(str(headers), self.refusals.pop(0), {"retry-after": "0"})
        await app(scope, receive, send)

    def _page(self, request):
        names, cursor = self.pages[request["params"].get("cursor")]
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
        page = {
            "tools": tools,
            "nextCursor": cursor,
            "resultType": "complete",
            "ttlMs": 0,
            "cacheScope": "private",
        }
        return JSONResponse({"jsonrpc": "2.0", "id": request["id"], "result": page})

    @contextlib.contextmanager
    def running(self):
        server = uvicorn.Server(uvicorn.Config(self, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([self._socket],), daemon=True)
        thread.start()
        try:
            yield self
        finally:
            server.should_exit = True
            thread.join(DEADLINE)

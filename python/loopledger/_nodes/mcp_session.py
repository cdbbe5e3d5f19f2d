"""One run's session with an MCP server, through the official `mcp` package.

The package wants a session opened and closed by the same task, so each has a task that does only that.
It is an optional extra, so this module is imported only when a run needs it.
"""

from __future__ import annotations

import asyncio
import functools
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, SessionNotFoundError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS

T = TypeVar("T")

_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 600
_MAX_EVENT_BYTES = 64 << 20
_MAX_TOOL_PAGES = 100
_HOLDERS: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


class Fault(NamedTuple):
    """Why a request failed."""

    detail: str
    is_about_arguments: bool
    is_forgotten: bool  # the server no longer has the session, and has not done the request
    status: int | None  # of HTTP
    retry_after: float | None


class Session:
    """A session with the server at `url`, or if that is empty with `program`, on stdio."""

    def __init__(self, url: str, headers: Mapping[str, str], program: Mapping[str, Any]) -> None:
        self._url, self._headers, self._program = url, headers, program
        self._refusal: httpx2.Response | None = None  # the package's errors leave out the HTTP status
        self._is_broken = False
        self._opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._closed: Future[None] = Future()
        self._holder = asyncio.create_task(self._hold())
        _HOLDERS.add(self._holder)
        self._holder.add_done_callback(self._let_go)

    @property
    def is_usable(self) -> bool:
        return not (self._is_broken or self._holder.done())

    async def _hold(self) -> None:
        async with self._over_http() if self._url else self._over_stdio() as client:
            self._opened.set_result(client)
            await self._closing.wait()

    async def call_tool(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        reply = await self._use(lambda client: client.call_tool(tool, dict(arguments)))
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
        return {"content": blocks, "structuredContent": reply.structured_content, "isError": reply.is_error}

    async def list_tools(self) -> list[dict[str, Any]]:
        return await self._use(_list_tools)

    def explain(self, error: BaseException) -> Fault:
        is_about_arguments = isinstance(error, MCPError) and error.code == INVALID_PARAMS
        is_forgotten = isinstance(error, SessionNotFoundError)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        detail = str(error) or type(error).__name__
        if isinstance(error, httpx2.TransportError):
            detail = f"no answer from {urlsplit(self._url).netloc.rpartition('@')[2]} ({detail})"
        elif isinstance(error, FileNotFoundError | PermissionError) and not self._url:
            detail = f"`{self._program['command']}` can't be started ({error.strerror})"
        if self._refusal is None:
            return Fault(detail, is_about_arguments, is_forgotten, None, None)
        wait = self._refusal.headers.get("retry-after", "")
        return Fault(
            detail,
            is_about_arguments,
            is_forgotten,
            self._refusal.status_code,
            float(wait) if wait.isdecimal() else None,
        )

    async def _use(self, action: Callable[[Client], Awaitable[T]]) -> T:
        if not self._opened.done():
            either: list[asyncio.Future[Any]] = [self._opened, self._holder]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
            raise ConnectionError("the session is closed")
        self._refusal = None
        try:
            return await action(self._opened.result())
        except SessionNotFoundError:
            self._is_broken = True  # it stays open, so that other calls under way get the same answer
            raise
        except MCPError as error:
            if error.code == CONNECTION_CLOSED:
                self._is_broken = True
                self._closing.set()
                await asyncio.shield(self._holder)  # which may know the cause
            raise

    def close(self) -> Future[None]:
        """Closes the session, from any thread."""
        with suppress(RuntimeError):  # the loop is closed, and has ended its tasks
            self._holder.get_loop().call_soon_threadsafe(self._close)
        return self._closed

    def _close(self) -> None:
        self._closing.set()
        if not self._opened.done():
            self._holder.cancel()

    def _let_go(self, holder: asyncio.Task[None]) -> None:
        _HOLDERS.discard(holder)
        if not holder.cancelled():
            holder.exception()  # a call has reported it, or none was affected
        self._closed.set_result(None)

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Client]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" and not response.is_success:
                self._refusal = response

        async with httpx2.AsyncClient(
            headers=self._headers,
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=_SILENCE_SECONDS),
            verify=_tls_context(),
            event_hooks={"response": [note]},
        ) as http:
            transport = streamable_http_client(
                self._url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES
            )
            async with Client(transport, validate_tool_results=False, cache=None) as client:
                yield client

    def _over_stdio(self) -> Client:
        # In a notebook `sys.stderr` is no file.
        transport = stdio_client(StdioServerParameters(**self._program), errlog=sys.__stderr__ or sys.stderr)
        return Client(
            transport, validate_tool_results=False, cache=None, read_timeout_seconds=_SILENCE_SECONDS
        )


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    tools: dict[str, dict[str, Any]] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MAX_TOOL_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        for tool in page.tools:
            description = tool.description or ""
            tools[tool.name] = {
                "name": tool.name,
                "description": description,
                "inputSchema": tool.input_schema,
            }
        # An empty cursor is a cursor. A server that means it for none gives it again.
        if page.next_cursor in cursors:
            return list(tools.values())
        cursors.append(page.next_cursor)
    raise OverflowError(f"the list has more than {_MAX_TOOL_PAGES} pages")


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """One context for all sessions, since loading the certificates takes longer than a whole call."""
    return httpx2.create_ssl_context()

"""The MCP servers that a workflow names, and calls to them.

Each run has a session of its own, so nothing that a server keeps for one run reaches another.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json

from .._definition import did_you_mean
from .._per_run import Belongings, close_with_run, run_local
from .._providers import expand, is_placeholder, provider_secrets_in, redact
from .mcp_session import McpError, Session, over_http, over_stdio
from .overrides import refuse_misspelt_override

if TYPE_CHECKING:
    import httpx2
    from mcp import Client

    from .._compile import NodeSetup

_AUTH_HEADERS = {"bearer": ("Authorization", "Bearer "), "api_key": ("X-API-Key", "")}
_MAX_TOOL_PAGES = 100
_MAX_DETAIL = 2000


class McpServer:
    def __init__(self, server_id: str, entry: Mapping[str, Any]) -> None:
        self.id = server_id
        self._place = f"`mcp_servers.{server_id}`"
        self._entry = entry
        self._auth: Mapping[str, str] = entry.get("auth") or {}

    @classmethod
    def named(cls, setup: NodeSetup, server_id: str, *keys: str | int) -> McpServer | None:
        """The server that a node names under `keys`, or None after adding a fault."""
        known = setup.mcp_servers.keys() | setup.mcp_server_overrides.keys()
        if server_id not in known:
            suggestion = did_you_mean(server_id, sorted(known)) or "add it under `mcp_servers`"
            setup.fault(f"there is no MCP server `{server_id}`", *keys, suggestion=suggestion)
            return None
        refuse_misspelt_override(setup, server_id, setup.mcp_server_overrides, setup.mcp_servers, *keys)
        try:
            entry = _entry(
                setup.mcp_servers.get(server_id, {}), setup.mcp_server_overrides.get(server_id, {})
            )
        except ValueError as error:
            setup.fault(f"the MCP server `{server_id}` {error}", *keys)
            return None
        # One for all the nodes that use an entry, so that they share its session.
        servers: dict[tuple[str, str], McpServer] = setup.shared.setdefault(cls, {})
        server = servers.setdefault((server_id, repr(entry)), cls(server_id, entry))
        setup.before_run(server._check)
        setup._prepare_runs(Belongings)
        return server

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Calls a tool. The result is the protocol's JSON, with `content` and `structuredContent`."""

        async def call_tool(client: Client) -> dict[str, Any]:
            reply = await client.call_tool(tool, dict(arguments))
            blocks = [
                block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content
            ]
            return {
                "content": blocks,
                "structuredContent": reply.structured_content,
                "isError": reply.is_error,
            }

        failed = f"the tool `{tool}` of the MCP server `{self.id}` failed"
        result: dict[str, Any] = await self._in_session(call_tool, failed)
        if result["isError"]:
            told = text_of(result)[:_MAX_DETAIL] or "the tool failed"
            raise McpError(f"{failed}: {told}", told=told)
        return result

    async def list_tools(self) -> list[dict[str, Any]]:
        return list(
            await self._in_session(_list_tools, f"the MCP server `{self.id}` failed to list its tools")
        )

    def _check(self) -> None:
        try:  # here, the slow import counts toward no node's timeout
            importlib.import_module("mcp")
        except ImportError as error:
            fix = "install loopledger with its `mcp` extra"
            raise McpError(f"{self._place} needs the `mcp` package: {fix}", False) from error
        self._resolve()

    def _resolve(self) -> tuple[str, str]:
        """The URL and the token. The environment is read for each call, so a file loads without it."""
        if "command" in self._entry:
            return "", ""
        url = expand(self._entry["url"], self._place).strip()
        if not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
            raise McpError(
                f"the `url` of {self._place} must start with http:// or https:// and a host", False
            )
        token = expand(self._auth.get("token", ""), self._place).strip()
        # The HTTP library's own complaint would quote the token.
        if not (token.isascii() and token.isprintable()):
            raise McpError(f"the token of {self._place} has a character that no HTTP header can hold", False)
        return url, token

    def _session(self, url: str, token: str) -> Session:
        # The calls of a run may be made on the caller's event loop and on ours.
        sessions: list[Session] = run_local((self, asyncio.get_running_loop()), list)
        if not (sessions and sessions[-1].is_usable):
            header, prefix = _AUTH_HEADERS[self._auth.get("type", "bearer")]
            headers = {header: prefix + token} if token else {}
            sessions[:] = [
                Session(partial(over_http, url, headers) if url else partial(over_stdio, self._entry))
            ]
            close_with_run(sessions[-1].close)
        return sessions[-1]

    async def _in_session(self, action: Callable[[Client], Awaitable[Any]], failed: str) -> Any:
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS

        url, token = self._resolve()
        session = self._session(url, token)
        try:
            value = await session.use(action)
            return value if is_placeholder(token) else redact(value, token)
        except Exception as error:
            detail = _detail(error, url)
            is_about_arguments = isinstance(error, MCPError) and error.code == INVALID_PARAMS
            if isinstance(error, FileNotFoundError | PermissionError):
                detail = f"`{self._entry.get('command')}` can't be started ({error.strerror})"
        # Raised out here, so that it is not chained to errors that hold the request and its headers.
        detail = (redact(detail, token) if token else detail)[:_MAX_DETAIL]
        if is_about_arguments:
            raise McpError(f"{failed}: {detail}", told=detail)
        raise _failure(f"{failed}: {detail}", session.refusal)


def _program(given: Mapping[str, Any]) -> dict[str, Any]:
    """A server on stdio, as the `mcp` package takes it."""
    command, args, env = given["command"], given.get("args") or [], given.get("env") or {}
    words = list(command) if isinstance(command, list | tuple) else [command]
    if not (
        given.keys() <= {"command", "args", "env", "cwd"}
        and words
        and isinstance(args, list | tuple)
        and all(isinstance(word, str | os.PathLike) for word in (*words, *args, given.get("cwd") or ""))
        and isinstance(env, Mapping)
        and all(isinstance(text, str) for pair in env.items() for text in pair)
    ):
        raise ValueError(
            "takes a `command`, and may have `args` (a list), `env` (a mapping) and `cwd`, all of text"
        )
    program, *rest = map(os.fspath, (*words, *args))
    return {"command": program, "args": rest, "env": dict(env), "cwd": given.get("cwd")}


def _entry(written: Mapping[str, Any], override: Any) -> Mapping[str, Any]:
    """The file's entry under the caller's. The file's `auth` goes to the file's `url` only."""
    if isinstance(override, Mapping) and "command" in override:
        return _program(override)
    if not isinstance(override, Mapping) or override.keys() - {"url", "auth"}:
        raise ValueError("must be given to `load` as a mapping with `url`, `auth` or both, or with `command`")
    kept = {} if "url" in override else {key: written[key] for key in written.keys() - override.keys()}
    for name in provider_secrets_in(f"{kept.get('url')} {(kept.get('auth') or {}).get('token')}"):
        raise ValueError(f"may not read {name}, which is a model provider's: use a variable of its own")
    entry = {**kept, **override}
    if not isinstance(entry.get("url"), str):
        raise ValueError("needs a `url`, as text")
    auth = entry.get("auth") or {}
    if not (
        isinstance(auth, Mapping)
        and auth.keys() <= {"type", "token"}
        and auth.get("type", "bearer") in tuple(_AUTH_HEADERS)
        and isinstance(auth.get("token", ""), str)
    ):
        raise ValueError(
            "needs its `auth` as a mapping with a `token`, and a `type` of `bearer` or `api_key`"
        )
    return entry


async def _list_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursor = None
    for _ in range(_MAX_TOOL_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += [
            {"name": tool.name, "description": tool.description or "", "inputSchema": tool.input_schema}
            for tool in page.tools
        ]
        if not (cursor := page.next_cursor):
            return tools
    raise McpError(f"the list has more than {_MAX_TOOL_PAGES} pages")


def _detail(error: BaseException, url: str) -> str:
    import httpx2

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    detail = str(error) or type(error).__name__
    if isinstance(error, httpx2.TransportError):
        return f"no answer from {urlsplit(url).netloc.rpartition('@')[2]} ({detail})"
    return detail


def _failure(message: str, response: httpx2.Response | None) -> McpError:
    if response is None or response.is_success:
        return McpError(message)
    status = response.status_code
    advice = {401: "; check its `auth`", 403: "; check its `auth`", 404: "; check its `url`"}.get(status, "")
    wait = response.headers.get("retry-after", "")
    return McpError(
        f"{message} (HTTP {status}{advice})",
        retryable=status in (408, 429) or status >= 500,
        retry_after=float(wait) if wait.isdecimal() else None,
    )


def text_of(result: Mapping[str, Any]) -> str:
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def blocks_of(result: Mapping[str, Any]) -> list[Any] | None:
    """The content blocks, if they are not all text."""
    return result["content"] if any(block["type"] != "text" for block in result["content"]) else None


def value_of(result: Mapping[str, Any]) -> Any:
    """The structured result if there is one, else the text (parsed if it is JSON), else the blocks."""
    text = text_of(result)
    value: Any = text
    with suppress(ValueError):
        value = from_json(text, allow_inf_nan=False)
    structured = result["structuredContent"]
    if isinstance(structured, dict) and structured.keys() == {"result"} and structured != value:
        # Servers wrap what is not an object. Text that holds a JSON object or list is parsed even so.
        inner = structured["result"]
        return value if inner == text and isinstance(value, dict | list) else inner
    if structured is not None:
        return structured
    return blocks_of(result) or (value if result["content"] else None)

"""The `mcp` node calls one tool of an MCP server; `mcp_tools` lists the server's tools for a model.

Each run has a session of its own, so nothing that a server keeps for one run reaches another.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from .._compile import node_type, scope_of
from .._definition import did_you_mean
from .._errors import LoopledgerError
from .._per_run import Belongings, close_with_run, run_local
from .._providers import (
    expand,
    is_placeholder,
    provider_secrets_in,
    redact,
    refuse_misspelt_override,
    to_json,
)
from .ingredients import note_server

if TYPE_CHECKING:
    from .._compile import NodeSetup
    from .mcp_session import Session

_AUTH_HEADERS = {"bearer": ("Authorization", "Bearer "), "api_key": ("X-API-Key", "")}
_ADVICE = {401: "; check its `auth`", 403: "; check its `auth`", 404: "; check its `url`"}
_MAX_DETAIL = 2000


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


class McpError(LoopledgerError):
    """An MCP server can't be reached, or it or its tool reports an error. `told` is the tool's own text."""

    def __init__(
        self, message: str, retryable: bool = True, retry_after: float | None = None, told: str | None = None
    ) -> None:
        super().__init__(message, retryable, retry_after, told)
        self.retryable = retryable
        self.retry_after = retry_after
        self.told = told


class McpServer:
    """One server of a workflow, with its settings."""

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
        setup.before_run(server.check)
        scope_of(setup).file.load.add_hook(Belongings)
        return server

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Calls a tool. The result is the protocol's JSON, with `content` and `structuredContent`."""

        failed = f"the tool `{tool}` of the MCP server `{self.id}` failed"
        result: dict[str, Any] = await self._in_session(
            lambda session: session.call_tool(tool, arguments), failed
        )
        if result["isError"]:
            told = text_of(result)[:_MAX_DETAIL] or "the tool failed"
            raise McpError(f"{failed}: {told}", told=told)
        return result

    async def list_tools(self) -> list[dict[str, Any]]:
        failed = f"the MCP server `{self.id}` failed to list its tools"
        return list(await self._in_session(lambda session: session.list_tools(), failed))

    def check(self) -> None:
        """Raises now what would make every call fail."""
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
        from .mcp_session import Session  # needs the `mcp` extra

        # The calls of a run may be made on the caller's event loop and on ours.
        sessions: list[Session] = run_local((self, asyncio.get_running_loop()), list)
        if not (sessions and sessions[-1].is_usable):
            header, prefix = _AUTH_HEADERS[self._auth.get("type", "bearer")]
            sessions[:] = [Session(url, {header: prefix + token} if token else {}, self._entry)]
            close_with_run(sessions[-1].close)
        return sessions[-1]

    async def _in_session(self, action: Callable[[Session], Awaitable[Any]], failed: str) -> Any:
        """Makes a request, in a new session if the server has forgotten ours. The token is masked."""
        url, token = self._resolve()
        for _ in range(2):
            session = self._session(url, token)
            try:
                value = await action(session)
                return value if is_placeholder(token) else redact(value, token)
            except Exception as error:
                fault = session.explain(error)
            if not fault.is_forgotten:
                break
        # Raised out here, so that it is not chained to errors that hold the request and its headers.
        detail = (redact(fault.detail, token) if token else fault.detail)[:_MAX_DETAIL]
        if fault.is_about_arguments or fault.status is None:
            raise McpError(f"{failed}: {detail}", told=detail if fault.is_about_arguments else None)
        may_pass = fault.is_forgotten or fault.status in (408, 429) or fault.status >= 500
        message = f"{failed}: {detail} (HTTP {fault.status}{_ADVICE.get(fault.status, '')})"
        raise McpError(message, may_pass, fault.retry_after)


def _program(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the settings of a server on stdio, and gives them as the `mcp` package takes them."""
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
    """Lays the caller's settings over the file's. The file's `auth` goes to the file's `url` only."""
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


def text_of(result: Mapping[str, Any]) -> str:
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def blocks_of(result: Mapping[str, Any]) -> list[Any] | None:
    """A result's content blocks, if they are not all text."""
    return result["content"] if any(block["type"] != "text" for block in result["content"]) else None


def value_of(result: Mapping[str, Any]) -> Any:
    """A result's structured content if it has any, else its text (parsed if it is JSON), else its blocks."""
    text = text_of(result)
    value = _parsed(text)
    structured = result["structuredContent"]
    if isinstance(structured, dict) and structured.keys() == {"result"} and structured != value:
        # Servers wrap what is not an object. Text that holds a JSON object or list is parsed even so.
        inner = structured["result"]
        return value if inner == text and isinstance(value, dict | list) else inner
    if structured is not None:
        return structured
    return blocks_of(result) or (value if result["content"] else None)


def text_for_model(result: Mapping[str, Any]) -> str:
    """A result's text as the server wrote it, unless its structured content says something else."""
    text, value = text_of(result), value_of(result)
    if value in (text, _parsed(text)):
        return text
    return value if isinstance(value, str) else to_json(value)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return from_json(text, allow_inf_nan=False)
    return text

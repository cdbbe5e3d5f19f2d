"""Runs the tool calls of one execution, and decides what the model is told of each."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from ..._chats import (
    ROUND_MEMO,
    TOOL_FAILED,
    media_part,
    returned_value,
    tool_error_in,
    tool_failure,
    tool_result,
)
from ..._core import Kept
from ..._errors import ChildFailed, ToolError
from ..._providers import Message, ModelReply, assistant_message, to_json
from ..mcp import McpError, blocks_of, text_for_model
from .original import parsed
from .tools import LocalTool, McpTool, Toolbox

if TYPE_CHECKING:
    from ..._core import Context
    from .chat import Chat
    from .transcript import Transcript

_log = logging.getLogger("loopledger")

Input = dict[str, Any] | Kept

_CALLS_AT_ONCE = 8


@dataclass(eq=False)
class Call:
    id: str
    name: str
    arguments: Any
    key: str  # for what is remembered of it
    result: dict[str, Any] | None = None  # the part of a message that tells it
    output: Any = None
    frame: int | None = None  # the number of the child that last ran it

    def succeed(self, output: Any) -> None:
        self.output = returned_value(output)
        self.result = tool_result(self.output)

    def fail(self, text: str) -> None:
        self.result = tool_failure(text)


class Calls:
    """The tool calls of one execution."""

    def __init__(self, ctx: Context, toolbox: Toolbox, transcript: Transcript, chat: Chat) -> None:
        self._chat = chat
        self._transcript = transcript
        self._ctx = ctx
        self._toolbox = toolbox
        self._children = 0

    async def run(self, reply: ModelReply, *, announce: bool) -> tuple[list[Message], dict[str, Any] | None]:
        """Returns the result of each call, in order, and the `_tool` output if one of them ends the turn."""
        turn = self._transcript.length
        calls = [
            Call(each["id"], each["name"], parsed(each["arguments"]), f"tool {turn}.{n}")
            for n, each in enumerate(reply.tool_calls)
        ]
        local: dict[Call, tuple[LocalTool, Input]] = {}
        remote: list[tuple[Call, McpTool]] = []
        for call in calls:
            if announce:
                self._ctx.emit({"id": call.id, "name": call.name, "arguments": call.arguments}, "tool_call")
            try:
                tool = self._tool_for(call)
                if isinstance(tool, LocalTool):
                    local[call] = tool, self._input(call, tool)
                else:
                    remote.append((call, tool))
            except ToolError as error:
                call.fail(str(error))
        ending = [call for call, (tool, _) in local.items() if tool.ends_turn]
        refusals = [call.result for call in calls]
        while True:
            for number, call in enumerate(local, self._children):
                call.frame = number
            if self._chat.is_in_session and calls:
                self._note_round(f"{ROUND_MEMO} {turn}", reply, calls, refusals)
            if not (local and (local := await self._run_children(local))):
                break

        async def call_servers() -> None:
            while remote:
                await self._call_server(*remote.pop(0))

        if remote:
            await asyncio.gather(*(call_servers() for _ in range(min(len(remote), _CALLS_AT_ONCE))))
        messages = [{"role": "tool", "tool_call_id": call.id, **(call.result or {})} for call in calls]
        for call in ending:
            if call.result and "_error" not in call.result:
                return messages, {"name": call.name, "arguments": call.arguments, "result": call.output}
        return messages, None

    def _note_round(
        self, name: str, reply: ModelReply, calls: list[Call], refusals: list[Message | None]
    ) -> None:
        """Notes where the journal will have each call's outcome, so a chat finds it if this node stops."""
        places = (call.key if call.frame is None else call.frame for call in calls)
        outcomes = [refusal or place for refusal, place in zip(refusals, places, strict=True)]
        memo = {"message": assistant_message(reply), "calls": outcomes}
        if self._ctx.recall(name) != memo:
            self._ctx.remember(name, memo)

    def _tool_for(self, call: Call) -> LocalTool | McpTool:
        tools = self._toolbox.tools
        if call.name not in tools:
            raise ToolError(f"there is no tool `{call.name}`; the tools are: {', '.join(tools) or 'none'}")
        if not isinstance(call.arguments, dict):
            raise ToolError("the arguments must be one valid JSON object")
        tool = tools[call.name]
        # If its variables are all that a tool is given, nothing tells that two calls mean the same.
        is_comparable = isinstance(tool, LocalTool) and (call.arguments or not tool.variables)
        earlier = (
            parsed(each["arguments"]) for each in self._chat.waiting_calls if each["name"] == call.name
        )
        if is_comparable and call.arguments in earlier:
            raise ToolError("not done: the same call was made earlier, and waits for someone's decision")
        return tool

    def _input(self, call: Call, tool: LocalTool) -> Input:
        if tool.variables:
            call.arguments = {
                name: value for name, value in call.arguments.items() if name not in tool.variables
            }
        # If a default, a validator or a variable came out differently next time, tools would run again.
        key = f"{call.key} input"
        if tool.has_validators and not tool.variables:
            self._transcript.take_over_input(key)
        if (recalled := self._ctx.recall(key, _kept=True)) is not None:
            if recalled.kind == "text":
                raise ToolError(recalled.plain())
            return cast(Kept, recalled)
        try:
            input = tool.prepare(call.arguments)
        except ToolError as error:
            self._ctx.remember(key, str(error))
            raise
        input = input | {name: self._toolbox.variables[own] for name, own in tool.variables.items()}
        if tool.has_validators or input != call.arguments:
            self._ctx.remember(key, input)
        return input

    async def _run_children(
        self, local: Mapping[Call, tuple[LocalTool, Input]]
    ) -> dict[Call, tuple[LocalTool, Input]]:
        """Returns those to run once more: they failed the node before, and this is its retry or resume."""
        again, fatal = {}, None
        with ExitStack() as tracing:
            spans = self._toolbox.spans
            traced = spans.around_children(self._ctx, list(local), self._children, tracing) if spans else {}
            self._children += len(local)
            children = [(tool.child, input) for tool, input in local.values()]
            outputs = await self._ctx.run(
                children, concurrency=_CALLS_AT_ONCE, fail_fast=False, _discreet=True, _kept=True
            )
            for (call, (tool, input)), output in zip(local.items(), outputs, strict=True):
                if not isinstance(output, ChildFailed):
                    call.succeed(output)
                    continue
                cause, text = output.__cause__, str(output)
                if call in traced:
                    traced[call].error = cause or output
                told = str(cause) if isinstance(cause, ToolError) else None if cause else tool_error_in(text)
                if told is not None:
                    call.fail(told)
                    continue
                call.fail(TOOL_FAILED)
                # The journal has no text. It is all there is of a failure that a pause or a crash overtook.
                key, is_new = f"{call.key} reported", bool(text)
                if self._transcript.original:  # it is also all that a backtest gets of the original's failure
                    key = f"{key} {call.frame}"
                    is_new = is_new or not self._ctx.recall(key)
                    self._ctx.remember(key, True)
                if text or not self._ctx.recall(key):
                    self._report(
                        call, cause or ChildFailed(text or "it failed before the run was last stopped")
                    )
                    self._ctx.remember(key, True)
                if tool.fails_node and is_new:
                    fatal = fatal or (call, output)
                elif tool.fails_node:
                    again[call] = tool, input
        if fatal:
            raise ChildFailed(f"the tool `{fatal[0].name}` failed: {fatal[1]}") from fatal[1].__cause__
        return again

    async def _call_server(self, call: Call, tool: McpTool) -> None:
        call.result = self._transcript.known_result(
            call.key, tool.server.id, {"tool": call.name, "arguments": call.arguments}
        )
        if call.result is not None:
            return
        with ExitStack() as tracing:
            span = self._toolbox.spans and self._toolbox.spans.around_server_call(call, tracing)
            try:
                result = await tool.server.call(tool.name, call.arguments)
            except McpError as error:
                call.fail(error.told or TOOL_FAILED)
                if span:
                    span.error = error
                if error.told is None:
                    self._report(call, error)
            else:
                blocks = blocks_of(result)
                call.result = {"content": [*map(_part, blocks)] if blocks else text_for_model(result)}
        self._ctx.remember(call.key, call.result)

    def _report(self, call: Call, error: BaseException) -> None:
        _log.error("the tool `%s` of node `%s` failed", call.name, self._ctx.node, exc_info=error)
        self._ctx.emit(
            {"id": call.id, "name": call.name, "error": f"{type(error).__name__}: {error}"}, "tool_error"
        )


def _part(block: Mapping[str, Any]) -> dict[str, Any]:
    """An MCP content block as a part of a message. Base64 is never sent as text."""
    inner = block.get("resource", block)
    if "text" in inner:
        return {"type": "text", "text": inner["text"]}
    kind, data = inner.get("mimeType", ""), inner.get("data") or inner.get("blob")
    if data and kind in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
        return media_part(kind, data)
    described = {name: value for name, value in inner.items() if name not in ("data", "blob")}
    return {
        "type": "text",
        "text": to_json(described | {"note": "its content can't be shown"} if data else described),
    }

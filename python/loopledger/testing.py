"""For testing workflows without a model: stand-ins, and the replay of a recorded run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._providers import ModelError, ModelReply, ModelRequest, OnToken, to_json
from ._replaying import replay

__all__ = ["Scripted", "replay", "tool_call"]


def tool_call(name: str, /, **arguments: Any) -> ModelReply:
    """A reply for `Scripted` that calls a tool. A list of them is one reply with several calls."""
    return ModelReply(tool_calls=[{"id": None, "name": name, "arguments": to_json(arguments)}])


class Scripted:
    """A provider that gives `replies` in order, and keeps the `requests` it got.

    A reply is text, a mapping (sent as JSON), a `tool_call` or a list of them, a `ModelReply`, or an
    exception to raise. Where calls come in no fixed order, `replies` can be a function, plain or
    async, from the request to a reply. Unless a `ModelReply` gives its own counts, each word is a token.
    """

    def __init__(self, replies: Iterable[Any] | Callable[[ModelRequest], Any]) -> None:
        if isinstance(replies, str | Mapping | ModelReply):
            raise TypeError("Scripted takes a list of replies: write Scripted([reply])")
        self._script = replies if callable(replies) else iter(replies)
        self.requests: list[ModelRequest] = []

    def _versioned(self) -> object:
        """Returns what counts toward a node's version. Replies don't, as those of a real model don't."""
        return self._script if callable(self._script) else None

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        self.requests.append(request)
        if callable(self._script):
            scripted = self._script(request)
            reply = _as_reply(await scripted if inspect.isawaitable(scripted) else scripted)
        else:
            spent = ModelError(f"Scripted has no reply left for request {len(self.requests)}: add one")
            reply = _as_reply(next(self._script, spent))
        if on_token:
            for word in re.findall(r"\S+\s*|\s+", reply.text):
                on_token(word)
        if reply.input_tokens or reply.output_tokens:
            return reply
        asked = sum(len(str(message.get("content") or "").split()) for message in request.messages)
        return reply._replace(
            input_tokens=asked, output_tokens=len(reply.text.split()) + len(reply.tool_calls)
        )


def _as_reply(scripted: Any) -> ModelReply:
    if isinstance(scripted, BaseException):
        raise scripted
    if isinstance(scripted, ModelReply):
        return scripted
    if isinstance(scripted, list) and scripted and all(isinstance(part, ModelReply) for part in scripted):
        return ModelReply(tool_calls=[call for part in scripted for call in part.tool_calls])
    return ModelReply(scripted if isinstance(scripted, str) else to_json(scripted))

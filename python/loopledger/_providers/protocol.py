"""What passes between a `generate` node and a provider.

Messages have the shape of OpenAI's chat API, whichever provider they go to. Keys of a message that
start with `_` are loopledger's own: `_error` marks the result of a tool that failed, and `_native`
holds what one provider wants back as it sent it, such as signed reasoning. A chat marks what its user has
not seen as `_unseen`, and `_waiting` has the ids of the tool calls that are paused.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._errors import LoopledgerError

Message = dict[str, Any]
OnToken = Callable[[str], None]

TOOL_MODES = ("auto", "none", "required")  # any other `tool_choice` is the name of a tool


class ModelRequest(NamedTuple):
    """One call to a model."""

    model: str | None
    messages: list[Message]  # they are shared with other calls, and must not be changed
    config: Mapping[str, Any]  # the template's settings
    tools: Sequence[Mapping[str, Any]]  # each has `name`, `description` and `parameters`
    schema: Mapping[str, Any] | None  # the JSON Schema that the answer must fit
    is_correction: bool = False  # the last answer broke the schema


class ModelReply(NamedTuple):
    """A model's answer.

    `stop` is `end`, `max_tokens`, `refusal`, or `pause` if it has more to say. Any other reason means that
    the reply is not whole.
    """

    text: str = ""
    tool_calls: Sequence[Mapping[str, Any]] = ()  # each has `id`, `name`, and `arguments` as JSON text
    input_tokens: int = 0
    output_tokens: int = 0
    stop: str = "end"
    native: Any = None
    cached_tokens: int = 0  # of `input_tokens`, those that were read from the service's cache
    cache_write_tokens: int = 0  # and those that were written to it
    model: str | None = None  # the one that answered
    provider: str | None = None  # its id, which the node fills in
    cost: float | None = None  # in US dollars, where the provider knows it better than the price list


class ModelError(LoopledgerError):
    """A call to a model failed, or can't be made. Only a `retryable` one is tried again."""

    def __init__(
        self,
        message: str,
        retryable: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message, retryable, retry_after, status)
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status


class Provider(Protocol):
    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        """Answer `request`. If the node streams, give `on_token` each piece of the text as it comes."""


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = dict(under)
    for name, value in over.items():
        is_nested = isinstance(value, Mapping) and isinstance(both.get(name), Mapping)
        both[name] = merged(both[name], value) if is_nested else value
    return both


def assistant_message(reply: ModelReply) -> Message:
    message: Message = {"role": "assistant", "content": reply.text}
    if reply.tool_calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": call["arguments"]},
            }
            for call in reply.tool_calls
        ]
    if reply.native:
        message["_native"] = reply.native
    return message

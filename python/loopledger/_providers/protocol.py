"""What passes between a `generate` node and a provider.

Messages have the shape of OpenAI's chat API, whichever provider they go to. Keys of a message that
start with `_` are loopledger's own: `_error` marks the result of a tool that failed, and `_native`
holds what one server wants back as it sent it, such as signed reasoning. A chat marks what its user has
not seen as `_unseen`, and `_waiting` has the ids of the tool calls that are paused.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .._errors import LoopledgerError

Message = dict[str, Any]
OnToken = Callable[[str], None]

TOOL_MODES = ("auto", "none", "required")  # any other `tool_choice` is the name of a tool


class ModelRequest(NamedTuple):
    """What a provider's `complete` method is asked for.

    Attributes:
        model: The model's name.
        messages: The conversation, in the shape of OpenAI's chat API. Other calls share it: don't change it.
        config: The model settings, such as `temperature`.
        tools: The tools on offer, each with `name`, `description` and `parameters`.
        schema: The JSON Schema that the answer must fit, or None.
        is_correction: Whether the model is asked again because its last answer did not fit the schema.
        cache: Whether to ask the service to cache the prompt.
    """

    model: str | None
    messages: list[Message]
    config: Mapping[str, Any]
    tools: Sequence[Mapping[str, Any]]
    schema: Mapping[str, Any] | None
    is_correction: bool = False
    cache: bool = False


class ModelReply(NamedTuple):
    """A model's answer, which a provider's `complete` method returns. Every field has a default.

    Attributes:
        text: What the model said.
        tool_calls: Its calls, each with `id`, `name`, and `arguments` as JSON text.
        input_tokens: The tokens of the request.
        output_tokens: The tokens of the reply.
        stop: Why it stopped: `end`, `max_tokens`, `refusal`, `pause` if it has more to say, or `too_long` if
            the request left no room for an answer. Any other reason means that the reply is incomplete.
        native: Data that the server wants back with this message, such as signed reasoning.
        cached_tokens: How many of the input tokens were read from the service's cache.
        cache_write_tokens: How many of them were written to that cache.
        model: The model that answered.
        provider: The provider's id. The node fills it in.
        cost: In US dollars, if the service reports it.
        cache_write_1h_tokens: How many of `cache_write_tokens` are kept for an hour.
    """

    text: str = ""
    tool_calls: Sequence[Mapping[str, Any]] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    stop: str = "end"
    native: Any = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    model: str | None = None
    provider: str | None = None
    cost: float | None = None
    cache_write_1h_tokens: int = 0


class ModelError(LoopledgerError):
    """A call to a model failed, or can't be made. Each argument is also an attribute, except `message`.

    Args:
        message: What went wrong.
        retryable: Whether the node should try the call again.
        retry_after: How many seconds the server asked it to wait first.
        status: The HTTP status, if there was one.
        too_long: Whether the request was longer than the model accepts.
    """

    def __init__(
        self,
        message: str,
        retryable: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
        too_long: bool = False,
    ) -> None:
        super().__init__(message, retryable, retry_after, status, too_long)
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status
        self.too_long = too_long


class BrokenOff(ModelError):
    """A request got no whole reply after the model may have begun on it, so its tokens are unknown."""


class Refused(ModelError):
    """A model or a filter did not take what the messages say, or they could not be sent."""


def is_refusal(error: Exception) -> bool:
    """Whether a request may have failed for what its messages say, and would do so each time."""
    return isinstance(error, Refused) or (
        isinstance(error, ModelError) and error.status in (400, 403, 422) and not error.retryable
    )


class AskAgain(ModelError):
    """The server refused something that the request can do without, and the next one will leave that out."""

    messages: list[Message] | None = None  # to send in place of those that were refused


class Provider(Protocol):
    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        """Answer `request`. If the node streams, give `on_token` each piece of the text as it comes."""


to_json = json.JSONEncoder(ensure_ascii=False).encode


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two mappings at every depth. `over` wins."""
    both = dict(under)
    for name, value in over.items():
        is_nested = isinstance(value, Mapping) and isinstance(both.get(name), Mapping)
        both[name] = merged(both[name], value) if is_nested else value
    return both


class NativeKey(NamedTuple):
    """The key in a message's `_native` under which one server finds what it sent."""

    kind: str
    place: str

    @classmethod
    def of(cls, kind: str, *server: str | None) -> NativeKey:
        """`server` tells the server from others of its kind. It is hashed, since a URL may be secret."""
        return cls(kind, f"{kind}@{hashlib.sha256(repr(server).encode()).hexdigest()[:8]}")

    def find(self, message: Message) -> Any:
        """Messages that were stored in formats 1 and 2 name only the kind."""
        native = message.get("_native") or {}
        return native.get(self.place) or native.get(self.kind)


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


def text_of(content: Any) -> str:
    """The text of a message's `content`, which is text, null, or a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


_CALLS = ("tool_calls", "tool_call", "tool_use", "function_call")
_WINDOW_IS_FULL = ("model_length", "model_context_window_exceeded")
_STOPS = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token", *_CALLS), "end"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", *_WINDOW_IS_FULL), "max_tokens"),
    **dict.fromkeys(
        ("content_filter", "content_filtered", "guardrail_intervened", "refusal", "sensitive"), "refusal"
    ),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "refusal"),
    "pause_turn": "pause",
}


def stop_of(reason: str, text: str, has_calls: bool) -> str:
    """A service's reason for stopping as a `ModelReply.stop`. An unknown one stays, and fails the reply."""
    word = reason.partition(":")[0].strip().lower()  # Gemini: `content_filter: PROHIBITED_CONTENT`
    if word in _CALLS and not has_calls:
        return f"{reason}, with no call"
    if word in _WINDOW_IS_FULL and (has_calls or not text.strip()):
        return "too_long"
    return _STOPS.get(word, reason)


# What every strict mode takes. With any other keyword the schema is still sent, as a wish.
_PLAIN = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "anyOf",
    "$defs",
    "$ref",
    "title",
    "description",
}


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether a JSON Schema says what each value is. Enforcing an open one would leave its objects empty."""
    return all(
        isinstance(part, Mapping)
        and part.keys() & {"type", "enum", "const", "anyOf", "$ref"}
        and (
            part.get("type") != "object" or (part.get("properties") and not part.get("additionalProperties"))
        )
        and (part.get("type") != "array" or "items" in part)
        for part in _parts(schema)
    )


def is_strict(schema: Mapping[str, Any]) -> bool:
    """Whether OpenAI's strict mode takes a JSON Schema as it is."""
    return is_closed(schema) and all(
        part.keys() <= _PLAIN
        and ("$ref" not in part or len(part) == 1)
        and (
            "properties" not in part
            or ("additionalProperties" in part and {*part.get("required", ())} == {*part["properties"]})
        )
        for part in _parts(schema)
    )


def _parts(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, Mapping):
        inner = [
            *schema.get("properties", {}).values(),
            *schema.get("$defs", {}).values(),
            *schema.get("anyOf", ()),
        ]
        for part in [*inner, schema["items"]] if "items" in schema else inner:
            yield from _parts(part)

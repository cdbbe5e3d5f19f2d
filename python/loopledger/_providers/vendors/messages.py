"""Our messages as pydantic-ai's, and its responses as our replies.

`_native` keeps a response without its answer and its calls' names and arguments, which the message has.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from ..._core import thaw
from ..protocol import Message, ModelError, ModelReply, NativeKey, stop_of, text_of, to_json

_RESPONSE = TypeAdapter(ai.ModelResponse)
_KEPT_FIELDS = {"parts", "model_name", "provider_name", "canonical_system"}


class Translator:
    """Turns our messages into pydantic-ai's, for one model."""

    def __init__(self, key: NativeKey, downloads_images: bool) -> None:
        self._key = key
        self._downloads_images = downloads_images

    def translate(self, messages: list[Message]) -> list[ai.ModelMessage]:
        translated: list[ai.ModelMessage] = []
        calls: dict[str, ai.ToolCallPart] = {}  # the latest with each id that the messages have
        for is_reply, run in groupby(messages, lambda message: message["role"] == "assistant"):
            if not is_reply:
                translated.append(ai.ModelRequest([self._request_part(each, calls) for each in run]))
                continue
            for message in run:
                translated.append(response := self._response(message))
                for call in response.tool_calls if message.get("tool_calls") else ():
                    # Some servers number the calls of each reply anew, and others refuse an id twice.
                    if (id := call.tool_call_id) in calls:
                        call.tool_call_id = f"{id}_{len(translated)}"
                    calls[id] = call
        return translated

    def _request_part(self, message: Message, calls: Mapping[str, ai.ToolCallPart]) -> ai.ModelRequestPart:
        role, content = message["role"], message["content"]
        if role in ("system", "developer"):
            return ai.SystemPromptPart(text_of(content))
        if not isinstance(content, str):
            content = [self._content(part) for part in content]
        if role == "user":
            return ai.UserPromptPart(content)
        id = message["tool_call_id"]
        if (call := calls.get(id)) is None:
            raise ModelError(f"`messages` has a result of the tool call `{id}`, but not that call")
        if message.get("_error"):
            return ai.ToolReturnPart(
                call.tool_name, _bare_error(content), call.tool_call_id, outcome="failed"
            )
        return ai.ToolReturnPart(call.tool_name, content, call.tool_call_id)

    def _content(self, part: Mapping[str, Any]) -> Any:
        match part["type"]:
            case "text":
                return part["text"]
            case "file":
                return _binary(part["file"]["file_data"])
            case "input_audio":
                audio = part["input_audio"]
                kind = {"mp3": "mpeg"}.get(audio["format"], audio["format"])
                return ai.BinaryContent(base64.b64decode(audio["data"]), media_type=f"audio/{kind}")
            case "image_url" if part["image_url"]["url"].startswith("data:"):
                return _binary(part["image_url"]["url"])
            case "image_url" if self._downloads_images:
                raise ModelError("this service fetches no image from a URL: give the image's bytes")
            case "image_url":
                return ai.ImageUrl(part["image_url"]["url"])
        raise ValueError(f"a part of the type {part['type']!r}")

    def _response(self, message: Message) -> ai.ModelResponse:
        text = text_of(message.get("content"))
        calls = [
            ai.ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
            for call in message.get("tool_calls") or ()
        ]
        if kept := self._key.find(message):
            response = _RESPONSE.validate_json(to_json(kept["response"]))
            # Unless the message has been edited since.
            if sum(kept["text_lengths"]) == len(text) and len(response.tool_calls) == len(calls):
                return replace(response, parts=list(_refilled(response, text, kept["text_lengths"], calls)))
        blocks = (message.get("_native") or {}).get("anthropic")
        if blocks and self._key.kind == "pydantic_ai:anthropic":
            return ai.ModelResponse(list(_format1_parts(thaw(blocks), calls)), provider_name="anthropic")
        return ai.ModelResponse([ai.TextPart(text), *calls] if text else calls)


def _bare_error(content: Any) -> Any:
    """Unwraps our `{"error": ...}`, since the library marks a failure in each service's own way."""
    with suppress(ValueError, TypeError, RecursionError):
        match json.loads(content):
            case {"error": str(text), **rest} if not rest:
                return text
    return content


def _binary(url: str) -> ai.BinaryContent:
    head, _, data = url.removeprefix("data:").partition(",")
    content = base64.b64decode(data) if head.endswith(";base64") else unquote_to_bytes(data)
    return ai.BinaryContent(content, media_type=head.split(";")[0])


def _refilled(
    response: ai.ModelResponse, text: str, lengths: list[int], calls: list[ai.ToolCallPart]
) -> Iterator[Any]:
    next_length, next_call, start = iter(lengths).__next__, iter(calls).__next__, 0
    for part in response.parts:
        if isinstance(part, ai.TextPart) and not part.content:
            part.content = text[start : (start := start + next_length())]
        elif isinstance(part, ai.ToolCallPart):
            call = next_call()
            part.tool_name, part.args, part.tool_call_id = call.tool_name, call.args, call.tool_call_id
        yield part


def _format1_parts(blocks: list[dict[str, Any]], calls: list[ai.ToolCallPart]) -> Iterator[Any]:
    """Reads Anthropic's own blocks, which runs and chats of format 1 hold."""
    own: dict[str, Any] = {"provider_name": "anthropic"}
    for block in blocks:
        match block["type"]:
            case "text":
                yield ai.TextPart(block["text"])
            case "thinking":
                yield ai.ThinkingPart(block["thinking"], signature=block.get("signature"), **own)
            case "redacted_thinking":
                yield ai.ThinkingPart("", id="redacted_thinking", signature=block["data"], **own)
            case "server_tool_use":
                yield ai.NativeToolCallPart(block["name"], block["input"], block["id"], **own)
            case "web_search_tool_result":
                yield ai.NativeToolReturnPart("web_search", block["content"], block["tool_use_id"], **own)
            case "tool_use":
                yield calls.pop(0)


def reply_of(response: ai.ModelResponse, key: NativeKey, needs_reason: bool) -> ModelReply | None:
    """Reads a response. None if it was cut short."""
    details = response.provider_details or {}
    reason = details.get("finish_reason")  # the library's own passes filtered and aborted responses
    answer = _answer_parts(response, is_last=reason != "pause_turn")
    text = "".join(part.content for part in answer)
    calls = [
        {
            "id": call.tool_call_id,
            "name": call.tool_name,
            "arguments": call.args if isinstance(call.args, str) and call.args else to_json(call.args or {}),
        }
        for call in response.tool_calls
    ]
    if response.finish_reason == "content_filter":
        stop = "refusal"
    elif (reason is None and needs_reason) or response.state == "interrupted":
        return None
    else:
        stop = stop_of(str(reason or response.finish_reason or "stop"), text, bool(calls))
    usage = response.usage
    return ModelReply(
        text or str(details.get("refusal") or ""),
        calls,
        usage.input_tokens,
        usage.output_tokens,
        stop,
        {key.place: _native(response, answer)} if _has_more(response) else None,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        response.model_name,
        cost=None if usage.cost is None else float(usage.cost),
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )


def _answer_parts(response: ai.ModelResponse, is_last: bool) -> list[ai.TextPart]:
    """The text parts that are the answer: not those marked as commentary, or said before a web search.

    If no text follows, the last of those is the answer after all. Gemini lists its searches after its text.
    """
    answer: list[ai.TextPart] = []
    aside: list[ai.TextPart] = []
    for part in response.parts:
        if isinstance(part, ai.NativeToolCallPart):
            answer, aside = [], answer or aside
        elif isinstance(part, ai.TextPart) and part.content:
            is_commentary = (part.provider_details or {}).get("phase") == "commentary"
            (aside if is_commentary else answer).append(part)
    return answer or (aside if is_last else [])


def _has_more(response: ai.ModelResponse) -> bool:
    """Whether a message's text and calls would not tell it all."""
    return "input_transformations" in (response.provider_details or {}) or any(
        not isinstance(part, ai.TextPart | ai.ToolCallPart) or part.provider_details
        for part in response.parts
    )


def _native(response: ai.ModelResponse, answer: list[ai.TextPart]) -> dict[str, Any]:
    """What `_native` keeps of a response. The answer's parts are left empty, and `_refilled` fills them."""
    kept: dict[str, Any] = _RESPONSE.dump_python(
        response, mode="json", include=_KEPT_FIELDS, exclude_none=True
    )
    lengths, in_answer = [], set(map(id, answer))
    for part, dumped in zip(response.parts, kept["parts"], strict=True):
        dumped.pop("timestamp", None)
        if isinstance(part, ai.TextPart) and (id(part) in in_answer or not part.content):
            dumped["content"] = ""
            lengths.append(len(part.content))
        elif isinstance(part, ai.ToolCallPart):
            dumped.update(tool_name="", args=None, tool_call_id="")
    # This says that Claude has dropped stale thinking, so the next request asks for that at once.
    if dropped := (response.provider_details or {}).get("input_transformations"):
        kept["provider_details"] = {"input_transformations": dropped}
    return {"response": kept, "text_lengths": lengths}

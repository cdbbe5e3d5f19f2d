"""Our messages as pydantic-ai's, and its responses as our replies.

`_native` keeps a response without its text and its calls' names and arguments, which the message has.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from ..._core import thaw
from ..._per_run import run_local
from ..protocol import Message, ModelError, ModelReply, stop_of, text_of, to_json
from .plain_messages import answer, question, request

_RESPONSE = TypeAdapter(ai.ModelResponse)
_KEPT_FIELDS = {"parts", "model_name", "provider_name", "canonical_system"}
_SPARE_TRANSLATIONS = 4096


class Translator:
    def __init__(self, system: str, downloads_images: bool) -> None:
        self._system = system
        self._downloads_images = downloads_images
        self.native_key = f"pydantic_ai:{system}"

    def translate(self, messages: list[Message]) -> list[ai.ModelMessage]:
        # By identity: a chat that grows within a run keeps its message objects.
        known: dict[int, tuple[Message, Any]] = run_local(self, dict)
        if len(known) > 4 * len(messages) + _SPARE_TRANSLATIONS:
            known.clear()
        # The last request, up to its last reply, is often how this one begins.
        last: list[tuple[list[Message], list[ai.ModelMessage]]] = run_local(
            (self, "last"), lambda: [([], [])]
        )
        begun, translated = last[0]
        start, translated = (len(begun), translated.copy()) if messages[: len(begun)] == begun else (0, [])
        parts: list[Any] | None = None  # of the request under way
        for message in messages[start:]:
            role, content = message["role"], message.get("content")
            # Most messages are plain text, and a chat's are all new to the run.
            if role == "user" and type(content) is str:
                made: Any = question(content)
            elif role == "assistant" and content and type(content) is str and len(message) == 2:
                made = answer(content)
            elif entry := known.get(id(message)):
                made = entry[1]
            else:
                made = self._translate_one(message, translated)
                known[id(message)] = message, made
            if role == "assistant":
                translated.append(made)
                parts = None
            elif parts is None:
                parts = [made]
                translated.append(request(parts))
            else:
                parts.append(made)
        unanswered = len(parts or ())
        last[0] = messages[: len(messages) - unanswered], translated[: len(translated) - bool(unanswered)]
        return translated

    def _translate_one(self, message: Message, before: list[ai.ModelMessage]) -> Any:
        role, content = message["role"], message.get("content")
        if role == "assistant":
            return self._response(message)
        if role in ("system", "developer"):
            return ai.SystemPromptPart(text_of(content))
        if not isinstance(content, str):
            content = [self._content(part) for part in message["content"]]
        if role == "user":
            return ai.UserPromptPart(content)
        id = message["tool_call_id"]
        names = (
            call.tool_name
            for earlier in reversed(before)
            if isinstance(earlier, ai.ModelResponse)
            for call in earlier.tool_calls
            if call.tool_call_id == id
        )
        if (name := next(names, None)) is None:
            raise ModelError(f"`messages` has a result of the tool call `{id}`, but not that call")
        if message.get("_error"):
            return ai.ToolReturnPart(name, _bare_error(content), id, outcome="failed")
        return ai.ToolReturnPart(name, content, id)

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
        native = message.get("_native") or {}
        if kept := native.get(self.native_key):
            response = _RESPONSE.validate_json(to_json(kept["response"]))
            # Unless the message has been edited since.
            if sum(kept["text_lengths"]) == len(text) and len(response.tool_calls) == len(calls):
                return replace(response, parts=list(_refilled(response, text, kept["text_lengths"], calls)))
        if self._system == "anthropic" and (blocks := native.get("anthropic")):
            return ai.ModelResponse(list(_format1_parts(thaw(blocks), calls)), provider_name="anthropic")
        return ai.ModelResponse([ai.TextPart(text), *calls] if text else calls)


def _bare_error(content: Any) -> Any:
    """The library marks a failure in each service's own way, which for most is another `{"error": ...}`."""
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
        if isinstance(part, ai.TextPart):
            part.content = text[start : (start := start + next_length())]
        elif isinstance(part, ai.ToolCallPart):
            call = next_call()
            part.tool_name, part.args, part.tool_call_id = call.tool_name, call.args, call.tool_call_id
        yield part


def _format1_parts(blocks: list[dict[str, Any]], calls: list[ai.ToolCallPart]) -> Iterator[Any]:
    """Runs and chats of format 1 hold Anthropic's own blocks."""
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


def reply_of(response: ai.ModelResponse, native_key: str, needs_reason: bool) -> ModelReply | None:
    """None if the response was cut short. The library's own verdict passes filtered and aborted ones."""
    details = response.provider_details or {}
    texts = [part.content for part in response.parts if isinstance(part, ai.TextPart)]
    calls = [
        {
            "id": call.tool_call_id,
            "name": call.tool_name,
            "arguments": call.args if isinstance(call.args, str) and call.args else to_json(call.args or {}),
        }
        for call in response.tool_calls
    ]
    reason = details.get("finish_reason")
    if response.finish_reason == "content_filter":
        stop = "refusal"
    elif (reason is None and needs_reason) or response.state == "interrupted":
        return None
    else:
        stop = stop_of(str(reason or response.finish_reason or "stop"), "".join(texts), bool(calls))
    usage = response.usage
    return ModelReply(
        "".join(texts) or str(details.get("refusal") or ""),
        calls,
        usage.input_tokens,
        usage.output_tokens,
        stop,
        {native_key: {"response": _skeleton(response), "text_lengths": [*map(len, texts)]}}
        if _has_more(response)
        else None,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        response.model_name,
    )


def _has_more(response: ai.ModelResponse) -> bool:
    """Whether a message's text and calls would not tell it all."""
    return "input_transformations" in (response.provider_details or {}) or any(
        not isinstance(part, ai.TextPart | ai.ToolCallPart) or part.provider_details
        for part in response.parts
    )


def _skeleton(response: ai.ModelResponse) -> dict[str, Any]:
    kept: dict[str, Any] = _RESPONSE.dump_python(
        response, mode="json", include=_KEPT_FIELDS, exclude_none=True
    )
    for part in kept["parts"]:
        part.pop("timestamp", None)
        if part["part_kind"] == "text":
            part["content"] = ""
        elif part["part_kind"] == "tool-call":
            part.update(tool_name="", args=None, tool_call_id="")
    # This says that Claude has dropped stale thinking, so the next request asks for that at once.
    if dropped := (response.provider_details or {}).get("input_transformations"):
        kept["provider_details"] = {"input_transformations": dropped}
    return kept

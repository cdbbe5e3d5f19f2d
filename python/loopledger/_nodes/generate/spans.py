"""Spans for model calls and tool calls, by OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from ..._providers import Message, ModelReply, ModelRequest, OnToken, to_json
from ..._tracing import FrameSpan, execution_key, frame_spans, tracer_of

if TYPE_CHECKING:
    from ..._core import Context

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SETTINGS = {name: name for name in ("temperature", "top_p", "top_k", "max_tokens", "seed")} | {
    "stop": "stop_sequences"
}
_REASONS = {"end": "stop", "max_tokens": "length", "refusal": "content_filter", "pause": "pause"}


class Spans:
    """Opens the spans of one `generate` node."""

    def __init__(self, provider: Any) -> None:
        self._tracer = tracer_of(provider)
        self._has_content = os.environ.get(_CONTENT_VARIABLE, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )

    def around_model(self, candidate: Any) -> Callable[[ModelRequest, OnToken | None], Awaitable[ModelReply]]:
        async def complete(request: ModelRequest, on_token: OnToken | None) -> ModelReply:
            name = f"chat {request.model or ''}".strip()
            attributes = self._of_request(
                candidate.id if candidate.kind == "openai_compatible" else candidate.kind, request
            )
            with self._tracer.start_as_current_span(
                name, kind=trace.SpanKind.CLIENT, attributes=attributes
            ) as span:
                try:
                    reply: ModelReply = await candidate.provider.complete(request, on_token)
                except Exception as error:
                    span.set_attribute(
                        "error.type", str(getattr(error, "status", None) or type(error).__name__)
                    )
                    raise
                span.set_attributes(self._of_reply(reply))
                if reply.stop == "refusal" or reply.stop not in _REASONS:
                    span.set_status(trace.StatusCode.ERROR, reply.stop)
                return reply

        return complete

    def _of_request(self, provider: str, request: ModelRequest) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            "operation.name": "chat",
            "provider.name": _PROVIDERS.get(provider, provider),
            "request.model": request.model,
            "output.type": "json" if request.schema else None,
            **{f"request.{known}": request.config.get(name) for name, known in _SETTINGS.items()},
        }
        if self._has_content:
            messages = [{"role": each["role"], "parts": list(_parts(each))} for each in request.messages]
            attributes["input.messages"] = to_json(messages)
            if request.tools:
                attributes["tool.definitions"] = to_json(
                    [{"type": "function", **tool} for tool in request.tools]
                )
        return _named(attributes)

    def _of_reply(self, reply: ModelReply) -> dict[str, Any]:
        reason = (
            "tool_call" if reply.tool_calls and reply.stop == "end" else _REASONS.get(reply.stop, "error")
        )
        attributes: dict[str, Any] = {
            "response.model": reply.model,
            "response.finish_reasons": [reason],
            "usage.input_tokens": reply.input_tokens,
            "usage.output_tokens": reply.output_tokens,
            "usage.cache_read.input_tokens": reply.cached_tokens or None,
            "usage.cache_creation.input_tokens": reply.cache_write_tokens or None,
        }
        if self._has_content:
            calls = [{"id": call.get("id"), "function": call} for call in reply.tool_calls]
            parts = list(_parts({"role": "assistant", "content": reply.text, "tool_calls": calls}))
            attributes["output.messages"] = to_json(
                [{"role": "assistant", "parts": parts, "finish_reason": reason}]
            )
        return _named(attributes)

    def around_children(
        self, ctx: Context, calls: Sequence[Any], first: int, stack: ExitStack
    ) -> dict[Any, FrameSpan]:
        """Makes a span around each tool's steps. A call that is only replayed has no steps, and no span."""
        spans = {}
        for number, call in enumerate(calls, first):
            frame = f"{execution_key(ctx)}/{number}"
            spans[call] = frame_spans()[frame] = self._of_tool(call, stack)
            stack.callback(frame_spans().pop, frame, None)
        return spans

    def around_server_call(self, call: Any, stack: ExitStack) -> FrameSpan:
        span = self._of_tool(call, stack)
        stack.enter_context(trace.use_span(span.started()))
        return span

    def _of_tool(self, call: Any, stack: ExitStack) -> FrameSpan:
        attributes = {
            "operation.name": "execute_tool",
            "tool.name": call.name,
            "tool.call.id": call.id,
            "tool.type": "function",
        }
        if self._has_content:
            attributes["tool.call.arguments"] = to_json(call.arguments)
        span = FrameSpan(self._tracer, f"execute_tool {call.name}", _named(attributes))

        def end() -> None:
            content = call.result["content"] if call.result and self._has_content else None
            text = to_json(list(_content_parts(content))) if isinstance(content, list) else content
            span.end(_named({"tool.call.result": text}))

        stack.callback(end)
        return span


def _named(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items() if value is not None}


def _parts(message: Message) -> Iterator[dict[str, Any]]:
    content = message.get("content")
    if message["role"] == "tool":
        response = content if isinstance(content, str) else list(_content_parts(content))
        yield {"type": "tool_call_response", "id": message["tool_call_id"], "response": response}
        return
    yield from _content_parts(content)
    for call in message.get("tool_calls") or ():
        function = call["function"]
        yield {
            "type": "tool_call",
            "id": call["id"],
            "name": function["name"],
            "arguments": function["arguments"],
        }


def _content_parts(content: Any) -> Iterator[dict[str, Any]]:
    """A message's content as a span's parts. An image or a file is given only by its type."""
    for part in (
        [{"type": "text", "text": content}] if content and isinstance(content, str) else content or ()
    ):
        yield {"type": "text", "content": part["text"]} if part["type"] == "text" else {"type": part["type"]}

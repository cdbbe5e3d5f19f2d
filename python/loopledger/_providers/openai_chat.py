"""OpenAI's chat completions, which most other servers speak too."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

from .clients import import_extra, kept, sdk_client
from .failures import MALFORMED, Failures, bad_messages
from .protocol import (
    TOOL_MODES,
    Message,
    ModelReply,
    ModelRequest,
    NativeKey,
    OnToken,
    is_strict,
    merged,
    stop_of,
    text_of,
    to_json,
)
from .services import Service
from .settings import Endpoint, Settings

# Models want their reasoning back in the field that it came in, in all messages of a turn that called tools.
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING = (*_REASONING_TEXTS, "reasoning_details")


def check(endpoint: Endpoint) -> None:
    import_extra("openai", "openai")


async def send(
    settings: Settings,
    endpoint: Endpoint,
    failures: Failures,
    request: ModelRequest,
    json_mode: str,
    on_token: OnToken | None,
) -> ModelReply:
    sdk = import_extra("openai", "openai")
    key = NativeKey.of(settings.service.id, *endpoint.server_of(request.model))
    try:
        body = _request_body(request, settings.service, key, json_mode, on_token is not None)
    except MALFORMED as error:
        raise bad_messages(error) from None
    client = await kept(settings, endpoint, sdk_client)
    # `post` gives plain JSON. The typed methods lack other servers' fields, and cost a model per chunk.
    post = partial(
        client.sdk_client.post,
        "/chat/completions",
        cast_to=object,
        body=body,
        options={"headers": client.headers},
    )
    try:
        if on_token is None:
            answer = await post()
        else:
            async with await post(stream=True, stream_cls=sdk.AsyncStream[object]) as stream:
                answer = await _join_stream(stream, on_token)
    except Exception as error:
        if isinstance(error, sdk.APIStatusError) and error.status_code >= 300:
            raise failures.of_status(error.status_code, error.body, error.response.headers) from None
        if isinstance(error, sdk.APIError) and error.body is not None:
            raise failures.within_reply(error.body) from None
        raise failures.of_exception((isinstance(error, sdk.APIError) and error.__cause__) or error) from None
    if answer is None and on_token:
        raise failures.cut_short()
    with suppress(*MALFORMED):
        if reported := answer.get("error") or answer["choices"][0].get("error"):
            raise failures.within_reply(reported)
        return _read_reply(answer, key, request.messages[-1]["role"] == "tool")
    raise failures.not_a_reply(answer)


def _request_body(
    request: ModelRequest, service: Service, key: NativeKey, json_mode: str, stream: bool
) -> dict[str, Any]:
    body = {
        "model": request.model,
        "messages": list(_messages(request.messages, service, key)),
        **service.always,
    }
    config = dict(request.config)
    extra = config.pop("extra_body", {})
    if (choice := config.get("tool_choice", "auto")) not in TOOL_MODES:
        config["tool_choice"] = {"type": "function", "function": {"name": choice}}
    for name, value in config.items():
        body.update(service.spelling[name](value) if name in service.spelling else {name: value})
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.schema and json_mode == "json_schema":
        demand = {"name": "answer", "schema": request.schema, "strict": is_strict(request.schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": demand}
    elif request.schema and json_mode == "json_object":
        body["response_format"] = {"type": "json_object"}
    if stream:
        body.update(stream=True, stream_options={"include_usage": True})
    return merged(body, extra)


def _messages(messages: list[Message], service: Service, key: NativeKey) -> Iterator[Message]:
    """The messages as this server takes them."""
    shown: list[Any] = []  # a tool's message holds only text, so its images follow the round's results
    blank_reasoning = service.blank_reasoning
    for message in messages:
        role, content = message["role"], message.get("content")
        if shown and role != "tool":
            yield {"role": "user", "content": shown}
            shown = []
        if len(message) == 2 and isinstance(content, str):
            yield message
            continue
        sent = {name: value for name, value in message.items() if not name.startswith("_")}
        sent.update(key.find(message) or {})
        if calls := sent.get("tool_calls"):
            signatures: Iterator[Any] = chain(sent.pop("signatures", [service.blank_signature]), repeat({}))
            sent["tool_calls"] = [call | extra for call, extra in zip(calls, signatures, strict=False)]
            # A server that has sent its reasoning in a field may demand that field with every call.
            blank_reasoning = blank_reasoning or {name: "" for name in _REASONING_TEXTS if name in sent}
            sent = {**blank_reasoning, **sent}
        if isinstance(content, list) and service.files_as_images:
            sent["content"] = content = [*map(_as_image, content)]
        if role == "tool" and isinstance(content, list):
            sent["content"] = text_of(content) or "The result follows."
            if media := [part for part in content if part["type"] != "text"]:
                shown += [{"type": "text", "text": f"From tool call {sent['tool_call_id']}:"}, *media]
        yield sent
    if shown:
        yield {"role": "user", "content": shown}


def _as_image(part: Mapping[str, Any]) -> Mapping[str, Any]:
    if part["type"] != "file":
        return part
    return {"type": "image_url", "image_url": {"url": part["file"]["file_data"]}}


def _read_reply(body: Any, key: NativeKey, tools_ran: bool) -> ModelReply:
    choice = body["choices"][0]
    message = choice.get("message") or {}  # Gemini leaves it out of a filtered reply
    calls, native = [], {}
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = function.get("arguments") or "{}"
        text = arguments if isinstance(arguments, str) else to_json(arguments)
        calls.append({"id": call.get("id"), "name": function.get("name"), "arguments": text})
    if calls or tools_ran:
        native = {name: message[name] for name in _REASONING if message.get(name) is not None}
    # Gemini signs its calls.
    signatures = [
        {name: call[name] for name in call.keys() & {"extra_content"}}
        for call in message.get("tool_calls") or ()
    ]
    if any(signatures):
        native["signatures"] = signatures
    usage = body.get("usage") or {}
    input_tokens = int(usage.get("prompt_tokens") or 0)
    # Gemini and xAI count reasoning in the total only.
    output_tokens = max(
        int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - input_tokens
    )
    details = usage.get("prompt_tokens_details") or usage
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    refusal = message.get("refusal")
    text = str(refusal or text_of(message.get("content")))
    return ModelReply(
        text,
        calls,
        input_tokens,
        output_tokens,
        "refusal" if refusal else stop_of(choice.get("finish_reason") or "stop", text, bool(calls)),
        {key.place: native} if native else None,
        cached_tokens=int(cached or 0),
        cache_write_tokens=int(details.get("cache_write_tokens") or 0),
        model=body.get("model"),
        cost=_reported_cost(usage),
    )


def _reported_cost(usage: Mapping[str, Any]) -> float | None:
    """The `cost` that OpenRouter and some gateways add. With the user's own key it is only their fee."""
    if not isinstance(cost := usage.get("cost"), int | float):
        return None
    upstream = usage.get("is_byok") and (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return float(cost + (upstream or 0))


async def _join_stream(chunks: AsyncIterable[Any], on_token: OnToken) -> dict[str, Any] | None:
    """Joins a stream into the body that an unstreamed call would have got. None if it was cut short."""
    texts: dict[str, list[str]] = {name: [] for name in ("content", "refusal", *_REASONING_TEXTS)}
    details: list[dict[str, Any]] = []
    calls = _Calls()
    finish_reason = usage = model = None
    async for chunk in chunks:
        usage = chunk.get("usage") or usage
        model = chunk.get("model") or model
        for choice in chunk.get("choices") or ():
            if choice.get("error"):
                return {"error": choice["error"]}
            finish_reason = choice.get("finish_reason") or finish_reason
            usage = choice.get("usage") or usage  # where Moonshot puts it
            delta = choice.get("delta") or {}
            for name, pieces in texts.items():
                if text := text_of(delta.get(name)):
                    pieces.append(text)
                    if name == "content":
                        on_token(text)
            for fragment in delta.get("reasoning_details") or ():
                _add_reasoning(details, fragment)
            for piece in delta.get("tool_calls") or ():
                calls.add(piece)
    if finish_reason is None:
        return None
    message: Message = {name: "".join(pieces) or None for name, pieces in texts.items()}
    message.update(tool_calls=calls.joined(), reasoning_details=details or None)
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage, "model": model}


def _add_reasoning(details: list[dict[str, Any]], fragment: Mapping[str, Any]) -> None:
    """Joins the fragments of a reasoning block, whose signature is valid only beside its whole text."""
    last = details[-1] if details else {}
    is_same_block = last and all(last.get(name) == fragment.get(name) for name in ("type", "index"))
    if not is_same_block or "data" in fragment or last.get("signature"):
        details.append(dict(fragment))
        return
    for name, value in fragment.items():
        if value:
            last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value


class _Calls:
    """Joins the pieces of streamed tool calls.

    Some servers give all calls the same index or id, or none; some repeat the name in every piece.
    """

    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []

    def add(self, piece: Mapping[str, Any]) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = to_json(arguments)
        call = self._continued_by(piece)
        if call is None or _is_another(call, name, arguments):
            name = name or (call and call["name"])
            call = {"index": piece.get("index"), "id": piece.get("id"), "name": "", "arguments": []}
            self._calls.append(call)
        call["id"] = call["id"] or piece.get("id")
        call["name"] = name or call["name"]
        call["arguments"].append(arguments)
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]

    def _continued_by(self, piece: Mapping[str, Any]) -> dict[str, Any] | None:
        index, id = piece.get("index"), piece.get("id")
        # Only a piece with a name can begin a call, whatever its id.
        is_named = (piece.get("function") or {}).get("name")
        at_index = [call for call in reversed(self._calls) if index in (None, call["index"])]
        with_id = [call for call in at_index if not id or not call["id"] or id == call["id"]]
        return next(iter(with_id if with_id or is_named else at_index), None)

    def joined(self) -> list[dict[str, Any]]:
        return [
            call | {"function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls
        ]


def _is_another(call: Mapping[str, Any], name: str | None, arguments: str) -> bool:
    """Whether a piece names another tool, or opens arguments after those of `call` are whole."""
    if name and call["name"] and name != call["name"]:
        return True
    if not arguments.lstrip().startswith("{"):
        return False
    try:
        json.loads("".join(call["arguments"]))
    except (ValueError, RecursionError):
        return False
    return True

"""A model call in words, for the terminal and the timeline. It takes a `ModelCall` as a mapping."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._values import readable_json
from . import wording

RECURRING = ("settings", "system", "tools", "schema")


def headline(call: Mapping[str, Any]) -> str:
    who = "/".join(filter(None, (call["provider"], call["model"])))
    if call["error"] is not None:
        return f"{who} failed: {call['error']}"
    spent = wording.tokens(call) or "no tokens reported"
    return f"{who}: {spent}{', cost unknown' if call['cost'] is None else ''}"


def messages_of(call: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    if call["earlier"]:
        yield "earlier", wording.counted(call["earlier"], "message")
    for message in call["messages"]:
        content = message.get("content") or ""
        lines = [content] if isinstance(content, str) else [*map(_part, content)]
        lines += [
            f"calls {readable_json(each.get('function', each))}" for each in message.get("tool_calls") or ()
        ]
        yield message["role"], "\n".join(filter(None, lines))


def _part(part: Any) -> str:
    """The base64 of an image or a file would bury the text."""
    text = part.get("text") if isinstance(part, Mapping) else None
    return text if isinstance(text, str) else wording.preview(part, 120)

"""Turns a node's `images` and `files` into parts of the user's message. Their bytes tell their types."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

from ..._chats import media_part, media_type_of
from ..._providers.protocol import Message, ModelError

if TYPE_CHECKING:
    from ..._compile import NodeSetup

_FORMS = {
    "image": "is not an image: give an http(s) URL, a data: URL, or the bytes or base64 of a PNG, JPEG, GIF "
    "or WebP file (paths are not read)",
    "file": "is not a file that can be sent: give the bytes of a PDF, an image or UTF-8 text, or a data: URL "
    "with the file's type (paths and URLs are not read)",
}


class Attachments:
    def __init__(self, setup: NodeSetup) -> None:
        self._kinds: dict[str, str] = {}  # by variable
        for kind in _FORMS:
            for index, binding in enumerate(setup.config.get(f"{kind}s", ())):
                setup.bind(f"@{kind}{index}", binding, f"{kind}s", index)
                self._kinds[f"@{kind}{index}"] = kind
            self._kinds[f"@{kind}s"] = kind  # those that a flow passes with its call

    def user_message(self, text: str, variables: Mapping[str, Any]) -> list[Message]:
        """The message that this call adds to the chat, if it has anything to say."""
        parts = [
            _part(item, kind)
            for name, kind in self._kinds.items()
            for item in _flatten(variables.get(name))
            if item != ""
        ]
        if not parts:
            return [{"role": "user", "content": text}] if text else []
        return [{"role": "user", "content": [{"type": "text", "text": text}, *parts] if text else parts}]


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flatten(item)
    elif value is not None:
        yield value


def _part(item: Any, kind: str) -> dict[str, Any]:
    if kind == "image" and isinstance(item, str) and item.startswith(("http://", "https://")):
        return {"type": "image_url", "image_url": {"url": item}}
    with suppress(ValueError):
        content, declared = _content(item)
        declared = media_type_of(content) or declared
        is_text = declared.startswith("text/") or (not declared and isinstance(item, bytes))
        if is_text and kind == "file" and content:
            text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            if "\0" not in text:
                return {"type": "text", "text": text}
        elif declared and not is_text:
            return media_part(declared, base64.b64encode(content).decode())
    raise ModelError(f"{item[:60] if isinstance(item, str | bytes) else item!r:.70} {_FORMS[kind]}")


def _content(item: Any) -> tuple[bytes, str]:
    """The bytes, and their media type if it is given. Raises ValueError if there are none."""
    if isinstance(item, bytes):
        return item, ""
    if not isinstance(item, str):
        raise ValueError
    head, _, data = item[5:].partition(",") if item.startswith("data:") else (";base64", "", item)
    media_type = head.split(";")[0]
    if head.endswith(";base64"):
        data = "".join(data.split())
        return base64.b64decode(data + "=" * (-len(data) % 4), validate=True), media_type
    return unquote_to_bytes(data), media_type

"""The messages of a chat: what a user may send, and how a tool's result or failure is told to a model.

Messages have the shape of OpenAI's chat API. Keys that start with `_` are loopledger's own.
"""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._core import Kept
from .._errors import InputError
from .._values import readable, readable_json

Message = dict[str, Any]
Part = dict[str, Any]
Said = str | bytes | Sequence[str | bytes]
"""What a user sends: text, the bytes of an image or a PDF, or a list of those."""

UNSEEN = "_unseen"  # marks a message that only the model gets
SUMMARY = "_summary"  # marks the message that stands for a chat's oldest turns
WAITING = "_waiting"  # on a message with tool calls: the ids of those that are paused

TOOL_FAILED = "the tool failed"
_TOOL_ERROR = "ToolError: "  # how the journal marks the only text that it keeps of a tool's failure
_MOST_BYTES_AS_TEXT = 1000  # enough for a hash or a key
_MEDIA = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)|(?:\xef\xbb\xbf)?\s*(?P<pdf>%PDF-)",
    re.S,
)


def is_seen(message: Mapping[str, Any]) -> bool:
    """Whether the chat's user has seen this message."""
    return message["role"] != "tool" and not message.get("tool_calls") and UNSEEN not in message


def text_of(message: Mapping[str, Any]) -> str:
    """Returns a message's text, without its images and files."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def user_message(said: Said) -> Message:
    """Makes the message for what a user sends. Raises `InputError` for what no model can read."""
    items = said if isinstance(said, list | tuple) else [said]
    parts = [*map(_users_part, items)]
    if not parts:
        raise InputError("the message is an empty list")
    message = {"role": "user", "content": parts}
    return message | {"content": text_of(message)} if all("text" in part for part in parts) else message


def _users_part(item: object) -> Part:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    if not isinstance(item, bytes):
        raise InputError(
            f"a message is text, an image or PDF as bytes, or a list of those, not {type(item).__name__}"
        )
    if (media_type := media_type_of(item)) is None:
        raise InputError(f"the bytes {item[:20]!r} in the message are no PNG, JPEG, GIF, WebP or PDF file")
    return media_part(media_type, base64.b64encode(item).decode())


def summary_message(text: str) -> Message:
    """Makes the message that stands for summarised turns. It retells a user's words, so it has that role."""
    content = f"(A summary of this chat's earlier turns, which are left out.)\n{text}"
    return {"role": "user", "content": content, UNSEEN: True, SUMMARY: True}


def media_type_of(content: bytes) -> str | None:
    """Returns the media type of an image or a PDF, told by its first bytes, and None for anything else."""
    found = _MEDIA.match(content)
    return found and ("application/pdf" if found.lastgroup == "pdf" else f"image/{found.lastgroup}")


def media_part(media_type: str, data: str) -> Part:
    """Makes the part of a message that holds an image or a file. `data` is base64."""
    url = f"data:{media_type};base64,{data}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    name = f"document{mimetypes.guess_extension(media_type) or ''}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def returned_value(output: Any) -> Any:
    """Returns what a tool gave: its output `result` if it has no other, and else all its outputs."""
    fields = output.fields() if isinstance(output, Kept) else output
    return fields["result"] if isinstance(fields, dict) and fields.keys() == {"result"} else output


def tool_result(value: Any) -> Message:
    """Tells a model what a tool gave: as text or JSON, and then the images and PDFs in it."""
    files: list[Part] = []

    def without_files(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: without_files(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(without_files, value)]
        if isinstance(value, bytes) and (media_type := media_type_of(value)):
            files.append(media_part(media_type, base64.b64encode(value).decode()))
            return f"[attachment {len(files)}: {media_type}]"
        if isinstance(value, bytes) and len(value) > _MOST_BYTES_AS_TEXT:
            return f"[{len(value)} bytes that can't be shown]"
        return value

    if isinstance(value, Kept) and value.is_beyond_json:
        value = without_files(value.plain())
    told = readable(value)
    text = told if isinstance(told, str) else readable_json(told)
    return {"content": [{"type": "text", "text": text}, *files] if files else text}


def tool_failure(reason: str) -> Message:
    """Tells a model that a tool failed."""
    return {"content": readable_json({"error": reason or TOOL_FAILED}), "_error": True}


def tool_error_in(failure: str) -> str | None:
    """Returns the text of a `ToolError` from the journal's note of a failure, or None for any other."""
    return failure.removeprefix(_TOOL_ERROR) if failure.startswith(_TOOL_ERROR) else None

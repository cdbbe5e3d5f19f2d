"""Scalars by YAML 1.2's core schema. PyYAML's own rules are 1.1's, where `no` is false and `1:30` is 90."""

from __future__ import annotations

import math
import re
from typing import Any

from .limits import MAX_DIGITS
from .wording import quote

TAG_PREFIX = "tag:yaml.org,2002:"
WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
NUMBER_STARTS = "0123456789+-."

NUMBER = (
    r"(?:(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))\Z"
)
_TAGGED_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float}


def number_or_text(text: str) -> int | float | str:
    """The value of an unquoted scalar that is none of `WORDS`. ValueError if JSON has no such number."""
    if text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS:
        return int(text)
    found = re.match(NUMBER, text)
    if not found:
        return text
    if found.lastgroup == "decimal" and len(text) <= MAX_DIGITS:
        return int(text)
    if found.lastgroup == "prefixed" and len(text) <= MAX_DIGITS // 2:
        return int(text, 0)
    if found.lastgroup == "float" and math.isfinite(number := float(text)):
        return number
    raise ValueError(f"this number is not finite, or has more than {MAX_DIGITS:,} digits")


def tagged(tag: str, text: str) -> Any:
    """The value of a scalar with an explicit tag. ValueError unless it is one of JSON's kinds."""
    name = tag.removeprefix(TAG_PREFIX)
    if name in ("str", "!"):
        return text
    if name not in _TAGGED_TYPES:
        raise ValueError(unknown_tag(tag))
    value = WORDS[text] if text in WORDS else number_or_text(text)
    if name == "float" and type(value) is int:
        value = number_or_text(f"{value}.0")
    if type(value) is not _TAGGED_TYPES[name]:
        raise ValueError(f"this value is not a valid `!!{name}`")
    return value


def unknown_tag(tag: str) -> str:
    # What follows a single `!` was meant as a value, and may be a secret.
    name = quote(tag.replace(TAG_PREFIX, "!!")) if tag.startswith(TAG_PREFIX) else "what starts with `!`"
    return f"YAML reads {name} as a tag, and a workflow has no such tag"

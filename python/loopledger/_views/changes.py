"""Shows how two values differ, as the lines of a unified diff."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from .._core import Kept
from .._results import differing_fields
from .._values import readable, readable_json

_CONTEXT = 2
_SHOWN_LINES = 80
_SHOWN_CHARACTERS = 400
# difflib takes the square of what differs.
_COMPARED_LINES = 1000


def changed_fields(then: Kept, now: Kept) -> list[str]:
    """Returns the lines of a diff of the fields in which two mappings differ."""
    before, after = then.fields(), now.fields()
    names = differing_fields(then, now)
    return changed_parts(
        *({name: each[name].read_only() for name in names if name in each} for each in (before, after))
    )


def changed_parts(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    lines = []
    for name in {**now, **then}:
        old, new = (
            _lines(each[name], then.get(name), now.get(name)) if name in each else [] for each in (then, now)
        )
        lines += [
            f"{name}:",
            *(f"  {line}" for line in _diff(old, new) or ["(they look alike, but differ in type)"]),
        ]
    more = [f"and {len(lines) - _SHOWN_LINES:,} more lines"] if len(lines) > _SHOWN_LINES else []
    return lines[:_SHOWN_LINES] + more


def _lines(value: Any, *both: Any) -> list[str]:
    """Splits a value's JSON into lines. Text is not quoted, unless it could pass for the other's JSON."""
    is_text = isinstance(value, str) and all(isinstance(each, str | None) for each in both)
    return (value if is_text else readable_json(readable(value), 1)).split("\n")


def _diff(old: list[str], new: list[str]) -> list[str]:
    start = max(shared_length(old, new) - _CONTEXT, 0)
    old, new = (each[start : start + _COMPARED_LINES] for each in (old, new))
    lines = list(islice(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""), 3, None))
    # Of long lines, the part is shown in which the first two differ.
    changed = [next((line[1:] for line in lines if line[0] == sign), "") for sign in "-+"]
    skipped = max(shared_length(*changed) - _SHOWN_CHARACTERS // 4, 0)
    return ["..." if line[0] == "@" else f"{line[0]} {_cut(line[1:], skipped)}" for line in lines]


def shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    """Returns the length of their common start."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (before, after) in pairs if before != after), min(len(old), len(new)))


def _cut(line: str, skipped: int) -> str:
    if len(line) <= _SHOWN_CHARACTERS:
        return line
    start = skipped if skipped < len(line) else 0
    end = start + _SHOWN_CHARACTERS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")

"""Which names stand for a secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._core import LEFT_OUT

SECRET_KEY = (
    r"(?i)api[-_]?key|x-api-key|password|passwd|token|secret|authorization"
    r"|(?:access|api|auth|bearer|refresh)[-_]?token|client[-_]?secret|(?:private|secret)[-_]?key"
)
SECRET_NAME = r"(?i)api[-_ ]?key|(?<![a-z])(?:auth(?:orization)?|token|secret|password)(?![a-z])"


def without_secrets(name: object, literal: Any, is_secret: bool = False) -> Any:
    """A binding's literal as `redact` would leave it. The very same object if it holds no secret."""
    is_secret = is_secret or (isinstance(name, str) and re.fullmatch(SECRET_KEY, name) is not None)
    if not isinstance(literal, Mapping | list | tuple):
        return LEFT_OUT if is_secret and literal is not None and not isinstance(literal, bool) else literal
    entries = list(literal.items() if isinstance(literal, Mapping) else enumerate(literal))
    shown = {key: without_secrets(key, value, is_secret) for key, value in entries}
    if all(shown[key] is value for key, value in entries):
        return literal
    return shown if isinstance(literal, Mapping) else list(shown.values())


def may_hold_a_secret(line: str) -> bool:
    """For a line of Python."""
    return any(map(names_a_value, re.finditer(SECRET_NAME, line)))


def names_a_value(found: re.Match[str]) -> bool:
    return found.string[found.end() : found.end() + 8].lstrip("\"' \t").startswith((":", "="))

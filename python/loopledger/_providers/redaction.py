"""Keeps a key out of everything that a server sends back."""

from __future__ import annotations

from typing import Any

from .protocol import OnToken

MASK = "[redacted]"
_WITHOUT_TEXT = (int, float, type(None))


def is_placeholder(key: str) -> bool:
    """Local servers take any word as a key (`none`, `ollama`). Masking that word would spoil answers."""
    return len(key) < 8 or (key.isalpha() and len(key) < 16)


def redact(value: Any, key: str) -> Any:
    if isinstance(value, str):
        return value.replace(key, MASK)
    if isinstance(value, dict):
        return {redact(name, key): redact(item, key) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _WITHOUT_TEXT else redact(item, key) for item in value]
    return value


class RedactedTokens:
    """Passes streamed text on, but holds back an end that may be the start of the key."""

    def __init__(self, on_token: OnToken, key: str) -> None:
        self._on_token = on_token
        self._key = key
        self._held = ""

    def __call__(self, token: str) -> None:
        text = (self._held + token).replace(self._key, MASK)
        starts = range(max(0, len(text) - len(self._key)), len(text) + 1)
        cut = next(start for start in starts if self._key.startswith(text[start:]))
        self._held = text[cut:]
        if cut:
            self._on_token(text[:cut])

    def flush(self) -> None:
        if self._held:
            self._on_token(self._held)

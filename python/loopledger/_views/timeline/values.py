"""The records' values, kept apart from the chart's data so that opening the page parses none of them."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from ..._values import readable

_PAGE_CHARACTERS = 256 * 1024
_LARGE = 200


class ValuePages:
    """Numbers values and packs them into compressed pages of JSON lines; `values.js` unpacks them.

    A large value is kept once, however many records read it.
    """

    def __init__(self) -> None:
        self.page_starts: list[int] = []
        self._pages: list[str] = []
        self._lines: list[str] = []
        self._characters = 0
        self._count = 0
        self._by_text: dict[str, int] = {}
        self._by_identity: dict[int, tuple[int, Any]] = {}  # holds the value, so that its id stays its own
        self._encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=readable).encode

    def add(self, value: Any) -> int:
        if known := self._by_identity.get(id(value)):
            return known[0]
        try:
            text = self._encode(value)
        except (TypeError, ValueError):  # NaN, or keys that are not text
            text = self._encode(readable(value))
        if len(text) < _LARGE:
            return self._append(text)
        if text not in self._by_text:
            self._by_text[text] = self._append(text)
            self._by_identity[id(value)] = (self._by_text[text], value)
        return self._by_text[text]

    def finish(self) -> list[str]:
        if self._lines:
            self._close_page()
        return self._pages

    def _append(self, text: str) -> int:
        if self._characters > _PAGE_CHARACTERS:
            self._close_page()
        self._lines.append(text)
        self._characters += len(text)
        self._count += 1
        return self._count - 1

    def _close_page(self) -> None:
        self.page_starts.append(self._count - len(self._lines))
        self._pages.append(base64.b64encode(zlib.compress("\n".join(self._lines).encode())).decode())
        self._lines, self._characters = [], 0

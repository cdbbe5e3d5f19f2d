"""Collects a definition's faults, so that one error can tell of them all."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .mistakes import Mistake
from .model import Location
from .source import Source


class Faults:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._mistakes = list(source.mistakes)

    def __len__(self) -> int:
        return len(self._mistakes)

    def add(
        self,
        at: Location,
        message: str,
        *,
        suggestion: str | None = None,
        mark: str | int | None = None,
        on_key: bool = False,
        near: tuple[str, Collection[str]] | None = None,
        in_python: str | None = None,
    ) -> None:
        """Notes a fault of the value at `at`, or with `on_key` of its key.

        `mark` is the piece of the value to underline, or an offset in it. `near` is a word and what it may
        be a misspelling of: a match replaces `suggestion`, and is looked for only if the fault is shown.
        `in_python` replaces it for a definition that a `Graph` wrote.
        """
        if in_python and self._source.locate:
            suggestion = in_python
        self._mistakes.append(Mistake(message, suggestion, self._source.at + at, None, mark, on_key, near))

    def add_ignored(self, at: Location, message: str, suggestion: str, **details: Any) -> None:
        """Notes a setting that would have no effect. That never keeps a stored run from being opened."""
        if not self._source.is_stored:
            self.add(at, message, suggestion=suggestion, **details)

    def raise_if_any(self) -> None:
        if self._mistakes:
            from .report import report

            raise report(self._mistakes, self._source.file, self._source.text, self._source.locate)

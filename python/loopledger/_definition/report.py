"""The one error that tells of all mistakes: place, line, marker, suggestion."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter
from unicodedata import combining, east_asian_width

from .._errors import DefinitionError, Fault
from .mistakes import Locate, Mistake
from .model import Location, Span
from .outline import Outline
from .redaction import secret_spans
from .wording import did_you_mean

_MOST_SHOWN = 50
_MOST_SPELLINGS_COMPARED = 300_000
_WIDEST_LINE = 160


def report(
    mistakes: Iterable[Mistake], file: str | None, text: str | None, locate: Locate | None = None
) -> DefinitionError:
    """The error for `mistakes`. Only those that its message shows get the costly details."""
    page = _Page(text) if text is not None else None
    if page:
        # An alias repeats its anchor's mistakes, at the same place in the text.
        distinct = {(page.span_of(m), m.message, m.mark): m for m in mistakes}
        placed = sorted(((key[0], m) for key, m in distinct.items()), key=itemgetter(0))
    else:
        placed = [((0, 0), m) for m in mistakes]

    faults: list[Fault] = []
    paragraphs: list[str] = []
    compared = 0
    for span, mistake in placed:
        shown = len(paragraphs) < _MOST_SHOWN
        suggestion = mistake.suggestion
        if shown and mistake.near and compared < _MOST_SPELLINGS_COMPARED:
            compared += len(mistake.near[1])
            suggestion = did_you_mean(*mistake.near) or suggestion
        if page:
            line, excerpt, marked = page.excerpt(page.span_of(mistake, marked=True) if shown else span)
            fault = Fault(mistake.message, file, line, excerpt, suggestion)
            place = f"{file}:{line}" if file else f"line {line}"
        elif locate:
            module, line, excerpt, marked = locate(mistake, shown)
            fault, place = Fault(mistake.message, module, line, excerpt, suggestion), f"{module}:{line}"
        else:
            fault, marked = Fault(mistake.message, file, None, None, suggestion), (0, 0)
            place = _as_path(mistake.at) or file or ""
        faults.append(fault)
        if shown:
            paragraphs.append(_paragraph(place, fault, marked))
    if len(faults) > _MOST_SHOWN:
        paragraphs.append(f"... and {len(faults) - _MOST_SHOWN:,} more faults")
    return DefinitionError("\n\n".join(paragraphs), tuple(faults))


class _Page:
    """A text as lines that can be shown."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._outline = Outline(text)
        self._starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
        self._hidden: set[int] = set()
        for start, end in secret_spans(self._outline):
            self._hidden.update(range(self._line_at(start), self._line_at(max(start, end - 1)) + 1))

    def span_of(self, mistake: Mistake, *, marked: bool = False) -> Span:
        return mistake.span or self._outline.find(
            mistake.at, mistake.on_key, mistake.mark if marked else None
        )

    def excerpt(self, span: Span) -> tuple[int, str | None, Span]:
        """The line's number, its text around `span` unless it holds a secret, and `span` within that."""
        start, end = span
        line = self._line_at(start)
        if line in self._hidden:
            return line, None, (0, 0)
        first = self._starts[line - 1]
        last = self._starts[line] if line < len(self._starts) else len(self._text)
        if last - first > _WIDEST_LINE:
            first = max(first, start - _WIDEST_LINE // 2)
            last = min(last, first + _WIDEST_LINE)
        return line, self._text[first:last].rstrip(), (start - first, end - first)

    def _line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset)


def _paragraph(place: str, fault: Fault, marked: Span) -> str:
    heading = f"{place}: {fault.message}" if place else fault.message
    if not fault.text:
        return f"{heading}\n    {fault.suggestion}" if fault.suggestion else heading
    start, end = marked
    text = "".join(letter if letter.isprintable() else " " for letter in fault.text).ljust(start)
    number = f"{fault.line:>5}"
    marker = " " * _width(text[:start]) + "^" * max(1, _width(text[start:end]))
    return f"{heading}\n{number} | {text}\n{' ' * len(number)} | {marker} {fault.suggestion or ''}".rstrip()


def _width(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text if not combining(letter))


def _as_path(at: Location) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in at).removeprefix(".")
    return path if len(path) <= _WIDEST_LINE else path[:_WIDEST_LINE] + "..."

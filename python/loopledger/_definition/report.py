"""Makes the `DefinitionError` that shows each fault with its place, line, marker and suggestion."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter
from unicodedata import combining, east_asian_width

from yaml import MarkedYAMLError
from yaml.reader import ReaderError

from .._errors import DefinitionError, Fault
from .model import QUOTE_IT, TOO_DEEP, Locate, Location, Mistake, Span, Unreadable
from .outline import Outline
from .secrets import secret_spans
from .wording import did_you_mean

_MOST_SHOWN = 50
_MOST_SPELLINGS_COMPARED = 300_000
_WIDEST_LINE = 160

_ALIGN = "line it up with the other keys or items, and quote a value that starts with a quote as a whole"
_QUOTE_PATHS = 'close it, and put quotes around any value in it with `[`, `{` or `,`, such as "step[*].n"'
_FIXES = {
    "mapping values are not allowed": "put quotes around text that has `: ` in it, or check the indentation",
    "could not find expected ':'": "write `key: value`, with a space after the colon",
    "did not find expected ','": _QUOTE_PATHS,
    "did not find expected key": _ALIGN,
    "did not find expected '-'": _ALIGN,
    "unknown escape": "write the backslash twice, or use single quotes",
    "escape code": "write the character itself",
    "hexdecimal number": "write the backslash twice, or use single quotes",
    "quoted scalar": "close the quote",
    "an anchor": "put quotes around a value that starts with `!` or `&`",
    "an alias": "put quotes around a value that starts with `*`",
    "a tag": "put quotes around a value that starts with `!`",
    "cannot start any token": QUOTE_IT,
}
# What pasting and other keyboards leave behind. libyaml may stumble only on the next line.
_LOOKALIKES = {
    r"(?m)^ *\t": "indent with spaces, not tabs",
    r"(?m)^```": "remove the Markdown fence",
    r"(?m)(?:^ *|[:-])[\xa0\u3000]": "replace the no-break or wide space on this line or the one before",
    r"(?m)^[ -]*\w+\uff1a": "replace the full-width colon on this line or the one before",
}
# These are noticed only later in the text; the cause is where the construct began.
_BLAME_THE_START = (
    "could not find expected ':'",
    "unexpected end of stream",
    "unexpected document indicator",
)


def report(
    mistakes: Iterable[Mistake], file: str | None, text: str | None, locate: Locate | None = None
) -> DefinitionError:
    """Makes the error for `mistakes`. Only those that its message shows get the costly details."""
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
    """Finds the lines of a workflow's text, and hides those that may hold a secret."""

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
        """Returns the line's number, its text around `span` (None if secret), and `span` within that."""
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
    """Counts the columns of a terminal that `text` takes."""
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text if not combining(letter))


def _as_path(at: Location) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in at).removeprefix(".")
    return path if len(path) <= _WIDEST_LINE else path[:_WIDEST_LINE] + "..."


def refusal_of(
    error: UnicodeDecodeError | ReaderError | MarkedYAMLError | Unreadable,
    file: str | None,
    content: bytes,
    text: str,
) -> DefinitionError:
    """Makes the error for a text that can't be read, with the usual fix for libyaml's complaint."""
    if isinstance(error, UnicodeDecodeError):
        return _bad_character(file, content, error.start, error.reason)
    if isinstance(error, ReaderError):
        return _bad_character(file, content, error.position, error.reason)
    return report([error.mistake if isinstance(error, Unreadable) else _explain(error, text)], file, text)


def _bad_character(file: str | None, content: bytes, position: int, reason: str) -> DefinitionError:
    line = content.count(b"\n", 0, position) + 1
    message, fix = f"this is not UTF-8 text: {reason}", "save the file as UTF-8, without control characters"
    place = f"{file}:{line}" if file else f"line {line}"
    return DefinitionError(f"{place}: {message}\n    {fix}", (Fault(message, file, line, None, fix),))


def _explain(error: MarkedYAMLError, text: str) -> Mistake:
    problem = error.problem or ""
    offset = error.problem_mark.index if error.problem_mark else 0
    if "nesting depth" in problem:  # Newer libyamls have a limit too, and can meet it while they look ahead.
        return Mistake(TOO_DEEP, span=(offset, offset + 1))
    complaint = f"{problem} {error.context or ''}".strip()
    fix = next((fix for sign, fix in _FIXES.items() if sign in complaint), "check brackets and indentation")
    if error.context_mark and (
        any(sign in problem for sign in _BLAME_THE_START)
        or (fix is _QUOTE_PATHS and text[offset : offset + 1] not in ("[", "{"))
    ):
        offset = error.context_mark.index
    offset = min(offset, len(text.rstrip()))
    line_before = text.rfind("\n", 0, max(0, text.rfind("\n", 0, offset))) + 1
    nearby = text[line_before:offset] + text[offset:].partition("\n")[0]
    fix = next((fix for pattern, fix in _LOOKALIKES.items() if re.search(pattern, nearby)), fix)
    return Mistake(f"this is not valid YAML: {complaint}", fix, span=(offset, offset + 1))

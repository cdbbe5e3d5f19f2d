"""Why a text can't be read: libyaml's complaints, with the fix that each usually calls for."""

from __future__ import annotations

import re

from yaml import MarkedYAMLError
from yaml.reader import ReaderError

from .._errors import DefinitionError, Fault
from .limits import TOO_DEEP
from .mistakes import QUOTE_IT, Mistake, Unreadable
from .report import report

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


def refusal_of(
    error: UnicodeDecodeError | ReaderError | MarkedYAMLError | Unreadable,
    file: str | None,
    content: bytes,
    text: str,
) -> DefinitionError:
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

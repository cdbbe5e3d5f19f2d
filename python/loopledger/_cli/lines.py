"""The inputs in the file of `--each`: JSON lines, a JSON array, or a table."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

from .._definition import Field
from .._errors import InputError
from .inputs import parse_json, parse_object, typed, warn_of_misspellings
from .tabular import Table

MAX_LINE_LENGTH = 100_000_000
_NOT_UTF_8 = re.compile(r"[\0\udc80-\udcff]")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_TABLES, _JSON = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson")
_SHOWN_NAMES = 8


class Line(NamedTuple):
    number: int
    input: dict[str, Any] | InputError
    end: int  # in bytes from the start of the file


class Lines:
    """A bad line is handed on as its error. Only a fault that leaves the rest unclear ends the batch."""

    def __init__(
        self, file: BinaryIO, fields: Sequence[Field], wanted: Collection[str], given: Collection[str]
    ) -> None:
        """`wanted` are the names that the workflow is known to read, of which `-i` has `given` some."""
        self._file = file
        self._name = str(file.name)
        self._fields, self._wanted, self._given = fields, wanted, given
        self._end = 0

    def __iter__(self) -> Iterator[Line]:
        texts, head = self._texts(), []
        for text in texts:
            head.append(text)
            if text.strip():
                break
        first, suffix = "".join(head).strip(), PurePath(self._name).suffix.lower()
        if _NOT_UTF_8.search(first):
            raise self._not_utf_8(len(head))
        if suffix in _TABLES or not (suffix in _JSON or first.startswith(("{", "["))):
            return self._table(chain(head, texts))
        if first == "{":
            raise InputError(
                f"{self._name}:{len(head)}: --each takes one whole JSON object on each line, or an array of "
                "objects; for one input, use --input"
            )
        return (self._array if first.startswith("[") else self._objects)(chain(head, texts))

    def _texts(self) -> Iterator[str]:
        # Bytes that aren't UTF-8 are let through here, to be reported with their line.
        lines = io.TextIOWrapper(self._file, encoding="utf-8", errors="surrogateescape", newline="")
        for number, text in enumerate(iter(lambda: lines.readline(MAX_LINE_LENGTH), ""), 1):
            if len(text) == MAX_LINE_LENGTH:
                raise InputError(
                    f"{self._name}:{number}: the line has {MAX_LINE_LENGTH:,} characters or more"
                )
            self._end += len(text.encode(errors="surrogateescape"))
            yield text.removeprefix("\N{BYTE ORDER MARK}")

    def _not_utf_8(self, number: int) -> InputError:
        return InputError(
            f"{self._name}:{number}: this has a NUL or is not UTF-8 text; save the file as UTF-8"
        )

    def _objects(self, texts: Iterator[str]) -> Iterator[Line]:
        for number, text in enumerate(map(str.strip, texts), 1):
            try:
                if _NOT_UTF_8.search(text):
                    raise self._not_utf_8(number)
                if text:
                    yield Line(number, parse_object(text, self._name, number), self._end)
            except InputError as error:
                yield Line(number, error, self._end)

    def _array(self, texts: Iterator[str]) -> Iterator[Line]:
        """It is read whole, so that nothing runs if it is cut short."""
        whole = io.StringIO(newline=None)
        for number, text in enumerate(texts, 1):
            if _NOT_UTF_8.search(text):
                raise self._not_utf_8(number)
            whole.write(text)
            if whole.tell() >= MAX_LINE_LENGTH:
                raise InputError(
                    f"{self._name}: the array has {MAX_LINE_LENGTH:,} characters or more; "
                    "`jq -c '.[]'` turns it into lines, which have no such limit"
                )
        text, skip = whole.getvalue(), json.JSONDecoder().raw_decode
        counted, number, at = 0, 1, text.index("[") + 1
        for item in parse_json(text, self._name):
            start = at + len(_BETWEEN_ITEMS.match(text, at)[0])  # type: ignore[index]
            number += text.count("\n", counted, start)
            counted, at = start, skip(text, start)[1]
            if not isinstance(item, dict):
                item = InputError(
                    f'{self._name}:{number}: expected a JSON object, such as {{"name": "value"}}'
                )
            yield Line(number, item, self._end * at // len(text))

    def _table(self, texts: Iterator[str]) -> Iterator[Line]:
        csv.field_size_limit(MAX_LINE_LENGTH)
        table, is_first = Table(self._name, self._fields, self._wanted, typed), True
        for number, input in table.rows(self._checked(texts)):
            if is_first:
                self._check_columns(table.columns)
                is_first = False
            yield Line(number, input, self._end)
        if is_first and table.columns:  # its only row may have been taken for the header
            self._check_columns(table.columns)

    def _checked(self, texts: Iterator[str]) -> Iterator[str]:
        for number, text in enumerate(texts, 1):
            if _NOT_UTF_8.search(text):
                raise self._not_utf_8(number)
            yield text

    def _check_columns(self, columns: list[str]) -> None:
        missing = sorted(set(self._wanted) - set(self._given))
        if missing and not set(self._wanted) & set(columns):
            names = ", ".join(f"`{name}`" for name in missing[:_SHOWN_NAMES])
            raise InputError(
                f"{self._name}: this is no JSON, and as a table it has no header with a field that the "
                f"workflow reads ({names}); name the columns in the first row"
            )
        warn_of_misspellings(dict.fromkeys(columns), self._fields)

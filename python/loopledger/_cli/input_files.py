"""Reads the inputs in the file of `--each`: JSON lines, a JSON array, CSV or TSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

from .._definition import Field
from .._errors import InputError
from .inputs import parse_json, parse_object, typed, warn_of_misspellings

MAX_LINE_LENGTH = 100_000_000
_NOT_UTF_8 = re.compile(r"[\0\udc80-\udcff]")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_TABLES, _JSON = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson")
_SHOWN_NAMES = 8

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_SAYS_SEPARATOR = re.compile(r"(?i)\"?sep=(.)\"?\s*")
# One thousand in much of Europe, where semicolons part the cells.
_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")
_WITH_COMMAS = re.compile(r"\s*-?[\d.]+,[\d,.]+\s*")
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")


class Line(NamedTuple):
    number: int
    input: dict[str, Any] | InputError
    end: int  # in bytes from the start of the file


class Lines:
    """Yields a file's inputs, each with its line.

    A bad line is yielded as its error. Only a fault that leaves the rest unclear ends the batch.
    """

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
        self._checked(len(head), first)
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

    def _checked(self, number: int, text: str) -> str:
        if _NOT_UTF_8.search(text):
            raise InputError(
                f"{self._name}:{number}: this has a NUL or is not UTF-8 text; save the file as UTF-8"
            )
        return text

    def _objects(self, texts: Iterator[str]) -> Iterator[Line]:
        for number, text in enumerate(map(str.strip, texts), 1):
            try:
                if self._checked(number, text):
                    yield Line(number, parse_object(text, self._name, number), self._end)
            except InputError as error:
                yield Line(number, error, self._end)

    def _array(self, texts: Iterator[str]) -> Iterator[Line]:
        """Reads a JSON array. It is parsed whole, so that nothing runs if it is cut short."""
        whole = io.StringIO(newline=None)
        for number, text in enumerate(texts, 1):
            whole.write(self._checked(number, text))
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
        table, is_first = _Table(self._name, self._fields, self._wanted), True
        for number, input in table.rows(map(self._checked, count(1), texts)):
            if is_first:
                self._check_columns(table.columns)
                is_first = False
            yield Line(number, input, self._end)
        if is_first and table.columns:  # its only row may have been taken for the header
            self._check_columns(table.columns)

    def _check_columns(self, columns: list[str]) -> None:
        missing = sorted(set(self._wanted) - set(self._given))
        if missing and not set(self._wanted) & set(columns):
            names = ", ".join(f"`{name}`" for name in missing[:_SHOWN_NAMES])
            raise InputError(
                f"{self._name}: this is no JSON, and as a table it has no header with a field that the "
                f"workflow reads ({names}); name the columns in the first row"
            )
        warn_of_misspellings(dict.fromkeys(columns), self._fields)


class _Table:
    """Reads CSV and TSV as spreadsheets save them: any usual separator, titles, and empty rows."""

    def __init__(self, name: str, fields: Sequence[Field], wanted: Collection[str]) -> None:
        """`wanted` are the names that the workflow is known to read."""
        self._name = name
        self._types = {field.name: field.type for field in fields}
        self._wanted = wanted
        self._spellings = {name.casefold(): name for name in wanted}
        self._separator = ","
        self.columns: list[str] = []

    def rows(self, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
        """Yields each row's input or error, with the number of the row's first line."""
        head = list(islice(lines, _HEADER_WITHIN))
        if not any(map(str.strip, head)):
            return
        self._separator, skipped = self._find_header(head)
        is_spaced = f"{self._separator} " in head[skipped]
        reader = csv.reader(
            chain(head[skipped:], lines), delimiter=self._separator, skipinitialspace=is_spaced, strict=True
        )
        number, total = skipped + 1, None
        try:
            header = next(reader)
            self._take_header(header, number)
            while True:
                number = skipped + reader.line_num + 1
                if (cells := next(reader, None)) is None:
                    break
                if cells != header and (filled := [cell for cell in map(str.strip, cells) if cell]):
                    if total:  # it was not the last row
                        yield total
                    row, total = self._row(number, cells), None
                    if len(filled) > 1 and _TOTAL.fullmatch(filled[0]):
                        total = row
                    else:
                        yield row
        except csv.Error as error:
            raise InputError(
                f"{self._name}:{number}: the quotes of this row don't pair up ({error}); "
                'put the whole cell in quotes, and write a quote inside it as ""'
            ) from None
        if total:
            fix = "remove it, or move it up if it is an input"
            yield total[0], InputError(f"{self._name}:{total[0]}: the last row looks like a total; {fix}")

    def _row(self, number: int, cells: list[str]) -> tuple[int, dict[str, Any] | InputError]:
        try:
            return number, self._input(cells)
        except ValueError as error:
            return number, InputError(f"{self._name}:{number}: {error}")

    def _find_header(self, head: list[str]) -> tuple[str, int]:
        """Finds the separator and the header: the first row with the most wanted names, or else cells."""
        said = _SAYS_SEPARATOR.fullmatch(head[0])
        candidates = []
        for rank, separator in enumerate(said[1] if said else _SEPARATORS):
            reader, start = csv.reader(head, delimiter=separator), 0
            rows = []
            for cells in reader:
                rows.append((start, [cell for cell in map(self._column, cells) if cell], len(cells)))
                start = reader.line_num
            for start, names, width in rows[bool(said) :]:
                if names:
                    known = len({name for name in names if name in self._wanted})
                    alike = sum(width == other > 1 for _, filled, other in rows if filled)
                    candidates.append(((known, alike, min(len(names), 2), -start, -rank), separator, start))
        return max(candidates, default=((), ",", 0))[1:]

    def _column(self, cell: str) -> str:
        name = cell.strip()
        return name if name in self._wanted else self._spellings.get(name.casefold(), name)

    def _take_header(self, cells: list[str], number: int) -> None:
        self.columns = [self._column(cell) for cell in cells]
        seen = set()
        for name in filter(None, self.columns):
            if name in seen:
                raise InputError(f"{self._name}:{number}: two columns are called `{name}`; rename one")
            seen.add(name)

    def _input(self, cells: list[str]) -> dict[str, Any]:
        """Makes a row's input, without the unnamed columns and the empty cells of declared fields."""
        named = max(at for at, name in enumerate(self.columns, 1) if name)
        if len(cells) < named or any(map(str.strip, cells[len(self.columns) :])):
            fix = (
                f"put a cell with `{self._separator}` in it in quotes"
                if len(cells) > named
                else "add the rest"
            )
            raise ValueError(f"the header has {named} cells and this row has {len(cells)}; {fix}")
        return {
            name: self._cell(name, cell)
            for name, cell in zip(self.columns, cells, strict=False)
            if name and (name not in self._types or cell.strip())
        }

    def _cell(self, name: str, text: str) -> Any:
        if (kind := self._types.get(name)) is None:
            return text
        if _GROUPED.fullmatch(text) and (kind == "integer" or (kind, self._separator) == ("number", ";")):
            raise ValueError(
                f"`{name}` is {text.strip()}, where the point may mark thousands or decimals; write "
                f"{text.strip().replace('.', '')} or {text.strip()}0"
            )
        if kind in ("integer", "number") and _WITH_COMMAS.fullmatch(text):
            raise ValueError(
                f"`{name}` is {text.strip()}; write decimals with a point, and no mark for thousands"
            )
        return typed(text if kind == "string" else text.strip(), kind)

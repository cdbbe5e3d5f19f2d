"""CSV and TSV as spreadsheets save them: any usual separator, titles above the header, and empty rows."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from .._definition import Field
from .._errors import InputError

Typed = Callable[[str, str | None], Any]

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_SAYS_SEPARATOR = re.compile(r"(?i)\"?sep=(.)\"?\s*")
# One thousand in much of Europe, where semicolons part the cells.
_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")
_WITH_COMMAS = re.compile(r"\s*-?[\d.]+,[\d,.]+\s*")
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")


class Table:
    def __init__(self, name: str, fields: Sequence[Field], wanted: Collection[str], typed: Typed) -> None:
        """`wanted` are the names that the workflow is known to read."""
        self._name = name
        self._types = {field.name: field.type for field in fields}
        self._wanted = wanted
        self._spellings = {name.casefold(): name for name in wanted}
        self._typed = typed
        self._separator = ","
        self.columns: list[str] = []

    def rows(self, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
        """Each with the number of its first line."""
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
        """The first row with the most of the wanted names, or else with the most cells."""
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
        """A column with no name is left out, and so is an empty cell of a declared field."""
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
        return self._typed(text if kind == "string" else text.strip(), kind)

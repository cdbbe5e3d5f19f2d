"""Hands out a table that the ledger keeps. Within a run it is built once, and lent to each call."""

from __future__ import annotations

from typing import Any

from .json_data import readable


def write(table: Any) -> bytes:
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    written: bytes = sink.getvalue().to_pybytes()
    return written


def from_column(column: Any) -> bytes:
    """Of one of pandas' extension arrays. Text needs none of pandas' metadata, which is slow to make."""
    import pandas
    import pyarrow

    if isinstance(column.dtype, pandas.StringDtype):
        return write(pyarrow.table({"c": pyarrow.array(column)}))
    return write(pyarrow.Table.from_pandas(pandas.DataFrame({"c": column}), preserve_index=False))


def private_copy(data: bytes) -> bytes:
    """Arrow reads in place, and C code could write there."""
    return bytes(memoryview(data))


def read(data: bytes, *, is_private: bool = False, is_batch: bool = False) -> Any:
    import pyarrow

    reader = pyarrow.ipc.open_stream(data if is_private else private_copy(data))
    table = reader.read_next_batch() if is_batch else reader.read_all()
    table.validate(full=True)  # its offsets may come from a store
    return table


class ArrowSource:
    def __init__(self, parts: dict[str, Any]) -> None:
        self._kept, self._copy = parts["ipc"], private_copy(parts["ipc"])
        self._table = read(self._copy, is_private=True, is_batch=parts["type"] == "batch")

    def lend(self) -> Any:
        return self._table

    own = lend

    def has_lent(self, table: object) -> bool:
        return table is self._table

    def is_intact(self) -> bool:
        return bool(self._copy == self._kept)

    def rows(self) -> Any:
        return readable(self._table.to_pylist())

"""Writes Arrow tables as bytes in Arrow's IPC format, reads them back, and hands them out."""

from typing import Any

from .json_data import readable


def write_table(table: Any) -> bytes:
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    written: bytes = sink.getvalue().to_pybytes()
    return written


def read_table(data: bytes) -> Any:
    return _read_in_place(_copy_of(data), is_batch=False)


def _copy_of(data: bytes) -> bytes:
    """Copies the ledger's bytes, because Arrow reads in place and C code could write there."""
    return bytes(memoryview(data))


def _read_in_place(data: bytes, *, is_batch: bool) -> Any:
    import pyarrow

    reader = pyarrow.ipc.open_stream(data)
    table = reader.read_next_batch() if is_batch else reader.read_all()
    table.validate(full=True)  # its offsets may come from a store
    return table


class ArrowSource:
    """Hands out a kept Arrow table or batch. Those are immutable, so a run's calls all get the same."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self._kept, self._copy = parts["ipc"], _copy_of(parts["ipc"])
        self._table = _read_in_place(self._copy, is_batch=parts["type"] == "batch")

    def lend(self) -> Any:
        return self._table

    own = lend

    def has_lent(self, table: object) -> bool:
        return table is self._table

    def is_intact(self) -> bool:
        return bool(self._copy == self._kept)

    def rows(self) -> Any:
        return readable(self._table.to_pylist())

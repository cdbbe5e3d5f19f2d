"""pandas frames and series, column by column: numbers as arrays, and pandas' own types as Arrow IPC."""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from typing import Any
from weakref import ref

import numpy
import pandas

from .._core import keep
from .._errors import InputError, Unkeepable
from .._once import shared_property
from .attributes import digest_or_class
from .json_data import readable
from .tables import from_column, read

Parts = dict[str, Any]


def parts_of(table: Any) -> Parts:
    parts = {"index": _index_parts(table.index), "attrs": table.attrs}
    if not table.flags.allows_duplicate_labels:
        parts["has_unique_labels"] = True
    if isinstance(table, pandas.Series):
        return {"type": "series", **parts, "name": table.name, "columns": [_column_parts(table)]}
    columns = [_column_parts(column) for _, column in table.items()]
    return {"type": "frame", **parts, "labels": _index_parts(table.columns), "columns": columns}


def build(parts: Parts) -> Any:
    """It lies on the arrays in `parts`."""
    columns = [_column(each) for each in parts["columns"]]
    if parts["type"] == "series":
        table = columns[0]
        table.index, table.name = _index(parts["index"]), parts["name"]
    else:
        index = _index(parts["index"])
        table = pandas.DataFrame(dict(enumerate(columns)), index=pandas.RangeIndex(len(index)), copy=False)
        table.index, table.columns = index, _index(parts["labels"])
    table.attrs = parts["attrs"]
    table.flags.allows_duplicate_labels = "has_unique_labels" not in parts
    return table


def rows(table: Any) -> list[Any]:
    """With the index, unless that only counts them."""
    if isinstance(table.index, pandas.RangeIndex) and isinstance(table, pandas.Series):
        return list(table.astype(object))
    if not isinstance(table.index, pandas.RangeIndex):
        table = table.reset_index(allow_duplicates=True)
    return [dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None)]


def has_mutable_cells(parts: Parts) -> bool:
    kinds = {type(item) for column in parts["columns"] for item in column.get("items", ())}
    return not kinds <= {str, bytes, int, float, bool, type(None), type(pandas.NA), type(pandas.NaT)}


def copies_on_write() -> bool:
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True


def _column_parts(column: Any) -> Parts:
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return {
            "codes": column.array.codes,
            "categories": _index_parts(dtype.categories),
            "ordered": dtype.ordered,
        }
    if isinstance(dtype, numpy.dtype) and dtype.kind != "O":
        array = numpy.asarray(column)
        return {"array": array.view("i8") if dtype.kind in "mM" else array, "dtype": dtype.str}
    if isinstance(dtype, pandas.SparseDtype):
        dense = pandas.Series(numpy.asarray(column.array, dtype.subtype), dtype=dtype.subtype)
        return {"dense": _column_parts(dense), "fill_value": dtype.fill_value, "kind": column.array.kind}
    if isinstance(dtype, pandas.StringDtype) and dtype.storage == "python":
        return {"items": list(column), "dtype": str(dtype), "storage": dtype.storage}
    if not isinstance(dtype, numpy.dtype):
        with suppress(ImportError, TypeError, ValueError, NotImplementedError):
            return {
                "arrow": from_column(column.array),
                "dtype": _name_of(dtype),
                "is_arrow": isinstance(dtype, pandas.ArrowDtype),
            }
        if _name_of(dtype) is None:
            raise Unkeepable(
                f"has a column of type {dtype}, which can't be read back. Convert it with `astype`"
            )
    return {"items": list(column.array if isinstance(dtype, numpy.dtype) else column), "dtype": str(dtype)}


def _name_of(dtype: Any) -> str | None:
    """None if pandas can't read it, as with dateutil's time zones."""
    try:
        pandas.api.types.pandas_dtype(str(dtype))
    except (TypeError, ValueError, NotImplementedError):
        return None
    return str(dtype)


def _column(parts: Parts) -> Any:
    if "codes" in parts:
        return pandas.Series(
            pandas.Categorical.from_codes(parts["codes"], _index(parts["categories"]), parts["ordered"])
        )
    if "array" in parts:
        return pandas.Series(parts["array"].view(parts["dtype"]), copy=False)
    if "dense" in parts:
        dense = _column(parts["dense"])
        dtype = pandas.SparseDtype(dense.dtype, parts["fill_value"])
        return pandas.Series(pandas.arrays.SparseArray(dense, kind=parts["kind"], dtype=dtype))
    dtype = parts["dtype"]
    if "storage" in parts:
        dtype = pandas.StringDtype(parts["storage"], *([numpy.nan] if dtype == "str" else []))
    if "items" in parts:
        return pandas.Series(numpy.fromiter(parts["items"], object, len(parts["items"])), dtype=dtype)
    table = read(parts["arrow"])
    if parts["is_arrow"]:
        return pandas.Series(pandas.arrays.ArrowExtensionArray(table["c"]))
    if not table.schema.metadata:
        return pandas.Series(pandas.api.types.pandas_dtype(dtype).__from_arrow__(table["c"]), copy=False)
    column = table.to_pandas(use_threads=False)["c"]
    return column if dtype in (None, str(column.dtype)) else column.astype(dtype)


def _index_parts(index: Any) -> Parts:
    if isinstance(index, pandas.RangeIndex):
        return {"range": [index.start, index.stop, index.step], "name": index.name}
    if isinstance(index, pandas.MultiIndex):
        return {
            "levels": [_index_parts(level) for level in index.levels],
            "codes": [*index.codes],
            "names": [*index.names],
        }
    return {"values": _column_parts(index), "name": index.name, "freq": _frequency(index)}


def _frequency(index: Any) -> list[Any] | None:
    """Its name would leave out holidays and the like."""
    if (offset := getattr(index, "freq", None)) is None or isinstance(index, pandas.PeriodIndex):
        return None
    options = {name: value for name, value in offset.kwds.items() if name != "calendar"}
    parts: list[Any] = [type(offset).__name__, offset.n, offset.normalize, options]
    with suppress(InputError, AttributeError, TypeError, ValueError):  # without one, the index is still equal
        keep(options)
        return parts if _offset(*parts) == offset else None
    return None


def _offset(name: str, count: int, normalize: bool, options: dict[str, Any]) -> Any:
    return getattr(pandas.offsets, name)(count, normalize, **options)


def _index(parts: Parts) -> Any:
    if "range" in parts:
        return pandas.RangeIndex(*parts["range"], name=parts["name"])
    if "levels" in parts:
        return pandas.MultiIndex(
            [_index(level) for level in parts["levels"]], parts["codes"], names=parts["names"]
        )
    values = _column(parts["values"])
    index = pandas.Index(values, dtype=values.dtype, tupleize_cols=False).rename(parts["name"])
    if parts["freq"]:
        index.freq = _offset(*parts["freq"])
    return index


class PandasSource:
    """A call gets a shallow copy, which pandas copies in earnest before anything is written to it."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self._parts = parts
        self._lent: dict[int, tuple[ref[Any], list[Any], Any]] = {}

    def own(self) -> Any:
        return build(self._parts)

    def rows(self) -> Any:
        return readable(rows(self.own()))

    @shared_property
    def _shared(self) -> Any:
        """None if a shallow copy would not keep calls apart."""
        can_share = copies_on_write() and not has_mutable_cells(self._parts)
        return build(deepcopy(self._parts)) if can_share else None

    @shared_property
    def _pristine(self) -> Any:
        return self.own()

    def lend(self) -> Any:
        if self._shared is None:
            return build(deepcopy(self._parts))
        table, lent = self._shared.copy(deep=False), self._lent
        key = id(table)
        lent[key] = ref(table, lambda _: lent.pop(key, None)), _pieces(table), _labels(table)
        return table

    def has_lent(self, table: Any) -> bool:
        """Whether it is one of ours, and still as it was."""
        if id(table) not in self._lent:
            return False
        _, then, labels = self._lent[id(table)]
        now = _pieces(table)
        return [*map(id, then)] == [*map(id, now)] and _labels(table) == labels

    def is_intact(self) -> bool:
        return self._shared is None or bool(self._shared.equals(self._pristine))


def _pieces(table: Any) -> list[Any]:
    """Any change that pandas makes replaces one of these."""
    blocks = getattr(getattr(table, "_mgr", None), "blocks", None)
    return [object()] if blocks is None else [*table.axes, *(block.values for block in blocks)]


def _labels(table: Any) -> Any:
    """All that can be set in place."""
    return (
        [([*axis.names], getattr(axis, "freq", None)) for axis in table.axes],
        table.name if table.ndim == 1 else None,
        digest_or_class(table.attrs) if table.attrs else None,
        table.flags.allows_duplicate_labels,
    )

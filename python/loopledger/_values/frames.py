"""Takes pandas frames and series apart, column by column, and builds them again.

Two rules keep a frame from changing in silence. A column of one of pandas' own types is kept only in a form
that was read back and found equal. And whether a step has changed a frame is told by comparing it
with the one that was kept, never by how the step changed it.
"""

import math
import pickle
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy
import pandas

from .._core import keep
from .._errors import InputError, Unkeepable
from .._once import shared_property
from .arrays import options_of, with_options
from .attributes import digest_or_class
from .json_data import readable
from .tables import read_table, write_table

Parts = dict[str, Any]

_IMMUTABLE_CELLS = {str, bytes, int, float, bool, type(None), type(pandas.NA), type(pandas.NaT)}
_CONVERSION_ERRORS = (ImportError, TypeError, ValueError, NotImplementedError, OverflowError)


def parts_of(table: Any) -> Parts:
    """Takes a frame or a series apart. The arrays in the parts are not copies."""
    parts = {"index": _index_parts(table.index), "attrs": table.attrs}
    if not table.flags.allows_duplicate_labels:
        parts["has_unique_labels"] = True
    if isinstance(table, pandas.Series):
        return {"type": "series", **parts, "name": table.name, "columns": [_column_parts(table)]}
    columns = [_column_parts(column) for _, column in table.items()]
    return {"type": "frame", **parts, "labels": _index_parts(table.columns), "columns": columns}


def _build(parts: Parts) -> Any:
    """Builds a frame or a series on the arrays in `parts`, without copying them."""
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


def _column_parts(column: Any) -> Parts:
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = _index_parts(dtype.categories)
        return {"codes": column.array.codes, "categories": categories, "ordered": dtype.ordered}
    if isinstance(dtype, numpy.dtype):
        array = numpy.asarray(column)
        parts: Parts
        if dtype.kind == "O":
            parts = {"items": list(array), "dtype": str(dtype)}
        else:
            parts = {"array": array.view("i8") if dtype.kind in "mM" else array, "dtype": dtype.str}
        return parts | options_of(dtype)
    if isinstance(dtype, pandas.StringDtype) and dtype.storage == "python":
        return {"items": list(column), "dtype": str(dtype), "storage": dtype.storage}
    if isinstance(dtype, pandas.StringDtype | pandas.ArrowDtype):  # these are Arrow data already
        return _as_arrow(column)
    ways = (_as_dense, _as_dense_objects) if isinstance(dtype, pandas.SparseDtype) else _EXTENSION_WAYS
    for way in ways:
        with suppress(*_CONVERSION_ERRORS), numpy.errstate(invalid="ignore"):
            if _is_equal(_column(parts := way(column)).array, column.array):
                return parts
    raise Unkeepable(f"has a column of type {dtype}, which can't be read back. Convert it with `astype`")


def _is_equal(back: Any, original: Any) -> bool:
    return (
        type(back.dtype) is type(original.dtype)
        and numpy.array_equal(back.isna(), original.isna())
        and original.equals(back.astype(original.dtype))  # a time zone may come back from another library
    )


def _as_arrow(column: Any) -> Parts:
    import pyarrow

    if isinstance(
        column.dtype, pandas.StringDtype
    ):  # text needs none of pandas' metadata, which is slow to make
        table = pyarrow.table({"c": pyarrow.array(column.array)})
    else:
        table = pyarrow.Table.from_pandas(pandas.DataFrame({"c": column.array}), preserve_index=False)
    is_arrow = isinstance(column.dtype, pandas.ArrowDtype)
    return {"arrow": write_table(table), "dtype": _name_of(column.dtype), "is_arrow": is_arrow}


def _as_items(column: Any) -> Parts:
    return {"items": list(column), "dtype": str(column.dtype)}


def _as_masked_floats(column: Any) -> Parts:
    """Keeps NaN apart from NA, which pandas reads from Arrow and from items as the same."""
    if not isinstance(column.array, pandas.arrays.FloatingArray):
        raise TypeError
    return {"floats": column.to_numpy(column.dtype.numpy_dtype, na_value=0), "mask": column.array.isna()}


_EXTENSION_WAYS = (_as_arrow, _as_masked_floats, _as_items)


def _as_dense(column: Any) -> Parts:
    subtype = column.dtype.subtype
    dense = pandas.Series(numpy.asarray(column.array, subtype), dtype=subtype)
    return {"dense": _column_parts(dense), "fill_value": column.dtype.fill_value, "kind": column.array.kind}


def _as_dense_objects(column: Any) -> Parts:
    """Keeps a sparse column whose subtype can't hold its fill value, as `int64` can't hold NaN."""
    return {
        "dense": _column_parts(pandas.Series(list(column.array), dtype=object)),
        "fill_value": column.dtype.fill_value,
        "kind": column.array.kind,
        "subtype": column.dtype.subtype.str,
    }


def _name_of(dtype: Any) -> str | None:
    """Returns a dtype's name, or None if pandas can't read that, as with dateutil's time zones."""
    try:
        pandas.api.types.pandas_dtype(str(dtype))
    except _CONVERSION_ERRORS:
        return None
    return str(dtype)


def _column(parts: Parts) -> Any:
    if "codes" in parts:
        return pandas.Series(
            pandas.Categorical.from_codes(parts["codes"], _index(parts["categories"]), parts["ordered"])
        )
    if "floats" in parts:
        return pandas.Series(pandas.arrays.FloatingArray(parts["floats"], parts["mask"]), copy=False)
    if "dense" in parts:
        dense = _column(parts["dense"])
        dtype = pandas.SparseDtype(parts.get("subtype", dense.dtype), parts["fill_value"])
        return pandas.Series(pandas.arrays.SparseArray(dense, kind=parts["kind"], dtype=dtype))
    dtype = parts["dtype"]
    if "metadata" in parts:
        dtype = with_options(numpy.dtype(dtype), parts)
    if "array" in parts:
        return pandas.Series(parts["array"].view(dtype), copy=False)
    if "storage" in parts:
        dtype = pandas.StringDtype(parts["storage"], *([numpy.nan] if dtype == "str" else []))
    if "items" in parts:
        items = numpy.fromiter(parts["items"], object, len(parts["items"]))
        return pandas.Series(items.view(dtype) if "metadata" in parts else items, dtype=dtype)
    table = read_table(parts["arrow"])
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
    """Returns the arguments of an index's frequency. Its name would leave out holidays and the like."""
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


class _Shared(NamedTuple):
    table: Any
    pickled: list[Any]  # on the table's own memory
    copied_parts: Parts


class PandasSource:
    """Hands out a kept frame or series. A run's calls get shallow copies, which pandas copies on write."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def own(self) -> Any:
        """Returns the table to its only reader. The source is not used again."""
        return _build(self._parts)

    def rows(self) -> Any:
        """Returns the rows as JSON data, with the index unless that only counts them."""
        return readable(_rows(self.own()))

    @shared_property
    def _shared(self) -> _Shared | None:
        """The table that calls get shallow copies of, or None if those would not keep the calls apart."""
        major_version = int(pandas.__version__.partition(".")[0])
        copies_on_write = major_version >= 3 or pandas.options.mode.copy_on_write is True
        cells = {type(item) for column in self._parts["columns"] for item in column.get("items", ())}
        if not copies_on_write or not cells <= _IMMUTABLE_CELLS:
            return None
        table = _build(self._parts)
        return _Shared(table, _pickled(table.copy(deep=False)), deepcopy(parts_of(table)))

    def lend(self) -> Any:
        """Returns a table for one call."""
        return self._shared.table.copy(deep=False) if self._shared else _build(deepcopy(self._parts))

    def has_lent(self, table: Any) -> bool:
        """Whether a table that a call returned is the same as the kept one."""
        pickled = self._shared and self._shared.pickled
        return bool(pickled) and _are_same(pickled, _pickled(table))

    def is_intact(self) -> bool:
        """Whether the memory that the calls share is unchanged."""
        return self._shared is None or _has_parts(self._shared.table, self._shared.copied_parts)


def _rows(table: Any) -> list[Any]:
    is_counted = isinstance(table.index, pandas.RangeIndex)
    if is_counted and isinstance(table, pandas.Series):
        return list(table.astype(object))
    if not is_counted:
        table = table.reset_index(allow_duplicates=True)
    return [dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None)]


def _pickled(table: Any) -> list[Any]:
    """Returns a table's pickle and the memory that it refers to, as arrays of bytes. Numbers are not copied.

    Tables with equal pickles are equal, and a pickle is quicker to make than parts. Without one, it is empty.
    """
    buffers: list[pickle.PickleBuffer] = []
    try:
        pickled = pickle.dumps(table, protocol=5, buffer_callback=buffers.append)
    except Exception:
        return []
    views = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    return [numpy.frombuffer(view, "u1") for view in views]


def _has_parts(table: Any, parts: Parts) -> bool:
    try:
        return _are_same(parts_of(table), parts)
    except Unkeepable:
        return False


def _are_same(one: Any, other: Any) -> bool:
    """Compares parts exactly. Arrays on the same memory are the same, and are not read."""
    if type(one) is not type(other):
        return False
    if type(one) in (str, bytes, int, bool, type(None)):
        return bool(one == other)
    if type(one) is dict:
        return _are_same([*one], [*other]) and all(map(_are_same, one.values(), other.values()))
    if type(one) is list and one and type(one[0]) in (dict, numpy.ndarray):
        return len(one) == len(other) and all(map(_are_same, one, other))
    if type(one) is numpy.ndarray and one.dtype.kind in "biufc" and one.dtype.metadata is None:
        if (one.dtype, one.shape, one.dtype.metadata) != (other.dtype, other.shape, other.dtype.metadata):
            return False
        return one.__array_interface__ == other.__array_interface__ or numpy.array_equal(
            _bits(one), _bits(other)
        )
    return digest_or_class(one) == digest_or_class(other)


def _bits(array: Any) -> Any:
    """Views numbers as unsigned integers, so that NaN equals NaN and -0.0 differs from 0.0."""
    return numpy.ascontiguousarray(array).view(f"u{math.gcd(array.itemsize, 8)}")

"""numpy arrays whose elements are no plain numbers. The extension keeps the others itself."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from .._errors import Unkeepable

_LARGEST = 1 << 30


def take_apart(array: Any) -> tuple[str, object, object]:
    dtype = array.dtype
    if max(array.nbytes, array.size * 8) > _LARGEST:
        raise Unkeepable("is larger than 1 GB. Save it in a file, and pass on the file's name")
    if array is numpy.ma.masked:
        raise Unkeepable("is numpy's `masked`, which stands for no value. Make it `None` or NaN")
    if isinstance(array, numpy.ma.MaskedArray):
        parts = {
            "data": numpy.asarray(array.data),
            "mask": numpy.ma.getmaskarray(array),
            "fill_value": array.fill_value,
        }
        return "encoded", ["masked", parts], array.tolist()
    details: dict[str, Any] = {
        "dtype": "T" if dtype.kind == "T" else dtype_to_descr(dtype),
        "shape": [*array.shape],
    }
    if hasattr(dtype, "na_object"):
        details["missing"] = {"na_object": dtype.na_object}
    if dtype.kind == "c":
        form = numpy.stack([array.real, array.imag], axis=-1)
    elif dtype.kind == "f" and dtype.itemsize > 8:
        form, details["text"] = array.astype(float), array.astype(str).ravel().tolist()
    elif dtype.kind in "biuf":
        form = numpy.array(array, dtype.newbyteorder("=").name)
    elif dtype.kind == "m":
        form = array.astype("i8")
    elif dtype.kind == "M":
        form = array.astype(str).tolist()
    else:
        form = array.tolist()
        if dtype.kind == "V" and not dtype.hasobject:
            details["bytes"] = array.tobytes()
    return "encoded", ["array", details], form


def rebuild(details: dict[str, Any], form: Any) -> Any:
    shape = tuple(details["shape"])
    is_text = details["dtype"] == "T"
    dtype = (
        numpy.dtypes.StringDType(**details.get("missing", {}))
        if is_text
        else descr_to_dtype(details["dtype"])
    )
    if "bytes" in details:
        return numpy.frombuffer(bytearray(details["bytes"]), dtype).reshape(shape)
    if dtype.kind not in "cO":
        return numpy.array(details.get("text", form), dtype).reshape(shape)
    array = numpy.empty(shape, dtype)
    if dtype.kind == "c":
        array.real, array.imag = form[..., 0], form[..., 1]
        return array
    # Its items may be lists themselves.
    for index in numpy.ndindex(shape):
        item = form
        for position in index:
            item = item[position]
        array[index] = item
    return array


def as_subclass(kind: type, array: Any, _: dict[str, Any]) -> Any:
    return array.view(kind)

"""Takes apart and rebuilds numpy arrays, except those of plain numbers, which the extension keeps."""

from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr

from .._errors import Unkeepable

_LARGEST = 1 << 30


def take_apart(array: Any) -> tuple[str, object, object]:
    """Returns the kind, the note and the form under which an array is kept."""
    dtype = array.dtype
    if max(array.nbytes, array.size * 8) > _LARGEST:
        raise Unkeepable("is larger than 1 GB. Save it in a file, and pass on the file's name")
    if isinstance(array, numpy.ma.MaskedArray):
        return "encoded", ["masked", _masked_parts(array)], array.tolist()
    details = {"dtype": _description_of(dtype), "shape": [*array.shape]} | _options_of(dtype)
    if _state_of(_dtype(details)) != _state_of(dtype):
        raise Unkeepable(
            f"has the dtype {dtype}, which would not come back the same. Convert it with `astype`"
        )
    if dtype.kind == "c":
        form = numpy.stack([array.real, array.imag], axis=-1)
    elif dtype.kind == "f" and dtype.itemsize > 8:
        form, details["text"] = array.astype(float), array.astype(str).ravel().tolist()
    elif dtype.kind in "biuf":
        form = numpy.array(array, dtype.name).view(dtype.name)  # the view drops the metadata
    elif dtype.kind == "m":
        form = array.astype("i8")
    elif dtype.kind == "M":
        form = array.astype(str).tolist()
    else:
        form = array.tolist()
        if dtype.kind == "V" and not dtype.hasobject:
            details["bytes"] = array.tobytes()
    return "encoded", ["array", details], form


def _masked_parts(array: Any) -> dict[str, Any]:
    """Returns the arguments from which `MaskedArray` makes the array again."""
    if array is numpy.ma.masked:
        raise Unkeepable("is numpy's `masked`, which stands for no value. Make it `None` or NaN")
    if type(array) is not numpy.ma.MaskedArray:
        raise Unkeepable(
            "is of a subclass of MaskedArray. Convert it, or give it a codec in `load(codecs=...)`"
        )
    parts = {"data": array.data, "mask": numpy.ma.getmaskarray(array), "fill_value": array.fill_value}
    return parts | {"hard_mask": True} if array.hardmask else parts


def _description_of(dtype: Any) -> object:
    return "T" if dtype.kind == "T" else dtype_to_descr(drop_metadata(dtype))


def _options_of(dtype: Any) -> dict[str, Any]:
    """Returns what a dtype has beyond its description."""
    options: dict[str, Any] = {}
    if hasattr(dtype, "na_object"):
        options["missing"] = {"na_object": dtype.na_object}
    if not getattr(dtype, "coerce", True):
        options["coerce"] = False
    if dtype.metadata is not None:
        options["metadata"] = dict(dtype.metadata)
    return options


def _dtype(details: dict[str, Any]) -> Any:
    if details["dtype"] == "T":
        return numpy.dtypes.StringDType(**details.get("missing", {}), coerce=details.get("coerce", True))
    dtype = descr_to_dtype(details["dtype"])
    return numpy.dtype(dtype, metadata=details["metadata"]) if "metadata" in details else dtype


def _state_of(dtype: Any) -> object:
    """Returns a dtype with the keys of its metadata and of its fields', which its own equality overlooks."""
    fields = [_state_of(dtype[name].base) for name in dtype.names or ()]
    return dtype, fields, dtype.metadata and [*dtype.metadata]


def rebuild(details: dict[str, Any], form: Any) -> Any:
    """Makes the array that `take_apart` was given."""
    shape, dtype = tuple(details["shape"]), _dtype(details)
    if "bytes" in details:
        return numpy.frombuffer(bytearray(details["bytes"]), dtype).reshape(shape)
    if dtype.kind not in "cO":
        array = numpy.array(details.get("text", form), dtype).reshape(shape)
        return array.view(dtype) if "metadata" in details else array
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

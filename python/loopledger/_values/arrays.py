"""Takes apart and rebuilds numpy arrays, except those of plain numbers, which the extension keeps."""

from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr

from .._errors import Unkeepable
from .names import loaded_class

_LARGEST = 1 << 30


def take_apart(array: Any) -> tuple[str, object, object]:
    """Returns the kind, the note and the form under which an array is kept."""
    dtype = array.dtype
    if max(array.nbytes, array.size * 8) > _LARGEST:
        raise Unkeepable("is larger than 1 GB. Save it in a file, and pass on the file's name")
    if isinstance(array, numpy.ma.MaskedArray):
        return "encoded", ["masked", _masked_parts(array)], array.tolist()
    details = _details_of(dtype, shape=[*array.shape])
    if _dtype(details) != dtype:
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


def _details_of(dtype: Any, **more: object) -> dict[str, Any]:
    description = "T" if dtype.kind == "T" else dtype_to_descr(drop_metadata(dtype))
    return {"dtype": description, **more, **options_of(dtype)}  # digests depend on this order


def options_of(dtype: Any) -> dict[str, Any]:
    """Returns what a dtype has beyond its description. Most of it plays no part in comparing dtypes."""
    options: dict[str, Any] = {}
    if hasattr(dtype, "na_object"):
        options["missing"] = {"na_object": dtype.na_object}
    if not getattr(dtype, "coerce", True):
        options["coerce"] = False
    if dtype.metadata is not None:
        options["metadata"] = {key: _noted(value) for key, value in dtype.metadata.items()}
    fields = [options_of(dtype[name].base) for name in dtype.names or ()]
    if dtype.isalignedstruct or any(fields):
        options |= {"is_aligned": dtype.isalignedstruct, "fields": fields}
    return options


def _noted(value: object) -> dict[str, Any]:
    """Makes a dtype's metadata keepable. h5py puts a class or a dtype there, as in `{"vlen": str}`."""
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return {"class": [value.__module__, value.__name__]}
    return _details_of(value) if isinstance(value, numpy.dtype) else {"value": value}


def _from_note(note: dict[str, Any]) -> object:
    if "class" in note:
        return loaded_class(*note["class"])[0]
    return _dtype(note) if "dtype" in note else note["value"]


def _dtype(details: dict[str, Any]) -> Any:
    if details["dtype"] == "T":
        return numpy.dtypes.StringDType(**details.get("missing", {}), coerce=details.get("coerce", True))
    return with_options(descr_to_dtype(details["dtype"]), details)


def with_options(dtype: Any, options: dict[str, Any]) -> Any:
    """Gives a dtype the metadata and the alignment that `options_of` found, at every depth."""
    if "fields" in options:
        formats, offsets, titles = [], [], []
        for name, own in zip(dtype.names, options["fields"], strict=True):
            field, offset, *title = dtype.fields[name]
            formats.append((with_options(field.base, own), field.shape))
            offsets.append(offset)
            titles.append(title[0] if title else None)
        layout: Any = {"names": dtype.names, "formats": formats, "offsets": offsets, "titles": titles}
        dtype = numpy.dtype(layout | {"itemsize": dtype.itemsize}, align=options["is_aligned"])
    if "metadata" in options:
        return numpy.dtype(
            dtype, metadata={key: _from_note(each) for key, each in options["metadata"].items()}
        )
    return dtype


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

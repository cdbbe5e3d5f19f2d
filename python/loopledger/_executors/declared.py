"""What a callable says of itself. Most executors are plain functions, whose code says it all."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, TypeGuard

from .._values.lazy_annotations import forward_annotations_of

_VARKEYWORDS, _GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x8, 0x20, 0x80, 0x200


class Declared:
    """Its parameters, by their kinds. `*args` is none of them, since nothing is passed to it."""

    by_position: Sequence[str] = ()
    by_name: Sequence[str] = ()
    required: Sequence[str] = ()
    takes_any = False  # it has `**keywords`
    annotations: Mapping[str, Any] = {}
    is_generator = is_async = is_async_generator = False
    is_decorated = False  # and may return another thing than it says
    code: Any  # that runs when it is called
    namespace: dict[str, Any]  # in which its annotations were written
    positional: Sequence[str] = ()  # from its own code: a wrapper's signature is that of what it wraps
    form: Any = None  # see `takes`


def is_plain_function(executor: object) -> TypeGuard[FunctionType]:
    """No decorator has left an attribute on it, such as `__wrapped__` or `__signature__`."""
    return type(executor) is FunctionType and not vars(executor)


def declared_by_code(function: FunctionType) -> Declared:
    """The same as `inspection.declared_by` gives, without `inspect`, which is slow to import and to ask."""
    code, found = function.__code__, Declared()
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    found.by_position, found.by_name = names[: code.co_argcount], names[code.co_posonlyargcount :]
    defaults = len(function.__defaults__ or ())
    optional = {*found.by_position[::-1][:defaults], *(function.__kwdefaults__ or ())}
    found.required = [name for name in names if name not in optional]
    found.takes_any = bool(code.co_flags & _VARKEYWORDS)
    found.annotations = forward_annotations_of(function)
    found.is_generator = bool(code.co_flags & _GENERATOR)
    found.is_async = bool(code.co_flags & _COROUTINE)
    found.is_async_generator = bool(code.co_flags & _ASYNC_GENERATOR)
    found.code, found.namespace = code, function.__globals__
    found.positional = positional_of(function)
    return found


def positional_of(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return () if code.co_posonlyargcount else code.co_varnames[: code.co_argcount]

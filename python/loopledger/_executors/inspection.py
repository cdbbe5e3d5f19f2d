"""What `inspect` finds out about an executor that is no plain function."""

from __future__ import annotations

import inspect
from functools import partial
from inspect import Parameter
from types import FunctionType
from typing import Any, cast

from .._values.lazy_annotations import signature_of
from .declared import Declared, positional_of

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_BY_POSITION = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.POSITIONAL_ONLY)
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def declared_by(executor: Any, *, of_instances: bool = False) -> Declared:
    # Bound to a stand-in, so that the signature has no `self`.
    target = _unbound_call(executor) if of_instances else executor
    found = Declared()
    function = _code_behind(target)
    found.code, found.is_decorated = getattr(function, "__code__", None), hasattr(function, "__wrapped__")
    found.namespace = getattr(inspect.unwrap(function), "__globals__", {})
    found.is_generator = inspect.isgeneratorfunction(function)
    found.is_async = inspect.iscoroutinefunction(function)
    found.is_async_generator = inspect.isasyncgenfunction(function)
    found.positional = positional_of(target) if isinstance(target, FunctionType) else ()
    found.form = inspect.getattr_static(executor, "_loopledger_form", None)
    try:
        signature = signature_of(target)
    except (TypeError, ValueError):  # written in C, with no signature to check
        found.takes_any = True
        return found
    parameters = signature.parameters.values()
    found.by_position = [p.name for p in parameters if p.kind in _BY_POSITION]
    found.by_name = [p.name for p in parameters if p.kind in _BY_NAME]
    found.required = [p.name for p in parameters if p.default is p.empty and p.kind not in _STARRED]
    found.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    written = {p.name: p.annotation for p in parameters} | {"return": signature.return_annotation}
    found.annotations = {name: each for name, each in written.items() if each is not Parameter.empty}
    return found


def _unbound_call(kind: type) -> Any:
    call = inspect.getattr_static(kind, "__call__")
    return partial(call, None) if inspect.isfunction(call) else kind.__call__


def _code_behind(target: Any) -> Any:
    """The function that runs when `target` is called."""
    while isinstance(target, partial):
        target = target.func
    if inspect.isroutine(target) or inspect.iscoroutinefunction(target) or hasattr(target, "__wrapped__"):
        return target
    return type(target).__call__


def instance_behind(executor: Any) -> object | None:
    """The object whose state a call may change. None for a function."""
    while True:
        if isinstance(executor, partial):
            name = getattr(executor.func, "__name__", "")
            if executor.args and getattr(type(executor.args[0]), name, None) is executor.func:
                return cast(object, executor.args[0])  # a method, bound by hand
            executor = executor.func
        elif inspect.ismethod(executor) or inspect.isbuiltin(executor):
            owner = executor.__self__
            return None if inspect.ismodule(owner) or inspect.isclass(owner) else owner
        elif "__wrapped__" in getattr(executor, "__dict__", ()):
            executor = executor.__wrapped__
        else:
            return None if inspect.isroutine(executor) or inspect.isclass(executor) else executor

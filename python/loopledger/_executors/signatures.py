"""How to call an executor: where, with which variables, and with `ctx` or not."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from inspect import Parameter
from opcode import opmap
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeGuard, TypeVar, cast

from .._core import Context, Converter, Form, Lane
from .._values import Hint, forward_annotations_of, signature_of
from .conversions import converters_for, hint_of_result, hints_of, whole_numbers_among, whole_numbers_within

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


F = TypeVar("F", bound=Callable[..., Any])


class Callee(NamedTuple):
    """A callable as the extension takes it."""

    function: Callable[..., Any]
    wants_context: bool
    context_is_first: bool
    lane: Lane
    snapshot: Callable[[], Any] | None = None
    converters: Sequence[tuple[str, Converter]] = ()
    form: Form = Form.ReadOnly  # of the variables that have no converter
    positional: Sequence[str] = ()  # the first parameters, if it can't tell whether they come by name
    awaitless_code: CodeType | None = None  # of an `async def` that can't suspend
    whole_numbers: Sequence[str] = ()  # the parameters that get `2.0` as `2`
    whole_numbers_within: Sequence[str] = ()  # likewise inside their lists and mappings

    def invoke(self, ctx: Context, variables: dict[str, Any]) -> Any:
        """Calls it as the extension does, for code that stands in between."""
        if self.context_is_first:
            return self.function(ctx, **variables)
        return self.function(**variables, ctx=ctx) if self.wants_context else self.function(**variables)


class Shape:
    """The signature of a callable or, with `of_instances`, of a class's instances."""

    def __init__(self, executor: Any, *, of_instances: bool = False) -> None:
        if is_plain_function(executor):
            declared = declared_by_code(executor)
        else:
            declared = declared_by(executor, of_instances=of_instances)
        self._declared = declared
        self.lane = Lane.Task if declared.is_async else Lane.Thread
        self._awaitless_code = _awaitless(declared.code) if declared.is_async else None
        self.is_generator = declared.is_generator
        self.is_decorated = declared.is_decorated
        self._context_is_first = "ctx" in declared.by_position[:1]
        self._has_context_keyword = "ctx" in declared.by_name
        self.wants_context = self._context_is_first or self._has_context_keyword
        self.names = dict.fromkeys(name for name in declared.by_name if name != "ctx")
        self._required = [name for name in declared.required if name in self.names]
        self.flaw: str | None = None
        if declared.is_async_generator:
            self.flaw = "is an async generator. Return its outputs, and send progress with `ctx.emit(data)`"
        elif only := [
            name
            for name in declared.by_position[self._context_is_first :]
            if name in declared.required and name not in declared.by_name
        ]:
            self.flaw = (
                f"takes `{only[0]}` only by position, but variables are passed by name. Wrap it in a function"
            )
        self._converters: list[tuple[str, Converter]] = []
        self._whole_numbers: tuple[Sequence[str], Sequence[str]] = (), ()
        annotated = {name: declared.annotations[name] for name in self.names if name in declared.annotations}
        if annotated or declared.form:
            hints = hints_of(annotated, declared.namespace)
            kept = executor._loopledger_kept if declared.form else ()
            self._converters = converters_for(hints, kept)
            self._whole_numbers = whole_numbers_among(hints), whole_numbers_within(hints)
        self._form = declared.form or Form.ReadOnly
        self._positional = declared.positional[self._context_is_first :]

    @cached_property
    def returns(self) -> Hint | None:
        """Its return annotation, if that may tell which fields it outputs."""
        annotation = self._declared.annotations.get("return", Any)
        if annotation is Any or annotation is dict:
            return None
        return hint_of_result(annotation, self._declared.namespace)

    def unknown(self, variables: Collection[str]) -> Iterator[str]:
        for name in variables:
            if name not in self.names and (
                not self._declared.takes_any or (name == "ctx" and self._has_context_keyword)
            ):
                yield name

    def missing(self, variables: Collection[str]) -> list[str]:
        return [name for name in self._required if name not in variables]

    def callee(self, function: Callable[..., Any], snapshot: Callable[[], Any] | None = None) -> Callee:
        how = self._converters, self._form, self._positional, self._awaitless_code, *self._whole_numbers
        return Callee(function, self.wants_context, self._context_is_first, self.lane, snapshot, *how)


def shape_of(function: Any, *, of_instances: bool = False) -> Shape:
    """Raises TypeError, with the rest of a sentence about it, if it can't be an executor."""
    if not callable(function):
        raise TypeError(
            f"is of type {type(function).__name__}, which can't be called. Register a function or a method"
        )
    shape = Shape(function, of_instances=of_instances)
    if shape.flaw:
        raise TypeError(shape.flaw)
    return shape


def takes(form: Form, *, but_kept: Collection[str] = ()) -> Callable[[F], F]:
    """For the executors of built-in node types. The variables in `but_kept` are only passed on."""

    def mark(function: F) -> F:
        vars(function).update(_loopledger_form=form, _loopledger_kept=but_kept)
        return function

    return mark


def _awaitless(code: object) -> CodeType | None:
    return code if isinstance(code, CodeType) and opmap["YIELD_VALUE"] not in code.co_code[::2] else None

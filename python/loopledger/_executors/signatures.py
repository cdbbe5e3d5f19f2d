"""Reads an executor's signature, to learn where to call it, with which variables, and whether with `ctx`."""

import dis
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from .._core import Context, Converter, Form, Lane
from .._values import Hint, signature_of
from .conversions import converters_for, hint_of_result, hints_of, whole_numbers_among, whole_numbers_within

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_BY_POSITION = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.POSITIONAL_ONLY)
_TAKES_ANYTHING = inspect.Signature([Parameter("variables", Parameter.VAR_KEYWORD)])

F = TypeVar("F", bound=Callable[..., Any])


class Callee(NamedTuple):
    """A callable, with all that the extension must know to call it."""

    function: Callable[..., Any]
    wants_context: bool
    context_is_first: bool
    lane: Lane
    snapshot: Callable[[], Any] | None = None
    converters: Sequence[tuple[str, Converter]] = ()
    form: Form = Form.ReadOnly  # of the variables that have no converter
    positional: Sequence[str] = ()  # the first parameters, which may be passed by position, as is quicker
    awaitless_code: CodeType | None = None  # of an `async def` that can't suspend
    whole_numbers: Sequence[str] = ()  # the parameters that get `2.0` as `2`
    whole_numbers_within: Sequence[str] = ()  # likewise inside their lists and mappings

    def invoke(self, ctx: Context, variables: dict[str, Any]) -> Any:
        """Calls the function as the extension would. This is for wrappers, such as that of tracing."""
        if self.context_is_first:
            return self.function(ctx, **variables)
        return self.function(**variables, ctx=ctx) if self.wants_context else self.function(**variables)


class Shape:
    """The signature of a callable or, with `of_instances`, of a class's instances."""

    def __init__(self, executor: Any, *, of_instances: bool = False) -> None:
        target = _call_of_instances(executor) if of_instances else executor
        function = _function_behind(target)
        try:
            signature = signature_of(target)
        except (TypeError, ValueError):  # written in C, with no signature to check
            signature = _TAKES_ANYTHING
        parameters = list(signature.parameters.values())
        self._context_is_first = any(p.name == "ctx" and p.kind in _BY_POSITION for p in parameters[:1])
        self._has_context_keyword = any(p.name == "ctx" and p.kind in _BY_NAME for p in parameters)
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.wants_context = self._context_is_first or self._has_context_keyword
        self.names = {p.name: p for p in parameters if p.kind in _BY_NAME and p.name != "ctx"}

        is_async = inspect.iscoroutinefunction(function)
        self.lane = Lane.Task if is_async else Lane.Thread
        self.is_generator = inspect.isgeneratorfunction(function)
        self.is_decorated = hasattr(function, "__wrapped__")  # and so may return another thing than it says
        self.flaw = _flaw_of(function, parameters[self._context_is_first :])

        self._namespace = getattr(inspect.unwrap(function), "__globals__", {})
        self._return_annotation = signature.return_annotation
        annotations = {name: p.annotation for name, p in self.names.items() if p.annotation is not p.empty}
        hints = hints_of(annotations, self._namespace)
        self._calling = (
            converters_for(hints, inspect.getattr_static(executor, "_loopledger_kept", ())),
            inspect.getattr_static(executor, "_loopledger_form", Form.ReadOnly),
            _positional(target, parameters)[self._context_is_first :],
            _awaitless_code(function) if is_async else None,
            whole_numbers_among(hints),
            whole_numbers_within(hints),
        )

    @cached_property
    def returns(self) -> Hint | None:
        """The return annotation, if that may tell which fields the executor outputs."""
        if any(self._return_annotation is vague for vague in (Parameter.empty, Any, dict)):
            return None
        return hint_of_result(self._return_annotation, self._namespace)

    def unknown(self, variables: Collection[str]) -> Iterator[str]:
        """Yields the variables that no parameter takes."""
        for name in variables:
            if name not in self.names and (
                not self._takes_any or (name == "ctx" and self._has_context_keyword)
            ):
                yield name

    def missing(self, variables: Collection[str]) -> list[str]:
        """Returns the required parameters that are not among the variables."""
        return [name for name, p in self.names.items() if p.default is p.empty and name not in variables]

    def callee(self, function: Callable[..., Any], snapshot: Callable[[], Any] | None = None) -> Callee:
        return Callee(
            function, self.wants_context, self._context_is_first, self.lane, snapshot, *self._calling
        )


def shape_of(function: Any, *, of_instances: bool = False) -> Shape:
    """Returns an executor's shape. A TypeError says what is wrong with it, in words that follow its name."""
    if not callable(function):
        raise TypeError(
            f"is of type {type(function).__name__}, which can't be called. Register a function or a method"
        )
    shape = Shape(function, of_instances=of_instances)
    if shape.flaw:
        raise TypeError(shape.flaw)
    return shape


def takes(form: Form, *, but_kept: Collection[str] = ()) -> Callable[[F], F]:
    """Marks a built-in executor as taking its variables in `form`, and those in `but_kept` as `Kept`."""

    def mark(function: F) -> F:
        vars(function).update(_loopledger_form=form, _loopledger_kept=but_kept)
        return function

    return mark


def _call_of_instances(kind: type) -> Any:
    """Returns a class's `__call__`, bound to a stand-in so that its signature has no `self`."""
    call = inspect.getattr_static(kind, "__call__")
    return partial(call, None) if inspect.isfunction(call) else kind.__call__


def without_partials(target: Any) -> Any:
    while isinstance(target, partial):
        target = target.func
    return target


def _function_behind(target: Any) -> Any:
    """Returns the function that runs when `target` is called."""
    target = without_partials(target)
    if inspect.isroutine(target) or inspect.iscoroutinefunction(target) or hasattr(target, "__wrapped__"):
        return target
    return type(target).__call__


def _flaw_of(function: Any, parameters: Sequence[Parameter]) -> str | None:
    if inspect.isasyncgenfunction(function):
        return "is an async generator. Return its outputs, and send progress with `ctx.emit(data)`"
    if only := [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.default is p.empty]:
        return f"takes `{only[0]}` only by position, but variables are passed by name. Wrap it in a function"
    return None


def _positional(target: Any, parameters: Sequence[Parameter]) -> list[str]:
    """Returns the parameters of a plain function that can't tell whether they come by position or by name."""
    is_plain = type(target) is FunctionType and not vars(target).keys() & {"__wrapped__", "__signature__"}
    if not is_plain or any(p.kind is p.POSITIONAL_ONLY for p in parameters):
        return []
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def _awaitless_code(function: Any) -> CodeType | None:
    """Returns the code of an `async def` that awaits nothing. Its calls need no task of their own.

    Only the bytecode tells that. `test_callers_task.py` checks each way to await on each Python.
    """
    code = getattr(function, "__code__", None)
    return code if isinstance(code, CodeType) and dis.opmap["YIELD_VALUE"] not in code.co_code[::2] else None

"""How to call an executor: where, with which variables, and with `ctx` or not."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from opcode import opmap
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._core import Context, Converter, Form, Lane
from .declared import declared_by_code, is_plain_function

if TYPE_CHECKING:
    from .._values.hints import Hint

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
            from .inspection import declared_by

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
            from .annotations import converters_for, hints_of, whole_numbers_among, whole_numbers_within

            hints = hints_of(annotated, declared.namespace)
            kept = executor._loopledger_kept if declared.form else ()
            self._converters = converters_for(hints, kept)
            self._whole_numbers = whole_numbers_among(hints), whole_numbers_within(hints)
        self._form = declared.form or Form.ReadOnly
        self._positional = declared.positional[self._context_is_first :]

    @cached_property
    def returns(self) -> "Hint | None":
        """Its return annotation, if that may tell which fields it outputs."""
        annotation = self._declared.annotations.get("return", Any)
        if annotation is Any or annotation is dict:
            return None
        from .annotations import hint_of_result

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

"""Turns the arguments of a step's call into variables, and records into objects that a flow owns."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from .. import _core
from .._builder import NodeOptions, draft_of
from .._compile import Part
from .._executors import Conversion, Shape, bad_variable, shape_of
from .._values import Finder, Hint, classes_within, resolved
from .steps import Step

_SCALARS = (bool, int, float, str)
_MODEL_INPUTS = ("messages", "images", "files")  # what a model step takes besides its prompts' variables


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))


class FlowParameters:
    """A flow's parameters, which are the fields of its input."""

    def __init__(self, function: Any) -> None:
        self._shape = shape_of(function)
        names = getattr(inspect.unwrap(function), "__globals__", {})
        written = {name: p.annotation for name, p in self._shape.names.items() if p.annotation is not p.empty}
        self._annotations = {name: resolved(each, names) for name, each in written.items()}
        self._hints = {name: Hint(each) for name, each in self._annotations.items()}
        self._conversions = {name: Conversion(hint) for name, hint in self._hints.items() if hint.needed_for}

    def as_class(self) -> type:
        return dataclasses.make_dataclass("Input", self._fields(), kw_only=True)

    def _fields(self) -> Iterator[tuple[str, Any, Any]]:
        """Yields those that a workflow can declare. There null counts as absent, and defaults are data."""
        for name, parameter in self._shape.names.items():
            default, annotation = parameter.default, self._annotations.get(name, Any)
            if default is parameter.empty:
                yield name, annotation, dataclasses.field()
            elif default is None or (type(default) in _SCALARS and not self._takes_none(name)):
                yield name, annotation, dataclasses.field(default=default)

    def _takes_none(self, name: str) -> bool:
        return name not in self._hints or self._hints[name].fits(None)

    def own_arguments(self, input: Mapping[str, _core.Kept], ctx: _core.Context) -> dict[str, Any]:
        """Returns the arguments as objects that the flow may change. Fields that it lacks are left out."""
        unknown = set(self._shape.unknown(input))
        arguments = {name: self._own(name, value) for name, value in input.items() if name not in unknown}
        return arguments | {"ctx": ctx} if self._shape.wants_context else arguments

    def problems(self, input: Mapping[str, _core.Kept]) -> Iterator[tuple[str, BaseException | None]]:
        """Yields each field that does not fit its parameter's annotation, with the reason."""
        for name in filter(input.__contains__, self._conversions):
            try:
                self._own(name, input[name])
            except Exception as error:
                yield name, error.__cause__

    def _own(self, name: str, value: _core.Kept) -> Any:
        try:
            if name in self._conversions:
                return self._conversions[name].owned(self._hints[name], value)
            made = value.exact(Finder())
        except Exception as error:
            raise bad_variable(name, error) from error
        is_whole = type(made) is float and made.is_integer() and name in self._hints
        return int(made) if is_whole and not self._hints[name].fits(made) else made


class Signature(NamedTuple):
    """The names that a step's calls may give, and must."""

    names: Sequence[str] = ()
    positional: Sequence[str] = ()  # the first of them
    required: Sequence[str] = ()
    takes_others: bool = True

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments by name, in an order that does not depend on how they were given."""
        if len(args) > len(self.positional):
            if not (count := len(self.positional)):
                raise TypeError("takes its arguments only as keywords")
            raise TypeError(f"takes {count} argument{'s' * (count != 1)} by position, not {len(args)}")
        given = dict(zip(self.positional, args, strict=False))
        for name in kwargs:
            if name in given:
                raise TypeError(f"is given `{name}` twice")
            if not (name in self.names or self.takes_others):
                names = ", ".join(f"`{each}`" for each in self.names)
                raise TypeError(f"has no parameter `{name}`; it takes {names or 'none'}")
        given |= kwargs
        if missing := [name for name in self.required if name not in given]:
            raise TypeError(f"needs the argument `{missing[0]}`")
        return {name: given[name] for name in self.names if name in given} | dict(sorted(given.items()))


def _signature_of(shape: Shape) -> Signature:
    positional = [name for name, p in shape.names.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    return Signature(list(shape.names), positional, shape.missing(()), not any(shape.unknown(["*"])))


def target_of(
    step: Step[..., Any],
    shape: Shape | None,
    part: Part,
    fixed: Mapping[str, Any],
    variant: int,
    held: Callable[[], Mapping[str, str]] | None,
) -> _core.Target:
    """Returns how the extension calls a step. `fixed`, and what `held` gives then, go with each call."""
    _, kind, subject, options, written = step.recipe
    signature, finish = Signature(), _exactly(shape.returns if shape else None)
    awaits: bool | None = True
    if kind in ("executor", "flow"):
        signature = _signature_of(shape) if shape else signature
        awaits = shape.lane == _core.Lane.Task or is_async(step.fn) if shape else None
    elif kind == "sleep":
        signature, finish = Signature(["seconds"], ["seconds"]), lambda _: None
    elif kind == "graph":
        names = [field["name"] for field in draft_of(subject).fields]
        required = [field["name"] for field in draft_of(subject).fields if field.get("required")]
        signature = Signature(names, names, required, takes_others=not names)
    elif kind == "generate":
        names = list(part.graph.nodes[0].variables)
        signature = Signature([*dict.fromkeys([*names, *_MODEL_INPUTS])], names, names, takes_others=False)
        finish = partial(_reply, options.get("output_schema"))
        fixed = {**fixed, **_as_arguments(written.by_flow)}
    elif kind == "checkpoint" and subject:
        finish = partial(
            _answer, Conversion(Hint(subject)), [field.name for field in part.graph.nodes[0].fields]
        )
    elif kind == "mcp":
        finish = lambda outputs: outputs.fields()["result"].plain()  # noqa: E731

    def bind(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        variables = signature.bind(args, kwargs)
        for name in _MODEL_INPUTS if kind == "generate" else ():
            if name in variables and name not in names:
                variables[f"@{name}"] = variables.pop(name)
            elif name in variables and name == "messages":
                variables["@messages"] = variables[name]
        return {**fixed, **variables, **(held() if held else {})}

    is_direct = kind in ("executor", "flow", "sleep") and not held
    return _core.Target(
        part.program,
        variant=variant,
        is_async=awaits,
        parameters=[(name, name in signature.required) for name in signature.names] if is_direct else None,
        positional=len(signature.positional),
        bind=bind,
        finish=finish,
        gives_data_as_it_is=kind in ("executor", "flow", "graph"),
    )


def _as_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the model, prompts and settings that a flow chose, so that a resume compares them too."""
    # What is nested may be large, or hold a secret.
    return {
        f"@option {name}": value if type(value) in _SCALARS else _core.checksum(_outline(value).encode())
        for name, value in sorted(options.items())
        if name not in NodeOptions.__optional_keys__
    }


def _outline(value: Any) -> str:
    """Returns a text that is the same in every process. Classes, tools and other objects give their names."""
    if isinstance(value, Mapping):
        return f"{{{','.join(sorted(map(_outline, value.items())))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_outline, value))}]"
    if value is None or isinstance(value, (*_SCALARS, bytes, PurePath)):
        return ascii(value)
    return ascii(getattr(value, "__name__", type(value).__name__))


def _exactly(returns: Hint | None) -> Callable[[_core.Kept], Any]:
    """Returns the function that rebuilds a result. The annotation tells a class from others of its name."""
    finder = Finder(classes_within(returns) if returns else ())
    return lambda result: result.exact(finder)


def _reply(schema: Any, outputs: _core.Kept) -> Any:
    """Returns a model's answer: an instance of its schema's class, its fields, or else its text."""
    if schema is None:
        return outputs.fields()["output"].plain()
    if outputs.noted_name:
        return outputs.exact(Finder(classes_within(Hint(schema))))
    fields = {name: value for name, value in outputs.fields().items() if not name.startswith("_")}
    answer = _core.keep_mapping(fields, "the reply")
    return (
        Conversion(hint := Hint(schema)).owned(hint, answer) if isinstance(schema, type) else answer.plain()
    )


def _answer(conversion: Conversion, names: Sequence[str], outputs: _core.Kept) -> Any:
    """Returns an answer as its class. Its record has the question's fields too."""
    fields = {name: value for name, value in outputs.fields().items() if name in names}
    answer = conversion.convert(_core.keep_mapping(fields, "the answer"))
    return _core.thaw(answer) if isinstance(answer, dict) else answer

"""Gives a parameter its value as its annotation asks: the object that was kept, or data validated."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args, get_origin

from .._core import Converter, Kept
from .._errors import InputError, NotLoaded, NotRebuilt
from .._values import Dumped, Finder, Hint, StandIn, classes_within, loaded_class, resolved, signature_of

_WITHOUT_FLOATS = {int, str, bool, type(None)}


class BadVariable(InputError):
    retryable = False


def bad_variable(name: str, error: Exception) -> Exception:
    """Returns the error that fails a step whose variable could not be built."""
    problem = (
        "can't be rebuilt" if isinstance(error, NotRebuilt | ImportError) else "doesn't fit its annotation"
    )
    refusal = BadVariable(f"the variable `{name}` {problem}: {error}")
    refusal.__cause__ = error
    return refusal


def hints_of(annotations: Mapping[str, Any], names: dict[str, Any]) -> dict[str, Hint]:
    return {name: Hint(resolved(each, names)) for name, each in annotations.items()}


def hint_of_result(annotation: Any, names: dict[str, Any]) -> Hint:
    hint = resolved(annotation, names)
    return Hint(get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) and get_args(hint) else hint)


def converters_for(hints: Mapping[str, Hint], kept: Iterable[str]) -> list[tuple[str, Converter]]:
    """Returns a converter for each parameter that needs one. The variables in `kept` are given as `Kept`."""
    converters = [(name, Converter(Conversion(hint))) for name, hint in hints.items() if hint.needed_for]
    return converters + [(name, Converter(Keeping())) for name in kept]


def whole_numbers_among(hints: Mapping[str, Hint]) -> list[str]:
    """Returns the parameters that get `2.0` as `2`: they take an `int`, and no float."""
    return [name for name, hint in hints.items() if hint.fits(2) and not hint.fits(2.0)]


def whole_numbers_within(hints: Mapping[str, Hint]) -> list[str]:
    """Returns the parameters that get `[2.0]` as `[2]`: they may hold an `int`, and no float."""
    found = {name: set(_kinds_within(hint)) for name, hint in hints.items() if hint.inner}
    return [name for name, kinds in found.items() if int in kinds and kinds <= _WITHOUT_FLOATS]


def _kinds_within(hint: Hint) -> Iterator[type | None]:
    """Yields the classes at the leaves of an annotation, such as `int` for `list[list[int]]`."""
    yield from (option.kind for option in hint.options if not option.arguments)
    for option in hint.options:
        for each in option.arguments:
            yield from _kinds_within(each)


def only_argument(function: Callable[..., Any], value: Kept) -> Any:
    """Builds a value, as a copy that may be changed, for the function's first parameter."""
    with suppress(TypeError, ValueError, StopIteration):
        parameter = next(iter(signature_of(function).parameters.values()))
        hint = Hint(resolved(parameter.annotation, getattr(function, "__globals__", {})))
        if parameter.annotation is not parameter.empty and hint.needed_for:
            return Conversion(hint).owned(hint, value)
    return value.plain()


class Keeping:
    """A conversion that leaves a value as the ledger has it, with its classes."""

    needed_for, finder, taken_as_they_are, takes_arrays = "anything", None, (), False

    def convert(self, value: Kept) -> Kept:
        return value


class Conversion:
    """Builds values for one annotation. The extension does the usual cases itself, by these attributes."""

    def __init__(self, hint: Hint) -> None:
        self._hint = hint
        self.needed_for = hint.needed_for
        self.finder = Finder(classes_within(hint))
        self.taken_as_they_are = [each.kind for each in hint.options if not each.arguments and each.kind]
        self.takes_arrays = hint.takes_arrays or any(isinstance(each.kind, StandIn) for each in hint.options)

    def convert(self, value: Kept) -> Any:
        if self.needed_for == "notes" and not self._hint.has_lists:
            # Nothing in the annotation can be made from plain data.
            with suppress(NotLoaded):
                if self._hint.fits(exact := value.exact(self.finder)):
                    return exact
            if not self._hint.has_members:
                return value.read_only()
        return self.owned(self._hint, value)

    def owned(self, hint: Hint, value: Kept) -> Any:
        if not hint.needed_for or (value.kind == "null" and not value.has_notes):
            return value.plain()
        # pydantic can't make the arrays in a list or a mapping.
        if not value.has_notes and not hint.has_members and not (self._has_arrays and hint.inner):
            return self._validated(hint, value)
        kind, is_wanted = self._class_of(value)
        if hint.needed_for != "array" and hint.needed_for != "binary":
            try:
                if hint.fits(exact := value.exact(self.finder)):
                    return exact
            except NotRebuilt:
                if is_wanted and (kind is None or not issubclass(kind, tuple | Mapping)):
                    raise
        if value.kind == "null":
            return value.plain()
        if value.kind in ("a list", "an array") and (item := hint.item):
            if value.kind == "an array" and item.needed_for != "anything":
                return value.plain(arrays_as_lists=True)
            return [self.owned(item, each) for each in value.items() or ()]
        if value.kind == "a mapping" and (mapping := hint.mapping):
            entries = ((self.owned(mapping.key, key), each) for key, each in value.entries())
            return {key: self.owned(mapping.member(key), each) for key, each in entries}
        return self._validated(hint, value)

    def _class_of(self, value: Kept) -> tuple[type | None, bool]:
        """Returns a value's class, if it is loaded, and whether the annotation asks for it or for a base."""
        if (name := value.noted_name) is None:
            return None, False
        try:
            return (kind := self.finder[name]), self.finder.wants(kind)
        except NotLoaded:
            return None, self.finder.wants_a_base_of(name)

    def _validated(self, hint: Hint, value: Kept) -> Any:
        if hint.needed_for != "anything":
            return value.plain()
        return hint.validate(self._mixed(value, not self._has_arrays))

    @cached_property
    def _has_arrays(self) -> bool:
        return any(issubclass(kind, loaded_class("numpy", "ndarray")) for kind in self.finder.wanted)

    def _mixed(self, value: Kept, as_lists: bool) -> Any:
        """Builds plain data, but rebuilds the objects that the annotation knows: they are valid already."""
        if not value.has_notes:
            return value.plain()
        kind, is_wanted = self._class_of(value)
        if (is_wanted and not (kind and issubclass(kind, tuple | Mapping))) or kind is Dumped:
            exact = value.exact(self.finder)
            if is_wanted or self.finder.wants(type(exact)):
                return exact
        if value.is_container:
            if value.kind == "a list":
                return [self._mixed(each, as_lists) for each in value.items() or ()]
            return {
                key.exact(self.finder) if key.kind != "text" else key.plain(): self._mixed(each, as_lists)
                for key, each in value.entries()
            }
        return value.plain(arrays_as_lists=as_lists)

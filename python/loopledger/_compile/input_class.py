"""`input.schema`: a class that validates a workflow's input, and fills in its defaults."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from .._core import Classes, Kept, keep_mapping
from .._definition import Faults, Field, with_fields
from .._errors import InputError
from .._executors import Conversion
from .._values import Hint, field_hints, for_pydantic

_MOST_PROBLEMS = 20


class InputClass:
    """Validates inputs with a class. If `input.fields` has a field of the class too, the class decides."""

    def __init__(self, kind: Any, fields: Sequence[Field], classes: Classes | None) -> None:
        self.kind, self._classes = kind, classes
        validated = for_pydantic(kind)
        self._is_stand_in = validated is not kind
        hint = Hint(validated)
        _require_usable(hint)
        self._conversion = Conversion(hint)
        infos = getattr(validated, "__pydantic_fields__", {})
        self._names = [*infos] or [each.name for each in dataclasses.fields(validated)]
        self._aliases = {
            info.validation_alias: name for name, info in infos.items() if type(info.validation_alias) is str
        }
        # Marks a validated input that is no instance: batches and reruns hand it in again.
        place = {"__module__": kind.__module__, "__qualname__": f"{kind.__qualname__}.Validated"}
        self._validated = type("Validated", (dict,), place)
        self._mark = keep_mapping(self._validated(), "the input").noted_name
        hints = field_hints(validated)
        self._nullable = {name for name in self._names if Hint(hints.get(name, Any)).fits(None)}
        self._other_fields = [each for each in fields if each.name not in self._names]
        self._optional = [each.name for each in fields if not each.required and each.default is None]

    def has_field(self, name: str) -> bool:
        return name in self._names or any(field.name == name for field in self._other_fields)

    def check(self, given: Kept) -> Kept:
        if given.noted_name == self._mark:
            return self.changed(given, {})
        return self._checked(given, {})

    def changed(self, before: Kept, changes: Mapping[str, Kept]) -> Kept:
        """Returns a validated input with changes. The fields that they leave alone stay as they are."""
        named = {self._aliases.get(key, key) for key in changes}
        settled = {name: each for name, each in before.fields().items() if name not in named}
        if not changes and all(name in settled for name in self._names):
            return self._completed(before)
        return self._checked(keep_mapping({**settled, **changes}, "the input", self._classes), settled)

    def _checked(self, given: Kept, settled: Mapping[str, Kept]) -> Kept:
        entries = given.fields()
        try:
            made = self._conversion.convert(given if given.noted_name else self._tidied(entries))
        except pydantic.ValidationError as error:
            problems = error.errors()[:_MOST_PROBLEMS]
            raise InputError("\n".join(_problem(each["loc"], each["msg"]) for each in problems)) from None
        except Exception as error:  # of the class's own code
            raise InputError(f"the input is refused: {type(error).__name__}: {error}") from error
        values = {name: each for name, each in entries.items() if name not in self._aliases}
        values |= {name: getattr(made, name, None) for name in self._names}
        is_instance = len(values) == len(self._names) and not (self._is_stand_in or self._aliases or settled)
        if not is_instance:
            made = self._validated(self._completed({**values, **settled}).fields())
        return self._completed(made)

    def _completed(self, input: object) -> Kept:
        return with_fields(self._other_fields, keep_mapping(input, "the input", self._classes), "input")

    def _tidied(self, entries: Mapping[str, Kept]) -> Kept:
        """Treats null as `fields` do: it is absent unless the class takes it, and the reverse."""
        values: dict[str, Any] = {name: None for name in self._optional if name in self._nullable}
        for name, each in entries.items():
            if each.kind != "null" or name in self._nullable or name not in self._names:
                values[name] = each
        return keep_mapping(values, "the input", self._classes)


def _require_usable(hint: Hint) -> None:
    """Raises if pydantic can't validate the class, which it tells only at the first use."""
    try:
        hint.validate(None)
    except pydantic.PydanticUserError:
        raise
    except Exception:  # None is refused, by pydantic or by a validator
        return


def _problem(at: Sequence[str | int], message: str) -> str:
    what = f"the input's field `{'.'.join(map(str, at))}`" if at else "the input"
    return f"{what} is refused: {message}"


def input_class(
    name: str, schemas: Mapping[str, Any], fields: Sequence[Field], classes: Classes | None, faults: Faults
) -> InputClass | None:
    """Returns the checker for the class that `input.schema` names, or adds a fault and returns None."""
    at, kind = ("input", "schema"), schemas.get(name)
    if kind is None:
        fix = f"pass `schemas={{{name!r}: YourClass}}` to `load`"
        faults.add(at, f"there is no schema `{name}`", suggestion=fix, near=(name, schemas))
    elif not any(
        hasattr(kind, mark) for mark in ("model_fields", "__dataclass_fields__", "__required_keys__")
    ):
        fix = "pass a dataclass, a pydantic model or a TypedDict"
        faults.add(at, f"the schema `{name}` is no class with fields", suggestion=fix)
    else:
        try:
            return InputClass(kind, fields, classes)
        except pydantic.PydanticUserError as error:
            faults.add(at, f"pydantic can't validate `{name}`", suggestion=error.message.splitlines()[0])
    return None

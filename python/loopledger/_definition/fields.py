"""The declared fields of a run's input, or of the answer to a pause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._core import Kept
from .._errors import InputError
from .model import Field, Location
from .source import Faults
from .wording import did_you_mean, kind_of, listed, quote

FIELD_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    "string": (str, "text"),
    "number": ((int, float), "a number"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
}
_MOST_PROBLEMS = 20


def whole_number(value: Any) -> Any:
    """Turns `2.0` into `2`, and leaves anything else. Past 2**53 a float may not be the written number."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def parse_fields(entries: Sequence[dict[str, Any] | None], at: Location, faults: Faults) -> tuple[Field, ...]:
    fields: dict[str, Field] = {}
    for index, entry in enumerate(entries):
        if not entry or "name" not in entry:
            continue
        field = Field(entry["name"], entry.get("type"), entry.get("required", False), entry.get("default"))
        if field.type == "integer":
            field = field._replace(default=whole_number(field.default))
        if field.name in fields:
            message = f"the field {quote(field.name)} is declared twice"
            faults.add((*at, index, "name"), message, suggestion="remove or rename one")
        elif field.default is not None and (misfit := _misfit(field, field.default)):
            message = f"the default of {quote(field.name)} {misfit}"
            faults.add((*at, index, "default"), message, suggestion="change the default or the `type`")
        fields.setdefault(field.name, field)
    return tuple(fields.values())


def with_fields(fields: Sequence[Field], values: Kept, what: str) -> Kept:
    """Gives each absent or null field its default. Raises InputError if `values` break `fields`."""
    changes = field_changes(fields, values.outline(), what)
    return values.updated(changes) if changes else values


def field_changes(
    fields: Sequence[Field], values: Mapping[str, Any], what: str, *, closed: bool = False
) -> dict[str, Any]:
    """Checks `values` against `fields`, and returns the defaults and whole numbers to put into them."""
    changes = {}
    problems = []
    for field in fields:
        value = values.get(field.name)
        if value is None:
            changes[field.name] = field.default
            if field.required and field.default is None:
                problems.append(_missing(field, fields, values, what))
        elif field.type == "integer" and (whole := whole_number(value)) is not value:
            changes[field.name] = whole
        elif misfit := _misfit(field, value):
            problems.append(f"the {what}'s field {quote(field.name)} {misfit}")
    if closed:
        names = [field.name for field in fields]
        for name in [name for name in values if name not in names][:_MOST_PROBLEMS]:
            fix = did_you_mean(name, names) or (
                f"it takes {listed(names, 'and')}" if names else "it takes none"
            )
            problems.append(f"the {what} has the unknown field {quote(name)}; {fix}")
    if problems:
        raise InputError("\n".join(problems))
    return changes


def _misfit(field: Field, value: object) -> str | None:
    if field.type is None:
        return None
    types, expected = FIELD_TYPES[field.type]
    if isinstance(value, types) and (types is bool or type(value) is not bool):
        return None
    found = kind_of(value)
    if types is int and isinstance(value, float):
        found = "one too large to be exact with a decimal point" if value.is_integer() else "a fraction"
    return f"must be {expected}, not {found}"


def _missing(field: Field, fields: Sequence[Field], values: Mapping[str, Any], what: str) -> str:
    kind = f" ({FIELD_TYPES[field.type][1]})" if field.type else ""
    problem = f"the {what} lacks the required field {quote(field.name)}{kind}"
    undeclared = sorted(values.keys() - {other.name for other in fields})[:_MOST_PROBLEMS]
    misspelt = [name for name in undeclared if did_you_mean(name, [field.name])]
    return f"{problem}; is {quote(misspelt[0])} a misspelling of it?" if misspelt else problem

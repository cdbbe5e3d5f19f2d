"""Shows values as JSON for people, and checks JSON data against a schema."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from .._core import strict
from .._errors import InputError


def readable(value: Any) -> Any:
    """Returns a value as strict JSON data. What has no such form, such as a period, is given as its text."""
    try:
        return strict(value)
    except InputError:
        if isinstance(value, dict):
            return {key if isinstance(key, str) else str(key): readable(each) for key, each in value.items()}
        return [*map(readable, value)] if isinstance(value, list) else str(value)


def readable_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(readable(value), ensure_ascii=False, indent=indent)


def finite_number(text: str) -> float:
    """Reads a number for `json.loads`. Raises ValueError for `NaN`, `Infinity` and `1e999`."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def schema_checker(
    schema: Mapping[str, Any], *, broken: type[Exception], closed: bool = False
) -> Callable[[Any], str | None]:
    """Returns a function that tells what is wrong with a value. Raises ValueError for an invalid schema.

    The function raises `broken` if it comes to a `$ref` that leads nowhere.
    """
    import jsonschema  # slow to import, and few workflows have a schema
    import referencing.exceptions

    validator_class = jsonschema.validators.validator_for(schema)
    try:
        validator_class.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ValueError(error.message) from None
    if closed and "properties" in schema:
        schema = {"additionalProperties": False, **schema}
    # With an empty registry, a `$ref` to a URL is never fetched.
    validator = validator_class(schema, registry=referencing.Registry())

    def check(arguments: Any) -> str | None:
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(arguments))
        except referencing.exceptions.Unresolvable as lost:
            rule = "a `$ref` in a JSON Schema may point only to a part of the same schema"
            raise broken(f"{rule}, and `{lost.ref}` does not") from None
        if error is None:
            return None
        return (
            f"{error.json_path.removeprefix('$.')}: {error.message}" if error.absolute_path else error.message
        )

    return check

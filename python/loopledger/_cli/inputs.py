"""Reads inputs and answers from `-i`, `-a` and JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import click

from .._definition import Field, did_you_mean
from .._errors import InputError
from .._values import finite_number
from .output import say


def given_input(
    fields: Sequence[Field], texts: Mapping[str, str], file: BinaryIO | None = None
) -> dict[str, Any]:
    """Makes a run's input from the file of `--input` and the texts of `-i`, which win."""
    input = {**(read_object(file) if file else {}), **typed_values(texts, fields)}
    warn_of_misspellings(input, fields)
    return input


def typed_values(texts: Mapping[str, str], fields: Sequence[Field]) -> dict[str, Any]:
    types = {field.name: field.type for field in fields}
    return {name: typed(text, types.get(name)) for name, text in texts.items()}


def typed(text: str, declared: str | None) -> Any:
    """Reads `text` as its declared type. If it doesn't fit, it stays text, which the run then refuses."""
    if declared == "string":
        return text
    try:
        if declared == "boolean" and text.strip():
            return click.BOOL(text)
        return json.loads(text, parse_constant=finite_number, parse_float=finite_number)
    except (ValueError, RecursionError, click.BadParameter):
        return text


def warn_of_misspellings(names: Mapping[str, Any], fields: Sequence[Field]) -> None:
    """Warns of names that look like misspelt fields, since the field would silently get its default."""
    declared = [field.name for field in fields]
    for name in names:
        if name not in declared and (suggestion := did_you_mean(name, declared)):
            say(f"The workflow declares no input `{name}`; {suggestion}", "yellow")


def read_object(file: BinaryIO) -> dict[str, Any]:
    return parse_object(file.read(), file.name)


def parse_object(document: str | bytes, name: str, line: int | None = None) -> dict[str, Any]:
    value = parse_json(document, name, line)
    if not isinstance(value, dict):
        raise InputError(f'{_place(name, line)}: expected a JSON object, such as {{"name": "value"}}')
    return value


def parse_json(document: str | bytes, name: str, line: int | None = None) -> Any:
    place = _place(name, line)
    try:
        return json.loads(document, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{line or error.lineno}: not valid JSON: {_explain(error)}") from None
    except UnicodeDecodeError:
        raise InputError(f"{place}: this is not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise InputError(f"{place}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _place(name: str, line: int | None) -> str:
    return name if line is None else f"{name}:{line}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key `{key}` is there twice; remove one")
        mapping[key] = value
    return mapping


def _explain(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not before and not rest:
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments"
    elif rest.startswith("```"):
        cause = "remove the Markdown fence"
    elif rest.startswith(("'", "\N{LEFT DOUBLE QUOTATION MARK}")):
        cause = "JSON needs straight double quotes"
    elif before.endswith(",") and rest.startswith(("}", "]")):
        cause = "remove the comma before the closing bracket"
    elif error.msg == "Extra data" and rest.startswith("{"):
        cause = "a second object follows the first; --each takes a file with one on each line"
    elif not rest:
        cause = "it ends too early"
    else:
        cause = error.msg.removesuffix(" at").lower()
    return f"{cause} (column {error.colno})"

"""Tells paths from literals in bindings, and checks that bindings and conditions read nodes that exist."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any

from .. import _core
from .._errors import PathError
from .file_format import BINDING_KEYS
from .model import MAX_DIGITS, Binding, Graph, Location
from .source import Faults
from .wording import kind_of, quote

_HEAD = re.compile(r"([^.\[]+)(?:\[|\.(?!\s))")
_FIELD = re.compile(r"\.([\w-]+)")
# Few loads need the others, so they are left to the cache of `re`.
_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_PATH_IN_CONDITION = r"[\w-]+(?:\.[\w-]+|\[[^\]]{0,80}\])*"
# `{{path}}`, `${path}`, `${{path}}` and `{path}`, as other tools write them; and `$path` as a whole text.
_PLACEHOLDER = r"\$?\{\{? {0,9}(([\w-]{1,200})(?:[.\[][\w.\[\]*:-]{1,200})?) {0,9}\}\}?"
_DOLLAR_PATH = r"\$\.?(([\w-]+)[.\[][\w.\[\]*:-]+)"
_LITERAL_LIST = "for a fallback write `{from: [...], default: ...}`, and for a list as it is `{value: [...]}`"


def parse_binding(
    raw: Any, at: Location, node_ids: Collection[str], faults: Faults, *, whole_node: bool = False
) -> Binding:
    """Reads a binding as the file writes it. A faulty one comes back as the literal null.

    With `whole_node`, a node's bare id is a path.
    """
    if isinstance(raw, str):
        if not _is_meant_as_path(raw, node_ids, whole_node):
            if "{" in raw or "$" in raw:
                _refuse_placeholder(raw, at, node_ids, faults, whole_node)
            return Binding((), True, _literal(raw), at)
        if _check_path(raw, at, node_ids, faults):
            return Binding((raw,), False, None, at)
    elif not raw or not isinstance(raw, list | dict):
        return Binding((), True, raw, at)
    elif isinstance(raw, list):
        if sources := _sources(raw, at, node_ids, faults, whole_node):
            return Binding(sources, False, None, at)
    elif raw.keys() == {"value"}:
        return Binding((), True, raw["value"], at)
    elif _is_from_form(raw, at, faults) and (
        sources := _sources(raw["from"], (*at, "from"), node_ids, faults, whole_node)
    ):
        return Binding(sources, "default" in raw, raw.get("default"), at)
    return Binding((), True, None, at)


def check_condition(text: str, at: Location, node_ids: Collection[str], faults: Faults) -> bool:
    try:
        sources = _core.condition_sources(text)
    except PathError as error:
        faults.add(at, str(error), mark=error.offset)
        return False
    unknown = [(node, offset) for node, offset in sources if not _exists(node, node_ids)]
    for node, offset in unknown:
        found = re.compile(_PATH_IN_CONDITION).match(text, offset)
        path = found.group() if found else node
        fix = f"to compare with text, write '{node}'" if path == node else None
        _no_such_node(path, node, at, node_ids, faults, offset, fix)
    return not unknown


def input_reads(graph: Graph) -> dict[str | None, Binding]:
    """Finds the fields of the input that a graph's bindings read, also through a `start` node.

    Each comes with a binding that reads it. None stands for a path that names no plain field.
    """
    inputs = {"input", *(node.id for node in graph.nodes if node.type == "start" and node.output is None)}
    reads = {}
    for node in graph.nodes:
        for binding in (node.variables or node.output or {}).values():
            for path in binding.sources:
                if (source := _core.path_source(path)) in inputs:
                    field = _FIELD.match(path, len(source))
                    reads[field[1] if field else None] = binding
    return reads


def _exists(node: str, node_ids: Collection[str]) -> bool:
    return node in node_ids or node == "input"


def _is_meant_as_path(text: str, node_ids: Collection[str], whole_node: bool) -> bool:
    if whole_node and _exists(text, node_ids):
        return True
    head = _HEAD.match(text)
    if not head:
        return False
    name = head[1].strip()
    if name.lstrip("+-").isdigit() and (name not in node_ids or re.fullmatch(_JSON_NUMBER, text)):
        return False  # a number or a version
    if _exists(name, node_ids):
        return True
    try:
        _core.path_source(text.strip())
    except PathError:
        return False
    return True


def _refuse_placeholder(
    text: str, at: Location, node_ids: Collection[str], faults: Faults, whole_node: bool
) -> bool:
    """Notes a fault if `text` has a path in a placeholder such as `${...}`, and tells whether it has."""
    whole = re.fullmatch(_PLACEHOLDER, text.strip()) or re.fullmatch(_DOLLAR_PATH, text)
    for found in [whole] if whole else re.finditer(_PLACEHOLDER, text):
        path, node = found.groups()
        if _exists(node, node_ids):
            is_meant = path != node or (whole and "{{" in text)
        else:  # a misspelt id can't pass either
            is_meant = whole and "{" in text and path != node and _is_meant_as_path(path, node_ids, False)
        if is_meant:
            path = path if whole_node or path != node else f"{node}[-1]" if node != "input" else "input.field"
            fix = f"write `{path}`" if whole else f"bind `{path}` alone, and build the text in a step"
            message = f"{quote(found[0])} would not be filled in: a binding is a bare path, not a template"
            faults.add_ignored(
                at, message, f"{fix}; for text as it is, write `{{value: ...}}`", mark=found[0]
            )
            return True
    return False


def _literal(text: str) -> Any:
    if text in ("true", "false"):
        return text == "true"
    found = re.fullmatch(_JSON_NUMBER, text) if len(text) <= MAX_DIGITS else None
    if not found:
        return text
    if not found.lastindex:
        return int(text)
    return float(text) if math.isfinite(float(text)) else text


def _is_from_form(raw: dict[str, Any], at: Location, faults: Faults) -> bool:
    before = len(faults)
    BINDING_KEYS.check(raw, at, faults)
    if len(faults) == before and ("value" in raw or not raw.get("from")):
        fix = "write `{from: node.field, default: ...}` or `{value: ...}`"
        faults.add(
            at, "a binding needs either `from`, with at least one path, or `value` alone", suggestion=fix
        )
    return len(faults) == before


def _sources(
    raw: Any, at: Location, node_ids: Collection[str], faults: Faults, whole_node: bool
) -> tuple[str, ...]:
    """Returns the path or paths in `raw`, or none if any is faulty."""
    before = len(faults)
    paths = [(item, (*at, i)) for i, item in enumerate(raw)] if isinstance(raw, list) else [(raw, at)]
    for path, place in paths:
        if not isinstance(path, str):
            faults.add(place, f"a path is needed here, not {kind_of(path)}", suggestion=_LITERAL_LIST)
        elif path == "input" or _is_meant_as_path(path, node_ids, whole_node):
            _check_path(path, place, node_ids, faults)
        elif not _refuse_placeholder(path, place, node_ids, faults, whole_node):
            fix = (
                f"write `{path}.field`, or `{path}[-1]` for all its outputs"
                if path in node_ids
                else _LITERAL_LIST
            )
            faults.add(place, f"{quote(path)} is not a path like `node.field`", suggestion=fix)
    return tuple(path for path, _ in paths) if len(faults) == before else ()


def _check_path(path: str, at: Location, node_ids: Collection[str], faults: Faults) -> bool:
    try:
        node = _core.path_source(path)
    except PathError as error:
        fix = "a binding is one path, like `node.field`; for text as it is, write `{value: ...}`"
        faults.add(at, str(error), mark=error.offset, suggestion=fix)
        return False
    if _exists(node, node_ids):
        return True
    _no_such_node(path, node, at, node_ids, faults, 0, "if it is text, write `{value: ...}`")
    return False


def _no_such_node(
    path: str,
    node: str,
    at: Location,
    node_ids: Collection[str],
    faults: Faults,
    offset: int,
    fix: str | None,
) -> None:
    message = f"{quote(path)} reads a node that does not exist"
    if node.casefold() in ("input", "inputs"):
        faults.add(at, message, mark=offset, suggestion="did you mean `input`?")
    else:
        fix = fix or "a path starts with the `id` of a node in the same graph, or with `input`"
        faults.add(at, message, mark=offset, suggestion=fix, near=(node, node_ids))

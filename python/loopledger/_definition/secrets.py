"""Keeps keys, tokens and passwords out of stored definitions and out of messages."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._core import LEFT_OUT
from .model import Span
from .outline import Outline, Spot

SECRET_KEY = (
    r"(?i)api[-_]?key|x-api-key|password|passwd|token|secret|authorization"
    r"|(?:access|api|auth|bearer|refresh)[-_]?token|client[-_]?secret|(?:private|secret)[-_]?key"
)
SECRET_NAME = r"(?i)api[-_ ]?key|(?<![a-z])(?:auth(?:orization)?|token|secret|password)(?![a-z])"

_SECTIONS = {"providers": "api_key", "mcp_servers": "auth"}
# These name fields of data, which may well be called `token`.
_SCHEMA_KEYS = {"output", "fields", "output_schema", "answer_schema", "tools"}
_HARMLESS_SETTINGS = {"kind", "default_model", "requests_per_minute"}
_ENVIRONMENT_REFERENCE = r"\$\{\w+(?::-)?\}"
_SECRET_IN_URL = (
    r"(?i)://[^/\s:@]*:([^/\s@]+)@"
    r"|[?&][\w-]*(?:key|token|secret|password|auth|sig|signature)=([^&\s\"'#]+)"
)
_COMMENTED_OUT = (
    rf"\b(?:api_key|auth|token)[\"']?[ \t]*:[ \t]*(?![\s\"']*{_ENVIRONMENT_REFERENCE})(\S[^\r\n]*)"
)


def without_secrets(name: object, literal: Any, is_secret: bool = False) -> Any:
    """Replaces the secrets in a binding's literal, as `redact` does. Without any, it is not copied."""
    is_secret = is_secret or (isinstance(name, str) and re.fullmatch(SECRET_KEY, name) is not None)
    if not isinstance(literal, Mapping | list | tuple):
        return LEFT_OUT if is_secret and literal is not None and not isinstance(literal, bool) else literal
    entries = list(literal.items() if isinstance(literal, Mapping) else enumerate(literal))
    shown = {key: without_secrets(key, value, is_secret) for key, value in entries}
    if all(shown[key] is value for key, value in entries):
        return literal
    return shown if isinstance(literal, Mapping) else list(shown.values())


def may_hold_a_secret(line: str) -> bool:
    """Tells whether a line of Python gives a value to something that is named like a secret."""
    return any(map(_names_a_value, re.finditer(SECRET_NAME, line)))


def _names_a_value(found: re.Match[str]) -> bool:
    return found.string[found.end() : found.end() + 8].lstrip("\"' \t").startswith((":", "="))


def redact(text: str, *, in_nodes: bool = True) -> str:
    """Removes the secrets from the text of a valid workflow. A bare `${NAME}` stays.

    A provider's or a server's secret becomes null, and can be given again at load. If it is the default in
    `${NAME:-default}`, only the default goes. With `in_nodes`, a secret in a node's `config` becomes a marker
    that `load` refuses, since the node would run with a wrong value.
    """
    # A backslash could spell one of these keys with an escape.
    if not re.search(r"(?i)key|auth|token|passw|secret|sig|@|\\[xuU]", text):
        return text
    outline = Outline(text)
    edits = [(span, "null") for span in _commented_out(outline)]
    secrets: dict[Spot, str] = {}
    for root in _workflows(outline.documents[:1]):
        secrets |= {spot: _without_default(spot.value or "") for spot in _credentials(root)}
        secrets |= dict.fromkeys(_in_nodes(root) if in_nodes else (), f'"{LEFT_OUT}"')
        edits += [(span, "left-out") for span in _in_urls(root, text)]
    for spot, stand_in in secrets.items():
        if spot.value and not re.fullmatch(_ENVIRONMENT_REFERENCE, spot.value):
            end = spot.start + len(text[spot.start : spot.end].rstrip())
            edits.append(((spot.start, end), f"&{spot.anchor} {stand_in}" if spot.anchor else stand_in))
    pieces, done = [], 0
    for (start, end), replacement in sorted(edits):
        if start < done:  # within a value that is gone already
            continue
        pieces += [text[done:start], replacement]
        done = end
    return "".join([*pieces, text[done:]])


def _without_default(credential: str) -> str:
    """Returns what stands for a credential: null, unless it reads a variable."""
    found = re.fullmatch(r"\$\{(\w+):-[^}]*\}", credential)
    return f'"${{{found[1]}:-}}"' if found else "null"


def secret_spans(outline: Outline) -> Iterator[Span]:
    """Finds whatever may be a secret in a faulty file, where keys can be misspelt or misplaced."""
    text, secret_name = outline.text, re.compile(SECRET_NAME)
    names = list(secret_name.finditer(text))
    suspects = [
        value
        for spot in (outline.spots if names else ())
        for key, value in spot.written_entries()
        if secret_name.search(key.value or "")
    ]
    for entry in (entry for root in _workflows(outline.documents) for entry, _ in _section_entries(root)):
        if not entry.is_mapping:
            suspects.append(entry)
        suspects += [value for key, value in entry.entries() if key.value not in _HARMLESS_SETTINGS]
    yield from ((spot.start, spot.end) for spot in _scalars_in(suspects))
    # Comments and broken lines have no spots.
    yield from (found.span() for found in names if _names_a_value(found))
    if outline.is_broken:
        yield from (found.span() for found in re.finditer(r"(?<!\S)&\w", text))
        open_keys = [key.value or "" for spot in outline.unfinished for key in _last_key(spot)]
        if any(key in _SECTIONS or secret_name.search(key) for key in open_keys):
            yield outline.spots[-1].start, len(text)


def _workflows(roots: list[Spot]) -> list[Spot]:
    """Returns the workflows `roots` and the child workflows that are written in them."""
    sections = (section for root in roots for section in _under(root, "workflows"))
    return [*roots, *(child for section in sections for _, child in section.entries())]


def _last_key(spot: Spot) -> list[Spot]:
    return spot.children[::2][-1:] if spot.is_mapping else []


def _section_entries(root: Spot) -> Iterator[tuple[Spot, str]]:
    """Yields each provider and MCP server, with the name of its secret setting."""
    for key, section in root.entries():
        if key.value in _SECTIONS:
            entries = [entry for _, entry in section.entries()] if section.is_mapping else [section]
            yield from ((entry, _SECTIONS[key.value]) for entry in entries)


def _credentials(root: Spot) -> set[Spot]:
    settings = [v for entry, name in _section_entries(root) for k, v in entry.entries() if k.value == name]
    # Spare providers are kept as anchors under `x-` keys; what the nodes use of those is the user's own.
    spare = {value for key, value in root.entries() if (key.value or "").startswith("x-")}
    if spare:
        in_use = _within(value for _, value in root.entries() if value not in spare)
        unused = (entry for spot in _within(spare) - in_use for entry in spot.written_entries())
        settings += [value for key, value in unused if key.value in _SECTIONS.values()]
    kinds = {value for setting in settings for key, value in setting.entries() if key.value == "type"}
    return _scalars_in(settings) - kinds


def _in_urls(root: Spot, text: str) -> Iterator[Span]:
    """Finds the passwords and secret parameters in the URLs of providers and MCP servers."""
    for entry, _ in _section_entries(root):
        for url in (*_under(entry, "url"), *_under(entry, "base_url")):
            for found in re.compile(_SECRET_IN_URL).finditer(text, url.start, url.end):
                if not re.fullmatch(_ENVIRONMENT_REFERENCE, found[1] or found[2]):
                    start, end = found.span(1 if found[1] else 2)
                    ends_a_default = (url.value or "").startswith("${") and text[end - 1] == "}"
                    yield start, end - (ends_a_default and "${" not in text[start:end])


def _in_nodes(root: Spot) -> Iterator[Spot]:
    subgraphs = [graph for section in _under(root, "subgraphs") for _, graph in section.entries()]
    nodes = [
        node for graph in (root, *subgraphs) for each in _under(graph, "nodes") for node in each.children
    ]
    sources = {"input", *(id.value for node in nodes for id in _under(node, "id"))}
    for config in {config for node in nodes for config in _under(node, "config")}:
        for key, value in config.entries():
            if key.value == "variables":
                for name, binding in value.entries():
                    literals = [*_under(binding, "value"), *_under(binding, "default")]
                    if binding.value and re.split(r"[.\[]", binding.value)[0] not in sources:
                        literals.append(binding)
                    yield from _named_as_secrets(name, literals)
            elif key.value not in _SCHEMA_KEYS:
                yield from _named_as_secrets(key, [value])


def _under(mapping: Spot, name: str) -> list[Spot]:
    return [value for key, value in mapping.entries() if key.value == name]


def _named_as_secrets(key: Spot, values: list[Spot]) -> Iterator[Spot]:
    """Finds the scalars in `values` that are under a secret's name, which may be `key`."""
    entries = [(key, value) for value in values]
    entries += [entry for spot in _within(values) for entry in spot.written_entries()]
    named = [value for name, value in entries if re.fullmatch(SECRET_KEY, name.value or "")]
    return (spot for spot in _scalars_in(named) if spot.value not in ("true", "false", "null", "~"))


def _within(roots: Iterable[Spot]) -> set[Spot]:
    """Returns `roots` and all the values in them."""
    waiting, seen = list(roots), set()
    while waiting:
        spot = waiting.pop()
        if spot not in seen:
            seen.add(spot)
            waiting += spot.children[1::2] if spot.is_mapping else spot.children
    return seen


def _scalars_in(roots: Iterable[Spot]) -> set[Spot]:
    return {spot for spot in _within(roots) if spot.value is not None}


def _commented_out(outline: Outline) -> Iterator[Span]:
    """Finds the values of secret settings that were commented out."""
    scalars = [spot for spot in outline.spots if spot.value is not None]
    starts = [spot.start for spot in scalars]
    setting, position = re.compile(_COMMENTED_OUT), 0
    while (hash_sign := outline.text.find("#", position)) >= 0:
        before = bisect_right(starts, hash_sign) - 1
        if before >= 0 and hash_sign < scalars[before].end:
            position = scalars[before].end
            continue
        comment = re.compile(r"[^\r\n\x85\u2028\u2029]*").match(outline.text, hash_sign)
        position = comment.end() if comment else len(outline.text)
        if found := setting.search(outline.text, hash_sign, position):
            yield found.span(1)

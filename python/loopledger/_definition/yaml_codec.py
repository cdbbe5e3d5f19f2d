"""Reads and writes a workflow's YAML.

Reading is one pass over libyaml's events, which never recurses and never expands an alias. Scalars follow
YAML 1.2's core schema, since PyYAML's own rules are 1.1's, where `no` is false and `1:30` is 90.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from yaml import (
    AliasEvent,
    CSafeDumper,
    CSafeLoader,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    MarkedYAMLError,
    ScalarEvent,
    ScalarNode,
    SequenceEndEvent,
    SequenceStartEvent,
    dump,
)
from yaml.reader import ReaderError

from .model import (
    MAX_BYTES,
    MAX_DIGITS,
    MAX_NESTING,
    QUOTE_IT,
    TOO_BIG,
    TOO_BIG_FIX,
    TOO_DEEP,
    Mistake,
    Unreadable,
)
from .wording import quote

TAG_PREFIX = "tag:yaml.org,2002:"
WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
NUMBER_STARTS = "0123456789+-."

NUMBER = (
    r"(?:(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))\Z"
)
_TAGGED_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float}

# What the open container waits for, when that is not the value of an ordinary key.
_ITEM, _KEY, _MERGE, _DISCARD = object(), object(), object(), object()
_CONTAINER_TAGS = (None, "!", f"{TAG_PREFIX}map", f"{TAG_PREFIX}seq")
FAILURES = (UnicodeDecodeError, ReaderError, MarkedYAMLError, Unreadable)
"""What `decoded` and `read_yaml` raise."""


def number_or_text(text: str) -> int | float | str:
    """Reads an unquoted scalar that is none of `WORDS`. Raises ValueError for a number that JSON lacks."""
    if text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS:
        return int(text)
    found = re.match(NUMBER, text)
    if not found:
        return text
    if found.lastgroup == "decimal" and len(text) <= MAX_DIGITS:
        return int(text)
    if found.lastgroup == "prefixed" and len(text) <= MAX_DIGITS // 2:
        return int(text, 0)
    if found.lastgroup == "float" and math.isfinite(number := float(text)):
        return number
    raise ValueError(f"this number is not finite, or has more than {MAX_DIGITS:,} digits")


def tagged(tag: str, text: str) -> Any:
    """Reads a scalar with an explicit tag. Raises ValueError unless the tag is one of JSON's kinds."""
    name = tag.removeprefix(TAG_PREFIX)
    if name in ("str", "!"):
        return text
    if name not in _TAGGED_TYPES:
        raise ValueError(unknown_tag(tag))
    value = WORDS[text] if text in WORDS else number_or_text(text)
    if name == "float" and type(value) is int:
        value = number_or_text(f"{value}.0")
    if type(value) is not _TAGGED_TYPES[name]:
        raise ValueError(f"this value is not a valid `!!{name}`")
    return value


def unknown_tag(tag: str) -> str:
    # What follows a single `!` was meant as a value, and may be a secret.
    name = quote(tag.replace(TAG_PREFIX, "!!")) if tag.startswith(TAG_PREFIX) else "what starts with `!`"
    return f"YAML reads {name} as a tag, and a workflow has no such tag"


class _Anchored(NamedTuple):
    value: Any
    size: int  # characters, with the aliases in it expanded
    height: int


def events_of(text: str | bytes) -> Iterator[Any]:
    """Parses `text` into libyaml's events. Its parser neither recurses nor expands aliases."""
    return iter(CSafeLoader(text).get_event, None)


def decoded(content: bytes) -> str:
    return content.decode(next(events_of(content)).encoding).removeprefix("\ufeff")


def read_yaml(text: str, size: int) -> tuple[Any, list[Mistake]]:
    """Returns the data in `text` (of `size` bytes), and the mistakes that did not stop the reading."""
    reader = _Reader(size)
    return reader.read(text), reader.mistakes


class _Reader:
    def __init__(self, size: int) -> None:
        self.mistakes: list[Mistake] = []
        self._size = size
        self._anchors: dict[str, _Anchored] = {}

    def read(self, text: str) -> Any:
        # This loop is most of the time that loading takes, so the common events are handled in place.
        documents: list[Any] = []
        container: Any = documents
        expected: Any = _ITEM
        outer: list[tuple[Any, Any, Any, int, int]] = []
        deepest = 0  # since the open container began
        for event in events_of(text):
            kind = type(event)
            if kind is ScalarEvent:
                value = event.value
                if expected is _KEY:
                    if value in container or value == "<<" or event.anchor or event.tag:
                        value = self._unusual_key(event, container)
                    expected = value
                    continue
                if event.tag or not (event.style or value[:1] not in NUMBER_STARTS):
                    value = self._scalar(event)
                elif value in WORDS and not event.style:
                    value = WORDS[value]
                if event.anchor:
                    self._anchors[event.anchor] = _Anchored(value, len(event.value), 0)
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                outer.append((container, expected, event, self._size, deepest))
                deepest = len(outer)
                if deepest > MAX_NESTING:
                    raise Unreadable(_at(event, TOO_DEEP))
                if event.tag not in _CONTAINER_TAGS:
                    self.mistakes.append(_at(event, unknown_tag(event.tag), QUOTE_IT))
                container, expected = ({}, _KEY) if kind is MappingStartEvent else ([], _ITEM)
                continue
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                value, end = container, event.end_mark.index
                if kind is MappingEndEvent and _MERGE in value:
                    value = value.pop(_MERGE) | value
                container, expected, event, size_before, deepest_before = outer.pop()
                if event.anchor:
                    size = end - event.start_mark.index + self._size - size_before
                    self._anchors[event.anchor] = _Anchored(value, size, deepest - len(outer))
                if deepest_before > deepest:
                    deepest = deepest_before
            elif kind is AliasEvent:
                value, _, height = self._alias(event, len(outer))
                deepest = max(deepest, len(outer) + height)
            else:
                if kind is DocumentStartEvent and documents and documents[-1] is None:
                    documents.pop()
                continue

            if type(expected) is str:
                container[expected] = value
                expected = _KEY
            elif expected is _ITEM:
                if container is documents and documents and value is not None:
                    raise Unreadable(_at(event, "a second document begins", "keep one workflow in a file"))
                container.append(value)
            else:
                expected = self._unusual_entry(event, container, expected, value)
        return documents[0] if documents else None

    def _scalar(self, event: Any) -> Any:
        try:
            if event.tag:
                return tagged(event.tag, event.value)
            return number_or_text(event.value) if event.value else None
        except ValueError as error:
            self.mistakes.append(_at(event, str(error), QUOTE_IT))
            return None

    def _alias(self, event: Any, depth: int) -> _Anchored:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            message = "this alias has no anchor that ends before it"
            fix = f"mark a value above with `&name`; {QUOTE_IT}"
            raise Unreadable(_at(event, message, fix)._replace(near=(event.anchor, self._anchors)))
        self._size += anchored.size
        if self._size > MAX_BYTES:
            raise Unreadable(_at(event, f"with its aliases expanded, {TOO_BIG}", TOO_BIG_FIX))
        if depth + anchored.height > MAX_NESTING:
            raise Unreadable(_at(event, TOO_DEEP))
        return anchored

    def _unusual_key(self, event: Any, mapping: dict[Any, Any]) -> object:
        """Reads a key that is repeated, merges, or has an anchor or a tag. Keys are always text."""
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(event.value, len(event.value), 0)
        if event.value == "<<" and not event.style:
            return self._unless_repeated(event, mapping, _MERGE, "<<")
        if event.tag:
            self._scalar(event)
        return self._unless_repeated(event, mapping, event.value, event.value)

    def _unless_repeated(self, event: Any, mapping: dict[Any, Any], key: object, name: str) -> object:
        if key not in mapping:
            return key
        fix = "merge several as `<<: [*a, *b]`" if key is _MERGE else "remove one, or is a `- ` missing?"
        self.mistakes.append(_at(event, f"the key {quote(name)} is repeated", fix))
        return _DISCARD

    def _unusual_entry(self, event: Any, mapping: dict[Any, Any], expected: object, value: Any) -> object:
        """Handles a merged mapping, or a key that is not a scalar. Returns what to expect next."""
        if expected is _KEY:
            if isinstance(value, str):
                return self._unless_repeated(event, mapping, value, value)
            fix = "put quotes around text that starts with `{` or `[`"
            self.mistakes.append(_at(event, "a key must be text, not a list or mapping", fix))
            return _DISCARD
        if expected is _MERGE:
            sources = value if isinstance(value, list) else [value]
            if all(isinstance(source, dict) for source in sources):
                merged = mapping[_MERGE] = {}
                for source in sources:
                    merged.update({key: item for key, item in source.items() if key not in merged})
            else:
                self.mistakes.append(
                    _at(event, "`<<` takes a mapping or a list of them", "write `<<: *name`")
                )
        return _KEY


def _at(event: Any, message: str, suggestion: str | None = None) -> Mistake:
    return Mistake(message, suggestion, span=(event.start_mark.index, event.end_mark.index))


class _Dumper(CSafeDumper):
    """A dumper that also quotes the texts that only YAML 1.2 would take for numbers, such as `1e3`."""


_Dumper.add_implicit_resolver(f"{TAG_PREFIX}float", re.compile(NUMBER), list(NUMBER_STARTS))


def _text(dumper: _Dumper, text: str) -> ScalarNode:
    is_prose = "\n" in text and text.replace("\n", "").isprintable()
    return dumper.represent_scalar(f"{TAG_PREFIX}str", text, "|" if is_prose else None)


_Dumper.add_representer(str, _text)


def to_yaml(data: Any) -> str:
    """Writes plain data as YAML that reads back the same."""
    return dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

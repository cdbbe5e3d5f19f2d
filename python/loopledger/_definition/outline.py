"""Finds where each value stands in a text. That takes a second parse, so only faults and secrets use it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from .model import MAX_NESTING, Location, Span
from .yaml_codec import events_of

_WORD = re.compile(r"[\w-]+|.?", re.DOTALL)


class Spot:
    """The place of a scalar (it has a `value`), a list or a mapping. An alias shares its anchor's spot."""

    __slots__ = ("_by_key", "anchor", "children", "end", "is_mapping", "start", "value")

    def __init__(self, event: Any) -> None:
        self.start: int = event.start_mark.index
        self.end: int = event.end_mark.index
        self.anchor: str | None = event.anchor
        self.value: str | None = getattr(event, "value", None)
        self.is_mapping = type(event) is yaml.MappingStartEvent
        self.children: list[Spot] = []  # of a mapping: key, value, key, value...
        self._by_key: dict[str | None, tuple[Spot, Spot]] | None = None

    def written_entries(self) -> Iterator[tuple[Spot, Spot]]:
        if self.is_mapping:
            yield from zip(self.children[::2], self.children[1::2], strict=False)

    def entries(self) -> Iterator[tuple[Spot, Spot]]:
        """Yields a mapping's keys and values, then those that it merges in, even if overridden."""
        waiting, seen = [self], set()
        while waiting:
            spot = waiting.pop()
            if spot in seen:
                continue
            seen.add(spot)
            for key, value in spot.written_entries():
                if key.value == "<<":
                    waiting += [value] if value.is_mapping else reversed(value.children)
                else:
                    yield key, value

    def child(self, step: str | int) -> tuple[Spot | None, Spot] | None:
        """Returns the key, if any, and the value that `step` leads to."""
        if isinstance(step, int):
            return (None, self.children[step]) if 0 <= step < len(self.children) else None
        if self._by_key is None:
            self._by_key = {key.value: (key, value) for key, value in reversed(list(self.entries()))}
        return self._by_key.get(step)


class Outline:
    """The spots of a text, as far as it is valid YAML."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.documents: list[Spot] = []
        self.spots: list[Spot] = []  # in the text's order
        self.unfinished: list[Spot] = []  # the lists and mappings in which the text breaks off
        self.is_broken = True
        anchors: dict[str | None, Spot] = {}
        try:
            for event in events_of(text):
                if isinstance(event, yaml.CollectionEndEvent):
                    self.unfinished.pop().end = event.end_mark.index  # type: ignore[union-attr]
                elif isinstance(event, yaml.NodeEvent):
                    self._add(event, anchors)
                    if len(self.unfinished) > MAX_NESTING:
                        return
        except (yaml.YAMLError, UnicodeError):
            return
        self.is_broken = False

    def _add(self, event: Any, anchors: dict[str | None, Spot]) -> None:
        siblings = self.unfinished[-1].children if self.unfinished else self.documents
        if type(event) is yaml.AliasEvent:
            siblings.append(anchors.get(event.anchor) or Spot(event))
            return
        spot = Spot(event)
        siblings.append(spot)
        self.spots.append(spot)
        if spot.anchor:
            anchors[spot.anchor] = spot
        if spot.value is None:
            self.unfinished.append(spot)

    def find(self, at: Location, on_key: bool, mark: str | int | None) -> Span:
        """Finds what to underline for the value at `at`, or for the nearest value around it that exists."""
        if not self.documents:
            return 0, 0
        key, spot = None, self.documents[0]
        for step in at:
            child = spot.child(step)
            if child is None:
                break
            key, spot = child
        if key and (on_key or spot.value is None or spot.start == spot.end):
            return key.start, key.end
        if isinstance(mark, str) and spot.value:
            found = re.search(rf"(?<!\w){re.escape(mark)}(?!\w)|\Z", spot.value)
            offset = found.start() if found and found.group() else spot.value.find(mark)
            if offset >= 0:
                start = self._offset_in_text(spot, spot.value, offset)
                return start, start + len(mark)
        elif isinstance(mark, int) and spot.value:
            start = self._offset_in_text(spot, spot.value, mark)
            word = _WORD.match(spot.value, mark)
            return start, start + len(word.group() if word else "")
        return spot.start, spot.end

    def _offset_in_text(self, spot: Spot, value: str, offset: int) -> int:
        verbatim = self.text.rfind(value, spot.start, spot.end)
        if verbatim >= 0:
            return verbatim + offset
        # Folding and escapes only add characters, so the value's own are found one after the other.
        position = spot.start - 1
        for letter in "".join(value[: offset + 1].split()):
            position = max(position, self.text.find(letter, position + 1, spot.end))
        return max(position, spot.start)

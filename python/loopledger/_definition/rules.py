"""The kinds of rule that `file_format` is written in. Each checks a value and states itself as JSON Schema.

`check` gives the value without its faulty parts, or None if nothing of it can be used. A key whose value
is null counts as absent.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .model import Location
from .source import Faults
from .wording import kind_of, listed, name_of, quote

Schema = dict[str, Any]

ANNOTATIONS = ("label", "description", "position", "layer")
LARGEST_NUMBER = 2**32 - 1


class Rule:
    """Accepts any value. Subclasses narrow that to `types`, which messages call `expected`."""

    types: tuple[type, ...] = (str, int, float, bool, list, dict, type(None))
    expected = "a value"
    fix: str | None = None

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        return value if type(value) in self.types else self.refuse(value, at, faults)

    def refuse(self, value: Any, at: Location, faults: Faults) -> Any:
        fix = self.fix
        if str in self.types and value is not None and (not fix or isinstance(value, int | float)):
            fix = "put it in quotes"
        faults.add(at, f"{name_of(at)} must be {self.expected}, not {kind_of(value)}", suggestion=fix)

    def schema(self) -> Schema:
        return {}


class Text(Rule):
    types, expected = (str,), "text"

    def __init__(self, *, may_be_empty: bool = False, fix: str | None = None) -> None:
        self.may_be_empty, self.fix = may_be_empty, fix

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if type(value) is not str:
            return self.refuse(value, at, faults)
        if value or self.may_be_empty:
            return value
        faults.add(at, f"{name_of(at)} is empty", suggestion="fill it in")
        return None

    def schema(self) -> Schema:
        return {"type": "string"} if self.may_be_empty else {"type": "string", "minLength": 1}


class Flag(Rule):
    types, expected, fix = (bool,), "true or false", "write `true` or `false`, without quotes"

    def schema(self) -> Schema:
        return {"type": "boolean"}


class Number(Rule):
    def __init__(self, least: float, most: float = LARGEST_NUMBER, *, whole: bool = False) -> None:
        self.least, self.most, self.whole = least, most, whole
        self.types = (int, float)
        self.expected = "a whole number" if whole else "a number"
        self.fix = f"write {self.expected} from {least:,} to {most:,}, without quotes or units"

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if type(value) not in self.types:
            return self.refuse(value, at, faults)
        if self.least <= value <= self.most and not (self.whole and value % 1):
            return int(value) if self.whole else value
        fix = f"write {self.expected} from {self.least:,} to {self.most:,}"
        faults.add(at, f"{name_of(at)} is out of range", suggestion=fix)
        return None

    def schema(self) -> Schema:
        return {"type": "integer" if self.whole else "number", "minimum": self.least, "maximum": self.most}


class Choice(Rule):
    types = (str,)

    def __init__(self, *choices: str, mistaken: Mapping[str, str] | None = None) -> None:
        self.choices, self.mistaken = choices, mistaken or {}

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if value in self.choices:
            return value
        near = (self.mistaken.get(value, value), self.choices) if isinstance(value, str) else None
        faults.add(at, f"{name_of(at)} must be {listed(self.choices)}", near=near)
        return None

    def schema(self) -> Schema:
        return {"enum": list(self.choices)}


class Either(Rule):
    """Checks a value by the first of `rules` that takes its type."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self.types = tuple(kind for rule in rules for kind in rule.types)
        self.expected = " or ".join(rule.expected for rule in rules)

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        for rule in self.rules:
            if type(value) in rule.types:
                return rule.check(value, at, faults)
        return self.refuse(value, at, faults)

    def schema(self) -> Schema:
        return {"anyOf": [rule.schema() for rule in self.rules]}


class ListOf(Rule):
    """Accepts a list. Faulty items become None, so that the others keep their indexes."""

    types, expected, fix = (list,), "a list", "start each item with `- `"

    def __init__(self, item: Rule) -> None:
        self.item = item

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if type(value) is not list:
            return self.refuse(value, at, faults)
        check = self.item.check
        return [check(item, (*at, index), faults) for index, item in enumerate(value)]

    def schema(self) -> Schema:
        return {"type": "array", "items": self.item.schema()}


class MapOf(Rule):
    """Accepts a mapping with any keys. With `all_or_none`, an entry with any fault becomes None."""

    types, expected = (dict,), "a mapping"
    fix = "write `name: value` entries, with a space after the colon and no `- `"

    def __init__(self, entry: Rule, *, all_or_none: bool = False) -> None:
        self.entry, self.all_or_none = entry, all_or_none

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if type(value) is not dict:
            return self.refuse(value, at, faults)
        if self.entry.types is Rule.types:
            return value
        checked = {}
        for name, entry in value.items():
            before = len(faults)
            entry = self.entry.check(entry, (*at, name), faults)
            checked[name] = None if self.all_or_none and len(faults) > before else entry
        return checked

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.entry.schema()}


class Keys(Rule):
    """A mapping with known keys, which messages call `what`.

    `annotated` ones ignore `ANNOTATIONS` and `x-...`; `open` ones keep any other key as it is.
    Exactly one key of `one_of` must be there. `hints` has the fix for keys that people write in the wrong
    place, and `refused` that for rp-engine's keys that are not supported.
    """

    types, expected = (dict,), "a mapping"

    def __init__(
        self,
        what: str,
        rules: Mapping[str, Rule],
        *,
        required: tuple[str, ...] = (),
        one_of: tuple[str, ...] = (),
        annotated: bool = False,
        open: bool = False,
        hints: Mapping[str, str] | None = None,
        refused: Mapping[str, str] | None = None,
        fix: str | None = None,
    ) -> None:
        self.what, self.required, self.annotated, self.open = what, required, annotated, open
        self.own_keys, self.one_of = tuple(rules), one_of
        self.rules = {**dict.fromkeys(ANNOTATIONS if annotated else (), Rule()), **rules}
        self.hints, self.refused = hints or {}, refused or {}
        self.fix = fix or f"{what} takes {listed(self.own_keys, 'and')}"

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        if type(value) is not dict:
            return self.refuse(value, at, faults)
        checked, rules = {}, self.rules
        for key, item in value.items():
            rule = rules.get(key)
            if rule is None:
                if self.open:
                    checked[key] = item
                elif not (self.annotated and key.startswith("x-")):
                    self._unknown(key, item, at, faults)
            elif item is not None:
                is_sound_text = item and type(item) is str and type(rule) is Text  # as most of a file is
                if is_sound_text or (item := rule.check(item, (*at, key), faults)) is not None:
                    checked[key] = item
        for key in self.required:
            if key not in checked and value.get(key) is None:
                place = (*at, key) if key in value else at
                faults.add(place, f"{self.what} needs {quote(key)}", suggestion=f"add `{key}: ...`")
        if self.one_of and sum(value.get(key) is not None for key in self.one_of) != 1:
            faults.add(at, f"{self.what} needs exactly one of {listed(self.one_of, 'and')}")
        return checked

    def _unknown(self, key: str, item: Any, at: Location, faults: Faults) -> None:
        at = (*at, key)
        if key in self.refused:
            faults.add(at, not_supported(key), suggestion=self.refused[key], on_key=True)
            return
        # In `{api_key:abc}` and `{abc}` a value, which may be a secret, is taken for a key.
        name, *rest = re.split(r"[:=\s]", key, maxsplit=1)
        if rest and name in self.rules:
            fix, near = f"write `{name}: ...`, with a space after the colon", None
        elif key in self.hints:
            fix, near = self.hints[key], None
        else:
            fix, near = self.fix or "", (name, self.own_keys)
        message = f"{'this' if item is None else quote(key)} is not a key of {self.what}"
        faults.add(at, message, suggestion=fix, on_key=True, near=near)

    def schema(self) -> Schema:
        properties = {
            key: rule.schema() if key in self.required else _or_null(rule.schema())
            for key, rule in self.rules.items()
        }
        schema: Schema = {"type": "object", "properties": properties, "additionalProperties": self.open}
        if self.required:
            schema["required"] = list(self.required)
        if self.one_of:
            schema["oneOf"] = [
                {"required": [key], "properties": {key: self.rules[key].schema()}} for key in self.one_of
            ]
        if self.annotated:
            schema["patternProperties"] = {"^x-": {}}
        return schema


class Named(Rule):
    """Stands for an entry of `definitions`, so that a rule can contain itself and is in the schema once."""

    def __init__(self, name: str, definitions: Mapping[str, Rule], like: type[Rule] = Rule) -> None:
        self.name, self.definitions, self.types = name, definitions, like.types
        self.expected = like.expected

    def check(self, value: Any, at: Location, faults: Faults) -> Any:
        return self.definitions[self.name].check(value, at, faults)

    def schema(self) -> Schema:
        return {"$ref": f"#/$defs/{self.name}"}


def not_supported(feature: str) -> str:
    return f"{quote(feature)} is a feature of rp-engine that loopledger does not support"


def _or_null(schema: Schema) -> Schema:
    if "type" in schema:
        return schema | {"type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]} if schema else schema

"""Plain data to YAML that reads back the same."""

from __future__ import annotations

import re
from typing import Any

import yaml

from .scalars import NUMBER, NUMBER_STARTS, TAG_PREFIX


class _Dumper(yaml.CSafeDumper):
    """Also quotes the texts that only YAML 1.2 would take for numbers, such as `1e3`."""


_Dumper.add_implicit_resolver(f"{TAG_PREFIX}float", re.compile(NUMBER), list(NUMBER_STARTS))


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    is_prose = "\n" in text and text.replace("\n", "").isprintable()
    return dumper.represent_scalar(f"{TAG_PREFIX}str", text, "|" if is_prose else None)


_Dumper.add_representer(str, _text)


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

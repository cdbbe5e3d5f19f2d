"""What a `Graph` has been told so far, and which line of the user's Python told it, for faults."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from .._definition import Location, Mistake, Place, error_for, may_hold_a_secret
from .._errors import DefinitionError

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_KEYWORDS = {"condition": "when", "fields": "answer", "conditions": "templates_when"}  # by the file's keys
_WITH_SECRETS = {"providers", "mcp_servers"}

Extent = tuple[Any, Any, Any, Any]
"""The first and last line, and the first and last column in bytes. Python may not know the columns."""


class Site(NamedTuple):
    """An instruction in the user's code, which is quick to note. Its line is looked up only for a fault."""

    code: CodeType
    offset: int


def here() -> Site:
    """Returns the place in the user's code that is calling the package."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return Site(frame.f_code, frame.f_lasti)


def refusal(
    message: str,
    fix: str,
    *,
    keyword: str | None = None,
    near: tuple[str, Collection[str]] | None = None,
    site: Site | None = None,
) -> DefinitionError:
    """Makes an error that points at the user's current call, or at one `keyword` of it."""
    mistake = Mistake(message, fix, (keyword,) if keyword else (), near=near, on_key=near is not None)
    return error_for(mistake, None, Sites({(): site or here()}).locate)


class Sites:
    """Finds the line of Python that wrote each part of a definition."""

    def __init__(self, by_location: dict[Location, Site]) -> None:
        self.by_location = by_location
        self._extents: Callable[[CodeType], list[Extent]] = cache(lambda code: list(code.co_positions()))
        self._calls = cache(_calls_in)

    def locate(self, mistake: Mistake, is_shown: bool) -> Place:
        at = mistake.at
        code, offset = next(
            site for end in range(len(at), -1, -1) if (site := self.by_location.get(at[:end]))
        )
        file, extent = code.co_filename, self._extents(code)[offset // 2]
        if is_shown and (call := self._calls(file).get((extent[1], extent[3]))):
            extent = _argument(call, at, mistake.on_key) or extent
        line, last_line, start, end = extent
        text = linecache.getline(file, line or 0).rstrip()
        if may_hold_a_secret(text) or _WITH_SECRETS.intersection(at[:1] + at[2:3]):
            return _short(file), line, None, (0, 0)
        indent = len(text) - len(text.lstrip())
        start, end = (
            _column(text, start, indent),
            _column(text, end if line == last_line else None, len(text)),
        )
        if isinstance(mark := mistake.mark, str) and (found := text.rfind(mark, start, end)) >= 0:
            start, end = found, found + len(mark)
        return _short(file), line, text or None, (start, end)


def _calls_in(file: str) -> dict[tuple[Any, Any], ast.Call]:
    """Finds a file's calls, by where each ends. Python and `ast` disagree on where a method's call starts."""
    linecache.checkcache(file)
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        return {(each.end_lineno, each.end_col_offset): each for each in nodes if isinstance(each, ast.Call)}
    return {}


def _argument(call: ast.Call, at: Iterable[str | int], on_key: bool) -> Extent | None:
    keywords = {each.arg: each for each in call.keywords}
    for step in reversed([step for step in at if isinstance(step, str)]):
        if found := keywords.get(step) or keywords.get(_KEYWORDS.get(step, step)):
            if on_key:
                return (
                    found.lineno,
                    found.lineno,
                    found.col_offset,
                    found.col_offset + len(str(found.arg).encode()),
                )
            return (
                found.value.lineno,
                found.value.end_lineno,
                found.value.col_offset,
                found.value.end_col_offset,
            )
    return None


def _column(text: str, in_bytes: int | None, otherwise: int) -> int:
    return otherwise if in_bytes is None else len(text.encode()[:in_bytes].decode(errors="ignore"))


def _short(file: str) -> str:
    with suppress(OSError):  # the working directory is gone
        return file.removeprefix(os.getcwd() + os.sep)
    return file


Entries = dict[str, Any]


class DraftPart:
    """A node, edge or entry of a section, with the file's keys."""

    __slots__ = ("entries", "later_sites", "site")

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.site = here()
        self.later_sites: dict[tuple[str, ...], Site] = {}  # of the keys that another call has set


class Draft:
    """The parts of one graph. Its executors, classes and inner graphs have no names yet."""

    def __init__(self, entries: Entries, input: type | None) -> None:
        self.top = DraftPart(entries)
        file = self.top.site.code.co_filename  # of a notebook's cell, it is no file
        self.directory = os.path.dirname(os.path.abspath(file)) if os.path.isfile(file) else os.getcwd()
        self.name: str | None = entries.get("name")
        self.input = input
        self.fields: list[Entries] = []
        self.nodes: dict[str, DraftPart] = {}
        self.executors: dict[str, Any] = {}  # by node
        self.edges: list[DraftPart] = []
        self.subgraphs: list[tuple[Draft, Site]] = []  # those that a node may name by their ids
        self.templates: dict[str, DraftPart] = {}
        # A subgraph has none of these, so its own go to the file that uses it.
        self.sections: dict[str, dict[str, DraftPart]] = {
            "providers": {},
            "mcp_servers": {},
            "transforms": {},
        }

    def __str__(self) -> str:
        return f"the graph `{self.name}`" if self.name else "a graph with no name"


class Drafted:
    """The base class of `Graph`, by which the modules below it tell a graph from other things."""

    _draft: Draft


def draft_of(graph: Drafted) -> Draft:
    return graph._draft  # noqa: SLF001

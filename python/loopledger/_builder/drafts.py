"""What a `Graph` has been told so far. Executors, classes and other drafts are named when it is written."""

from __future__ import annotations

from typing import Any

from .sites import Site, here

Entries = dict[str, Any]


class DraftPart:
    """A node, edge or entry of a section, with the file's keys."""

    __slots__ = ("entries", "later_sites", "site")

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.site = here()
        self.later_sites: dict[tuple[str, ...], Site] = {}  # of the keys that another call has set


class Draft:
    def __init__(self, entries: Entries, input: type | None) -> None:
        self.top = DraftPart(entries)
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

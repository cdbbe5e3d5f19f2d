"""Writes a draft as the data of a file. Here executors, classes, subgraphs and children get their names."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from .._definition import CONFIGS, Location, Source
from .._executors import name_of_executor
from .classes import has_rules, require_no_code
from .drafts import Draft, Drafted, DraftPart, Entries, Site, Sites, draft_of, refusal


def loadable(graph: Drafted, taken: Mapping[str, Any] | None = None) -> tuple[Source, Entries]:
    """Returns a graph's definition, and the options of `load` that go with it.

    `taken` has the executors that its own are loaded beside, by their types.
    """
    file = WrittenFile(draft_of(graph), taken)
    source = Source.from_mapping(file.data, Sites(file.sites).locate)
    source.directory = draft_of(graph).directory
    return source, {"executors": file.executors, "schemas": file.schemas}


class WrittenFile:
    """A draft, and all that it runs, as one file."""

    def __init__(self, root: Draft, taken: Mapping[str, Any] | None = None) -> None:
        self.executors: dict[str, Any] = dict(taken or {})
        self.schemas: dict[str, Any] = {}
        self.sites: dict[Location, Site] = {}
        self.children: dict[str, Draft] = {}
        self.subgraph_names: dict[str, Site] = {}
        self.tool_names: set[str] = set()
        self._types: dict[int, str] = {}  # by the executor's id
        self._workflows: Entries = {}
        self.data = _File(self, root, ()).data
        if self._workflows:
            self.data["workflows"] = self._workflows
        for name in self.tool_names & self.subgraph_names.keys():
            message = f"`{name}` names both a subgraph and a tool's executor"
            raise refusal(message, "give the graph another name", site=self.subgraph_names[name])

    def executor(self, executor: Any, given: str | None, node: str, site: Site) -> str:
        """Gives an executor its type: its own name, unless another executor or a built-in type has that."""
        if given is not None:
            if not _is_same(self.executors.setdefault(given, executor), executor):
                message = f"two different executors have the type `{given}`"
                raise refusal(message, "give this one another", keyword="type", site=site)
            return given
        if id(executor) not in self._types:
            own = name_of_executor(executor) or node
            for name in chain((own, node), (f"{node}_{number}" for number in count(2))):
                if name not in CONFIGS and _is_same(self.executors.setdefault(name, executor), executor):
                    self._types[id(executor)] = name
                    break
        return self._types[id(executor)]

    def schema(self, kind: Any) -> str:
        own = getattr(kind, "__name__", "schema")
        names = (f"{own}_{number}" if number > 1 else own for number in count(1))
        return next(name for name in names if self.schemas.setdefault(name, kind) is kind)

    def child(self, draft: Draft, site: Site) -> str:
        name, is_new = _named(draft, self.children, site)
        if is_new:
            self._workflows[name] = _File(self, draft, ("workflows", name)).data
        return name


def _is_same(one: Any, other: Any) -> bool:
    """Compares executors. A bound method or a `per_run(cls)` is a new object each time it is written."""
    if isinstance(one, tuple) and type(one) is type(other):
        return _is_same(one[0], other[0])
    return one is other or (hasattr(one, "__self__") and one == other)


def _named(draft: Draft, known: dict[str, Draft], site: Site) -> tuple[str, bool]:
    if not draft.name:
        raise refusal("a graph that another one runs needs a name", 'write `Graph("name")`', site=site)
    is_new = draft.name not in known
    if known.setdefault(draft.name, draft) is not draft:
        raise refusal(f"two graphs are called `{draft.name}`", "rename one", site=draft.top.site)
    return draft.name, is_new


class _File:
    """Writes the root workflow or a child workflow, with its subgraphs."""

    def __init__(self, whole: WrittenFile, draft: Draft, at: Location) -> None:
        self._whole, self._at = whole, at
        self._subgraphs: dict[str, Draft] = {}
        self._sections: dict[str, Entries] = {"subgraphs": {}}
        self.data = dict(draft.top.entries)
        if draft.fields:
            self.data["input"] = {"fields": draft.fields}
            if has_rules(draft.input):
                self.data["input"]["schema"] = whole.schema(draft.input)
        self.data |= self._graph(draft, at)
        self.data |= {name: entries for name, entries in self._sections.items() if entries}

    def _graph(self, draft: Draft, at: Location) -> Entries:
        self._whole.sites[at] = draft.top.site
        for section, parts in draft.sections.items():
            for id, part in parts.items():
                entries = self._placed(part, (*self._at, section, id))
                entry = entries["script"] if section == "transforms" else entries
                if self._sections.setdefault(section, {}).setdefault(id, entry) != entry:
                    message = f"a graph and its subgraph give `{id}` different settings"
                    raise refusal(message, "they share their ids, so rename one", site=part.site)
        nodes = enumerate(draft.nodes.values())
        graph: Entries = {"nodes": [self._node(draft, part, (*at, "nodes", i)) for i, part in nodes]}
        for inner, site in draft.subgraphs:
            self._subgraph(inner, site)
        if draft.edges:
            graph["edges"] = [self._placed(part, (*at, "edges", i)) for i, part in enumerate(draft.edges)]
        if draft.templates:
            graph["templates"] = {
                id: self._with_schema(self._placed(part, (*at, "templates", id)))
                for id, part in draft.templates.items()
            }
        return graph

    def _placed(self, part: DraftPart, at: Location) -> Entries:
        sites = self._whole.sites
        sites[at] = part.site
        for keys, site in part.later_sites.items():
            sites[at + keys] = site
        return part.entries

    def _node(self, draft: Draft, part: DraftPart, at: Location) -> Entries:
        entries = self._placed(part, at)
        id, kind = entries["id"], entries["type"]
        if id in draft.executors:
            return entries | {"type": self._whole.executor(draft.executors[id], kind, id, part.site)}
        config = (
            self._with_schema(entries.get("config", {})) if kind == "generate" else entries.get("config", {})
        )
        if isinstance(inner := config.get("subgraph"), Draft):
            own = [config.get("item_var", "item"), *filter(None, [config.get("index_var")])]
            config = _with_input(inner, config, own, part) | {"subgraph": self._subgraph(inner, part.site)}
        elif isinstance(inner := config.get("workflow"), Draft):
            _with_input(inner, config, [], part)
            config = config | {"workflow": self._whole.child(inner, part.site)}
        elif kind == "generate" and "tools" in config:
            config = config | {"tools": [self._tool(tool, part.site) for tool in config["tools"]]}
        return entries | {"config": config} if config else entries

    def _tool(self, tool: Entries, site: Site) -> Entries:
        ref = tool["ref"]
        if isinstance(ref, Draft):
            return tool | {"ref": self._subgraph(ref, site)}
        if not isinstance(ref, str):
            ref = self._whole.executor(ref, None, tool["name"], site)
            self._whole.tool_names.add(ref)
        return tool | {"ref": ref}

    def _with_schema(self, entries: Entries) -> Entries:
        schema = entries.get("output_schema")
        if isinstance(schema, str | list | dict | None):
            return entries
        return entries | {"output_schema": self._whole.schema(schema)}

    def _subgraph(self, draft: Draft, site: Site) -> str:
        name, is_new = _named(draft, self._subgraphs, site)
        if is_new:
            if draft.input:
                require_no_code(draft.input, "a subgraph's input is not validated", draft.top.site)
            self._whole.subgraph_names[name] = draft.top.site
            notes = {key: value for key, value in draft.top.entries.items() if key not in ("name", "version")}
            self._sections["subgraphs"][name] = notes | self._graph(draft, (*self._at, "subgraphs", name))
        return name


def _with_input(inner: Draft, config: Entries, own: list[str], part: DraftPart) -> Entries:
    """Checks a node's variables against the input class of the graph that it runs, and adds its defaults."""
    variables = dict(config.get("variables", {}))
    fields = {field["name"]: field for field in inner.fields}
    for name in variables if inner.input else ():
        if name not in fields:
            site = part.later_sites["config", "variables", name]
            message = f"the input of {inner} has no field `{name}`"
            raise refusal(message, "add it to the class", keyword=name, near=(name, fields), site=site)
    for name, field in fields.items():
        if name not in variables and name not in own:
            if field.get("required"):
                fix = f"call `.takes({name}=...)` on the node"
                fix += f', or pass `item_var="{name}"`' if own and own[0] not in fields else ""
                raise refusal(f"{inner} needs the input `{name}`", fix, site=part.site)
            if own and not fields.keys() & own:
                message = f"{inner} would never get the item: its input has no field `{own[0]}`"
                fix = f'pass `item_var="{name}"`; or if the items are only counted, call `.takes({name}=...)`'
                raise refusal(message, fix, site=part.site)
            variables[name] = {"value": field.get("default")}
    return config | {"variables": variables} if variables else config

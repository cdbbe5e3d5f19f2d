"""Refuses settings that are well formed, but that a run would not obey.

Each can be mended without changing the graph, so a paused run can go on in the mended workflow.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from .. import _core
from .._core import LEFT_OUT
from .bindings import input_reads
from .file_format import CONFIGS, REFUSED_TYPES, STRUCTURAL_CONFIGS
from .model import (
    PROVIDER_URLS,
    Binding,
    Definition,
    Edge,
    ErrorHandling,
    Graph,
    Location,
    Node,
    template_ids,
)
from .source import Faults
from .wording import did_you_mean, misspelling_of, quote

_DEFAULTS = ErrorHandling()._asdict()
_HANDLING_KEYS = ("retry", "retry_delay_ms", "timeout_ms", "on_exhausted")
_FOREIGN_SLOT = r"(?<![{\w])\$?\{(\w+)\}(?!\})"


def check_error_handling(kind: str, written: Mapping[str, Any], at: Location, faults: Faults) -> None:
    if kind == "checkpoint" and "timeout_ms" in written:
        for key in ("retry", "retry_delay_ms"):
            if written.get(key, _DEFAULTS[key]) != _DEFAULTS[key]:
                message = f"a `checkpoint` node asks once, so `{key}` would have no effect"
                fix = "remove it; to ask again, lead an `on_error` edge back to the node"
                faults.add_ignored((*at, key), message, fix, on_key=True)
    elif kind in STRUCTURAL_CONFIGS:
        if any(value != _DEFAULTS[key] for key, value in written.items()):
            message = f"a `{kind}` node calls nothing, so `error_handling` would have no effect"
            fix = "remove it; a binding that may find nothing takes a `default`"
            faults.add_ignored(at, message, fix, on_key=True)
    elif "retry_delay_ms" in written and "retry" not in written:
        message = "`retry_delay_ms` is the wait before a retry, and this node has no `retry`"
        faults.add_ignored((*at, "retry_delay_ms"), message, "add `retry`, or remove this", on_key=True)


def check_built_in(node: Node, faults: Faults) -> None:
    config, at = node.config, (*node.at, "config")
    if node.type == "iterator" and config.get("max_concurrency", 1) > 1 and "parallel" not in config:
        message = "`max_concurrency` would have no effect: without `parallel`, items run one at a time"
        faults.add_ignored((*at, "max_concurrency"), message, "add `parallel: true`", on_key=True)
    elif node.type == "generate" and node.variables and "messages" in config and "template" not in config:
        message = "`variables` fill in a `template`, and this node has none, so no model would see them"
        faults.add_ignored((*at, "variables"), message, "add a `template`, or remove them", on_key=True)


def check_unread_config(node: Node, faults: Faults) -> None:
    """Refuses `config` keys that were meant for the engine, on a node whose executor takes no `ctx`."""
    if node.type in CONFIGS or node.type in REFUSED_TYPES:  # a stand-in need not read what it stands in for
        return
    for key in node.config:
        meant = did_you_mean(key, ("variables", "error_handling"))
        if fix := "move it under `error_handling`" if key in _HANDLING_KEYS else meant:
            message = f"nothing reads {quote(key)}: the executor {quote(node.type)} takes no `ctx`"
            faults.add_ignored((*node.at, "config", key), message, fix, on_key=True)


def check_nothing_is_left_out(node: Node, faults: Faults) -> None:
    for key, value in node.config.items():
        if value and LEFT_OUT in repr(value):
            _refuse_left_out(node, (*node.at, "config", key), faults)
    for binding in node.variables.values():
        if binding.default and LEFT_OUT in repr(binding.default):
            _refuse_left_out(node, binding.at, faults)


def _refuse_left_out(node: Node, at: Location, faults: Faults) -> None:
    message = f"node `{node.id}` had a secret here, which was left out when the workflow was stored"
    faults.add(at, message, suggestion="load the workflow's own file, or write the value in again")


def check_edge(edge: Edge, faults: Faults) -> None:
    if edge.is_default and edge.on_error:
        message = "`is_default` would have no effect: every `on_error` edge whose condition holds is taken"
        fix = "remove it, and give this edge a `condition` if it is for some failures only"
        faults.add_ignored((*edge.at, "is_default"), message, fix, on_key=True)


def check_items_are_read(definition: Definition, faults: Faults) -> None:
    """Refuses an iterator whose subgraph ignores the item, and reads a field that it is not given instead.

    A subgraph that reads only what it is given may ignore the item, as when it draws several samples.
    """
    reads_of = cache(lambda id: _reads_and_other_words(definition.subgraphs[id]))
    for node in (
        node for graph in (definition.graph, *definition.subgraphs.values()) for node in graph.nodes
    ):
        id = node.config.get("subgraph", node.config.get("subgraph_ref")) if node.type == "iterator" else None
        if id not in definition.subgraphs:
            continue
        reads, other_words = reads_of(id)
        own = [node.config.get("item_var", "item"), *filter(None, [node.config.get("index_var")])]
        may_read_it = None in reads or any(name in reads or name in other_words for name in own)
        if not may_read_it and (strays := [name for name in reads if name not in node.variables]):
            message = (
                f"the subgraph `{id}` never reads the item, which is `input.{own[0]}`; "
                f"it reads `input.{strays[0]}`, which node `{node.id}` does not give it"
            )
            fix = f"add `item_var: {strays[0]}`, or bind `{strays[0]}` under `variables`"
            faults.add_ignored((*node.at, "config", "item_var"), message, fix)


def _reads_and_other_words(graph: Graph) -> tuple[dict[str | None, Binding], set[str]]:
    """Returns what a graph's bindings read of its input, and the words wherever else paths can stand."""
    settings = [value for node in graph.nodes for value in node.config.values()]
    return input_reads(graph), set(
        re.findall(r"[\w-]+", repr([settings, [edge.condition for edge in graph.edges]]))
    )


def check_models(definition: Definition, faults: Faults) -> None:
    prompts = _Prompts(definition.graph, faults)
    providers: set[str] = set()
    for graph in (definition.graph, *definition.subgraphs.values()):
        for node in graph.nodes:
            if node.type == "generate":
                providers.update(
                    each["provider"] for each in (node.config, *node.config.get("fallbacks", ()))
                )
                prompts.check(node, graph)
    unused = [id for id in definition.providers if id not in providers and id not in PROVIDER_URLS]
    for id in sorted(providers & PROVIDER_URLS.keys() - definition.providers.keys()):
        if stray := misspelling_of(id, unused):
            message = f"no node uses the provider {quote(stray)}, so calls to `{id}` go without its settings"
            faults.add_ignored(("providers", stray), message, f"did you mean `{id}`?", on_key=True)


class _Prompts:
    """Finds `{name}` and `${name}` where a node's variable would reach the model only by `{{name}}`."""

    def __init__(self, top: Graph, faults: Faults) -> None:
        self._top = top
        self._faults = faults
        self._scanned: dict[Location, dict[str, tuple[str, Location]]] = {}

    def check(self, node: Node, graph: Graph) -> None:
        for id in template_ids(node.config):
            owner = graph if id in graph.templates else self._top
            at = (*owner.at, "templates", id)
            if at not in self._scanned:
                self._scanned[at] = _unread_slots(owner.templates.get(id, {}), at)
            for name in node.variables:
                if found := self._scanned[at].pop(name, None):
                    slot, place = found
                    message = f"{quote(slot)} would be sent as it is, without the variable's value"
                    self._faults.add_ignored(place, message, f"write `{{{{{name}}}}}`", mark=slot)


def _unread_slots(template: Mapping[str, Any], at: Location) -> dict[str, tuple[str, Location]]:
    texts = {part: template[part] for part in ("system_prompt", "user_prompt") if part in template}
    slots = {
        found[1]: (found[0], (*at, part))
        for part, text in texts.items()
        for found in re.finditer(_FOREIGN_SLOT, text)
    }
    try:
        read = {name for text in texts.values() if slots for name in _core.Template(text).variables()}
    except ValueError:  # the node reports that
        return {}
    return {name: slot for name, slot in slots.items() if name not in read}

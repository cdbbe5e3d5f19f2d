"""Writes a step as a graph of one node, and a flow as a workflow, so that the one loader checks them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .. import _core
from .._builder import Graph, Sites, draft_of, fields_of, loadable
from .._definition import CONFIGS, Source
from .._executors import Roster, Shape
from .calling import FlowParameters
from .steps import Step

_OF_THE_FLOW = ("max_steps", "release")


def source_of(step: Step[..., Any], shape: Shape | None, roster: Roster) -> tuple[Source, dict[str, Any]]:
    """Returns the definition of a step's graph, with its `executors` and `schemas`."""
    name, kind, subject, options, written = step.recipe
    options = {key: value for key, value in options.items() if key not in _OF_THE_FLOW}
    graph: Graph[Any, Any] = Graph()
    # The executors that a flow's `build` was given replace its steps' own, and a graph's are others.
    is_flow = any(each.endswith("()") for each in roster.registered.keys() - roster.adopted)
    taken = {type: each for type, each in roster.registered.items() if type in roster.adopted or not is_flow}
    # The variables only tell the loader which names there will be.
    if kind == "generate":
        node: Any = graph.generate(name, options.pop("provider"), **{"messages": [], **options})
        node.takes(**dict.fromkeys(prompt_variables(options)))
    elif kind == "checkpoint":
        graph.checkpoint(name, answer=subject, **options)
    elif kind == "mcp":
        graph.mcp(name, *subject, **options)
    elif kind == "sleep":
        graph.wait(name, seconds=0)
    elif kind == "graph":
        fields = (field["name"] for field in draft_of(subject).fields)
        graph.workflow(subject, name, **options).takes(**dict.fromkeys(fields))
    else:
        is_free = kind == "executor" and name not in CONFIGS and name not in taken
        type = name if is_free else f"step {name}"
        node = graph.node(subject if kind == "executor" else step, name, type=type, **options)
        node.takes(**dict.fromkeys(shape.missing(()) if shape else ()))
    draft = draft_of(graph)
    for part in (draft.top, *draft.nodes.values(), *draft.templates.values()):
        part.site, part.later_sites = written.site, dict.fromkeys(part.later_sites, written.site)
    return loadable(graph, taken)


def prompt_variables(options: Mapping[str, Any]) -> Iterator[str]:
    """Yields the variables that a model step's prompts read."""
    for part in ("system_prompt", "user_prompt"):
        if isinstance(text := options.get(part), str):
            with suppress(ValueError):  # the loader reports it
                yield from _core.Template(text).variables()


def workflow_of(flow: Step[..., Any]) -> Source:
    """Returns the definition of a workflow that is one flow. The flow is its executor `name()`."""
    name, _, function, options, written = flow.recipe
    data: dict[str, Any] = {"name": name, "nodes": [{"id": f"{name}()", "type": f"{name}()"}]}
    if "release" in options:
        data["version"] = options["release"]
    if fields := fields_of(FlowParameters(function).as_class(), "input"):
        data["input"] = {"fields": fields}
    return Source.from_mapping(data, Sites({(): written.site}).locate)

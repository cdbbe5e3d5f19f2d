"""The tools that a node offers to its model: executors, subgraphs and those of MCP servers."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core import keep
from ..._definition import did_you_mean
from ..._providers import TOOL_MODES, ModelError
from ..mcp import McpServer
from . import parameters

if TYPE_CHECKING:
    from ..._compile import Child, NodeSetup
    from .spans import Spans

_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class LocalTool(NamedTuple):
    offer: dict[str, Any]
    child: Child
    prepare: Callable[[dict[str, Any]], dict[str, Any]]  # a model's arguments to the child's input
    has_validators: bool
    variables: Mapping[str, str]  # by the tool's name for each, the node's
    fails_node: bool
    ends_turn: bool


class McpTool(NamedTuple):
    offer: dict[str, Any]
    server: McpServer
    name: str  # the server's, which may hold characters that a model's API refuses


class Toolbox:
    def __init__(
        self, tools: Mapping[str, LocalTool | McpTool], spans: Spans | None, variables: Mapping[str, Any]
    ) -> None:
        self.tools = tools
        self.variables = variables  # the node's
        self.spans = spans
        self.offered = [tool.offer for tool in tools.values()]
        self.kept_offers = keep(self.offered)
        self._ending = {
            name for name, tool in tools.items() if isinstance(tool, LocalTool) and tool.ends_turn
        }
        self.may_end_turn = bool(self._ending)

    def given(self, variables: Mapping[str, Any]) -> Toolbox:
        own = copy(self)
        own.variables = variables
        return own

    def ends_turn(self, calls: Sequence[Mapping[str, Any]]) -> bool:
        return any(call["name"] in self._ending for call in calls)

    def fit(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """A template's settings for a request with these tools."""
        choice = config.get("tool_choice")
        if choice is None or choice in self.tools or (self.tools and choice in TOOL_MODES):
            return config
        if choice in ("auto", "none"):  # so it is, and services refuse the setting without tools
            return {name: value for name, value in config.items() if name != "tool_choice"}
        raise ModelError(
            f"`tool_choice` is `{choice}`, but the node's tools are: {', '.join(self.tools) or 'none'}"
        )


class Tools:
    def __init__(self, setup: NodeSetup, spans: Spans | None) -> None:
        self._spans = spans
        self._local: dict[str, LocalTool] = {}
        self._servers: dict[str, McpServer] = {}  # by the variable that holds its list of tools
        for index, entry in enumerate(setup.config.get("tools") or ()):
            name = entry["name"]
            if name in self._local:
                setup.fault(f"there are two tools named `{name}`", "tools", index, "name")
            elif _NOT_IN_A_NAME.search(name) or len(name) > _LONGEST_NAME:
                rule = f"a tool's name is up to {_LONGEST_NAME} ASCII letters, digits, `_` and `-`"
                setup.fault(rule, "tools", index, "name")
            elif tool := _local_tool(setup, entry, ("tools", index)):
                self._local[name] = tool
        for index, id in enumerate(setup.config.get("mcp_tool_sets") or ()):
            keys = "mcp_tool_sets", index
            node = setup.node(id)
            if node is None or node.type != "mcp_tools":
                setup.fault(f"`{id}` is not an `mcp_tools` node of this graph", *keys)
            elif server := McpServer.named(setup, node.config["server"], *keys):
                setup.bind(f"@mcp{index}", f"{id}.tools", *keys)
                self._servers[f"@mcp{index}"] = server
        self._local_only = Toolbox(self._local, spans, {})
        self.bound = [name for tool in self._local.values() for name in tool.variables.values()]

    def toolbox(self, variables: Mapping[str, Any]) -> Toolbox:
        if not self._servers:
            return self._local_only.given(variables) if self.bound else self._local_only
        tools: dict[str, LocalTool | McpTool] = dict(self._local)
        for variable, server in self._servers.items():
            for listed in variables[variable]:
                name = _NOT_IN_A_NAME.sub("_", listed["name"])[:_LONGEST_NAME]
                if name in tools:
                    raise ModelError(
                        f"two tools are named `{name}`: rename one, or give them to different nodes"
                    )
                offer = _offer(name, listed.get("description"), listed["inputSchema"])
                tools[name] = McpTool(offer, server, listed["name"])
        return Toolbox(tools, self._spans, variables)


def _offer(name: str, description: str | None, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": name, "description": description or "", "parameters": parameters}


def _bind_variables(
    setup: NodeSetup, entry: Mapping[str, Any], function: Any, keys: tuple[str, int]
) -> dict[str, str]:
    bound, schema = {}, entry.get("parameters") or {}
    for name, binding in (entry.get("variables") or {}).items():
        at, known = (*keys, "variables", name), parameters.keywords_of(function)
        if known is not None and name not in known:
            fix = did_you_mean(name, known) or "rename the variable, or add the parameter"
            setup.fault(f"the executor `{entry['ref']}` has no parameter `{name}`", *at, suggestion=fix)
        if any(
            isinstance(part, Collection) and name in part
            for part in map(schema.get, ("properties", "required"))
        ):
            message = f"`{name}` is a variable of this tool, so the model can't set it"
            setup.fault(message, *at, suggestion="remove it from `parameters`")
        bound[name] = f"@tool{keys[1]}.{name}"
        setup.bind(bound[name], binding, *at)
    return bound


def _local_tool(setup: NodeSetup, entry: Mapping[str, Any], keys: tuple[str, int]) -> LocalTool | None:
    ref, ref_keys = entry["ref"], (*keys, "ref")
    is_graph = setup.has_subgraph(ref)
    child = setup.subgraph(ref, *ref_keys) if is_graph else setup.executor(ref, *ref_keys)
    if child is None:
        return None
    function, schema = child.function, entry.get("parameters")
    variables, signature = _bind_variables(setup, entry, function, keys), None
    if schema is None and is_graph:
        schema = {"type": "object", "properties": {}}
    elif schema is None or parameters.has_pydantic_defaults(function):
        try:
            signature = parameters.Signature(
                function, None if schema is None else schema.get("properties", {}), hidden=variables
            )
        except ValueError as error:
            setup.fault(
                f"the signature of `{ref}` has no JSON Schema ({error}): give `parameters`", *ref_keys
            )
            return None
        schema = signature.schema if schema is None else schema
    try:
        # A model must not reach the parameters of a function that the file does not offer.
        prepare = parameters.preparer(schema, signature, closed=not is_graph)
    except ValueError as error:
        setup.fault(f"these `parameters` are not a valid JSON Schema: {error}", *keys, "parameters")
        return None
    description = entry.get("description") or (
        function and inspect.getdoc(getattr(function, "func", function))
    )
    return LocalTool(
        _offer(entry["name"], description, schema),
        child,
        prepare,
        bool(signature and signature.has_validators),
        variables,
        entry.get("on_error") == "fail",
        entry.get("ends_turn", False),
    )

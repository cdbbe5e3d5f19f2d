"""`Graph`: a workflow's definition, written in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from .. import _core
from .._compile import LoadOptions
from .._definition import Faults, parse, redact
from .._errors import PathError
from .._executors import NodeType, Roster, name_of_executor, shape_behind
from .._types import Deps, Input
from .._values import Hint, is_blurred, is_put_under_result
from .._workflow import Workflow, compiled_of
from .classes import answer_schema, fields_of
from .drafts import Draft, Drafted, DraftPart, Entries, draft_of, here, refusal
from .expressions import condition, json_form, require_executor, require_own
from .model_nodes import generate_config, schema_entry, template_entries
from .nodes import Calls, Iterated, McpResult, McpTools, ModelNode, Node, Reply, read_of
from .options import (
    Auth,
    EdgeOptions,
    ExecutorOptions,
    GenerateOptions,
    GraphOptions,
    IteratorOptions,
    NodeOptions,
    ProviderOptions,
    TemplateOptions,
    checked,
    taken,
    written,
)
from .paths import Path, Read, binding
from .writer import WrittenFile, loadable

if TYPE_CHECKING:
    from .nodes import Declared

P = ParamSpec("P")
R = TypeVar("R")
AnyNode = Node[..., Any]
WrittenSchema = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]
_ALWAYS: Any = object()


class Graph(Drafted, Generic[Input, Deps]):
    """A workflow that is written in typed Python. Add nodes and edges, and then call `build`.

    A mistake raises `DefinitionError`, either in the call that makes it or in `build`.

    Args:
        name: The workflow's name. A worker needs one, and so does a graph that another graph runs.
        input: A dataclass, pydantic model or `TypedDict`, whose attributes are the input's fields.
        deps: The class of `ctx.deps`, for type checkers.
        **options: `version`, which names a release for workers, and notes such as `description`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        input: type[Input] | None = None,
        deps: type[Deps] | None = None,
        **options: Unpack[GraphOptions],
    ) -> None:
        if not isinstance(name, str | None):
            raise refusal("a graph's first argument is its name", 'write `Graph("name", input=YourClass)`')
        entries = written(checked(options, GraphOptions, "Graph"))
        self._draft = Draft(entries if name is None else {"name": name, **entries}, input)
        self._draft.fields = [] if input is None else fields_of(input, "input")
        self._input = Read(self._draft, "input", hint=None if input is None else Hint(input))
        self._outs: dict[int, Entries] = {}  # by the ids of executors, which the draft keeps

    if not TYPE_CHECKING:

        def __class_getitem__(cls, types: Any) -> Any:
            """Lets `Graph[In]` leave out the type of `deps`. Python's own defaults need 3.13."""
            given = types if isinstance(types, tuple) else (types,)
            return super().__class_getitem__((*given, Any) if cls is Graph and len(given) == 1 else types)

    @property
    def input(self) -> Input:
        """The run's input, as a path."""
        return cast(Input, Path(self._input))

    def path(self, text: str, /) -> Any:
        """Makes a path from its text in a file, such as `think[b].thought`."""
        try:
            node = _core.path_source(text)
        except PathError as error:
            raise refusal(str(error), "a path is like `node.field`") from None
        return Path(Read(self._draft, node, written=text))

    @overload
    def node(
        self, executor: str | NodeType, /, id: str | None = None, **options: Unpack[ExecutorOptions]
    ) -> Node[..., Any]: ...
    @overload
    def node(
        self,
        executor: Declared[Calls[P, R]],
        /,
        id: str | None = None,
        **options: Unpack[ExecutorOptions],
    ) -> Node[P, R]: ...
    @overload
    def node(
        self,
        executor: Callable[P, R],
        /,
        id: str | None = None,
        **options: Unpack[ExecutorOptions],
    ) -> Node[P, R]: ...
    def node(self, executor: Any, /, id: str | None = None, **options: Unpack[ExecutorOptions]) -> AnyNode:
        """Adds a node that calls `executor`, and returns it.

        Args:
            executor: Anything that `load` takes as an executor, or the name of one that `build` will get.
            id: The node's id. It defaults to the executor's name.
            **options: A node's options, such as `retry`, `timeout_ms` and `config`.
        """
        given = checked(options, ExecutorOptions, "node")
        kind, config = given.pop("type", None), json_form(given.pop("config", {}), "config")
        if not isinstance(id, str | None):
            raise refusal("the executor comes first, and then the id", 'write `graph.node(function, "id")`')
        if not isinstance(config, dict):
            raise refusal("`config` must be a mapping", "write `config={...}`", keyword="config")
        for key, call in (
            ("variables", "`.takes(...)` on the node"),
            ("error_handling", "options such as `retry=`"),
        ):
            if key in config:
                raise refusal(
                    f"`{key}` would not reach `ctx.config`", f"rename it, or use {call}", keyword="config"
                )
        if not isinstance(kind, str | None):
            raise refusal(
                "`type` must be text", "it is the name of the executor in `to_yaml()`", keyword="type"
            )
        if isinstance(executor, str):
            if kind is not None:
                raise refusal("this node has two types", "leave `type` out", keyword="type")
            return self._add(id or executor, executor, config, given)
        if isinstance(executor, Graph):
            fix = "write `graph.workflow(it)` to run it once, or `graph.iterator(it, items=...)`"
            raise refusal("a graph is no executor", fix)
        require_executor(executor, None)
        if (id := id or name_of_executor(executor)) is None:
            raise refusal("this executor has no name to call the node by", 'write `graph.node(it, "id")`')
        node = self._add(id, kind, config, given, **self._out_of(executor))
        self._draft.executors[id] = executor
        return node

    def edge(
        self, source: AnyNode, target: AnyNode, /, *, when: object = _ALWAYS, **options: Unpack[EdgeOptions]
    ) -> None:
        """Adds an edge, by which `target` runs after `source`.

        Args:
            when: The condition for taking the edge, made of paths or written as text.
            **options: `max_iterations`, `limit_per`, `is_default` and `on_error`.
        """
        for end in (source, target):
            if not isinstance(end, Node):
                fix = "pass what `graph.node(...)` returned; a run starts and ends without an edge for that"
                raise refusal(f"an edge joins two nodes, and this {type(end).__name__} is none", fix)
        require_own([read_of(source).owner, read_of(target).owner], self._draft, None)
        entries = {"from": source.id, "to": target.id}
        if when is not _ALWAYS:
            entries["condition"] = condition(when, self._draft, "when")
        self._draft.edges.append(
            DraftPart(entries | written(checked(options, EdgeOptions, "edge")) if options else entries)
        )

    def chain(self, *nodes: AnyNode) -> None:
        """Adds an edge from each node to the next."""
        if len(nodes) == 1 and not isinstance(nodes[0], Node):
            raise refusal("`chain` takes the nodes one by one", "write `graph.chain(*nodes)`")
        for source, target in pairwise(nodes):
            self.edge(source, target)

    @overload
    def start(self, id: str = "start", /) -> Node[[], Input]: ...
    @overload
    def start(self, id: str = "start", /, **output: object) -> AnyNode: ...
    def start(self, id: str = "start", /, **output: object) -> AnyNode:
        """Adds a `start` node. Without `output`, it outputs the run's input."""
        return self._add(id, "start", {}, {}, None if output else self._draft.input).takes(**output)

    def response(self, id: str = "response", /, **output: object) -> AnyNode:
        """Adds a `response` node, whose keywords become `result.output`."""
        return self._add(id, "response", {}, {}).takes(**output)

    @overload
    def checkpoint(
        self, id: str, /, *, answer: type[R], message: str | None = None, **options: Unpack[NodeOptions]
    ) -> Node[..., R]: ...
    @overload
    def checkpoint(
        self, id: str, /, *, message: str | None = None, **options: Unpack[NodeOptions]
    ) -> AnyNode: ...
    def checkpoint(
        self, id: str, /, *, answer: Any = None, message: str | None = None, **options: Unpack[NodeOptions]
    ) -> AnyNode:
        """Adds a node that pauses the run. What it `takes` is the question, and its `out` is the answer."""
        config = written({"message": message})
        if answer is not None:
            config |= written({"fields": fields_of(answer, "answer"), "answer_schema": answer_schema(answer)})
        return self._add(id, "checkpoint", config, checked(options, NodeOptions, "checkpoint"), answer)

    def wait(
        self,
        id: str,
        /,
        *,
        seconds: float | None = None,
        until: datetime | str | float | None = None,
        **options: Unpack[NodeOptions],
    ) -> Node[[], Any]:
        """Adds a node that sleeps for `seconds`, or `until` a time."""
        times = {"seconds": seconds, "until": until}
        config = {key: binding(time, self._draft, key) for key, time in times.items() if time is not None}
        return self._add(id, "wait", config, checked(options, NodeOptions, "wait"))

    @overload
    def generate(
        self, id: str, /, provider: str, *, output_schema: type[R], **options: Unpack[GenerateOptions]
    ) -> ModelNode[R]: ...
    @overload
    def generate(
        self, id: str, /, provider: str, *, output_schema: WrittenSchema, **options: Unpack[GenerateOptions]
    ) -> ModelNode[Any]: ...
    @overload
    def generate(
        self, id: str, /, provider: str, *, template: str, **options: Unpack[GenerateOptions]
    ) -> ModelNode[Any]: ...
    @overload
    def generate(self, id: str, /, provider: str, **options: Unpack[GenerateOptions]) -> ModelNode[Reply]: ...
    def generate(
        self,
        id: str,
        /,
        provider: str,
        *,
        output_schema: Any = None,
        template: str | None = None,
        **options: Unpack[GenerateOptions],
    ) -> ModelNode[Any]:
        """Adds a node that calls a model. What it `takes` are the variables of its prompts.

        Args:
            id: The node's id.
            provider: A provider's id, such as `"openai"`.
            output_schema: A class or a JSON Schema that the answer must fit. Without it, the answer is text.
            template: The id of a shared `template`, in place of the node's own prompts and settings.
            **options: `model`, `system_prompt`, `user_prompt`, `messages`, `tools`, `stream` and the other
                keys of a `generate` node; model settings such as `max_tokens`; and the options of any node.
        """
        if not isinstance(provider, str):
            fix = 'name it, as in "llm", and pass the object to `build(providers={"llm": ...})`'
            raise refusal(f"`provider` is an id, not a {type(provider).__name__}", fix, keyword="provider")
        given = checked(options, GenerateOptions, "generate")
        common, prompts = taken(given, NodeOptions), taken(given, TemplateOptions)
        if prompts and template is not None:
            message = f"this node has a `template`, so `{next(iter(prompts))}` would have no effect"
            raise refusal(message, "give it to `graph.template`", keyword=next(iter(prompts)))
        if prompts or template is not None:
            given = {"template": template or id, **given}
        config = generate_config({"provider": provider, **given}, self._draft) | schema_entry(output_schema)
        kind = Reply if output_schema is None and template is None else output_schema
        node = self._add(id, "generate", config, common, kind if isinstance(kind, type) else None, ModelNode)
        if prompts:
            self._define(self._draft.templates, "template", id, template_entries(prompts))
        return cast(ModelNode[Any], node)

    def iterator(
        self,
        subgraph: Graph[Any, Deps] | str,
        /,
        id: str | None = None,
        *,
        items: object,
        **options: Unpack[IteratorOptions],
    ) -> Node[..., Iterated]:
        """Adds a node that runs `subgraph` for each of the `items`. What it `takes` goes to every item.

        Args:
            subgraph: A `Graph` that has a name, or a subgraph's id.
            id: The node's id. It defaults to the subgraph's name.
            items: A path to a list.
            **options: `item_var`, `index_var`, `parallel`, `max_concurrency`, `max_iterations`, `on_error`,
                and the options of any node.
        """
        given = checked(options, IteratorOptions, "iterator")
        common, inner = taken(given, NodeOptions), _inner(subgraph, "iterator")
        config = {"items": binding(items, self._draft, "items"), "subgraph": inner, **written(given)}
        return self._add(id or _name(inner), "iterator", config, common, Iterated)

    def workflow(
        self,
        child: Graph[Any, Deps] | str,
        /,
        id: str | None = None,
        *,
        output: Mapping[str, str] | None = None,
        **options: Unpack[NodeOptions],
    ) -> AnyNode:
        """Adds a node that runs `child`, a graph or the name of a file. What it `takes` is the input."""
        config = {"workflow": (inner := _inner(child, "workflow")), **written({"output": output})}
        return self._add(id or _name(inner), "workflow", config, checked(options, NodeOptions, "workflow"))

    def transform(
        self,
        id: str,
        /,
        script: str | None = None,
        *,
        file: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> AnyNode:
        """Adds a node that runs a Rhai script, given as text or as a `file`."""
        config = written({"script": script, "file": file})
        return self._add(id, "transform", config, checked(options, NodeOptions, "transform"))

    def mcp(self, id: str, /, server: str, tool: str, **options: Unpack[NodeOptions]) -> Node[..., McpResult]:
        """Adds a node that calls a tool of an MCP server. What it `takes` are the tool's arguments."""
        config = written({"server": server, "tool": tool})
        return self._add(id, "mcp", config, checked(options, NodeOptions, "mcp"), McpResult)

    def mcp_tools(self, id: str, /, server: str, **options: Unpack[NodeOptions]) -> Node[..., McpTools]:
        """Adds a node that lists an MCP server's tools, for a `generate` node's `mcp_tool_sets`."""
        config = written({"server": server})
        return self._add(id, "mcp_tools", config, checked(options, NodeOptions, "mcp_tools"), McpTools)

    def template(
        self,
        id: str,
        /,
        *,
        output_schema: type | WrittenSchema | None = None,
        **options: Unpack[TemplateOptions],
    ) -> str:
        """Defines prompts and settings that `generate` nodes can share, and returns their id."""
        entries = template_entries(checked(options, TemplateOptions, "template"), output_schema)
        return self._define(self._draft.templates, "template", id, entries)

    def provider(self, id: str, /, **options: Unpack[ProviderOptions]) -> str:
        """Defines a model provider, and returns its id."""
        entries = written(checked(options, ProviderOptions, "provider"))
        return self._define(self._draft.sections["providers"], "provider", id, entries)

    def mcp_server(self, id: str, /, url: str, *, auth: Auth | None = None) -> str:
        """Defines an MCP server, and returns its id."""
        entries = written({"url": url, "auth": auth})
        return self._define(self._draft.sections["mcp_servers"], "MCP server", id, entries)

    def script(self, id: str, /, script: str) -> str:
        """Defines a script that `transform` nodes can name as their `file`, and returns its id."""
        return self._define(self._draft.sections["transforms"], "script", id, written({"script": script}))

    def subgraph(self, graph: Graph[Any, Deps], /) -> str:
        """Defines a subgraph for a node type of your own, and returns its id.

        `iterator` and `tools` don't need this: they take a graph as it is.
        """
        if not isinstance(inner := _inner(graph, "subgraph"), Draft):
            raise refusal("`subgraph` takes a `Graph`, not its name", "pass the graph itself")
        self._draft.subgraphs.append((inner, here()))
        return _name(inner)

    @property
    def executors(self) -> dict[str, Any]:
        """The graph's executors, by their types in `to_yaml()`."""
        return WrittenFile(self._draft).executors

    @property
    def schemas(self) -> dict[str, Any]:
        """The classes of models' outputs and of inputs, by their names in `to_yaml()`."""
        return WrittenFile(self._draft).schemas

    def build(self, **options: Unpack[LoadOptions]) -> Workflow[Deps]:
        """Checks the graph and makes a `Workflow` of it.

        It takes the options of `load`. `executors` and `schemas` replace the graph's own, by name.

        Raises:
            DefinitionError: The graph has mistakes.
        """
        source, own = loadable(self)
        given: Entries = dict(options)
        others = Roster(options.get("executors"), None).registered
        given["executors"] = own["executors"] | others
        if isinstance(schemas := options.get("schemas") or {}, Mapping):
            given["schemas"] = {**own["schemas"], **schemas}
        workflow = Workflow(source, **given)
        used = compiled_of(workflow).roster.used()
        for name in others:
            if name not in used:
                fix = f"executors go by type, not by id; the types are: {', '.join(used) or 'none'}"
                raise refusal(f"no node or tool uses the executor `{name}`", fix, keyword="executors")
        return workflow

    def to_yaml(self) -> str:
        """Writes the graph as a file, without the secrets of its providers and MCP servers.

        Load that with `executors=graph.executors, schemas=graph.schemas`.
        """
        source, own = loadable(self)
        faults = Faults(source)
        parse(source, faults, own["executors"])
        faults.raise_if_any()
        return redact(source.to_yaml(), in_nodes=False)

    def __repr__(self) -> str:
        return f"<Graph {self._draft.name or 'workflow'!r} of {len(self._draft.nodes)} nodes>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from .._views.notebook import diagram

        source, own = loadable(self)
        return diagram(parse(source, Faults(source), own["executors"]))

    def _add(
        self,
        id: str,
        kind: str | None,
        config: Entries,
        options: Entries,
        out: type | None = None,
        handle: type[AnyNode] = Node,
        **of_out: Any,
    ) -> AnyNode:
        """Adds a node. `out` is the class of its outputs, and `of_out` more fields for their `Read`."""
        if not isinstance(id, str):
            raise refusal(
                f"a node's id is text, not a {type(id).__name__}", "bindings go by keyword, after the id"
            )
        if id in self._draft.nodes:
            fix = 'give this one another, as in `graph.node(function, "id")` or `graph.response("id", ...)`'
            raise refusal(f"two nodes have the id `{id}`", fix)
        part = DraftPart({"id": id, "type": kind})
        if config:
            part.entries["config"] = config
        node = handle(part, Read(self._draft, id, hint=Hint(out) if out else None, **of_out))
        if options:
            node.options(**options)
        self._draft.nodes[id] = part
        return node

    def _out_of(self, executor: object) -> Entries:
        """Works out from an executor's return annotation how its node's `out` is read."""
        if id(executor) not in self._outs:
            out = self._outs[id(executor)] = {}
            if (shape := shape_behind(executor)) and (returns := shape.returns):
                if is_put_under_result(returns):
                    out.update(
                        accesses=("result",), may_be_absent=returns.fits(None), is_guess=shape.is_decorated
                    )
                elif is_blurred(returns):
                    out.update(is_blurred=True)
        return self._outs[id(executor)]

    def _define(self, section: dict[str, DraftPart], what: str, id: str, entries: Entries) -> str:
        if not isinstance(id, str):
            raise refusal(f"the id of the {what} must be text", "the id comes first")
        if id in section:
            raise refusal(f"the {what} `{id}` is defined twice", "give one of them another id")
        section[id] = DraftPart(entries)
        return id


def _inner(graph: object, call: str) -> Draft | str:
    if isinstance(graph, str | Graph):
        return graph if isinstance(graph, str) else draft_of(graph)
    fix = (
        "pass the graph, not what `build` made of it"
        if isinstance(graph, Workflow)
        else "put it in a graph of its own"
    )
    raise refusal(f"`{call}` runs a `Graph`, not a {type(graph).__name__}", fix)


def _name(inner: Draft | str) -> str:
    if not (name := inner if isinstance(inner, str) else inner.name):
        raise refusal("a graph that another one runs needs a name", 'write `Graph("name")`')
    return name

"""The handles by which a graph's nodes are bound and read, and the types that they have."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from .._core import Context, path_source
from .._definition import STRUCTURAL_CONFIGS
from .._errors import DefinitionError, PathError
from .._executors import PerRun, Pool, Shareable, shape_behind
from .drafts import DraftPart, here, refusal
from .options import ErrorHandling, NodeOptions, checked, taken, written
from .paths import Path, Read, binding

P = ParamSpec("P")
Rest = ParamSpec("Rest")
E = TypeVar("E")
Executor = TypeVar("Executor", covariant=True)
R = TypeVar("R")
Out = TypeVar("Out", covariant=True)


class Calls(Protocol[P, Out]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Out: ...


if TYPE_CHECKING:
    Declared: TypeAlias = type[E] | PerRun[E] | Pool[E] | Shareable[E]
    """The forms of an executor that wrap the callable `E`."""


# What the built-in node types output. These classes only serve to type and check `out`.


@dataclass(init=False, repr=False, eq=False)
class Reply:
    """The outputs of a `generate` node without an `output_schema`."""

    text: str
    output: str


@dataclass(init=False, repr=False, eq=False)
class ToolOutcome:
    """The call of the tool that ended a model's turn."""

    name: str | None
    arguments: Any
    result: Any


@dataclass(init=False, repr=False, eq=False)
class Iterated:
    """The outputs of an `iterator` node."""

    results: list[Any]
    count: int
    success_count: int
    error_count: int
    errors: list[dict[str, Any]]


@dataclass(init=False, repr=False, eq=False)
class McpResult:
    """The outputs of an `mcp` node."""

    result: Any


@dataclass(init=False, repr=False, eq=False)
class McpTools:
    """The outputs of an `mcp_tools` node."""

    tools: list[dict[str, Any]]
    server: str


class _NoSuchAttribute(DefinitionError, AttributeError):
    """A fault that is also an AttributeError, so that `hasattr` and `getattr` still work."""


def _path(read: Read) -> Path:
    with suppress(PathError):
        if read.node.isidentifier() or path_source(f"{read.node}.field") == read.node:
            return Path(read)
    raise refusal(f"a path can't name the node `{read.node}`", "make its id of letters, digits, `_` and `-`")


# `Awaitable` and `ctx` are dropped by overloads on `self`. Were those `Graph.node`'s, mypy would give up on
# every executor with an `Any` in its signature.
class _Outputs(Generic[Out]):
    @overload
    def __get__(self: _Outputs[Awaitable[R]], node: object, owner: object = None) -> R: ...
    @overload
    def __get__(self, node: object, owner: object = None) -> Out: ...
    def __get__(self, node: Any, owner: object = None) -> Any:
        return self if node is None else _path(read_of(node))


class _Calling(Generic[Executor]):
    """Carries a node's executor as a callable type, in which mypy can match a leading `ctx`."""

    __slots__ = ()


class Node(_Calling[Callable[P, Any]], Generic[P, Out]):
    """A node of a `Graph`. `takes` binds its variables, and `out` reads its outputs.

    To a type checker, `takes` has the executor's parameters and `out` is what the executor returns.
    """

    __slots__ = ("_part", "_read")

    out: _Outputs[Out] = _Outputs()
    """Its latest outputs, as a path."""

    def __init__(self, part: DraftPart, read: Read) -> None:
        self._part, self._read = part, read

    @property
    def id(self) -> str:
        """The node's id in its graph."""
        return self._read.node

    @property
    def error(self) -> bool | None:
        """Whether it failed, as a path."""
        return cast(bool, self._own("_error"))

    @property
    def error_message(self) -> str:
        """Why it failed, as a path. It is None if it did not."""
        return cast(str, self._own("_error_message"))

    @overload
    def takes(
        self: _Calling[Callable[Concatenate[Context, Rest], Any]], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> Node[P, Out]: ...
    @overload
    def takes(self, /, *args: P.args, **kwargs: P.kwargs) -> Self: ...
    def takes(self, /, *args: Any, **kwargs: Any) -> Any:
        """Binds its variables, each to a path, a `first(...)` or a fixed value."""
        entries, owner = self._part.entries, self._read.owner
        is_structural = self.id not in owner.executors and entries["type"] in STRUCTURAL_CONFIGS
        key, site = "output" if is_structural else "variables", here()
        named = self._named(args) if args else {}
        for name in named.keys() & kwargs:
            raise refusal(f"`{name}` is given twice, by position and by name", "leave one out", keyword=name)
        for name, value in (named | kwargs).items():
            entries.setdefault("config", {}).setdefault(key, {})[name] = binding(value, owner, name)
            self._part.later_sites["config", key, name] = site
        return self

    def options(self, **options: Unpack[NodeOptions]) -> Self:
        """Sets the options that every kind of node has, such as `retry` and `label`."""
        given, entries, site = checked(options, NodeOptions, "options"), self._part.entries, here()
        for name, value in written(taken(given, ErrorHandling)).items():
            entries.setdefault("config", {}).setdefault("error_handling", {})[name] = value
            self._part.later_sites["config", "error_handling", name] = site
        for name, value in written(given).items():
            entries[name], self._part.later_sites[name,] = value, site
        return self

    def __repr__(self) -> str:
        return f"<Node {self.id!r}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            raise _NoSuchAttribute(
                *refusal(f"a node has no attribute `{name}`", f"for its output, write `.out.{name}`").args
            )

    def _own(self, field: str) -> Path:
        return _path(Read(self._read.owner, self.id, (field,)))

    def _named(self, values: tuple[object, ...]) -> dict[str, object]:
        shape = shape_behind(self._read.owner.executors.get(self.id))
        if shape is None or len(values) > len(shape.names):
            raise refusal("`takes` can't tell which variable this is", "name each, as in `takes(text=...)`")
        return dict(zip(shape.names, values, strict=False))


def read_of(node: Node[..., Any]) -> Read:
    """Returns the path to a node's outputs, which knows the node's graph."""
    return node._read  # noqa: SLF001


class ModelNode(Node[..., Out]):
    """A `generate` node. Its properties are paths to the outputs whose names start with `_`."""

    __slots__ = ()

    def takes(self, /, **variables: object) -> Self:
        """Binds what its prompts read."""
        super().takes(**variables)
        return self

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages that this execution added to the chat."""
        return cast(list[dict[str, Any]], self._own("_messages"))

    @property
    def usage(self) -> Mapping[str, Any]:
        """The `input_tokens` and `output_tokens` of all its model calls."""
        return cast(Mapping[str, Any], self._own("_usage"))

    @property
    def tool(self) -> ToolOutcome:
        """The `name`, `arguments` and `result` of the tool that ended the turn."""
        return cast(ToolOutcome, self._own("_tool"))

    @property
    def truncated(self) -> bool | None:
        """Whether `max_tokens` cut the answer off."""
        return cast(bool, self._own("_truncated"))

    @property
    def trimmed(self) -> bool | None:
        """Whether earlier messages were shortened or left out."""
        return cast(bool, self._own("_trimmed"))

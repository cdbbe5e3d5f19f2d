"""The options of a load, and their checks."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from .._driving import MAX_THREADS
from .._errors import DefinitionError
from .._executors import Executors
from .._types import CodecPairs


class LoadOptions(TypedDict, total=False):
    executors: Executors | None
    max_iterations: int
    history: Literal["all", "window"]
    max_threads: int
    providers: Mapping[str, Any] | None
    mcp_servers: Mapping[str, Any] | None
    schemas: Mapping[str, Any] | None
    tracing: Any
    codecs: CodecPairs | None


class Options(NamedTuple):
    max_iterations: int = 100
    history: str = "all"
    max_threads: int = MAX_THREADS
    providers: Mapping[str, Any] | None = None
    mcp_servers: Mapping[str, Any] | None = None
    tracing: Any = False
    schemas: Mapping[str, Any] | None = None
    codecs: CodecPairs | None = None

    def check(self) -> None:
        for name, least in (("max_iterations", 0), ("max_threads", 1)):
            value = getattr(self, name)
            if type(value) is not int or not least <= value < 2**63:
                raise DefinitionError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
        if self.history not in ("all", "window"):
            raise DefinitionError(f'`history` must be "all" or "window", not {self.history!r}')
        for name in ("providers", "mcp_servers"):
            given = getattr(self, name)
            if not isinstance(given, Mapping | None) or not all(isinstance(id, str) for id in given or ()):
                raise DefinitionError(f"`{name}` must be a mapping of ids to settings")
        if not isinstance(self.schemas, Mapping | None):
            raise DefinitionError("`schemas` must be a mapping of names to classes")
        if not isinstance(self.tracing, bool | None) and not hasattr(self.tracing, "get_tracer"):
            raise DefinitionError(f"`tracing` must be True, False or a tracer provider, not {self.tracing!r}")

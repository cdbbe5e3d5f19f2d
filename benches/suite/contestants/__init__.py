"""One module a contestant. It enters a workload by having the function that the workload names."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from suite.jobs import Job

# Whatever the caller's environment says, no peer traces or reports to anyone.
os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    DBOS__CLOUD="false",
    ENABLE_INSTRUMENTATION="false",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
)


@dataclass(frozen=True)
class Contestant:
    title: str
    module: str
    role: Literal["ours", "floor", "peer"]
    distribution: str | None = None
    """Of another library."""
    options: Mapping[str, Any] = field(default_factory=dict)

    def builder(self, function: str) -> Callable[..., Job] | None:
        """The module's function of that name, if it has one that takes this contestant's options."""
        build = getattr(importlib.import_module(f"{__name__}.{self.module}"), function, None)
        return build if build and self.options.keys() <= inspect.signature(build).parameters.keys() else None


CONTESTANTS = {
    "loopledger": Contestant("loopledger", "loopledger", "ours"),
    "arun": Contestant("loopledger, arun", "loopledger", "ours", options={"through": "arun"}),
    "stream": Contestant("loopledger, stream", "loopledger", "ours", options={"through": "stream"}),
    "bare": Contestant("bare Python", "bare", "floor"),
    "recording": Contestant("Python with records", "recording", "floor"),
    "bonsai": Contestant("bonsai-bt", "bonsai", "floor", "bonsai-bt"),
    "pocketflow": Contestant("PocketFlow", "pocketflow", "peer", "pocketflow"),
    "pycgraph": Contestant("pycgraph", "pycgraph", "peer", "pycgraph"),
    "sayiir": Contestant("Sayiir", "sayiir", "peer", "sayiir"),
    "neograph": Contestant("NeoGraph", "neograph", "peer", "neograph-engine"),
    "litgraph": Contestant("litGraph", "litgraph", "peer", "litgraph"),
    "burr": Contestant("Burr", "burr", "peer", "apache-burr"),
    "pydantic_graph": Contestant("pydantic-graph", "pydantic_graph", "peer", "pydantic-graph"),
    "agent_framework": Contestant("Agent Framework", "agent_framework", "peer", "agent-framework-core"),
    "langgraph": Contestant("LangGraph", "langgraph", "peer", "langgraph"),
    "llama_index": Contestant("LlamaIndex Workflows", "llama_index", "peer", "llama-index-workflows"),
    "dbos": Contestant("DBOS", "dbos", "peer", "dbos"),
}

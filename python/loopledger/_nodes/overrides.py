"""The ids in `load(providers=..., mcp_servers=...)`.

One mapping often serves many workflows, so an id that nothing uses is no fault. A misspelt one is: the calls
that it was meant to redirect would go to the real service.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .._definition import misspelling_of, quote

if TYPE_CHECKING:
    from .._compile import NodeSetup


def refuse_misspelt_override(
    setup: NodeSetup, id: str, given: Collection[object], known: Collection[str], *keys: str | int
) -> None:
    """`id` is what the node names under `keys`, and `known` are the ids that need no override."""
    if id in known and id not in given:
        strays = [name for name in given if isinstance(name, str) and name not in known]
        if stray := misspelling_of(id, strays):
            message = f"settings were given for {quote(stray)}, but this node uses {quote(id)}"
            setup.fault(message, *keys, suggestion=f"give them for {quote(id)}")

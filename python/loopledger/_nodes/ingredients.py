"""What decides the outputs of a `generate` or MCP node, and stands outside its `config`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._errors import LoopledgerError
from .._providers import expand, is_model

if TYPE_CHECKING:
    from .._compile import NodeSetup


def note_model(setup: NodeSetup) -> None:
    config = setup.config
    choice = config.get("template")
    ids: list[Any] = [choice]
    if isinstance(choice, Mapping):
        ids = [choice["default"], *(branch["use"] for branch in choice.get("conditions") or ())]
    for id in ids:
        if id in setup.templates:
            setup.depends_on(f"the template `{id}`", ascii(sorted(setup.templates[id][0].items())))
    for user in (config, *(config.get("fallbacks") or ())):
        id = user.get("provider", config["provider"])
        override = setup.provider_overrides.get(id, {})
        if isinstance(override, Mapping):
            names = ("kind", "base_url") if user.get("model") else ("kind", "base_url", "default_model")
            override = _settings(names, setup.providers.get(id), override)
        elif is_model(override):  # its client and credentials are no part of it
            override = ascii((override.model_id, override.settings))
        setup.depends_on(f"the provider `{id}`" + ("" if user is config else " as a fallback"), override)
    for id in config.get("mcp_tool_sets") or ():
        if (node := setup.node(id)) and "server" in node.config:
            note_server(setup, node.config["server"])


def note_server(setup: NodeSetup, id: str) -> None:
    override = setup.mcp_server_overrides.get(id)
    given = override if isinstance(override, Mapping) else {}
    setup.depends_on(
        f"the MCP server `{id}`", _settings(("url", "command", "args"), setup.mcp_servers.get(id), given)
    )


def _settings(names: tuple[str, ...], entry: Mapping[str, Any] | None, override: Mapping[str, Any]) -> str:
    """Credentials travel in a URL's query too."""
    values = []
    for name in names:
        value = override.get(name) or (entry or {}).get(name)
        if isinstance(value, str):
            with suppress(LoopledgerError):  # a file loads without its environment
                value = expand(value, name) if "${" in value else value
            value = value.partition("?")[0]
        values.append(value)
    return ascii(values)

"""Adds to the version of a `generate` or MCP node what stands outside its `config`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from .._definition import template_ids
from .._errors import LoopledgerError
from .._providers import Settings, expand, is_model
from .._versions import Probe, is_secret_name

if TYPE_CHECKING:
    from .._compile import NodeSetup


def note_model(setup: NodeSetup) -> None:
    config = setup.config
    for id in template_ids(config):
        if id in setup.templates:
            setup.depends_on(f"the template `{id}`", ascii(sorted(setup.templates[id][0].items())))
    for user in (config, *(config.get("fallbacks") or ())):
        id, role = user.get("provider", config["provider"]), "" if user is config else " as a fallback"
        entry, override = setup.providers.get(id) or {}, setup.provider_overrides.get(id, {})
        if isinstance(override, Mapping):
            names = ["kind", "base_url"]
            names += [] if user.get("model") and isinstance(user["model"], str) else ["default_model"]
            _note(setup, f"the provider `{id}`{role}", _settings, names, entry, override)
            _note(setup, f"the provider `{id}`{role}, by its URL", _real_url, id, entry, override)
        elif is_model(override):  # its client and credentials are no part of it
            setup.depends_on(f"the provider `{id}`{role}", ascii((override.model_id, override.settings)))
            _note(setup, f"the provider `{id}`{role}, by its URL", getattr, override, "base_url", None)
        else:
            setup.depends_on(f"the provider object `{id}`{role}", override)
    for id in config.get("mcp_tool_sets") or ():
        if (node := setup.node(id)) and "server" in node.config:
            note_server(setup, node.config["server"])


def note_server(setup: NodeSetup, id: str) -> None:
    entry, override = setup.mcp_servers.get(id) or {}, setup.mcp_server_overrides.get(id)
    given = override if isinstance(override, Mapping) else {}
    _note(setup, f"the MCP server `{id}`", _settings, ["url", "command", "args"], entry, given)
    _note(setup, f"the MCP server `{id}`, by its query", _query, given.get("url") or entry.get("url"))
    if isinstance(env := given.get("env") or {}, Mapping) and (env or given.get("cwd")):
        shown = {name: value for name, value in env.items() if not is_secret_name(str(name))}
        setup.depends_on(f"the MCP server `{id}`, by its `env` and `cwd`", (shown, given.get("cwd")))


def _note(setup: NodeSetup, label: str, function: Any, *arguments: Any) -> None:
    """Notes the text that a function gives. It reads the environment, so each snapshot calls it."""
    setup.depends_on(label, Probe(partial(_unless_unset, partial(function, *arguments)), is_watched=False))


def _unless_unset(read: Any, _name: str) -> Any:
    with suppress(LoopledgerError):  # a file loads without its environment
        return read()


def _settings(names: list[str], entry: Mapping[str, Any], override: Mapping[str, Any]) -> str:
    values = []
    for name in names:
        value = override.get(name) or entry.get(name)
        if isinstance(value, str):
            with suppress(LoopledgerError):
                value = expand(value, name)
            value = value.partition("?")[0]
        values.append(value)
    return ascii(values)


def _real_url(id: str, entry: Mapping[str, Any], override: Mapping[str, Any]) -> str | None:
    """Returns what the settings don't tell of a provider's URL: its query, or one from the environment."""
    if written := override.get("base_url") or entry.get("base_url"):
        return _query(written)
    return os.environ.get(Settings(id, entry, override).service.url_variable) or None


def _query(url: object) -> str | None:
    query = expand(url, "the URL").partition("?")[2] if isinstance(url, str) else ""
    return f"url://?{query}" if query else None

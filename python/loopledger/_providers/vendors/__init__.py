"""The vendors' own APIs, through pydantic-ai. The modules that import it are loaded only when one is used."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..clients import import_extra, kept
from ..failures import Failures
from ..protocol import ModelReply, ModelRequest, OnToken, Provider
from ..settings import Endpoint, Settings

if TYPE_CHECKING:
    from .adapter import Adapter

# By API: pydantic-ai's module, and our extra.
_NEEDS = {
    "responses": ("openai", "openai"),
    "openrouter": ("openrouter", "openai"),
    "anthropic": ("anthropic", "anthropic"),
    "mistral": ("mistral", "mistral"),
    "bedrock": ("bedrock", "bedrock"),
    "vertex": ("google", "vertex"),
}


def check(endpoint: Endpoint) -> None:
    module, extra = _NEEDS[endpoint.api]
    for name in (f"pydantic_ai.models.{module}", f"{__name__}.connecting"):
        import_extra(name, extra)


async def send(
    settings: Settings,
    endpoint: Endpoint,
    failures: Failures,
    request: ModelRequest,
    json_mode: str,
    on_token: OnToken | None,
) -> ModelReply:
    adapter_for = await kept(settings, endpoint, _connect)
    return await adapter_for(request.model, failures).send(request, json_mode == "json_schema", on_token)


async def _connect(settings: Settings, endpoint: Endpoint) -> Callable[[str | None, Failures], Adapter]:
    from .connecting import connect

    return await connect(settings, endpoint)


def is_model(given: Any) -> bool:
    """Whether it is a pydantic-ai `Model`."""
    models = sys.modules.get("pydantic_ai.models")
    return models is not None and isinstance(given, models.Model)


def adapter_of(id: str, model: Any) -> Provider:
    from .adapter import Adapter

    return Adapter(model, Failures(f"provider `{id}`"))

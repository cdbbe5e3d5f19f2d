"""The vendors' own APIs, through pydantic-ai. The modules that import it are loaded only when one is used."""

from __future__ import annotations

import sys
from typing import Any

from ..clients import import_extra, kept
from ..failures import Failures
from ..protocol import ModelReply, ModelRequest, OnToken, Provider
from ..settings import Endpoint, Settings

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
    from .connecting import connect

    connection = await kept(settings, endpoint, connect)
    return await connection.send(failures, request, json_mode == "json_schema", on_token)


def is_model(given: Any) -> bool:
    """Whether an object is a pydantic-ai `Model`. This does not import the library."""
    models = sys.modules.get("pydantic_ai.models")
    return models is not None and isinstance(given, models.Model)


def adapter_of(id: str, model: Any) -> Provider:
    from .adapter import Adapter

    return Adapter(model, Failures(f"provider `{id}`"), (model.base_url, model.model_name))

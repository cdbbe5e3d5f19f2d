"""pydantic-ai's models on our own clients: its providers would send the environment's key to any URL."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import httpx2
from pydantic_ai.models import Model

from ..clients import connections, sdk_client
from ..failures import Failures
from ..protocol import ModelError
from ..settings import Endpoint, Settings
from .adapter import Adapter

MakeModel = Callable[..., Model]

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 600
_TIMEOUT = httpx2.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS)
_SEND_SAMPLING = {  # the server decides
    "anthropic_disallows_sampling_settings": False,
    "anthropic_disallows_temperature_with_top_p": False,
    "anthropic_restricts_sampling_with_thinking": False,
}
_RESPONSES_JSON = ("model", "input", "tools", "include", "store", "max_output_tokens")
_NO_TAGS = ("\0<think>", "\0</think>")  # or it would take `<think>` out of answers


async def connect(settings: Settings, endpoint: Endpoint) -> Callable[[str | None, Failures], Adapter]:
    headers: dict[str, Any] = {}
    profile: dict[str, Any] = {"thinking_tags": _NO_TAGS}
    if endpoint.api in ("responses", "openrouter", "anthropic"):
        client, headers = await sdk_client(settings, endpoint)
        make = _on_client(settings.service.id, endpoint.api, client)
    elif endpoint.api == "mistral":
        make = _mistral(endpoint, await connections(endpoint, httpx2.AsyncClient, timeout=_TIMEOUT))
    else:
        cloud = _bedrock
        if endpoint.api == "vertex":
            cloud = partial(_vertex, http=await connections(endpoint, httpx2.AsyncClient, timeout=_TIMEOUT))
        try:
            make = await asyncio.to_thread(cloud, endpoint)  # looking for credentials may block
        except Exception as error:
            raise ModelError(f"provider `{settings.id}` can't be set up: {error}") from None
    # The library goes by a model's name, which behind a gateway or in Azure is the user's own.
    if endpoint.api == "anthropic":
        profile.update(anthropic_binds_thinking_blocks=True, **_SEND_SAMPLING)
    if endpoint.api == "responses" or (endpoint.api == "anthropic" and not endpoint.at_home):
        profile["supports_json_schema_output"] = True

    @lru_cache(maxsize=64)
    def adapter_for(name: str | None, failures: Failures) -> Adapter:
        return Adapter(make(name, profile=profile), failures, headers)

    return adapter_for


def _on_client(service: str, api: str, client: Any) -> MakeModel:
    if api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        _spare_the_walk(client.beta.messages, {"messages": []})
        return partial(AnthropicModel, provider=AnthropicProvider(anthropic_client=client))
    if api == "openrouter":
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        return partial(OpenRouterModel, provider=OpenRouterProvider(openai_client=client))
    from openai import omit
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    _spare_the_walk(client.responses, dict.fromkeys(_RESPONSES_JSON, omit))
    provider = (
        AzureProvider(openai_client=client) if service == "azure" else OpenAIProvider(openai_client=client)
    )
    return partial(OpenAIResponsesModel, provider=provider)


def _spare_the_walk(resource: Any, stand_ins: dict[str, Any]) -> None:
    """An SDK's `create` walks through its parameters, which for a long chat is much of a request's time.

    Those that have stand-ins are JSON already. They go as `extra_body`, which overrides the stand-ins.
    """
    create = resource.create

    def call(*, extra_body: Any = None, **parameters: Any) -> Any:
        body = {}
        for name, stand_in in stand_ins.items():
            if type(parameters.get(name)) in (list, str, int, bool):
                body[name], parameters[name] = parameters[name], stand_in
        return create(**parameters, extra_body=body | dict(extra_body or {}))

    resource.create = call


def _mistral(endpoint: Endpoint, http: Any) -> MakeModel:
    from mistralai.client import Mistral
    from pydantic_ai.models.mistral import MistralModel
    from pydantic_ai.providers.mistral import MistralProvider

    client = Mistral(
        api_key=endpoint.key or "none",  # given no key, it would look for one
        server_url=endpoint.address.base.removesuffix("/v1"),
        async_client=http,
        retry_config=None,
        timeout_ms=_SILENCE_SECONDS * 1000,
    )
    return partial(MistralModel, provider=MistralProvider(mistral_client=client))


def _bedrock(endpoint: Endpoint) -> MakeModel:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    uses_aws_login = endpoint.at_home and not endpoint.key
    config = Config(
        retries={"total_max_attempts": 1},
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_SILENCE_SECONDS,
        max_pool_connections=100,
        **({} if uses_aws_login else {"signature_version": UNSIGNED}),
    )
    client = boto3.Session().client(
        "bedrock-runtime", region_name=endpoint.region, endpoint_url=endpoint.address.base, config=config
    )
    if endpoint.key:

        def add_key(request: Any, **_: Any) -> None:
            request.headers["Authorization"] = f"Bearer {endpoint.key}"

        client.meta.events.register("before-send", add_key)
    return partial(BedrockConverseModel, provider=BedrockProvider(bedrock_client=client))


def _vertex(endpoint: Endpoint, http: Any) -> MakeModel:
    from google import genai
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    project = endpoint.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
    login: dict[str, Any] = {"api_key": endpoint.key}
    if not endpoint.key:
        import google.auth

        credentials, own_project = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
        login, project = {"credentials": credentials}, project or own_project
        if not project:
            raise ValueError("give it a `project`, or set GOOGLE_CLOUD_PROJECT")
    if endpoint.project or not endpoint.key:
        login.update(project=project, location=endpoint.region)
    options = genai.types.HttpOptions(
        base_url=endpoint.address.base,
        httpx_async_client=http,
        timeout=_SILENCE_SECONDS * 1000,
        retry_options=genai.types.HttpRetryOptions(attempts=1),
    )
    client = genai.Client(vertexai=True, http_options=options, **login)
    return partial(GoogleModel, provider=GoogleCloudProvider(client=client))

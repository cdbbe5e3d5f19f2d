"""pydantic-ai's models on our own clients: its providers would send the environment's key to any URL.

Each vendor's SDK is an extra of its own, so it is imported where its client is made.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import httpx2
from pydantic_ai.models import Model

from ..clients import connections, sdk_client
from ..failures import Failures
from ..protocol import AskAgain, ModelError, ModelReply, ModelRequest, OnToken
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
_ABOUT_REASONING = re.compile(r"encrypted[ _]content|\binclude\b", re.I)
_NO_TAGS = ("\0<think>", "\0</think>")  # or it would take `<think>` out of answers


class Connection:
    """The models at one endpoint, on one event loop."""

    def __init__(self, endpoint: Endpoint, service: str, make: MakeModel, headers: dict[str, Any]) -> None:
        self._endpoint, self._make, self._headers = endpoint, make, headers
        self._has_own_names = service == "azure" or not endpoint.at_home
        self._without_reasoning: set[str | None] = set()
        self._adapter = lru_cache(maxsize=64)(self._new_adapter)

    async def send(
        self, failures: Failures, request: ModelRequest, demands_json: bool, on_token: OnToken | None
    ) -> ModelReply:
        # The library goes by a model's name. Where that is the user's own, the server must say if it reasons.
        may_reason = (
            self._endpoint.api == "responses"
            and self._has_own_names
            and request.model not in self._without_reasoning
        )
        adapter = self._adapter(request.model, failures, may_reason)
        try:
            return await adapter.send(request, demands_json, on_token)
        except ModelError as error:
            if not (may_reason and error.status in (400, 422) and _ABOUT_REASONING.search(str(error))):
                raise
            self._without_reasoning.add(request.model)
            raise AskAgain(*error.args) from None

    def _new_adapter(self, name: str | None, failures: Failures, may_reason: bool) -> Adapter:
        endpoint = self._endpoint
        profile: dict[str, Any] = {"thinking_tags": _NO_TAGS}
        if endpoint.api == "anthropic":
            profile.update(anthropic_binds_thinking_blocks=True, **_SEND_SAMPLING)
        if endpoint.api == "responses" or (endpoint.api == "anthropic" and not endpoint.at_home):
            profile["supports_json_schema_output"] = True
        if may_reason:
            profile.update(openai_supports_encrypted_reasoning_content=True, openai_supports_phase=True)
        return Adapter(self._make(name, profile=profile), failures, endpoint.server_of(name), self._headers)


async def connect(settings: Settings, endpoint: Endpoint) -> Connection:
    headers: dict[str, Any] = {}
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
    return Connection(endpoint, settings.service.id, make, headers)


def _on_client(service: str, api: str, client: Any) -> MakeModel:
    if api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return partial(AnthropicModel, provider=AnthropicProvider(anthropic_client=client))
    if api == "openrouter":
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        return partial(OpenRouterModel, provider=OpenRouterProvider(openai_client=client))
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = (
        AzureProvider(openai_client=client) if service == "azure" else OpenAIProvider(openai_client=client)
    )
    return partial(OpenAIResponsesModel, provider=provider)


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

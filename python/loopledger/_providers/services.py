"""How the built-in providers differ in their APIs and their prices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._definition import COMPATIBLE_KIND, PROVIDER_URLS
from .protocol import ModelError, ModelReply

Prices = Mapping[str, Mapping[str, float]]  # by model, in US dollars for a million tokens

# How firmly a request can demand JSON, firmest first.
JSON_MODES = ("json_schema", "json_object", "prompt")


class Service(NamedTuple):
    id: str
    api: str = "chat"  # the one that we speak ourselves; all others go through pydantic-ai
    json_mode: str = "json_object"
    json_with_tools: bool = False  # elsewhere a demand for JSON keeps the model from calling tools
    needs_key: bool = True
    chat_elsewhere: bool = False  # with another URL and no `kind`, this id is just a name
    region_variables: tuple[str, ...] = ()
    spelling: Mapping[str, Callable[[Any], dict[str, Any]]] = {}  # settings that have another name here
    always: Mapping[str, Any] = {}
    # These refuse a tool call that comes without its reasoning, as one from another model does.
    blank_reasoning: Mapping[str, str] = {}
    blank_signature: Mapping[str, Any] = {}
    files_as_images: bool = False  # it refuses a `file` part, but reads a PDF in an `image_url`

    @property
    def url(self) -> str:
        return PROVIDER_URLS.get(self.id, "")

    @property
    def key_variable(self) -> str:
        return f"{self.id.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.id.upper()}_BASE_URL"


def _thinking_switch(budget: int) -> dict[str, Any]:
    if budget:
        raise ModelError(
            "this service takes a `thinking_budget` of 0 only, which turns thinking off: "
            "use `reasoning_effort` or `max_tokens` to limit it"
        )
    return {"thinking": {"type": "disabled"}}


def _no_effort(budget: int) -> dict[str, Any]:
    return _thinking_switch(budget) if budget else {"reasoning_effort": "none"}


_SWITCH_SPELLING = {"thinking_budget": _thinking_switch}
_OPENAI_SPELLING: Mapping[str, Callable[[Any], dict[str, Any]]] = {
    "max_tokens": lambda count: {"max_completion_tokens": count},
    "enable_search": lambda _: {"web_search_options": {}},
    "thinking_budget": lambda count: {"thinking_budget": count} if count else _no_effort(count),
}

COMPATIBLE = Service(COMPATIBLE_KIND, json_mode="json_schema", needs_key=False)

_UNUSUAL = {
    service.id: service
    for service in (
        Service("openai", "responses", "json_schema", json_with_tools=True, spelling=_OPENAI_SPELLING),
        Service("anthropic", "anthropic", "json_schema", json_with_tools=True),
        Service(
            "azure",
            "responses",
            "json_schema",
            json_with_tools=True,
            chat_elsewhere=True,
            spelling=_OPENAI_SPELLING,
        ),
        Service("openrouter", "openrouter", "json_schema", chat_elsewhere=True),
        Service("mistral", "mistral", "json_schema", chat_elsewhere=True),
        # Without a key, these two use the cloud's own credentials.
        Service(
            "bedrock",
            "bedrock",
            "json_schema",
            needs_key=False,
            chat_elsewhere=True,
            region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
        ),
        Service(
            "vertex",
            "vertex",
            "json_schema",
            needs_key=False,
            chat_elsewhere=True,
            region_variables=("GOOGLE_CLOUD_LOCATION",),
        ),
        Service(
            "gemini",
            json_mode="json_schema",
            blank_signature={
                "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
            },
            files_as_images=True,
            spelling={
                "thinking_budget": lambda count: {
                    "extra_body": {"google": {"thinking_config": {"thinking_budget": count}}}
                }
            },
        ),
        Service(
            "qwen",
            spelling={
                "thinking_budget": lambda count: (
                    {"enable_thinking": True, "thinking_budget": count}
                    if count
                    else {"enable_thinking": False}
                )
            },
        ),
        Service(
            "xai",
            json_mode="json_schema",
            spelling={
                "max_tokens": lambda count: {"max_completion_tokens": count},
                "thinking_budget": _no_effort,
            },
        ),
        Service("deepseek", spelling=_SWITCH_SPELLING, blank_reasoning={"reasoning_content": ""}),
        Service("moonshot", spelling=_SWITCH_SPELLING, blank_reasoning={"reasoning_content": " "}),
        Service("zhipu", spelling=_SWITCH_SPELLING),
        Service("huoshan", spelling=_SWITCH_SPELLING),
        # Without `reasoning_split` the model's reasoning is part of its answer.
        Service("minimax", json_mode="prompt", always={"reasoning_split": True}),
        Service("ollama", json_mode="json_schema", needs_key=False, spelling={"thinking_budget": _no_effort}),
    )
}

SERVICES = {id: _UNUSUAL.get(id) or Service(id) for id in PROVIDER_URLS}


# The id that genai-prices has for each service. It has no prices of the other services.
SELLERS = {
    **{id: id for id in ("anthropic", "azure", "deepseek", "minimax", "mistral", "openai", "openrouter")},
    "bedrock": "aws",
    "gemini": "google",
    "moonshot": "moonshotai",
    "vertex": "google",
    "xai": "x-ai",
    "zhipu": "zhipuai",
}


def seller_at(url: str | None) -> str | None:
    """The origin of a URL, for genai-prices to look up. The rest of the URL may be secret."""
    parts = urlsplit(url or "")
    return f"https://{parts.hostname}" if parts.scheme == "https" else None


def cost_at(price: Mapping[str, float], reply: ModelReply) -> float:
    """What a reply costs at one model's `prices`."""
    plain = max(reply.input_tokens - reply.cached_tokens - reply.cache_write_tokens, 0)
    return (
        plain * price["input"]
        + reply.cached_tokens * price.get("cached_input", price["input"])
        + reply.cache_write_tokens * price.get("cache_write", price["input"])
        + reply.output_tokens * price["output"]
    ) / 1e6

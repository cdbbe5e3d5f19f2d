"""SDK clients that send what the settings say and nothing that the SDK finds in the environment."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakKeyDictionary

from .limits import per_loop
from .protocol import ModelError
from .settings import Endpoint, Settings

T = TypeVar("T")

_KEPT_HEADERS = re.compile(
    r"accept|authorization|content-type|user-agent|anthropic-version|x-stainless-.*", re.I
)


class Client(NamedTuple):
    sdk_client: Any
    headers: dict[str, Any]  # given with each request, where they win over the client's own

    def __repr__(self) -> str:
        return "<Client>"


@cache
def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ModelError(
            f"this workflow needs a package that is missing ({error}): install loopledger's `{extra}` extra"
        ) from error


async def kept(
    settings: Settings, endpoint: Endpoint, make: Callable[[Settings, Endpoint], Awaitable[T]]
) -> T:
    """Calls `make` once on each event loop, and again when the endpoint changes."""
    made: WeakKeyDictionary[Settings, tuple[Endpoint, T]] = await per_loop(make, WeakKeyDictionary)
    known = made.get(settings)
    if not known or known[0] != endpoint:
        known = made[settings] = endpoint, await make(settings, endpoint)
    return known[1]


async def connections(endpoint: Endpoint, http_class: Callable[..., Any], **options: Any) -> Any:
    """The HTTP client for a server, which all workflows on this event loop share."""
    return await per_loop(
        (http_class, endpoint.address.host),
        # A redirect would carry the prompt to a server that nobody named.
        lambda: http_class(follow_redirects=False, **options),
        lambda http: http.aclose(),
    )


async def sdk_client(settings: Settings, endpoint: Endpoint) -> Client:
    """A client of OpenAI's or Anthropic's SDK, which are made alike."""
    name, class_name = (
        ("anthropic", "AsyncAnthropic") if endpoint.api == "anthropic" else ("openai", "AsyncOpenAI")
    )
    sdk = import_extra(name, name)
    url = endpoint.address.base
    if settings.service.id == "azure" and urlsplit(url).path in ("", "/openai"):
        url = f"{url.removesuffix('/openai')}/openai/v1"
    client = getattr(sdk, class_name)(
        api_key=endpoint.key or "none",  # given no key, an SDK would look for one
        base_url=url,
        default_query=dict(parse_qsl(endpoint.address.query)),
        http_client=await connections(endpoint, sdk.DefaultAsyncHttpxClient),
        max_retries=0,  # retries must pass the rate limit and the token budget
        **({"open_telemetry": False} if name == "anthropic" else {}),  # or each call would have two spans
    )
    headers = {}
    # The headers that an SDK takes from the environment are meant for its own service alone.
    if not (endpoint.at_home and settings.service.id == name):
        headers = {name: sdk.omit for name in client.default_headers if not _KEPT_HEADERS.fullmatch(name)}
        headers["Authorization"] = f"Bearer {endpoint.key}" if endpoint.key else sdk.omit
    return Client(client, headers)

"""A provider's entry, the caller's override and the environment, resolved to a URL and a key.

A service's own key (`<ID>_API_KEY`) goes to that service's URL only. Whoever runs the workflow can
change this, through the environment or `load(providers=...)`; a file can't.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from .._definition import flaw_in_provider, misspelling_of, quote
from .._errors import LoopledgerError
from .limits import Limits
from .protocol import ModelError
from .services import COMPATIBLE, SELLERS, SERVICES, Prices, Service, seller_at

if TYPE_CHECKING:
    from .._compile import NodeSetup

_OPENAI_APIS = ("chat", "responses")
# A region becomes part of a host's name, so it must be nothing else.
_REGION = re.compile(r"global|[a-z]+(-[a-z]+)+-?[0-9]+")
_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^${}]*))?\}")

# Each of these belongs to one service. The second set is what the SDKs themselves would read.
_PROVIDER_SECRETS = frozenset(
    {service.key_variable for service in SERVICES.values()}
    | {"OPENAI_ADMIN_KEY", "OPENAI_CUSTOM_HEADERS", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"}
    | {"AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
)


def provider_secrets_in(text: str) -> set[str]:
    """The variables that `text` reads which hold a built-in provider's credentials."""
    # Names ignore case on Windows.
    return {name.upper() for name, _ in _REFERENCE.findall(text)} & _PROVIDER_SECRETS


def expand(text: str, place: str) -> str:
    """Returns `text` with each `${NAME}` or `${NAME:-default}` replaced. A value is never expanded again."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        found = os.environ.get(name) or default
        if found is None:
            raise LoopledgerError(f"{place} reads the environment variable {name}, which is not set: set it")
        return found

    return _REFERENCE.sub(value, text)


class BadSetting(ModelError):
    """A mistake in a provider's settings that no environment variable would mend."""

    setting: str | None = None


class Address(NamedTuple):
    base: str
    query: str
    host: str  # the part that errors show: the rest of a URL may be secret


class Endpoint(NamedTuple):
    address: Address
    key: str
    at_home: bool  # whether this is the service's own URL
    api: str
    region: str
    project: str

    def server_of(self, model: str | None) -> tuple[str | None, ...]:
        """What tells who answers. Behind a gateway's one URL, each model may be another party's."""
        return (self.address.base,) if self.at_home else (self.address.base, model)

    def __repr__(self) -> str:
        return f"<Endpoint {self.address.host}>"


@lru_cache(maxsize=256)
def _address(url: str, api: str) -> Address | None:
    try:
        parts = urlsplit(url.strip())
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.port == 0
            or "@" in parts.netloc
        ):
            return None
    except ValueError:
        return None
    path = parts.path.rstrip("/")
    for ending in ("/messages", "/v1") if api == "anthropic" else ("/chat/completions", "/responses"):
        path = path.removesuffix(ending)
    return Address(f"{parts.scheme}://{parts.netloc.lower()}{path}", parts.query, parts.netloc.lower())


def _home_url(service: Service, region: str = "") -> str:
    url = service.url.format(region=region).replace("//global-", "//") if region else service.url
    return os.environ.get(service.url_variable) or url


class Settings:
    """One provider's settings. The environment is read for each call, so a file loads without its keys."""

    def __init__(self, id: str, entry: Mapping[str, Any], override: Mapping[str, Any]) -> None:
        self.id = id
        self._overridden = {name for name, value in override.items() if value is not None}
        self._values = {name: value for name, value in entry.items() if value is not None}
        self._values.update({name: override[name] for name in self._overridden})
        for name in sorted(self._overridden):  # the file's entry was checked when it was read
            if flaw := flaw_in_provider({name: override[name]}):
                raise self._bad(name, f"is refused: {flaw}")
        self.service = self._choose_service()
        self._check_fit()
        self.limits = Limits.of(self._values)
        self.prices: Prices = self._values.get("prices", {})
        self.has_default_model = "default_model" in self._values
        for name in ("base_url", "default_model", "region", "project"):
            if name not in self._overridden and (secrets := provider_secrets_in(self._values.get(name, ""))):
                raise self._bad(
                    name, f"may not read {min(secrets)}: a provider's key is only ever its `api_key`"
                )
        self._named_secrets = provider_secrets_in(self._values.get("api_key", ""))
        if "${" not in self._values.get("base_url", "${") + self._values.get("region", ""):
            self._may_send_named_key(self._parse(self._values["base_url"]))

    def default_model(self) -> str | None:
        return self._read("default_model") or None

    def place(self) -> tuple[Address, bool, str]:
        """The address, whether that is the service's own, and the region."""
        region = self._region()
        home = _home_url(self.service, region)
        address = self._parse(self._read("base_url") or home)
        return address, address == _address(home, self.service.api), region

    def seller(self) -> str | None:
        """Whose prices hold: an id of genai-prices, or the origin of a URL for it to look up."""
        address, at_home, _ = self.place()
        return SELLERS.get(self.service.id) if at_home else seller_at(address.base)

    def endpoint(self) -> Endpoint:
        address, at_home, region = self.place()
        if "api_key" in self._values:
            key = self._read("api_key") if self._may_send_named_key(address) else ""
        elif at_home:
            key = os.environ.get(self.service.key_variable, "").strip()
            if not key and self.service.needs_key:
                raise ModelError(
                    f"provider `{self.id}` has no key: set the environment variable "
                    f"{self.service.key_variable}, or give the provider an `api_key`"
                )
        else:
            key = ""
        if not (key or at_home) and self.service.api == "vertex":
            raise ModelError(
                f"provider `{self.id}` needs an `api_key` for {address.host}: "
                "Google's credentials go only to the service's own URL"
            )
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"the key of provider `{self.id}` has a line break or non-ASCII text: copy it again"
            )
        return Endpoint(address, key, at_home, self._api(address), region, self._read("project"))

    def _api(self, address: Address) -> str:
        service = self.service
        if service.id == "openai" and "api" not in self._values:
            # Most servers that `OPENAI_BASE_URL` points to speak only chat. Regions are subdomains.
            return service.api if f".{address.host}".endswith(f".{urlsplit(service.url).netloc}") else "chat"
        return str(self._values.get("api", service.api))

    def _region(self) -> str:
        variables = self.service.region_variables
        if not variables:
            return ""
        default = "global" if self.service.api == "vertex" else ""
        region = self._read("region") or next(filter(None, map(os.environ.get, variables)), default)
        if not _REGION.fullmatch(region):
            raise self._bad(
                "region", f"must be a region such as us-east-1 or us-east1, here or in {variables[0]}"
            )
        return region

    def _read(self, name: str) -> str:
        text: str = self._values.get(name, "")
        return (expand(text, f"`{name}` of provider `{self.id}`") if "${" in text else text).strip()

    def _parse(self, url: str) -> Address:
        address = _address(url, self.service.api)
        if address is None:
            problem = "must be a URL such as http://localhost:8080/v1, with no user name or password"
            if "base_url" not in self._values:
                raise ModelError(f"the environment variable {self.service.url_variable} {problem}")
            raise self._bad("base_url", problem)
        return address

    def _may_send_named_key(self, address: Address) -> bool:
        """Whether `api_key`, which may be a service's own key, can go to `address`."""
        own = SERVICES.get(self.id)
        only_key_given = self._overridden & {"api_key", "base_url", "kind"} == {"api_key"}
        if own and only_key_given and address != _address(_home_url(own, self._region()), own.api):
            raise self._bad(
                "api_key",
                f"would go to {address.host}, where the file points this provider; "
                "if you trust this server, give its `base_url` too",
            )
        if not self._named_secrets or {"api_key", "base_url"} <= self._overridden:
            return True
        strays = self._named_secrets - {
            service.key_variable
            for service in SERVICES.values()
            if address == _address(_home_url(service, self._region()), self.service.api)
        }
        if strays and "base_url" not in self._overridden:
            raise self._bad(
                "api_key",
                f"would send {min(strays)} to {address.host}, which is not that key's service; "
                "if you trust this server, put its key in a variable of another name",
            )
        return not strays

    def _choose_service(self) -> Service:
        kind = self._values.get("kind")
        own = SERVICES.get(self.id)
        named = SERVICES.get(kind or self.id, COMPATIBLE)
        if own and own.chat_elsewhere:
            url = self._values.get("base_url")
            if kind is None and url and _address(url, own.api) != _address(_home_url(own), own.api):
                return COMPATIBLE
        elif own and own.api in _OPENAI_APIS and kind in ("openai", COMPATIBLE.id):
            return own
        if named is COMPATIBLE and "base_url" not in self._values:
            raise self._bad("base_url", "is missing: only the built-in providers have a URL of their own")
        return named

    def _check_fit(self) -> None:
        api = self.service.api
        for name, fits, whose in (
            ("api", api in _OPENAI_APIS, "services that speak OpenAI's APIs"),
            ("region", bool(self.service.region_variables), "`bedrock` and `vertex`"),
            ("project", api == "vertex", "`vertex`"),
        ):
            if name in self._values and not fits:
                raise self._bad(name, f"would have no effect: it is for {whose}, so check the `kind`")

    def _bad(self, name: str, problem: str) -> BadSetting:
        origin = " (given to `load`)" if name in self._overridden else ""
        error = BadSetting(f"`{name}` of provider `{self.id}`{origin} {problem}")
        if name in self._values and name not in self._overridden:
            error.setting = name
        return error


def refuse_misspelt_override(
    setup: NodeSetup, id: str, given: Collection[object], known: Collection[str], *keys: str | int
) -> None:
    """Adds a fault if `load` was given a misspelling of `id`, whose calls would go to the real service.

    Other unused ids are no fault, since one mapping often serves many workflows. `known` need no override.
    """
    if id in known and id not in given:
        strays = [name for name in given if isinstance(name, str) and name not in known]
        if stray := misspelling_of(id, strays):
            message = f"settings were given for {quote(stray)}, but this node uses {quote(id)}"
            setup.fault(message, *keys, suggestion=f"give them for {quote(id)}")

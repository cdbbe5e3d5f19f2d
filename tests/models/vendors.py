"""Workflows that call each vendor's own API, on the loopback server."""

from .flows import asking

KEY = "sk-test/7f3a9c1e5b2d4068"
PDF = b"%PDF-1.7 a document"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
ONCE = {"retry": 0}
TWICE = {"retry": 1, "retry_delay_ms": 0}
ADD = {"tools": [{"name": "add", "ref": "add"}], "executors": {"add": lambda a: a + 1}}
# Settings, a model that the library knows, and the path of a request.
VENDORS = {
    "openai": ({"api": "responses"}, "gpt-5.2", "/v1/responses"),
    "azure": ({}, "my-deployment", "/openai/v1/responses"),
    "anthropic": ({}, "claude-opus-5-5", "/v1/messages"),
    "openrouter": ({}, "openai/gpt-5.2", "/v1/chat/completions"),
    "mistral": ({}, "mistral-large-latest", "/v1/chat/completions"),
    "bedrock": (
        {"region": "eu-west-1"},
        "anthropic.claude-sonnet-4-5-20250929-v1:0",
        "/model/anthropic.claude",
    ),
    "vertex": ({}, "gemini-3-pro-preview", "/v1beta1/publishers/google/models/gemini-3-pro-preview:"),
}


def url_of(server, vendor):
    return server.url.removesuffix("/v1") if vendor in ("azure", "bedrock", "vertex") else server.url


def calling(server, vendor, config=None, **options):
    settings, model, _ = VENDORS[vendor]
    entry = {"kind": vendor, "base_url": url_of(server, vendor), "api_key": KEY, **settings}
    options.setdefault("template", {"config": config or {}})
    return asking(entry, **{"model": model, **options})

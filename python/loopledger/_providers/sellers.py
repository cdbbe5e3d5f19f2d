"""Whose prices hold for a provider: an id of genai-prices, or the origin of a URL for it to look up."""

from __future__ import annotations

from urllib.parse import urlsplit

from .settings import Settings

# By our ids, those of genai-prices. It has no prices of the other services.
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
    """Only the origin, since the rest of a URL may be secret. All that have prices speak HTTPS."""
    parts = urlsplit(url or "")
    return f"https://{parts.hostname}" if parts.scheme == "https" else None


def seller_behind(settings: Settings) -> str | None:
    address, at_home, _ = settings.place()
    return SELLERS.get(settings.service.id) if at_home else seller_at(address.base)

"""A service's failures as `ModelError`s, which say whether to try again and hold no key."""

from __future__ import annotations

import email.utils
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .protocol import BrokenOff, ModelError, OnToken, Refused

MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)

MASK = "[redacted]"

_WITHOUT_TEXT = (int, float, type(None))
_LONGEST_DETAIL = 1000
# The errors of httpx and botocore for a request that never reached its server.
_NOT_CONNECTED = (
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"),
    *("EndpointConnectionError", "ConnectTimeoutError", "ProxyConnectionError", "SSLError"),
)
_RETRY_DELAY = re.compile(r"""['"]retryDelay['"]: ['"](\d+(?:\.\d+)?)s""")  # Google's `RetryInfo`
# The services share no code for a request that is too long, so it is told by their words.
_TOO_LONG = re.compile(
    r"context[_ ](length|window|size|limit)"  # OpenAI, and most others, such as llama.cpp and vLLM
    r"|(prompt|input) (is )?too long"  # Anthropic, Bedrock, Ollama
    r"|maximum (prompt|model) length"  # xAI, vLLM
    r"|input token count|input tokens exceed|number of tokens allowed"  # Gemini, Bedrock
    r"|exceeded model token limit"  # Moonshot
    r"|range of input length"  # Qwen
    r"|exceeds? max (length|message tokens)"  # Zhipu, Huoshan
    r"|reduce the length of the messages"  # Groq
    r"|request too large",  # OpenAI, if one request is more than a minute's tokens
    re.I,
)


def bad_messages(error: Exception) -> ModelError:
    return ModelError(f"an item of `messages` lacks the shape of OpenAI's chat API ({error!r})")


class Failures(NamedTuple):
    """Words the failures of one provider."""

    name: str  # of the provider, as errors give it
    key: str | None = None  # None if whoever made the client has it

    def of_status(self, status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
        message = f"{self.name} answered {status}: {self.detail(body)}{self._advice(status)}"
        too_long = status == 413 or _is_too_long(body)
        may_pass = _may_pass(status, body) and not (too_long and status < 500)
        return ModelError(message, may_pass, _retry_after(headers, body), status, too_long)

    def within_reply(self, body: Any) -> ModelError:
        """Describes an error that came after the status 200."""
        error = body.get("error", body) if isinstance(body, dict) else None
        code = str(error.get("code")) if isinstance(error, dict) else ""
        if re.fullmatch(r"[45]\d\d", code):
            return self.of_status(int(code), body, {})
        too_long = _is_too_long(body)
        may_pass = not too_long and "invalid_request_error" not in str(body) and _may_pass(500, body)
        message = f"{self.name} failed in mid-reply: {self.detail(body)}"
        kind = BrokenOff if may_pass else ModelError
        return kind(message, may_pass, _retry_after({}, body), None, too_long)

    def cut_short(self) -> ModelError:
        return BrokenOff(f"{self.name} ended its stream before the reply was complete", True)

    def not_a_reply(self, body: Any) -> ModelError:
        return ModelError(
            f"{self.name} sent something other than a chat reply; check its `base_url` and `kind`: "
            f"{self.detail(body)}"
        )

    def of_exception(self, error: BaseException) -> ModelError:
        detail = self.detail(f"{type(error).__name__}: {error}".removesuffix(": "))
        if isinstance(error, UnicodeEncodeError):
            return Refused(f"the request to {self.name} holds text that is not valid Unicode ({detail})")
        if isinstance(error, MALFORMED):
            return BrokenOff(f"{self.name} sent a reply that can't be read ({detail})", True)
        kind = ModelError if type(error).__name__ in _NOT_CONNECTED else BrokenOff
        return kind(f"the connection to {self.name} failed ({detail}); check its `base_url`", True)

    def detail(self, body: Any) -> str:
        """A server's own words, short and without the key."""
        if self.key and len(self.key) > 3:
            body = redact(body, self.key)
        if isinstance(body, list) and len(body) == 1:  # Gemini
            body = body[0]
        for name in ("error", "Error", "message", "Message"):
            if isinstance(body, dict) and body.get(name):
                body = body[name]
        return str("" if body is None else body)[:_LONGEST_DETAIL].strip() or "(no text)"

    def _advice(self, status: int) -> str:
        if status in (401, 403) and self.key == "":
            return " (no key was sent, as a default key goes only to its own service: set `api_key`)"
        if status < 400:
            return " (redirects are not followed: set `base_url` to the final URL)"
        return " (check the model's name and the provider's `base_url`)" if status == 404 else ""


def _is_too_long(body: Any) -> bool:
    return _TOO_LONG.search(str(body)) is not None


def _may_pass(status: int, body: Any) -> bool:
    return (
        (status in (408, 409, 429) or status >= 500)
        and status != 501
        and "insufficient_quota" not in str(body)
    )


def _retry_after(headers: Mapping[str, str], body: Any) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    named = _RETRY_DELAY.search(str(body))
    return float(named[1]) if named else None


def is_placeholder(key: str) -> bool:
    """Whether a key is just a word, as local servers take (`none`). Masking it would spoil answers."""
    return len(key) < 8 or (key.isalpha() and len(key) < 16)


def redact(value: Any, key: str) -> Any:
    if isinstance(value, str):
        return value.replace(key, MASK)
    if isinstance(value, dict):
        return {redact(name, key): redact(item, key) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _WITHOUT_TEXT else redact(item, key) for item in value]
    return value


class RedactedTokens:
    """Passes streamed text on, but holds back an end that may be the start of the key."""

    def __init__(self, on_token: OnToken, key: str) -> None:
        self._on_token = on_token
        self._key = key
        self._held = ""

    def __call__(self, token: str) -> None:
        text = (self._held + token).replace(self._key, MASK)
        starts = range(max(0, len(text) - len(self._key)), len(text) + 1)
        cut = next(start for start in starts if self._key.startswith(text[start:]))
        self._held = text[cut:]
        if cut:
            self._on_token(text[:cut])

    def flush(self) -> None:
        if self._held:
            self._on_token(self._held)

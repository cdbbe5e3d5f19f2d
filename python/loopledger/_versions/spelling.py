"""Writes plain data as text that is the same in every process, and tells which data is a secret."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any

SECRET_KEYS = (
    *("api_key", "api-key", "apikey", "x-api-key", "password", "passwd", "token", "secret", "authorization"),
    *("access_token", "api_token", "auth_token", "bearer_token", "refresh_token"),
    *("client_secret", "private_key", "secret_key"),
)
_SECRET_KEYS = frozenset(SECRET_KEYS)
_SECRET_ENDINGS = (*(f"_{key}" for key in SECRET_KEYS), "_access_key", "_access_key_id", "password")
_SHORTEST_SECRET = 4
_SHORTEST_TOKEN = 16


def digest(text: str) -> str:
    from hashlib import sha256  # a run that is not saved needs no version, nor the time to import this

    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def is_secret_entry(key: object, value: object) -> bool:
    """Returns whether a dict's value or an attribute is a secret. The number of a word in a table is none."""
    name = key.lstrip("_").lower() if type(key) is str else None
    return name in _SECRET_KEYS and (
        isinstance(value, str | bytes | dict | list | None) or (name == "password" and type(value) is int)
    )


def is_secret_name(name: str) -> bool:
    """Returns whether the name of an environment variable or of a file says that it holds a secret."""
    return f"_{name}".lower().endswith(_SECRET_ENDINGS)


def is_secret_variable(name: object, value: object) -> bool:
    """Returns whether a variable of the code is a secret, as `OPENAI_API_KEY` is and `EOS_TOKEN` is not."""
    if type(name) is not str or type(value) is not str or not is_secret_name(name) or " " in value:
        return False
    return not name.lower().endswith("_token") or len(value) >= _SHORTEST_TOKEN or name.lower() in SECRET_KEYS


def secrets_in_environment() -> list[str]:
    values = (os.environ.get(name, "") for name in list(os.environ) if is_secret_name(name))
    return [value for value in values if len(value) >= _SHORTEST_SECRET]


def without_credentials(text: str) -> str:
    """Returns the text without the users, passwords and secret parameters of the URLs in it."""
    return _credentials_in_urls().sub("", text) if "://" in text else text


@cache
def _credentials_in_urls() -> re.Pattern[str]:
    return re.compile(
        r"(?i)(?<=://)[^/\s@]*@|[?&][\w-]*(?:key|token|secret|password|auth|sig|signature)=[^&\s]*"
    )


def spell(value: Any) -> str:
    """Returns a definition's data or a constant as text, without its secrets."""
    if isinstance(value, str):
        return ascii(without_credentials(value))
    if isinstance(value, dict):
        items = (f"{spell(k)}:{spell(v)}" for k, v in value.items() if not _is_secret_text(k, v))
        return f"{{{','.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"{'l' if isinstance(value, list) else 't'}[{','.join(map(spell, value))}]"
    if isinstance(value, set | frozenset):
        return f"s[{','.join(sorted(map(spell, value)))}]"
    return hex(value) if type(value) is int else repr(value)  # `repr` refuses very long numbers


def _is_secret_text(key: object, value: object) -> bool:
    """A schema may describe a field that is called `password`."""
    return not isinstance(value, dict | list) and is_secret_entry(key, value)

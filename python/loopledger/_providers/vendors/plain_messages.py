"""Makes the commonest of pydantic-ai's messages, of which a long chat has thousands in each request.

Their constructors take a tenth of such a request's time, to set fields to what their classes have as
defaults. They are left out as long as that gives equal objects.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.usage import RequestUsage

T = TypeVar("T")

_NO_TIME, _NO_USAGE = datetime.fromtimestamp(0, UTC), RequestUsage()  # neither is sent
_new = object.__new__


def _question(text: str) -> UserPromptPart:
    made = _new(UserPromptPart)
    made.content, made.timestamp = text, _NO_TIME
    return made


def _request(parts: list[Any]) -> ModelRequest:
    made = _new(ModelRequest)
    made.parts = parts
    return made


def _answer(text: str) -> ModelResponse:
    part, made = _new(TextPart), _new(ModelResponse)
    part.content = text
    made.parts, made.timestamp, made.usage = [part], _NO_TIME, _NO_USAGE
    return made


def _if_equal(quick: Callable[[Any], T], regular: Callable[[Any], T], sample: Any) -> Callable[[Any], T]:
    with suppress(AttributeError):
        ours, theirs = quick(sample), regular(sample)
        if ours == theirs and all(hasattr(ours, name) for name in theirs.__dict__):
            return quick
    return regular


question = _if_equal(_question, partial(UserPromptPart, timestamp=_NO_TIME), "text")
request = _if_equal(_request, ModelRequest, [question("text")])
answer = _if_equal(
    _answer, lambda text: ModelResponse([TextPart(text)], timestamp=_NO_TIME, usage=_NO_USAGE), "text"
)

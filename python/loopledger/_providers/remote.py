"""A provider that settings describe: its endpoint, how firmly it is asked for JSON, and its key's secrecy."""

from __future__ import annotations

import json
import logging
import re
from types import ModuleType

from . import openai_chat, vendors
from .failures import Failures, RedactedTokens, is_placeholder, redact
from .protocol import (
    AskAgain,
    Message,
    ModelError,
    ModelReply,
    ModelRequest,
    OnToken,
    is_closed,
    text_of,
    to_json,
)
from .services import JSON_MODES
from .settings import Endpoint, Settings

_log = logging.getLogger("loopledger")

_ABOUT_JSON_MODE = re.compile(
    r"response_format|json_schema|json_object|output_?config|output format"
    r"|text\.format|response_?(json_?)?schema",
    re.I,
)
_ABOUT_FILES = re.compile(r"image|\bfile\b|\bpdf\b|multimodal|content\[\]\.type", re.I)


class Remote:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._json_modes: dict[str | None, str] = {}  # of the models that refused a firmer one
        self._warned_of_usage = False

    def check(self) -> None:
        """Raises now what would make every call fail."""
        endpoint = self.settings.endpoint()
        _wire(endpoint).check(endpoint)
        self.settings.default_model()

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        endpoint = self.settings.endpoint()
        mode = self._json_mode(request, endpoint)
        ignored_schema = request.is_correction and mode == "json_schema" and not endpoint.at_home
        if ignored_schema and endpoint.api == "anthropic" and (opening := _opening_of_answer(request)):
            messages = [*request.messages, {"role": "assistant", "content": opening}]
            reply = await self._complete_in_secret(
                request._replace(messages=messages), endpoint, mode, on_token
            )
            return reply._replace(text=_with_opening(opening, reply.text))
        try:
            return await self._complete_in_secret(request, endpoint, mode, on_token)
        except ModelError as error:
            if (
                error.status in (400, 404, 422, 500)
                and _ABOUT_FILES.search(str(error))
                and not error.too_long
            ):
                # Or a chat would fail for ever, once a tool had shown an image to a model that reads none.
                messages = [*map(_without_tool_files, request.messages)]
                if messages != request.messages:
                    _log.warning("a tool's images and files are left out, since %s", error)
                    again = AskAgain(*error.args)
                    again.messages = messages
                    raise again from None
            if mode == "prompt" or error.status not in (400, 422) or not _ABOUT_JSON_MODE.search(str(error)):
                raise
            weaker = JSON_MODES[JSON_MODES.index(mode) + 1] if endpoint.api == "chat" else "prompt"
            self._json_modes[request.model] = weaker
            raise AskAgain(*error.args) from None

    def _json_mode(self, request: ModelRequest, endpoint: Endpoint) -> str:
        service = self.settings.service
        if not request.schema or (request.tools and not (service.json_with_tools and endpoint.at_home)):
            return "prompt"
        return self._json_modes.get(request.model, service.json_mode if endpoint.at_home else JSON_MODES[0])

    async def _complete_in_secret(
        self, request: ModelRequest, endpoint: Endpoint, json_mode: str, on_token: OnToken | None
    ) -> ModelReply:
        """Sends the request, and takes the key out of whatever the server sends back."""
        secret = not is_placeholder(endpoint.key)
        tokens = RedactedTokens(on_token, endpoint.key) if on_token and secret else None
        uses_cloud_login = endpoint.at_home and endpoint.region and not endpoint.key
        failures = Failures(
            f"provider `{self.settings.id}` at {endpoint.address.host}",
            None if uses_cloud_login else endpoint.key,
        )
        try:
            reply: ModelReply = await _wire(endpoint).send(
                self.settings, endpoint, failures, request, json_mode, tokens or on_token
            )
        except ModelError as error:
            failure = type(error)(*error.args)
        else:
            if tokens:
                tokens.flush()
            if not (reply.input_tokens or reply.output_tokens or self._warned_of_usage):
                self._warned_of_usage = True
                _log.warning("%s reports no token usage: `token_budget` can't count it", failures.name)
            return ModelReply(*redact(reply, endpoint.key)) if secret else reply
        raise failure  # outside the handler: the SDK's exception holds the request and its headers


def _wire(endpoint: Endpoint) -> ModuleType:
    return openai_chat if endpoint.api == "chat" else vendors


def _without_tool_files(message: Message) -> Message:
    parts = message.get("content")
    if message["role"] != "tool" or not isinstance(parts, list) or all("text" in part for part in parts):
        return message
    return {**message, "content": f"{text_of(parts)} [its images and files can't be shown to you]".lstrip()}


def _opening_of_answer(request: ModelRequest) -> str | None:
    """How to begin the answer for a model whose server ignores `output_config`, as llama.cpp does."""
    schema = request.schema
    if schema and schema.get("required") and is_closed(schema) and not request.config.get("thinking_budget"):
        return f"{{{to_json(schema['required'][0])}:"
    return None


def _with_opening(opening: str, text: str) -> str:
    """Puts the opening before the reply, unless the server has repeated it."""
    try:
        json.JSONDecoder(strict=False).raw_decode(opening + text)
    except (ValueError, RecursionError):
        return text
    return opening + text

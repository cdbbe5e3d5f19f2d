"""One request to a pydantic-ai `Model`, and what its failures mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ..._core import thaw
from ..failures import MALFORMED, Failures, bad_messages
from ..protocol import (
    BrokenOff,
    ModelError,
    ModelReply,
    ModelRequest,
    NativeKey,
    OnToken,
    Refused,
    is_closed,
    is_strict,
)
from .messages import Translator, reply_of
from .spelling import api_of, profile_of, refuse_dropped, spell

_NO_LOGIN = ("NoCredentialsError", "DefaultCredentialsError")  # of botocore and google-auth


class Adapter:
    """A pydantic-ai `Model` as a provider. `server` tells who answers, as `Endpoint.server_of` does."""

    def __init__(
        self,
        model: Model,
        failures: Failures,
        server: tuple[str | None, ...],
        headers: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self._api = api_of(model)
        self._failures = failures
        self._headers = headers
        self._key = NativeKey.of(f"pydantic_ai:{model.system}", *server)
        self._translator = Translator(self._key, downloads_images=self._api in ("bedrock", "google"))
        self._accepted: set[str] = set()  # the configs of which nothing is dropped

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        return await self.send(
            request, not request.tools or self._api in ("responses", "anthropic"), on_token
        )

    async def send(self, request: ModelRequest, demands_json: bool, on_token: OnToken | None) -> ModelReply:
        try:
            messages = self._translator.translate(request.messages)
        except MALFORMED as error:
            raise bad_messages(error) from None
        parameters = self._parameters(request, demands_json)
        try:
            settings = self._settings(request.config, parameters)
            if request.cache and "cache" not in (self.model.settings or {}):
                settings["cache"] = True
            # This fits the ids of other models' calls, and replaces a tool's files that the model can't read.
            # It doubles the time of a long chat's request, so one without tools is spared it.
            if request.tools or any("tool_call_id" in message for message in request.messages):
                messages = self.model.prepare_messages(messages, parameters)
            # Its spans would hold the content. We make our own.
            options: dict[str, Any] = {
                "model_settings": settings,
                "model_request_parameters": parameters,
                "instrument": False,
            }
            if on_token is None:
                response = await model_request(self.model, messages, **options)
            else:
                response = await self._stream(messages, options, on_token)
        except ModelError:
            raise
        except Exception as error:
            raise self._explain(error) from None
        # Models that are no service, such as `TestModel`, give no reason for stopping.
        reply = reply_of(response, self._key, needs_reason=bool(on_token and self._api))
        if reply is None:
            raise self._failures.cut_short()
        return reply

    async def _stream(
        self, messages: list[Any], options: Mapping[str, Any], on_token: OnToken
    ) -> ModelResponse:
        async with model_request_stream(self.model, messages, **options) as stream:
            async for event in stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        on_token(text)
            return stream.get()

    def _settings(self, config: Mapping[str, Any], parameters: ModelRequestParameters) -> ModelSettings:
        settings = spell(self.model, self._api, config)
        if config and (key := repr(config)) not in self._accepted:
            refuse_dropped(self.model, settings, parameters)
            self._accepted.add(key)
        if self._headers:
            settings["extra_headers"] = {**self._headers, **settings.get("extra_headers", {})}
        return cast(ModelSettings, settings)

    def _parameters(self, request: ModelRequest, demands_json: bool) -> ModelRequestParameters:
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool["name"],
                    description=tool["description"],
                    parameters_json_schema=thaw(tool["parameters"]),
                    strict=False,
                )
                for tool in request.tools
            ],
            native_tools=[WebSearchTool()] if request.config.get("enable_search") else [],
        )
        schema = request.schema
        if schema and demands_json and profile_of(self.model).get("supports_json_schema_output"):
            has_only_strict_mode = self._api in ("anthropic", "bedrock")
            if is_closed(schema) or not has_only_strict_mode:
                parameters.output_mode = "native"
                parameters.prompted_output_template = False  # the system prompt has the schema
                parameters.output_object = OutputObjectDefinition(
                    thaw(schema), name="answer", strict=has_only_strict_mode or is_strict(schema)
                )
        return parameters

    def _explain(self, error: Exception) -> ModelError:
        failures = self._failures
        match error:
            case exceptions.UserError():
                return ModelError(f"{failures.name} can't take this request: {failures.detail(str(error))}")
            case exceptions.ContentFilterError():
                return Refused(f"the model refused to answer: {failures.detail(error.message)}")
            case exceptions.ModelHTTPError() if error.status_code >= 300:
                failure = failures.of_status(error.status_code, error.body, error.headers or {})
            case exceptions.ModelConnectionError():
                return failures.of_exception(
                    error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error
                )
            case (
                exceptions.ModelEmptyResponseError()
                | exceptions.ModelInvalidResponseError()
                | exceptions.UnexpectedModelBehavior()
            ):
                return BrokenOff(
                    f"{failures.name} sent a reply that can't be read: {failures.detail(str(error))}", True
                )
            case exceptions.ModelAPIError() if (
                300 <= (status := getattr(error.__cause__, "status_code", 0)) < 400
            ):
                return failures.of_status(status, error.body, {})
            case exceptions.ModelAPIError() if error.message.startswith("Expected a JSON response"):
                return failures.not_a_reply(error.message)
            case exceptions.ModelAPIError():
                failure = failures.within_reply(error.body or error.message)
            case _ if type(error).__name__ in _NO_LOGIN:
                return ModelError(f"{failures.name} has no credentials: {failures.detail(str(error))}")
            case _:
                return failures.of_exception(error)
        is_lasting = isinstance(
            error, exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError
        )
        wait = error.retry_after if failure.retry_after is None else failure.retry_after
        too_long = failure.too_long or isinstance(error, exceptions.ModelContextWindowExceededError)
        kind = BrokenOff if error.in_stream and not is_lasting else type(failure)
        return kind(str(failure), failure.retryable and not is_lasting, wait, failure.status, too_long)

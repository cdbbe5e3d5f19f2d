"""A template's settings as pydantic-ai's. It drops or rounds many, and ours are sent or fail the node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from ..._core import thaw
from ..protocol import TOOL_MODES, ModelError, merged

Settings = dict[str, Any]

_APIS = {
    "OpenAIResponsesModel": "responses",
    "OpenRouterModel": "openrouter",
    "OpenAIChatModel": "chat",
    "AnthropicModel": "anthropic",
    "GoogleModel": "google",
    "BedrockConverseModel": "bedrock",
    "MistralModel": "mistral",
}
_SAMPLING = ("temperature", "top_p", "top_k", "seed")
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_CLAUDE_MAX_TOKENS = 8192  # the API demands a limit, and the library's would be the model's largest


def api_of(model: Model) -> str | None:
    # By name, since importing a class would need its SDK.
    return next(
        (_APIS[each.__name__] for each in type(_innermost(model)).__mro__ if each.__name__ in _APIS), None
    )


def _innermost(model: Model) -> Model:
    return _innermost(model.wrapped) if isinstance(model, WrapperModel) else model


def profile_of(model: Model) -> Mapping[str, Any]:
    try:
        return model.profile
    except NotImplementedError:  # a `FallbackModel` has none
        return {}


def spell(model: Model, api: str | None, config: Mapping[str, Any]) -> Settings:
    settings: Settings = thaw(dict(config))
    settings.pop("enable_search", None)  # that is a tool
    if "stop" in settings:
        settings["stop_sequences"] = settings.pop("stop")
    if settings.get("tool_choice", "auto") not in TOOL_MODES:
        settings["tool_choice"] = [settings["tool_choice"]]
    budget, effort = settings.pop("thinking_budget", None), settings.pop("reasoning_effort", None)
    if budget == 0 and effort not in (None, "none") and api not in ("anthropic", "bedrock"):
        raise ModelError(
            "`thinking_budget: 0` turns thinking off, so `reasoning_effort` would have no effect"
        )
    _SPELLERS.get(api, _common)(model, settings, budget, effort)
    return settings


def refuse_dropped(model: Model, settings: Settings, parameters: ModelRequestParameters) -> None:
    unsupported = {
        *_innermost(model).unsupported_settings,
        *profile_of(model).get("openai_unsupported_model_settings", ()),
    }
    if not profile_of(model).get("bedrock_supports_stop_sequences", True):
        unsupported.add("stop_sequences")
    dropped = settings.keys() & unsupported
    if not dropped and profile_of(model):
        kept = model.prepare_request(cast(ModelSettings, dict(settings)), parameters)[0] or {}
        dropped = {name for name in _SAMPLING if name in settings and name not in kept}
    if dropped:
        raise _not_taken(model, min(dropped).removesuffix("_sequences"))


def _not_taken(model: Model, name: str, advice: str = "remove it from the template's `config`") -> ModelError:
    return ModelError(f"the model `{model.model_name}` does not take `{name}`: {advice}")


def _add_to_body(settings: Settings, model: Model, fields: Settings, key: str = "extra_body") -> None:
    """Adds fields to the request. The template's `extra_body` wins, and that of the user's model loses."""
    own: Mapping[str, Any] = model.settings or {}
    if body := merged(merged(own.get(key, {}), fields), settings.pop("extra_body", {})):
        settings[key] = body


def _taken_out(settings: Settings) -> Settings:
    return {name: settings.pop(name) for name in _SAMPLING if name in settings}


def _openai(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    if budget:
        raise _not_taken(model, "thinking_budget", "give `reasoning_effort`, or 0 to turn thinking off")
    if effort or budget == 0:
        settings["openai_reasoning_effort"] = effort or "none"
    _add_to_body(settings, model, _taken_out(settings))


def _responses(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    _openai(model, settings, budget, effort)
    if "openai_store" not in (model.settings or {}):
        settings["openai_store"] = False


def _openrouter(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    fields = _taken_out(settings)
    reasoning = {"max_tokens": budget, "effort": "none" if budget == 0 else effort}
    if any(reasoning.values()):
        fields["reasoning"] = {name: value for name, value in reasoning.items() if value}
    _add_to_body(settings, model, fields)


def _claude_thinking(model: Model, budget: int | None, effort: str | None) -> Settings | None:
    profile = profile_of(model)
    if budget == 0 or effort == "none":
        _refuse_if_always_thinking(model)
        return {
            "type": "between_tools"
            if profile.get("anthropic_disables_thinking_with_between_tools")
            else "disabled"
        }
    if budget and profile.get("anthropic_disallows_budget_thinking"):
        raise _not_taken(model, "thinking_budget", "it decides for itself, so give `reasoning_effort`")
    if budget:
        return {"type": "enabled", "budget_tokens": budget}
    is_adaptive = profile.get("anthropic_supports_adaptive_thinking") or profile.get(
        "bedrock_supports_adaptive_thinking"
    )
    return {"type": "adaptive"} if effort and is_adaptive else None


def _refuse_if_always_thinking(model: Model) -> None:
    if profile_of(model).get("thinking_always_enabled"):
        raise ModelError(f"the model `{model.model_name}` can't stop thinking: give a low `reasoning_effort`")


def _anthropic(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    if thinking := _claude_thinking(model, budget, effort):
        settings["anthropic_thinking"] = thinking
    if effort not in (None, "none"):
        settings["anthropic_effort"] = effort
    if "max_tokens" not in (model.settings or {}):
        settings.setdefault("max_tokens", _CLAUDE_MAX_TOKENS + (budget or 0))
    if settings.keys() & {"temperature", "top_p", "top_k"}:  # later versions of the API refuse them all
        own: Mapping[str, Any] = model.settings or {}
        settings["extra_headers"] = {"anthropic-version": "2023-06-01", **own.get("extra_headers", {})}
    _add_to_body(settings, model, {})


def _bedrock(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    profile, fields = profile_of(model), dict[str, Any]()
    if "top_k" in settings and not profile.get("bedrock_top_k_variant"):
        fields["top_k"] = settings.pop("top_k")
    if profile.get("bedrock_thinking_variant") == "anthropic":
        if thinking := _claude_thinking(model, budget, effort):
            fields["thinking"] = thinking
        if effort not in (None, "none"):
            fields["output_config"] = {"effort": effort}
    else:
        _common(model, settings, budget, effort)
    _add_to_body(settings, model, fields, "bedrock_additional_model_requests_fields")


def _google(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    if effort == "none":
        budget, effort = 0, None
    thinking = {"thinking_budget": budget, "thinking_level": effort and effort.upper()}
    if budget is not None or effort:
        settings["google_thinking_config"] = {
            name: value for name, value in thinking.items() if value is not None
        }


def _common(model: Model, settings: Settings, budget: int | None, effort: str | None) -> None:
    profile = profile_of(model)
    if budget:
        raise _not_taken(model, "thinking_budget", "give `reasoning_effort`, or 0 to turn thinking off")
    if budget == 0 or effort == "none":
        _refuse_if_always_thinking(model)
        settings["thinking"] = False
    elif effort:
        if effort not in _EFFORTS or not profile.get("supports_thinking", not profile):
            raise _not_taken(model, f"reasoning_effort: {effort}")
        settings["thinking"] = effort


_SPELLERS: dict[str | None, Callable[[Model, Settings, int | None, str | None], None]] = {
    "responses": _responses,
    "chat": _openai,
    "openrouter": _openrouter,
    "anthropic": _anthropic,
    "bedrock": _bedrock,
    "google": _google,
}

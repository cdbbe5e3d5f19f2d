"""Language model providers: their settings, their wire formats, and the calls to them."""

from .failures import is_placeholder, redact
from .limits import GATES, Limits, gate_of
from .protocol import (
    TOOL_MODES,
    AskAgain,
    BrokenOff,
    Message,
    ModelError,
    ModelReply,
    ModelRequest,
    OnToken,
    Provider,
    Refused,
    assistant_message,
    is_refusal,
    to_json,
)
from .remote import Remote
from .services import SELLERS, SERVICES, Prices, cost_at, seller_at
from .settings import BadSetting, Settings, expand, provider_secrets_in, refuse_misspelt_override
from .vendors import adapter_of, is_model

__all__ = [
    "GATES",
    "SELLERS",
    "SERVICES",
    "TOOL_MODES",
    "AskAgain",
    "BadSetting",
    "BrokenOff",
    "Limits",
    "Message",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "OnToken",
    "Prices",
    "Provider",
    "Refused",
    "Remote",
    "Settings",
    "adapter_of",
    "assistant_message",
    "cost_at",
    "expand",
    "gate_of",
    "is_model",
    "is_placeholder",
    "is_refusal",
    "provider_secrets_in",
    "redact",
    "refuse_misspelt_override",
    "seller_at",
    "to_json",
]

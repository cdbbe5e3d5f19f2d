"""Notes each request to a model in the run's journal: what was sent, and what decides its price."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._providers.protocol import ModelError, ModelReply

if TYPE_CHECKING:
    from ..._core import Context
    from ..._results import Bill
    from .candidates import Candidate

_ERROR_CHARACTERS = 500


def note_reply(ctx: Context, candidate: Candidate, sent: Mapping[str, Any], reply: ModelReply) -> None:
    model = candidate.model() or reply.model
    bill: dict[str, Any] = {
        "provider": candidate.id,
        "model": model,
        "answered_by": reply.model != model and reply.model,
        "seller": candidate.seller(),
        "at": int(time.time()),
        "cached_tokens": reply.cached_tokens,
        "cache_write_tokens": reply.cache_write_tokens,
    }
    bill = {name: value for name, value in bill.items() if value}
    if reply.cost is not None and 0 <= reply.cost < math.inf:
        bill["cost"] = float(reply.cost)
    ctx._add_call(reply.input_tokens, reply.output_tokens, bill, sent)


def note_failure(ctx: Context, candidate: Candidate, sent: Mapping[str, Any], error: BaseException) -> None:
    # Only our own errors are known to hold no key.
    text = str(error)[:_ERROR_CHARACTERS] if isinstance(error, ModelError) else type(error).__name__
    bill: Bill = {"provider": candidate.id, "error": text}
    if model := candidate.model():
        bill["model"] = model
    ctx._add_call(0, 0, bill, sent)

"""What a run has spent, and on which model calls. Prices are looked up only when somebody asks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from .._core import dump_plain_json
from .prices import Charge, cost_of

_RECURRING = ("settings", "system", "tools", "schema")
CUT_OFF = "the request was cut off before its reply"

Spending = dict[str, Any]  # as `Report.spendings` gives it


class Bill(TypedDict, total=False):
    """What the journal has of a spending, besides its tokens.

    A request to a model has two: an open one from before it was sent, and then one for its outcome.
    """

    provider: str
    model: str | None  # as the node names it
    answered_by: str  # as the service does
    seller: str  # whose prices hold: an id of genai-prices, or the origin of a URL
    at: int  # in seconds, since prices change with the date and the hour
    cached_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int
    cost: float
    error: str
    is_open: bool
    was_cut_off: bool  # the model may have spent tokens that nobody counted


class ModelCall(NamedTuple):
    """One request to a model.

    Attributes:
        key: The execution that made it, such as `reply[0]`.
        provider: The provider's id.
        model: The model's name.
        input_tokens: The tokens of the request.
        output_tokens: The tokens of the reply.
        cached_tokens: How many of the input tokens came from the service's cache.
        cost: In US dollars, or None if it is unknown.
        error: Why the request got no reply, or None.
        settings: The model settings that were sent.
        system: The system prompt.
        tools: The tools that were offered.
        schema: The JSON Schema that the answer had to fit, or None.
        earlier: How many messages stood between the system prompt and `messages`.
        messages: The messages that were new in this request.
    """

    key: str
    provider: str
    model: str | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    error: str | None
    settings: Mapping[str, Any]
    system: str
    tools: Sequence[Mapping[str, Any]]
    schema: Mapping[str, Any] | None
    earlier: int
    messages: Sequence[Mapping[str, Any]]


def _settled(spendings: Iterable[Spending]) -> list[Spending]:
    """One spending for each request. A request whose outcome the journal lacks was cut off."""
    settled: list[Spending] = []
    waiting: dict[str, Spending] = {}  # by execution, which makes one request at a time
    for spent in spendings:
        bill, execution = spent["bill"], spent["execution"]
        if "is_open" in bill:
            waiting[execution] = {**spent, "bill": {**bill, "error": CUT_OFF, "was_cut_off": True}}
            settled.append(waiting[execution])
        elif "provider" in bill and (request := waiting.pop(execution, None)):
            request.update(spent, sent=request.get("sent"))
        else:
            settled.append({**spent})
    return settled


def _paid(spendings: Iterable[Spending]) -> list[Spending]:
    """Leaves out the requests that were refused, which are free."""
    return [
        each for each in _settled(spendings) if "error" not in each["bill"] or each["bill"].get("was_cut_off")
    ]


def charges_of(spendings: Iterable[Spending]) -> list[tuple[str, Charge]]:
    """Returns what decides the cost of each request, after the key of the execution that made it."""
    return [(spent["execution"], _charge(spent)) for spent in _paid(spendings)]


def usage_of(spendings: Iterable[Spending]) -> dict[str, Any]:
    """Returns the tokens and the cost of `spendings`, in all and by model."""
    paid = _paid(spendings)
    by_model: dict[str, list[Spending]] = {}
    for spent in paid:
        spent["cost"] = cost_of(_charge(spent))
        if name := spent["bill"].get("model") or spent["bill"].get("provider"):
            by_model.setdefault(name, []).append(spent)
    return _sum(paid) | {"by_model": {name: _sum(own) for name, own in by_model.items()}}


def _sum(spendings: list[Spending]) -> dict[str, Any]:
    costs = [spent["cost"] for spent in spendings]
    return {
        "input_tokens": sum(spent["input_tokens"] for spent in spendings),
        "output_tokens": sum(spent["output_tokens"] for spent in spendings),
        "cached_tokens": sum(spent["bill"].get("cached_tokens", 0) for spent in spendings),
        "cost": None if None in costs else math.fsum(costs),
    }


def calls_of(spendings: Iterable[Spending]) -> list[ModelCall]:
    """The requests to models among `spendings`, which must have what was sent."""
    return [
        ModelCall(
            spent["execution"],
            spent["bill"]["provider"],
            spent["bill"].get("model"),
            spent["input_tokens"],
            spent["output_tokens"],
            spent["bill"].get("cached_tokens", 0),
            cost_of(_charge(spent)),
            spent["bill"].get("error"),
            **spent["sent"].read_only(),
        )
        for spent in _settled(spendings)
        if spent["sent"] is not None
    ]


def calls_as_data(calls: Sequence[ModelCall]) -> dict[str, Any]:
    """The calls as JSON data. Parts that they share stand once, in `model_call_parts`."""
    indexes: dict[str, int] = {}
    parts: list[Any] = []
    rows = [call._asdict() for call in calls]
    for row in rows:
        for name in _RECURRING:
            if (text := dump_plain_json(row[name])) not in indexes:
                indexes[text] = len(parts)
                parts.append(row[name])
            row[name] = indexes[text]
    return {"model_calls": rows, "model_call_parts": parts}


def _charge(spent: Spending) -> Charge:
    bill: Bill = spent["bill"]
    tokens = spent["input_tokens"], spent["output_tokens"], bill.get("cached_tokens", 0)
    if "cost" in bill or "seller" not in bill or not (tokens[0] or tokens[1]):
        return (*tokens, bill.get("cost"))
    written = bill.get("cache_write_tokens", 0), bill.get("cache_write_1h_tokens", 0)
    models = filter(None, (bill.get("answered_by"), bill.get("model")))
    return (*tokens, None, *written, bill["at"], bill["seller"], *models)

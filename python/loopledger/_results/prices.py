"""What a request to a model costs, by the price list of genai-prices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from math import fsum, inf
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, PriceCalculation

Charge = Sequence[Any]
"""A request's input, output and cached tokens, and its cost or None.

If the price list decides the cost, there follow the tokens written to a cache and those of them for an hour,
the time in seconds, the seller, and the model's names.
"""

# Listed prices are decimals, so in these parts of a dollar each is a whole number and sums are exact.
_PARTS = 10**24


def cost_of(charge: Charge) -> float | None:
    """Returns a request's cost in US dollars, or None if it is unknown."""
    listed = _look_up(charge) if len(charge) > 4 else None
    return float(listed.total_price) if listed else charge[3]


def _look_up(charge: Charge) -> PriceCalculation | None:
    try:
        import genai_prices
    except ImportError:  # it comes with each provider's extra
        return None
    input, output, cached, _, written, written_1h, at, seller, *models = charge
    by: Any = {"provider_api_url" if "://" in seller else "provider_id": seller}
    for model in models:
        with suppress(LookupError, ValueError):  # it has no such price, or the counts don't add up
            usage = genai_prices.Usage(
                input_tokens=input,
                output_tokens=output,
                cache_read_tokens=cached,
                cache_write_tokens=written,
                cache_write_1h_tokens=written_1h,
            )
            then = datetime.fromtimestamp(at, UTC)
            return genai_prices.calc_price(usage, model, genai_request_timestamp=then, **by)
    return None


class Prices:
    """Prices many requests, each as `cost_of` does.

    The library takes longer over one request than a store over several runs. So it is asked once what each
    kind of token costs, and again only for a request that is past a model's first tier, or otherwise rare.
    """

    def __init__(self) -> None:
        self._models: dict[tuple[str, ...], ModelInfo | None] = {}
        self._rates: dict[int, Sequence[Any]] = {}  # by the id of prices that one of those models holds

    def total(self, charges: Iterable[Charge]) -> tuple[int, int, int, float | None]:
        """Returns the input, output and cached tokens, and the cost, which is None if any is unknown."""
        input = output = cached = 0
        costs: list[Any] = []
        for charge in charges:
            input, output, cached = input + charge[0], output + charge[1], cached + charge[2]
            costs.append(self._listed_cost(*charge) if len(charge) > 4 else charge[3])
        return input, output, cached, None if None in costs else fsum(costs)

    def _listed_cost(self, *charge: Any) -> float | None:
        input, output, cached, _, written, written_1h, at = charge[:7]
        if (names := charge[7:]) not in self._models:
            listed = _look_up((1, 0, 0, None, 0, 0, at, *names))
            self._models[names] = listed.model if listed else None
        if (model := self._models[names]) is None:
            return None
        prices = model.get_prices(datetime.fromtimestamp(at, UTC))
        if id(prices) not in self._rates:
            self._rates[id(prices)] = _rates_of(prices)
        most, base, of_input, of_output, of_cached, of_written = self._rates[id(prices)]
        if written_1h or not cached + written <= input <= most:
            return cost_of(charge)
        parts: int = base + input * of_input + output * of_output + cached * of_cached + written * of_written
        return parts / _PARTS


def _rates_of(prices: ModelPrice) -> Sequence[Any]:
    """Returns the most input tokens of the first tier, a request's own price, and what each token adds."""
    from genai_prices import Usage

    def parts(input: int = 0, **more: int) -> int:
        return int(prices.calc_price(Usage(input_tokens=input, **more))["total_price"] * _PARTS)

    starts = [tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())]
    try:
        base, one = parts(), parts(1)
        more = [parts(1, **{f"{kind}_tokens": 1}) - one for kind in ("output", "cache_read", "cache_write")]
    except ValueError:
        return -1, 0, 0, 0, 0, 0
    return min(starts, default=inf), base, one - base, *more

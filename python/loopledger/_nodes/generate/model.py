"""One model call: within the limits and the budget, to each candidate in turn until a reply is whole."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, TypeGuard

from ..._core import Attempt
from ..._providers import (
    AskAgain,
    BrokenOff,
    ModelError,
    ModelReply,
    ModelRequest,
    Refused,
    cost_at,
    gate_of,
    is_refusal,
)
from .candidates import Candidate, candidates
from .original import UNKNOWN, Guess, unknown_reply

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._core import Context
    from .spans import Spans

_log = logging.getLogger("loopledger")

_ERROR_CHARACTERS = 500
_NOT_REPEATED = "The reply is not sent again, since the stream's `kinds` have `token` but not `retry`"

Accept = Callable[[ModelReply], ModelReply]
"""Records a reply, and raises `ModelError` unless it is whole."""


class Model:
    """Asks a node's model, and its fallbacks if that fails."""

    def __init__(self, setup: NodeSetup, spans: Spans | None) -> None:
        self.candidates = candidates(setup)
        self._spans = spans
        self._streams = setup.config.get("stream", False)
        self._caches: bool | None = setup.config.get("cache")
        # A node's own `retry` takes the place of those within an attempt, so that the two don't multiply.
        node = setup.node(setup.id)
        self._has_own_retry = bool(node and node.error_handling.has_retry)
        self._has_bindings = any(candidate.variable for candidate in self.candidates)
        self.chosen: dict[str, Any] = {}  # part of each request's digest, since the version lacks it

    def given(self, variables: Mapping[str, Any]) -> Model:
        """A copy with the models that one execution's bindings name."""
        if not self._has_bindings:
            return self
        own = copy(self)
        own.candidates = chosen = [candidate.given(variables) for candidate in self.candidates]
        own.chosen = {"models": [candidate.model() for candidate in chosen]}
        return own

    async def call(
        self,
        ctx: Context,
        request: ModelRequest,
        sent: Mapping[str, Any],
        accept: Accept,
        *,
        streams: bool = True,
        guess: Guess | None = None,
    ) -> ModelReply:
        """Gets one whole reply. `sent` is the request as the journal keeps it.

        No provider is waited for while another is yet to be asked. With `streams=False` no tokens are sent.
        A dry run asks no provider, and goes on with the reply that it can `guess`.
        """
        attempt = Attempt(ctx)
        if attempt.is_offline():
            return accept(self._guessed(attempt, request, sent, guess))
        if not attempt.may_repeat():
            raise ModelError(f"the model's last reply could not be used. {_NOT_REPEATED}")
        # Writing to a cache costs extra, and pays only if the conversation goes on.
        goes_on = any(message["role"] == "assistant" for message in request.messages)
        request = request._replace(cache=goes_on if self._caches is None else self._caches)
        errors: dict[int, Exception] = {}
        waiting = list(range(len(self.candidates)))
        rounds = 0
        while True:
            for number in waiting:
                candidate = self.candidates[number]
                outcome = await self._ask(ctx, candidate, request, sent, accept, streams and self._streams)
                if isinstance(outcome, ModelReply):
                    return outcome
                if not attempt.may_repeat():
                    raise _with_note(outcome, f". {_NOT_REPEATED}") if _may_pass(outcome) else outcome
                errors[number] = outcome
                if number != waiting[-1]:
                    _log.warning(
                        "node `%s` falls back from provider `%s`: %s", ctx.node, candidate.id, outcome
                    )
                    ctx.emit({"error": str(outcome)}, "retry")
            rounds += 1
            failure = self._joined(errors)
            if self._has_own_retry or not isinstance(failure, ModelError):
                raise failure
            if (delay := attempt.retry_delay(failure, rounds)) is None:
                raise _with_advice(failure) from failure.__cause__
            await asyncio.sleep(delay)
            waiting = [number for number in waiting if _is_due(errors[number], delay)]

    def _guessed(
        self, attempt: Attempt, request: ModelRequest, sent: Mapping[str, Any], guess: Guess | None
    ) -> ModelReply:
        """Bills a request as if it had been made. Ends the dry run if there is no reply to go on with."""
        candidate = self.candidates[0]
        request = request._replace(model=candidate.model())
        reply = (guess and guess(request, sent)) or unknown_reply(request)
        attempt.close_request(reply.input_tokens, reply.output_tokens, _bill(candidate, request, reply))
        if reply.stop == UNKNOWN:
            attempt.diverge({"@request": sent})
            raise ModelError("a dry run asks no model")
        return reply

    async def _ask(
        self,
        ctx: Context,
        candidate: Candidate,
        request: ModelRequest,
        sent: Mapping[str, Any],
        accept: Accept,
        streams: bool,
    ) -> ModelReply | Exception:
        """Asks one model, within its limits. Its failure is returned, and a spent budget is raised."""
        request = request._replace(model=candidate.model())
        while True:
            ctx.check_budget()
            gate = booking = tokens = None
            if candidate.limits:
                gate = gate_of(candidate.account())
                booking = await gate.enter(candidate.limits, request)
            try:
                if gate:
                    ctx.check_budget()
                outcome = await self._send(ctx, candidate, request, sent, streams)
                if isinstance(outcome, ModelReply):
                    tokens = outcome.input_tokens + outcome.output_tokens or None
                elif isinstance(outcome, ModelError) and outcome.status:
                    tokens = 0
            finally:
                if gate and booking:
                    gate.leave(booking, tokens)
            if not isinstance(outcome, AskAgain):
                break
            request = request._replace(messages=outcome.messages or request.messages)
        if isinstance(outcome, Exception):
            return outcome
        if outcome.stop == "too_long":
            return ModelError("the request fills the model's context window", too_long=True)
        if streams and _leads_to_a_round(outcome):
            Attempt(ctx).accept_tokens()
        try:
            return accept(outcome._replace(provider=candidate.id, model=outcome.model or request.model))
        except ModelError as error:
            return error

    async def _send(
        self,
        ctx: Context,
        candidate: Candidate,
        request: ModelRequest,
        sent: Mapping[str, Any],
        streams: bool,
    ) -> ModelReply | Exception:
        """Makes one request. The journal has it beforehand, so it is known even if it is cut off."""
        attempt, has_begun = Attempt(ctx), False

        def on_token(token: str) -> None:
            nonlocal has_begun
            has_begun = True
            ctx.emit(token, "token")

        complete = self._spans.around_model(candidate) if self._spans else candidate.provider.complete
        asked = {"provider": candidate.id, "model": request.model}
        attempt.open_request({**asked, "is_open": True}, sent)
        try:
            reply = await complete(request, on_token if streams else None)
            if not isinstance(reply, ModelReply):
                raise ModelError(
                    f"provider `{candidate.id}` returned a {type(reply).__name__}, not a `ModelReply`"
                )
        except Exception as error:
            # Only our own errors are known to hold no key.
            text = str(error)[:_ERROR_CHARACTERS] if isinstance(error, ModelError) else type(error).__name__
            was_cut_off = has_begun or isinstance(error, BrokenOff | TimeoutError)
            attempt.close_request(0, 0, {**asked, "error": text, "was_cut_off": was_cut_off})
            return error
        attempt.close_request(reply.input_tokens, reply.output_tokens, _bill(candidate, request, reply))
        return reply

    def _joined(self, errors: dict[int, Exception]) -> Exception:
        if len(errors) == 1:
            return errors[0]
        reasons = "; ".join(f"`{self.candidates[number].id}`: {error}" for number, error in errors.items())
        waits = [error.retry_after or 0 for error in errors.values() if _may_pass(error)]
        too_long = any(isinstance(error, ModelError) and error.too_long for error in errors.values())
        wait = min(waits, default=0) or None
        kind = Refused if not waits and any(map(is_refusal, errors.values())) else ModelError
        return kind(f"every model failed. {reasons}", bool(waits), wait, too_long=too_long)


def _may_pass(error: Exception) -> TypeGuard[ModelError]:
    return isinstance(error, ModelError) and error.retryable


def _is_due(error: Exception, waited: float) -> bool:
    return _may_pass(error) and (error.retry_after or 0) <= waited + 0.01  # the engine's delays are rounded


def _leads_to_a_round(reply: ModelReply) -> bool:
    """Whether the conversation will go on from this reply, and keep its text."""
    has_calls = reply.stop == "end" and reply.tool_calls
    return bool(has_calls or reply.stop == "pause") and all(call.get("name") for call in reply.tool_calls)


def _with_advice(error: ModelError) -> ModelError:
    if not (error.retryable and error.retry_after and error.retry_after >= 1):
        return error
    return _with_note(error, f" (it asks for a wait of {error.retry_after:.0f} s: resume the run then)")


def _with_note(error: ModelError, note: str) -> ModelError:
    return ModelError(f"{error}{note}", error.retryable, error.retry_after, error.status, error.too_long)


def _bill(candidate: Candidate, request: ModelRequest, reply: ModelReply) -> dict[str, Any]:
    """What decides a reply's price, as the `Bill` in `_results/usage.py`."""
    model = request.model or reply.model
    bill: dict[str, Any] = {
        "provider": candidate.id,
        "model": model,
        "answered_by": reply.model != model and reply.model,
        "seller": candidate.seller(),
        "at": int(time.time()),
        "cached_tokens": reply.cached_tokens,
        "cache_write_tokens": reply.cache_write_tokens,
        "cache_write_1h_tokens": reply.cache_write_1h_tokens,
    }
    bill = {name: value for name, value in bill.items() if value}
    price = candidate.prices.get(model or "") or candidate.prices.get(reply.model or "")
    if reply.cost is not None and 0 <= reply.cost < math.inf:
        bill["cost"] = float(reply.cost)
    elif price and (reply.input_tokens or reply.output_tokens or not any(price.values())):
        bill["cost"] = cost_at(price, reply)
    return bill

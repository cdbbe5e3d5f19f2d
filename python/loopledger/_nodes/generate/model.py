"""One model call: within the limits and the budget, to each candidate in turn until a reply is whole."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..._providers import AskAgain, ModelError, ModelReply, ModelRequest, gate_of
from .candidates import Candidate, candidates

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._core import Context
    from ..._results import Bill
    from .spans import Spans

_log = logging.getLogger("loopledger")

_ERROR_CHARACTERS = 500

Accept = Callable[[ModelReply], ModelReply]
"""Records a reply, and raises `ModelError` unless it is whole."""


class Model:
    def __init__(self, setup: NodeSetup, spans: Spans | None) -> None:
        self._candidates = candidates(setup)
        self._spans = spans
        self._streams = setup.config.get("stream", False)
        # A node's own `retry` takes the place of those within an attempt, so that the two don't multiply.
        node = setup.node(setup.id)
        self._has_own_retry = bool(node and node.error_handling.has_retry)

    async def call(
        self, ctx: Context, request: ModelRequest, sent: Mapping[str, Any], accept: Accept
    ) -> ModelReply:
        """`sent` is the request as the journal has it.

        Nobody waits for a provider while another is yet to be asked.
        """
        errors: dict[int, Exception] = {}
        waiting = list(range(len(self._candidates)))
        rounds = 0
        while True:
            for number in waiting:
                candidate = self._candidates[number]
                outcome = await self._ask(ctx, candidate, request, sent, accept)
                if isinstance(outcome, ModelReply):
                    return outcome
                errors[number] = outcome
                if number != waiting[-1]:
                    _log.warning(
                        "node `%s` falls back from provider `%s`: %s", ctx.node, candidate.id, outcome
                    )
                    ctx.emit({"error": str(outcome), "delay_ms": 0}, "retry")
            rounds += 1
            failure = self._joined(errors)
            if self._has_own_retry or not isinstance(failure, ModelError):
                raise failure
            if (delay := ctx._retry_delay(failure, rounds)) is None:
                raise _with_advice(failure) from failure.__cause__
            await asyncio.sleep(delay)
            waiting = [number for number in waiting if _is_due(errors[number], delay)]

    async def _ask(
        self,
        ctx: Context,
        candidate: Candidate,
        request: ModelRequest,
        sent: Mapping[str, Any],
        accept: Accept,
    ) -> ModelReply | Exception:
        """What the provider did wrong is returned. A spent budget is raised."""
        request = ModelRequest(candidate.model(), *request[1:])
        on_token = (lambda token: ctx.emit(token, "token")) if self._streams else None
        complete = self._spans.around_model(candidate) if self._spans else candidate.provider.complete
        while True:
            ctx.check_budget()
            gate = booking = tokens = None
            if candidate.limits:
                gate = gate_of(candidate.account())
                booking = await gate.enter(candidate.limits, request)
            try:
                if gate:
                    ctx.check_budget()
                try:
                    reply = await complete(request, on_token)
                except AskAgain:
                    tokens = 0
                    continue
                except asyncio.CancelledError as error:
                    _note_failure(ctx, candidate, sent, error)
                    raise
                except Exception as error:
                    _note_failure(ctx, candidate, sent, error)
                    tokens = 0 if isinstance(error, ModelError) and error.status else None
                    return error
                if not isinstance(reply, ModelReply):
                    return ModelError(
                        f"provider `{candidate.id}` returned a {type(reply).__name__}, not a `ModelReply`"
                    )
                tokens = reply.input_tokens + reply.output_tokens or None
            finally:
                if gate and booking:
                    gate.leave(booking, tokens)
            _note_reply(ctx, candidate, sent, reply)
            if reply.stop == "too_long":
                return ModelError("the request fills the model's context window", too_long=True)
            try:
                return accept(reply._replace(provider=candidate.id, model=reply.model or request.model))
            except ModelError as error:
                return error

    def _joined(self, errors: dict[int, Exception]) -> Exception:
        if len(errors) == 1:
            return errors[0]
        reasons = "; ".join(f"`{self._candidates[number].id}`: {error}" for number, error in errors.items())
        waits = [
            error.retry_after or 0
            for error in errors.values()
            if isinstance(error, ModelError) and error.retryable
        ]
        too_long = any(isinstance(error, ModelError) and error.too_long for error in errors.values())
        wait = min(waits, default=0) or None
        return ModelError(f"every model failed. {reasons}", bool(waits), wait, too_long=too_long)


def _is_due(error: Exception, waited: float) -> bool:
    # The engine's delays are rounded.
    return isinstance(error, ModelError) and error.retryable and (error.retry_after or 0) <= waited + 0.01


def _with_advice(error: ModelError) -> ModelError:
    if not (error.retryable and error.retry_after and error.retry_after >= 1):
        return error
    message = f"{error} (it asks for a wait of {error.retry_after:.0f} s: resume the run then)"
    return ModelError(message, True, error.retry_after, error.status, error.too_long)


def _note_reply(ctx: Context, candidate: Candidate, sent: Mapping[str, Any], reply: ModelReply) -> None:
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


def _note_failure(ctx: Context, candidate: Candidate, sent: Mapping[str, Any], error: BaseException) -> None:
    # Only our own errors are known to hold no key.
    text = str(error)[:_ERROR_CHARACTERS] if isinstance(error, ModelError) else type(error).__name__
    bill: Bill = {"provider": candidate.id, "error": text}
    if model := candidate.model():
        bill["model"] = model
    ctx._add_call(0, 0, bill, sent)

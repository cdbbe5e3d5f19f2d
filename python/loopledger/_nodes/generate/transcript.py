"""The replies that an execution need not ask for: those of its earlier attempts, and of a run that is reused.

Each reply is remembered with its request, and with a sum of all that the model had been sent until then. So
one that another run got is taken only for the very same conversation.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from ..._core import Attempt, digest
from ..._providers import ModelError, ModelReply
from .original import OriginalRun

if TYPE_CHECKING:
    from ..._core import Context

_SUM = "sum"


class Transcript:
    """The replies of one execution, in order. `length` is how many it has had so far."""

    def __init__(self, ctx: Context, history_digest: str) -> None:
        self.length = 0
        self._ctx = ctx
        self._attempt = Attempt(ctx)
        self._sum = history_digest
        self._sent: Mapping[str, Any] = {}
        original = self._attempt.original()
        self.original = original and OriginalRun(ctx, original)  # only a backtest has one
        self._is_as_before = False  # the reused run got the last reply too
        self._go_on_after_tools()

    def _go_on_after_tools(self) -> None:
        """Keeps a conversation whose variables have changed if it has called tools, which may have paid."""
        first = None
        for number in count():
            if (found := self._attempt.recall_regardless(f"reply {number}")) is None:
                return
            fingerprint, memo = found
            if fingerprint != (first := first or fingerprint):
                return
            if memo["tool_calls"]:
                return self._attempt.adopt_memos(fingerprint)

    def ask(self, sent: Mapping[str, Any]) -> None:
        """Notes the next request. `sent` has only the messages that are new."""
        self._sent, self._sum = sent, digest([self._sum, sent])

    def known_reply(self) -> ModelReply | None:
        """Returns the recorded reply to the last request, or None if the model must be asked."""
        ctx, key = self._ctx, f"reply {self.length}"
        own, earlier = ctx.recall(key), self._attempt.earlier(key)
        is_fitting = earlier is not None and earlier.get(_SUM) == self._sum
        if own is None and is_fitting:
            ctx.remember(key, own := earlier)
        elif own is None:
            fitting = (memo for memo in self._attempt.older_memos(key) if memo.get(_SUM) == self._sum)
            if (own := next(fitting, None)) is not None:
                ctx.remember(key, own)
        self._is_as_before = is_fitting and own["tool_calls"] == earlier["tool_calls"]
        if own is None:
            if not self.original:
                recorded = earlier and {name: earlier.get(name) for name in self._sent}
                self._stop_if_offline(self._sent, recorded)
            return None
        if own.get(_SUM) != self._sum:
            self._attempt.mark_mixed()
        self.length += 1
        return ModelReply(**{name: own[name] for name in ModelReply._fields if name in own})

    def add(self, reply: ModelReply) -> None:
        self._ctx.remember(f"reply {self.length}", {**reply._asdict(), **self._sent, _SUM: self._sum})
        self.length += 1

    def reused_memo(self, key: str) -> Any:
        """Returns a memo of the reused run, if the conversation has so far been the same there."""
        return self._attempt.earlier(key) if self._is_as_before else None

    def take_over_input(self, key: str) -> None:
        """Remembers what a tool's defaults and validators made of the same call in the reused run."""
        input = self._attempt.earlier(key, needs_version=True) if self._is_as_before else None
        if input is not None and self._ctx.recall(key) is None:
            self._ctx.remember(key, input)

    def known_result(self, key: str, server: str, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the recorded result of a call to an MCP server, or None if the call must be made."""
        result: dict[str, Any] | None = self._ctx.recall(key)
        if result is None and self.original and not self.original.is_live(server, request["tool"]):
            if (result := self.original.result_of(request)) is None:
                raise self._stop(request, None)
            self._ctx.remember(key, result)
        earlier = self.reused_memo(key) if result is None else None
        if earlier and ("_error" not in earlier or self._attempt.is_offline()):
            self._ctx.remember(key, result := earlier)
        if result is None:
            self._stop_if_offline(request, None)
        return result

    def _stop_if_offline(self, request: Mapping[str, Any], recorded: Mapping[str, Any] | None) -> None:
        if self._attempt.is_offline():
            raise self._stop(request, recorded)

    def _stop(self, request: Mapping[str, Any], recorded: Mapping[str, Any] | None) -> ModelError:
        self._attempt.diverge({"@request": request, "@recorded": recorded})
        return ModelError("the recording has no reply to this request")

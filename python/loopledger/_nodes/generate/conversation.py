"""One execution's exchange with a model: tool rounds and corrections until there is an answer.

Each reply is journalled under its number before anything acts on it. A retry or a resume walks
the same replies again, so it opens the same tool calls, and asks the model only for what is new.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._chats import ANSWER_MEMO, TRIMMING_MEMO
from ..._core import Kept, digest
from ..._providers import Message, ModelError, ModelReply, ModelRequest, Refused, assistant_message
from .calls import Calls
from .output_schema import BrokenAnswer, Outputs, OutputSchema
from .transcript import Transcript
from .window import Window

if TYPE_CHECKING:
    from ..._core import Context
    from .chat import Chat
    from .model import Model
    from .tools import Toolbox

_log = logging.getLogger("loopledger")

_MAX_CORRECTIONS = 2
_NO_TOOL = {
    "_tool": dict.fromkeys(("name", "arguments", "result"))
}  # so that conditions can read `_tool.name`
_NOT_FOR_A_SUMMARY = ("stop", "tool_choice", "enable_search")
_CUT_OFF = "the reply was cut off by `max_tokens` before it was usable: raise it in the template's `config`"


class Limits(NamedTuple):
    """The keys of a node's `config` that bound a conversation."""

    max_tool_rounds: int = 10
    max_context_tokens: int | None = None
    summarize: bool = False


class Conversation:
    """Asks a model, runs the tools that it calls, and asks again, until it has answered."""

    def __init__(
        self, ctx: Context, model: Model, request: ModelRequest, chat: Chat, toolbox: Toolbox, limits: Limits
    ) -> None:
        self._ctx = ctx
        self._model = model
        self._request = request
        self._chat = chat
        self._toolbox = toolbox
        self._max_tool_rounds, max_tokens, summarizes = limits
        self._corrections: list[Message] = []  # broken answers and our complaints; not part of the chat
        self._usage = {"input_tokens": 0, "output_tokens": 0}
        self._may_be_empty = request.schema is not None  # then the model is told what it lacks
        # A reply is reused only for the same messages, shortened by the same rules.
        rules = digest([max_tokens, summarizes]) if max_tokens or summarizes else ""
        self._transcript = Transcript(ctx, chat.history_digest + rules)
        self._window = None
        if chat.is_in_session or rules:
            # Not a bound method, which would put this object in a cycle.
            summarize = partial(_summary, ctx, model, request) if summarizes else None
            self._window = Window(ctx, chat, (request.tools, request.schema), max_tokens, summarize)

    async def finish(self, schema: OutputSchema | None) -> Outputs:
        toolbox, rounds, max_tool_rounds = self._toolbox, 0, self._max_tool_rounds
        earlier_text = ""  # of turns that the server paused
        calls = Calls(self._ctx, toolbox, self._transcript, self._chat)
        while True:
            reply, is_new = await self._next_reply()
            if reply.stop == "pause" or (reply.tool_calls and reply.stop == "end"):
                if rounds == max_tool_rounds and not toolbox.ends_turn(reply.tool_calls):
                    raise _too_many(rounds)
                earlier_text = "" if reply.tool_calls else earlier_text + reply.text
                self._add([assistant_message(reply)])
                results, ending = await calls.run(reply, announce=is_new)
                self._add(results)
                if ending:
                    return self._finished({} if schema else {"output": reply.text}, {"_tool": ending})
                if rounds == max_tool_rounds:
                    raise _too_many(rounds)
                rounds += 1
                self._after_round(reply)
                continue
            try:
                outputs = self._outputs(reply, schema, earlier_text)
            except BrokenAnswer as fault:
                self._correct(reply, fault, is_new)
            except ModelError:
                if is_new:
                    raise
                self._corrections = []  # this reply has failed an earlier attempt: ask afresh
            else:
                if reply.text.strip() or earlier_text:  # services refuse a chat with an empty message
                    self._add([assistant_message(reply)])
                if reply.native and self._chat.is_in_session:
                    self._ctx.remember(ANSWER_MEMO, assistant_message(reply))
                return self._finished(outputs, _NO_TOOL if toolbox.may_end_turn else {})

    def _finished(self, answer: Outputs, about: dict[str, Any]) -> Outputs:
        about = {**about, "_messages": self._chat.added, "_usage": self._usage}
        if self._window and (trimming := self._window.trimming):
            about["_trimmed"] = True
            about["_usage"] = {name: count + getattr(trimming, name) for name, count in self._usage.items()}
        return answer.annotated(about) if isinstance(answer, Kept) else answer | about

    def _after_round(self, reply: ModelReply) -> None:
        self._may_be_empty |= bool(reply.tool_calls or reply.text.strip())
        config = self._request.config
        if reply.tool_calls and config.get("tool_choice", "none") not in ("auto", "none"):
            # Or the model could never answer.
            self._request = self._request._replace(config={**config, "tool_choice": "auto"})

    async def _next_reply(self) -> tuple[ModelReply, bool]:
        """Returns the reply to the chat as it stands, and whether the model was asked for it just now."""
        chat, window, extra = self._chat, self._window, self._corrections
        messages = chat.to_send(extra)
        self._transcript.ask((sent := self._sent(messages)) | self._model.chosen)
        try:
            while (reply := self._transcript.known_reply()) is not None:
                if window and not window.trimming:
                    window.restore(self._transcript.reused_memo(TRIMMING_MEMO))
                if self._flaw(self._counted(reply)) is None:
                    return reply, False
            if window:
                return await self._ask_within(window, messages), True
            return await self._ask(messages, sent), True
        finally:
            chat.mark_sent()

    async def _ask_within(self, window: Window, whole: list[Message]) -> ModelReply:
        messages = await window.fitted(whole, self._corrections)
        while True:
            try:
                return await self._ask(messages, self._sent(messages))
            except ModelError as error:
                if not (shorter := await window.instead_of(messages, self._corrections, error)):
                    raise
                messages = shorter
                self._ctx.emit({"error": str(error)}, "retry")

    def _ask(self, messages: list[Message], sent: dict[str, Any]) -> Awaitable[ModelReply]:
        request = self._request._replace(messages=messages, is_correction=bool(self._corrections))
        original = self._transcript.original
        guess = partial(original.guess, self._transcript.length) if original else None
        return self._model.call(self._ctx, request, sent, self._accept, guess=guess)

    def _sent(self, messages: list[Message]) -> dict[str, Any]:
        """Returns a request as the journal keeps it."""
        request, tools = self._request, self._toolbox.kept_offers
        news = self._chat.news_in(messages, self._corrections)
        return {"settings": request.config, "tools": tools, "schema": request.schema, **news}

    def _accept(self, reply: ModelReply) -> ModelReply:
        reply = self._with_call_ids(reply)
        self._transcript.add(reply)
        if flaw := self._flaw(self._counted(reply)):
            raise flaw
        return reply

    def _counted(self, reply: ModelReply) -> ModelReply:
        self._usage["input_tokens"] += reply.input_tokens
        self._usage["output_tokens"] += reply.output_tokens
        return reply

    def _flaw(self, reply: ModelReply) -> ModelError | None:
        """Returns why a reply is not whole, or None if it is."""
        if reply.stop == "refusal":
            return Refused(
                f"the model refused to answer{': ' if reply.text else ', or was filtered'}{reply.text[:500]}"
            )
        if reply.stop not in ("end", "max_tokens", "pause"):
            return ModelError(f"the model stopped before its reply was complete ({reply.stop:.200})", True)
        if not all(call.get("name") for call in reply.tool_calls):
            return ModelError("the model's reply has a tool call with no name", True)
        if reply.stop == "end" and not (reply.tool_calls or reply.text.strip() or self._may_be_empty):
            return ModelError("the model's reply is empty", True)
        return None

    def _with_call_ids(self, reply: ModelReply) -> ModelReply:
        """Results are matched to calls by id, and some servers give none, or the same to all."""
        ids = [call.get("id") for call in reply.tool_calls]
        if all(ids) and len(set(ids)) == len(ids):
            return reply
        prefix = f"call_{len(self._chat)}_"
        calls = [
            {**call, "id": id if id and id not in ids[:n] else f"{prefix}{n}"}
            for n, (id, call) in enumerate(zip(ids, reply.tool_calls, strict=True))
        ]
        return reply._replace(tool_calls=calls)

    def _add(self, messages: list[Message]) -> None:
        self._chat.added += messages
        self._corrections = []

    def _outputs(self, reply: ModelReply, schema: OutputSchema | None, earlier_text: str) -> Outputs:
        cut_off = reply.stop == "max_tokens"
        if cut_off and (reply.tool_calls or not reply.text.strip()):
            raise ModelError(_CUT_OFF)
        if schema is None:
            outputs: dict[str, Any] = {"output": earlier_text + reply.text}
            if cut_off:
                _log.warning("the reply of node `%s` was cut off by `max_tokens`", self._ctx.node)
                outputs["_truncated"] = True
            return outputs
        try:
            return schema.read(reply.text)
        except BrokenAnswer as fault:
            if cut_off:
                raise ModelError(_CUT_OFF) from None
            if len(self._corrections) < 2 * _MAX_CORRECTIONS:
                raise
            raise ModelError(
                f"the model's reply broke `output_schema` {_MAX_CORRECTIONS + 1} times; the last time, "
                f"{fault}. It began: {reply.text[:200]!r}",
                retryable=True,
            ) from None

    def _correct(self, reply: ModelReply, fault: BrokenAnswer, is_new: bool) -> None:
        complaint = f"That answer can't be used: {fault}. Answer again, with only the JSON object."
        self._corrections += [
            {"role": "assistant", "content": reply.text.strip() or "(nothing)"},
            {"role": "user", "content": complaint},
        ]
        if is_new:
            self._ctx.emit({"error": f"the reply broke `output_schema`: {fault}"}, "retry")


async def _summary(
    ctx: Context, model: Model, like: ModelRequest, messages: list[Message], tokens: int
) -> ModelReply:
    """Asks the node's model for a summary, with no tools and no schema."""

    def accept(reply: ModelReply) -> ModelReply:
        if reply.stop == "refusal":
            raise Refused("the model refused to summarise the earlier turns")
        if reply.stop not in ("end", "max_tokens") or not reply.text.strip():
            raise ModelError(f"the model gave no summary of the earlier turns ({reply.stop:.200})", True)
        return reply

    config = {name: value for name, value in like.config.items() if name not in _NOT_FOR_A_SUMMARY}
    if "max_tokens" in config:
        config["max_tokens"] = max(config["max_tokens"], tokens)
    request = like._replace(messages=messages, config=config, tools=[], schema=None)
    sent = {"settings": config, "tools": [], "schema": None, "system": messages[0]["content"], "earlier": 0}
    return await model.call(ctx, request, sent | {"messages": messages[1:]}, accept, streams=False)


def _too_many(rounds: int) -> ModelError:
    return ModelError(
        f"the model still calls tools after {rounds} rounds: raise `max_tool_rounds`, or tell it when to stop"
    )

"""One execution's exchange with a model: tool rounds and corrections until there is an answer.

Each reply is journalled under its number before anything acts on it. A retry or a resume walks
the same replies again, so it opens the same tool calls, and asks the model only for what is new.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from ..._core import Kept
from ..._providers.protocol import Message, ModelError, ModelReply, ModelRequest, assistant_message
from .calls import Calls
from .output_schema import BrokenAnswer, Outputs, OutputSchema
from .transcript import Transcript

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
_CUT_OFF = "the reply was cut off by `max_tokens` before it was usable: raise it in the template's `config`"


class Conversation:
    def __init__(
        self, ctx: Context, model: Model, request: ModelRequest, chat: Chat, toolbox: Toolbox
    ) -> None:
        self._ctx = ctx
        self._model = model
        self._request = request
        self._chat = chat
        self._toolbox = toolbox
        self._corrections: list[Message] = []  # broken answers and our complaints; not part of the chat
        self._transcript = Transcript(ctx, chat.history_digest)
        self._usage = {"input_tokens": 0, "output_tokens": 0}
        self._may_be_empty = request.schema is not None  # then the model is told what it lacks

    async def finish(self, schema: OutputSchema | None, max_tool_rounds: int) -> Outputs:
        toolbox, rounds = self._toolbox, 0
        earlier_text = ""  # of turns that the server paused
        calls = Calls(self._ctx, toolbox, self._transcript, self._chat.waiting_calls)
        while True:
            reply, is_new = await self._next_reply()
            if reply.stop == "pause" or (reply.tool_calls and reply.stop == "end"):
                if rounds == max_tool_rounds and not toolbox.ends_turn(reply.tool_calls):
                    raise _too_many(rounds)
                earlier_text = "" if reply.tool_calls else earlier_text + reply.text
                self._add([assistant_message(reply)])
                results, ending = await calls.run(reply.tool_calls, self._transcript.length, announce=is_new)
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
                return self._finished(outputs, _NO_TOOL if toolbox.may_end_turn else {})

    def _finished(self, answer: Outputs, about: dict[str, Any]) -> Outputs:
        about = {**about, "_messages": self._chat.added, "_usage": self._usage}
        return answer.annotated(about) if isinstance(answer, Kept) else answer | about

    def _after_round(self, reply: ModelReply) -> None:
        self._may_be_empty |= bool(reply.tool_calls or reply.text.strip())
        config = self._request.config
        if reply.tool_calls and config.get("tool_choice", "none") not in ("auto", "none"):
            # Or the model could never answer.
            self._request = self._request._replace(config={**config, "tool_choice": "auto"})

    async def _next_reply(self) -> tuple[ModelReply, bool]:
        config, tools, schema = self._request.config, self._request.tools, self._request.schema
        messages = self._chat.to_send(self._corrections)
        sent: dict[str, Any] = {"settings": config, "tools": self._toolbox.kept_offers, "schema": schema}
        sent |= self._chat.news_in(messages, self._corrections)
        self._transcript.ask(sent | self._model.chosen)
        while (reply := self._transcript.known_reply()) is not None:
            if self._flaw(self._counted(reply)) is None:
                return reply, False
        request = ModelRequest(None, messages, config, tools, schema, bool(self._corrections))
        return await self._model.call(self._ctx, request, sent, self._accept), True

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
        """Why a reply is not whole."""
        if reply.stop == "refusal":
            return ModelError(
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


def _too_many(rounds: int) -> ModelError:
    return ModelError(
        f"the model still calls tools after {rounds} rounds: raise `max_tool_rounds`, or tell it when to stop"
    )

"""What a `generate` node takes from the original run in a backtest, besides replies to the same requests.

MCP tools that are not live get the results of equal calls. A dry run gets a guess at each new reply.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..._core import Kept, digest, frame_of
from ..._per_run import run_local
from ..._providers import ModelReply, ModelRequest
from ..._runs import SERVER, SERVER_TOOL
from .output_schema import STRICT_JSON

if TYPE_CHECKING:
    from ..._core import Context, Original

Guess = Callable[[ModelRequest, Mapping[str, Any]], ModelReply | None]
"""Takes a request, and its form in the journal."""

UNKNOWN = "unknown"
"""The `stop` of a reply of which only the tokens can be guessed."""

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_FILE = 1500
_USUAL_REPLY_TOKENS = 200
_WORDS_OF_A_LABEL = 3


class OriginalRun:
    """The original run, as one execution of the node sees it."""

    def __init__(self, ctx: Context, original: Original) -> None:
        self._ctx, self._original = ctx, original
        self._growth = 0  # of the messages so far, in characters

    def is_live(self, server: str, tool: str) -> bool:
        return self._original.is_live(SERVER, server) or self._original.is_live(SERVER_TOOL, tool)

    def result_of(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the result of an equal call to an MCP server that has not served yet, if there is one."""
        ctx, frame = self._ctx, frame_of(self._ctx)
        own = f"{frame + '/' if frame else ''}{ctx.node}[{ctx.execution_index}]"
        equal = run_local(OriginalRun, self._server_calls)[
            _call_digest(request["tool"], request["arguments"])
        ]
        for owner, name, result in sorted(equal, key=lambda call: call[0] != own):
            if self._original.take(f"{owner}/{name}"):
                return result
        return None

    def _server_calls(self) -> dict[str, list[tuple[str, str, dict[str, Any]]]]:
        results = {(owner, name): memo for owner, name, memo in self._original.memos("tool ")}
        calls = defaultdict(list)
        for owner, name, reply in self._original.memos("reply "):
            for place, call in enumerate(
                reply.get("tool_calls", ()) if isinstance(reply, dict) and "sum" in reply else ()
            ):
                key = f"tool {int(name.removeprefix('reply ')) + 1}.{place}"
                if (owner, key) in results:
                    kind = _call_digest(call["name"], parsed(call["arguments"]))
                    calls[kind].append((owner, key, results[owner, key]))
        return calls

    def guess(self, number: int, request: ModelRequest, sent: Mapping[str, Any]) -> ModelReply | None:
        """Returns the original's reply with this number, reworded, and with tokens for the new request."""
        then = self._original.memo(f"reply {number}")
        if then is None:
            return None
        self._growth += _size(sent["messages"]) - _size(then.get("messages"))
        offers = _size([request.tools, request.schema])
        earlier = _size([then.get(part) for part in ("system", "tools", "schema")])
        growth, size = self._growth + len(sent["system"]) + offers - earlier, _size(request.messages) + offers
        scale = size / max(size - growth, 1)
        return ModelReply(
            _reworded(then["text"]),
            then["tool_calls"],
            round(then["input_tokens"] * scale),
            min(then["output_tokens"], request.config.get("max_tokens", then["output_tokens"])),
            then["stop"] if then.get("schema") == request.schema else UNKNOWN,
            cached_tokens=round(then.get("cached_tokens", 0) * min(scale, 1)),
        )


def unknown_reply(request: ModelRequest) -> ModelReply:
    """Guesses the tokens of a request that the original has nothing like."""
    asked = _size([request.messages, request.tools, request.schema]) // _CHARACTERS_PER_TOKEN
    answered = min(_USUAL_REPLY_TOKENS, request.config.get("max_tokens", _USUAL_REPLY_TOKENS))
    return ModelReply("", (), asked, answered, UNKNOWN)


def tool_calls_of(replies: Iterable[tuple[str, str, Kept]]) -> list[tuple[str, str, Any]]:
    """Returns the execution, the name and the arguments of each tool call in a run's memos of replies."""
    return [
        (owner, call["name"], parsed(call["arguments"]))
        for owner, _, reply in replies
        if "tool_calls" in reply and "sum" in reply  # a user's executor may have memos of such names
        for call in reply.fields()["tool_calls"].plain()
    ]


def parsed(text: str) -> Any:
    """Returns the value in a JSON text, such as a tool call's arguments, or else the text."""
    try:
        return STRICT_JSON.decode(text)
    except (ValueError, RecursionError):
        return text


def _call_digest(tool: str, arguments: Any) -> str:
    return digest([tool, json.dumps(arguments, sort_keys=True)])


def _size(value: Any) -> int:
    """Counts the characters of the texts in a part of a request."""
    if isinstance(value, Mapping):
        if value.get("type") in ("image_url", "file"):
            return _TOKENS_PER_FILE * _CHARACTERS_PER_TOKEN
        return sum(_size(item) for key, item in value.items() if key != "role")
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str) else 0


def _reworded(text: str) -> str:
    """Changes a reply's prose and keeps its labels and numbers, as a model that is asked anew mostly does.

    The model calls that read the prose then count toward the estimate, and the others don't.
    """

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: change(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(change, value)]
        is_prose = isinstance(value, str) and len(value.split(None, _WORDS_OF_A_LABEL)) > _WORDS_OF_A_LABEL
        # Languages that write no spaces have no words to count.
        is_prose = is_prose or (isinstance(value, str) and len(value) > 20 and not value.isascii())
        return f"{value}\N{ZERO WIDTH SPACE}" if is_prose else value

    data = parsed(text)
    if isinstance(data, str):
        return str(change(text))
    return text if (changed := change(data)) == data else json.dumps(changed, ensure_ascii=False)

"""For testing workflows without a model: stand-ins, and the replay of a recorded run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ._core import Kept
from ._driving import blocking_context
from ._errors import InputError
from ._providers import ModelError, ModelReply, ModelRequest, OnToken, to_json
from ._results import (
    FINISHED,
    Recording,
    Result,
    Steps,
    contents_of,
    differences,
    recorded,
)
from ._runs import Position, Replay, RunRequest, make_job
from ._views.changes import changed_fields, changed_parts
from ._workflow import Workflow, compiled_of

__all__ = ["Scripted", "replay", "tool_call"]

_ANOTHER_WAY = "the run takes another way"
_AFTER_ALL = 2**64


def tool_call(name: str, /, **arguments: Any) -> ModelReply:
    """Returns a reply for `Scripted` that calls a tool. A list of them is one reply with several calls."""
    return ModelReply(tool_calls=[{"id": None, "name": name, "arguments": to_json(arguments)}])


class Scripted:
    """A stand-in for a model, which gives the replies that you list. Pass it in `providers`.

    Each word counts as a token, unless a `ModelReply` gives its own counts.

    Args:
        replies: The replies, in order. Each is text, a mapping (sent as JSON), a `tool_call` or a list of
            them, a `ModelReply`, or an exception to raise. If the calls come in no fixed order, pass a
            function, plain or async, from the request to a reply.

    Attributes:
        requests: A `ModelRequest` for each call so far.
    """

    def __init__(self, replies: Iterable[Any] | Callable[[ModelRequest], Any]) -> None:
        if isinstance(replies, str | Mapping | ModelReply):
            raise TypeError("Scripted takes a list of replies: write Scripted([reply])")
        self._script = replies if callable(replies) else iter(replies)
        self.requests: list[ModelRequest] = []

    def _versioned(self) -> object:
        """Returns what counts toward a node's version. Replies don't, as those of a real model don't."""
        return self._script if callable(self._script) else None

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        """Keeps the request, and returns the next reply. A `generate` node calls this."""
        self.requests.append(request)
        if callable(self._script):
            scripted = self._script(request)
            reply = _as_reply(await scripted if inspect.isawaitable(scripted) else scripted)
        else:
            spent = ModelError(f"Scripted has no reply left for request {len(self.requests)}: add one")
            reply = _as_reply(next(self._script, spent))
        if on_token:
            for word in re.findall(r"\S+\s*|\s+", reply.text):
                on_token(word)
        if reply.input_tokens or reply.output_tokens:
            return reply
        asked = sum(len(str(message.get("content") or "").split()) for message in request.messages)
        return reply._replace(
            input_tokens=asked, output_tokens=len(reply.text.split()) + len(reply.tool_calls)
        )


def _as_reply(scripted: Any) -> ModelReply:
    if isinstance(scripted, BaseException):
        raise scripted
    if isinstance(scripted, ModelReply):
        return scripted
    if isinstance(scripted, list) and scripted and all(isinstance(part, ModelReply) for part in scripted):
        return ModelReply(tool_calls=[call for part in scripted for call in part.tool_calls])
    return ModelReply(scripted if isinstance(scripted, str) else to_json(scripted))


class _Departure(NamedTuple):
    """A point at which a replay does something else than its recording."""

    number: int  # of the record before which it happened
    rank: int  # among those at one record
    headline: str
    lines: Callable[[], list[str]] = list  # only the first departure is spelt out


def replay(
    workflow: Workflow, recording: Recording, *, live: Collection[str] = (), deps: Any = None
) -> Result:
    """Runs a workflow on a recorded run's input and answers, and checks that it does the same again.

    Args:
        workflow: The workflow as it is now.
        recording: A result, a checkpoint, or the path of a file from `Result.save`.
        live: The nodes or steps to call. Every other gets its recorded outputs.
        deps: The `ctx.deps` of the live ones.

    Raises:
        AssertionError: A step gets other variables, sends another request to its model or, if it is live,
            gives other outputs; or the run takes another way.
        InputError: `recording` can't be read, or `live` names a node that the workflow lacks.
    """
    __tracebackhide__ = True  # for pytest
    if not isinstance(workflow, Workflow):
        raise InputError(f"`replay` takes a loaded workflow first, not {type(workflow).__name__}")
    earlier = recorded(recording, "recording")
    if not contents_of(earlier).header.starts or contents_of(earlier).header.starts[0][0] > 0:
        raise InputError("this run began in format 1, which noted too little to replay it. Record it again")
    request = RunRequest(blocking_context(), deps=deps, replay=Replay(earlier, live))
    job = make_job(compiled_of(workflow), request)
    result = job.drive(False)
    first = min(
        _departures(workflow, earlier, result, job.run.report.halts()),
        key=lambda each: each[:2],
        default=None,
    )
    if first is None:
        return result
    lines = first.lines()
    legend = " (- recorded, + now)" if lines else ""
    raise AssertionError("\n".join([first.headline + legend, *lines])) from contents_of(result).cause


def _departures(
    workflow: Workflow, earlier: Result, result: Result, halts: list[tuple[str, int, Kept]]
) -> Iterator[_Departure]:
    then, now = Steps(earlier), Steps(result)
    is_finished = earlier.status in FINISHED
    unfinished = () if is_finished else Position(compiled_of(workflow), contents_of(earlier)).due()
    was_cut_short = False
    for key, number, given in halts:
        request = given.fields().get("@request")
        was_cut_short |= request is not None
        if request is not None:
            if (recorded_request := given.fields()["@recorded"].read_only()) or key not in unfinished:
                yield _other_request(number, key, recorded_request, request.read_only())
        elif then.has_dropped(key):
            raise InputError(f'the recording lacks `{key}`, since it ran with history="window"')
        elif key in then.by_key:
            yield _other_variables(number, key, then.variables(key), given)
        elif key not in unfinished:
            yield _Departure(number, 0, f"{_ANOTHER_WAY}: it comes to `{key}`, which the recording lacks")
    called = (
        (step.number, key)
        for key, step in now.by_key.items()
        if key in then.by_key and not step.record.reused
    )
    if other := min((each for each in called if then.has_other_variables(now, each[1])), default=None):
        yield _other_variables(*other, then.variables(other[1]), now.variables(other[1]))
    for number, (key, kind, fields, _) in differences(then, now):
        # A child workflow's time is never the same.
        if kind == "changed" and fields != ("_timing_ms",):
            outputs = (each.by_key[key].outputs for each in (then, now))
            yield _Departure(number, 2, f"`{key}` gives other outputs", partial(changed_fields, *outputs))
        elif kind == "added" and is_finished:
            yield _Departure(number, 0, f"{_ANOTHER_WAY}: it comes to `{key}`, which the recording lacks")
        elif kind == "removed" and not was_cut_short:
            yield _Departure(_AFTER_ALL + number, 0, f"{_ANOTHER_WAY}: it never comes to `{key}`")
    if result.status == "Error" and not was_cut_short and result.error != earlier.error:
        yield _Departure(_AFTER_ALL - 1, 0, f"the run fails: {result.error}")
    elif is_finished and result.status != earlier.status:
        yield _Departure(
            2 * _AFTER_ALL, 0, f"{_ANOTHER_WAY}: it ends as {result.status}, not {earlier.status}"
        )


def _other_variables(number: int, key: str, then: Kept | None, now: Kept | None) -> _Departure:
    return _Departure(
        number,
        1,
        f"`{key}` gets other variables",
        partial(changed_fields, then, now) if then and now else list,
    )


def _other_request(
    number: int, key: str, then: Mapping[str, Any] | None, now: Mapping[str, Any]
) -> _Departure:
    if then is None:
        return _Departure(
            number,
            0,
            f"`{key}` makes a call that the recording lacks",
            partial(changed_parts, {}, _parts(now)),
        )
    before, after = _parts(then), _parts(now)
    names = [name for name in after | before if before.get(name) != after.get(name)]
    lines = changed_parts(*({name: each[name] for name in names if name in each} for each in (before, after)))
    return _Departure(
        number,
        0,
        f"`{key}` sends another request to its model",
        lambda: lines or ["its earlier `messages` differ"],
    )


def _parts(request: Mapping[str, Any]) -> dict[str, Any]:
    parts = {
        name: value
        for name, value in request.items()
        if value and name not in ("messages", "earlier", "system")
    }
    if request.get("system"):
        parts["the system prompt"] = request["system"]
    for number, message in enumerate(request.get("messages", ()), request.get("earlier", 0) + 1):
        is_plain = message.keys() <= {"role", "content", "tool_call_id"}
        parts[f"message {number} ({message.get('role')})"] = message.get("content") if is_plain else message
    return parts

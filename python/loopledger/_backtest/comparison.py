"""Compares a backtest's run with its original: the outcome, where they first differ, and why."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from .._core import Kept, Report, digest, dump_plain_json
from .._nodes.generate.original import tool_calls_of
from .._results import (
    FINISHED,
    ROOT,
    Result,
    Steps,
    contents_of,
    differences,
    executions_of,
    output_of,
    read_noted,
    what_changed,
)
from .._values import readable
from .._views.changes import shared_length
from .findings import Change, Finding, Outcome

Halts = Sequence[tuple[str, int, Kept]]
"""The key, the record counter and the variables of each call that a run was not allowed to make."""

_NO_CHANGE = "the workflow is unchanged here, but a file differs, or a live step had to run again"
_EXECUTION = re.compile(r"(?:(.*\]/\d+)/)?(.*)\[\d+\]", re.DOTALL)
_PLACES = re.compile(r"\[\d+\]/\d+")
_ABOUT_THE_CALL = ("_usage", "_timing_ms", "_trimmed")
_TOKENS = {"input_tokens", "output_tokens"}
_SHOWN_CHARACTERS = 4000  # so an integer that is too long for `json` is cut, and becomes text
_SHOWN_PARTS = 50


class Comparison:
    """An original run and the backtest's run of it."""

    def __init__(self, original: Result, tried: Result, halts: Halts, run_id: str) -> None:
        self._original, self._tried, self._halts, self._run_id = original, tried, halts, run_id
        self._then, self._now = contents_of(original), contents_of(tried)

    def finding(self) -> Finding:
        outcome = self._outcome()
        if outcome == "same":
            return Finding(self._run_id, outcome)
        key, changes = self._first_difference(has_ended=outcome in ("output", "route"))
        call = self._refused_call() if self._halts else None
        key = key or (self._halts[0][0] if self._halts else None)
        if outcome in ("output", "route"):
            outputs = (output_of(each).plain() for each in (self._original, self._tried))
            changes.append(_change("The run's output", *outputs))
        node = place_of(key)[1] if key else self._now.summary.failed_node
        error = self._tried.error if outcome == "failed" else None
        cause = self._cause(key) + (f"; it would call `{call.title}`" if call else "")
        return Finding(self._run_id, outcome, node, cause, error, call, changes)

    def forecast(self, asked: Sequence[str]) -> Finding:
        """Returns a dry run's finding. `asked` has the keys of the executions that would ask a model."""
        if key := next(iter(asked), None) or next((key for key, _, _ in self._halts), None):
            call = None if asked else self._refused_call()
            return Finding(self._run_id, "affected", place_of(key)[1], self._cause(key), call=call)
        found = self.finding()
        return found if found.outcome == "same" else found._replace(outcome="affected")

    def _outcome(self) -> Outcome:
        if self._halts:
            return "stopped"
        if self._tried.status not in FINISHED:
            return "failed"
        then, now = self._then.report, self._now.report
        if self._tried.status != self._original.status or _route(then) != _route(now):
            return "route"
        before, after = output_of(self._original), output_of(self._tried)
        counted = _counted_fields(self._now.header.starts[-1][1])
        return "same" if self._is_alike(before, after, counted) else "output"

    def _is_alike(self, before: Kept, after: Kept, passed_over: Container[str] = ()) -> bool:
        if before == after:
            return True
        fields = (
            {name: each for name, each in run.plain().items() if name not in passed_over}
            for run in (before, after)
        )
        return len({digest(_essence(each, self._conversations)) for each in fields}) == 1

    @cached_property
    def _conversations(self) -> set[str]:
        """The digests of the `_messages` of both runs' models. Other lists of messages are users' data."""
        outputs = (step.outputs for steps in self._steps for step in steps.by_key.values())
        return {digest(each.fields()["_messages"].plain()) for each in outputs if "_messages" in each}

    @cached_property
    def _steps(self) -> tuple[Steps, Steps]:
        return Steps(self._original), Steps(self._tried)

    def _first_difference(self, has_ended: bool) -> tuple[str | None, list[Change]]:
        """Finds the first record that is new or has other outputs; or else the first that is missing."""
        then, now = self._steps
        found = sorted(differences(then, now), key=lambda each: (each[1].kind == "removed", each[0]))
        for _, (key, kind, _, _) in found:
            before, after = (each.by_key[key].outputs if key in each.by_key else None for each in (then, now))
            if (before and after and self._is_alike(before, after)) or (kind == "removed" and not has_ended):
                continue
            title = {"changed": "Outputs of {}", "added": "New step {}", "removed": "Missing step {}"}[kind]
            shown: list[Any] = [
                _essence(each.plain(), self._conversations) if each else {} for each in (before, after)
            ]
            # A model's messages mostly repeat its answer.
            brief = [{name: part for name, part in each.items() if name != "_messages"} for each in shown]
            return key, [_change(title.format(key), *(brief if len({*map(digest, brief)}) > 1 else shown))]
        # An agent can come to the same answer by other calls to a server.
        calls = [_tool_calls(each.report) for each in (self._then, self._now)]
        if has_ended and (other := (calls[1] - calls[0]) or (calls[0] - calls[1])):
            key = next(iter(other))[0]
            lists = (
                [f"{name}({given})" for at, name, given in each.elements() if at == key] for each in calls
            )
            return key, [_change(f"Tool calls of {key}", *lists)]
        return None, []

    def _refused_call(self) -> Change:
        """Returns the call that the run stopped at, beside the original's that is most like it."""
        key, _, given = self._halts[0]
        if request := given.fields().get("@request"):
            asked = request.plain()
            unmade = [
                each for each in tool_calls_of(self._then.report.memos("reply ")) if each[1] == asked["tool"]
            ]
            made = tool_calls_of(self._now.report.memos("reply "))
            like = [each for each in unmade if each not in made] or unmade
            return _change(asked["tool"], like[0][2] if like else None, asked["arguments"])
        then, now = self._steps
        node = place_of(key)[1]
        keys = [each for each, step in then.by_key.items() if step.node == node]
        like_key = min(keys, key=lambda each: (each != key, each in now.by_key), default=None)
        before = like_key and then.variables(like_key)
        return _change(node, before.plain() if before else None, given.plain())

    def _cause(self, key: str | None) -> str:
        """Says what was changed in the step with this key; or else above it, or anywhere."""
        texts = self._then.header.starts[0][1], self._now.header.starts[-1][1]
        while key:
            frame, node = place_of(key)
            if changes := _changes(*texts, self._now.report.graph_of(frame) if frame else ROOT, node):
                return changes
            key = frame.rpartition("/")[0]
        return _changes(*texts, ROOT, None) or _NO_CHANGE


def place_of(key: str) -> tuple[str, str]:
    """Returns the frame and the node of an execution's key."""
    match = _EXECUTION.fullmatch(key)
    assert match
    return match[1] or "", match[2]


@lru_cache(maxsize=256)
def _changes(then: str, now: str, graph: str | None, node: str | None) -> str:
    before, after = read_noted(then), read_noted(now)
    if node is None:
        return "; ".join(what_changed(before, after))
    # A flow's steps are not in its graph: each is a graph of its own.
    for name in (graph or ROOT, f"step `{node}`"):
        if name in after["graphs"] and node in after["graphs"][name]["nodes"]:
            is_new = name not in before["graphs"] or node not in before["graphs"][name]["nodes"]
            return f"`{node}` was added" if is_new else "; ".join(what_changed(before, after, [node], name))
    return ""


def _route(run: Report) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str, str]]]:
    """Counts a run's steps and its models' tool calls. The order of children and calls does not matter."""
    steps = Counter[tuple[str, str]]()
    for frame in ("", *run.frame_keys("")):
        path = _PLACES.sub("", frame)
        for node, records in executions_of(run.frame(frame) or run).items():
            steps[path, node] += len(records)
    calls = Counter((_PLACES.sub("", key), *call) for key, *call in _tool_calls(run).elements())
    return steps, calls  # type: ignore[return-value]


def _tool_calls(run: Report) -> Counter[tuple[str, str, str]]:
    calls = tool_calls_of(run.memos("reply "))
    return Counter((key, name, dump_plain_json(_sorted(arguments))) for key, name, arguments in calls)


def _sorted(value: Any) -> Any:
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


@lru_cache(maxsize=8)
def _counted_fields(noted: str) -> frozenset[str]:
    """Returns the fields of a workflow's output that only hold a node's tokens or time."""
    nodes = read_noted(noted)["graphs"][ROOT]["layout"]["nodes"]
    return frozenset(
        name
        for _, kind, bindings, _ in nodes
        for name, sources, *_ in bindings
        if kind == "response" and sources and all(re.search(r"\._(usage|timing_ms)\b", s) for s in sources)
    )


def _essence(value: Any, conversations: Container[str]) -> Any:
    """Leaves out token counts and times, and of a model's conversation all but what the model said."""
    if isinstance(value, dict):
        if value.keys() == _TOKENS:
            return {}
        return {
            key: _essence(each, conversations) for key, each in value.items() if key not in _ABOUT_THE_CALL
        }
    if not isinstance(value, list):
        return value
    is_messages = all(isinstance(each, dict) and "role" in each and "content" in each for each in value)
    if is_messages and digest(value) in conversations:
        said = (each for each in value if each["role"] == "assistant")
        return [
            each["content"] or [call.get("function") for call in each.get("tool_calls") or ()]
            for each in said
        ]
    return [_essence(each, conversations) for each in value]


def _change(title: str, before: Any, after: Any) -> Change:
    return Change(title, *_cut_down(readable(before), readable(after)))


def _cut_down(before: Any, after: Any) -> tuple[Any, Any]:
    """Returns two values whole if they are small, and else the parts in which they first differ."""
    texts = [each if isinstance(each, str) else dump_plain_json(each) for each in (before, after)]
    if max(map(len, texts)) <= _SHOWN_CHARACTERS:
        return before, after
    if type(before) is not type(after) or not isinstance(before, dict | list):
        start = max(shared_length(*texts) - _SHOWN_CHARACTERS // 10, 0)
        return None if before is None else _window(texts[0], start), _window(texts[1], start)
    old, new = (dict(enumerate(each)) if isinstance(each, list) else each for each in (before, after))
    cut = {
        str(name): _cut_down(old.get(name), new.get(name))
        for name in islice(_differing(old, new), _SHOWN_PARTS)
    }
    return {name: pair[0] for name, pair in cut.items()}, {name: pair[1] for name, pair in cut.items()}


def _differing(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Iterator[Any]:
    return (name for name in {**new, **old} if old.get(name) != new.get(name))


def _window(text: str, start: int) -> str:
    end = start + _SHOWN_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")

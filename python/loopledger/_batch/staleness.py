"""Whether a key's stored run can stand for the run that a batch would make now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._core import Kept, Record, digest
from .._definition import Source
from .._errors import DefinitionError, InputError, ResumeError
from .._results import (
    FINISHED,
    Result,
    contents_of,
    executions_of,
    graph_changes,
    read_noted,
    text_at,
    what_changed,
)

if TYPE_CHECKING:
    from .._stores import StoredRun
    from .._workflow import Workflow

INPUT_SUM = "input_sum"
"""In the `notes` of a summary: the checksum of the input that a batch gave. It spares reading the journal."""

WAYS_ON = 'Pass changed="redo" to run it again, or changed="keep" to take the old result'

_FIRST_RECORD = "a"
_SHOWN_FIELDS = 5


class StaleRun(ResumeError):
    """A key's run has finished, but not with this workflow."""


def other_input(run_id: str, fields: list[str]) -> ResumeError:
    return ResumeError(f"the stored run `{run_id}` had another input ({', '.join(fields)}). {WAYS_ON}")


def other_workflow(run_id: str, changes: list[str]) -> StaleRun:
    return StaleRun(
        f"the workflow has changed since run `{run_id}` finished ({'; '.join(changes)}). {WAYS_ON}"
    )


class Judge:
    def __init__(self, workflow: Workflow) -> None:
        self._compiled = workflow._compiled
        self._noted = self._compiled.versions.now().text

    def checked(self, input: Any) -> Kept:
        return self._compiled.checked_input(input)

    def input_sum(self, input: Kept) -> str:
        return digest(input)

    def input_changes(self, result: Result, input: Kept) -> list[str]:
        """The fields that differ. An input that a resume has changed may be given in either form."""
        if (contents_of(result).summary.notes or {}).get(INPUT_SUM) == self.input_sum(input):
            return []
        changes = self._differing(contents_of(result).report.input(), input)
        if changes and (at_first := contents_of(result).saved.before(_FIRST_RECORD)):
            return self._differing(at_first.input, input) and changes
        return changes

    def _differing(self, stored: Kept, given: Kept) -> list[str]:
        with suppress(InputError):
            stored = self._compiled.checked_again(stored)
        then, now = stored.fields(), given.fields()
        names = [name for name in {**now, **then} if name not in then or name not in now]
        names += [name for name in now if name in then and not _is_same(then[name], now[name])]
        return [f"`{name}`" for name in names[:_SHOWN_FIELDS]]

    def is_worth_resuming(self, result: Result) -> bool:
        """Not if it would be stale as soon as it finished. But a question that was put stays open."""
        return self._can_resume(result) and (bool(result.pending) or not self._record_changes(result))

    def _can_resume(self, result: Result) -> bool:
        return not graph_changes(contents_of(result).header.graphs, self._compiled.header.graphs)

    def workflow_changes(self, stored: StoredRun, result: Result) -> list[str]:
        """Of a finished run. A node that it has no record of may have changed."""
        starts = contents_of(result).header.starts
        changes: list[str] = []
        if not starts or starts[0][0] > 0:  # it began in format 1
            changes += self._text_changes(stored, result)
        if all(noted == self._noted for _, noted in starts):
            return changes
        now = read_noted(self._noted)
        if (last := read_noted(starts[-1][1]))["graph"] != now["graph"]:
            return what_changed(last, now) or ["the graph"]
        return list(dict.fromkeys(changes + self._record_changes(result)))

    def _record_changes(self, result: Result) -> list[str]:
        """What has changed of the nodes that have records."""
        if all(noted == self._noted for _, noted in contents_of(result).header.starts):
            return []
        now, by_start = read_noted(self._noted), _nodes_by_start(result)
        return [each for start in by_start for each in what_changed(read_noted(start), now, by_start[start])]

    def _text_changes(self, stored: StoredRun, result: Result) -> Iterator[str]:
        """All that can be told of a run of format 1."""
        if not self._can_resume(result):
            yield "the graph"
        elif data_of(stored.starts[0].definition) != data_of(self._compiled.source.redacted_text()):
            yield "the workflow's text"


def _nodes_by_start(result: Result) -> dict[str, set[str]]:
    """The top graph's nodes that have a record from that start, of their own or in a child frame."""
    starts, found = contents_of(result).header.starts, defaultdict(set)

    def add(node: str, executions: Mapping[str, Sequence[Record]]) -> None:
        for records in executions.values():
            for record in records if len(starts) > 1 else records[-1:]:
                if (noted := text_at(starts, record.short_id)) is not None:
                    found[noted].add(node)
                for frame in record.frames.values() if len(starts) > 1 else ():
                    add(node, frame)

    for node, records in result.executions.items():
        add(node, {node: records})
    if result.status not in FINISHED:  # an execution that is under way has no record to lead to its frames
        for key in contents_of(result).report.frame_keys(""):
            if frame := contents_of(result).report.frame(key):
                add(key.partition("[")[0], executions_of(frame, contents_of(result), key))
    return found


@lru_cache(maxsize=32)
def data_of(definition: str) -> Any:
    """A stored definition without its comments and layout."""
    try:
        return Source.from_store(definition).data
    except DefinitionError:
        return definition


def _is_same(then: Kept, now: Kept) -> bool:
    """`2.0` is `2`, but `true` is not `1`, nor one class another. Format 1 kept only forms."""
    if then == now:
        return True
    if (
        then.noted_name
        and now.noted_name
        and then.noted_name.rpartition(":")[2] != now.noted_name.rpartition(":")[2]
    ):
        return False
    if then.kind == now.kind == "a mapping":
        ours, theirs = ({digest(key.plain()): value for key, value in each.entries()} for each in (then, now))
        return ours.keys() == theirs.keys() and all(_is_same(ours[key], theirs[key]) for key in ours)
    if then.kind == "a list" and now.kind in ("a list", "an array"):
        items, others = then.items() or [], now.items() or []
        return len(items) == len(others) and all(map(_is_same, items, others))
    return (
        then.kind == now.kind
        and not (then.is_beyond_json or now.is_beyond_json)
        and then.plain() == now.plain()
    )

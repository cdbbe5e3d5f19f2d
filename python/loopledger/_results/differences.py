"""Where two runs differ. Their records are matched by key."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from .._core import Kept, Record
from .checkpoint import Checkpoint
from .records import frames_of, outputs_of
from .result import Result, contents_of, recorded
from .starts import record_number

Recording: TypeAlias = "Result | Checkpoint | str | os.PathLike[str]"


class Difference(NamedTuple):
    """A record in which two runs differ, as `diff` lists it.

    Attributes:
        key: The record's execution, such as `draft[2]`.
        kind: `added` if only the second run has it, `removed` if only the first has, and else `changed`.
        fields: The outputs that differ.
        cause: Whether the step had another `version` or other `variables`. It is None if it had the same of
            both, as when a model gives another answer to the same prompt.
    """

    key: str
    kind: Literal["added", "removed", "changed"]
    fields: tuple[str, ...]
    cause: Literal["version", "variables"] | None


class KeyedRecord(NamedTuple):
    """A record, with where it stands."""

    number: int
    frame: str
    node: str
    record: Record

    @property
    def outputs(self) -> Kept:
        return outputs_of(self.record)


class Steps:
    """All the records of a run, those of child frames too, by key."""

    def __init__(self, result: Result) -> None:
        self._run = contents_of(result)
        self.by_key: dict[str, KeyedRecord] = {}
        self._dropped: dict[str, int] = {}  # by a node's key: how many of its records a window has dropped
        for frame, executions in frames_of(self._run.report, self._run):
            for node, records in executions.items():
                name = f"{frame}/{node}" if frame else node
                if records and records[0].execution_index:
                    self._dropped[name] = records[0].execution_index
                for record in records:
                    number = record_number(record.short_id) or 0
                    self.by_key[f"{name}[{record.execution_index}]"] = KeyedRecord(
                        number, frame, node, record
                    )

    def has_dropped(self, key: str) -> bool:
        """Whether the run had this record, and `history="window"` has dropped it."""
        name, _, index = key.rpartition("[")
        return int(index[:-1]) < self._dropped.get(name, 0)

    def variables(self, key: str) -> Kept | None:
        step = self.by_key[key]
        return self._run.retracer.variables(step.frame, step.record.short_id)

    def has_other_variables(self, other: Steps, key: str) -> bool:
        """Whether a step was given other variables in the other run. False if either run can't tell."""
        sums = {each.variables_sum(key) for each in (self, other)}
        return len(sums) == 2 and None not in sums

    def variables_sum(self, key: str) -> int | None:
        step = self.by_key[key]
        return self._run.retracer.variables_sum(step.frame, step.record.short_id)


def diff(a: Recording, b: Recording) -> list[Difference]:
    """Returns the records that differ from run `a` to run `b`, earliest first.

    Each run is a result, a checkpoint, or the path of a file from `Result.save`.

    Raises:
        InputError: `a` or `b` is none of those.
    """
    found = differences(Steps(recorded(a, "a")), Steps(recorded(b, "b")))
    return [difference for _, difference in sorted(found, key=lambda pair: pair[0])]


def differences(a: Steps, b: Steps) -> Iterator[tuple[int, Difference]]:
    """Yields each difference with its record's number in `b`, or in `a` if the record was removed."""
    for key, then in a.by_key.items():
        if key not in b.by_key and not b.has_dropped(key):
            yield then.number, Difference(key, "removed", tuple(then.outputs.fields()), None)
    for key, now in b.by_key.items():
        if key not in a.by_key:
            if not a.has_dropped(key):
                yield now.number, Difference(key, "added", tuple(now.outputs.fields()), None)
        elif fields := differing_fields(a.by_key[key].outputs, now.outputs):
            yield now.number, Difference(key, "changed", fields, _cause(a, b, key))


def differing_fields(then: Kept, now: Kept) -> tuple[str, ...]:
    if then == now:
        return ()
    before, after = then.fields(), now.fields()
    return tuple(name for name in after | before if before.get(name) != after.get(name))


def _cause(a: Steps, b: Steps, key: str) -> Literal["version", "variables"] | None:
    versions = {each.by_key[key].record.version for each in (a, b)}
    if len(versions) == 2 and None not in versions:
        return "version"
    return "variables" if a.has_other_variables(b, key) else None

"""A node's records, as a sequence and as the rows of a table. A `Record` is made only when asked for."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, overload

from .._core import Kept, Ledger, Record, Report
from .contents import RunContents
from .shape import GraphShape, skeleton
from .starts import record_number

Executions = dict[str, "Records"]
Row = tuple[dict[str, Any], dict[str, Any]]
"""The two parts of a table's row: what the user has named, and the columns that we add."""
_AT_ONCE = 256


class NodeInRun(NamedTuple):
    """A node of one frame of a run. Its records ask it for what they don't hold."""

    run: RunContents
    frame: str
    node: str

    def frames(self, execution_index: int) -> dict[str, Executions]:
        report = self.run.report
        prefix = f"{self.frame}{self.frame and '/'}{self.node}[{execution_index}]/"
        children = (key for key in report.frame_keys(prefix) if key.removeprefix(prefix).isdigit())
        return {
            key: executions_of(ledger, self.run, key) for key in children if (ledger := report.frame(key))
        }

    def variables(self, short_id: str) -> Any:
        variables = self.run.retracer.variables(self.frame, short_id)
        return None if variables is None else variables.read_only()

    def version(self, short_id: str) -> str | None:
        return self.run.version_of(self.frame, self.node, short_id)


class Records(Sequence[Record]):
    def __init__(self, owner: Ledger | Report, node: int, indexes: range, origin: NodeInRun | None) -> None:
        self._owner = owner
        self._node = node
        self._indexes = indexes
        self._origin = origin

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no record {index} among {len(self)}")
        return self._fetch(self._indexes[index], 1)[0]

    def __iter__(self) -> Iterator[Record]:
        for start in self._indexes[::_AT_ONCE]:
            yield from self._fetch(start, _AT_ONCE)

    def _fetch(self, start: int, most: int) -> list[Record]:
        stop = min(start + most, self._indexes.stop)
        return self._owner._records(self._node, start, stop, self._origin)  # noqa: SLF001

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Records | list | tuple) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        if len(self) <= 6:
            return repr(list(self))
        return f"[{self[0]!r}, ... {len(self) - 2} more ..., {self[-1]!r}]"


def executions_of(owner: Ledger | Report, run: RunContents | None = None, frame: str = "") -> Executions:
    """Returns each node's records. With `run`, they know their variables, versions and child frames."""
    return {
        span["id"]: Records(
            owner,
            span["node"],
            range(span["start"], span["stop"]),
            NodeInRun(run, frame, span["id"]) if run else None,
        )
        for span in owner._spans()  # noqa: SLF001
    }


def outputs_of(record: Record) -> Kept:
    """Returns a record's outputs as they are kept."""
    return record._kept  # noqa: SLF001


def has_failed(record: Record) -> bool:
    """Tells whether a record is that of a failure."""
    return record._has_failed  # noqa: SLF001


def key_of(frame: str, node: str, record: Record) -> str:
    """Returns the key of the execution that made a record."""
    return f"{frame}{frame and '/'}{node}[{record.execution_index}]"


def frames_of(report: Report, run: RunContents | None = None) -> Iterator[tuple[str, Executions]]:
    """Yields the key and the records of the run's own frame, and then of each child frame."""
    for frame in ("", *report.frame_keys("")):
        yield frame, executions_of((frame and report.frame(frame)) or report, run, frame)


def loops_of(graph: GraphShape) -> dict[str, list[str]]:
    """Returns the heads of the loops around each node, outermost first."""
    return dict(zip(graph["nodes"], skeleton(graph, False).loops_around(), strict=True))


def rows_of(
    node: str, executions: Mapping[str, Sequence[Record]], loops: Mapping[str, list[str]]
) -> Iterator[tuple[Record, Row]]:
    """Yields each of a node's records with its row."""
    # `loops` lacks a flow's steps, and the nodes that an upgrade has removed.
    loops = {id: [] for id in (node, *executions)} | dict(loops)
    for record, rounds in zip(executions.get(node, ()), _rounds(node, executions, loops), strict=True):
        columns = {
            "execution_index": record.execution_index,
            "short_id": record.short_id,
            "started_at": record.started_at,
            "timestamp": record.timestamp,
            "duration_ms": None if record.reused else record.timestamp - record.started_at,
        }
        columns.update((f"round_of_{head}", round) for head, round in zip(loops[node], rounds, strict=True))
        yield record, (outputs_of(record).plain(), columns)


def joined(rows: Iterable[Row], ahead: int | None = None) -> Iterator[dict[str, Any]]:
    """Makes one dict of each row. A column gets a `_` before its name if the user's part has that name too.

    That is decided for so many rows `ahead`, or for all, and then holds for the later ones.
    """
    rows, taken = iter(rows), set[str]()
    while some := [*islice(rows, ahead)]:
        names = {name for own, _ in some for name in own}
        taken = names | {name for name in taken if str(name).lstrip("_") in some[0][1]}
        for own, columns in some:
            if not taken.isdisjoint(columns):
                columns = {_free(name, taken): value for name, value in columns.items()}
            yield own | columns


def _free(name: str, taken: Collection[str]) -> str:
    return _free(f"_{name}", taken) if name in taken else name


def _rounds(
    node: str, executions: Mapping[str, Sequence[Record]], loops: Mapping[str, list[str]]
) -> Iterator[tuple[int | None, ...]]:
    """Yields each record's round in each loop around it.

    A round begins with its head's record. The first lacks one if the loop was entered elsewhere.
    """
    around = loops[node]
    members = [id for id in executions if around and loops[id][:1] == around[:1]]
    if not around or any(executions[id][0].execution_index for id in members):  # a window has dropped some
        yield from [(None,) * len(around)] * len(executions.get(node, ()))
        return
    latest: dict[str, tuple[int, ...]] = {}  # by head: the rounds of the loops around it, and its own
    for _, id in heapq.merge(*(_numbered(id, executions[id]) for id in members)):
        rounds: tuple[int, ...] = ()
        for head in loops[id]:
            last = latest.get(head)
            is_under_way = last is not None and last[:-1] == rounds
            rounds = latest[head] = (*rounds, last[-1] + (id == head) if last and is_under_way else 0)
        if id == node:
            yield rounds


def _numbered(id: str, records: Sequence[Record]) -> Iterator[tuple[int, str]]:
    return ((record_number(record.short_id) or 0, id) for record in records)

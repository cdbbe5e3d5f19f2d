"""A node's records as a sequence. A `Record` is made only when it is asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from .._core import Ledger, Record, Report

if TYPE_CHECKING:
    from .past import Past

Executions = dict[str, "Records"]
_AT_ONCE = 256


class NodeInRun(NamedTuple):
    """A node of one frame of a run. Its records ask it for what they don't hold."""

    past: Past
    frame: str
    node: str

    def frames(self, execution_index: int) -> dict[str, Executions]:
        report = self.past.report
        prefix = f"{self.frame}{self.frame and '/'}{self.node}[{execution_index}]/"
        children = (key for key in report.frame_keys(prefix) if key.removeprefix(prefix).isdigit())
        return {
            key: executions_of(ledger, self.past, key) for key in children if (ledger := report.frame(key))
        }

    def variables(self, short_id: str) -> Any:
        variables = self.past.retracer.variables(self.frame, short_id)
        return None if variables is None else variables.read_only()

    def version(self, short_id: str) -> str | None:
        return self.past.version(self.frame, self.node, short_id)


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
        return self._owner._records(self._node, start, stop, self._origin)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Records | list | tuple) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        if len(self) <= 6:
            return repr(list(self))
        return f"[{self[0]!r}, ... {len(self) - 2} more ..., {self[-1]!r}]"


def executions_of(owner: Ledger | Report, past: Past | None = None, frame: str = "") -> Executions:
    """With `past`, the records know their variables, versions and child frames."""
    return {
        span["id"]: Records(
            owner,
            span["node"],
            range(span["start"], span["stop"]),
            NodeInRun(past, frame, span["id"]) if past else None,
        )
        for span in owner._spans()
    }

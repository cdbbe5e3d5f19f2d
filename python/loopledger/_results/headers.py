"""What is saved beside a run's records: its header, its summary and its executors' states.

This is the only module that knows their JSON form, which checkpoints and stores share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypedDict

from .._core import Kept, Status, dump_json, load_json
from .._definition import Field
from .._once import shared_property
from .shape import Shapes
from .starts import Starts

WENT_WELL = (Status.Success, Status.Paused)
FINISHED = (Status.Success, Status.Partial)
"""The statuses of a run that has nothing left to resume."""

States = Mapping[str, Sequence[Any]]
"""For each stateful executor: the numbers of its first and last records, and `[snapshot]` or `[]`."""


class Upgrade(TypedDict):
    """A point at which a run was moved to another graph."""

    counter: int  # the number of the run's next record at the time
    graphs: Shapes  # as they were until then
    undecided: list[int]  # the records whose edges a failed condition had left to the new graphs


@dataclass(frozen=True, eq=False, repr=False)
class RunHeader:
    """Describes the workflow that a run belongs to, and how the run was started or last resumed.

    Most runs of a workflow share one header object, so its JSON is written once.
    """

    workflow: str | None  # the name that stores and spans show
    graphs: Shapes
    name: str | None = None  # the name that the definition gives, if any
    history: str = "all"
    user_types: Sequence[str] = ()  # the node types that are the user's executors
    launch: Mapping[str, Any] | None = None  # what the command line needs to load the workflow again
    key_scope: int | None = None
    has_deps: bool = False
    starts: Starts = ()
    upgrades: Sequence[Upgrade] = ()
    reuse: Mapping[str, Any] | None = None  # how a resume finds the run that this one reuses
    is_backtest: bool = False  # its steps were not really done, so only its backtest may go on with it

    @classmethod
    def from_json(cls, text: str) -> "RunHeader":
        # A header that holds a whole reused run is not shared, and may be large.
        return _shared_header(text) if '"checkpoint":' not in text else cls.from_members(load_json(text))

    @classmethod
    def from_members(cls, members: Mapping[str, Any]) -> Self:
        """Reads a header from a JSON object. Members that older formats lack get their defaults."""
        given = {name: members[name] for name in cls.__dataclass_fields__ if members.get(name) is not None}
        return cls(given.pop("workflow", None), **given)

    def to_json(self) -> str:
        """Returns the header as a store keeps it."""
        return self._text

    @shared_property
    def _text(self) -> str:
        always = ("workflow", "name", "history", "graphs", "user_types", "launch", "key_scope", "has_deps")
        if_any = [name for name in ("starts", "upgrades", "reuse", "is_backtest") if getattr(self, name)]
        return dump_json({name: getattr(self, name) for name in (*always, *if_any)})

    def checkpoint_members(self) -> dict[str, Any]:
        """Returns the members that a checkpoint has of the header, apart from `reuse`."""
        names = ("workflow", "name", "history", "graphs", "key_scope", "has_deps", "upgrades", "starts")
        return {name: getattr(self, name) for name in names + ("is_backtest",) * self.is_backtest}


@lru_cache(maxsize=32)
def _shared_header(text: str) -> RunHeader:
    return RunHeader.from_members(load_json(text))


class SavedPause(NamedTuple):
    """An open pause, as summaries and stores keep it. Only a store's row has `schema` and `codecs`."""

    id: str
    node: str
    output: Kept  # the question
    graph: str
    deadline: int | None
    fields: tuple[Field, ...]
    schema: Mapping[str, Any] | None = None
    codecs: Sequence[Sequence[str]] | None = None

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.from_kept(Kept.from_json(text))

    @classmethod
    def from_kept(cls, pause: Kept) -> Self:
        members = pause.fields()
        output, read = members.pop("output"), {name: each.read_only() for name, each in members.items()}
        fields = tuple(Field(*field) for field in read["fields"])
        optional = read.get("schema"), read.get("codecs")
        return cls(read["id"], read["node"], output, read["graph"], read.get("deadline"), fields, *optional)

    def to_json(self) -> str:
        return dump_json(self.members())

    def members(self) -> dict[str, Any]:
        items = self._asdict().items()
        return {name: value for name, value in items if value or name not in self._field_defaults}


class RunSummary(NamedTuple):
    """Says how a run last ended or paused, which its records don't tell. Times are in ms since the epoch."""

    error: str | None = None
    failed_node: str | None = None
    started_at: int = 0
    finished_at: int = 0
    records: int = 0
    pending: Sequence[SavedPause] = ()
    wakes_at: int | None = None  # when a `wait` or a deadline of a paused run is next due
    notes: Mapping[str, Any] | None = None  # what the caller, such as a batch, wants kept with the run

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.from_kept(Kept.from_json(text))

    @classmethod
    def from_kept(cls, summary: Kept) -> Self:
        members = summary.fields()
        pauses = (members.pop("pending").items() if "pending" in members else None) or ()
        read = {name: each.read_only() for name, each in members.items() if name in cls._fields}
        return cls(**read, pending=[*map(SavedPause.from_kept, pauses)])

    def to_json(self) -> str:
        return dump_json(self.members())

    def members(self) -> dict[str, Any]:
        members = {
            "error": self.error,
            "failed_node": self.failed_node,
            "started_at": self.started_at,
            "finished_at": self.finished_at,
            "records": self.records,
            "pending": [pause.members() for pause in self.pending],
            "wakes_at": self.wakes_at,
        }
        return members | {"notes": self.notes} if self.notes else members


def read_state(state: Kept) -> list[Any]:
    """Reads one executor's entry of `States`. Its snapshot stays as it is kept."""
    first, last, snapshot = state.items() or []
    return [first.plain(), last.plain(), snapshot.items()]

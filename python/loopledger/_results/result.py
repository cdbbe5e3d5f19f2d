"""What a run came to. All but the status is worked out when it is first asked for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from .. import _core
from .._definition import did_you_mean
from .._definition.model import Field
from .._errors import InputError, LoopledgerError, ResumeError
from .._executors import Roster
from .checkpoint import Checkpoint
from .shape import ROOT, GraphShape, skeleton
from .status import FINISHED, WENT_WELL, Status

if TYPE_CHECKING:
    from .course import Course
    from .journals import Journals
    from .past import Past
    from .starts import Starts
    from .usage import ModelCall

States = Mapping[str, Sequence[Any]]
"""By executor: the numbers of its first and last records, and `[snapshot]` or `[]`."""


_SUCCESS = Status.Success


class Pause(NamedTuple):
    """A `checkpoint` node that waits for an answer. `output` is its question.

    After its `deadline`, in ms since the epoch, an answer is refused.
    """

    id: str
    node: str
    output: dict[str, Any]
    fields: tuple[Field, ...]
    deadline: int | None = None

    @classmethod
    def _of(cls, saved: Mapping[str, Any]) -> Self:
        fields = tuple(Field(*field) for field in saved["fields"])
        return cls(saved["id"], saved["node"], _plain(saved["output"]), fields, saved.get("deadline"))


class Edge(NamedTuple):
    source: str
    target: str
    ordinal: int  # among the edges between the same two nodes
    limit: int | None
    by_default: bool  # the limit is the default one, not the edge's own


class Result(ABC):
    status: Status
    _report: _core.Report
    _store: "Journals | None" = None  # where the run is kept, and so where it goes on
    _last_commit = b""  # the checksum of the journal there, if this process wrote it
    _cause: BaseException | None = None
    _output: dict[str, Any] | None = None

    @property
    def output(self) -> dict[str, Any]:
        """The `response` nodes' outputs, as plain data that is the caller's to change."""
        if self._output is None:
            self._output = self._kept_output().plain()
        return self._output

    def _kept_output(self) -> _core.Kept:
        return self._report.output()

    def read(self, path: str) -> Any:
        return self._report.read(path)

    @cached_property
    def executions(self) -> Mapping[str, Sequence[_core.Record]]:
        from .records import executions_of

        return executions_of(self._report, self._past)

    @cached_property
    def _past(self) -> "Past":
        from .past import Past

        return Past(self._report, self._header, self._later_starts())

    def _later_starts(self) -> "Callable[[], Starts]":
        starts = self._starts
        return lambda: starts

    def rows(self, node: str) -> list[dict[str, Any]]:
        """A dict for each of a node's records: its outputs, number and times, and the loops' rounds."""
        from .rows import rows_of

        graph = self._header["graphs"][ROOT]
        if not isinstance(node, str) or (node not in graph["nodes"] and node not in self.executions):
            hint = did_you_mean(str(node), graph["nodes"]) or "`rows` takes the id of a node of the top graph"
            raise InputError(f"there is no node `{node}`; {hint}")
        loops = dict(zip(graph["nodes"], skeleton(graph, False).loops_around(), strict=True))
        # An upgrade may have removed nodes.
        return rows_of(node, self.executions, {id: [] for id in self.executions} | loops)

    @property
    @abstractmethod
    def run_id(self) -> str | None:
        """None only for an input of a batch that was refused before it could run."""

    @property
    def error(self) -> str | None:
        error: str | None = self._summary["error"]
        return error

    @cached_property
    def usage(self) -> dict[str, Any]:
        """`input_tokens`, `output_tokens`, `cached_tokens` and `cost`, in all and `by_model`."""
        from .usage import usage_of

        return usage_of(self._report)

    def _may_have_spent(self) -> bool:
        """Adding `usage` up takes longer than a short run."""
        return True

    @cached_property
    def model_calls(self) -> "list[ModelCall]":
        """What each request to a model was sent and what it cost, in the order in which they ended."""
        from .usage import calls_of

        return calls_of(self._report)

    @cached_property
    def pending(self) -> list[Pause]:
        return [Pause._of(each) for each in self._summary["pending"]]

    @property
    def dead_nodes(self) -> list[str]:
        return self._report.dead()["nodes"]

    @property
    def dead_edges(self) -> list[Edge]:
        return [self._edge(number) for number in self._report.dead()["edges"]]

    @property
    def edge_counts(self) -> list[dict[str, Any]]:
        """`from`, `to`, `ordinal` and `count` of each edge that was taken."""
        counts = enumerate(use["count"] for use in self._report.edges())
        return [{**_ends(self._edge(number)), "count": count} for number, count in counts if count]

    @property
    def limits_hit(self) -> list[Edge]:
        return [
            self._edge(number)._replace(by_default=use["was_limited_by_default"])
            for number, use in enumerate(self._report.edges())
            if use["was_limited"] or use["was_limited_by_default"]
        ]

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        """None if the run is finished."""
        if self.status in FINISHED:
            return None
        checkpoint = self._to_checkpoint()
        checkpoint._store = self._store
        return checkpoint

    def rewind(self, short_id: str) -> Checkpoint:
        """A checkpoint from just before that record. Resuming it starts a new run."""
        saved = self._past.saved.before(short_id) if isinstance(short_id, str) else None
        if saved is None:
            raise ResumeError(f"the run has no record with the short id {short_id!r}")
        states: States = {
            name: [first, last, snapshot if last < saved.counter else []]
            for name, (first, last, snapshot) in self._states.items()
            if first < saved.counter
        }
        about = {**self._header, "run_id": None, "states": states, "summary": no_summary(None)}
        about["starts"] = [start for start in self._starts if start[0] < saved.counter]
        upgrades = self._header.get("upgrades") or ()
        about |= {"reuse": None, "upgrades": [each for each in upgrades if each["counter"] <= saved.counter]}
        if later := [each for each in upgrades if each["counter"] > saved.counter]:
            about["graphs"], saved = later[0]["graphs"], saved.with_undecided(later[0]["undecided"])
        rewound = SavedResult(Status.Cancelled, lambda: (saved, about))
        if rewound._report.lacks_recent_records():
            raise ResumeError(f'history="window" has dropped records that a run from `{short_id}` would read')
        return rewound._to_checkpoint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole run to a file, as a recording for `testing.replay`."""
        import json

        # A checkpoint with a status, indented for version control.
        text = self._to_checkpoint(status=self.status.value, reuse=None).to_json()
        with suppress(ValueError):  # an integer may have more digits than Python reads
            text = json.dumps(json.loads(text), indent=1) + "\n"
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            file.write(text)

    def to_json(self) -> str:
        from .usage import calls_as_data

        summary = self._summary
        started_at, finished_at = summary["started_at"], summary["finished_at"]
        limits = [
            {**_ends(edge), "limit": edge.limit, "by_default": edge.by_default} for edge in self.limits_hit
        ]
        return self._report.to_json(
            {
                "status": self.status.value,
                "run_id": self.run_id,
                "workflow": self._header["workflow"],
                "error": self.error,
                "failed_node": summary["failed_node"],
                "timing": {
                    "started_at": started_at,
                    "finished_at": finished_at,
                    "duration_ms": finished_at - started_at,
                },
                "usage": self.usage,
                **calls_as_data(self.model_calls),
                "pending": [
                    {key: each[key] for key in ("id", "node", "output")} for each in summary["pending"]
                ],
                "limits_hit": limits,
                **self._paths(),
            }
        )

    def __repr__(self) -> str:
        import reprlib

        details = f"error={self.error!r}" if self.error else f"output={reprlib.repr(self.output)}"
        if self.pending:
            details = f"pending={[pause.id for pause in self.pending]}"
        return f"<Result {self.status} {details}>"

    def _repr_html_(self) -> str:
        from .._views.notebook import summary_html

        return summary_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.status.value, self._kept_output(), self._to_checkpoint().to_json())

    @property
    @abstractmethod
    def _header(self) -> Mapping[str, Any]: ...

    @property
    @abstractmethod
    def _states(self) -> States: ...

    @property
    @abstractmethod
    def _summary(self) -> Mapping[str, Any]:
        """How the run ended, which its records don't tell."""

    @property
    def _starts(self) -> "Starts":
        return self._header.get("starts") or ()

    def _edge(self, number: int) -> Edge:
        source, target, ordinal, own_limit, limit = self._header["graphs"][ROOT]["edges"][number]
        return Edge(source, target, ordinal, limit, own_limit is None and limit is not None)

    def _paths(self) -> dict[str, Any]:
        dead_edges = [_ends(edge) for edge in self.dead_edges]
        return {"edge_counts": self.edge_counts, "dead_nodes": self.dead_nodes, "dead_edges": dead_edges}

    def _reuse_note(self) -> Any:
        """What a resume needs, to go on reusing another run."""
        return self._header.get("reuse")

    def _to_checkpoint(self, **members: Any) -> Checkpoint:
        return Checkpoint(
            self._report.to_checkpoint(self._about("reuse" not in members) | self._paths() | members)
        )

    def _about(self, with_reuse: bool = True) -> dict[str, Any]:
        """All that a resume needs beside the records."""
        header = {
            key: self._header.get(key)
            for key in ("workflow", "name", "history", "graphs", "key_scope", "has_deps", "upgrades")
        }
        header["starts"] = self._starts
        header["reuse"] = None if self.status in FINISHED or not with_reuse else self._reuse_note()
        return {"run_id": self.run_id, **header, "summary": self._summary, "states": self._states}


class RunFailed(LoopledgerError):
    """A run ended as anything but `Success` or `Paused`."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result


def raise_if_failed(result: Result) -> None:
    if result.status not in WENT_WELL:
        raise RunFailed(f"the run ended as {result.status}: {result.error}", result) from result._cause


class Loaded(Protocol):
    """What a result needs of its workflow."""

    roster: Roster
    pause_fields: dict[tuple[str, str], tuple[Field, ...]]

    @property
    def header(self) -> Mapping[str, Any]: ...
    def starts_at_load(self) -> "Starts": ...


class LiveResult(Result):
    """Of a run in this process."""

    def __init__(self, status: Status, run: _core.Run, workflow: Loaded, course: "Course | None") -> None:
        self.status = status
        self._run = run
        self._report = run.report
        self._workflow = workflow
        self._course = course
        if (
            course and course.reusing and status in FINISHED
        ):  # or each run of a chain would keep all before it
            self._course = course._replace(reusing=None)
        if status is not _SUCCESS:
            self._cause = run.take_cause()

    @property
    def run_id(self) -> str:
        return self._run.id

    def _may_have_spent(self) -> bool:
        return bool(self._report.spendings(False))

    @cached_property
    def _header(self) -> Mapping[str, Any]:
        own = {"key_scope": self._run.key_scope, "has_deps": self._run.has_deps}
        return {**self._workflow.header, **own, "upgrades": self._course and self._course.upgrades}

    @property
    def _starts(self) -> "Starts":
        return self._course.starts if self._course else self._workflow.starts_at_load()

    def _later_starts(self) -> "Callable[[], Starts]":
        return super()._later_starts() if self._course else self._workflow.starts_at_load

    def _reuse_note(self) -> Any:
        return self._course and self._course.reusing and self._course.reusing.note(self.run_id, None)

    @property
    def _states(self) -> States:
        return self._workflow.roster.states(self._run.seats())

    @cached_property
    def _summary(self) -> Mapping[str, Any]:
        summary = self._run.summary()
        summary["pending"].sort(key=_in_order_of_ids)
        for pause in summary["pending"]:
            pause["fields"] = self._workflow.pause_fields[pause["graph"], pause["node"]]
        return summary


class SavedResult(Result):
    """A result that was stored or pickled. It is replayed on the graph's shape."""

    _saved_output: _core.Kept | None = None  # it spares reading the records

    def __init__(self, status: Status, read: Callable[[], tuple[_core.Saved, Mapping[str, Any]]]) -> None:
        self.status = status
        self._read = read

    def _kept_output(self) -> _core.Kept:
        return self._saved_output or self._report.output()

    @cached_property
    def _contents(self) -> tuple[_core.Saved, Mapping[str, Any]]:
        return self._read()

    @cached_property
    def _report(self) -> _core.Report:  # type: ignore[override]
        from .stages import before_upgrades

        saved, about = self._contents
        upgrades = before_upgrades(about["upgrades"]) if about.get("upgrades") else None
        return _core.Report(skeleton(about["graphs"][ROOT], about["history"] == "window"), saved, upgrades)

    @cached_property
    def _past(self) -> "Past":
        past = super()._past
        past.saved = self._contents[0]
        return past

    @property
    def _header(self) -> Mapping[str, Any]:
        return self._contents[1]

    @property
    def _states(self) -> States:
        states: States = self._header["states"]
        return states

    @cached_property
    def _summary(self) -> Mapping[str, Any]:
        summary: Mapping[str, Any] = self._header["summary"]
        return summary

    @property
    def run_id(self) -> str | None:
        run_id: str | None = self._header["run_id"]
        return run_id


def refused_result(error: BaseException) -> Result:
    """Stands in for the run of an input that could not start."""
    empty = GraphShape(nodes={}, edges=[], heads=[], aliases={})
    header = {"workflow": None, "history": "all", "graphs": {ROOT: empty}}
    about = {**header, "run_id": None, "states": {}, "summary": no_summary(str(error))}
    result = SavedResult(Status.Error, lambda: (_core.Saved.from_journal(b""), about))
    result._cause = error
    return result


def no_summary(error: str | None) -> dict[str, Any]:
    return {
        "error": error,
        "failed_node": None,
        "started_at": 0,
        "finished_at": 0,
        "records": 0,
        "pending": [],
    }


def _plain(value: Any) -> Any:
    return value.plain() if isinstance(value, _core.Kept) else _core.thaw(value)


def _in_order_of_ids(pause: Mapping[str, Any]) -> list[str]:
    """Parallel branches pause in any order. Item 10 comes after item 9."""
    return [part.zfill(20) if part.isdigit() else part for part in pause["id"].split("/")]


def _ends(edge: Edge) -> dict[str, Any]:
    return {"from": edge.source, "to": edge.target, "ordinal": edge.ordinal}


def _unpickle(status: str, output: _core.Kept, text: str) -> Result:
    result = SavedResult(Status(status), lambda: Checkpoint(text)._contents)
    result._saved_output = output
    return result

"""Everything that is known of a run, in one form, whether it ran in this process or was saved.

Users get a `Result` or a `Checkpoint`; the rest of the package reads the `RunContents` behind them. Each part
is worked out when it is first asked for.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

from .. import _core
from .._core import Kept, Status
from .._definition import Field
from .._executors import Roster
from .._once import shared_property
from .headers import RunHeader, RunSummary, SavedPause, States, read_state
from .shape import ROOT, skeleton
from .stages import before_upgrades, whole_lineages
from .starts import read_noted, text_at

if TYPE_CHECKING:
    from .journals import JournaledRun, Journals

LARGE_JOURNAL = 16 << 20
"""A stored journal of this many bytes is read only when its records are asked for."""

_UNENDED = {
    "Queued": "the run waits for a worker",
    "Running": "the run is still running",
    "Interrupted": "the run was interrupted: its process ended",
}


class RunContents:
    """A run's records, header, summary and states. Records refer to this object, and never to the result."""

    run_id: str | None
    header: RunHeader
    summary: RunSummary
    states: States
    saved: _core.Saved
    store: Journals | None = None  # where the run is kept, and so where a resume goes on
    cause: BaseException | None = None  # the exception that failed the run, if it was raised in this process

    @shared_property
    def report(self) -> _core.Report:
        """The run's ledger and edges, rebuilt by replaying its records on the graph's shape."""
        return self.replayed(window_only=self.header.history == "window")

    def replayed(self, *, window_only: bool) -> _core.Report:
        """Makes a new report. Without `window_only`, it has every record that was saved."""
        header = self.header
        upgrades = before_upgrades(header.upgrades) if header.upgrades else None
        return _core.Report(skeleton(header.graphs[ROOT], window_only), self.saved, upgrades)

    @shared_property
    def retracer(self) -> _core.Retracer:
        """Works out what each step was given."""
        return _core.Retracer(self.saved, whole_lineages(self.header), self.report.classes)

    @property
    def workflow_header(self) -> RunHeader:
        """A header for reading only the workflow's name and graphs, which needs no code to be hashed."""
        return self.header

    def output(self) -> Kept:
        return self.report.output()

    def may_have_spent(self) -> bool:
        """Returns False if the run is known to have used no tokens, which is quicker than adding them up."""
        return True

    def reuse_note(self) -> Mapping[str, Any] | None:
        """Returns what a checkpoint must hold so that a resume goes on reusing the same run."""
        return self.header.reuse

    def version_of(self, frame: str, node: str, short_id: str) -> str | None:
        """Returns the version of the node that made a record, or None for a record of format 1."""
        if (noted := text_at(self.header.starts, short_id)) is None:
            return None
        name = self.retracer.graph_of(frame) if frame else ROOT
        graphs = read_noted(noted)["graphs"]
        # A flow's steps are not in its graph: each is a graph of its own.
        nodes = (graphs[each]["nodes"] for each in (name, f"step `{node}`") if each in graphs)
        found = next((each[node] for each in nodes if node in each), None)
        return found["version"] if found else None

    def paths(self) -> dict[str, Any]:
        """Returns the edges that were taken, and the nodes and edges that were dead, as JSON data."""
        edges, dead = self.workflow_header.graphs[ROOT]["edges"], self.report.dead()

        def ends(number: int) -> dict[str, Any]:
            return dict(zip(("from", "to", "ordinal"), edges[number], strict=False))

        counts = enumerate(use["count"] for use in self.report.edges())
        return {
            "edge_counts": [{**ends(number), "count": count} for number, count in counts if count],
            "dead_nodes": dead["nodes"],
            "dead_edges": [*map(ends, dead["edges"])],
        }

    def to_json(self, reuse: Mapping[str, Any] | None = None, status: Status | None = None) -> str:
        """Returns the run as a checkpoint's text. With `status`, that is the file of `Result.save`."""
        members = {
            "run_id": self.run_id,
            **self.header.checkpoint_members(),
            "reuse": reuse,
            "summary": self.summary.members(),
            "states": self.states,
            **self.paths(),
        }
        return self.report.to_checkpoint(members | {"status": status.value} if status else members)


class SavedContents(RunContents):
    """The contents of a run that is put together from its parts, such as a checkpoint's."""

    status: Status | None = None  # only the file of `Result.save` has one

    def __init__(
        self, saved: _core.Saved, run_id: str | None, header: RunHeader, summary: RunSummary, states: States
    ) -> None:
        self.saved, self.run_id, self.header = saved, run_id, header
        self.summary, self.states = summary, states

    @classmethod
    def from_members(cls, saved: _core.Saved, members: dict[str, Kept]) -> SavedContents:
        """Reads the members of a checkpoint that the extension does not read itself."""
        summary = RunSummary.from_kept(members.pop("summary"))
        states = {name: read_state(state) for name, state in members.pop("states").fields().items()}
        rest = {name: member.read_only() for name, member in members.items()}
        contents = cls(saved, rest["run_id"], RunHeader.from_members(rest), summary, states)
        contents.status = Status(rest["status"]) if "status" in rest else None
        return contents


class StoredContents(RunContents):
    """The contents of a run in a store. The header, summary and output of one that ended need no journal."""

    def __init__(self, stored: JournaledRun, store: Journals | None = None) -> None:
        self.stored, self.store, self.run_id = stored, store, stored.run_id

    @shared_property
    def saved(self) -> _core.Saved:  # type: ignore[override]
        return _core.Saved.from_journal(self.stored.journal)

    @shared_property
    def header(self) -> RunHeader:  # type: ignore[override]
        return RunHeader.from_json(self.stored.header)

    @shared_property
    def states(self) -> States:  # type: ignore[override]
        texts = self.stored.states.items()
        return {name: read_state(Kept.from_json(text)) for name, text in texts if text != "null"}

    @shared_property
    def summary(self) -> RunSummary:  # type: ignore[override]
        stored = self.stored
        if stored.is_cancelled:
            return self.summary_so_far("the run was cancelled")
        last = RunSummary.from_json(stored.summary) if stored.summary else RunSummary()
        if stored.status not in _UNENDED:
            return last
        # A process that died before it did anything leaves the run's pauses as they were.
        pending = last.pending if last.records == self.saved.counter else ()
        return self.summary_so_far(_UNENDED[stored.status])._replace(pending=pending)

    def summary_so_far(self, error: str) -> RunSummary:
        """Returns a summary for a run that did not come to an end by itself."""
        return RunSummary(error, None, self.saved.started_at, self.saved.finished_at, self.saved.counter)

    def output(self) -> Kept:
        text = None if "saved" in vars(self) else self.stored.output
        return Kept.from_json(text) if text else self.report.output()


class Loaded(Protocol):
    """What a run's contents need of its workflow."""

    @property
    def roster(self) -> Roster: ...
    @property
    def pause_fields(self) -> Mapping[tuple[str, str], tuple[Field, ...]]: ...
    @property
    def header(self) -> RunHeader: ...
    def plain_header(self, noted: str, has_deps: bool) -> RunHeader: ...


class Versioned(Protocol):
    """The versions that were in force when a run began."""

    @property
    def text(self) -> str: ...


class Reused(Protocol):
    """The earlier run that a run takes steps from."""

    def note(self, own_id: str, store: Journals | None) -> dict[str, Any]:
        """Returns how a resume finds it again: from a checkpoint, or from a header in this store."""


class LiveContents(RunContents):
    """The contents of a run that has ended in this process."""

    last_commit = b""  # the checksum of its journal in `store`
    has_deps = False
    notes: Mapping[str, Any] | None = None  # for the summary
    reused: Reused | None = None  # set only if the run can be resumed

    def __init__(self, run: _core.Run, workflow: Loaded, versions: Versioned) -> None:
        self.run = run
        self._versions = versions
        self.report: _core.LiveReport = run.report
        self.workflow = workflow

    @property
    def run_id(self) -> str:  # type: ignore[override]
        return self.run.id

    @shared_property
    def saved(self) -> _core.Saved:  # type: ignore[override]
        return self.report.saved()

    @shared_property
    def header(self) -> RunHeader:  # type: ignore[override]
        """A job that has made a header assigns it. That of any other run is made when it is needed."""
        return self.workflow.plain_header(self._versions.text, self.has_deps)

    @property
    def workflow_header(self) -> RunHeader:
        return self.workflow.header

    @property
    def states(self) -> States:  # type: ignore[override]
        return self.workflow.roster.states(self.report.seats())

    @shared_property
    def summary(self) -> RunSummary:  # type: ignore[override]
        summary = RunSummary(*self.report.summary(), self.notes)
        if not summary.pending:
            return summary
        fields, pending = self.workflow.pause_fields, cast("list[Any]", summary.pending)
        pauses = (SavedPause(**each, fields=fields[each["graph"], each["node"]]) for each in pending)
        return summary._replace(pending=sorted(pauses, key=_in_order_of_ids))

    def overrule(self, error: str) -> None:
        """Gives the run this error after it has ended."""
        self.run.overrule(error)
        vars(self).pop("summary", None)

    def may_have_spent(self) -> bool:
        return bool(self.report.spendings(False))

    def reuse_note(self) -> Mapping[str, Any] | None:
        return self.reused.note(self.run.id, None) if self.reused else None


def _in_order_of_ids(pause: SavedPause) -> list[str]:
    """A sort key, since parallel branches pause in any order. Item 10 comes after item 9."""
    return [part.zfill(20) if part.isdigit() else part for part in pause.id.split("/")]

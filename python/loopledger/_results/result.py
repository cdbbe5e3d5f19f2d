"""What a run came to. All but the status is worked out when it is first asked for."""

import json
import os
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from .._core import Status
from .._definition import Field, did_you_mean
from .._errors import InputError, LoopledgerError, ResumeError
from .checkpoint import Checkpoint
from .contents import LARGE_JOURNAL, RunContents, SavedContents, StoredContents
from .headers import FINISHED, WENT_WELL, RunHeader, RunSummary, SavedPause, States
from .records import executions_of, joined, loops_of, rows_of
from .shape import ROOT, GraphShape
from .usage import ModelCall, calls_as_data, calls_of, usage_of

if TYPE_CHECKING:
    from .journals import JournaledRun, Journals


class Pause(NamedTuple):
    """A question that a run is waiting to have answered.

    Attributes:
        id: What to pass as `pause` when you answer, such as `ask[1]`.
        node: The checkpoint node or step that asks.
        output: The question.
        fields: The answer's fields, each with `name`, `type`, `required` and `default`.
        deadline: When answers stop being accepted, in ms since the epoch, or None.
    """

    id: str
    node: str
    output: dict[str, Any]
    fields: tuple[Field, ...]
    deadline: int | None = None


def pause_of(saved: SavedPause) -> Pause:
    """Returns a saved pause as users see it."""
    return Pause(saved.id, saved.node, saved.output.plain(), saved.fields, saved.deadline)


class Edge(NamedTuple):
    """An edge of the workflow's own graph, as a `Result` lists it.

    Attributes:
        source: The id of the node that it leaves.
        target: The id of the node that it leads to.
        ordinal: Its number among the edges between those two nodes.
        limit: How often it may be taken, or None.
        by_default: Whether `limit` is the default limit, and not the edge's own `max_iterations`.
    """

    source: str
    target: str
    ordinal: int
    limit: int | None
    by_default: bool


class Result:
    """How a run ended or paused, with its output and every record.

    Attributes:
        status: The run's `Status`.
    """

    _output: dict[str, Any] | None = None

    def __init__(self, status: Status, contents: RunContents) -> None:
        self.status = status
        self._contents = contents

    @property
    def output(self) -> dict[str, Any]:
        """The `response` nodes' outputs, as plain data that is the caller's to change."""
        if self._output is None:
            self._output = self._kept_output().plain()
        return self._output

    def _kept_output(self) -> _core.Kept:
        return self._contents.output()

    def read(self, path: str) -> Any:
        """Returns the value at a path, such as `draft[-1].text`. Raises `PathError` if there is none."""
        return self._contents.report.read(path)

    @cached_property
    def executions(self) -> Mapping[str, Sequence[_core.Record]]:
        """Each node's records, oldest first."""
        return executions_of(self._contents.report, self._contents)

    def rows(self, node: str) -> list[dict[str, Any]]:
        """Returns a dict for each of a node's records: its outputs, number, times and the loops' rounds.

        Raises:
            InputError: The top graph has no such node.
        """
        graph = self._contents.workflow_header.graphs[ROOT]
        if not isinstance(node, str) or (node not in graph["nodes"] and node not in self.executions):
            hint = did_you_mean(str(node), graph["nodes"]) or "`rows` takes the id of a node of the top graph"
            raise InputError(f"there is no node `{node}`; {hint}")
        return [*joined(row for _, row in rows_of(node, self.executions, loops_of(graph)))]

    @property
    def run_id(self) -> str | None:
        """The run's id. It is None only for an input of a batch that was refused before it could run."""
        return self._contents.run_id

    @property
    def error(self) -> str | None:
        """Why the run did not succeed."""
        return self._contents.summary.error

    @property
    def failed_node(self) -> str | None:
        """The id of the node whose failure ended the run, or None. In a flow, it is the step's name."""
        return self._contents.summary.failed_node

    @cached_property
    def usage(self) -> dict[str, Any]:
        """`input_tokens`, `output_tokens`, `cached_tokens` and `cost`, in all and `by_model`."""
        return usage_of(self._contents.report.spendings(False))

    @cached_property
    def model_calls(self) -> list[ModelCall]:
        """What each request to a model was sent and what it cost, in the order in which they began."""
        return calls_of(self._contents.report.spendings(True))

    @cached_property
    def pending(self) -> list[Pause]:
        """The pauses that wait for an answer."""
        return [*map(pause_of, self._contents.summary.pending)]

    @property
    def dead_nodes(self) -> list[str]:
        """The ids of the nodes that the run did not reach."""
        return self._contents.report.dead()["nodes"]

    @property
    def dead_edges(self) -> list[Edge]:
        """The edges that the run did not take."""
        return [self._edge(number) for number in self._contents.report.dead()["edges"]]

    @property
    def edge_counts(self) -> list[dict[str, Any]]:
        """`from`, `to`, `ordinal` and `count` of each edge that was taken."""
        counts: list[dict[str, Any]] = self._contents.paths()["edge_counts"]
        return counts

    @property
    def limits_hit(self) -> list[Edge]:
        """The edges that were stopped by their limit."""
        return [
            self._edge(number)._replace(by_default=use["was_limited_by_default"])
            for number, use in enumerate(self._contents.report.edges())
            if use["was_limited"] or use["was_limited_by_default"]
        ]

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        """What `resume` needs to go on with the run, or None if the run is finished."""
        return None if self.status in FINISHED else Checkpoint(self._text(), self._contents.store)

    def rewind(self, short_id: str) -> Checkpoint:
        """Returns a checkpoint from just before the record with this short id. Resuming it starts a new run.

        Raises:
            ResumeError: The run has no such record.
        """
        contents = self._contents
        saved = contents.saved.before(short_id) if isinstance(short_id, str) else None
        if saved is None:
            raise ResumeError(f"the run has no record with the short id {short_id!r}")
        header, counter = contents.header, saved.counter
        states: States = {
            name: [first, last, snapshot if last < counter else []]
            for name, (first, last, snapshot) in contents.states.items()
            if first < counter
        }
        if later := [each for each in header.upgrades if each["counter"] > counter]:
            header = replace(header, graphs=later[0]["graphs"])
            saved = saved.with_undecided(later[0]["undecided"])
        header = replace(
            header,
            starts=[start for start in header.starts if start[0] < counter],
            upgrades=[each for each in header.upgrades if each["counter"] <= counter],
        )
        rewound = SavedContents(saved, None, header, RunSummary(), states)
        if rewound.report.lacks_recent_records():
            raise ResumeError(f'history="window" has dropped records that a run from `{short_id}` would read')
        return Checkpoint(rewound.to_json())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole run to a file, as a recording for `testing.replay`."""
        text = self._contents.to_json(status=self.status)
        with suppress(ValueError):  # an integer may have more digits than Python reads
            text = json.dumps(json.loads(text), indent=1) + "\n"  # indented for version control
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            file.write(text)

    def to_json(self) -> str:
        """Returns the result and all its records as JSON, for other programs to read."""
        contents, summary = self._contents, self._contents.summary
        return contents.report.to_json(
            {
                "status": self.status.value,
                "run_id": self.run_id,
                "workflow": contents.workflow_header.workflow,
                "error": summary.error,
                "failed_node": summary.failed_node,
                "timing": {
                    "started_at": summary.started_at,
                    "finished_at": summary.finished_at,
                    "duration_ms": summary.finished_at - summary.started_at,
                },
                "usage": self.usage,
                **calls_as_data(self.model_calls),
                "pending": [{"id": p.id, "node": p.node, "output": p.output} for p in summary.pending],
                "limits_hit": [
                    dict(zip(("from", "to", "ordinal", "limit", "by_default"), edge, strict=True))
                    for edge in self.limits_hit
                ],
                **contents.paths(),
            }
        )

    def __repr__(self) -> str:
        details = f"error={self.error!r}" if self.error else f"output={reprlib.repr(self.output)}"
        if self.pending:
            details = f"pending={[pause.id for pause in self.pending]}"
        return f"<Result {self.status} {details}>"

    def _repr_html_(self) -> str:
        from .._views.notebook import summary_html

        return summary_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.status.value, self._kept_output(), self._text())

    def _text(self) -> str:
        return self._contents.to_json(None if self.status in FINISHED else self._contents.reuse_note())

    def _edge(self, number: int) -> Edge:
        edges = self._contents.workflow_header.graphs[ROOT]["edges"]
        source, target, ordinal, own_limit, limit = edges[number]
        return Edge(source, target, ordinal, limit, own_limit is None and limit is not None)


class _PickledResult(Result):
    """A result from another process. Its records are parsed only if more than its output is asked for."""

    def __init__(self, status: Status, output: _core.Kept, checkpoint: Checkpoint) -> None:
        self.status, self._sent_output, self._sent = status, output, checkpoint

    @cached_property
    def _contents(self) -> RunContents:  # type: ignore[override]
        return contents_of(self._sent)

    def _kept_output(self) -> _core.Kept:
        return self._sent_output


def _unpickle(status: str, output: _core.Kept, text: str) -> Result:
    return _PickledResult(Status(status), output, Checkpoint(text))


class RunFailed(LoopledgerError):
    """A run ended as anything but `Success` or `Paused`. Its `__cause__` is the step's exception, if any.

    Attributes:
        result: The run's `Result`, which you can pass to `resume`.
    """

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result


def raise_if_failed(result: Result) -> None:
    if result.status not in WENT_WELL:
        message = f"the run ended as {result.status}: {result.error}"
        raise RunFailed(message, result) from contents_of(result).cause


def contents_of(run: Result | Checkpoint) -> RunContents:
    """Returns the contents behind a public object. Raises `ResumeError` for the checkpoint of a `Ledger`."""
    return run._contents  # noqa: SLF001


def output_of(result: Result) -> _core.Kept:
    """Returns a result's output as it is kept."""
    return result._kept_output()  # noqa: SLF001


def refused_result(error: BaseException) -> Result:
    """Returns an `Error` result for an input that could not start a run."""
    header = RunHeader(None, {ROOT: GraphShape(nodes={}, edges=[], heads=[], aliases={})})
    contents = SavedContents(_core.Saved.from_journal(b""), None, header, RunSummary(str(error)), {})
    contents.cause = error
    return Result(Status.Error, contents)


def stored_result(stored: "JournaledRun", store: "Journals | None", *, output_only: bool = False) -> Result:
    """Returns the result of a stored run.

    A small journal is read at once, so that the result outlasts the stored run. With `output_only` it is not,
    if the store keeps the output apart.
    """
    contents = StoredContents(stored, store)
    if not (output_only and stored.output) and stored.journal_size < LARGE_JOURNAL:
        _ = contents.saved, contents.header, contents.states
    return Result(Status(stored.status), contents)


def recorded(run: object, parameter: str) -> Result:
    """Returns a result, given one, a checkpoint, or the path of a file from `Result.save`."""
    if isinstance(run, Result):
        return run
    if isinstance(run, str | os.PathLike):
        try:
            with open(run, encoding="utf-8") as file:
                text = file.read()
            run = Checkpoint.from_json(text)
        except (OSError, ValueError, ResumeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"`{run!s:.200}` is no file from `result.save`: {cause}") from None
    expected = f"`{parameter}` must be a Result, or the path of a file from `result.save`"
    if not isinstance(run, Checkpoint):
        raise InputError(expected)
    try:
        contents = run._contents  # noqa: SLF001
    except ResumeError as error:
        raise InputError(f"{expected}: {error}") from None
    return Result(
        contents.status or (Status.Paused if contents.summary.pending else Status.Cancelled), contents
    )

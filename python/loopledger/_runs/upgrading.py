"""Where a saved run stands, and whether a workflow with another graph can take it from there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from .._compile import Compiled
from .._errors import GraphChanged, ResumeError
from .._results import (
    ROOT,
    RunContents,
    Upgrade,
    bare_plan,
    before_upgrades,
    graph_changes,
    read_noted,
    shortened,
)

if TYPE_CHECKING:
    from .._core import _Standing

_TOOL = "tool `"


class _Frame(NamedTuple):
    """The run's own frame, or a child of an execution that is not finished."""

    key: str
    graph: str
    standing: _Standing
    is_wanted: bool  # its parent still runs this graph


class Position:
    """Where a run stands in each of its unfinished frames, seen from a workflow that may have changed."""

    def __init__(self, compiled: Compiled, past: RunContents) -> None:
        self._compiled = compiled
        self._then = past.header.graphs
        self._retracer = _core.Retracer(past.saved, before_upgrades(past.header.upgrades))
        self._pauses = frozenset(pause.id for pause in past.summary.pending)
        self._plans: dict[str, _core.Plan] = {}

    def unfinished(self, nodes: Collection[str]) -> list[str]:
        """Returns the keys of these nodes' executions that have begun."""
        due = (each for frame in self._frames(nodes) for each in frame.standing["due"])
        return [each["key"] for each in due if each["node"] in nodes and each["has_begun"]]

    def due(self) -> set[str]:
        """Returns the keys of the executions that were under way or next to start."""
        keys = {each["key"] for frame in self._frames(()) for each in frame.standing["due"]}
        children = (child for key in keys for child in self._retracer.children_of(key))
        tools = ((child, self._retracer.graph_of(child) or "") for child in children)
        return keys | {
            f"{child}/{name[len(_TOOL) : -1]}[0]" for child, name in tools if name.startswith(_TOOL)
        }

    def survey(self, restart: Collection[str]) -> tuple[list[str], list[int]]:
        """Returns the obstacles to an upgrade, and the numbers of the records whose edges are undecided."""
        obstacles, undecided = dict[str, str](), list[int]()
        for frame in self._frames(restart):
            undecided += frame.standing["undecided"]
            for obstacle in self._obstacles_in(frame):
                # An iterator's items mostly have the same.
                obstacles.setdefault(obstacle, f" (in `{frame.key}`)" if frame.key else "")
        return [obstacle + place for obstacle, place in obstacles.items()], undecided

    def _obstacles_in(self, frame: _Frame) -> Iterator[str]:
        standing = frame.standing
        at_stake = [each["node"] for each in standing["due"] if standing["has_records"] or each["has_begun"]]
        if not frame.is_wanted:
            if at_stake or standing["has_records"]:
                yield f"the run has work of {frame.graph}, which its node no longer runs"
            return
        then, now = self._then[frame.graph]["nodes"], self._compiled.header.graphs[frame.graph]["nodes"]
        for id in at_stake:
            if now.get(id, then[id]) != then[id]:
                yield f"the run is at node `{id}`, which was of type `{then[id]}` and is now `{now[id]}`"
        yield from standing["obstacles"]

    def _frames(self, restart: Collection[str]) -> Iterator[_Frame]:
        """Yields the unfinished frames, apart from those beneath the nodes that are restarted."""
        waiting = [self._frame("", ROOT, True)]
        while waiting:
            yield (frame := waiting.pop())
            for due in frame.standing["due"]:
                if frame.is_wanted and due["has_begun"] and due["node"] not in restart:
                    wanted = self._compiled.children.get((frame.graph, due["node"]), ())
                    for key in reversed(self._retracer.children_of(due["key"])):
                        waiting += self._children(key, wanted)

    def _children(self, key: str, wanted: Sequence[str]) -> Iterator[_Frame]:
        """Yields a child frame. Format 1 does not name its graph, so it comes once for each that fits."""
        if (graph := self._retracer.graph_of(key)) is not None:
            if graph in self._then:  # or it is a tool of one step
                yield self._frame(key, graph, graph in wanted)
            return
        fitting = []
        for graph in (graph for graph in self._then if graph != ROOT):
            try:
                fitting.append(self._frame(key, graph, graph in wanted))
            except ResumeError:
                continue
        yield from [frame for frame in fitting if frame.is_wanted] or fitting

    def _frame(self, key: str, graph: str, is_wanted: bool) -> _Frame:
        if graph not in self._plans:
            self._plans[graph] = bare_plan(self._then[graph])
        program = self._compiled.parts[graph].program if is_wanted else None
        standing = self._retracer.standing(key, graph, self._plans[graph], program, self._pauses)
        return _Frame(key, graph, standing, is_wanted)


def _other_name(compiled: Compiled, past: RunContents) -> str | None:
    then, now = past.header.name, compiled.definition.name
    if then and now and then != now:
        return f"the run belongs to the workflow `{then}`, and this one is `{now}`"
    return None


def obstacles_to(compiled: Compiled, past: RunContents, restart: Collection[str] = ()) -> list[str]:
    """Returns the reasons why a run could not be upgraded to this workflow."""
    if refusal := _other_name(compiled, past):
        return [refusal]
    if not graph_changes(past.header.graphs, compiled.header.graphs):
        return []
    return Position(compiled, past).survey(restart)[0]


def upgrades_after_resume(
    compiled: Compiled,
    past: RunContents,
    may_upgrade: bool,
    restart: Collection[str],
) -> Sequence[Upgrade]:
    """Returns the run's upgrades, with a new one if the graph has changed. Raises if it can't go on here."""
    if refusal := _other_name(compiled, past):
        raise ResumeError(f"{refusal}. Resume it with that workflow")
    upgrades = past.header.upgrades
    if not (changes := graph_changes(past.header.graphs, compiled.header.graphs)):
        return upgrades
    obstacles, undecided = Position(compiled, past).survey(restart)
    if obstacles or not may_upgrade:
        verdict = (
            f"It can't be upgraded: {'; '.join(shortened(obstacles))}. Resume"
            if obstacles
            else "Pass upgrade=True to go on in the new graph, or resume"
        )
        raise GraphChanged(
            f"the workflow's graph has changed since the run began: {changes}. {verdict} with the workflow "
            "as it was (a store keeps it: `store.definition(run_id)`), or start a new run"
        )
    return [*upgrades, Upgrade(counter=past.saved.counter, graphs=past.header.graphs, undecided=undecided)]


def flows_differ(past: RunContents, noted: str) -> bool:
    """Tells whether a run's flows last had other code than in `noted`."""
    return last_change_of_flows(past.header.starts[-1:], 0, noted) == 0


def last_change_of_flows(starts: Sequence[Sequence[Any]], counter: int, noted: str) -> int:
    """Returns the record counter up to which a run's flows had other code than in `noted`, or -1."""

    def code_of(text: str) -> dict[str, Any]:
        return {key: marks["code"] for key, marks in read_noted(text)["code"].items() if key.endswith("()")}

    for since, text in reversed(starts):
        if text != noted and code_of(text) != code_of(noted):
            return counter
        counter = since - 1
    return -1

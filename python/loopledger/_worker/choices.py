"""Which of a worker's workflows may drive a run, and whose turn it is."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from .._compile import Compiled
from .._errors import InputError, ResumeError
from .._results import Fit, StoredContents, graph_changes
from .._runs import fit_of, obstacles_to
from .._stores import Lane, StoredRun, is_later, name_digest

Places = Mapping[int, int]
"""The order in which the store has seen releases."""


class Workflows:
    """A worker's workflows."""

    def __init__(self, workflows: Sequence[Compiled], *, has_deps: bool, upgrades: bool) -> None:
        self.all, self.upgrades, self._has_deps = workflows, upgrades, has_deps
        self.fits: list[tuple[str, Fit]] = []
        self._by_graph: dict[tuple[int, int], Compiled] = {}
        for workflow in workflows:
            for fit in dict.fromkeys([fit_of(workflow), fit_of(workflow, has_deps)]):
                self.fits.append((workflow.name, fit))
                if (
                    self._by_graph.setdefault((name_digest(workflow.name), fit.graph), workflow)
                    is not workflow
                ):
                    raise InputError(
                        f"two workflows are named `{workflow.name}` and have the same graph, so a run would "
                        "fit both"
                    )

    def is_own(self, lane: Lane) -> bool:
        """Tells whether a lane's runs are of the very release that the worker has."""
        own = self._by_graph.get((lane.workflow, lane.fit.graph))
        return own is not None and own.release == lane.fit.release

    def for_lane(self, lane: Lane, places: Places) -> Compiled | None:
        """Returns the workflow that may drive all the runs of a lane as they are."""
        own = self._by_graph.get((lane.workflow, lane.fit.graph))
        return None if own is None or is_later(lane.fit.release, own.release, places) else own

    def could_upgrade(self, lane: Lane, places: Places) -> bool:
        return self.upgrades and bool(self._not_outdated(lane, places))

    def for_run(self, stored: StoredRun, lane: Lane, places: Places) -> Compiled:
        """Returns the workflow that may drive a run, if need be by upgrading it, or raises why none may."""
        if own := self.for_lane(lane, places):
            return own
        if not (named := self._not_outdated(lane, places)):
            raise ResumeError(
                "a later release of the workflow queued it or last drove it. If that release was rolled "
                "back, call `store.promote(workflow)` or run `loopledger promote FILE`"
            )
        contents = StoredContents(stored)
        if contents.header.has_deps and not self._has_deps:
            raise ResumeError("it needs `deps`, and the worker has none")
        changes = graph_changes(contents.header.graphs, named[-1].header.graphs)
        why = f"the workflow's graph has changed since the run began: {changes}"
        for workflow in named if self.upgrades else ():
            if not (obstacles := obstacles_to(workflow, contents)):
                return workflow
            why = f"it can't be upgraded: {'; '.join(obstacles)}"
        raise ResumeError(why)

    def _not_outdated(self, lane: Lane, places: Places) -> list[Compiled]:
        named = (each for each in self.all if name_digest(each.name) == lane.workflow)
        return [each for each in named if not is_later(lane.fit.release, each.release, places)]


class Turns:
    """Shares out a worker's free slots. Each group that has work gets a turn before any gets another."""

    def __init__(self) -> None:
        self._round: deque[list[Lane]] = deque()  # the lanes of each group that has yet to have its turn
        self._served: dict[str, int] = {}
        self._turns = count(1)

    def is_round_over(self) -> bool:
        return not self._round

    def begin_round(self, lanes: Iterable[Lane]) -> None:
        """Lines up the groups of some lanes. The group that was served the longest ago goes first."""
        groups: dict[str, list[Lane]] = {}
        for lane in lanes:
            groups.setdefault(lane.group, []).append(lane)
        self._served = {group: self._served.get(group, 0) for group in groups}
        self._round = deque(groups[group] for group in sorted(groups, key=self._served.__getitem__))

    def shares(self, slots: int) -> list[tuple[Lane, int]]:
        """Returns how many runs to take from which lanes. A group's turn goes to its oldest lanes."""
        shares = []
        while slots > 0 and self._round:
            share = max(1, slots // len(self._round))
            lanes = self._round.popleft()[:share]
            self._served[lanes[0].group], slots = next(self._turns), slots - share
            shares += [(lane, share // len(lanes)) for lane in lanes]
        return shares

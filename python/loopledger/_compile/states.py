"""Finds where a run would lose its executors' states if it were put away and resumed."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from .._definition import Faults, Graph
from .._executors import Roster, keeps_state
from .part import Part

Arcs = Mapping[str, list[str]]


def forgetful_seats(roster: Roster) -> set[int]:
    """Returns the stateful executors that have no `snapshot` and `restore`."""
    seats = enumerate(roster.seats)
    return {number for number, seat in seats if seat.kind and not keeps_state(seat.instance or seat.kind)}


def check_pauses_keep_state(part: Part, roster: Roster, faults: Faults) -> None:
    """Refuses an executor whose state every resume from some pause would need, and could never have."""
    nodes = part.graph.nodes
    for seat in sorted(forgetful_seats(roster)):
        users, (after, before) = _users(part, seat), arcs_of(part.graph)
        callers = {node.id for node in nodes if node.id in users and node.type in roster.registered}
        reached_without = reach(part.program.entries(), after, callers)
        lead_to_it = reach(users, before)
        for node in nodes:
            if node.type == "checkpoint" and node.id not in reached_without and node.id in lead_to_it:
                faults.add(
                    node.at,
                    f"the executor `{roster.seats[seat].name}` holds state and is called both before and "
                    f"after the pause `{node.id}`, which that state would not survive",
                    suggestion="give it `snapshot()` and `restore(data)`, or if it holds no state of a run, "
                    "mark it `shareable`",
                )
                break


def is_used_across(part: Part, seat: int, stops: Iterable[str]) -> bool:
    """Tells whether an executor may be called both before a run stops at one of these nodes, and after."""
    users, (after, before) = _users(part, seat), arcs_of(part.graph)
    return any(
        users & reach([stop], after)
        and users & (reach([stop], before) | reach(part.program.entries(), after, [stop]))
        for stop in stops
    )


def _users(part: Part, seat: int) -> set[str]:
    return {node for node, used in part.seats_by_node.items() if seat in used}


def arcs_of(graph: Graph) -> tuple[Arcs, Arcs]:
    """Returns the nodes directly after each node, and those directly before it."""
    after, before = defaultdict(list), defaultdict(list)
    for edge in graph.edges:
        after[edge.source].append(edge.target)
        before[edge.target].append(edge.source)
    return after, before


def reach(starts: Iterable[str], arcs: Arcs, barred: Container[str] = ()) -> set[str]:
    """Returns the nodes that `arcs` lead to from `starts` without passing one that is `barred`."""
    reached, frontier = set(), list(starts)
    while frontier:
        node = frontier.pop()
        if node not in reached and node not in barred:
            reached.add(node)
            frontier += arcs[node]
    return reached

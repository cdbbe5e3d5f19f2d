"""The generated workflows of the reporting seeds, as the contestants need them. A job runs each one once."""

from collections.abc import Awaitable, Callable
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from realistic import REPORTING_SEEDS
from realistic.programs import Program, program_of
from realistic.steps import INPUT
from realistic.twins import END, bare_twin, machine_twin

from suite.jobs import Job

__all__ = ["END", "INPUT", "LIMIT", "Machine", "async_job", "job", "outputs", "programs"]

LIMIT = 100_000
"""For libraries that limit a run's steps."""


def programs(count: int) -> list[Program]:
    return [program_of(seed) for seed in REPORTING_SEEDS[:count]]


def outputs(count: int) -> list[dict[str, Any]]:
    return [bare_twin(program)(INPUT) for program in programs(count)]


class Machine:
    """A workflow as nodes that each return the name of the next, or `END`.

    The values stay in `state`, outside the library, which spares it from copying them. A library that
    stores the run is handed the `changes` of each node.
    """

    def __init__(self, program: Program) -> None:
        self._first_state, stations = machine_twin(program)
        self.state: dict[str, Any] = {}
        self.first = stations[0].name
        self.nodes = {station.name: partial(station.function(), self.state) for station in stations}
        self.targets = {station.name: station.targets for station in stations}
        self._changed = {station.name: station.changed() for station in stations}
        self.keys = sorted({key for keys in self._changed.values() for key in keys})

    def begin(self) -> None:
        self.state.clear()
        self.state.update(self._first_state(INPUT))

    def changes(self, node: str) -> dict[str, Any]:
        """The values that the node writes, as JSON data."""
        values = ((key, self.state.get(key)) for key in self._changed[node])
        return {key: vars(value) if is_dataclass(value) else value for key, value in values}


def job(count: int, build: Callable[[Machine], Callable[[], object]]) -> Job:
    """`build` makes a library's graph of a machine, and returns what runs it."""
    runs = [(machine, build(machine)) for machine in map(Machine, programs(count))]

    def output(machine: Machine, run: Callable[[], object]) -> Any:
        machine.begin()
        run()
        return machine.state["output"]

    return lambda: [output(*each) for each in runs]


def async_job(count: int, build: Callable[[Machine], Callable[[], Awaitable[object]]]) -> Job:
    runs = [(machine, build(machine)) for machine in map(Machine, programs(count))]

    async def run_all() -> list[Any]:
        for machine, run in runs:
            machine.begin()
            await run()
        return [machine.state["output"] for machine, _ in runs]

    return run_all

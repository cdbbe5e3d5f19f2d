"""Measures a workload. Each contestant has a process of its own, and they take turns.

So no one pays for another's imports, garbage or background threads, and all meet the same machine.
"""

import functools
import gc
import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from suite import jobs
from suite.contestants import CONTESTANTS
from suite.timing import Timing, interleave, seconds_of
from suite.workloads import WORKLOADS

T = TypeVar("T")

SHORTEST_SAMPLE = 0.05
LONGEST_PEER_SAMPLE = 0.6
SMALLEST_SIZE = 100


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    size: int


@dataclass
class Row:
    measurements: dict[str, Measurement] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def peers(self) -> list[str]:
        """Those that were measured, the fastest first."""
        peers = [name for name in self.measurements if CONTESTANTS[name].role == "peer"]
        return sorted(peers, key=lambda name: self.measurements[name].timing.median)


class Trial:
    """One contestant's job at one size, warmed up, in the contestant's process."""

    def __init__(self, job: jobs.Job, size: int, expected: object) -> None:
        self.job, self.size, self.expected = job, size, expected
        self.calls = 1
        self.seconds = self.sample() * size
        if self.seconds < LONGEST_PEER_SAMPLE:
            # The first call may have paid for imports and caches.
            self.seconds = self.sample() * size
            self.calls = math.ceil(SHORTEST_SAMPLE / self.seconds)

    def sample(self) -> float:
        call = jobs.repeated(self.job, self.calls)
        answers: list[Any] = []
        seconds = seconds_of(lambda: answers.extend(call()))
        jobs.check(answers, self.expected)
        return seconds / self.calls / self.size


_trials: list[Trial] = []


def _prepare(workload_name: str, contestant_name: str) -> int | None:
    """Set up the trial and give its size: for a peer, the largest tenfold step that it ends in time."""
    workload, contestant = WORKLOADS[workload_name], CONTESTANTS[contestant_name]
    gc.unfreeze()
    _trials.clear()
    if not contestant.builder(workload.function):
        return None
    # What was imported is not part of any workload: spare the collector from walking it.
    gc.collect()
    gc.freeze()

    may_shrink = contestant.role == "peer" and not workload.only
    size = min(SMALLEST_SIZE, workload.size) if may_shrink else workload.size
    while True:
        started = time.perf_counter()
        job = workload.job(contestant, size)
        building = time.perf_counter() - started
        trial = Trial(job, size, workload.answer(size))
        larger = min(size * 10, workload.size)
        if size == larger or max(trial.seconds, building) * larger / size > LONGEST_PEER_SAMPLE:
            _trials.append(trial)
            return size
        size = larger


def _sample() -> float:
    return _trials[0].sample()


class Arena(ExitStack):
    """The contestants' processes, started when first needed."""

    def __init__(self, contestants: list[str], rounds: int) -> None:
        super().__init__()
        self._contestants, self._rounds = contestants, rounds
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def measure(self, workload: str) -> Row:
        row, sizes = Row(), {}
        only = WORKLOADS[workload].only
        for name in self._contestants:
            if (not only or name in only) and (size := self._ask(row, name, _prepare, workload, name)):
                sizes[name] = size
        samplers = {name: functools.partial(self._ask, row, name, _sample) for name in sizes}
        for name, timing in interleave(samplers, self._rounds if samplers else 0).items():
            if name not in row.failures:
                row.measurements[name] = Measurement(timing, sizes[name])
                if WORKLOADS[workload].keeps_polling:
                    self._processes.pop(name).shutdown()
        return row

    def _ask(self, row: Row, name: str, function: Callable[..., T], *arguments: str) -> T | None:
        """Call `function` in the contestant's process. A failure puts it out of this row only."""
        if name in row.failures:
            return None
        if name not in self._processes:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._processes[name] = self.enter_context(process)
        try:
            return self._processes[name].submit(function, *arguments).result()
        except Exception as error:
            row.failures[name] = f"{error!r}\n{error.__cause__ or ''}"
            self._processes.pop(name).shutdown()
            return None

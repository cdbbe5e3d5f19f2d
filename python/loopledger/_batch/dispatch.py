"""Cuts the inputs into chunks, keeps the workers busy, and puts the results back in order.

Everything here happens on the thread that reads the results. Inputs that were read and whose results
were not yet taken number at most `_CHUNKS_AHEAD` full chunks for each worker.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait
from itertools import islice
from queue import SimpleQueue

from .._errors import LoopledgerError
from .assignment import Assignment, ChunkResults, Item, ItemOutcome, tokens_in
from .shipping import Chunk, Shipper, run_chunk

# More than one, so that a slow input at the head of the line does not leave the other workers idle.
_CHUNKS_AHEAD = 8
# Threads are cheap to reach; another process is not.
_MAX_LOCAL_CHUNK = 32
_MAX_SHIPPED_CHUNK = 512
# A chunk should take long enough to be worth the journey, and not so long that workers idle at the end.
_CHUNK_SECONDS = 0.05
# However many workers there are, one caller, and Dask's one scheduler, can handle only so many.
_SHIPPED_CHUNKS_A_SECOND = 50


class Dispatcher:
    def __init__(
        self,
        assignment: Assignment,
        items: Iterator[Item],
        executor: Executor,
        workers: int,
        capacity: int,
        token_budget: int | None,
    ) -> None:
        """`capacity` is how many chunks the executor is given at once."""
        self._shipper = Shipper(assignment, executor)
        self._items: Iterator[Item] | None = items
        self._workers = workers
        self._capacity = capacity
        self._tokens_left = token_budget
        self._chunk_size = 1
        self._chunk_seconds = _CHUNK_SECONDS
        self._read = 0
        self._delivered = 0
        self._handed_back: list[Item] = []  # a heap
        self._suspects: list[Item] = []  # of chunks that lost their workers; each goes in a chunk of its own
        self._accused: list[Item] = []  # which lost its workers even so; each goes while nothing else does
        self._is_trying_accused = False
        self._under_way: dict[Future[ChunkResults], list[Item]] = {}
        self._done: SimpleQueue[Future[ChunkResults]] = SimpleQueue()
        self._outcomes: dict[int, ItemOutcome] = {}
        self._fault: Exception | None = None

    def outcomes(self) -> Iterator[ItemOutcome]:
        """Yields the outcomes in order. A fault of the inputs or the executor is raised in its turn."""
        while True:
            while self._delivered in self._outcomes:
                self._delivered += 1
                yield self._outcomes.pop(self._delivered - 1)
                if not self._done.empty():  # a slow reader must not keep the workers waiting
                    self._collect(self._done.get())
                    self._submit()
            self._submit()
            if not self._under_way:
                break
            self._collect(self._done.get())
        if self._fault:
            raise self._fault

    def stop(self, *, wait_for_threads: bool) -> None:
        """Cancels the runs in this process. In other processes, chunks that have begun go on to their end."""
        self._shipper.assignment.stop()
        begun = [future for future in self._under_way if not future.cancel()]
        if wait_for_threads and self._shipper.sealed_assignment is None:
            wait(begun)

    def _submit(self) -> None:
        while len(self._under_way) < self._capacity and (items := self._next_chunk()):
            if self._tokens_left is not None:
                items = [item._replace(tokens_left=self._tokens_left) for item in items]
            try:
                future = self._shipper.submit(run_chunk, Chunk(self._shipper, items), 2 * self._chunk_seconds)
            except Exception as error:
                return self._give_up(error)
            self._under_way[future] = items
            future.add_done_callback(self._done.put)

    def _next_chunk(self) -> list[Item]:
        if self._accused or self._is_trying_accused:
            if self._under_way:
                return []
            self._is_trying_accused = bool(self._accused)
            if self._accused:
                return [self._accused.pop(0)]
        if self._suspects:
            return [self._suspects.pop()]
        if self._handed_back:
            size = min(self._chunk_size, len(self._handed_back))
            return [heapq.heappop(self._handed_back) for _ in range(size)]
        items: list[Item] = []
        if self._items and self._read - self._delivered < _CHUNKS_AHEAD * self._workers * self._chunk_size:
            try:
                items.extend(islice(self._items, self._chunk_size))
            except Exception as error:
                self._fault = error
            if len(items) < self._chunk_size:
                self._items = None
            self._read += len(items)
        return items

    def _collect(self, future: Future[ChunkResults]) -> None:
        items = self._under_way.pop(future)
        try:
            outcomes, seconds = future.result()
        except Exception as error:
            if type(error).__name__ != "KilledWorker":
                self._give_up(error)
            elif len(items) > 1:  # one of these inputs may be what kills workers: find it
                self._suspects += reversed(items)
            elif not self._is_trying_accused:  # Dask blames every task that a dead worker had
                self._accused += items
            else:
                failure = LoopledgerError(f"each worker that ran this input died: {error}")
                self._outcomes[items[0].number] = self._shipper.assignment.refusal(items[0], failure)
            return
        self._outcomes.update(zip((item.number for item in items), outcomes, strict=False))
        for item in items[len(outcomes) :]:
            heapq.heappush(self._handed_back, item)
        if self._tokens_left is None:
            self._resize_chunks(seconds / len(outcomes))
        else:  # inputs then go singly, so that each starts with what is left at that moment
            self._tokens_left -= sum(tokens_in(outcome.spent) for outcome in outcomes)

    def _resize_chunks(self, seconds_a_run: float) -> None:
        largest = _MAX_LOCAL_CHUNK
        if self._shipper.sealed_assignment:
            largest = _MAX_SHIPPED_CHUNK
            self._chunk_seconds = max(_CHUNK_SECONDS, self._workers / _SHIPPED_CHUNKS_A_SECOND)
        fitting = int(self._chunk_seconds / max(seconds_a_run, 1e-9))
        self._chunk_size = max(1, min(fitting, 2 * self._chunk_size, largest))

    def _give_up(self, error: Exception) -> None:
        if self._capacity:
            self._fault = error
        self._capacity = 0

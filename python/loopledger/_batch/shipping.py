"""Takes a chunk to a worker in another process, if and when the executor pickles it.

The assignment travels as bytes, which a worker opens once for each batch. Inputs are pickled one by one,
so that one which can't travel fails alone. Nothing is unpickled while the executor unpacks a task,
where an exception would kill the worker.
"""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import lru_cache, partial
from typing import Any

from .._errors import InputError, LoopledgerError
from .assignment import Assignment, ChunkResults, Item

_REMEDY = (
    "Executors must be functions or classes at the top level of a module that the workers can import, "
    "and `deps` must be picklable"
)


class Shipper:
    def __init__(self, assignment: Assignment, executor: Executor) -> None:
        self.assignment = assignment
        self.sealed_assignment: bytes | None = None
        # Under older protocols numpy changes an array's byte order.
        self.dumps: Callable[[Any], bytes] = partial(pickle.dumps, protocol=5)
        self.submit: Callable[..., Future[ChunkResults]] = executor.submit
        if type(executor).__module__ == "distributed.cfexecutor":
            # Dask's users expect a notebook's functions to travel.
            import cloudpickle  # type: ignore[import-untyped]

            self.dumps, self.submit = cloudpickle.dumps, partial(_submit_to_dask, executor)

    def seal_assignment(self) -> bytes:
        if self.sealed_assignment is None:
            try:
                # The random part keeps a worker from using an earlier batch's copy, and its executors.
                self.sealed_assignment = self.dumps((os.urandom(16), self.assignment))
            except Exception as error:
                self.sealed_assignment = pickle.dumps(
                    (b"", LoopledgerError(f"the workflow can't be sent to the workers: {error}. {_REMEDY}"))
                )
        return self.sealed_assignment

    def seal_input(self, input: Any) -> bytes:
        try:
            return self.dumps(input)
        except Exception as error:
            return pickle.dumps(InputError(f"the input can't be sent to a worker: {error}"))


def _submit_to_dask(executor: Any, *call: Any) -> Future[ChunkResults]:
    """Submits a call directly to the Dask client behind an executor.

    The executor's own futures get a wrong error, or never end, if a worker dies while its result is fetched.
    Dask has no public way to get the client, so this reads the executor's private attributes.
    """
    import asyncio

    if executor._shutdown:  # noqa: SLF001
        raise RuntimeError("cannot schedule new futures after shutdown")
    task = executor._client.submit(*call, **executor._kwargs)  # noqa: SLF001
    executor._futures.add(task)  # noqa: SLF001

    async def outcome() -> Any:
        try:
            return await task
        finally:
            task.release()  # which cancels it, if it has not begun

    return asyncio.run_coroutine_threadsafe(outcome(), task.client.loop.asyncio_loop)


class Chunk:
    """Some inputs on their way to a worker. It is no tuple or list, which Dask would search for tasks."""

    def __init__(self, shipper: Shipper, items: list[Item]) -> None:
        self._shipper = shipper
        self._items = items
        # Dask would take an equal chunk for the same task, and repeat its failure without running it.
        self._token = os.urandom(8)

    def __reduce__(self) -> tuple[Any, ...]:
        inputs = [(n, id, self._shipper.seal_input(input), left) for n, id, input, left in self._items]
        return _SealedChunk, (self._shipper.seal_assignment(), inputs), {"_token": self._token}

    def run(self, time_limit: float) -> ChunkResults:
        return self._shipper.assignment.run(self._items, time_limit)


class _SealedChunk:
    def __init__(self, assignment: bytes, inputs: list[tuple[int, str | None, bytes, int | None]]) -> None:
        self._assignment = assignment
        self._inputs = inputs

    def run(self, time_limit: float) -> ChunkResults:
        with _opening:
            assignment = _open_assignment(self._assignment)
        items = (Item(n, id, _open_input(input), left) for n, id, input, left in self._inputs)
        return assignment.run(items, time_limit)


def run_chunk(chunk: Chunk | _SealedChunk, time_limit: float) -> ChunkResults:
    return chunk.run(time_limit)


_opening = threading.Lock()


@lru_cache(maxsize=8)
def _open_assignment(sealed: bytes) -> Assignment:
    try:
        assignment: Assignment | LoopledgerError = pickle.loads(sealed)[1]
    except LoopledgerError:
        raise
    except Exception as error:
        raise LoopledgerError(f"a worker can't load the workflow: {error}. {_REMEDY}") from error
    if isinstance(assignment, LoopledgerError):
        raise assignment
    return assignment


def _open_input(sealed: bytes) -> Any:
    try:
        return pickle.loads(sealed)
    except Exception as error:
        return InputError(f"a worker can't unpickle the input: {error}")

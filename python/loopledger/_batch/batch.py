"""`map`'s options, and the iterator that it returns."""

from __future__ import annotations

import os
import threading
import uuid
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, cast

from .._definition import whole_number
from .._errors import InputError
from .._results import refused_result
from .._runs import node_ids
from .._stores import Repository, RunSet, Selection, Store, repository_of
from .._workflow import compiled_of
from .assignment import Assignment, Item, ItemOutcome, combined
from .dispatch import Dispatcher
from .inputs import Changed, InputRuns

if TYPE_CHECKING:
    from .._results import Result, Status
    from .._workflow import Workflow

DEFAULT_THREADS = 8
# For an executor that does not tell its size.
_ASSUMED_WORKERS = 32


class Batch:
    """The results of `Workflow.map`, in the order of the inputs. Nothing runs until the first is asked for.

    Of the results so far, `counts` has how many there are of each status, `skipped` how many were found
    finished in the store, and `usage` what this batch has spent on them.
    """

    def __init__(
        self, outcomes: Generator[ItemOutcome], workflow: Workflow, keyed: bool, store: Repository | None
    ) -> None:
        self._outcomes = outcomes
        self._versions = compiled_of(workflow).versions
        self._keyed, self._store, self._stored_ids = keyed, store, array("q")
        self.skipped = 0
        self.counts: Counter[Status] = Counter()
        self.usage: dict[str, Any] = refused_result(InputError()).usage

    @property
    def trusted(self) -> list[str]:
        """The objects that steps name and that can't be looked into. A change behind one redoes nothing."""
        return self._versions.now().trusted()

    @property
    def runs(self) -> RunSet:
        """The stored runs behind the results so far, in order. They stay, whatever is redone later.

        Raises:
            InputError: The batch has no store.
        """
        if self._store is None:
            raise InputError("`batch.runs` reads the batch's runs from its store, so `map` needs `store`")
        ids = self._stored_ids  # inputs with the same key have the same run
        return RunSet(Selection(self._store, ids=lambda: [*dict.fromkeys(ids)]))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        result, spent, was_finished, stale, stored_id = next(self._outcomes)
        if stale:
            self.close()
            raise stale
        if stored_id:
            self._stored_ids.append(stored_id)
        self.skipped += was_finished and self._keyed
        self.counts[result.status] += 1
        if any(spent.values()):
            self.usage = combined(self.usage, spent)
        return cast("Result", result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the batch early: nothing more starts, and the runs in this process are cancelled."""
        self._outcomes.close()


def map_inputs(
    workflow: Workflow,
    inputs: Iterable[Any],
    *,
    workers: int | None = None,
    on: Executor | None = None,
    store: Store | str | os.PathLike[str] | None = None,
    key: Callable[[Any], str | int] | None = None,
    changed: Changed = None,
    rerun: Collection[str] | None = None,
    total_token_budget: int | None = None,
    **run_options: Any,
) -> Batch:
    if isinstance(inputs, Mapping | str | bytes):
        raise InputError(
            f"`map` takes an iterable of inputs, not one {type(inputs).__name__}. Put it in a list"
        )
    if type(inputs).__name__ == "DataFrame":  # to iterate over one gives its columns
        raise InputError(
            '`map` takes an iterable of inputs, not a DataFrame. Pass its rows, as `frame.to_dict("records")`'
        )
    workers, total_token_budget = checked_limits(workers, on, total_token_budget)
    if changed not in (None, "keep", "redo"):
        raise InputError(f'`changed` is "keep", "redo" or None, not {changed!r}')
    if changed and (store is None or key is None):
        raise InputError("`changed` says what becomes of a key's stored run, so it needs `store` and `key`")
    if (rerun := node_ids(compiled_of(workflow), rerun or (), "rerun")) and changed != "redo":
        raise InputError('`rerun` names nodes that a redo runs again, so it needs changed="redo"')
    if key is not None and not callable(key):
        raise InputError(f"`key` is a function from an input to its run id, not {key!r}")
    opened = None if store is None else _opened(store)
    assignment = InputRuns(workflow, opened, run_options, changed, rerun)
    items = _items(iter(inputs), key, stored=store is not None)
    return Batch(
        outcomes_of(assignment, items, on, workers, total_token_budget), workflow, key is not None, opened
    )


def checked_limits(
    workers: int | None, on: Executor | None, total_token_budget: int | None
) -> tuple[int | None, int | None]:
    """Checks the options that `outcomes_of` takes, and returns the two numbers."""
    workers, total_token_budget = whole_number(workers), whole_number(total_token_budget)
    if total_token_budget is not None and (
        type(total_token_budget) is not int or not 0 <= total_token_budget < 2**63
    ):
        raise InputError(f"`total_token_budget` must be a whole number, not {total_token_budget!r}")
    if workers is not None and (type(workers) is not int or workers < 1):
        raise InputError(f"`workers` is a whole number of 1 or more, not {workers!r}")
    if on is not None and not isinstance(on, Executor):
        raise InputError(
            "`on` is a concurrent.futures.Executor, such as a ProcessPoolExecutor or a Dask client's "
            f"`get_executor()`, not {type(on).__name__}"
        )
    return workers, total_token_budget


def _opened(where: Store | str | os.PathLike[str]) -> Repository:
    """Opens the store now, so that its fault is raised once and does not fail each input."""
    (store := repository_of(where)).database.query("SELECT 1")
    return store


def _items(inputs: Iterator[Any], key: Callable[[Any], str | int] | None, *, stored: bool) -> Iterator[Item]:
    # Stored runs get their ids here, so that a chunk which Dask starts again finds them.
    batch = uuid.uuid4().hex[:16]
    for number, input in enumerate(inputs):
        if type(input) is dict:
            input = input.copy()  # a generator may fill the same dict again while this one waits its turn
        try:
            item = Item(
                number, _run_id(key, input) if key else f"{batch}-{number}" if stored else None, input
            )
        except InputError as error:
            item = Item(number, None, error)
        yield item


def _run_id(key: Callable[[Any], str | int], input: Any) -> str:
    try:
        run_id = whole_number(key(input))
    except Exception as error:
        raise InputError(f"`key` failed for this input: {type(error).__name__}: {error}") from error
    if not isinstance(run_id, str | int | uuid.UUID):
        raise InputError(f"`key` must give a text, a whole number or a UUID, not {run_id!r:.80}")
    return str(run_id)


def outcomes_of(
    assignment: Assignment,
    items: Iterator[Item],
    on: Executor | None,
    workers: int | None,
    token_budget: int | None,
) -> Generator[ItemOutcome]:
    """Has workers do an assignment, and yields the outcomes in the order of the items."""
    executor = on or ThreadPoolExecutor(workers or DEFAULT_THREADS, "loopledger-map")
    size = workers or getattr(executor, "_max_workers", _ASSUMED_WORKERS)
    # A second chunk waits for each worker, unless `workers` is there to limit a larger executor, or it
    # would start on a budget that has been spent meanwhile.
    capacity = size if (on and workers) or token_budget is not None else 2 * size
    dispatcher = Dispatcher(assignment, items, executor, size, capacity, token_budget)
    reader = threading.get_ident()
    versions, is_exhausted = assignment.begin(), False
    try:
        yield from dispatcher.outcomes()
        is_exhausted = True
    finally:
        # The garbage collector may end a batch on one of the very threads that would be waited for.
        may_wait = threading.get_ident() == reader
        try:
            dispatcher.stop(wait_for_threads=may_wait)
        finally:
            if on is None:
                executor.shutdown(wait=may_wait)
            # A batch that was left half-way may end long after its last run, and after edits of the user's.
            assignment.end(versions, is_sure=is_exhausted)

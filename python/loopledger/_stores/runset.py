"""`RunSet`, through which users ask questions of many stored runs."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar, overload

from .._definition import did_you_mean
from .._errors import InputError, ResumeError
from .._results import (
    SPENT,
    NodeTallies,
    Overview,
    Prices,
    Row,
    RunContents,
    Spent,
    StoredContents,
    joined,
    node_rows,
    read_noted,
)
from .database import Damaged
from .listing import PAGE, Details
from .overviews import overviews
from .reading import StoredRun, read_each
from .runs import PAUSED, UNDER_WAY, Found
from .selection import Selection

T = TypeVar("T")

_UNFINISHED = (*UNDER_WAY, PAUSED)
_RUN_COLUMNS: tuple[str, ...] = (
    "run_id",
    "key",
    "workflow",
    "status",
    "tags",
    "started_at",
    "finished_at",
    "duration_ms",
)
_RUN_COLUMNS += ("input", "output", "error", "failed_node", *SPENT)
# So many rows are looked at before one is given, to find the outputs that have the name of a column.
_ROWS_AHEAD = 100


class Rows(Sequence[dict[str, Any]]):
    """Rows that are read when they are needed. A loop streams them; `len` or an index loads them all."""

    def __init__(self, read: Callable[[], Iterator[dict[str, Any]]]) -> None:
        self._read = read
        self._loaded: list[dict[str, Any]] | None = None

    def _all(self) -> list[dict[str, Any]]:
        if self._loaded is None:
            self._loaded = [*self._read()]
        return self._loaded

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self._read() if self._loaded is None else self._loaded

    def __len__(self) -> int:
        return len(self._all())

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._all()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rows | list) and self._all() == list(other)

    def __repr__(self) -> str:
        return (
            "<rows, not read yet: give them to list() or pandas.DataFrame()>"
            if self._loaded is None
            else repr(self._loaded)
        )


class RunSet:
    """Some of a store's runs, from `Store.select`, `Batch.runs` or `Session.turns`.

    It holds no runs. Each question reads the store anew, a few hundred runs at a time, and answers with dicts
    that are ready for `pandas.DataFrame`. `len` counts the runs.

    Tokens are given as `input_tokens`, `output_tokens` and `cached_tokens`. `cost` is in US dollars, and None
    if the price of any request is unknown. A damaged run has the status `Damaged` in `rows()`; the other
    questions leave it out, and log a warning.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def rows(self, node: str | None = None) -> Sequence[dict[str, Any]]:
        """Returns a row for each run, or for each record of a node.

        A loop over the rows streams them, so it needs little memory. `len` or an index loads them all.

        Args:
            node: The id of a node in any frame, or the name of a flow's step.

        Returns:
            For a run: `run_id`; `key`, the id that it had before a batch redid it; `workflow`, `status`,
            `tags`, `started_at`, `finished_at`, `duration_ms`, `input`, `output`, `error`, `failed_node`, the
            tokens and `cost`. For a record: what `Result.rows` gives, and `run_id`, `frame`, `attempts`,
            `reused`, the tokens and `cost`.

        Raises:
            InputError: When the rows are read, no run's workflow has such a node.
        """
        if not isinstance(node, str | None):
            raise InputError(f"`node` is a node's id, not {node!r:.80}")
        return Rows(self._run_rows if node is None else lambda: joined(self._node_rows(node), _ROWS_AHEAD))

    def summary(self) -> list[dict[str, Any]]:
        """Returns a row for each node that ran, in any frame.

        Returns:
            `workflow` and `node`; how many `calls` it had, and how many more records were `reused`; its
            `retries` and `failures`; `median_ms` and `p95_ms` of the calls that have a record; and the tokens
            and `cost` of its own requests, without its children's.
        """
        tallies = NodeTallies()
        for _ in self._sound(read_each, lambda found, run: tallies.add(found.row.workflow, run)):
            pass
        return tallies.rows()

    def usage(self, *, by: str | None = None) -> list[dict[str, Any]]:
        """Returns what the runs have spent, for each value of a tag.

        Args:
            by: A tag's name. Without it, there is one row for all the runs.

        Returns:
            The tag's value under its name, the number of `runs`, the tokens and `cost`, in the order of the
            values. Runs without the tag come last, under None.
        """
        if not isinstance(by, str | None):
            raise InputError(f"`by` is a tag's name, not {by!r:.80}")
        spent: dict[str | None, Spent] = defaultdict(Spent, {} if by else {None: Spent()})
        runs, prices = Counter[str | None](), Prices()
        for found, overview in self._sound(partial(overviews, with_values=False), _overview):
            runs[value := found.row.tags.get(by) if by else None] += 1
            spent[value].add(prices.total(overview.charges))
        values = sorted(spent, key=lambda value: (value is None, value))
        return [*joined(({by: v} if by else {}, {"runs": runs[v]} | spent[v].columns()) for v in values)]

    def __len__(self) -> int:
        return self._selection.size()

    def __repr__(self) -> str:
        return f"<RunSet of {self._selection.repository.database.name}>"

    def _repr_html_(self) -> str:
        from .._views.notebook import runs_html

        statuses = Counter(found.status for found in self._selection.listed())
        return runs_html(statuses, RunSet(self._selection.first(PAGE)).summary(), PAGE)

    def _run_rows(self) -> Iterator[dict[str, Any]]:
        prices = Prices()
        for found, seen in self._each(partial(overviews, with_values=True), _overview):
            row, status = found.row, found.status
            if isinstance(seen, Exception):
                yield dict.fromkeys(_RUN_COLUMNS) | {
                    "run_id": row.run_id,
                    "status": "Damaged",
                    "error": str(seen),
                }
                continue
            error, failed_node, finished_at, duration, charges, input, output = seen
            if status in _UNFINISHED:
                finished_at = duration = None
            about = row.run_id, row.first_id or row.run_id, row.workflow, status, row.tags, found.started_at
            values = (
                *about,
                finished_at,
                duration,
                input,
                output,
                error,
                failed_node,
                *prices.total(charges),
            )
            yield dict(zip(_RUN_COLUMNS, values, strict=True))

    def _node_rows(self, node: str) -> Iterator[Row]:
        prices, known, may_exist = Prices(), set[str](), False

        def rows_in(_: Found, run: RunContents) -> list[Row]:
            nonlocal may_exist
            rows = [*node_rows(run, node, prices)]
            if not may_exist:
                known.update(id for graph in run.header.graphs.values() for id in graph["nodes"])
                for _, noted in run.header.starts:  # only these have a flow's steps
                    known.update(
                        id for graph in read_noted(noted)["graphs"].values() for id in graph["nodes"]
                    )
                may_exist = bool(rows) or node in known
            return rows

        for _, rows in self._sound(read_each, rows_in):
            yield from rows
        if known and not may_exist:
            hint = did_you_mean(node, known) or "`summary()` lists those that ran"
            raise InputError(f"these runs' workflows have no node `{node}`; {hint}")

    def _each(
        self, details: Details, read: Callable[[Found, RunContents], T]
    ) -> Iterator[tuple[Found, T | Exception]]:
        """Yields each run's details. Where those are the whole run, it is what `read` makes of that."""
        for found, seen in self._selection.seen(details):
            if isinstance(seen, StoredRun):
                try:
                    # With a copy, the page does not keep each large journal that is read now.
                    seen = read(found, StoredContents(copy(seen)))
                except (Damaged, ResumeError) as damage:
                    seen = damage
            yield found, seen

    def _sound(self, details: Details, read: Callable[[Found, RunContents], T]) -> Iterator[tuple[Found, T]]:
        """Likewise, but leaves out the damaged runs."""
        damaged, first = 0, None
        for found, seen in self._each(details, read):
            if isinstance(seen, Exception):
                damaged, first = damaged + 1, first or seen
            else:
                yield found, seen
        if damaged:
            logging.getLogger("loopledger").warning("left out %d damaged runs. The first: %s", damaged, first)


def _overview(_: Found, run: RunContents) -> Overview:
    return Overview.of(run)


def selection_of(runs: RunSet) -> Selection:
    """Returns the selection behind a public object."""
    return runs._selection  # noqa: SLF001

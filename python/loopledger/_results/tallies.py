"""Adds up what many runs' nodes did, in memory that does not grow with the number of runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from .contents import RunContents
from .prices import Charge, Prices
from .records import Row, frames_of, has_failed, key_of, loops_of, rows_of
from .shape import ROOT
from .usage import charges_of

SPENT: tuple[str, ...] = ("input_tokens", "output_tokens", "cached_tokens", "cost")


class Spent:
    """A sum of tokens and their cost. The cost is None once that of any request is unknown."""

    def __init__(self) -> None:
        self._sums: list[Any] = [0, 0, 0, 0.0]

    def add(self, total: Iterable[float | None]) -> None:
        self._sums = [
            None if a is None or b is None else a + b for a, b in zip(self._sums, total, strict=True)
        ]

    def columns(self) -> dict[str, Any]:
        return dict(zip(SPENT, self._sums, strict=True))


class _Tally:
    """What one node has done."""

    def __init__(self) -> None:
        self.calls = self.reused = self.retries = self.failures = 0
        self.times: Counter[int] = Counter()  # how many calls took so many ms
        self.spent = Spent()

    def columns(self) -> dict[str, Any]:
        counts = {
            "calls": self.calls,
            "reused": self.reused,
            "retries": self.retries,
            "failures": self.failures,
        }
        return (
            counts | {"median_ms": self._quantile(0.5), "p95_ms": self._quantile(0.95)} | self.spent.columns()
        )

    def _quantile(self, share: float) -> float | None:
        """Interpolates between the two nearest times, as NumPy and pandas do."""
        if not self.times:
            return None
        times, place = sorted(self.times), share * (self.times.total() - 1)
        ends = [*zip(accumulate(map(self.times.__getitem__, times)), times, strict=True)]
        low, high = (next((ms for end, ms in ends if end > at), times[-1]) for at in (place, place + 1))
        return round(low + (high - low) * (place % 1), 3)


class NodeTallies:
    """The rows of `RunSet.summary`, to which runs are added one by one."""

    def __init__(self) -> None:
        self._workflows: dict[str, dict[str, _Tally]] = defaultdict(lambda: defaultdict(_Tally))
        self._prices = Prices()

    def add(self, workflow: str, run: RunContents) -> None:
        nodes, report = self._workflows[workflow], run.replayed(window_only=False)
        spendings = report.spendings(False)
        # A model is asked again within one attempt, so its failed requests are retries too.
        refused = Counter([spent["execution"] for spent in spendings if "error" in spent["bill"]])
        for frame, executions in frames_of(report):
            for node, records in executions.items():
                tally = nodes[node]
                for record in records:
                    if not (attempts := record.attempts):
                        tally.reused += 1
                        continue
                    failed = has_failed(record)
                    again = refused.pop(key_of(frame, node, record), 0) - failed if refused else 0
                    tally.calls += 1
                    tally.retries += max(attempts - 1, again)
                    tally.failures += failed
                    tally.times[record.timestamp - record.started_at] += 1
        # A run of an older release tells only of its last failure.
        last = [(f"{run.summary.failed_node}[", 1)] if run.summary.failed_node else []
        for key, attempts in report.failures() or last:
            tally = nodes[_node_in(key)]
            tally.calls += attempts > 0  # it could not start, or a backtest gave it the original's failure
            tally.retries += max(attempts - 1, refused.pop(key, 0) - 1, 0)
            tally.failures += 1
        for key, charge in charges_of(spendings):
            nodes[_node_in(key)].spent.add(self._prices.total([charge]))

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"workflow": workflow, "node": node} | tally.columns()
            for workflow, nodes in sorted(self._workflows.items())
            for node, tally in nodes.items()
        ]


def node_rows(run: RunContents, node: str, prices: Prices) -> Iterator[Row]:
    """Yields a row for each of a node's records, in any frame of a run."""
    report = run.replayed(window_only=False)
    charges: dict[str, list[Charge]] = defaultdict(list)
    for key, charge in charges_of(report.spendings(False)):
        charges[key].append(charge)
    for frame, executions in frames_of(report):
        if node in executions:
            graph = run.header.graphs.get(report.graph_of(frame) or "?" if frame else ROOT)
            for record, (outputs, columns) in rows_of(node, executions, loops_of(graph) if graph else {}):
                place = {"run_id": run.run_id, "frame": frame or None}
                columns.update(attempts=record.attempts, reused=record.reused)
                columns.update(zip(SPENT, prices.total(charges[key_of(frame, node, record)]), strict=True))
                yield outputs, place | columns


def _node_in(key: str) -> str:
    """Returns the node's id in an execution's key."""
    return key.rpartition("[")[0].rpartition("/")[2]

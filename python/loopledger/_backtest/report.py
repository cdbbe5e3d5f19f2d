"""The report of a backtest: totals, scores, and a row for each run."""

from __future__ import annotations

import math
import os
import pickle
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from threading import Lock
from typing import Any, NamedTuple

from .._batch import Usage, combined
from .._results import usage_of
from .._stores import Rows
from .._views import wording
from .._views.notebook import backtest_html
from .._views.report import report_data, report_html
from .findings import Compared

_BYTES_IN_MEMORY = 4 << 20
_OUTCOMES = ("same", "output", "route", "stopped", "failed", "affected")
_SPENT = ("input_tokens", "output_tokens", "cached_tokens", "cost")


class Score(NamedTuple):
    """A score's means, over the runs that have a value both before and after the change.

    Attributes:
        before: The mean for the original runs, or None if there are none.
        after: The mean for the backtest's runs.
        runs: How many runs the means cover.
        errors: For how many runs the function raised, or returned no number.
    """

    before: float | None
    after: float | None
    runs: int
    errors: int

    @property
    def fell(self) -> bool:
        """Whether the mean is lower than it was, by more than rounding."""
        before, after = self.before or 0, self.after or 0
        return after < before and not math.isclose(after, before)


class _Pairs:
    """Sums the numbers that are known both before and after."""

    def __init__(self) -> None:
        self.before = self.after = 0.0
        self.count = self.errors = 0

    def add(self, before: float | None, after: float | None, error: str | None = None) -> None:
        self.errors += error is not None
        if before is not None and after is not None:
            self.before, self.after, self.count = self.before + before, self.after + after, self.count + 1

    def means(self) -> Score:
        means = (total / self.count if self.count else None for total in (self.before, self.after))
        return Score(next(means), next(means), self.count, self.errors)


class BacktestReport:
    """What `Workflow.backtest` found. Printed, or shown in Jupyter, it gives a short summary.

    Attributes:
        name: The name that the backtest's runs are stored under, if they are.
        dry_run: Whether it was a dry run.
        counts: How many runs had each outcome.
        unusable: How many of the chosen runs could not be used, by the reason.
        usage: What this call has spent, in the form of `Result.usage`.
    """

    def __init__(self, name: str | None, workflow: str, dry_run: bool, scores: Iterable[str]) -> None:
        self.name, self.dry_run, self._workflow = name, dry_run, workflow
        self.counts: Counter[str] = Counter()
        self.unusable: Counter[str] = Counter()
        self.usage: dict[str, Any] = usage_of(())
        self._scores, self._costs = {name: _Pairs() for name in scores}, _Pairs()
        self._spent: dict[str, Any] = dict.fromkeys(_SPENT, 0)
        self._untested: set[str] = set()
        self._first_error: str | None = None
        self._causes: Counter[tuple[str, str | None, str | None]] = Counter()
        # There may be more rows than fit in memory.
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    @property
    def scores(self) -> dict[str, Score]:
        """Each score's means, by its name."""
        return {name: pairs.means() for name, pairs in self._scores.items()}

    @property
    def untested(self) -> list[str]:
        """The nodes whose code has changed but that were not `live`, so that the old outcomes stood in."""
        return sorted(self._untested)

    @property
    def estimate(self) -> dict[str, Any] | None:
        """The tokens and the `cost` that a dry run expects the real one to spend. None for a real one."""
        return dict(self._spent) if self.dry_run else None

    @property
    def passed(self) -> bool:
        """Whether some run was tested, none stopped or failed, and no score's mean fell."""
        has_fallen = any(score.fell for score in self.scores.values())
        return bool(self.counts) and not (self.counts["stopped"] or self.counts["failed"] or has_fallen)

    def rows(self) -> Sequence[dict[str, Any]]:
        """Returns a row for each run that could be used, ready for `pandas.DataFrame`.

        Returns:
            The original's `run_id`; the `outcome`; the `node` where it first differs, and the `cause` there;
            the outputs `before` and `after`; the `call` that it stopped at; its `error`; `cost_before` and
            `cost_after`; the `tokens` that the backtest spent on it; `backtest_run_id`; and for each score
            `<name>_before`, `<name>_after` and `<name>_error`.
        """
        return Rows(lambda: (self._row(each) for each in self._each() if each.finding.outcome != "unusable"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one HTML page, which needs no network."""
        page = report_html(page_data(self))
        with open(path, "w", encoding="utf-8") as file:
            file.write(page)

    def __repr__(self) -> str:
        counts = "".join(
            f" {outcome}={self.counts[outcome]}" for outcome in _OUTCOMES if self.counts[outcome]
        )
        return f"<BacktestReport{counts}>"

    def __str__(self) -> str:
        return "\n".join(wording.backtest_lines(self._totals()))

    def _repr_html_(self) -> str:
        return backtest_html(self._totals())

    def _add(self, compared: Compared, spent: Usage) -> None:
        found = compared.finding
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._file.write(pickle.dumps((found._replace(charges=()), *compared[1:])))
        if any(spent.values()):
            self.usage = combined(self.usage, spent)
        if found.outcome == "unusable":
            self.unusable[found.cause or ""] += 1
            return
        self.counts[found.outcome] += 1
        if found.outcome != "same":
            self._causes[found.outcome, found.node, found.cause] += 1
        self._first_error = self._first_error or found.error
        self._costs.add(found.cost_before, found.cost_after)
        if found.spent[0] or found.spent[1] or found.spent[3] != 0:
            self._spent = combined(self._spent, dict(zip(_SPENT, found.spent, strict=True)))
        self._untested.update(found.untested)
        for name, (_, *values) in found.scores.items():
            self._scores.setdefault(name, _Pairs()).add(*values)

    def _each(self) -> Iterator[Compared]:
        position = 0
        while True:
            with self._lock:
                self._file.seek(position)
                try:
                    compared = Compared(*pickle.load(self._file))
                except EOFError:
                    return
                position = self._file.tell()
            yield compared

    def _row(self, compared: Compared) -> dict[str, Any]:
        found, before, after = compared
        row = {
            "run_id": found.run_id,
            "outcome": found.outcome,
            "node": found.node,
            "cause": found.cause,
            "before": None if before is None else before.plain(),
            "after": None if after is None else after.plain(),
            "call": found.call and dict(zip(("node", "before", "after"), found.call, strict=True)),
            "error": found.error,
            "cost_before": found.cost_before,
            "cost_after": found.cost_after,
            "tokens": found.spent[0] + found.spent[1],
            "backtest_run_id": found.stored_as,
        }
        for name in self._scores:
            _, *values = found.scores.get(name, (None,) * 4)
            row |= zip((f"{name}_before", f"{name}_after", f"{name}_error"), values, strict=True)
        return row

    def _totals(self) -> dict[str, Any]:
        """Returns all but the runs, as the views take it."""
        causes = sorted(self._causes.items(), key=lambda each: (-_OUTCOMES.index(each[0][0]), -each[1]))
        return {
            "name": self.name,
            "workflow": self._workflow,
            "dry_run": self.dry_run,
            "counts": {outcome: self.counts[outcome] for outcome in _OUTCOMES if self.counts[outcome]},
            "unusable": dict(self.unusable),
            "untested": self.untested,
            "first_error": self._first_error,
            "spent": self._spent,
            "costs": [self._costs.count, self._costs.before, self._costs.after]
            if self._costs.before or self._costs.after
            else None,
            "scores": {name: score._asdict() | {"fell": score.fell} for name, score in self.scores.items()},
            "causes": [[*cause, count] for cause, count in causes],
        }


def add_to(report: BacktestReport, compared: Compared, spent: Usage) -> None:
    """Adds a run to a report. `spent` is what was paid for it just now."""
    report._add(compared, spent)  # noqa: SLF001


def page_data(report: BacktestReport) -> dict[str, Any]:
    """Returns what `reportView` in `report.js` draws."""
    return report_data(report._totals(), (each.finding._asdict() for each in report._each()))  # noqa: SLF001

"""Makes the backtest's run of each original that a worker is handed, and finds how the two compare."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from .._agent import share_history
from .._batch import NOTHING, Assignment, Item, ItemOutcome, Usage
from .._compile import Compiled
from .._core import Kept
from .._driving import blocking_context
from .._errors import LoopledgerError, NotLoaded, NotRebuilt, ResumeError
from .._results import (
    FINISHED,
    Prices,
    Result,
    Steps,
    Trial,
    charges_of,
    contents_of,
    output_of,
    read_noted,
    stored_result,
)
from .._runs import Permits, Replay, make_job, resume_request, run_request
from .._stores import Damaged, Repository, RunTaken, StoredRun
from .._values import Finder
from .._workflow import Workflow
from .comparison import Comparison, Halts, place_of
from .costs import divided
from .findings import Compared, Finding

Scorer = Callable[[Result], Any]


class Plan(NamedTuple):
    """What a backtest was asked to do."""

    name: str | None  # under which its runs are stored
    live: Sequence[str] | bool
    is_dry: bool
    scores: Mapping[str, tuple[Scorer, str]]  # each with the digest of its code
    takes_any_workflow: bool


class _Unusable(Exception):
    """Has the reason for which an original can't be used, and then any details."""


class Trials(Assignment):
    """All that the runs of a backtest have in common. An item's input is the id of its original's row."""

    def __init__(self, workflow: Workflow, store: Repository, options: dict[str, Any], plan: Plan) -> None:
        super().__init__(workflow, store if plan.name else None, options)
        self._source = store
        self.plan, self._prices = plan, Prices()
        self.permits = Permits(self.compiled, plan.live, plan.is_dry)
        self._untested = lru_cache(maxsize=32)(partial(_untested, self.compiled, self.permits))

    def __reduce__(self) -> tuple[Any, ...]:
        return Trials, (self.workflow, self._source, self.options, self.plan)

    def look_up(self, items: Sequence[Item]) -> dict[int, StoredRun]:
        found = self._source.read_each([item.input for item in items])
        return {each.found.id: each for each in found if isinstance(each, StoredRun)}

    def refusal(self, item: Item, error: Exception) -> ItemOutcome:
        return ItemOutcome(Compared(Finding(item.run_id or "", "failed", cause=str(error), error=str(error))))

    def outcome(self, item: Item, found: dict[int, StoredRun] | None) -> ItemOutcome:
        try:
            outcome = self._compare(item, self._usable(item, found))
        except _Unusable as error:
            reason, *details = error.args
            finding = Finding(item.run_id or "", "unusable", None, reason, *details)
            outcome = ItemOutcome(Compared(finding))
        except LoopledgerError as error:
            outcome = self.refusal(item, error)
        if self.plan.name and not self._stopped.is_set():
            self._source.backtests.note(self.plan.name, {item.input: outcome.result.finding.to_json()})
        return outcome

    def _usable(self, item: Item, found: dict[int, StoredRun] | None) -> tuple[StoredRun, Result]:
        stored: StoredRun | Damaged | None = found.pop(item.input, None) if found else None
        try:
            stored = stored or next(iter(self._source.read_each([item.input])), None)
            if isinstance(stored, Damaged):
                raise stored
            if not stored:
                raise _Unusable("it was deleted meanwhile")
            if stored.status not in FINISHED:
                raise _Unusable(f"it is unfinished ({stored.status})")
            original = stored_result(stored, None)
            header, _ = contents_of(original).header, contents_of(original).report
        except (Damaged, ResumeError) as error:
            raise _Unusable("it is damaged", str(error)) from None
        if not header.starts or header.starts[0][0] > 0:
            raise _Unusable("it began under loopledger 0.1.0, which noted too little")
        names = {header.name, self.compiled.definition.name or None}
        if len(names - {None}) > 1 and not self.plan.takes_any_workflow:
            raise _Unusable(f"it belongs to the workflow `{header.name}`, which `select` does not name")
        return stored, original

    def _compare(self, item: Item, usable: tuple[StoredRun, Result]) -> ItemOutcome:
        stored, original = usable
        _require_classes(contents_of(original).saved.input.fields().values())
        tried, halts, spent = self._try(item, stored, original)
        if tried.status not in FINISHED and not halts:
            _require_classes(step.outputs for step in Steps(original).by_key.values())
        then, now, row = contents_of(original), contents_of(tried), stored.found.row
        base = self._finding(row.backtest, row.original)
        charges = base.charges if base else charges_of(then.report.spendings(False))
        paid = charges_of(now.report.spendings(False))
        comparison = Comparison(original, tried, halts, stored.run_id)
        found = comparison.forecast([key for key, _ in paid]) if self.plan.is_dry else comparison.finding()
        reused, unreached = (
            divided(charges, now.report, paid) if found.outcome != "same" or paid else (charges, ())
        )
        if self.plan.is_dry and any(self._would_go_on(key, given) for key, _, given in halts):
            paid, unreached = [*paid, *unreached], ()
        is_whole = found.outcome not in ("stopped", "failed")
        texts = then.header.starts[0][1], now.header.starts[-1][1]
        found = found._replace(
            cost_before=self._total(charges)[3],
            # A dry run may have stopped short of calls that a fresh run would make.
            cost_after=self._total([*reused, *paid, *(unreached if halts else ())])[3] if is_whole else None,
            spent=self._total(paid),
            scores=self._scores(item, original, tried if is_whole else None),
            untested=self._untested(*texts, tuple(base.untested if base else ())),
            charges=[*reused, *paid] if self.plan.name else (),
            stored_as=tried.run_id if self.plan.name else None,
        )
        after = output_of(tried) if found.outcome in ("same", "output", "route") else None
        return ItemOutcome(Compared(found, output_of(original), after), spent)

    def _would_go_on(self, key: str, given: Kept) -> bool:
        """Returns whether the real backtest makes the call that a dry run stopped at."""
        request = given.fields().get("@request")
        if request is not None and "tool" not in request:
            return True
        node = request.plain()["tool"] if request else place_of(key)[1]
        return self.permits.live is None or any(node == name for _, name in self.permits.live)

    def _total(self, charges: Sequence[Any]) -> tuple[int, int, int, float | None]:
        return self._prices.total(charge for _, charge in charges)

    def _finding(self, name: str | None, original: int) -> Finding | None:
        text = self._source.backtests.finding(name, original) if name else None
        return Finding.from_json(text) if text else None

    def _try(self, item: Item, stored: StoredRun, original: Result) -> tuple[Result, Halts, Usage]:
        """Makes the run, or goes on with the one that an earlier start of the backtest has left."""
        if self.plan.name is None:
            return self._run(item, stored, original, None)
        run_id, pause = f"{self.plan.name}@{item.input}", 0.0
        while True:
            own = self._source.find(run_id)
            if own and own.status in FINISHED:
                return stored_result(own, None), (), NOTHING
            with suppress(RunTaken):
                if own is None or own.status != "Running":
                    return self._run(item, stored, original, own)
            pause = self.wait_for_owner(run_id, pause)

    def _run(
        self, item: Item, stored: StoredRun, original: Result, own: StoredRun | None
    ) -> tuple[Result, Halts, Usage]:
        name, spent_before = self.plan.name, stored_result(own, None).usage if own else NOTHING
        options, context = self.options_for(item, spent_before), blocking_context()
        more: dict[str, Any] = {"replay": Replay(original, permits=self.permits), "is_patient": True}
        if name:
            options = options | {
                "store": self.store,
                "run_id": f"{name}@{item.input}",
                "tags": stored.found.row.tags,
            }
            more["trial"] = Trial(name, item.input)
        if own is None:
            job = make_job(self.compiled, run_request(context, None, options, **more))
            if stored.found.row.history:
                share_history(job, -1)
            result, spent = self.drive(job, None if self.plan.is_dry else NOTHING)
        else:
            try:
                job = make_job(self.compiled, resume_request(context, own.run_id, None, options, **more))
                result, spent = self.drive(job, spent_before)
            except ResumeError as error:  # such as for a live executor whose state was lost
                if isinstance(error, RunTaken):
                    raise
                self._source.delete(own.run_id)
                return self._run(item, stored, original, None)
        return result, job.run.report.halts(), spent

    def _scores(self, item: Item, original: Result, tried: Result | None) -> dict[str, Sequence[Any]]:
        """Scores both runs. A score may ask a model, so one that an earlier start has noted is kept."""
        earlier = self._finding(self.plan.name, item.input) if self.plan.scores else None
        scores: dict[str, Sequence[Any]] = {}
        for name, (scorer, code) in self.plan.scores.items():
            known = earlier.scores.get(name) if earlier else None
            _, before, after, error = known if known and known[0] == code else (None, None, None, None)
            before, error = _score(scorer, original) if before is None else (before, None)
            if tried and after is None:
                after, other_error = _score(scorer, tried)
                error = error or other_error
            scores[name] = code, before, after, error
        return scores


def _score(scorer: Scorer, result: Result) -> tuple[float | bool | None, str | None]:
    """Returns a run's score, or else why it has none."""
    try:
        value = scorer(result)
        if getattr(value, "shape", None) == ():  # a scalar of numpy's
            value = value.item()
        if value is None or isinstance(value, bool):
            return value, None
        if hasattr(value, "__float__") and math.isfinite(value):
            return value if type(value) is int else float(value), None
        return None, f"a score is a number, a bool or None, not {value!r:.80}"
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"


def _require_classes(values: Iterable[Kept]) -> None:
    """A step would get a mapping in place of an object whose class is not loaded."""
    for value in values:
        try:
            if value.has_notes:
                value.exact(Finder())
        except NotLoaded as error:
            raise _Unusable("it holds a class that is not loaded", str(error)) from None
        except NotRebuilt:  # its class was changed, which is for the backtest to try
            continue


def _untested(
    compiled: Compiled, permits: Permits, then: str, now: str, inherited: Sequence[str]
) -> list[str]:
    """Lists the changed nodes that get the original's outcomes. `inherited` are an earlier backtest's."""
    before, after = read_noted(then)["graphs"], read_noted(now)["graphs"]

    def is_changed(graph: str, id: str) -> bool:
        old = before[graph]["nodes"].get(id) if graph in before else None
        return id in inherited or (old is not None and old["version"] != after[graph]["nodes"][id]["version"])

    return sorted(
        {
            spec.id
            for graph, part in (compiled.parts | compiled.tools).items()
            for spec in part.nodes
            if spec.executor
            and not (spec.is_inert or permits.covers(graph, spec))
            and is_changed(graph, spec.id)
        }
    )

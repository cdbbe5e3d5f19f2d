"""Tells which of a store's unfinished runs a workflow can take over."""

from __future__ import annotations

from collections import Counter
from typing import TextIO

from .._errors import LoopledgerError
from .._results import FINISHED, RunHeader, graph_changes
from .._stores import STATUSES, Store
from .._views.wording import counted
from .._workflow import Workflow
from .output import Exit, printable, say
from .storage import store_to_read

_AS_IT_IS, _UPGRADED, _BLOCKED = "can be resumed", "can be upgraded", "can't be taken over"


def report_takeover(out: TextIO, workflow: Workflow, where: str | None) -> Exit:
    store, counts = store_to_read(where), Counter[str]()
    for status in (status for status in STATUSES if status not in FINISHED):
        for run in store.runs(status=status, workflow=workflow.name):
            verdict, reasons = _judged(workflow, store, run.run_id)
            counts[verdict] += 1
            lines = [f"{run.run_id} ({status}) {verdict}", *(f"  {reason}" for reason in reasons)]
            print(printable("\n".join(lines)), file=out)
    parts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    say(f"{counted(counts.total(), 'unfinished run')} of `{workflow.name}`{': ' if parts else ''}{parts}")
    return Exit.FAILED if counts[_BLOCKED] else Exit.SUCCESS


def _judged(workflow: Workflow, store: Store, run_id: str) -> tuple[str, list[str]]:
    try:
        stored = store._load(run_id)
        if obstacles := workflow._jobs.obstacles(stored):
            return _BLOCKED, obstacles
    except LoopledgerError as error:  # one damaged run must not hide the others
        return _BLOCKED, [str(error)]
    changes = graph_changes(RunHeader.from_json(stored.header).graphs, workflow._compiled.header.graphs)
    return _UPGRADED if changes else _AS_IT_IS, []

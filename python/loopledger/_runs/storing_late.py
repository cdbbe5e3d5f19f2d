"""Enters a copy of a paused run in a store."""

from __future__ import annotations

from contextvars import Context

from .._compile import Compiled
from .._core import dump_json
from .._results import Status, contents_of
from .._results.checkpoint import Checkpoint
from .._results.journals import Extras, Journals, Terms
from .assembly import assemble
from .requests import Resume, RunRequest
from .stored_pauses import StoredPauses, ms_until


def store_paused(compiled: Compiled, paused: Checkpoint, store: Journals, run_id: str, terms: Terms) -> None:
    """It is stored as if it had been run there. No executor is called."""
    summary, deps = contents_of(paused).summary, object() if contents_of(paused).header.has_deps else None
    request = RunRequest(
        Context(),
        None,
        Resume(paused),
        terms.timeout,
        store,
        run_id,
        terms.token_budget,
        terms.tags,
        deps,
        reuse=False,
    )
    job = assemble(compiled, request, contents_of(paused))
    assert job.recorder
    writer = store._begin(job.recorder.new_run())
    try:
        opened = ((pause.id, "opened", pause.members()) for pause in summary.pending)
        states = [
            (name, dump_json(state)) for name, state in compiled.roster.states(job.run.report.seats()).items()
        ]
        writer.append(b"", states, Extras(list(StoredPauses(compiled, job.run, {}).changes(opened))))
        writer.finish(Status.Paused, summary.to_json(), None, ms_until(summary.wakes_at))
    finally:
        writer.release()

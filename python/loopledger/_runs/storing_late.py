"""Enters a copy of a paused run in a store."""

from __future__ import annotations

from contextvars import Context

from .._compile import Compiled
from .._core import dump_json
from .._results import Status, contents_of
from .._results.checkpoint import Checkpoint
from .._results.journals import Extras, Journals, Terms
from .recorder import new_run
from .resuming import Changes, resumed_job
from .stored_pauses import StoredPauses, ms_until


def store_paused(compiled: Compiled, paused: Checkpoint, store: Journals, run_id: str, terms: Terms) -> None:
    """It is stored as if it had been run there. No executor is called."""
    summary, has_deps = contents_of(paused).summary, contents_of(paused).header.has_deps
    changes = Changes(deps=object() if has_deps else None, reuse=False)
    job = resumed_job(compiled, paused, changes, None, run_id, Terms(), Context())
    header = job.header
    assert header
    writer = store._begin(new_run(compiled, job.run, header, terms._replace(graph=compiled.fit(has_deps))))
    try:
        opened = ((pause.id, "opened", pause.members()) for pause in summary.pending)
        states = [(name, dump_json(state)) for name, state in compiled.roster.states(job.run.seats()).items()]
        writer.append(b"", states, Extras(list(StoredPauses(compiled, job.run, {}).changes(opened))))
        writer.finish(Status.Paused, summary.to_json(), None, ms_until(summary.wakes_at))
    finally:
        writer.release()

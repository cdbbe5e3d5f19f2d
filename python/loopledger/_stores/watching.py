"""Waits for runs that other processes drive. One thread asks for all who wait, in one statement."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import NamedTuple

from .._errors import StoreError
from .._results import Status
from .database import Database, Execute
from .rows import INTERRUPTED, QUEUED, RUNNING, SEQUENCE_BITS, is_run_id

_POLL_SECONDS = 0.02
_RUNS_A_STATEMENT = 500


class Sight(NamedTuple):
    """A run at one moment."""

    id: int
    keeps_events: bool
    events: int
    is_at_rest: bool  # it has ended, or waits only for answers that nobody has given


class _Watch(NamedTuple):
    run_id: str
    after: int | None
    future: Future[Sight]


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._watches: list[_Watch] = []
        self._thread: threading.Thread | None = None
        self._has_news = threading.Event()

    def until(self, run_id: str, after: int | None = None) -> Future[Sight]:
        """Until the run is at rest, or has events beyond `after`, or keeps none. It can be cancelled."""
        if not is_run_id(run_id):
            raise self._database.error(f"has no run `{run_id}`")
        future: Future[Sight] = Future()
        with self._lock:
            self._watches.append(_Watch(run_id, after, future))
            if not (self._thread and self._thread.is_alive()):  # as after a fork
                self._thread = threading.Thread(target=self._watch, name="loopledger-watcher", daemon=True)
                Context().run(self._thread.start)  # or it might inherit the variables of whoever came first
        self._has_news.set()
        return future

    def _watch(self) -> None:
        while True:
            self._has_news.clear()
            with self._lock:
                watches = self._watches = [watch for watch in self._watches if not watch.future.done()]
                if not watches:
                    self._thread = None
                    return
                watches = watches.copy()
            began = time.monotonic()
            for at in range(0, len(watches), _RUNS_A_STATEMENT):
                self._look_for(watches[at : at + _RUNS_A_STATEMENT])
            # However many wait, the store's other users get most of the time.
            time.sleep(min(3 * (time.monotonic() - began), 1))
            self._has_news.wait(_POLL_SECONDS)

    def _look_for(self, watches: list[_Watch]) -> None:
        database, problem = self._database, None
        try:
            sights = database.run(partial(look, database, [watch.run_id for watch in watches]))
        except Exception as error:
            sights, problem = {}, str(error)
        for run_id, after, future in watches:
            with suppress(InvalidStateError):  # it was cancelled
                if (sight := sights.get(run_id)) is None:
                    future.set_exception(StoreError(problem or str(database.error(f"has no run `{run_id}`"))))
                elif sight.is_at_rest or (
                    after is not None and (sight.events > after or not sight.keeps_events)
                ):
                    future.set_result(sight)


def look(database: Database, run_ids: list[str], execute: Execute) -> dict[str, Sight]:
    run_ids = list(set(run_ids))
    among = f"WHERE run_id IN ({', '.join('?' * len(run_ids))})"
    first = f"(id << {SEQUENCE_BITS})"
    parts = [f"SELECT run_id, id, status, 0, 0, 0 FROM loopledger_runs {among}"]
    if database.has_format_2(execute):
        parts.append(
            "SELECT run_id, id, status, keeps_events, (SELECT max(position) FROM loopledger2_events WHERE "
            f"position BETWEEN {first} AND {first} + {2**SEQUENCE_BITS - 1}) - {first}, "
            f"CASE WHEN wake_at <= {database.now} THEN 1 ELSE sleeps END FROM loopledger2_runs {among}"
        )
    rows = execute(" UNION ALL ".join(parts), run_ids * len(parts)).fetchall()
    return {
        run_id: Sight(id, bool(keeps_events), events or 0, is_at_rest(status, bool(will_wake)))
        for run_id, id, status, keeps_events, events, will_wake in rows
    }


def is_at_rest(status: str, will_wake: bool) -> bool:
    return status not in (QUEUED, RUNNING, INTERRUPTED) and not (status == Status.Paused and will_wake)

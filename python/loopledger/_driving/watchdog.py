"""The one thread that fires the runs' alarms: timeouts, retries, and calls that have waited for a thread."""

from __future__ import annotations

import threading
from contextlib import suppress

from .._core import Run, fire_alarms, forget_parents_runs
from .process import after_fork
from .threads import service_threads, start_daemon

_LONGEST_SLEEP = 3600.0
# Released to wake it. Not a `SimpleQueue`, whose `get` can sleep for ever when its timeout is short.
_asleep = threading.Lock()
_on_duty = threading.Lock()


def wake_watchdog() -> None:
    if not _on_duty.locked():
        start_daemon("loopledger-watchdog", _watch)
    with suppress(RuntimeError):  # it has been woken already
        _asleep.release()


def perform_elsewhere(run: Run) -> None:
    """For effects that run an executor's code, which must not hold up other runs' alarms."""

    def perform() -> bool:
        run.perform_effects()
        return True

    service_threads.submit(perform, run)


def _watch() -> None:
    if _on_duty.acquire(blocking=False):
        while True:
            delay = fire_alarms()
            _asleep.acquire(timeout=_LONGEST_SLEEP if delay is None else min(delay, _LONGEST_SLEEP))


def _forget() -> None:
    global _asleep, _on_duty
    _asleep, _on_duty = threading.Lock(), threading.Lock()
    forget_parents_runs()


after_fork(_forget)

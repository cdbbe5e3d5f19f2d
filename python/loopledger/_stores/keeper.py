"""The thread that syncs a store, renews the leases of its runs and fetches their mail.

It lives only while there are runs.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Protocol

from .._driving import start_daemon
from .._errors import StoreError
from .._results import Listener
from .database import Database, Execute
from .owners import Owner
from .rows import RUNNING

# With the sync itself, this keeps what a power cut can lose to about 50 ms.
SYNC_SECONDS = 0.04

_keepers: weakref.WeakSet[Keeper] = weakref.WeakSet()


class KeptWriter(Protocol):
    """The writer of a run."""

    owner: Owner
    id: int
    failure: Exception | None
    keeps_events: bool
    listener: Listener | None

    def fetch_mail(self) -> None: ...


class Keeper:
    _awake: bool
    _had_a_run = False

    def __init__(self, database: Database) -> None:
        self._database = database
        self._renewal_seconds = database.lease / 4
        self._start_empty()
        _keepers.add(self)

    def add(self, writer: KeptWriter) -> None:
        with self._lock:
            if not self._awake:
                start_daemon("loopledger-store", self._keep)
                self._awake = True
            self._writers.add(writer)
            self._had_a_run = True

    def remove(self, writer: KeptWriter) -> None:
        with self._lock:
            self._writers.discard(writer)

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._writers: set[KeptWriter] = set()
        self._awake = False

    def _keep(self) -> None:
        renewed = time.monotonic()
        while True:
            time.sleep(SYNC_SECONDS)
            self._look_after_runs()
            self._sync()
            with self._lock:
                # Between two short runs it stays, because starting a thread costs more than such a run.
                if not self._writers and not self._had_a_run:
                    self._awake = False
                    return
                self._had_a_run = False
            now = time.monotonic()
            if now - renewed >= self._renewal_seconds:
                with suppress(StoreError):  # the next tick tries again, and the runs report a lasting fault
                    self._database.write(self._renew, patience=0)
                    renewed = now

    def _look_after_runs(self) -> None:
        with self._lock:
            writers = [writer for writer in self._writers if writer.listener]
        if not writers:
            return
        for writer in writers:
            if writer.keeps_events and (listener := writer.listener):
                try:
                    listener.flush()
                except Exception as error:  # the other runs still need this thread
                    listener.stop(error)
        statement = f"SELECT id FROM loopledger2_runs WHERE mail_at <= (SELECT {self._database.now})"
        with suppress(StoreError):
            due = set(self._database.run(lambda execute: execute(statement).fetchall(), patience=0))
            for writer in writers if due else ():
                if (writer.id,) in due:
                    writer.fetch_mail()

    def _sync(self) -> None:
        try:
            self._database.sync(if_written=True)
        except StoreError as error:
            with self._lock:
                for writer in self._writers:
                    writer.failure = error

    def _renew(self, execute: Execute) -> None:
        database = self._database
        with self._lock:
            tokens = ", ".join(str(writer.owner.token) for writer in self._writers)
        if tokens:
            # To wait for a row could deadlock with a group commit, which renews the rows that it changes.
            execute(
                f"UPDATE loopledger2_runs SET lease_until = {database.lease_end}, "
                f"updated_at = {database.now} "
                f"WHERE id IN (SELECT id FROM loopledger2_runs WHERE status = '{RUNNING}' "
                f"AND owner IN ({tokens}) {database.unless_locked})"
            )


def _forget_runs() -> None:
    for keeper in _keepers:
        keeper._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_runs)

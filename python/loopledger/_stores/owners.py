"""Tells whether the owner of a run is alive, by file locks and not by process ids.

A process that owns runs draws a random number, and locks the byte of that number in an empty file. The system
drops the lock when the process dies. An owner's token is that number with a counter appended. A process that
sees the same file, which it knows by the file's *scope*, tests the lock; any other goes by the lease alone.

The locks here belong to one open file, and not to the process. A process loses its ordinary POSIX locks on a
file when it closes any descriptor of it, as a step does that searches or backs up a folder. These survive
that, and still conflict with the ordinary ones. None waits: each raises `OSError` if it can't be had.
"""

from __future__ import annotations

import os
import socket
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .._driving import RLock, after_fork
from .database import Database

if sys.platform == "win32":
    import msvcrt

    HOLD = SHARE = msvcrt.LK_NBLCK
    DROP = msvcrt.LK_UNLCK
    TAKE_TURN, END_TURN = HOLD, DROP

    def lock_bytes(descriptor: int, action: int, start: int, length: int = 1) -> None:
        os.lseek(descriptor, start, os.SEEK_SET)
        msvcrt.locking(descriptor, action, length)

    def lock_file(descriptor: int, action: int, /) -> None:
        lock_bytes(descriptor, action, 2**62)  # a locked byte can't be written, so it is far past the end

else:
    import fcntl
    import struct

    HOLD, SHARE, DROP = fcntl.F_WRLCK, fcntl.F_RDLCK, fcntl.F_UNLCK
    TAKE_TURN, END_TURN = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN
    lock_file = fcntl.flock

    def lock_bytes(descriptor: int, action: int, start: int, length: int = 1) -> None:
        if sys.platform == "darwin":  # where Python may have no name for F_OFD_SETLK
            fcntl.fcntl(descriptor, 90, struct.pack("qqihh", start, length, 0, action, os.SEEK_SET))
        else:
            request = struct.pack("hhqqi4x", action, os.SEEK_SET, start, length, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)


COUNTER_BITS = 22

_FLAGS = os.O_CREAT | os.O_RDWR | getattr(os, "O_NOFOLLOW", 0)
_presences: weakref.WeakSet[Presence] = weakref.WeakSet()


def new_token() -> int:
    """Returns a number by which a write that is made twice recognises its first attempt."""
    return int.from_bytes(os.urandom(7))


def process_of(token: int) -> int:
    """Returns the number of the process that a token belongs to, or 0 if damage has changed its type."""
    return token >> COUNTER_BITS if isinstance(token, int) else 0


class Presence:
    """Shows other processes that this one is alive, for as long as it owns runs in a store."""

    _number: int
    _count: int
    _holder: str  # empty while the file is closed

    def __init__(self, database: Database) -> None:
        self._database = database
        self._descriptor: int | None = None
        self.start_empty()
        _presences.add(self)

    def start_empty(self) -> None:
        self._lock = RLock()
        self._tokens: set[int] = set()
        self._close()

    def take(self) -> tuple[int, str]:
        """Returns a new owner's token, and its `holder`: who it is, and on a second line its scope.

        Call it only when the store is known to be one, since it makes a file beside it.
        """
        with self._lock:
            if not self._holder:
                self._open()
            self._count = (self._count + 1) % (1 << COUNTER_BITS)
            self._tokens.add(token := self._number << COUNTER_BITS | self._count)
            return token, self._holder

    def drop(self, token: int, *, is_abandoned: bool = False) -> None:
        """Ends an ownership. If the store could not be told, a lock on the token's own byte tells of it."""
        with self._lock, suppress(OSError):
            self._tokens.discard(token)
            if is_abandoned and self._descriptor is not None:
                lock_bytes(self._descriptor, HOLD, token)

    def rest(self) -> None:
        """Closes the file if no run is owned."""
        with self._lock:
            if not self._tokens:
                self._close()

    def _open(self) -> None:
        self._number, self._count, scope = int.from_bytes(os.urandom(5)) | 1 << 39, 0, ""
        with suppress(OSError):  # with nowhere to write, leases alone decide
            self._descriptor, found = _open_lock_file(self._database)
            lock_bytes(self._descriptor, HOLD, self._number)
            scope = found
        self._holder = f"process {os.getpid()} on {socket.gethostname()}\n{scope}"

    def _close(self) -> None:
        descriptor, self._descriptor, self._holder = self._descriptor, None, ""
        if descriptor is not None:
            os.close(descriptor)

    def __del__(self) -> None:
        with suppress(Exception):  # the interpreter may be shutting down
            self._close()


def gone_among(database: Database, owners: Iterable[tuple[int, str]]) -> set[int]:
    """Of some pairs of a token and a holder, returns the tokens whose owners are known to be gone."""
    gone: set[int] = set()
    if owners := list(owners):
        with suppress(OSError):
            descriptor, scope = _open_lock_file(database)
            try:
                for token, holder in owners:
                    if str(holder).partition("\n")[2] == scope and (
                        not _is_locked(descriptor, abs(process_of(token))) or _is_locked(descriptor, token)
                    ):
                        gone.add(token)
            finally:
                os.close(descriptor)
    return gone


def _is_locked(descriptor: int, byte: int) -> bool:
    try:
        lock_bytes(descriptor, SHARE, byte)
    except (BlockingIOError, PermissionError):
        return True
    lock_bytes(descriptor, DROP, byte)
    return False


def _open_lock_file(database: Database) -> tuple[int, str]:
    if database.lock_file is None:
        raise FileNotFoundError
    descriptor = os.open(database.lock_file, _FLAGS, 0o600)
    if not database.is_remote:  # all who share a SQLite file share this one too, in whatever container
        return descriptor, "file"
    file = os.fstat(descriptor)
    return descriptor, f"{_host()} {file.st_dev} {file.st_ino} {file.st_ctime_ns}"


@cache
def _host() -> str:
    """Names this machine. Machines made from one image share a name and every file, but not a boot's id."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{socket.gethostname()} {boot.read_text().strip() if boot.exists() else ''}"


def _forget_parents_locks() -> None:
    """A forked process shares its parent's locks, and would keep a dead parent's runs from being taken."""
    for presence in _presences:
        presence.start_empty()


after_fork(_forget_parents_locks)

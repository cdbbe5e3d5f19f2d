"""Files that last as long as the process, and the SQLite settings that all stored runs share."""

import functools
import itertools
import sqlite3
import tempfile
from pathlib import Path

_RAM_DISK = Path("/dev/shm")
_numbers = itertools.count()


@functools.cache
def _folder(in_memory: bool) -> tempfile.TemporaryDirectory[str]:
    parent = _RAM_DISK if in_memory and _RAM_DISK.is_dir() else None
    return tempfile.TemporaryDirectory(prefix="loopledger-bench-", dir=parent, ignore_cleanup_errors=True)


def new_path(suffix: str = "", in_memory: bool = False) -> Path:
    return Path(_folder(in_memory).name, f"{next(_numbers)}{suffix}")


def new_database(path: Path | None = None) -> sqlite3.Connection:
    """A connection with loopledger's own settings, so that no one waits for the disk more than another."""
    connection = sqlite3.connect(path or new_path(".db"), check_same_thread=False)
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")
    return connection

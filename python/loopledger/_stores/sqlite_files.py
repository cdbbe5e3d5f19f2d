"""Keeps a SQLite store whole, whatever else the process does with its files, and notices if they are lost.

SQLite's own locks vanish when a step opens and closes one of the files. Another process then takes itself
for the last user and deletes the log, or writes at the same time. So each lock that matters is held a
second time, in a kind that survives. The offsets are those of SQLite's file format, which never changes.
"""

from __future__ import annotations

import os
import sqlite3
import struct
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import BinaryIO

from .._driving import RLock
from .owners import DROP, SHARE, lock_bytes

# By the file's ending: the bytes on which each connection holds a shared lock for as long as it is open.
# On Windows those locks can't be lost.
_IN_USE = {} if sys.platform == "win32" else {"": (0x40000002, 510), "-shm": (128, 1)}
_INDEX_HEADER = struct.Struct("=14xHI12x8s")  # page size, frames, salt
_LOG_HEADER, _FRAME_HEADER, _LOG_SALT = 32, 24, slice(16, 24)
_PAGE_HEADER = struct.Struct(">B2xHH")  # the kind of page, how many cells it has, and where they start
_INTERIOR, _LEAF = (2, 5), (10, 13)
_PAGE_NUMBER = struct.Struct(">I")


class _InUse:
    """Shows that this process uses a store. Its connections share one, since closing it drops their locks."""

    def __init__(self, path: str) -> None:
        # Held here, the files stay open until a store that is garbage has closed them itself.
        self.users: set[Files] = set()
        self.files: dict[str, BinaryIO] = {}
        with ExitStack() as opened:
            for ending, span in _IN_USE.items():
                self.files[ending] = opened.enter_context(open(path + ending, "rb", buffering=0))
                lock_bytes(self.files[ending].fileno(), SHARE, *span)
            self.close = opened.pop_all().close

    def unlock(self) -> None:
        for ending, file in self.files.items():
            lock_bytes(file.fileno(), DROP, *_IN_USE[ending])


_in_use: dict[tuple[int, int], _InUse] = {}
_mutex = RLock()  # a store may be collected, and so closed, while another is opened


class Files:
    """The files of one open connection."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._opened = {ending: os.stat(path + ending) for ending in ("", "-wal", "-shm")}
        self._key = self._opened["-shm"].st_dev, self._opened["-shm"].st_ino
        # SQLite holds no locks on its log, which leaves it free for writers to take turns on.
        # Windows syncs only a file that is open for writing.
        self.log = open(f"{path}-wal", "r+b" if sys.platform == "win32" else "rb", buffering=0)  # noqa: SIM115
        try:
            with _mutex:
                self._use = _in_use[self._key] = _in_use.get(self._key) or _InUse(path)
                self._use.users.add(self)
        except BaseException:
            self.log.close()
            raise

    def close(self, connection: sqlite3.Connection) -> None:
        """Closes them. The last connection moves the log into the database, and deletes the others."""
        self.log.close()
        with _mutex:
            self._use.users.remove(self)
            if self._use.users:
                return connection.close()
            del _in_use[self._key]
            # A log that has taken the place of ours holds other processes' runs: the locks protect it.
            if self._is_same("-wal") or not os.path.exists(f"{self._path}-wal"):
                self._use.unlock()
            connection.close()
            self._use.close()

    def are_in_place(self) -> bool:
        return all(map(self._is_same, self._opened))

    def is_log_whole(self) -> bool:
        """Tells whether the log is the one that its index describes, and was not cut or overwritten."""
        if sys.platform == "win32":
            return True
        index, log = self._use.files["-shm"].fileno(), self.log.fileno()
        while True:
            header = os.pread(index, _INDEX_HEADER.size, 0)
            salt, size = os.pread(log, _LOG_HEADER, 0)[_LOG_SALT], os.fstat(log).st_size
            if header == os.pread(index, _INDEX_HEADER.size, 0):  # or else somebody wrote meanwhile
                break
        if len(header) < _INDEX_HEADER.size:
            return False
        page, frames, expected = _INDEX_HEADER.unpack(header)
        return not frames or (salt == expected and size >= _LOG_HEADER + frames * (_FRAME_HEADER + page))

    def _is_same(self, ending: str) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat(self._path + ending), self._opened[ending])
        return False


def blank_gaps(path: str, page_size: int, roots: Iterable[int]) -> None:
    """Blanks the unused middle of each page. The log must be empty, and nobody may write meanwhile.

    When SQLite moves rows between pages it can leave their old copies there, even with `secure_delete`: of
    runs that wrote in turns, one in fifteen left something. Its own cure, `VACUUM`, writes the whole file
    twice and keeps writers out all the while. This reads only the trees, and not the pages that hold large
    values. The layout is that of "B-tree Pages" in SQLite's file format. Readers never look at these bytes.
    """
    waiting, seen, zeros = list(roots), {0, 1}, bytes(page_size)  # page 1 has only the schema
    with open(path, "r+b", buffering=0) as file:
        while waiting:
            if (number := waiting.pop()) in seen:
                continue
            seen.add(number)
            offset = file.seek((number - 1) * page_size)
            page = file.read(page_size)
            if len(page) < page_size or not (layout := _layout(page)):
                continue
            start, end, children = layout
            waiting += children
            if not zeros.startswith(page[start:end]):
                file.seek(offset + start)
                file.write(zeros[start:end])
        os.fsync(file)


def _layout(page: bytes) -> tuple[int, int, list[int]] | None:
    """Returns where a page's gap starts and ends, and the pages below it; or None if it is damaged."""
    kind, count, end = _PAGE_HEADER.unpack_from(page)
    header, end = 12 if kind in _INTERIOR else 8, end or 65536
    start = header + 2 * count
    if kind not in _INTERIOR + _LEAF or not start <= end <= len(page):
        return None
    cells = struct.unpack_from(f">{count}H", page, header)
    if cells and not end <= min(cells) <= max(cells) <= len(page) - _PAGE_NUMBER.size:
        return None
    # The rightmost child is named in the header, and each other one at the start of a cell.
    places = (8, *cells) if kind in _INTERIOR else ()
    return start, end, [_PAGE_NUMBER.unpack_from(page, place)[0] for place in places]

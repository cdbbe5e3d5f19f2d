"""Chats' messages, each kept once however many runs have them as their input.

A history is a chain of links, each with the messages that it adds to the one before. A run names the last
link of its own, and a link lasts as long as a run or another link needs it. So a run holds, and keeps from
being deleted, exactly what it would if it had a copy.
"""

from __future__ import annotations

import hashlib
from itertools import accumulate

from .._core import digest, history_facts, pack_row, pack_value, unpack_rows
from .._results import History
from .database import Sql
from .runs import Row
from .schema import CHECKSUM_BYTES

_KEYS_A_QUERY = 32

# A base is older than its link. To ask for that ends the walk even in a damaged table.
_CHAIN = """WITH RECURSIVE chain (id, base, data) AS (
    SELECT id, base, data FROM loopledger3_histories WHERE key = ?
    UNION ALL
    SELECT h.id, h.base, h.data FROM loopledger3_histories h JOIN chain c ON h.id = c.base AND h.id < c.id)
SELECT data FROM chain ORDER BY id"""


class Addition:
    """A history on its way into the store."""

    def __init__(self, history: History) -> None:
        self._packed = [*map(pack_value, history.messages.items() or ())]
        self._keys = list(accumulate(self._packed, _next_key, initial=b""))
        self._digest = digest(history.messages)

    def named_in(self, row: Row) -> Row:
        return row._replace(history=self._keys[-1].hex(), history_digest=self._digest)

    def write(self, sql: Sql) -> None:
        known, base, checksum = self._longest_known(sql)
        if known < len(self._packed):
            row, _ = pack_row(checksum, b"".join(self._packed[known:]))
            sql.execute(
                "INSERT INTO loopledger3_histories (key, base, data) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (self._keys[-1], base, row),
            )

    def _longest_known(self, sql: Sql) -> tuple[int, int | None, bytes]:
        """Returns how many of the messages the store has, and the id and the checksum of their last link."""
        for end in range(len(self._keys), 0, -_KEYS_A_QUERY):
            start = max(end - _KEYS_A_QUERY, 0)
            keys = self._keys[start:end]
            statement = (
                f"SELECT key, id, substr(data, 1, {CHECKSUM_BYTES}) FROM loopledger3_histories "
                f"WHERE key IN ({', '.join('?' * len(keys))})"
            )
            if found := sql.execute(statement, keys).fetchall():
                return max((start + keys.index(key), id, checksum) for key, id, checksum in found)
        return 0, None, b""


def _next_key(before: bytes, message: bytes) -> bytes:
    # Users write these messages, and must not be able to make a key that leads to another's.
    return hashlib.sha256(before + message).digest()[:16]


def facts(sql: Sql, key: str, digest: str) -> bytes | None:
    """Returns the facts that go before the journal of a run with this history, or None if it is damaged."""
    rows = [row for (row,) in sql.rows(_CHAIN, bytes.fromhex(key))]
    messages = unpack_rows(b"", [row for row in rows if isinstance(row, bytes)], len(rows))
    return history_facts(digest, messages) if messages else None


def release(sql: Sql, key: str) -> None:
    """Deletes the links that no run needs any more. The transaction must be exclusive."""
    found = sql.rows("SELECT id, key, base FROM loopledger3_histories WHERE key = ?", bytes.fromhex(key))
    while found:
        [(id, own_key, base)] = found
        statement = (
            "DELETE FROM loopledger3_histories WHERE id = ? "
            "AND NOT EXISTS (SELECT 1 FROM loopledger3_histories later WHERE later.base = ?) "
            "AND NOT EXISTS (SELECT 1 FROM loopledger3_runs WHERE history = ? AND history <> '')"
        )
        if not sql.change(statement, id, id, own_key.hex()):
            return
        found = sql.rows("SELECT id, key, base FROM loopledger3_histories WHERE id = ?", base or 0)

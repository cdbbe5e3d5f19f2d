"""The workflow that was in force at each start and resume of a run. Each distinct text is kept once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .database import Database, Execute
from .rows import decode, encode, positions, seal

_RANGE = "FROM loopledger2_starts WHERE position BETWEEN ? AND ?"
Texts = dict[bytes, str]


class Start(NamedTuple):
    counter: int  # the number of the run's next record at that time
    definition: str
    header: str


def add(execute: Execute, run: int, run_id: str, number: int, start: Start) -> None:
    digests = _digest_of_text(start.definition), _digest_of_text(start.header)
    known = execute("SELECT digest FROM loopledger2_texts WHERE digest IN (?, ?)", digests).fetchall()
    for digest, text in zip(digests, start[1:], strict=True):
        if (digest,) not in known:
            execute(
                "INSERT INTO loopledger2_texts VALUES (?, ?) ON CONFLICT DO NOTHING", (digest, encode(text))
            )
    execute(
        "INSERT INTO loopledger2_starts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (positions(run)[0] + number, start.counter, *digests, seal(run_id, number, start.counter, *digests)),
    )


def read(
    database: Database, execute: Execute, run: int, run_id: str, numbers: range, texts: Texts | None = None
) -> list[Start]:
    """`texts` has those that were read before, and gets the others."""
    first = positions(run)[0]
    statement = f"SELECT counter, definition, header, seal {_RANGE} ORDER BY position"
    rows = execute(statement, (first + numbers[0], first + numbers[-1])).fetchall()
    return checked(database, execute, run_id, numbers, rows, texts)


def checked(
    database: Database,
    execute: Execute,
    run_id: str,
    numbers: range,
    rows: Sequence[Sequence[Any]],
    texts: Texts | None,
) -> list[Start]:
    if len(rows) != len(numbers) or any(
        row[3] != seal(run_id, number, *row[:3]) for number, row in zip(numbers, rows, strict=True)
    ):
        raise database.damaged(run_id, "the workflows")
    texts = {} if texts is None else texts
    for digest in {digest for row in rows for digest in row[1:3]} - texts.keys():
        found = execute("SELECT text FROM loopledger2_texts WHERE digest = ?", (digest,)).fetchall()
        if not found or not isinstance(text := found[0][0], bytes) or _digest(text) != digest:
            raise database.damaged(run_id, "the workflows")
        texts[digest] = decode(text)
    return [Start(counter, texts[definition], texts[header]) for counter, definition, header, _ in rows]


def may_hold_a_run(execute: Execute, run: int) -> bool:
    """The header of a run that reuses another can have all of that one."""
    statement = f"SELECT text FROM loopledger2_texts WHERE digest IN (SELECT header {_RANGE})"
    headers = execute(statement, positions(run)).fetchall()
    return any(not isinstance(text, bytes) or b'"reuse"' in text for (text,) in headers)


def delete(execute: Execute, run: int, with_texts: bool = True) -> None:
    """Texts need an exclusive transaction, so that no run begins with one just as it is being removed."""
    rows = execute(f"SELECT definition, header {_RANGE}", positions(run)).fetchall() if with_texts else ()
    execute(f"DELETE {_RANGE}", positions(run))
    for digest in {digest for row in rows for digest in row}:
        execute(
            "DELETE FROM loopledger2_texts WHERE digest = ? "
            "AND NOT EXISTS (SELECT 1 FROM loopledger2_starts WHERE definition = ?) "
            "AND NOT EXISTS (SELECT 1 FROM loopledger2_starts WHERE header = ?)",
            (digest,) * 3,
        )


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()[:16]


@lru_cache(maxsize=32)
def _digest_of_text(text: str) -> bytes:
    return _digest(encode(text))

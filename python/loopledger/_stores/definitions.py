"""Which of a run's definitions made a record."""

from __future__ import annotations

from .._core import Record
from .._errors import InputError
from .._results import contents_of, record_number, stored_result
from .reading import StoredRun


def definition_of(stored: StoredRun, record: Record | str) -> str:
    short_id = record.short_id if isinstance(record, Record) else record
    number = record_number(short_id) if isinstance(short_id, str) else None
    if number is None or number >= contents_of(stored_result(stored, None)).summary.records:
        raise InputError(f"run `{stored.run_id}` has no record with the short id {short_id!r:.80}")
    for start in reversed(stored.starts):
        if start.counter <= number:
            return start.definition
    raise InputError(
        f"record `{short_id}` was made before run `{stored.run_id}` came into the store from a checkpoint, "
        "which holds no definition"
    )

"""The id of each line's run, by which `--each` finds it again."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._batch import data_of
from .._definition import field_changes, whole_number
from .._errors import InputError
from .._results import FINISHED, RunHeader, contents_of, stored_result
from .._stores import Store, StoredRun
from .._workflow import Workflow

_DIGITS = 20
# Release 0.1.0 hashed the workflow's text and the line's place too, so its runs are found by their input.
_RELEASED_ID = re.compile(r"[0-9a-f]{24}")


class LineKeys:
    def __init__(self, workflow: Workflow, store: Store, field: str | None) -> None:
        self._workflow = workflow
        self._store = store
        self._field = field
        self._seen: Counter[bytes] = Counter()
        self._inputs_by_key: dict[str, bytes] = {}
        self._released = self._released_runs()

    def of(self, input: Mapping[str, Any]) -> str:
        """Must be asked once for each line, in order."""
        digest = _digest(input)
        if self._field is None:
            self._seen[digest] += 1
            identity = ascii((self._workflow.name, digest, self._seen[digest]))
            key = hashlib.sha256(identity.encode()).hexdigest()[:_DIGITS]
        else:
            key = self._given_key(self._field, input, digest)
        found = self._released and self._released.get(self._with_defaults(input))
        if found and not self._store._status_of(key, self._workflow.name):
            return found[0] if self._field else found.popleft()
        return key

    def _given_key(self, field: str, input: Mapping[str, Any], digest: bytes) -> str:
        value = whole_number(input.get(field))
        if value in (None, ""):
            raise InputError(f"it has no `{field}`, which --key names")
        if type(value) not in (str, int):
            raise InputError(f"its `{field}`, which --key names, must be text or a whole number")
        if self._inputs_by_key.setdefault(str(value), digest) != digest:
            raise InputError(f"an earlier line with another input has the same `{field}`, which --key names")
        return str(value)

    def _with_defaults(self, input: Mapping[str, Any]) -> bytes:
        with suppress(InputError):
            input = {**input, **field_changes(self._workflow._definition.input_fields, input, "input")}
        return _digest(input)

    def _is_released(self, stored: StoredRun) -> bool:
        """Or it has replaced one that was. Other ids of that form come from `--key`."""
        has_versions = RunHeader.from_json(stored.starts[0].header).starts
        return not has_versions or self._store._last_superseded(stored.run_id) is not None

    def _released_runs(self) -> dict[bytes, deque[str]]:
        """Each edit made new runs. Those of today's text come first, and of those the finished."""
        today, found = data_of(self._workflow._source.redacted_text()), []
        for run_id in self._store._ids_of_length(self._workflow.name, 24):
            if _RELEASED_ID.fullmatch(run_id) and self._is_released(stored := self._store._load(run_id)):
                result = stored_result(stored, None)
                at_first = contents_of(result).saved.before("a")
                rank = data_of(stored.starts[0].definition) != today, stored.status not in FINISHED
                found.append(
                    (
                        rank,
                        run_id,
                        self._with_defaults(at_first.input.plain() if at_first else result.read("input")),
                    )
                )
        by_input = defaultdict[bytes, deque[str]](deque)
        for _, run_id, digest in sorted(found):
            by_input[digest].append(run_id)
        return by_input


def _digest(input: Mapping[str, Any]) -> bytes:
    """Neither the order of the keys counts, nor `2.0` against `2`."""
    plain = json.loads(json.dumps(input, default=str), parse_float=lambda text: whole_number(float(text)))
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).digest()[:16]

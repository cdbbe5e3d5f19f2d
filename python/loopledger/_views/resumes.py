"""What had changed when a run was resumed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from .._results import Result, contents_of, read_noted, what_changed
from .wording import counted


def changes_at_resumes(result: Result) -> Iterator[str]:
    for (_, before), (counter, after) in pairwise(contents_of(result).header.starts):
        changes = what_changed(read_noted(before), read_noted(after)) or ["the graph"]
        yield f"Resumed after {counted(counter, 'record')} with changes: {'; '.join(changes)}"

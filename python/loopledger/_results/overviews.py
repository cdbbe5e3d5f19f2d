"""What a table of runs shows of each. A store keeps it with a run's ending, to spare readers the journal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core import Kept, dump_json
from .contents import RunContents
from .prices import Charge
from .usage import charges_of

# A store keeps a value of this size only once, in the journal.
_LARGE_VALUE = 4096


class Overview(NamedTuple):
    """How a run ended, and what it spent. `input` and `output` are None where they were not kept."""

    error: str | None = None
    failed_node: str | None = None
    finished_at: int | None = None
    duration_ms: int | None = None
    charges: Sequence[Charge] = ()
    input: Any = None
    output: Any = None

    @classmethod
    def from_json(cls, text: str) -> Overview:
        return cls._make(Kept.from_json(text).plain())

    @classmethod
    def of(cls, run: RunContents) -> Overview:
        """Works it out from the run's records."""
        return cls(*_facts(run), run.report.input().plain(), run.output().plain())


def overview_json(run: RunContents, with_input: bool) -> str:
    """Returns a run's overview as a store keeps it, without a large input or output."""
    input, output = run.report.input(), run.output()
    kept_input = input if with_input and input.size < _LARGE_VALUE else None
    return dump_json([*_facts(run), kept_input, output if output.size < _LARGE_VALUE else None])


def _facts(run: RunContents) -> tuple[str | None, str | None, int, int, list[Charge]]:
    error, failed_node, started_at, finished_at = run.summary[:4]
    spendings = run.report.spendings(False)
    charges = [charge for _, charge in charges_of(spendings)] if spendings else []
    return error, failed_node, finished_at, finished_at - started_at, charges

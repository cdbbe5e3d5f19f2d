"""What a backtest finds out about one run. A store keeps it as JSON, so a report needs no workflow."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .._core import Kept
from .._results import Charge

Outcome = Literal["same", "output", "route", "stopped", "failed", "affected", "unusable"]
Spending = tuple[int, int, int, float | None]
"""Input, output and cached tokens, and their cost."""


class Change(NamedTuple):
    """Two values that the page compares, as JSON data. Large ones are cut down to where they differ."""

    title: str
    before: Any
    after: Any


class Finding(NamedTuple):
    """How a backtest's run compares with its original."""

    run_id: str  # the original's
    outcome: Outcome
    node: str | None = None  # where it first differs
    cause: str | None = None  # what was changed there; or why the original is unusable
    error: str | None = None
    call: Change | None = None  # the one that it stopped at, under its node's name
    changes: Sequence[Change] = ()
    cost_before: float | None = None
    cost_after: float | None = None  # with the reused model calls at their old price
    spent: Spending = (0, 0, 0, 0.0)  # in a dry run, an estimate
    # By name: the digest of the function, its values before and after, and the text of its error.
    scores: Mapping[str, Sequence[Any]] = {}
    untested: Sequence[str] = ()
    charges: Sequence[tuple[str, Charge]] = ()  # behind `cost_after`, for a backtest that builds on this one
    stored_as: str | None = None  # the id of the backtest's own run

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Finding:
        found = cls(**json.loads(text))
        return found._replace(
            call=found.call and Change(*found.call), changes=[Change(*each) for each in found.changes]
        )


class Compared(NamedTuple):
    """A finding with the outputs of both runs."""

    finding: Finding
    before: Kept | None = None
    after: Kept | None = None

"""Reads the overviews of a page of runs: from their endings, or else from their journals."""

from __future__ import annotations

from collections.abc import Sequence

from .._results import Overview
from .database import Damaged, Sql
from .reading import StoredRun, read_each
from .runs import UNDER_WAY, Found
from .schema import decode, seal, sum_of

_KEPT = "SELECT run, overview_sum, overview FROM GIVEN(id) CROSS JOIN loopledger3_endings WHERE run = v.id"


def overviews(sql: Sql, page: Sequence[Found], *, with_values: bool) -> list[Overview | StoredRun | Damaged]:
    """Returns each run's overview, or else the run to work it out from.

    `with_values` says that an overview must have the run's input and output.
    """
    kept = {id: (mixed, data) for id, mixed, data in sql.rows_each(_KEPT, [(found.id,) for found in page])}
    read: dict[int, Overview | StoredRun | Damaged] = {}
    for found in page:
        row, (mixed, data) = found.row, kept.get(found.id, (0, b""))
        # A run that has gone on since, or was cancelled, still has its last ending.
        is_current = data and row.status not in UNDER_WAY and not row.is_cancelled
        if is_current and found.seal == seal(*row) and (sum_of(data) or 0) ^ row.summary_sum == mixed:
            overview = Overview.from_json(decode(data))
            if not with_values or (overview.input is not None and overview.output is not None):
                read[found.id] = overview
    others = [found for found in page if found.id not in read]
    read.update(zip([found.id for found in others], read_each(sql, others), strict=True))
    return [read[found.id] for found in page]

"""Works out what a run would cost with the change, although its backtest pays only for what is new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .._core import Report
from .._results import Charge, executions_of
from .comparison import place_of

Charges = Sequence[tuple[str, Charge]]
"""Each request's charge, after the key of the execution that made it."""

_TOOK = "@took "


def divided(charges: Charges, tried: Report, paid: Charges) -> tuple[Charges, Charges]:
    """Returns the original's charges for what the backtest's run reused, and for what it never came to.

    The first are under the keys that they have in that run.
    """
    moves = {name.removeprefix(_TOOK): owner for owner, name, _ in tried.memos(_TOOK)}
    replies = Counter(owner for owner, _, _ in tried.memos("reply "))
    asked = Counter(key for key, _ in paid)
    left = replies - asked
    reused, unreached = [], []
    for earlier_key, charge in charges:
        key = _moved(earlier_key, moves)
        if left[key] > 0 or (key not in replies and key not in asked and _has_record(tried, key)):
            left[key] -= 1
            reused.append((key, charge))
        elif key not in asked or asked[key] <= 0:
            unreached.append((key, charge))
        else:
            asked[key] -= 1
    return reused, unreached


def _moved(key: str, moves: dict[str, str]) -> str:
    above = key
    while above and above not in moves:
        above = above[: above.rfind("]/") + 1]
    return moves[above] + key[len(above) :] if above else key


def _has_record(run: Report, key: str) -> bool:
    frame, node = place_of(key)
    index = key[:-1].rpartition("[")[2]
    ledger = run.frame(frame) if frame else run
    return ledger is not None and int(index) < len(executions_of(ledger).get(node, ()))

"""Decides what becomes of a run whose worker could not finish it: when it is tried again, and when it fails.

A crash says nothing about which of the process's runs caused it. So a run that has used up its tries fails
only if it was alone at the last. Else it is tried beside fewer and fewer others, until it is.
"""

from __future__ import annotations

import errno
import json
import random
from typing import NamedTuple, Self

from .._stores import Unavailable

FIRST_WAIT = 0.1
LONGEST_WAIT = 30.0

_OUTAGE_SECONDS = 600
_TRIES_A_RECOVERY = 10
_SHRINKING = 4  # how many times fewer runs a suspect has beside it at each further try

_chance = random.SystemRandom()


class Setbacks(NamedTuple):
    """What has gone wrong since a run last gained a record. The store keeps it with the run."""

    owner: int = 0  # the token of the last take that it covers
    records: int = 0
    strikes: int = 0  # takes in a row that stored nothing
    tries: int = 0  # takes that were interrupted, even if they stored memos
    company: int = 0  # how many runs its process had at the last of those
    waited: float = 0.0  # seconds spent on trouble that is not the run's own

    @classmethod
    def from_json(cls, text: str | None) -> Self:
        try:
            return cls(*[number + 0 for number in json.loads(text or "[]")])
        except (TypeError, ValueError):  # no checksum covers it, and no result rests on it
            return cls()

    def to_json(self) -> str:
        return json.dumps(self)

    def at(self, owner: int, records: int) -> Setbacks:
        """Returns it for a take that ended with so many records. A new record clears the past."""
        return (self if records == self.records else Setbacks(records=records))._replace(owner=owner)

    def excusing(self, owner: int) -> str:
        """Returns it as JSON, with the end of this owner's take marked as no interruption."""
        return self._replace(owner=owner).to_json()

    def after_interruption(self, has_stored: bool, company: int, limit: int) -> tuple[Setbacks, float]:
        """Counts an interrupted take. Also returns the seconds until the next."""
        strikes = 0 if has_stored else self.strikes + 1
        company = min(company, self.room(limit) or company)
        wait = (
            min(FIRST_WAIT * 2 ** min(strikes - 1, 20), LONGEST_WAIT) * _chance.uniform(1, 2)
            if strikes
            else 0
        )
        after = self._replace(strikes=strikes, tries=self.tries + 1, company=company)
        return after, 0 if after.verdict(limit) else wait

    def after_outage(self) -> tuple[Setbacks, float]:
        """Counts a take that failed for another's fault. Also returns the seconds until the next."""
        wait = min(self.waited + FIRST_WAIT, LONGEST_WAIT)
        return self._replace(waited=self.waited + wait), wait

    def is_out_of_patience(self) -> bool:
        return self.waited >= _OUTAGE_SECONDS

    def room(self, limit: int) -> int | None:
        """Returns how many runs the worker may have during the next try, or None for any number."""
        return max(1, self.company // _SHRINKING) if self.strikes >= limit else None

    def verdict(self, limit: int) -> str | None:
        """Returns why the run must not be tried again, if so. `limit` is the worker's `max_recoveries`."""
        if self.strikes >= limit and self.company == 1:
            return f"it was interrupted {self.strikes} times with no progress"
        if self.tries >= _TRIES_A_RECOVERY * limit:
            return f"it was interrupted {self.tries} times in one call"
        return None


def is_outage(error: BaseException | None) -> bool:
    """Tells whether an error, or what caused it, is trouble of the store's or the machine's."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return error is not None and (isinstance(error, Unavailable) or is_outage(error.__cause__))

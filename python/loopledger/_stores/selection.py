"""Some of a store's runs, as the rest of the package reads them. Users get a `RunSet`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from . import listing, runs
from .listing import PAGE, Details, Filter, Seen
from .repository import Repository
from .runs import Found, RunInfo


class Selection(NamedTuple):
    """The runs that match a filter, newest first; or those whose row ids `ids` gives, in that order."""

    repository: Repository
    wanted: Filter = Filter()
    limit: int | None = None
    after: str | None = None
    ids: Callable[[], Sequence[int]] | None = None

    def seen(self, details: Details | None = None) -> Iterator[Seen]:
        """Yields each run with its details. Only one page is in memory at a time."""
        database = self.repository.database
        if self.ids is None:
            return listing.listed(database, self.wanted, self.limit, self.after, details)
        ids = self.ids()[: self.limit]
        finds = (partial(runs.get_each, ids=ids[at : at + PAGE]) for at in range(0, len(ids), PAGE))
        return (seen for find in finds for seen in listing.page(database, find, details))

    def first(self, most: int) -> Selection:
        return self._replace(limit=most if self.limit is None else min(self.limit, most))

    def listed(self) -> Iterator[Found]:
        """Yields each run's row, without checking its seal."""
        return (found for found, _ in self.seen())

    def infos(self) -> list[RunInfo]:
        return [found.checked(self.repository.database).info() for found in self.listed()]

    def size(self) -> int:
        """Returns how many runs there are now."""
        return sum(1 for _ in self.seen())

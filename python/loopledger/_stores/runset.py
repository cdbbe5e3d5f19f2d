"""`RunSet`, through which users ask questions of many stored runs."""

from __future__ import annotations

from .selection import Selection


class RunSet:
    """Some of a store's runs. Each question reads the store anew, a few hundred runs at a time."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __len__(self) -> int:
        return self._selection.size()


def selection_of(runs: RunSet) -> Selection:
    """Returns the selection behind a public object."""
    return runs._selection  # noqa: SLF001

"""Reads a chat's runs from their store."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from .._errors import StoreError
from .._results import Checkpoint, JournaledRun, Result, StoredContents, contents_of, stored_result

if TYPE_CHECKING:
    from .._stores import Store


def result_of(store: Store, run_id: str) -> Result | None:
    """None if the run is gone, which a turn in another process may bring about at any moment."""
    if (stored := store._load_if_there(run_id)) is None:
        return None
    try:
        return stored_result(stored, store)
    except StoreError:
        if stored.has_moved():
            return None
        raise


def stored_of(result: Result) -> JournaledRun:
    return cast(StoredContents, contents_of(result)).stored


def checkpoint_of(store: Store | None, run_id: str) -> Checkpoint | None:
    result = store and result_of(store, run_id)
    return result.checkpoint if result else None

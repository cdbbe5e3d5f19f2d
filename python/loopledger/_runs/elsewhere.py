"""For a task: makes a job on a thread, because a resume reads its store and replays."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from .._driving import GRACE_SECONDS
from .._errors import StoreError
from .job import Job

if TYPE_CHECKING:
    import asyncio


async def made_elsewhere(make_job: Callable[[], Job], timeout: float | None) -> Job:
    import asyncio

    from .._driving.tasks import Uninterrupted, keep_running, on_store_thread

    making = on_store_thread(make_job)
    try:
        await asyncio.wait([making], timeout=None if timeout is None else timeout + GRACE_SECONDS)
    except asyncio.CancelledError:
        with Uninterrupted() as waiting:
            await waiting.surely(asyncio.wait([keep_running(_discard(making))], timeout=GRACE_SECONDS))
        raise
    if not making.done():
        keep_running(_discard(making))
        raise StoreError(f"the store did not give the run within the timeout of {timeout} s. It is as it was")
    return making.result()


async def _discard(making: asyncio.Future[Job]) -> None:
    with suppress(Exception):
        await (await making).adiscard()

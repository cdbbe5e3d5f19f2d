"""Enters and leaves a per-run executor that is an async context manager. Only such runs import this.

Task groups and cancel scopes must be left by the task that entered them, so one task does both.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .._core import Attempt, Context, Form, Kept
from .._driving import loop_of_this_thread
from .._errors import LoopledgerError
from .signatures import shape_of, takes


class AsyncEntry:
    def __init__(self, instance: Any, loop: asyncio.AbstractEventLoop, on_entry: Callable[[], None]) -> None:
        self._instance = instance
        self._loop = loop
        self._on_entry = on_entry
        self._start()

    def _start(self) -> None:
        self._entered: Future[Any] = Future()
        self._leaving: Future[tuple[Any, ...]] = Future()
        self._holder = asyncio.run_coroutine_threadsafe(self._hold(), self._loop)

    async def _hold(self) -> None:
        try:
            entered = await self._instance.__aenter__()
        except Exception as error:
            return self._entered.set_exception(error)
        except asyncio.CancelledError:
            return self._entered.set_exception(LoopledgerError("its `__aenter__` was cancelled"))
        try:
            self._on_entry()
            self._entered.set_result(entered if callable(entered) else self._instance)
        except Exception as error:
            self._entered.set_exception(error)
            await self._instance.__aexit__(type(error), error, error.__traceback__)
            return
        reason: tuple[Any, ...] = (None, None, None)
        with suppress(asyncio.CancelledError):
            reason = await asyncio.shield(asyncio.wrap_future(self._leaving))
        await self._instance.__aexit__(*reason)

    def executor(self) -> Any:
        """Returns what the run is to call. On a thread, this waits until the instance has been entered."""
        if loop_of_this_thread() is not self._loop:
            return self._entered.result()
        callee = None

        @takes(Form.Kept)
        async def call(ctx: Context, /, **variables: Kept) -> Any:
            nonlocal callee
            if callee is None:
                if self._entered.done() and self._entered.exception() and ctx.attempt > 1:
                    self._start()
                function = await asyncio.shield(asyncio.wrap_future(self._entered))
                callee = shape_of(function).callee(function)
            outcome = callee.invoke(
                ctx, {name: Attempt(ctx).argument(callee, name, each) for name, each in variables.items()}
            )
            return await outcome if inspect.isawaitable(outcome) else outcome

        return call

    def exit(self, *reason: Any) -> Awaitable[None]:
        if not self._entered.done():
            self._holder.cancel()
        self._leaving.set_result(reason)
        return self._left()

    async def _left(self) -> None:
        if not self._holder.cancelled():
            await asyncio.wrap_future(self._holder)

"""A provider's limits, held over all runs, threads and event loops of the process."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple, TypeVar

from .._driving import after_fork
from .protocol import ModelRequest

T = TypeVar("T")

_MINUTE = 60
_CHARACTERS_PER_TOKEN = 4


class Limits(NamedTuple):
    requests_per_minute: float | None = None
    tokens_per_minute: int | None = None
    max_concurrency: int | None = None

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> Limits | None:
        limits = cls(*map(entry.get, cls._fields))
        return limits if any(limits) else None


class Booking(NamedTuple):
    """One request's tokens: a guess while it is under way, then what the server counted."""

    tokens: int
    expires: float = math.inf


class Gate:
    """Lets requests to one provider through as its limits allow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_request = -math.inf
        self._under_way = 0
        self._tokens = 0
        self._spent: deque[Booking] = deque()
        self._waiters: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    async def enter(self, limits: Limits, request: ModelRequest) -> Booking:
        booking = Booking(_guess_tokens(request) if limits.tokens_per_minute else 0)
        # A turn is taken when it comes and never booked ahead, so cancelled runs delay nobody.
        async with await per_loop((Gate, id(self)), asyncio.Lock):
            left = asyncio.Event()
            try:
                while True:
                    with self._lock:
                        if (delay := self._take_turn(limits, booking)) <= 0:
                            return booking
                        self._waiters[left] = asyncio.get_running_loop()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(delay, _MINUTE)):
                            await left.wait()
                    left.clear()
            finally:
                with self._lock:
                    self._waiters.pop(left, None)

    def leave(self, booking: Booking, tokens: int | None) -> None:
        """Ends a request. `tokens` is None if they are unknown, and then the guess stands."""
        with self._lock:
            self._under_way -= 1
            if booking.tokens:
                spent = Booking(booking.tokens if tokens is None else tokens, time.monotonic() + _MINUTE)
                self._tokens += spent.tokens - booking.tokens
                self._spent.append(spent)
            waiters = list(self._waiters.items())
        for left, loop in waiters:
            with suppress(RuntimeError):  # its loop is closed
                loop.call_soon_threadsafe(left.set)

    def _take_turn(self, limits: Limits, booking: Booking) -> float:
        """Takes the turn if it is due; either way, tells how long is left until it may be."""
        now = time.monotonic()
        while self._spent and self._spent[0].expires <= now:
            self._tokens -= self._spent.popleft().tokens
        if limits.max_concurrency and self._under_way >= limits.max_concurrency:
            return math.inf
        # A request that is larger than the limit has a minute to itself.
        if (
            limits.tokens_per_minute
            and self._tokens
            and self._tokens + booking.tokens > limits.tokens_per_minute
        ):
            return self._spent[0].expires - now if self._spent else math.inf
        if (
            limits.requests_per_minute
            and (delay := self._last_request + _MINUTE / limits.requests_per_minute - now) > 0
        ):
            return delay
        self._last_request = now
        self._under_way += 1
        self._tokens += booking.tokens
        return 0


def _guess_tokens(request: ModelRequest) -> int:
    characters = len(str(request.tools)) if request.tools else 0
    for message in request.messages:
        content = message.get("content") or ""
        characters += (
            len(content) if isinstance(content, str) else sum(len(part.get("text", "")) for part in content)
        )
    return int(characters // _CHARACTERS_PER_TOKEN + request.config.get("max_tokens", 1))


GATES: dict[Hashable, Gate] = {}

after_fork(GATES.clear)  # the parent's requests would never leave


def gate_of(provider: Hashable) -> Gate:
    return GATES.get(provider) or GATES.setdefault(provider, Gate())


class _LoopObjects:
    """The objects that belong to one event loop, and are closed when it ends."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, Any] = {}
        self.closers = AsyncExitStack()
        self.lifetime = self._last_as_long_as_the_loop()

    async def _last_as_long_as_the_loop(self) -> AsyncGenerator[None]:
        # asyncio has no shutdown hook, but `asyncio.run` closes the generators that are left.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _BY_LOOP.pop(loop, None)
            await self.closers.aclose()


_BY_LOOP: dict[asyncio.AbstractEventLoop, _LoopObjects] = {}


async def per_loop(
    key: Hashable, make: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None
) -> T:
    """Returns the running loop's object for `key`, made on first use."""
    loop = asyncio.get_running_loop()
    own = _BY_LOOP.get(loop)
    if own is None:
        for other in list(_BY_LOOP):
            if other.is_closed():  # closed by hand, so its generators never were
                _BY_LOOP.pop(other, None)
        own = _BY_LOOP[loop] = _LoopObjects()
        await anext(own.lifetime)
    if key not in own.objects:
        made = own.objects[key] = make()
        if close:
            own.closers.push_async_callback(close, made)
    found: T = own.objects[key]
    return found

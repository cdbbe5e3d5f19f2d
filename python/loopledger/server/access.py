"""Who is calling: `Access`, and the middleware that asks `authorize` before any route sees a request."""

import hashlib
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Annotated, Any, TypeAlias, TypeVar

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException as Refusal
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._definition import did_you_mean
from .._driving import asyncio_part
from .._errors import InputError
from .._runs import checked_tags
from .._stores import CHAT_TAG, RunInfo, Store, StoredRun, repository_of
from .._workflow import Workflow

T = TypeVar("T")

_CALLER = "loopledger.caller"
_SAFETY_HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; "
    b"img-src 'self' data:; connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; "
    b"frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"cache-control": b"no-store",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """What the caller of one request may do. Your `authorize` function returns it.

    Args:
        tags: The caller's runs and chats get these tags, and it finds only those that have them all.
        operator: The caller sees and steers everything in the store, and may open the web page.

    Raises:
        InputError: If both are given, a tag is not text, or a tag is named `chat`.
    """

    tags: Mapping[str, str] = field(default_factory=dict)
    operator: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", checked_tags(self.tags))
        if type(self.operator) is not bool:
            raise InputError(f"`operator` must be True or False, not {self.operator!r:.80}")
        if self.operator and self.tags:
            raise InputError("an operator sees everything, so give `tags` or `operator=True`, not both")
        if CHAT_TAG in self.tags:
            raise InputError(f"the tag `{CHAT_TAG}` holds a chat's id; give yours another name")


Authorize: TypeAlias = Callable[[Request], Access | Awaitable[Access | None] | None]


@dataclass
class Caller:
    """The store and the workflows, as the caller of one request may use them."""

    store: Store
    workflows: Mapping[str, Workflow]
    access: Access

    @cached_property
    def group(self) -> str | None:
        """A digest of the caller's tags, which is its queue group and the prefix of its chats' ids."""
        tags = sorted(self.access.tags.items())
        return hashlib.sha256(json.dumps(tags).encode()).hexdigest()[:32] if tags else None

    def chat_id(self, own_id: str) -> str:
        """Returns the id under which the store has one of the caller's chats."""
        return f"{self.group}:{own_id}" if self.group else own_id

    def owns_chat(self, stored_id: str | None) -> bool:
        """Tells whether the caller may speak in a chat. With fewer tags, it finds others' turns too."""
        return bool(stored_id and stored_id.startswith(self.chat_id("")))

    def workflow(self, name: str) -> Workflow:
        """Returns one of the server's workflows, or answers 404."""
        if name not in self.workflows:
            hint = self.access.operator and did_you_mean(name[:200], self.workflows)
            raise HTTPException(404, f"there is no workflow `{name:.80}`" + (f"; {hint}" if hint else ""))
        return self.workflows[name]

    def info(self, run_id: str) -> RunInfo:
        """Reads only a run's row, and blocks."""
        return self._own(run_id, repository_of(self.store).info_of(run_id))

    def run(self, run_id: str) -> StoredRun:
        """Reads a run, and blocks."""
        stored = repository_of(self.store).find(run_id)
        # A backtest's run has the tags of its original, but it is the operators' experiment.
        is_visible = stored and (self.access.operator or not stored.found.row.backtest)
        self._own(run_id, stored.info if stored and is_visible else None)
        assert stored
        return stored

    def _own(self, run_id: str, info: RunInfo | None) -> RunInfo:
        """Another tenant's run gets the same 404 as one that does not exist."""
        if info is None or not self.access.tags.items() <= info.tags.items():
            raise HTTPException(404, f"there is no run `{run_id:.80}`")
        return info

    async def on_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls a function that waits for the store, without blocking the event loop."""
        database = repository_of(self.store).database
        outcome: T = await asyncio_part().on_store_thread(partial(work, *arguments), database)
        return outcome


async def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope[_CALLER]
    return caller


Calling = Annotated[Caller, Depends(caller_of)]


async def require_operator(caller: Calling) -> None:
    if not caller.access.operator:
        raise HTTPException(403, "this is only for operators")


def is_cross_origin(headers: Headers) -> bool:
    """Tells whether a browser sent the request for a page of another origin."""
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


@dataclass
class Guard:
    """ASGI middleware that lets only authorized requests in, and adds safety headers to each response."""

    app: ASGIApp
    store: Store
    workflows: Mapping[str, Workflow]
    authorize: Authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                added = [pair for pair in _SAFETY_HEADERS.items() if pair[0] not in own]
                message = {**message, "headers": [*message["headers"], *added]}
            await send(message)

        app = self.app
        try:
            scope[_CALLER] = Caller(self.store, self.workflows, await self._access_of(Request(scope)))
        except Refusal as refusal:
            app = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        await app(scope, receive, send_safely)

    async def _access_of(self, request: Request) -> Access:
        # Any site can have a browser post a form with its cookies, but JSON needs this server's consent.
        is_json = request.headers.get("content-type", "").startswith("application/json")
        if request.method == "POST" and not is_json and is_cross_origin(request.headers):
            raise HTTPException(403, "a POST from another origin needs `Content-Type: application/json`")
        access: object
        try:
            is_async = inspect.iscoroutinefunction(self.authorize)
            access = self.authorize(request) if is_async else await run_in_threadpool(self.authorize, request)
            access = await access if inspect.isawaitable(access) else access
            if not isinstance(access, Access | None):
                raise TypeError(f"`authorize` must return an `Access` or None, not {type(access).__name__}")
        except Refusal:
            raise
        except Exception:
            logging.getLogger("loopledger").exception("`authorize` failed, so the request is refused")
            access = None
        if access is None or not (access.operator or access.tags):
            raise HTTPException(401, "the request is not authorized")
        return access

"""The server behind `loopledger serve`: it trusts one token, and ends its streams when it shuts down."""

import asyncio
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from types import FrameType

import anyio
import uvicorn
from fastapi import HTTPException, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from .._stores import Store
from .._worker import Worker
from .._workflow import Workflow
from .access import Access, is_cross_origin
from .app import create_app

# On leaving, requests get this long to end by themselves. Cancelled steps get as long to be handed on.
_LAST_SECONDS = 0.5


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Server(uvicorn.Server):
    """Serves a store on a listening socket, and drives the workflows' runs. All callers are operators."""

    def __init__(
        self, listener: socket.socket, token: str, store: Store, workflows: Sequence[Workflow], grace: float
    ) -> None:
        self._listener, self._token, self._grace = listener, token, grace
        host, port = listener.getsockname()[:2]
        self._is_local = is_loopback(host)
        self._cookie = f"loopledger-{port}"  # a browser shares a host's cookies between its ports
        self._app = create_app(store, workflows, authorize=self._authorize)
        self._worker = Worker(store, workflows, grace=grace) if workflows else None
        self._requests: set[anyio.CancelScope] = set()
        # There is no access log, since a URL may hold the token.
        config = uvicorn.Config(self._handle, interface="asgi3", lifespan="off", log_level="warning")
        super().__init__(config)

    def serve_until_signal(self) -> None:
        with self._worker or nullcontext():
            self.run([self._listener])

    async def _authorize(self, request: Request) -> Access:
        # A site can point its own name at 127.0.0.1, and so reach a local server from its pages.
        if self._is_local and not is_loopback(request.url.hostname):
            raise HTTPException(403, "this server answers only under the name `localhost` or its address")
        if is_cross_origin(request.headers):
            raise HTTPException(403, "this server takes no requests from pages of another origin")
        in_url = request.query_params.get("token", "").replace(" ", "+")  # a URL's `+` reads as a space
        scheme, _, in_header = request.headers.get("authorization", "").partition(" ")
        given = in_url or (scheme.lower() == "bearer" and in_header) or request.cookies.get(self._cookie, "")
        if not secrets.compare_digest(given.encode(), self._token.encode()):
            advice = "open the URL that `loopledger serve` printed, or send `Authorization: Bearer TOKEN`"
            raise HTTPException(
                401, f"the token is missing or wrong: {advice}", {"www-authenticate": "Bearer"}
            )
        if in_url and request.url.path == "/":
            secure = "; Secure" if request.url.scheme == "https" else ""
            cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax{secure}"
            raise HTTPException(303, "the token is now in a cookie", {"location": "./", "set-cookie": cookie})
        return Access(operator=True)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the app so that `shutdown` can end a response cleanly. uvicorn would wait for a stream."""
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        with anyio.CancelScope() as request:
            self._requests.add(request)
            try:
                return await self._app(scope, receive, send_and_note)
            finally:
                self._requests.remove(request)
        if has_begun:
            await send({"type": "http.response.body"})
        else:
            await JSONResponse({"detail": "the server is shutting down"}, 503)(scope, receive, send)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            os._exit(128 + sig)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # A blocking step can't be cancelled. Its run is queued again when the process is gone.
        deadline = threading.Timer(self._grace + _LAST_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        if self._worker:
            self._worker.stop()
        asyncio.get_running_loop().call_later(_LAST_SECONDS, self._end_requests)
        await super().shutdown(sockets)

    def _end_requests(self) -> None:
        for request in self._requests:
            request.cancel()

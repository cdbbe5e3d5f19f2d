"""The command `serve`."""

from __future__ import annotations

import os
import re
import secrets
import signal
import socket

import click

from .._errors import InputError
from . import options
from .launch import Launch, launching
from .options import store_to_read, store_to_write
from .output import say, take_stdout

_TOKEN = "LOOPLEDGER_TOKEN"


@click.command()
@click.argument("files", nargs=-1, type=options.EXISTING_FILE)
@launching
@options.store
@click.option(
    "--host", default="127.0.0.1", help=f"The address to listen on. Beyond loopback, it needs ${_TOKEN}."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000; 0 is any free one.")
@click.option(
    "--grace",
    type=click.FloatRange(0, 86_400),
    default=25,
    metavar="SECONDS",
    help="On leaving, cancel the steps that take longer than this. Default: 25.",
)
def serve(
    files: tuple[str, ...], launch: Launch, where: str | None, host: str, port: int, grace: float
) -> None:
    """Serve these workflows over HTTP, with a worker and a web page.

    With no file, it only shows the store. It prints a URL with a random token; set $LOOPLEDGER_TOKEN to
    choose one.
    """
    try:
        from ..server.standalone import Server, is_loopback
    except ModuleNotFoundError as error:
        raise InputError(f"`serve` needs an extra ({error}): pip install 'loopledger[server]'") from error

    out, own_token = take_stdout(), os.environ.get(_TOKEN)
    if own_token is None and not is_loopback(host):
        raise InputError(f"with --host, other machines can reach the server; set {_TOKEN} to a long secret")
    if own_token is not None and not re.fullmatch(r"[\w.~+/=-]{16,}", own_token, re.ASCII):
        raise InputError(f"{_TOKEN} must be 16 or more letters, digits or signs of `_.~+/=-`")
    token = own_token or secrets.token_urlsafe(24)
    workflows = [launch._replace(file=file).load() for file in files]
    store = store_to_write(where) if files else store_to_read(where)

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on its own
        server = Server(listener, token, store, workflows, grace)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn has them only while it serves
            signal.signal(number, server.handle_exit)
        address = f"[{host}]" if ":" in host else host
        if own_token:  # it must not get into logs
            say(f"To open the page, add ?token= and the value of {_TOKEN} to this URL.")
        query = "" if own_token else f"?token={token}"
        print(f"http://{address}:{listener.getsockname()[1]}/{query}", file=out, flush=True)
        server.serve_until_signal()

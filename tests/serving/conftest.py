import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import loopledger
import pytest
from cli.support import DEADLINE
from fastapi import FastAPI
from loopledger.server import create_app
from stores.conftest import postgres  # noqa: F401

from .support import Clerk, Client, by_header, serving, workflows


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """The app, mounted under a prefix in another app, with a worker."""
    clerk, outer = Clerk(), FastAPI()
    with loopledger.Store(tmp_path_factory.mktemp("server") / "runs.db") as store:
        served = workflows(clerk)
        outer.mount("/under/here", app := create_app(store, served, authorize=by_header))
        with loopledger.Worker(store, served, grace=0), serving(outer) as url:
            yield SimpleNamespace(url=f"{url}/under/here", app=app, store=store, clerk=clerk)


@pytest.fixture
def caller(server):
    """`caller(tags=...)` makes a client of the server."""
    server.clerk.may_go_on.clear()
    with ExitStack() as clients:
        yield lambda **access: clients.enter_context(Client(server.url, **access))
    server.clerk.may_go_on.set()
    for status in ("Queued", "Running"):  # or they would call the model during the next test
        for run in server.store.runs(status=status):
            server.store.wait(run.run_id, timeout=DEADLINE)


@pytest.fixture
def operator(caller):
    return caller(operator=True)


@pytest.fixture
def ann(caller):
    """A tenant that has nothing in the store yet."""
    return caller(tags={"tenant": uuid.uuid4().hex})


@pytest.fixture
def eve(caller):
    """Another such tenant."""
    return caller(tags={"tenant": uuid.uuid4().hex})

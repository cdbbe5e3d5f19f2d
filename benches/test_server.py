"""The HTTP server: what it adds to a run, and what an open stream of events holds."""

import asyncio
import http.client
import json
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing
from urllib.parse import urlsplit

import loopledger
import psutil
import pytest
import test_stores
from fastapi import FastAPI
from loopledger.server import Access, create_app
from serving.support import serving
from store_workloads import chain

postgres, where = test_stores.postgres, test_stores.where

RUNS, STREAMS = 30, 1000
INPUT = {"n": 0}


async def as_tenant(request):
    return Access(tags={"tenant": "a"})


def connection_to(url):
    """The standard library's client, since its own time counts too, and it takes the least."""
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60))


def ask(connection, method, path, body=None):
    connection.request(method, path, body and json.dumps(body).encode(), {"content-type": "application/json"})
    response = connection.getresponse()
    assert response.status == 200
    return json.loads(response.read())


def test_starting_a_run_and_getting_its_result(where, compare, report):
    workflow, store = chain(3), loopledger.Store(where)

    @asynccontextmanager
    async def with_worker(app):
        async with loopledger.Worker(store, workflow):
            yield

    app = FastAPI(lifespan=with_worker)
    app.mount("/served", create_app(store, workflow, authorize=as_tenant))

    @app.post("/empty")
    async def empty():
        return {}

    def by_hand():
        for _ in range(RUNS):
            ask(connection, "POST", "/empty")
            assert store.wait(workflow.start(INPUT, store=store, tags={"tenant": "a"})).status == "Success"

    def over_http():
        for _ in range(RUNS):
            run = ask(connection, "POST", "/served/api/runs", {"workflow": workflow.name, "input": INPUT})
            assert ask(connection, "GET", f"/served/api/runs/{run['run_id']}?wait=60")["status"] == "Success"

    with store, serving(app) as url, connection_to(url) as connection:
        calls = {"an empty route, `start` and `wait`": by_hand, "POST /runs and GET ?wait": over_http}
        floor, served = compare(calls, per=RUNS).values()
    report(f"the server adds {(served - floor) * 1000:.2f} ms; the target is 2 ms")
    assert served - floor <= 0.002


def test_a_thousand_open_streams(where, report):
    """Each follows a run of its own, which is queued until all the streams are open."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * STREAMS), hard))
    workflow, store, process = chain(3), loopledger.Store(where), psutil.Process()

    async def start_all():
        starts = (workflow.astart(INPUT, store=store, tags={"tenant": "a"}) for _ in range(STREAMS))
        return await asyncio.gather(*starts)

    run_ids = asyncio.run(start_all())
    with store, serving(create_app(store, workflow, authorize=as_tenant)) as url, ExitStack() as stack:
        files, memory = process.num_fds(), process.memory_info().rss
        responses = []
        for run_id in run_ids:
            connection = stack.enter_context(connection_to(url))
            connection.request("GET", f"/api/runs/{run_id}/events")
            responses.append(connection.getresponse())
        began = time.process_time()
        time.sleep(2)
        idle = (time.process_time() - began) / 2
        threads = threading.active_count()
        files = process.num_fds() - files - 2 * STREAMS  # both ends of each stream are in this process
        memory = (process.memory_info().rss - memory) / STREAMS

        began = time.perf_counter()
        with loopledger.Worker(store, workflow):
            assert all(b'"status":"Success"' in response.read() for response in responses)
            seconds = time.perf_counter() - began

    report(f"{STREAMS:,} streams: {threads} threads in all, {files} more files and database connections")
    report(f"{memory / 1000:.0f} kB each, with its client; {idle:.0%} of a core while they wait")
    report(f"running all the runs and reading the streams to their ends: {seconds:.1f} s")
    assert max(threads, files) < 40

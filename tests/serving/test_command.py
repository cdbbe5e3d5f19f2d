"""`loopledger serve`: its token, its checks of host and origin, and how it ends."""

import os
import signal
from contextlib import contextmanager, nullcontext, suppress

import httpx
import loopledger
import pytest
from cli.support import DEADLINE, WORK, Project

from .support import Client

pytestmark = [pytest.mark.slow, pytest.mark.server]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.env.pop("LOOPLEDGER_TOKEN", None)
    project.write("work.yaml", WORK)
    project.steps("def work(n):\n    n and _hold()\n    return {'n': n}")
    return project


@contextmanager
def serve(project, *arguments):
    """Gives the process, the URL that it prints, and a client with the token in that."""
    with project.start("serve", "--store", "runs.db", "--port", "0", *arguments) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            base, _, token = url.partition("/?token=")
            token = project.env.get("LOOPLEDGER_TOKEN", token)
            with Client(base.rstrip("/"), {"authorization": f"Bearer {token}"}) as client:
                yield process, url, client
        finally:
            process.kill()


def test_a_request_needs_the_token_and_this_origin_and_host(project):
    with serve(project, "work.yaml", "-x", "steps.py") as (_, url, client):
        assert client.result(client.start("work"))["output"] == {"n": 0}
        base, port = url.partition("/?")[0], client.base_url.port
        for name, value, status in [
            ("authorization", "", 401),
            ("authorization", "Bearer wrong-é".encode(), 401),
            ("host", f"rebound.test:{port}", 403),
            ("host", f"localhost:{port}", 200),
            ("origin", "http://127.0.0.1", 403),
            ("origin", "null", 403),
            ("origin", base, 200),
        ]:
            assert client.get("/runs", headers={name: value}).status_code == status, (name, value)

        with Client(base) as browser:
            assert browser.get(f"{base}/?token=wrong").status_code == browser.get("/runs").status_code == 401
            entered = browser.get(url)
            assert (entered.next_request.url, "HttpOnly" in entered.headers["set-cookie"]) == (
                f"{base}/",
                True,
            )
            assert len(browser.read("/runs")) == 1


@pytest.mark.skipif(os.name == "nt", reason="it sends SIGTERM")
@pytest.mark.parametrize("step_ends", [True, False])
def test_sigterm_ends_open_streams_and_the_run_goes_on_later(project, step_ends):
    arguments = "work.yaml", "-x", "steps.py", "--grace", "200" if step_ends else "1"
    with serve(project, *arguments) as (process, _, client):
        stream = client.events(run_id := client.start("work", {"n": 1}))
        project.wait_until_held()
        seen = [next(stream)]

        process.send_signal(signal.SIGTERM)

        # When the grace is over, the process ends even if a busy machine has not let it close the stream.
        with nullcontext() if step_ends else suppress(httpx.TransportError):
            seen += stream
        assert "end" not in [event["kind"] for event in seen]
        if step_ends:
            project.write("go", "")
        assert (process.wait(DEADLINE), process.stderr.read()) == (0, "")

    project.write("go", "")
    with serve(project, *arguments) as (_, _, client):
        *rest, end = client.events(run_id, after=seen[-1]["id"])
    assert [int(event["id"]) for event in seen + rest] == [*range(1, len(seen + rest) + 1)]
    assert end["data"]["output"] == {"n": 1}


def test_a_stream_that_is_cut_on_one_server_goes_on_at_another(project, postgres):
    store = "--store", postgres.new_store()
    with (
        serve(project, "work.yaml", "-x", "steps.py", *store) as (_, _, other),
        serve(project, *store) as (process, _, one),
    ):
        stream = one.events(run_id := other.start("work", {"n": 1}))
        project.wait_until_held()
        seen = [next(stream)]

        process.kill()

        with pytest.raises(httpx.TransportError):
            seen += stream
        project.write("go", "")
        seen += other.events(run_id, after=seen[-1]["id"])
        assert seen == [*other.events(run_id)]
    assert seen[-1]["data"]["output"] == {"n": 1}


def test_with_no_file_it_only_shows_the_store(project):
    workflow = loopledger.load(project.folder / "work.yaml", executors={"work": lambda n: {"n": n}})
    run_id = workflow.start({}, store=project.folder / "runs.db")
    project.env["LOOPLEDGER_TOKEN"] = "a-token+of/my-own-choice="
    with serve(project) as (_, url, client):
        assert "token" not in url
        assert client.get(f"{url}?token={project.env['LOOPLEDGER_TOKEN']}").status_code == 303
        assert client.read(f"/runs/{run_id}")["status"] == "Queued"
        assert client.post("/runs", json={"workflow": "work"}).status_code == 404


def test_another_host_needs_a_good_token_from_the_environment(project):
    # The store is missing too, so that a broken check would still not listen there.
    assert "set LOOPLEDGER_TOKEN" in project("serve", "--host", "0.0.0.0", status=2).err
    project.env["LOOPLEDGER_TOKEN"] = ""
    assert "16 or more" in project("serve", "--host", "0.0.0.0", status=2).err

"""Finding runs by their tags, and deleting many."""

import asyncio
import re
import threading
import time
from datetime import datetime, timedelta
from pathlib import Path

import loopledger
import pytest
from loopledger import InputError, StoreError, Worker

from .flows import approval, counter
from .processes import DEADLINE
from .server import sql
from .service_flows import ticket


def ids(runs):
    return [run.run_id for run in runs]


def test_every_way_to_run_takes_tags(store):
    workflow, given = counter(), {"store": store, "tags": {"user": "7"}}
    workflow.run(**given)
    asyncio.run(workflow.arun(**given))
    list(workflow.stream(**given))
    list(workflow.map([{}], **given))
    workflow.start(**given)
    workflow.as_agent().session().send("hello", **given)
    paused = approval().run({"question": "?"}, store=store, tags={"user": "8", "team": "a"})
    approval().resume(paused, {"n": 1}, tags={"user": "7"})
    workflow.run(store=store)

    assert len(store.runs(tags={"user": "7"})) == 7
    assert store.runs(tags={"user": "8"}) == []
    assert store.runs(tags={"team": "a"})[0].tags == {"user": "7", "team": "a"}


@pytest.mark.parametrize("many", [1, 3, 1000])
def test_runs_and_pauses_are_found_whichever_condition_leads(store, monkeypatch, many):
    monkeypatch.setattr("loopledger._stores.runs._MANY", many)
    workflow = approval()
    for n in range(8):
        given = {"half": str(n // 4), "odd": str(n % 2), "all": "' OR 1=1 --%s?"}
        paused = workflow.run({"question": n}, store=store, run_id=str(n), tags=given)
    workflow.resume(paused, {"n": 1})

    assert ids(store.runs(tags={"half": "1", "odd": "1"})) == ["7", "5"]
    assert ids(store.runs(tags={"all": given["all"]}, limit=3)) == ["7", "6", "5"]
    assert ids(store.runs(tags={"odd": "1"}, status="Success", workflow="approval")) == ["7"]
    assert ids(store.pending(tags={"odd": "1"})) == ["1", "3", "5"]
    assert ids(store.pending(tags={"odd": "0", "half": "1"}, limit=1)) == ["4"]
    assert ids(store.pending("2", tags={"odd": "0"})) == ["2"]
    assert store.pending(workflow="other") == store.pending(tags={"odd": "2"}) == []


@pytest.mark.parametrize("given", [{"user": 7}, {"": "a"}, {"a": "b" * 301}, {"a": "\0"}, ["user"]])
def test_faulty_tags_are_refused(tmp_path, given):
    with pytest.raises(InputError, match="tag"):
        counter().run(store=tmp_path / "runs.db", tags=given)


def test_tags_need_a_store():
    with pytest.raises(InputError, match="they need `store`"):
        counter().run(tags={"user": "7"})


def test_prune_deletes_what_matches_and_has_ended(store):
    for run_id, user in (("old", "7"), ("other", "8")):
        counter().run(store=store, run_id=run_id, tags={"user": user})
    approval().run({"question": "?"}, store=store, run_id="paused", tags={"user": "7"})
    time.sleep(0.01)
    between = datetime.now()
    time.sleep(0.01)
    counter().run(store=store, run_id="new", tags={"user": "7"})

    assert store.prune(before=timedelta(days=1)) == 0
    assert store.prune(before=between, tags={"user": "7"}) == 1
    assert ids(store.runs()) == ["new", "paused", "other"]
    assert store.prune(status=["Paused", "Queued"]) == 1
    assert store.pending() == []


@pytest.mark.parametrize(
    "given",
    [{}, {"tags": {}}, {"before": 1_800_000_000}, {"status": "Running"}, {"status": []}, {"status": "Done"}],
)
def test_prune_refuses_what_would_delete_the_wrong_runs(tmp_path, given):
    with pytest.raises(InputError):
        loopledger.Store(tmp_path / "runs.db").prune(**given)


def test_a_pruned_run_leaves_nothing(store, where, log, tmp_path):
    workflow = ticket()
    with Worker(store, workflow):
        run_id = workflow.start({"log": log.path}, store=store, tags={"user": "Wilhelmina"})
        store.wait(run_id, timeout=DEADLINE)
    store.answer(run_id, {"by": "Wilhelmina"}, pause="ask[0]")

    assert store.prune(status="Paused", tags={"user": "Wilhelmina"}) == 1

    for table in ("runs", "journal", "starts", "endings", "tags", "pauses", "events"):
        assert sql(where, f"SELECT count(*) FROM loopledger3_{table}") == [(0,)]
    for file in tmp_path.glob("runs.db*"):
        assert b"Wilhelmina" not in file.read_bytes() and b"Dear customer" not in file.read_bytes()


@pytest.mark.parametrize("tags", [None, {"user": "7"}])
def test_runs_are_paged_and_found_by_their_start(store, tags):
    for n in range(7):
        counter().run(store=store, run_id=str(n), tags={"user": "7"})
        time.sleep(0.003 * (n in (1, 4)))
    began = {run.run_id: run.started_at for run in store.runs()}

    pages = [store.runs(tags=tags, limit=3)]
    while pages[-1]:
        pages.append(store.runs(tags=tags, limit=3, after=pages[-1][-1].run_id))

    assert [*map(ids, pages)] == [["6", "5", "4"], ["3", "2", "1"], ["0"], []]
    assert ids(store.runs(tags=tags, since=began["2"], until=began["5"])) == ["4", "3", "2"]
    assert len(store.runs(since=timedelta(days=1))) == 7 and store.runs(until=timedelta(days=1)) == []
    with pytest.raises(StoreError, match="has no run `gone`, which `after` names"):
        store.runs(after="gone")


def test_prune_takes_one_workflows_runs(store):
    counter().run(store=store)
    approval().resume(approval().run({"question": "?"}, store=store, run_id="other"), {"n": 1})

    assert (store.prune(workflow="counter"), ids(store.runs())) == (1, ["other"])


def all_that_is_stored(where, request):
    if "://" not in where:
        return b"".join(file.read_bytes() for file in Path(where).parent.glob("runs.db*"))
    dump = request.getfixturevalue("postgres").dump(where.rpartition("%3D")[2])
    return dump + b"".join(map(bytes.fromhex, re.findall(r"\\x([0-9a-f]+)", dump.decode())))


def test_after_erase_nothing_is_left_of_runs_of_any_status(store, where, log, request):
    marker, stopped = "Wilhelmina", threading.Event()
    workflow, theirs = ticket(), {"store": store, "tags": {"user": marker}}
    input = {"log": log.path, "name": marker}

    def talk(ctx):
        while not ctx.cancelled:
            ctx.emit(marker, "token")
            time.sleep(0.001)
        stopped.set()

    talking = loopledger.Workflow({"name": "t", "nodes": [{"id": "n", "type": "talk"}]}, executors=[talk])
    kept = workflow.run({"log": log.path}, store=store, tags={"user": "Bob"}).run_id
    paused = workflow.run(input, **theirs)
    workflow.resume(workflow.run(input, **theirs), {"by": marker})
    workflow.run(input, reuse=paused, **theirs)
    store.answer(workflow.run(input, **theirs).run_id, {"by": marker}, pause="ask[0]")
    workflow.start(input, run_id=marker, group=marker, at=timedelta(days=1), **theirs)
    with Worker(store, talking):
        next(event for event in store.events(talking.start(input, **theirs)) if event.kind == "token")
        assert marker.encode() in all_that_is_stored(where, request)

        assert store.erase(tags={"user": marker}) == 6

        assert stopped.wait(DEADLINE)
    assert marker.encode() not in all_that_is_stored(where, request)
    assert ids(store.runs()) == [kept]
    assert workflow.resume(kept, {"by": "Bob"}, store=store).output == {"by": "Bob"}


@pytest.mark.parametrize("tags", [{}, None])
def test_erase_refuses_to_delete_everything(tmp_path, tags):
    with pytest.raises(InputError, match="needs at least one tag"):
        loopledger.Store(tmp_path / "runs.db").erase(tags=tags)

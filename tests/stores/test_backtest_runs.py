"""What a store does with the runs of backtests. They are made directly, so that they can be in any state."""

from contextvars import Context

import pytest
from loopledger import InputError, ResumeError, StoreError, Worker
from loopledger._results import Trial
from loopledger._runs import make_job, run_request
from loopledger._stores import repository_of
from loopledger._workflow import compiled_of

from .flows import approval, counter
from .server import sql
from .writing import outcome


def tried(store, workflow, name, original, input=None):
    """Makes a run of the backtest `name`, with a finding, and returns its id."""
    repository = repository_of(store)
    found, run_id = repository.load(original).found, f"{name}:{original}"
    repository.backtests.open(name, workflow.name, "identity")
    options = {"store": store, "run_id": run_id, "tags": found.row.tags}
    make_job(
        compiled_of(workflow), run_request(Context(), input, options, trial=Trial(name, found.id))
    ).drive(True)
    repository.backtests.note(name, {found.id: "found"})
    return run_id


@pytest.fixture
def originals(store):
    for user in "abc":
        counter().run(store=store, run_id=user, tags={"user": user})
        tried(store, counter(), "first", user)


def ids(store, **filters):
    return [run.run_id for run in store.runs(**filters)]


def test_listings_leave_them_out_unless_asked(store, originals):
    assert (ids(store), ids(store, tags={"user": "a"}), store.find()) == (["c", "b", "a"], ["a"], "c")
    assert store.counts()["by_status"]["Success"] == store.select().usage()[0]["runs"] == 3
    with pytest.raises(StoreError, match="no run whose id"):
        store.find("first:a")

    assert ids(store, backtest="first", tags={"user": "b"}) == ["first:b"]
    assert (store.find("first:a", backtest="first"), store.find(backtest="first")) == ("first:a", "first:c")
    assert [(each.name, each.workflow, each.runs) for each in store.backtests()] == [("first", "counter", 3)]


def test_they_go_with_their_originals(store, where, originals):
    for user in "abc":
        tried(store, counter(), "second", f"first:{user}")

    store.delete("a")
    store.erase(tags={"user": "b"})
    assert ids(store, backtest="first") + ids(store, backtest="second") == ["first:c", "second:first:c"]
    assert store.prune(workflow="counter") == 1

    for table in ("runs", "journal", "endings", "findings", "tags"):
        assert sql(where, f"SELECT * FROM loopledger3_{table}") == []


def test_none_begins_once_its_original_is_gone(store):
    request = run_request(Context(), {}, {"store": store}, trial=Trial("first", 7))
    with pytest.raises(StoreError, match="no longer has the original"):
        make_job(compiled_of(counter()), request).drive(True)


def test_a_backtest_is_deleted_whole(store, originals):
    with pytest.raises(InputError, match="no other filter"):
        store.prune(backtest="first", status="Error")
    assert store.prune(backtest="first") == 3
    assert (store.backtests(), ids(store)) == ([], ["c", "b", "a"])
    assert repository_of(store).backtests.open("first", "counter", "another") == "another"


def test_nobody_goes_on_with_them(store, where, originals):
    releases = sql(where, "SELECT * FROM loopledger3_releases")
    paused = tried(store, approval(), "second", "a", {"question": "?"})

    assert sql(where, "SELECT * FROM loopledger3_releases") == releases and store.pending() == []
    with pytest.raises(ResumeError, match="belongs to the backtest `second`"):
        store.answer(paused, {"n": 1}, pause="ask[0]")
    with pytest.raises(ResumeError, match="belongs to the backtest `second`"):
        approval().resume(paused, {"n": 1}, store=store)


def test_no_worker_takes_one_that_was_interrupted(store, originals):
    workflow, original = counter(), repository_of(store).load("a").found.id
    for run_id, trial in [("tried", Trial("second", original)), ("real", None)]:
        request = run_request(Context(), {}, {"store": store, "run_id": run_id}, trial=trial)
        new = make_job(compiled_of(workflow), request).recorder.new_run()
        writer = repository_of(store).begin(new, True)
        assert outcome(writer.last) is outcome(writer.release(True)) is None

    with Worker(store, [workflow]):
        assert store.wait("real", timeout=60).status == "Success"
    assert ids(store, backtest="second", status="Interrupted") == ["tried"]

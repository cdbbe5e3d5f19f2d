"""What a release stored opens whole in every later one, and its unfinished runs finish."""

import loopledger
import pytest
from engine.test_pauses import approval
from loopledger import Checkpoint, Store

from .flows import TEXTS, answer, finish, go_on, shown
from .samples import CHATS, CHECKPOINTS, RUNS, assert_same, fill, opened, read, read_json

CHECKPOINTS_BY_RELEASE = {"0.1.0": CHECKPOINTS, "0.2.0": read_json("0.2.0/checkpoints")}


def test_a_store_shows_what_its_release_showed(where):
    store = opened(fill(where))

    assert [list(run[:5]) for run in store.runs()] == [run["info"] for run in RUNS.values()]
    for run_id, run in RUNS.items():
        # That release listed a run that had not ended with its status, but called its result `Cancelled`.
        assert_same(shown(store.result(run_id)), run["shown"] | {"status": run["info"][2]})
        assert store.definition(run_id) == TEXTS[run["info"][1]]


@pytest.mark.parametrize("run_id", [run_id for run_id, run in RUNS.items() if "end" in run])
def test_a_stored_run_finishes_with_the_calls_and_keys_of_its_release(where, run_id):
    run, store = RUNS[run_id], opened(fill(where))

    end = finish(run["info"][1], run_id, store=store)

    assert_same(end, run["end"])
    assert {"calls": end["calls"], **shown(store.result(run_id), exactly=False)} == end
    assert len(store.runs()) == len(RUNS)


@pytest.mark.parametrize(
    ("release", "run_id"), [(release, id) for release, ids in CHECKPOINTS_BY_RELEASE.items() for id in ids]
)
def test_a_checkpoint_finishes_with_the_calls_and_keys_of_its_release(release, run_id):
    sample = CHECKPOINTS_BY_RELEASE[release][run_id]

    assert_same(
        finish(sample["workflow"], Checkpoint.from_json(sample["text"]), run_id=run_id), sample["end"]
    )


@pytest.mark.parametrize("run_id", ["paused-in-a-tool", "failed-in-a-child", "window-paused"])
def test_a_checkpoint_goes_on_in_the_store_that_it_came_from(where, run_id):
    sample = CHECKPOINTS[run_id]

    end = finish(sample["workflow"], Checkpoint.from_json(sample["text"]), store=opened(fill(where)))

    assert_same(end, sample["end"])
    assert Store(where).result(run_id).status == "Success"


@pytest.mark.parametrize("name", CHATS)
def test_a_saved_chat_goes_on(name):
    assert go_on(CHATS[name]["text"]) == CHATS[name]["end"]


def test_the_earliest_checkpoint_opens():
    result = approval().resume(Checkpoint.from_json(read("earliest/checkpoint.json")), {"ok": True})

    assert result.output == {"drafts": [1, 2], "answers": [False, True], "tag": "ünïcode"}


class Add:
    sum = 0

    def __call__(self, ctx, stop):
        self.sum += ctx.execution_index + 1
        return {"sum": self.sum}

    def snapshot(self):
        return self.sum

    def restore(self, sum):
        self.sum = sum


@pytest.mark.parametrize("run_id", ["finished", "paused", "failed", "killed"])
def test_the_runs_of_the_earliest_store_finish(where, run_id):
    store = opened(fill(where, "earliest/store.db"))
    assert store.result(run_id).read("risky._error") is True
    workflow = loopledger.loads(store.definition(run_id), executors={"add": Add, "refuse": lambda: None})

    result = answer(workflow, workflow.resume(run_id, store=store))

    results = [{"sum": sum, "ok": True} for sum in (1, 3, 6)]
    assert result.output == {"note": ["grüße 😀", 2**80, 0.1], "results": results}

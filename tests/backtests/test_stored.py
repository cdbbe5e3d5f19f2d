"""A backtest's name and restart, its scores and budgets, the runs that it can't use, and where it runs."""

import multiprocessing
import sys
import types
from concurrent.futures import ProcessPoolExecutor

import loopledger
import pytest
from batches.flows import ON_LOOPBACK
from loopledger import InputError
from released import flows_0_2
from released.samples import fill
from stores.processes import wait_until
from stores.server import sql

from . import desk as desks
from .desk import definition, desk, load, noted, outcomes, row_of, says_bye

CHEERS = {"a": "output", "b": "same", "c": "output", "d": "same"}


def cheers():
    return desk(agent="Refund 40 and say Cheers")


def test_a_restart_pays_for_nothing_and_gives_the_same_report(where):
    with loopledger.Store(where) as store:
        week = desks.week(store)
        for name, new in ("cheers", cheers), ("more", lambda: desk(agent="Refund 100 and say Bye")):
            first = new().backtest(week, name=name, score={"bye": says_bye})
            assert noted()
            again = new().backtest(week, name=name, score={"bye": says_bye})
            assert noted() == [] and again.usage["input_tokens"] == 0
            assert list(again.rows()) == list(first.rows())
        assert [run.run_id for run in store.runs()] == ["d", "c", "b", "a"]
        store.delete("a")
        assert len(store.select(backtest="cheers")) == 3


def backtest_until_killed(where):
    desk(agent="Refund 50 and say Bye").backtest(loopledger.Store(where).select(), name="n", live=["refund"])


def test_a_backtest_that_is_killed_pays_for_nothing_twice(store, week, children, tmp_path):
    (tmp_path / "log.hold").touch()
    child = children.start(backtest_until_killed, str(tmp_path / "runs.db"))
    wait_until(lambda: (tmp_path / "log").read_text().count("paid 50") == 2)
    child.kill()
    (tmp_path / "log.hold").unlink()
    assert sorted(call[0] for call in noted()) == ["model"] * 4 + ["refund"] * 2

    report = desk(agent="Refund 50 and say Bye").backtest(week, name="n", live=["refund"])

    assert noted() == [("model", "Refund 50 and say Bye", "paid 50")] * 2  # those that were cut off
    assert row_of(report, "a")["after"]["reply"] == "paid 50 Bye" and report.counts == {"route": 2, "same": 2}


def test_a_name_belongs_to_one_workflow(store, week):
    cheers().backtest(week, name="n")
    noted()
    for other, live in (desk(agent="Refund 40 and say Ciao"), ()), (cheers(), ["refund"]):
        with pytest.raises(InputError, match="backtest `n` tried another workflow"):
            other.backtest(week, name="n", live=live)
    with pytest.raises(InputError, match="can't build on itself"):
        cheers().backtest(store.select(backtest="n"), name="n")
    assert noted() == []
    store.prune(backtest="n")
    assert desk().backtest(week, name="n").counts == {"same": 4}


def test_a_backtest_can_build_on_another(store, week):
    cheers().backtest(week, name="first")
    noted()
    report = desk(agent="Refund 40 and say Cheers", sort="Sort it by broken").backtest(
        store.select(backtest="first")
    )
    assert report.counts == {"same": 4} and {call[1] for call in noted()} == {"Sort it by broken"}
    assert (
        sorted((row["cost_before"], row["cost_after"]) for row in report.rows())
        == [(0.25, 0.25)] * 2 + [(0.75, 0.75)] * 2
    )


def test_runs_that_a_budget_cut_off_go_on_at_a_restart(week):
    report = cheers().backtest(week, name="n", workers=1, total_token_budget=40)
    assert report.counts["failed"] and not report.passed
    assert outcomes(cheers().backtest(week, name="n")) == CHEERS
    assert len(noted()) == 4


def test_each_run_has_a_token_budget_which_reused_replies_do_not_use_up(week):
    report = cheers().backtest(week, token_budget=10)
    assert outcomes(report) == {"a": "failed", "b": "same", "c": "failed", "d": "same"}
    assert "budget" in row_of(report, "a")["error"]


def test_a_run_that_times_out_has_failed(store, week, tmp_path):
    (tmp_path / "log.hold").touch()
    [row] = cheers().backtest(store.select(tags={"user": "a"}), timeout=0.05).rows()
    assert row["outcome"] == "failed" and "timed out" in row["error"]


def test_scores_are_compared_and_one_that_raises_fails_only_its_cell(week):
    def picky(result):
        return {"A1": 1.5, "B2": None, "C3": "good"}[result.read("clean.text")[:2]]

    report = cheers().backtest(week, score={"bye": says_bye, "picky": picky})
    assert report.scores == {"bye": (1, 0.5, 4, 0), "picky": (1.5, 1.5, 1, 2)}
    assert report.scores["bye"].fell and not report.passed
    row = row_of(report, "d")
    assert (row["bye_before"], row["bye_after"], row["bye_error"]) == (True, True, None)
    assert (row["outcome"], row["picky_after"], row["picky_error"]) == ("same", None, "KeyError: 'D4'")
    assert "not 'good'" in row_of(report, "c")["picky_error"]


def test_a_score_that_was_changed_is_worked_out_again(week):
    scores = {"bye": says_bye, "first": lambda result: 1, "second": lambda result: 1}
    cheers().backtest(week, name="n", score=scores)
    noted()
    report = cheers().backtest(week, name="n", score=scores | {"second": lambda result: 2})
    assert (report.scores["first"].after, report.scores["second"].after, noted()) == (1, 2, [])


def test_runs_that_cannot_be_used_are_counted_and_stop_nothing(store, week, tmp_path):
    desk().start({"message": "queued"}, store=store)
    desk().run({}, store=store, check=False)
    load(definition() | {"name": "other"}).run({"message": "B2"}, store=store)
    sql(str(tmp_path / "runs.db"), "UPDATE loopledger3_runs SET lane = 'x' WHERE run_id = 'b'")
    sql(str(tmp_path / "runs.db"), "DELETE FROM loopledger3_journal WHERE position = (4 << 32) + 1")

    report = cheers().backtest(store.select(), name="n")

    assert report.counts == {"output": 2}
    assert report.unusable == {
        "it is damaged": 2,
        "it is unfinished (Queued)": 1,
        "it is unfinished (Error)": 1,
        "it belongs to the workflow `other`, which `select` does not name": 1,
    }
    assert "Left out 2 runs: it is damaged" in str(report)


def test_runs_of_the_first_release_cannot_be_used(tmp_path):
    with loopledger.Store(fill(str(tmp_path / "old.db"), "0.1.0/each.db")) as store:
        report = desk().backtest(runs := store.select(status="Success"))
        assert report.unusable == {"it began under loopledger 0.1.0, which noted too little": len(runs)}


@pytest.mark.parametrize(("name", "untested"), [("desk", ["look"]), ("refund", ["count", "pay"])])
def test_runs_of_the_second_release_can_be_used(tmp_path, name, untested):
    with loopledger.Store(fill(str(tmp_path / "old.db"), "0.2.0/store.db")) as store:
        runs, calls = store.select(workflow=name, status="Success"), []
        report = flows_0_2.load(name, calls).backtest(runs, name="n")
        assert (report.counts, report.untested, calls) == ({"same": len(runs)}, untested, [])


def store_a_foreign_class(where):
    module = sys.modules["elsewhere"] = types.ModuleType("elsewhere")
    exec("import dataclasses\n@dataclasses.dataclass\nclass Note:\n    text: str", vars(module))
    desk().run({"message": "A1 is broken", "note": module.Note("x")}, store=where)
    noting = load(definition(), clean=lambda message: {"text": message, "note": module.Note("x")})
    noting.run({"message": "B2"}, store=where)


def test_a_run_that_holds_a_class_which_is_not_loaded_cannot_be_used(store, week, children, tmp_path):
    children.start(store_a_foreign_class, str(tmp_path / "runs.db"))
    wait_until(lambda: len(store.select(status="Success")) == 6)
    file = definition()
    file["nodes"][3]["config"]["variables"]["note"] = {"from": "clean.note", "default": None}
    new = load(file, archive=lambda kind, note: {"shelf": note and note.text})
    report = new.backtest(week, live=["archive"])
    assert (report.counts, report.unusable) == ({"same": 4}, {"it holds a class that is not loaded": 2})


@pytest.fixture
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_on_processes(week, pool):
    report = cheers().backtest(week, name="n", on=pool, score={"bye": says_bye})
    assert outcomes(report) == CHEERS and report.scores["bye"].after == 0.5 and report.usage["cost"] == 1
    assert {call[0] for call in noted()} == {"model", "score"}


@pytest.mark.server
def test_on_dask(week):
    distributed = pytest.importorskip("distributed", reason="the `dask` extra is not installed")
    with (
        distributed.LocalCluster(n_workers=1, **ON_LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        report = cheers().backtest(week, name="n", on=client.get_executor(), score={"one": lambda result: 1})
    assert outcomes(report) == CHEERS and report.scores["one"].runs == 4

"""A dry run calls nothing, names the runs that a change reaches, and estimates the cost."""

import runpy
import subprocess
import sys
from pathlib import Path

import loopledger
import pytest

from .desk import clean_loudly, definition, desk, load, noted, outcomes, row_of, says_bye

EXAMPLE = Path(__file__).parents[2] / "examples/backtest"


def test_it_calls_and_stores_nothing(store, week):
    new = desk(agent="Refund 99 and say Bye")
    report = new.backtest(week, dry_run=True, name="n", live=True, score={"bye": says_bye})
    assert outcomes(report) == {"a": "affected", "b": "same", "c": "affected", "d": "same"}
    assert (noted(), store.backtests(), report.usage["input_tokens"]) == ([], [], 0)
    assert (row_of(report, "a")["node"], row_of(report, "a")["cause"]) == (
        "agent",
        "agent: the template `agent`",
    )
    assert (report.estimate["input_tokens"], report.estimate["output_tokens"]) == (40, 20)


def test_all_that_follows_a_live_step_counts_toward_the_estimate(week):
    new = load(definition(), clean=clean_loudly)
    report = new.backtest(week, dry_run=True, live=["clean"])
    assert {(row["outcome"], row["node"]) for row in report.rows()} == {("affected", "clean")}
    assert report.estimate["cost"] == 2 and noted() == []
    blind = new.backtest(week, dry_run=True)
    assert (blind.counts, blind.untested, blind.estimate["cost"]) == ({"same": 4}, ["clean"], 0)


def test_a_change_of_wiring_is_found_too(week):
    report = desk(text="clean.text").backtest(week, dry_run=True)
    assert {(row["outcome"], row["node"], row["cause"]) for row in report.rows()} == {
        ("affected", "done", "the bindings of `done`")
    }


@pytest.fixture(scope="module")
def mailroom(tmp_path_factory):
    pytest.importorskip("genai_prices")
    example = runpy.run_path(str(EXAMPLE / "mailroom.py"))
    with loopledger.Store(tmp_path_factory.mktemp("mailroom") / "runs.db") as store:
        inputs = [vars(document) for document, _ in example["documents"](2000)]
        assert {result.status for result in example["mailroom"]().map(inputs, store=store)} == {"Success"}
        yield example, store


@pytest.mark.slow
@pytest.mark.parametrize("prompt", ["sort", "summary"])
def test_on_2000_documents_it_names_the_runs_and_the_cost_of_the_real_one(mailroom, prompt):
    example, store = mailroom
    runs = store.select(limit=None if prompt == "sort" else 100)
    edits = {
        "sort": example["SORT"] + "{{#if scanned}} A zero may stand for an o.{{/if}}",
        "summary": example["SUMMARIZE"] + " Be plain, and leave out all greetings." * 10,
    }
    new = example["mailroom"](**{f"{prompt}_prompt": edits[prompt]})
    dry, real = new.backtest(runs, dry_run=True), new.backtest(runs)
    reached = {row["run_id"] for row in real.rows() if row["tokens"] or row["outcome"] != "same"}
    assert {row["run_id"] for row in dry.rows() if row["outcome"] == "affected"} == reached
    assert 400 < len(reached) < 600 if prompt == "sort" else len(reached) == 100
    assert dry.estimate["cost"] == pytest.approx(real.usage["cost"], rel=0.25) and real.usage["cost"] > 0


@pytest.mark.slow
def test_the_example_goes_through_its_week(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, EXAMPLE / "week.py", "200"], cwd=tmp_path, encoding="utf-8"
    )
    assert "stopped, first difference at sort" in printed and "→ 1 over" in printed
    assert "sent by the backtest: 0" in printed
    assert (tmp_path / "report.html").exists()

"""The report's page in a browser, its summaries, and the command that makes it."""

import os
from pathlib import Path

import loopledger
import pytest
from cli.support import Project
from loopledger._backtest import page_data, stored_report
from loopledger._backtest.findings import Change, Compared, Finding
from loopledger._backtest.report import add_to
from views.browser import chromium

from .desk import desk, noted, says_bye

MARKUP = '</script><img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report's page, which must raise no error and ask for nothing."""
    page, trouble = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))

    def open_report(report):
        report.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def expect(locator):
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=60_000)
    return api.expect(locator)


def test_the_page_shows_both_calls_side_by_side(week, opened):
    page = opened(desk(agent="Refund 100 and say Bye").backtest(week, name="more", score={"bye": says_bye}))
    expect(page.get_by_label("Outcomes")).to_contain_text("2 stopped")
    expect(page.locator("summary").first).to_contain_text("2 runs, first difference at refund agent: the")
    run = page.locator("article").first
    then, now = run.get_by_label("The original's call to refund"), run.get_by_label("that was not made")
    expect(then).to_contain_text("amount40")
    expect(now).to_contain_text("amount100")
    assert then.bounding_box()["y"] == now.bounding_box()["y"]
    expect(page.get_by_label("Scores")).to_contain_text("bye")


def test_users_text_stays_text(store, opened):
    desk().run({"message": f"A1 broken {MARKUP}"}, store=store, run_id=MARKUP)
    new = desk(agent="Refund 40 and say <i>", text="clean.text")
    report = new.backtest(store.select(), name=MARKUP, score={MARKUP: lambda result: float(MARKUP)})
    page = opened(report)
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.get_by_label("The run's output").locator("ins").last).to_contain_text(MARKUP)
    expect(page.get_by_label("Outputs of agent[0]").locator("del")).to_have_text("Bye")
    assert page.locator("img, i").count() == 0
    assert "<img" not in report._repr_html_() and "&lt;img" in report._repr_html_()


def test_of_10000_runs_only_those_in_view_are_drawn(opened):
    report = loopledger.BacktestReport(None, "desk", False, ())
    for number in range(10_000):
        change = Change("The run's output", {"text": f"old {number} " * 30}, {"text": f"new {number} " * 30})
        add_to(report, Compared(Finding(str(number), "output", "agent", "its prompt", changes=[change])), {})
    page = opened(report)
    expect(page.locator("article h4")).to_have_count(20)
    assert page.locator("*").count() < 3000
    page.get_by_text("Show more (9,980 left)").click()
    expect(page.locator("article h4")).to_have_count(40)


def test_a_large_value_is_cut_down_to_where_it_differs(store):
    def echo(field):
        node = {"id": "done", "type": "response", "config": {"output": {"text": f"input.{field}"}}}
        return loopledger.Workflow({"nodes": [node]})

    filler = os.urandom(500_000).hex()
    echo("a").run({"a": [f"{filler} old"], "b": [f"{filler} new"]}, store=store)
    report = echo("b").backtest(store.select(), name="n")
    [(_, _, text)] = loopledger._stores.repository_of(store).backtests.findings("n")
    assert len(text) < 10_000 and ' old"' in text and ' new"' in text
    assert report.rows()[0]["after"] == {"text": [f"{filler} new"]}


def test_the_store_alone_gives_the_report_again(store, week):
    report = desk(agent="Refund 40 and say Cheers").backtest(week, name="n", score={"bye": says_bye})
    again = stored_report(store, "n")
    assert str(again) == str(report) and len(page_data(again)["groups"]) == 2
    assert str(report).splitlines() == [
        "4 runs: 2 same, 2 output",
        "  2 output, first difference at agent (agent: the template `agent`)",
        "Score bye: 1 → 0.5 over 4 runs, fell",
        "Spent 40 tokens in, 20 out, $1.00",
        "4 runs cost $2.00, and would cost $2.00 with the change",
    ]
    assert "2 output" in report._repr_html_() and stored_report(store, "other") is None


@pytest.fixture
def cli(tmp_path, week):
    project = Project(tmp_path)
    project.env |= {"PYTHONPATH": str(Path(__file__).parents[1]), "LOOPLEDGER_STORE": "runs.db"}
    project.write(
        "edits.py",
        """
        from backtests.desk import desk, says_bye
        cheers, more = desk(agent="Refund 40 and say Cheers"), desk(agent="Refund 100 and say Bye")
        """,
    )
    return project


def test_the_command_gates_a_deploy(cli, tmp_path):
    assert "2 affected" in cli("backtest", "edits.py:more", "--dry-run").out and noted() == []
    assert "2 stopped" in cli("backtest", "edits.py:more", "-o", "report.html", status=1).out
    assert (tmp_path / "report.html").exists()
    assert "1 run: 1 route" in cli("backtest", "edits.py:more", "--live", "refund", "--tag", "user=a").out
    scored = ["backtest", "edits.py:cheers", "--name", "n", "--score", "edits:says_bye", "--processes", "1"]
    assert "says_bye: 1 → 0.5 over 4 runs, fell" in cli(*scored, status=1).out


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_on_a_terminal_the_command_has_a_bar_and_can_be_interrupted(cli, tmp_path):
    from cli.test_terminal import Terminal  # skips this test if its packages are missing

    (tmp_path / "log.hold").touch()  # the newest run needs no model, and the next one waits for ever
    terminal = Terminal(cli, "backtest", "edits.py:cheers", "--name", "n", "--workers", "1")
    assert "━" in terminal.wait_for("25% · 1 run")
    terminal.child.sendintr()
    assert "the same command again" in " ".join(terminal.finish(130))
    (tmp_path / "log.hold").unlink()
    assert "2 same, 2 output" in cli("backtest", "edits.py:cheers", "--name", "n").out


def test_the_command_does_not_pass_without_testing(cli):
    assert "no runs" in cli("backtest", "edits.py:more", "--workflow", "other", status=2).err
    assert "no function `nope`" in cli("backtest", "edits.py:more", "--score", "edits:nope", status=2).err

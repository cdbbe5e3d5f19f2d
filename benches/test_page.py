"""How long each view of the web page takes to open in Chromium, on a store of a million runs."""

import statistics

import loopledger
import test_stores
from loopledger.server import Access, create_app
from loopledger.testing import Scripted
from serving.support import serving
from test_workers import asking, multiply
from views.browser import chromium

postgres, where = test_stores.postgres, test_stores.where

DESK = """
name: desk
nodes:
  - {id: talk, type: generate, config: {provider: llm, model: m, template: clerk, messages: input.messages}}
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
templates: {clerk: {system_prompt: Be brief.}}
"""

# From the start of the navigation until the frame in which the view is whole has been drawn.
TIME_TO_OPEN = """
window.opened = new Promise((resolve) => new MutationObserver(() => {
  if (document.querySelector("main[tabindex]:not([aria-busy])")) {
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }
}).observe(document, { subtree: true, attributeFilter: ["aria-busy"] }));
"""


def test_each_view_on_a_million_runs(report, where, monkeypatch):
    asking(1).run(store=where)
    store = multiply(where, 1_000_000)
    monkeypatch.setattr("loopledger._stores.runs.Found.checked", lambda found, _: found)  # the copies' seals
    desk = loopledger.loads(DESK, providers={"llm": Scripted(lambda request: "Some words. " * 20)})
    session = desk.as_agent().session(id="ann", store=store)
    turns = [session.send(f"Question {n}").run_id for n in range(100)]
    desk.backtest(store.select(workflow="desk"), name="same")
    views = {
        "runs": "runs",
        "runs, half a million back": "runs?after=r500000",
        "runs of one tenant": "runs?tag=tenant=one&status=Paused",
        "runs of one user": "runs?tag=user=777&workflow=asking",
        "runs of a rare status": "runs?status=Error",
        "runs of a rare status and a common workflow": "runs?status=Success&workflow=asking",
        "the form that starts a run": "start",
        "a run": f"runs/{turns[-1]}",
        "two runs": f"compare?left={turns[0]}&right={turns[1]}",
        "approvals": "approvals",
        "approvals of a workflow that has none": "approvals?workflow=desk",
        "chats": "chats",
        "a chat of 100 turns": "chats/ann",
        "workflows": "workflows",
        "a summary of 100 runs": "workflows/desk",
        "backtests": "backtests",
        "the report on 100 runs": "backtests/same",
    }

    app = create_app(store, desk, authorize=lambda request: Access(operator=True))
    with serving(app) as url, chromium() as browser:
        page = browser.new_page()
        page.add_init_script(TIME_TO_OPEN)

        def ms_to_open(name, round):
            page.goto(f"{url}/?{name} {round}#/{views[name]}")  # a new query loads the whole page anew
            ms = page.evaluate("opened")
            assert "can't be" not in page.locator("main").inner_text()
            return ms

        rounds = [{name: ms_to_open(name, n) for name in views} for n in range(3)]

    times = {name: statistics.median(each[name] for each in rounds) for name in views}
    for name, ms in times.items():
        report(f"{name}: {ms:.0f} ms")
    assert max(times.values()) < 300

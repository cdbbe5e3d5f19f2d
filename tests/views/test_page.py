"""The server's web page, in a real browser. The app is mounted under a prefix, and has a worker."""

import asyncio
import enum
import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Literal
from urllib.parse import quote

import httpx
import loopledger
import pydantic
import pytest
from cli.support import DEADLINE, Project
from fastapi import FastAPI
from loopledger import ModelReply
from loopledger.server import Access, create_app
from loopledger.testing import Scripted, tool_call
from serving.support import serving

from .browser import chromium

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=1000 * DEADLINE)

MARKUP = "</script><img src=x onerror=alert(1)><b>${x}</b>"
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)

REFUND = """
name: refund
input:
  fields:
    - {name: complaint, type: string, required: true}
    - {name: amount, type: integer, default: 30}
    - {name: urgent, type: boolean, default: false}
    - {name: photos, type: array}
nodes:
  - {id: start, type: start}
  - id: draft
    type: generate
    config: {provider: llm, model: m, stream: true, template: letter, variables: {complaint: input.complaint}}
  - id: manager
    type: checkpoint
    config:
      output: {amount: input.amount, letter: draft.output}
      fields: [{name: approved, type: boolean, required: true}, {name: remark, type: string}]
      error_handling: {timeout_ms: 3600000}
  - {id: paid, type: response, config: {output: {paid: input.amount, remark: manager.remark}}}
  - {id: declined, type: response, config: {output: {paid: {value: 0}}}}
edges:
  - {from: start, to: draft}
  - {from: draft, to: manager}
  - {from: manager, to: paid, condition: manager.approved}
  - {from: manager, to: declined, is_default: true}
templates: {letter: {system_prompt: Always apologise., user_prompt: "{{complaint}}"}}
"""

DESK = """
name: desk
nodes:
  - id: talk
    type: generate
    config:
      provider: llm
      model: m
      stream: true
      template: clerk
      messages: input.messages
      error_handling: {retry: 1, retry_delay_ms: 1}
      tools: [{name: refund, ref: refund, parameters: {type: object, properties: {}}}]
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
subgraphs:
  refund:
    nodes:
      - {id: manager, type: checkpoint, config: {fields: [{name: approved, type: boolean, required: true}]}}
      - {id: done, type: response, config: {output: {result: manager.approved}}}
    edges: [{from: manager, to: done}]
templates: {clerk: {system_prompt: Be brief.}}
"""


class Model:
    """Repeats what it is told. At each `|` it waits for a `go`, and its first try at `stutter` breaks off."""

    def __init__(self):
        self.go, self._has_stuttered = threading.Semaphore(0), False

    async def complete(self, request, on_token):
        said = request.messages[-1]["content"]
        said = said if isinstance(said, str) else "a picture"
        if said == "refund":
            return tool_call("refund")
        if said == "fail":
            raise ValueError("the model is down")
        if said.startswith("stutter") and not self._has_stuttered:
            self._has_stuttered = True
            on_token("Wrong \N{TEAPOT} start")
            raise ConnectionError("cut off")
        first, *rest = f"Sorry: {said}".split("|")
        on_token(first)
        for piece in rest:
            while not self.go.acquire(blocking=False):
                await asyncio.sleep(0.01)
            on_token(piece)
        return ModelReply("".join([first, *rest]), input_tokens=9, output_tokens=4, cost=0.012)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(color_scheme="light", reduced_motion="reduce", timezone_id="Asia/Tokyo")
    page.set_default_timeout(1000 * DEADLINE)
    return page


@pytest.fixture
def site(tab, tmp_path):
    """The page must raise no error, break no rule of its policy, and ask nobody but its own server."""
    model, outer, problems = Model(), FastAPI(), []
    refund, desk = (loopledger.loads(text, providers={"llm": model}) for text in (REFUND, DESK))
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "status of 4" in message.text or problems.append(message.text),
        "request": lambda request: request.url.startswith(url) or problems.append(request.url),
    }
    with ExitStack() as stack:
        store = stack.enter_context(loopledger.Store(tmp_path / "runs.db"))
        outer.mount("/ops", create_app(store, [refund, desk], authorize=authorize))
        stack.enter_context(loopledger.Worker(store, [refund, desk], grace=0))
        url = f"{stack.enter_context(serving(outer))}/ops"
        for name, listener in listeners.items():
            tab.on(name, listener)
            stack.callback(tab.remove_listener, name, listener)
        stack.callback(tab.goto, "about:blank")
        tab.set_viewport_size({"width": 1280, "height": 900})

        def open(address=""):
            tab.goto(f"{url}/#/{address}")
            return tab

        def paused(complaint="late", **options):
            input = {"complaint": complaint, **options.pop("input", {})}
            return store.wait(refund.start(input, store=store, **options), timeout=DEADLINE).run_id

        yield SimpleNamespace(
            url=url, open=open, paused=paused, store=store, model=model, refund=refund, desk=desk
        )
    assert problems == []


def authorize(request):
    tenant = request.headers.get("x-tenant")
    return Access(tags={"tenant": tenant}) if tenant else Access(operator=True)


def region(page, name):
    return page.get_by_role("region", name=name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def approve(page):
    page.get_by_label("Yes").check()
    button(page, "Send answer").click()


def test_start_a_run_watch_it_reload_in_mid_reply_approve_and_read_why(site, tab):
    page = tab
    page.goto(site.url)  # without the last slash
    follow(page, "Start a run")
    expect(page.locator("h1")).to_have_text("Start a run")
    page.get_by_role("combobox").select_option("refund")
    page.get_by_label("complaint").fill("one |two |three |four")
    button(page, "Start").click()

    reply = region(page, "Reply of draft[0]").locator(".text")
    expect(reply).to_have_text("Sorry: one")
    expect(page.locator(".node.running .name")).to_have_text("draft")
    expect(page.locator("#facts")).to_contain_text("1 record")
    expect(region(page, "Model calls").locator(".value")).to_have_text("llm/m: no reply yet")
    site.model.go.release()
    expect(reply).to_have_text("Sorry: one two")
    page.reload()
    site.model.go.release()
    expect(reply).to_have_text("Sorry: one two three")
    site.model.go.release()

    expect(page.locator(".question .value")).to_have_text(["30", "Sorry: one two three four"])
    expect(page.locator(".deadline")).to_contain_text(re.compile(r"(1 h|5\d min) left"))
    approve(page)
    expect(page.locator("#status")).to_have_text("Success")
    expect(page.locator(".node.done .name")).to_have_text(["start", "draft", "manager", "paid"])
    expect(page.locator(".edge:not(.taken) title")).to_have_text(["manager → declined default"])
    expect(region(page, "Output").locator(".field")).to_have_text(["paid30", "remarknull"])

    button(page, "Node draft").click()
    expect(page).to_have_url(re.compile(r"\?at=draft%5B0%5D$"))
    page.reload()
    calls = region(page, "Model calls")
    expect(calls.locator("summary")).to_have_text("llm/m: 9 tokens in, 4 out, $0.012")
    expect(calls.locator(".value")).to_have_text(["Always apologise.", "one |two |three |four"])
    expect(region(page, "Read").locator(".field")).to_have_text(['complaint"one |two |three |four"'])


def test_the_selection_stays_while_a_run_grows_and_the_run_can_be_cancelled(site):
    run_id = site.refund.start({"complaint": "a|b"}, store=site.store)
    page = site.open(f"runs/{run_id}")
    expect(page.locator(".node.running .name")).to_have_text("draft")
    expect(page.locator("#facts")).to_contain_text("1 record")  # the events may be ahead of the records
    button(page, "Node start").press("Enter")
    expect(page.locator("#details h2")).to_have_text("start[0]")

    site.model.go.release()

    expect(page.locator("#status")).to_have_text("Paused")
    expect(page.locator(".row.selected .name")).to_have_text("start")
    expect(button(page, "Node start")).to_be_focused()
    button(page, "start").press("ArrowDown")
    expect(page.locator("#details h2")).to_have_text("draft[0]")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel run").click()
    expect(page.locator("#status")).to_have_text("Cancelled")
    expect(page.locator(".approval")).to_have_count(0)
    assert site.store.result(run_id).status == "Cancelled"


def test_a_form_keeps_each_type_and_every_digit_and_names_what_is_wrong(site):
    page = site.open("start?workflow=refund")
    page.get_by_label("complaint").fill("12")
    page.get_by_label("amount").fill(str(2**64 + 1))
    page.get_by_label("Yes").check()
    page.get_by_label("photos").fill("[1,")
    button(page, "Start").click()
    assert "not JSON" in page.get_by_label("photos").evaluate("box => box.validationMessage")
    page.get_by_label("photos").fill("{}")
    button(page, "Start").click()
    expect(page.get_by_role("status")).to_contain_text("`photos` must be a list")

    page.get_by_label("photos").fill('[2.0, "x"]')
    button(page, "Start").dblclick()

    expect(page.locator(".question .value").first).to_have_text(str(2**64 + 1))
    [run] = site.store.runs()
    input = site.store.result(run.run_id).read("input")
    assert json.dumps(dict(input)) == json.dumps(
        {"complaint": "12", "amount": 2**64 + 1, "urgent": True, "photos": [2.0, "x"]}
    )


def test_a_second_click_and_a_lost_race_are_told_in_words(site):
    mine, theirs = site.paused(), site.paused()
    page = site.open("approvals")
    first, second = (page.locator(".approval", has_text=run_id) for run_id in (mine, theirs))
    second.get_by_label("remark").fill("half written")

    approve(first)
    expect(first.get_by_role("status")).to_have_text("Your answer was sent.")
    button(first, "Send answer").press("Enter")
    expect(first.get_by_role("status")).to_contain_text("You have answered this already")

    site.store.answer(theirs, {"approved": False}, pause="manager[0]")
    expect(second.get_by_role("status")).to_contain_text("This no longer waits")
    expect(second.get_by_label("remark")).to_have_value("half written")
    approve(second)
    expect(second.get_by_role("status")).to_contain_text("Your answer was not taken")
    assert [site.store.wait(each, timeout=DEADLINE).output["paid"] for each in (mine, theirs)] == [30, 0]


def test_an_answer_that_the_conditions_refuse_can_be_given_again(site):
    workflow = loopledger.loads("""
        name: limit
        nodes: [{id: ask, type: checkpoint}, {id: done, type: response, config: {output: {n: ask.n}}}]
        edges: [{from: ask, to: done, condition: ask.n > 1}]
    """)
    with loopledger.Worker(site.store, workflow):
        run_id = site.store.wait(workflow.start(store=site.store), timeout=DEADLINE).run_id
        page = site.open("approvals")
        page.get_by_role("textbox").fill('{"n": "many"}')
        button(page, "Send answer").click()
        expect(page.get_by_role("status")).to_contain_text("The last answer was refused")

        page.get_by_role("textbox").fill('{"n": 2}')
        button(page, "Send answer").click()

        expect(page.get_by_role("status")).to_have_text("Your answer was sent.")
        assert site.store.wait(run_id, timeout=DEADLINE).output == {"n": 2}


class Reason(enum.Enum):
    LATE = "late"
    OTHER = MARKUP


class Verdict(pydantic.BaseModel):
    decision: Literal["pay", "decline"] = pydantic.Field(description=MARKUP)
    reason: Reason | None = None
    level: Literal[1, 2, "2"] = 2
    remark: Literal["none"] | str = ""


def test_a_field_with_fixed_values_is_a_drop_down_which_keeps_their_types(site):
    manager = loopledger.step.checkpoint("manager", answer=Verdict)

    @loopledger.flow
    async def claim() -> dict:
        return (await manager()).model_dump(mode="json")

    workflow = claim.build()
    run_id = workflow.run(store=site.store).run_id

    for address, heading in (("approvals", "Approvals"), (f"runs/{run_id}", "claim")):
        page = site.open(address)
        expect(page.locator("h1")).to_have_text(heading)
        expect(page.locator(".approval option")).to_have_text(
            [*("", "pay", "decline"), *("", "late", MARKUP), *("1", "2", "2")]
        )
    expect(page.locator(".description")).to_have_text(MARKUP)
    decision, reason, _ = page.get_by_role("combobox").all()
    button(page, "Send answer").click()
    expect(decision).to_be_focused()  # nothing is decided by default
    decision.select_option(label="decline")
    reason.select_option(label=MARKUP)
    button(page, "Send answer").click()

    with loopledger.Worker(site.store, workflow):
        expect(page.locator("#status")).to_have_text("Success")
    answer = {"decision": "decline", "reason": MARKUP, "level": 2, "remark": ""}
    assert site.store.result(run_id).output == answer


class Claim(pydantic.BaseModel):
    reason: Reason
    level: Literal[1, 2] = 2


@loopledger.flow
def claimed(reason: Reason, level: Literal[1, 2] = 2):
    return {}


@pytest.mark.parametrize("is_flow", [True, False])
def test_an_input_with_fixed_values_is_a_drop_down_too(site, browser, is_flow):
    graph = loopledger.Graph("claimed", input=Claim)
    graph.checkpoint("ask")
    app = create_app(site.store, (claimed if is_flow else graph).build(), authorize=authorize)
    with serving(app) as url, browser.new_page() as page:
        page.set_default_timeout(1000 * DEADLINE)
        page.goto(f"{url}/#/start")
        expect(page.locator("form option")).to_have_text(["", "late", MARKUP, "1", "2"])
        page.get_by_label("reason").select_option(label="late")
        button(page, "Start").click()

        expect(region(page, "Input").locator(".field")).to_have_text([re.compile("reason.*late"), "level2"])


def test_approvals_beyond_the_first_page_can_be_shown(site):
    site.paused(), site.paused()
    page = site.open("approvals?limit=1")
    expect(page.locator(".approval")).to_have_count(1)

    follow(page, "Show more")

    expect(page.locator(".approval")).to_have_count(2)


def test_a_run_opens_whatever_its_id(site):
    for run_id in ("user/7/events", "50% #?", ".."):
        site.paused(run_id=run_id)
        page = site.open(f"runs/{quote(run_id, safe='')}")
        expect(page.locator("#facts")).to_contain_text(f"Run {run_id} ")

    approve(page)

    expect(page.locator(".approval").get_by_role("status")).to_contain_text("a URL can't hold the id")


def test_runs_are_filtered_and_paged_and_the_address_keeps_both(site):
    plain = loopledger.loads("{name: plain, nodes: [{id: start, type: start}]}")
    for n in range(52):
        plain.run(store=site.store, run_id=f"run-{n}", tags={"team": "a b" if n else "c", "n": str(n)})
    site.paused(run_id="waits")
    page = site.open("runs")
    ids = page.locator("tbody .id")

    page.get_by_label("Status").select_option("Paused")
    expect(ids).to_have_text(["waits"])
    page.get_by_label("Status").select_option("All")
    page.get_by_label("Workflow").select_option("plain")
    page.get_by_label("Tags").fill("team=a b")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("tag=team"))
    expect(page.get_by_role("link", name="Older")).to_have_attribute("href", re.compile("tag=team"))
    expect(ids).to_have_text([f"run-{n}" for n in range(51, 1, -1)])
    follow(page, "Older")
    expect(ids).to_have_text(["run-1"])
    page.reload()
    expect(ids).to_have_text(["run-1"])
    expect(page.get_by_label("Tags")).to_have_value("team=a b")

    in_tokyo = datetime.now(UTC) + timedelta(hours=9)
    page.get_by_label("Until").fill(f"{in_tokyo - timedelta(hours=1):%Y-%m-%dT%H:%M}")
    expect(page.locator(".empty h2")).to_have_text("No run matches")
    page.get_by_label("Until").fill(later := f"{in_tokyo + timedelta(hours=1):%Y-%m-%dT%H:%M}")
    expect(ids).to_have_count(50)
    page.reload()
    expect(page.get_by_label("Until")).to_have_value(later)


def test_a_run_is_compared_with_another(site):
    site.paused("red fox", run_id="a/1"), site.paused("blue fox", run_id="b?2")
    page = site.open("runs")
    follow(page, "a/1")
    follow(page, "Compare")
    follow(page, "b?2")

    expect(page.locator("#difference")).to_contain_text("start[0] differs in complaint")
    changes = region(page, "From the left run to the right").first
    expect(changes.locator("del, ins")).to_have_text(["red", "blue"])


def test_a_chat_streams_survives_a_reload_and_leads_to_each_turns_run(site):
    page = site.open("chats")
    follow(page, "Talk to desk")
    bubbles = page.locator(".bubble")

    def say(text):
        page.get_by_label("Message", exact=True).fill(text)
        page.keyboard.press("Enter")

    say("stutter |on |and on")
    expect(bubbles).to_have_text(["stutter |on |and on", "Sorry: stutter"])
    page.reload()
    site.model.go.release()
    expect(bubbles.last).to_have_text("Sorry: stutter on")
    site.model.go.release()
    expect(page.get_by_role("log")).to_contain_text("Sorry: stutter on and on")
    say("refund")
    expect(page.locator(".approval")).to_be_visible()
    say("fail")
    expect(page.locator(".message .badge")).to_have_text(["Paused", "Error"])
    approve(page)

    said = ["stutter |on |and on", "Sorry: stutter on and on", "refund", "fail", "Sorry: true"]
    expect(page.get_by_role("log").locator(".bubble")).to_have_text(said)
    failed, refunded, first = (run.run_id for run in site.store.runs())
    links = page.get_by_role("log").get_by_role("link")
    expect(links).to_have_count(3)
    assert [link.get_attribute("href") for link in links.all()] == [
        f"#/runs/{run_id}" for run_id in (first, failed, refunded)
    ]
    links.nth(1).click()
    expect(page.locator("#notices")).to_contain_text("the model is down")
    follow(page, "Open its chat")
    expect(bubbles).to_have_text(said)


def test_a_chats_reply_can_be_stopped_and_the_chat_goes_on(site):
    chat = site.desk.as_agent().session(id="ann", store=site.store)
    stopped, _ = chat.start("without |end"), chat.start("next")
    page = site.open("chats/ann")
    expect(page.get_by_label("Reply under way").locator(".bubble")).to_have_text("Sorry: without")

    button(page, "Stop").press("Enter")

    expect(page.get_by_role("log").locator(".bubble")).to_have_text(["without |end", "next", "Sorry: next"])
    expect(page.locator(".message .badge")).to_have_text(["Cancelled"])
    expect(button(page, "Stop")).to_be_disabled()
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    assert site.store.result(stopped).status == "Cancelled"


def test_all_text_stays_text_in_a_narrow_dark_window_too(site, tab):
    run_id = site.paused(MARKUP * 3, run_id=MARKUP, tags={MARKUP: MARKUP})
    site.desk.as_agent().session(id=MARKUP, store=site.store).send(MARKUP)
    odd = loopledger.Workflow({"name": MARKUP, "nodes": [{"id": "start", "type": "start"}]})
    odd.run({"half a pair": "\ud800", "nan": float("nan"), "huge": 10**5000}, store=site.store, run_id="odd")
    id = quote(run_id, safe="")
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.emulate_media(color_scheme="dark")

    for address in (
        *("runs", f"runs/{id}?at=draft", "runs/odd", f"compare?left={id}&right=odd", "approvals"),
        *("chats", f"chats/{id}", "workflows", f"workflows/{id}"),
    ):
        tab.goto("about:blank")
        page = site.open(address)
        expect(
            page.locator("main:not([aria-busy])").get_by_text(MARKUP).filter(visible=True).first
        ).to_be_visible()
        expect(page.locator("h1").first).not_to_contain_text("can't be shown")
        expect(page.locator("img, main script")).to_have_count(0)
        expect(page.locator("html"), address).to_have_js_property("scrollWidth", 360)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 25)")


def test_a_workflows_runs_are_summed_up_by_node(site):
    site.paused(), site.paused()
    site.refund.run({"complaint": "fail"}, store=site.store, check=False)
    page = site.open("workflows")

    follow(page, "refund")

    expect(page.locator(".node .name")).to_have_text(["start", "draft", "manager", "paid", "declined"])
    cells = page.locator("tbody tr", has_text="draft").get_by_role("cell")
    time, none = re.compile(r"\d m?s$"), "\N{EN DASH}"
    expect(cells).to_have_text(["draft", "3", none, none, "1", time, time, "18", "8", "$0.024"])


def test_a_backtest_opens_its_report_which_leads_to_both_runs(site):
    site.desk.as_agent().session(id="ann", store=site.store).send("a red fox")
    changed = loopledger.loads(
        DESK.replace("Be brief.", "Be kind."), providers={"llm": Scripted(["Sorry: a blue fox"])}
    )
    changed.backtest(site.store.select(), name="kinder")
    [original] = site.store.runs()
    page = site.open("backtests")

    follow(page, "kinder")

    expect(page.locator("h1")).to_have_text("Backtest of desk: kinder")
    expect(page.locator("article ins").first).to_have_text("blue")
    follow(page, original.run_id)
    expect(page.locator("#difference")).to_contain_text("talk[0] differs")


def test_a_chats_image_is_shown(site):
    site.desk.as_agent().session(id="ann", store=site.store).send(["Look", PNG])

    expect(site.open("chats/ann").locator(".user img")).to_have_js_property("naturalWidth", 1)


def test_an_empty_store_and_a_wrong_address_are_explained(site):
    for address, text in {
        "runs": "No runs yet",
        "approvals": "Nothing waits for an answer",
        "chats": "No chats yet",
        "backtests": "No backtests yet",
        "workflows/refund": "Nothing to sum up yet",
        "workflows/nothing": "There is no workflow nothing.",
        "runs/nothing": "There is no run `nothing`.",
        "backtests/nothing": "There is no backtest `nothing`.",
        "chats/nothing": "There is no chat nothing.",
        "start?workflow=nothing": "This server does not run nothing",
        "nothing": "No view has this address.",
    }.items():
        expect(site.open(address).locator(".empty h2")).to_have_text(text)


def test_the_url_that_serve_prints_opens_a_page_that_can_start_a_run(browser, tmp_path):
    (tmp_path / "ask.yaml").write_text("""
        name: ask
        nodes: [{id: ask, type: checkpoint, config: {output: {of: input.city}}}]
    """)
    project = Project(tmp_path)
    project.env.pop("LOOPLEDGER_TOKEN", None)
    with project.start("serve", "ask.yaml", "--port", "0") as server:
        try:
            with browser.new_page() as page:
                page.set_default_timeout(1000 * DEADLINE)
                page.goto(f"{server.stdout.readline().strip()}#/start")
                page.get_by_label("city").fill("Oslo")
                page.keyboard.press("Control+Enter")

                expect(page.locator(".question .value")).to_have_text("Oslo")
                assert "token" not in page.url
                server.terminate()
                expect(page.get_by_role("alert")).to_contain_text("This view is out of date")
        finally:
            server.kill()


def test_the_page_is_only_for_operators_and_allows_only_its_own_script(site):
    with httpx.Client(base_url=site.url, trust_env=False, timeout=DEADLINE) as client:
        policy = client.get("/").headers["content-security-policy"]
        paths = [path for path in client.get("/openapi.json").json()["paths"] if "/page/" in path]
        statuses = {client.get(path, headers={"x-tenant": "eve"}).status_code for path in ["/", *paths]}

    assert len(paths) > 5 and statuses == {403}
    assert re.match(r"default-src 'none'; script-src 'sha256-[^' ]+'; ", policy)
    assert "frame-ancestors 'none'" in policy


WRITER = """
import dataclasses, loopledger

@dataclasses.dataclass
class Parcel:
    weight: int

def write():
    nodes = [
        {"id": "pack", "type": "pack"},
        {"id": "ask", "type": "checkpoint", "config": {"output": {"parcel": "pack.parcel"}}},
    ]
    definition = {"name": "post", "nodes": nodes, "edges": [{"from": "pack", "to": "ask"}]}
    workflow = loopledger.Workflow(definition, executors={"pack": lambda: {"parcel": Parcel(7)}})
    workflow.run({"parcel": Parcel(5)}, store="runs.db", run_id="theirs")
"""


def test_showing_a_run_imports_none_of_its_classes(site, tmp_path, monkeypatch):
    (tmp_path / "their_parcels.py").write_text(WRITER)
    subprocess.run([sys.executable, "-c", "import their_parcels as p; p.write()"], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)

    page = site.open("runs/theirs")

    expect(region(page, "Input").locator(".value")).to_have_text('{"weight": 5}')
    expect(page.locator(".question .value")).to_have_text('{"weight": 7}')
    assert "their_parcels" not in sys.modules

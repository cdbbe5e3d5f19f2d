// One run as it goes on, and two runs side by side.

const SHOWN_STEPS = 6;

function runsIn(timeline) {
  const values = new Values(timeline.starts, timeline.pages);
  return timeline.runs.map((run) => new Run(run, values));
}

function nodeState(run, id) {
  const row = run.rowWithKey(id);
  const mark = ["paused", "running", "failed"].find((kind) => row?.marks?.has(kind));
  return { state: mark ?? (row?.count ? "done" : "unreached"), count: row?.count };
}

/** The text that each step has written so far. */
function liveSteps(activity) {
  const writing = [...activity.steps.values()].filter(({ text, tools }) => text || tools.length);
  return writing.slice(0, SHOWN_STEPS).map(({ name, text, tools, isDone }) =>
    element("section", { className: "card live", ariaLabel: `Reply of ${name}` },
      element("div", { className: "headline" }, element("h2", {}, name), !isDone && badge("running", "writing"), toolBadges(tools)),
      element("div", { className: "written" }, element("p", { className: "text" }, text))));
}

const toolBadges = (tools) => [...new Set(tools)].map((name) => badge("reused", `calls ${name}`));

function cancelButton(runId, outcome, onDone) {
  async function onclick() {
    if (!confirm("Cancel this run? Its steps are stopped.")) return;
    await post(path`runs/${runId}/cancel`).catch((error) => outcome.say("failed", sentence(error.message)));
    onDone();
  }
  return element("button", { className: "button danger", onclick }, "Cancel run");
}

async function runView(view, { id, query, signal }) {
  const host = element("div", { className: "pane" });
  const [actions, about, live, figure] = ["actions", "about", "stack", "card graph"].map((className) => element("div", { className }));
  const outcome = outcomeLine();
  let pane, run, info;
  let loadSoon = () => {};
  const approvals = new Approvals(false, (pause) => {
    outcome.say("good", `Your answer to ${pause} was sent.`);
    loadSoon();
  });
  const drawLive = oncePerFrame(() => refill(live, liveSteps(activity)));
  const activity = new Activity(signal, (kind) => {
    drawLive();
    if (kind !== "token") loadSoon();
  });

  function open() {
    view.append(host);
    const onSelect = ({ row, record }) => noteQuery({ at: record === undefined ? row && run.keyOfRow(row) : run.keyOf(record) });
    pane = openPane(host, run, { onSelect, signal });
    host.querySelector(".headline").append(actions);
    host.querySelector("#facts").after(about);
    host.querySelector("header").after(outcome, approvals.element, figure, live);
    host.querySelector(".panels").onkeydown = pane.onKey;
    if (query.has("at")) pick(query.get("at"));
  }

  /** Selects a record by its key; or a node's latest record, unless something holds the node up. */
  function pick(key) {
    const row = run.rowWithKey(key);
    const record = row ? (row.count && !row.notices ? row.first + row.count - 1 : undefined) : run.recordWithKey(key);
    pane.select({ row: row ?? run.rowOf[record], record });
  }

  async function load() {
    let now;
    await approvals.load(async () => (now = await get("page/run", { id }, keepDigits)).pending.slice(0, PAGE_SIZE));
    if (!isUnderWay(now.status) && JSON.stringify(now) === JSON.stringify(info)) return;
    const timeline = await get("page/timeline", { run: id });
    if (signal.aborted) return;
    [info, [run]] = [now, runsIn(timeline)];
    activity.follow(isUnderWay(run.status) ? id : undefined);
    for (const { row } of activity.running) run.markRunning(row);
    if (pane) pane.update(run);
    else open();
    draw();
  }

  function draw() {
    setTitle(`${run.title} · ${run.status}`);
    const { chat } = info.tags;
    refill(actions,
      chat !== undefined && linkButton(chatHref(chat), "Open its chat"),
      linkButton(withQuery("#/runs", { workflow: info.workflow, compare: id }), "Compare"),
      canBeCancelled(run.status) && cancelButton(id, outcome, () => loadSoon()));
    refill(about, tagList(info.tags), info.note && note(sentence(info.note)));
    figure.hidden = !isDrawable(run.graph);
    if (!figure.hidden) refill(figure, graphFigure(run.graph, (node) => nodeState(run, node), pick));
    drawLive();
  }

  loadSoon = await keepLoading(signal, () => (canBeCancelled(info.status) ? 1000 : 30_000), load);
}

async function compareView(view, { query, signal }) {
  const [left, right] = [query.get("left"), query.get("right")];
  const timeline = await get("page/timeline", { run: [left, right] });
  const host = element("div", { className: "pair" });
  view.append(heading("Compare", linkButton(runHref(left), "Open the first"), linkButton(runHref(right), "Open the second")), host);
  host.onkeydown = openPair(host, runsIn(timeline), timeline.differences, signal).onKey;
}

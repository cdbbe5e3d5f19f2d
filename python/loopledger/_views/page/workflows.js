// The workflows, each with its summary by node, and the stored backtests.

const SUMMED_RUNS = [100, 1000, 10_000, 100_000];

function workflowActions({ name, fields, is_chat: isChat }) {
  return [
    isChat && linkButton(newChatHref(name), "Talk to it"),
    fields && linkButton(withQuery("#/start", { workflow: name }), "Start a run"),
    linkButton(withQuery("#/runs", { workflow: name }), "Its runs"),
  ];
}

async function workflowsView(view) {
  const workflows = await get("page/workflows");
  const columns = [
    ["Workflow", ({ name }) => workflowLink(name), "name"],
    ["On this server", ({ fields }) => (fields ? badge("good", "can be started") : badge("dead", "only stored runs")), "optional"],
    ["", (workflow) => element("div", { className: "actions" }, workflowActions(workflow))],
  ];
  view.append(heading("Workflows"), workflows.length ? table(columns, workflows) : notServed());
}

function formatDollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

function summaryTable(nodes) {
  const count = (name) => (node) => (node[name] ? grouped(node[name]) : "–");
  const time = (name) => (node) => (node[name] === null ? "–" : formatElapsed(node[name]));
  const columns = [
    ["Calls", count("calls")],
    ["Reused", count("reused")],
    ["Retries", count("retries")],
    ["Failures", (node) => (node.failures ? badge("failed", grouped(node.failures)) : "–")],
    ["Median", time("median_ms")],
    ["95th percentile", time("p95_ms")],
    ["Tokens in", count("input_tokens")],
    ["Tokens out", count("output_tokens")],
    ["Cost", ({ cost }) => (cost === null ? "unknown" : cost ? formatDollars(cost) : "–")],
  ];
  return table([["Node", ({ node }) => node, "name"], ...columns.map((column) => [...column, "number"])], nodes);
}

async function workflowView(view, { id: name, query }) {
  const limit = Number(query.get("runs")) || SUMMED_RUNS[0];
  const [workflows, nodes] = await Promise.all([get("page/workflows"), get("page/summary", { workflow: name, limit })]);
  const workflow = workflows.find((each) => each.name === name);
  if (!workflow) throw new Error(`There is no workflow ${name}.`);
  const span = choice("runs", SUMMED_RUNS.map((size) => [`The latest ${grouped(size)} runs`, String(size)]), String(limit));
  Object.assign(span, { ariaLabel: "Runs to sum up", onchange: () => go(withQuery(path`#/workflows/${name}`, { runs: span.value })) });
  view.append(
    heading(name, workflowActions(workflow)),
    isDrawable(workflow.graph) ? element("div", { className: "card graph" }, graphFigure(workflow.graph)) : "",
    element("div", { className: "headline" }, element("h2", {}, "By node"), element("div", { className: "actions" }, span)),
    nodes.length ? summaryTable(nodes) : empty("Nothing to sum up yet", "No node of this workflow has run."));
}

async function backtestsView(view) {
  const backtests = await get("page/backtests");
  const columns = [
    ["Backtest", ({ name }) => link(path`#/backtests/${name}`, name), "name"],
    ["Workflow", ({ workflow }) => workflow, "name"],
    ["Started", (backtest) => moment(backtest.started_at), "optional"],
    ["Runs", ({ runs }) => grouped(runs), "number"],
  ];
  view.append(heading("Backtests"), backtests.length ? table(columns, backtests)
    : empty("No backtests yet", "Try a changed workflow on stored runs with ", code('workflow.backtest(store.select(), name="...")'), "."));
}

async function backtestView(view, { id: name }) {
  setTitle(name);
  view.append(reportView(await get("page/report", { name }), compareHref));
}

// A backtest's report: totals, scores, and the runs grouped by cause. A run is drawn only when its group is opened.

const REPORT_RUNS_AT_ONCE = 20;
const REPORT_OUTCOMES = {
  same: ["good", "the same steps and output"],
  output: ["changed", "the same steps, another output"],
  route: ["limit", "other steps or tool calls"],
  stopped: ["paused", "came to a call that it may not make"],
  failed: ["failed", "ended with an error"],
  affected: ["changed", "the change reaches them"],
  unusable: ["dead", ""],
};

const reportTitle = ({ dry_run, name, workflow }) => `${dry_run ? "Dry run" : "Backtest"} of ${workflow}${name ? `: ${name}` : ""}`;
const reportNumber = (value) =>
  value === null ? "–" : typeof value === "boolean" ? String(value) : Number(value).toLocaleString("en-US", { maximumSignificantDigits: 4 });

/** `hrefOfPair(originalId, backtestRunId)` may give the address of a page that shows both runs. */
function reportView(data, hrefOfPair) {
  const values = new Values(data.starts, data.pages);
  const tile = ([outcome, count]) =>
    element("li", { className: REPORT_OUTCOMES[outcome][0] },
      element("b", {}, grouped(count)), " ", element("span", {}, outcome), note(REPORT_OUTCOMES[outcome][1]));
  const untested = `Untested, since they changed but were not live: ${data.untested.join(", ")}`;
  return element("div", { className: "report" },
    element("h1", {}, reportTitle(data)),
    element("ul", { className: "tiles", ariaLabel: "Outcomes" }, Object.entries(data.counts).map(tile)),
    data.costs.map(note),
    data.untested.length > 0 && element("p", { className: "notice paused" }, untested),
    data.scores.length > 0 && section("Scores", reportScores(data.scores)),
    section("Runs", reportMore(data.groups, 0, (group, at) => reportGroup(group, values, hrefOfPair, at === 0))));
}

function reportScores(scores) {
  const cell = (tag) => (text, at) => element(tag, { className: at ? "number" : "" }, text);
  const row = ([name, { before, after, runs, errors, fell }]) =>
    element("tr", {}, [[name, " ", fell && badge("failed", "fell")], reportNumber(before), reportNumber(after),
      grouped(runs), grouped(errors)].map(cell("td")));
  const headings = element("tr", {}, ["score", "mean before", "mean after", "runs", "errors"].map(cell("th")));
  return element("table", {}, headings, scores.map(row));
}

/** Draws some items, and a button for the next ones. */
function reportMore(items, start, draw) {
  const end = start + REPORT_RUNS_AT_ONCE;
  const more = end < items.length && expander(`Show more (${grouped(items.length - end)} left)`, () => reportMore(items, end, draw));
  return element("div", {}, items.slice(start, end).map((item, at) => draw(item, start + at)), more);
}

function reportGroup([outcome, node, cause, members], values, hrefOfPair, isFirst) {
  const group = element("details", { className: "group", open: isFirst && outcome !== "same" },
    element("summary", {}, badge(REPORT_OUTCOMES[outcome][0], outcome), " ", element("b", {}, counted(members.length, "run")),
      node && [", first difference at ", element("code", {}, node)], " ", element("span", { className: "cause" }, cause)));
  const drawRun = (number) => {
    const run = element("article", {});
    values.get(number).then((details) => run.append(...reportRun(details, hrefOfPair).filter(Boolean)));
    return run;
  };
  group.addEventListener("toggle", () => group.append(reportMore(members, 0, drawRun)), { once: true });
  return group;
}

function reportRun({ run_id, stored_as, error, call, changes, scores }, hrefOfPair) {
  const href = stored_as && hrefOfPair?.(run_id, stored_as);
  const scored = Object.entries(scores).map(([name, [, before, after, failure]]) => {
    const [old, now] = [before, after].map((value) => (JSON.isRawJSON?.(value) ? Number(value.rawJSON) : value));
    const tone = failure || (now !== null && now < old) ? "failed" : old !== null && now > old ? "good" : "dead";
    return badge(tone, `${name}: ${failure ?? `${reportNumber(old)} → ${reportNumber(now)}`}`);
  });
  return [
    element("h4", {}, href ? element("a", { href }, run_id) : run_id, scored),
    error && element("p", { className: "notice failed" }, error),
    call && reportCalls(call),
    ...changes.map(([title, before, after]) => section(title, changeList(before, after))),
  ];
}

function reportCalls([node, before, after]) {
  const side = (title, given) =>
    section(title, given === null ? note(`It made no call to ${node}.`)
      : fields(isMapping(given) ? Object.entries(given) : [["", given]], "No arguments."));
  return element("div", {},
    element("div", { className: "sides" }, side(`The original's call to ${node}`, before), side(`The call to ${node} that was not made`, after)),
    before !== null && section("How the calls differ", changeList(before, after)));
}

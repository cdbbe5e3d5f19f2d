// The pieces that several views are made of.

const PAGE_SIZE = 50;
const isUnderWay = (status) => ["Queued", "Running", "Interrupted"].includes(status);
const canBeCancelled = (status) => isUnderWay(status) || status === "Paused";

const link = (href, ...content) => element("a", { href }, ...content);
const linkButton = (href, text, kind = "") => element("a", { href, className: `button ${kind}` }, text);
const labelled = (text, control) => element("label", {}, element("span", {}, text), control);
const runHref = (id) => path`#/runs/${id}`;
const chatHref = (id) => path`#/chats/${id}`;
const compareHref = (left, right) => withQuery("#/compare", { left, right });
const workflowLink = (name) => link(path`#/workflows/${name}`, name);
const idLink = (href, id) => element("a", { href, className: "id", title: id }, id);
const sentence = (text) => text.replace(/^\p{Ll}(?=\p{Ll}* )/u, (letter) => letter.toUpperCase()).replace(/(?<![.?!])$/, ".");

function setTitle(text) {
  document.title = `${text} · loopledger`;
}

/** A view's heading, with its buttons. It names the browser's tab too. */
function heading(text, ...actions) {
  setTitle(text);
  return element("header", { className: "headline" }, element("h1", {}, text), element("div", { className: "actions" }, ...actions));
}

const empty = (title, ...advice) =>
  element("div", { className: "card empty" }, element("h2", {}, title), element("p", { className: "note" }, ...advice));

const code = (text) => element("code", {}, text);

const TIME_PARTS = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" };
const timeFormats = {};  // making one is slow

function moment(ms) {
  const date = new Date(ms);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  timeFormats[year] ??= new Intl.DateTimeFormat(undefined, { year, ...TIME_PARTS });
  return element("time", { dateTime: date.toISOString() }, timeFormats[year].format(date));
}

/** Each tag leads to the runs that have it. */
function tagList(tags) {
  const chip = (tag) => element("a", { className: "tag", href: withQuery("#/runs", { tag }), title: tag }, tag);
  return element("span", { className: "tags" }, Object.entries(tags).map((pair) => chip(pair.join("="))));
}

/** `columns` has [title, a function from a row to its cell's content, the column's class]. */
function table(columns, rows) {
  const head = columns.map(([title, , className = ""]) => element("th", { scope: "col", className }, title));
  const line = (row) => element("tr", {}, columns.map(([, cell, className = ""]) => element("td", { className }, cell(row))));
  const whole = element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, rows.map(line)));
  return element("div", { className: "card listing" }, whole);
}

/** `options` are texts, or pairs of a text and a value. A `value` that is none of them is added. */
function choice(name, options, value) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  if (value && !pairs.some((pair) => pair[1] === value)) pairs.push([value, value]);
  return element("select", { name }, pairs.map(([text, each]) => new Option(text, each, false, each === value)));
}

/** A line that says how an action went. */
function outcomeLine() {
  const line = element("p", { role: "status", className: "outcome" });
  line.say = (tone, ...content) => {
    line.className = `outcome notice ${tone}`;
    line.replaceChildren(...content);
  };
  return line;
}

/** Changes the address without opening the view anew. */
function noteQuery(query) {
  history.replaceState(null, "", withQuery(location.hash.split("?")[0] || "#/runs", query));
}

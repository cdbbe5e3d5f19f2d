// Shows values, and the changes between two, as lists of fields. What is long is cut until it is asked for.

const SHOWN_CHARACTERS = 1500;
const SHOWN_FIELDS = 50;

const section = (title, content) => element("section", { ariaLabel: title }, element("h3", {}, title), content);

const field = (name, content, mark) =>
  element("div", { className: "field" },
    element("span", { className: "key" }, name), mark, element("div", { className: "value" }, content));

function fields(entries, whenEmpty) {
  return list(entries, ([name, value]) => field(name, longText("span", formatValue(value))), whenEmpty);
}

function changeList(before, after) {
  return list([...changesBetween(before, after)], changeField, "Nothing: the outputs are the same.");
}

function changeField({ path, before, after }) {
  if (before === undefined) return field(path, longText("ins", formatValue(after)), badge("good", "added"));
  if (after === undefined) return field(path, longText("del", formatValue(before)), badge("failed", "removed"));
  if (typeof before === "string" && typeof after === "string") {
    return field(path, wordChanges(before, after).map(([tag, text]) => longText(tag || "span", text)));
  }
  const [old, now] = [longText("del", formatValue(before)), longText("ins", formatValue(after))];
  return field(path, element("span", { className: "replaced" }, old, " → ", now));
}

function list(items, draw, whenEmpty) {
  if (!items.length) return note(whenEmpty);
  const rest = items.slice(SHOWN_FIELDS);
  const more = rest.length > 0 && expander(`Show more (${grouped(rest.length)} left)`, () => list(rest, draw));
  return element("div", {}, items.slice(0, SHOWN_FIELDS).map(draw), more);
}

function longText(tag, text) {
  if (text.length <= SHOWN_CHARACTERS) return element(tag, {}, text);
  const more = expander(`Show all ${grouped(text.length)} characters`, () => text.slice(SHOWN_CHARACTERS));
  return element(tag, {}, text.slice(0, SHOWN_CHARACTERS), more);
}

function expander(text, rest) {
  return element("button", { className: "link", onclick: (event) => event.target.replaceWith(rest()) }, text);
}

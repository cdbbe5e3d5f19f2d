// Makes elements and formats numbers. `documents.py` joins all scripts into one block, with this one first.

const pageData = () => JSON.parse(document.getElementById("data").textContent);

/** The only way anything enters the page: children that are strings become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Calls `replace`, and moves the focus to the new control that stands for the one that had it. */
function keepingFocus(parent, replace) {
  const nameOf = (control) => control.ariaLabel ?? control.getAttribute("href") ?? control.textContent;
  const focused = parent.querySelector(":focus");
  replace();
  if (!focused) return;
  const controls = [...parent.querySelectorAll(`${focused.localName}:not(:disabled)`)];
  (controls.find((each) => nameOf(each) === nameOf(focused)) ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/** Replaces an element's children, unless the new ones look the same. */
function refill(parent, ...children) {
  const [old, made] = [parent.childNodes, [...element("div", {}, ...children).childNodes]];
  if (made.length === old.length && made.every((node, at) => node.isEqualNode(old[at]))) return;
  keepingFocus(parent, () => parent.replaceChildren(...made));
}

const badge = (tone, text = tone) => element("span", { className: `badge ${tone}` }, text);
const STATUS_TONES = { Success: "good", Paused: "paused", Partial: "limit", Running: "running", Queued: "dead", Cancelled: "dead" };
const statusBadge = (status) => badge(STATUS_TONES[status] ?? "failed", status);
const note = (text) => element("p", { className: "note" }, text);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const grouped = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Exact to `resolution` ms, and no longer than it must be: "250 ms", "1.5 s", "2 h 5 min". */
function formatDuration(ms, resolution = 1) {
  const rounded = Math.round(ms / resolution) * resolution;
  if (rounded < 1000) return `${rounded} ms`;
  const parts = [
    [Math.floor(rounded / 86_400_000), "d"],
    [Math.floor(rounded / 3_600_000) % 24, "h"],
    [Math.floor(rounded / 60_000) % 60, "min"],
    [(rounded % 60_000) / 1000, "s"],
  ];
  return parts.filter(([amount]) => amount).map((part) => part.join(" ")).join(" ");
}

/** Records have whole milliseconds, so a duration of 0 only says that it was short. */
const formatElapsed = (ms) => (ms < 1 ? "under 1 ms" : formatDuration(ms, ms < 60_000 ? 1 : 1000));

// Talks to the server. All addresses are relative, so the app may be mounted under any prefix.

const LEAST_GAP = 150;

/** A path with a query. Empty values are left out, and a list repeats its name. */
function withQuery(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value || value === 0)));
  return text ? `${path}?${text}` : path;
}

/** A tag for templates, which keeps each id within its part of the path. */
const path = (parts, ...ids) => String.raw({ raw: parts }, ...ids.map(encodeURIComponent));

async function request(address, options, reviver) {
  // A browser would take such a part out of the path.
  if (/\/\.\.?\//.test(address)) throw new Error("a URL can't hold the id `.` or `..`. Use Python or the command line.");
  const response = await fetch(`api/${address}`, options).catch(() => {
    throw new Error("The server can't be reached.");
  });
  const text = await response.text();
  if (response.ok) return text ? JSON.parse(text, reviver) : null;
  throw Object.assign(new Error(refusalIn(response, text)), { status: response.status });
}

function refusalIn(response, text) {
  const { detail } = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : {};
  return typeof detail === "string" ? detail : `The server answered ${response.status} ${response.statusText}.`;
}

const get = (address, query, reviver) => request(withQuery(address, query), { cache: "no-store" }, reviver);

const post = (address, body = {}) =>
  request(address, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

/**
 * Calls `load` now, and again `every()` ms after each call, until `signal` is aborted. Returns a function that
 * asks for the next call at once. A load that is slow is made less often, and a hidden tab makes none.
 */
async function keepLoading(signal, every, load) {
  const trouble = document.getElementById("trouble");
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  let wake, woken, took;
  async function timedLoad() {
    woken = new Promise((resolve) => (wake = resolve));
    const began = performance.now();
    await load().finally(() => (took = performance.now() - began));
  }
  async function repeat() {
    for (;;) {
      await Promise.all([sleep(Math.max(LEAST_GAP, 4 * took)), Promise.race([sleep(every()), woken])]);
      if (document.hidden) await new Promise((onShown) => document.addEventListener("visibilitychange", onShown, { once: true }));
      if (signal.aborted) return;
      const error = await timedLoad().catch((error) => error);
      if (signal.aborted) return;
      trouble.hidden = !error;
      if (error) trouble.textContent = `This view is out of date. ${error.message}`;
    }
  }
  await timedLoad();
  repeat();
  return () => wake();
}

/** What a run's steps are doing, from its stored events. They are read from the first, so a reload loses nothing. */
class Activity {
  /** By key: {row, name, text, tools, isDone}. Of those that are done, only the last that wrote is kept. */
  steps = new Map();
  #source;
  #runId;
  #lastId;

  /** `onEvent` is told the kind of each event. */
  constructor(signal, onEvent) {
    this.signal = signal;
    this.onEvent = onEvent;
    signal.addEventListener("abort", () => this.follow());
    // A browser has only six connections to a server, for all its tabs. The next `follow` goes on.
    document.addEventListener("visibilitychange", () => document.hidden && this.#source?.close(), { signal });
  }

  get running() {
    return [...this.steps.values()].filter((step) => !step.isDone);
  }

  /** Follows this run, or none. The browser itself reconnects, from the last event that it got. */
  follow(runId) {
    if (runId !== this.#runId || this.signal.aborted) {
      this.#source?.close();
      this.steps.clear();
      [this.#runId, this.#lastId] = [runId, ""];
    }
    if (runId === undefined || this.signal.aborted || this.#source?.readyState < EventSource.CLOSED) return;
    this.#source = new EventSource(withQuery(path`api/runs/${runId}/events`, { after: this.#lastId }));
    this.#source.onmessage = ({ data, lastEventId }) => {
      const event = JSON.parse(data);
      this.#lastId = lastEventId || this.#lastId;
      if (event.kind === "end") this.#source.close();
      else this.#take(event);
      this.onEvent(event.kind);
    };
  }

  #take({ kind, frame, node, execution_index: round, data }) {
    const row = frame ? `${frame}/${node}` : node;
    const name = `${row}[${round}]`;
    if (!this.steps.has(name)) this.steps.set(name, { row, name, text: "", tools: [] });
    const step = this.steps.get(name);
    step.isDone = kind === "finished" || kind === "paused";
    if (kind === "paused") step.text = "";
    if (kind === "token") step.text += data;
    if (kind === "retry" && data.discard) step.text = Array.from(step.text).slice(0, -data.discard).join("");
    if (kind === "tool_call") step.tools.push(data.name);
    if (kind === "token" || kind === "paused") {
      for (const each of this.steps.values()) if (each.isDone) this.steps.delete(each.name);
    } else if (step.isDone && !step.text) this.steps.delete(name);
  }
}

/** Returns a function that has `draw` called before the next frame, once however often it is called. */
function oncePerFrame(draw) {
  let frame;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  };
}

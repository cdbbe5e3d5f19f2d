// The list of runs, and the form that starts one.

const STATUSES = ["Queued", "Running", "Interrupted", "Paused", "Success", "Partial", "Error", "Timeout", "Cancelled"];

/** A time in ms as a `datetime-local` field has it. */
const localTime = (ms) => (Number(ms) ? new Date(ms - new Date(Number(ms)).getTimezoneOffset() * 60_000).toISOString().slice(0, 16) : "");

function runFilters(query, workflows, onChange) {
  const time = (name) => element("input", { type: "datetime-local", name, value: localTime(query.get(name)) });
  const form = element("form", { className: "filters", role: "search" },
    labelled("Workflow", choice("workflow", [["All", ""], ...workflows.map(({ name }) => name)], query.get("workflow"))),
    labelled("Status", choice("status", [["All", ""], ...STATUSES], query.get("status"))),
    labelled("Tags", element("input", { name: "tag", placeholder: "user=7, plan=pro", value: query.getAll("tag").join(", "), spellcheck: false })),
    labelled("From", time("since")),
    labelled("Until", time("until")));
  form.onchange = () => {
    const { workflow, status, tag, since, until } = Object.fromEntries(new FormData(form));
    const tags = tag.split(/,\s*(?=[^,=]+=)/).map((each) => each.trim()).filter(Boolean);
    onChange({ workflow, status, tag: tags, since: Date.parse(since) || "", until: Date.parse(until) || "" });
  };
  form.onsubmit = () => false;
  return form;
}

/** With `compare` in the query, a click on a run compares that one with it. */
async function runsView(view, { query, signal }) {
  const workflows = await get("page/workflows");
  const compare = query.get("compare");
  const wanted = Object.fromEntries(["workflow", "status", "since", "until"].map((name) => [name, query.get(name)]));
  let [filters, after] = [{ ...wanted, tag: query.getAll("tag") }, query.get("after")];
  const results = element("div", { className: "stack" });
  const canStart = workflows.some(({ fields }) => fields);

  const columns = [
    ["Status", (run) => statusBadge(run.status)],
    ["Run", (run) => [idLink(compare ? compareHref(compare, run.run_id) : runHref(run.run_id), run.run_id), run.note && note(run.note)]],
    ["Workflow", (run) => run.workflow, "name"],
    ["Tags", (run) => tagList(run.tags), "optional"],
    ["Started", (run) => moment(run.started_at), "optional"],
    ["Took", (run) => !canBeCancelled(run.status) && formatElapsed(run.updated_at - run.started_at), "number optional"],
  ];

  function nothing() {
    if (after || Object.values(filters).flat().some(Boolean)) return empty("No run matches", link("#/runs", "Show all runs"));
    return empty("No runs yet", "A run appears here once it is stored, as by ", code("workflow.start(input, store=store)"), ".");
  }

  async function load() {
    const asked = filters;
    const found = await get("runs", { ...filters, after, limit: PAGE_SIZE + 1 }).catch((error) => {
      if (error.status >= 400 && error.status < 500 && ![401, 403].includes(error.status)) return error;
      throw error;
    });
    if (asked !== filters) return;
    if (found instanceof Error) return refill(results, empty("These runs can't be listed", sentence(found.message)));
    const runs = found.slice(0, PAGE_SIZE);
    const page = (text, after) => linkButton(withQuery("#/runs", { ...filters, compare, after }), text);
    refill(results, runs.length ? table(columns, runs) : nothing(),
      element("div", { className: "actions" }, after && page("Newest"), found.length > PAGE_SIZE && page("Older", runs.at(-1).run_id)));
  }

  let loadSoon;
  view.append(heading("Runs", canStart && linkButton("#/start", "Start a run", "primary")),
    compare ? element("p", { className: "notice changed" }, "Choose the run to compare with ", idLink(runHref(compare), compare), ".") : "",
    runFilters(query, workflows, (changed) => {
      [filters, after] = [changed, null];
      noteQuery({ ...filters, compare });
      loadSoon?.();
    }),
    results);
  loadSoon = await keepLoading(signal, () => 2000, load);
}

async function startView(view, { query }) {
  const served = (await get("page/workflows")).filter(({ fields }) => fields);
  const workflow = served.find(({ name }) => name === (query.get("workflow") ?? served[0]?.name));
  const schema = workflow && (await get("page/input", { workflow: workflow.name }));
  view.append(heading("Start a run"));
  if (!workflow) return view.append(notServed(query.get("workflow")));
  const names = choice("workflow", served.map(({ name }) => name), workflow.name);
  names.onchange = () => go(withQuery("#/start", { workflow: names.value }));
  const { form } = fieldForm(query.has("json") ? { fields: [] } : { ...workflow, schema }, "input", "Start", async (input) => {
    go(runHref((await post("runs", { workflow: workflow.name, input })).run_id));
  });
  const chat = workflow.is_chat && element("p", { className: "note" }, "This workflow reads a message, so you can also ", link(newChatHref(workflow.name), "talk to it"), ".");
  view.classList.add("narrow");
  view.append(element("div", { className: "card fields" }, labelled(element("b", {}, "Workflow"), names), chat, form),
    workflow.fields.length && !query.has("json") ? link(withQuery("#/start", { workflow: workflow.name, json: 1 }), "Write the whole input as JSON") : "");
}

const notServed = (name) =>
  empty(name ? `This server does not run ${name}` : "This server runs no workflow", "Give it the workflow's file, as in ", code("loopledger serve workflow.yaml"), ".");

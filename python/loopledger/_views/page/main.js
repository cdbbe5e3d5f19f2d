// Opens the view that the address names: `#/runs?status=Error`, `#/runs/<id>`, and so on.

// By the address's first part: the menu's entry, the view, and the view of one item.
const VIEWS = new Map(Object.entries({
  runs: ["runs", runsView, runView],
  start: ["runs", startView],
  compare: ["runs", compareView],
  approvals: ["approvals", approvalsView],
  chats: ["chats", chatsView, chatView],
  "new-chat": ["chats", newChatView],
  workflows: ["workflows", workflowsView, workflowView],
  backtests: ["backtests", backtestsView, backtestView],
}));

let closeView = new AbortController();

function go(address) {
  location.hash = address;
}

async function openView() {
  const [, name, id, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  const [entry, ...views] = VIEWS.get(name || "runs") ?? [];
  closeView.abort();
  const { signal } = (closeView = new AbortController());
  const controlName = document.querySelector("main select:focus")?.name;
  const view = element("main", { tabIndex: -1, ariaBusy: "true" });
  document.querySelector("main").replaceWith(view);
  document.getElementById("trouble").hidden = true;
  for (const each of document.querySelectorAll("#menu a:not(.brand)")) each.ariaCurrent = each.hash === `#/${entry}` ? "page" : null;
  view.focus({ preventScroll: true });
  scrollTo(0, 0);
  try {
    const draw = views[id ? 1 : 0];
    if (!draw) throw new Error("No view has this address.");
    await draw(view, { id: decodeURIComponent(id), query: new URLSearchParams(search), signal });
  } catch (error) {
    if (!signal.aborted) view.replaceChildren(heading("This can't be shown"), empty(sentence(error.message), link("#/runs", "Go to the runs")));
  }
  view.ariaBusy = null;
  // A choice that opens the view anew keeps the focus, or the arrow keys could not step through it.
  [...view.querySelectorAll("select")].find((each) => each.name === controlName)?.focus();
}

const icon = document.querySelector(".brand svg");
document.head.append(element("link", { rel: "icon", href: `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(icon))}` }));
addEventListener("hashchange", openView);
openView();

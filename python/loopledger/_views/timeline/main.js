// Opens the file's run, or its two.

const data = pageData();
const values = new Values(data.starts);
const runs = data.runs.map((run) => new Run(run, values));
const host = element("main", { className: runs.length > 1 ? "pair" : "pane" });
document.body.prepend(host);
document.title = runs.map((run) => `${run.title} · ${run.status}`).join(" | ");
addEventListener("keydown", (runs.length > 1 ? openPair(host, runs, data.differences) : openPane(host, runs[0])).onKey);

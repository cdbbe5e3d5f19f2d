// One run: fills in its header and connects its controls.

const SHOWN_NOTICES = 100;

/** Draws a run in `root`, which is in the document: an element, or a shadow root when there are two. `signal` closes it. */
function openPane(root, run, { onSelect = () => {}, signal } = {}) {
  root.append(document.getElementById("pane").content.cloneNode(true));
  const byId = (id) => root.querySelector(`#${id}`);
  const chart = new Chart(run, select, byId);
  let details = new Details(run, select, byId("details"));
  let chosenAxis;

  function show(selection) {
    chart.reveal(run.own(selection));
    details.show(chart.selection);
  }

  function select(selection) {
    show(selection);
    onSelect(chart.selection);
  }

  /** Shows a later state of the run. A record never changes, so its details stay as the reader has them. */
  function update(later) {
    run = later;
    chart.setRun(run, run.axes[chosenAxis] ?? run.clearerAxis());
    details = new Details(run, select, byId("details"));
    showHeader();
    showAxis();
    if (chart.selection.record === undefined) details.show({ ...chart.selection });
  }

  function selectRecord(record) {
    if (record !== undefined) select({ row: run.rowOf[record], record });
  }

  function showHeader() {
    byId("title").textContent = run.title;
    refill(byId("status"), statusBadge(run.status));
    const facts = [
      run.runId && `Run ${run.runId}`,
      run.origin && new Date(run.origin).toLocaleString(),
      run.status !== "Queued" && formatElapsed(run.axes.time.last - run.axes.time.first),
      counted(run.size, "record"),
      run.reusedCount && `${grouped(run.reusedCount)} reused`,
      run.tokens,
    ];
    byId("facts").textContent = facts.filter(Boolean).join(" · ");

    const lines = run.notices.slice(0, SHOWN_NOTICES).map(({ kind, text, row }) =>
      element("button", { className: `notice ${kind}`, disabled: !row, onclick: () => select({ row }) }, text));
    if (run.records.failed.includes(1)) {
      const failures = run.records.failed.reduce((sum, failed) => sum + failed);
      const text = `${counted(failures, "step")} failed and left an error record`;
      const next = () => run.records.failed.indexOf(1, (chart.selection.record ?? -1) + 1);
      const onclick = () => selectRecord(next() < 0 ? run.records.failed.indexOf(1) : next());
      lines.push(element("button", { className: "notice failed", title: "Go to the next one", onclick }, text));
    }
    if (run.failedItems.length) {
      const next = (items) => items[(items.indexOf(chart.selection.row) + 1) % items.length];
      const onclick = () => select({ row: next(run.failedItems) });
      const text = `${counted(run.failedItems.length, "item")} of an iterator failed`;
      lines.push(element("button", { className: "notice failed", title: "Go to the next one", onclick }, text));
    }
    if (run.notices.length > SHOWN_NOTICES) lines.push(note(`and ${grouped(run.notices.length - SHOWN_NOTICES)} more`));
    refill(byId("notices"), lines.map((line) => element("li", {}, line)));
  }

  function showAxis() {
    for (const name of Object.keys(run.axes)) byId(`axis-${name}`).ariaPressed = String(name === chart.axis.name);
  }

  function connectToolbar() {
    for (const name of Object.keys(run.axes)) {
      byId(`axis-${name}`).onclick = () => {
        chart.setAxis(run.axes[(chosenAxis = name)]);
        showAxis();
      };
    }
    byId("zoom-in").onclick = () => chart.zoom(3);
    byId("zoom-out").onclick = () => chart.zoom(1 / 3);
    byId("zoom-fit").onclick = () => chart.setAxis(chart.axis);
    const find = byId("find");
    find.oninput = () => find.setCustomValidity("");
    find.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      const record = run.find(find.value.trim());
      selectRecord(record);
      find.setCustomValidity(record === undefined ? "No record has this short id or name." : "");
      find.reportValidity();
    };
  }

  function connectPointer() {
    const scroller = byId("scroller");
    let drag = null;
    scroller.onpointerdown = (event) => {
      drag = event.button === 0 && chart.locate(event) ? { x: event.clientX, moved: false } : null;
      if (drag) scroller.setPointerCapture(event.pointerId);
    };
    scroller.onpointermove = (event) => {
      if (!drag) return showTooltip(event);
      if (!drag.moved && Math.abs(event.clientX - drag.x) < 4) return;
      chart.pan(drag.x - event.clientX);
      drag = { x: event.clientX, moved: true };
      byId("tooltip").hidden = true;
    };
    scroller.onpointerup = (event) => {
      const place = drag && !drag.moved && chart.locate(event);
      drag = null;
      if (place) chart.pick(place);
    };
    scroller.onpointerleave = scroller.onpointercancel = () => {
      drag = null;
      byId("tooltip").hidden = true;
    };
    scroller.addEventListener("wheel", onWheel, { passive: false });
    scroller.onscroll = () => chart.redraw();
  }

  function onWheel(event) {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) chart.zoom(2 ** (-clamp(event.deltaY, -50, 50) / 80), chart.locate(event)?.x);
    else if (sideways) chart.pan(event.deltaX || event.deltaY);
    else return;
    event.preventDefault();
  }

  function showTooltip(event) {
    const tooltip = byId("tooltip");
    const record = chart.locate(event)?.record;
    tooltip.hidden = record === undefined;
    byId("scroller").style.cursor = tooltip.hidden ? "" : "pointer";
    if (tooltip.hidden) return;
    const { id, start, end, reused } = run.records;
    const took = reused[record] ? "reused" : formatElapsed(end[record] - start[record]);
    tooltip.textContent = `${run.nameOf(record)} · ${id[record]} · ${took}`;
    const plot = byId("plot").getBoundingClientRect();
    tooltip.style.left = `${Math.min(event.clientX - plot.left + 12, plot.width - tooltip.offsetWidth - 4)}px`;
    tooltip.style.top = `${event.clientY - plot.top - 30}px`;
  }

  function onKey(event) {
    if (event.composedPath()[0].matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    const { row, record } = chart.selection;
    const sideways = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const vertical = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (event.key === "Escape") select({});
    else if (!sideways && !vertical) return;
    else if (record === undefined) selectRecord(row?.first ?? chart.visible.find(({ count }) => count)?.first);
    else if (sideways) selectRecord(clamp(record + sideways, row.first, row.first + row.count - 1));
    else {
      const rows = chart.visible.filter(({ count }) => count);
      const neighbour = rows[rows.indexOf(row) + vertical];
      if (neighbour) selectRecord(chart.nearest(neighbour, (chart.axis.start[record] + chart.axis.end[record]) / 2));
    }
    event.preventDefault();
  }

  showHeader();
  chart.setAxis(run.clearerAxis());
  showAxis();
  connectToolbar();
  connectPointer();
  new ResizeObserver(() => chart.redraw()).observe(byId("plot"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.redraw(), { signal });
  chart.draw();
  details.show({});
  return { show, select, update, onKey };
}

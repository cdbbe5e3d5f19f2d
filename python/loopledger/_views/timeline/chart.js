// The Gantt chart. Only the rows in sight are in the page; their bars are on one canvas, at most one per pixel.

const ROW_HEIGHT = 32;
const MARGIN = { left: 14, right: 34 };
const CLICK_REACH = 8;
const TIME_TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000))
  .concat([1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440].map((minutes) => minutes * 60_000));

class Chart {
  selection = {};
  #canvas;
  #context;
  #scroller;
  #rows;
  #labels = new Map();
  #drawIsDue = false;

  constructor(run, select, byId) {
    [this.#canvas, this.#scroller, this.#rows] = ["canvas", "scroller", "rows"].map(byId);
    this.#context = this.#canvas.getContext("2d");
    this.run = run;
    this.select = select;
    this.#layOutRows();
  }

  get width() {
    return this.#scroller.clientWidth - this.#canvas.offsetLeft;
  }

  /** Pixels per millisecond or step. */
  get scale() {
    return (this.width - MARGIN.left - MARGIN.right) / this.span;
  }

  /** Shows a later state of the run. What was unfolded, selected or zoomed stays so. */
  setRun(run, axis) {
    for (const row of this.run.rows) if (row.open) Object.assign(run.own({ row }).row ?? {}, { open: true });
    const isZoomed = axis.name === this.axis.name && this.span < this.axis.last - this.axis.first;
    Object.assign(this, { run, axis, selection: run.own(this.selection) });
    this.#layOutRows();
    this.#setView(this.from, isZoomed ? this.span : Infinity);
  }

  setAxis(axis) {
    this.axis = axis;
    this.#setView(axis.first, Infinity);
  }

  /** Keeps the point under `x` where it is; by default that is the selected record, else the middle. */
  zoom(factor, x) {
    const { record } = this.selection;
    const selected = record === undefined ? undefined : this.axis.start[record];
    const inSight = selected >= this.from && selected <= this.from + this.span;
    const anchor = x !== undefined ? this.#valueAt(x) : inSight ? selected : this.from + this.span / 2;
    const span = Math.max(this.span / factor, Math.min(this.span, 4));
    this.#setView(anchor - ((anchor - this.from) * span) / this.span, span);
  }

  pan(pixels) {
    this.#setView(this.from + pixels / this.scale, this.span);
  }

  #setView(from, span) {
    const { first, last } = this.axis;
    this.span = Math.min(span, last - first);
    this.from = clamp(from, first, last - this.span);
    this.redraw();
  }

  toggle(row) {
    row.open = !row.open;
    if (row.open && row.children.length === 1 && row.children[0].children) row.children[0].open = true;
    this.#layOutRows();
    this.draw();
  }

  /** What a click does: a frame has no record of its own, so it also unfolds. */
  pick({ row, record }) {
    if (row?.isFrame && row.children) this.toggle(row);
    this.select({ row, record });
  }

  /** Selects, then unfolds, scrolls and pans until the selection is in sight. */
  reveal(selection) {
    const { row, record } = (this.selection = selection);
    if (row) {
      for (let outer = row.parent; outer; outer = outer.parent) outer.open = true;
      if (!this.visible.includes(row)) this.#layOutRows();
      const top = this.visible.indexOf(row) * ROW_HEIGHT;
      const { scrollTop, clientHeight } = this.#scroller;
      this.#scroller.scrollTop = clamp(scrollTop, top + ROW_HEIGHT - clientHeight, top);
    }
    const { start, end } = this.axis;
    const outOfSight = end[record] <= this.from || start[record] >= this.from + this.span;
    this.#setView(outOfSight ? start[record] - this.span / 2 : this.from, this.span);
  }

  /** The row and record under a pointer, with `x` in the canvas; null over the labels. */
  locate({ clientX, clientY }) {
    const box = this.#canvas.getBoundingClientRect();
    const x = clientX - box.left;
    if (x < 0 || x > this.width) return null;
    const row = this.visible[Math.floor((clientY - box.top - AXIS_HEIGHT + this.#scroller.scrollTop) / ROW_HEIGHT)];
    return { x, row, record: row && this.nearest(row, this.#valueAt(x), CLICK_REACH / this.scale) };
  }

  nearest(row, value, reach = Infinity) {
    const { start, end } = this.axis;
    let best;
    for (let record = row.first; record < row.first + row.count; record++) {
      const distance = Math.max(start[record] - value, value - end[record], 0);
      if (distance < reach) [best, reach] = [record, distance];
    }
    return best;
  }

  #valueAt(x) {
    return this.from + (x - MARGIN.left) / this.scale;
  }

  #layOutRows() {
    this.visible = this.run.visibleRows();
    this.#labels.clear();
    this.#rows.style.height = `${this.visible.length * ROW_HEIGHT + 1}px`;
  }

  redraw() {
    if (this.#drawIsDue) return;
    this.#drawIsDue = true;
    requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.#drawIsDue = false;
    const { scrollTop, clientHeight } = this.#scroller;
    const firstRow = Math.floor(scrollTop / ROW_HEIGHT);
    const rows = this.visible.slice(firstRow, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    this.#placeLabels(rows, firstRow);

    const { width, scale, from } = this;
    const height = clientHeight + AXIS_HEIGHT;
    const context = this.#context;
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: `${width}px`, height: `${height}px` });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";

    const pen = new Pen(context, width, (value) => MARGIN.left + (value - from) * scale);
    this.#drawAxis(pen, Math.min(height, AXIS_HEIGHT + this.visible.length * ROW_HEIGHT));
    context.beginPath();
    context.rect(0, AXIS_HEIGHT, width, clientHeight);
    context.clip();
    rows.forEach((row, index) => {
      pen.y = AXIS_HEIGHT + (firstRow + index + 0.5) * ROW_HEIGHT - scrollTop + 0.5;
      this.#drawRow(pen, row);
    });
  }

  /** Labels that stay in sight are kept, or they would lose the focus and a click that is under way. */
  #placeLabels(rows, firstRow) {
    const labels = rows.map((row, index) => {
      const label = this.#labels.get(row) ?? this.#label(row);
      label.style.top = `${(firstRow + index) * ROW_HEIGHT}px`;
      label.classList.toggle("selected", row === this.selection.row);
      return label;
    });
    const changed = rows.length !== this.#labels.size || rows.some((row) => !this.#labels.has(row));
    if (changed) keepingFocus(this.#rows, () => this.#rows.replaceChildren(...labels));
    this.#labels = new Map(rows.map((row, index) => [row, labels[index]]));
  }

  #label(row) {
    const name = row.isFrame ? `${row.parent.name}[${row.round}]/${row.name}` : row.name;
    const fold = row.children
      ? element("button", {
          className: "fold",
          ariaLabel: `Unfold ${name}`,
          ariaExpanded: String(Boolean(row.open)),
          onclick: () => this.toggle(row),
        }, row.open ? "▼" : "▶\uFE0E")
      : element("span", { className: "fold" });
    const latest = row.count && !row.notices?.some(({ kind }) => kind !== "running") ? row.first + row.count - 1 : undefined;
    const reused = row.count && this.run.records.reused.slice(row.first, row.first + row.count).filter(Boolean).length;
    const onclick = () => this.pick({ row, record: latest });
    const label = element("div", { className: "label" },
      fold,
      element("button", { className: "name", title: name, onclick }, name),
      element("span", { className: "type" }, row.type !== row.name && row.type),
      row.dead && badge("dead"),
      reused > 0 && badge("reused", reused < row.count ? `${grouped(reused)} reused` : "reused"),
      [...(row.marks ?? [])].map(([kind, isOwn]) => (isOwn ? badge(kind) : badge(kind, `${kind} inside`))),
      row.count > 1 && element("span", { className: "count" }, `×${grouped(row.count)}`));
    label.style.paddingLeft = `${2 + Math.min(row.depth, 8) * 12}px`;
    return element("div", { className: `row${row.isFrame ? " frame" : ""}${row.dead ? " dead" : ""}` }, label);
  }

  #drawAxis(pen, bottom) {
    const isTime = this.axis.name === "time";
    const text = (offset, step) => (isTime ? formatDuration(offset, step) : grouped(offset));
    const widest = this.#context.measureText(text(Math.round(this.from + this.span - this.axis.first), 1)).width;
    const least = Math.max(1, Math.max(70, widest + 16) / this.scale);
    const unit = isTime ? TIME_TICKS.at(-1) : 1;
    const magnitude = unit * 10 ** Math.floor(Math.log10(least / unit));
    const steps = [...(isTime ? TIME_TICKS : []), ...[1, 2, 5, 10].map((factor) => factor * magnitude)];
    const step = steps.find((candidate) => candidate >= least);
    const start = this.from - this.axis.first;
    for (let offset = Math.ceil(start / step) * step; offset <= start + this.span; offset += step) {
      pen.tick(this.axis.first + offset, text(offset, step), bottom);
    }
  }

  #placeOfMarker(row, kind) {
    const { end, last } = this.axis;
    if (row.isFrame) return this.run.spanOf(row, this.axis)?.[1] ?? end[this.run.recordOf(row.parent, row.round)];
    return kind === "limit" && row.count ? end[row.first + row.count - 1] : last;
  }

  #drawRow(pen, row) {
    const { start, end } = this.axis;
    const { failed, reused } = this.run.records;
    const span = row.isFrame && this.run.spanOf(row, this.axis);
    if (span) pen.bar(...span, row.marks?.has("failed") ? "failed" : "frame", 8);
    // Failures go on top, so that one among thousands still shows.
    for (const drawFailures of [0, 1]) {
      let covered = -Infinity;
      for (let record = row.first; record < row.first + row.count; record++) {
        if (failed[record] !== drawFailures || pen.x(end[record]) < covered) continue;
        if (end[record] < this.from - this.span || start[record] > this.from + 2 * this.span) continue;
        const round = row.firstRound + record - row.first;
        const tone = drawFailures ? "failed" : reused[record] ? "reused" : "bar";
        pen.bar(start[record], end[record], tone, BAR_HEIGHT, row.count > 1 ? String(round) : "");
        covered = pen.x(end[record]) + 1;
      }
    }
    const { record } = this.selection;
    if (this.run.rowOf[record] === row) pen.outline(start[record], end[record]);
    new Set(row.notices?.map(({ kind }) => kind)).forEach((kind) => {
      pen.marker(this.#placeOfMarker(row, kind), kind);
    });
  }
}

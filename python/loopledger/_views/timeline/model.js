// The run as data.py laid it out. A record is an index into the columns of `records`.

const SHORT_ID_DIGITS = "abcdefghijklmnopqrstuvwxyz0123456789";

function shortIdNumber(id) {
  let number = 0;
  for (const digit of id) number = number * 36 + SHORT_ID_DIGITS.indexOf(digit);
  return number;
}

class Run {
  #byKey;
  #rowsByKey;

  constructor(data, values) {
    Object.assign(this, data);
    this.size = this.records.id.length;
    this.values = values;
    this.reusedCount = this.records.reused.reduce((sum, reused) => sum + reused, 0);
    this.roots = [];
    this.rowOf = new Array(this.size);
    this.#linkRows();
    this.#markRows();
    this.axes = { time: this.#timeAxis(), steps: this.#stepsAxis() };
  }

  #linkRows() {
    for (const row of this.rows) {
      row.run = this;
      row.parent = this.rows[row.parent];
      row.depth = row.parent ? row.parent.depth + 1 : 0;
      row.isFrame = row.depth % 2 === 1;
      row.count ??= 0;
      if (row.count) this.rowOf.fill(row, row.first, row.first + row.count);
      (row.parent ? (row.parent.children ??= []) : this.roots).push(row);
    }
    // Frames are listed as they finished, but read best in the order they were opened.
    for (const { isFrame, children } of this.rows) {
      if (!isFrame) children?.sort((a, b) => a.round - b.round || a.name - b.name);
    }
  }

  /** `marks` maps a kind of trouble to whether it is the row's own, or in a row that it may hide when folded. */
  #markRows() {
    const mark = (row, kind) => {
      if (row) (row.marks ??= new Map()).set(kind, true);
      for (let outer = row?.parent; outer && !outer.marks?.has(kind); outer = outer.parent) {
        (outer.marks ??= new Map()).set(kind, false);
      }
    };
    this.records.failed.forEach((failed, record) => failed && mark(this.rowOf[record], "failed"));
    for (const notice of this.notices) notice.row = this.rows[notice.row];
    this.failedItems = this.rows.filter((row) => row.failure !== undefined);
    const ofItems = this.failedItems.map((row) => ({ kind: "failed", text: row.failure, row }));
    for (const notice of [...this.notices, ...ofItems]) {
      mark(notice.row, notice.kind);
      if (notice.row) (notice.row.notices ??= []).push(notice);
    }
  }

  #timeAxis() {
    const { start, end } = this.records;
    const last = end.reduce((a, b) => Math.max(a, b), Math.max(this.duration, 1));
    const first = start.reduce((a, b) => Math.min(a, b), last - 1);
    return { name: "time", start, end, first: this.origin ? 0 : first, last };
  }

  /** One step per record, in the order of short ids. A record that ran frames stretches over theirs. */
  #stepsAxis() {
    const numbers = this.records.id.map(shortIdNumber);
    const order = numbers.map((_, record) => record).sort((a, b) => numbers[a] - numbers[b]);
    const start = new Float64Array(this.size);
    order.forEach((record, step) => (start[record] = step));
    const end = start.map((step) => step + 1);
    for (const row of this.rows.toReversed()) {
      const opener = row.count && row.parent ? this.recordOf(row.parent.parent, row.parent.round) : undefined;
      if (opener !== undefined) start[opener] = Math.min(start[opener], start[row.first]);
    }
    return { name: "steps", start, end, first: 0, last: Math.max(this.size, 1) };
  }

  /** From the start of a frame's first record to the end of its last; undefined if it has none. */
  spanOf(frame, { start, end }) {
    const ran = frame.children?.filter((row) => row.count);
    if (!ran?.length) return undefined;
    return [
      ran.reduce((least, row) => Math.min(least, start[row.first]), Infinity),
      ran.reduce((most, row) => Math.max(most, end[row.first + row.count - 1]), -Infinity),
    ];
  }

  /** Time shows little of a run that was mostly a wait, or whose steps took under a millisecond each. */
  clearerAxis() {
    const { start, end, first, last } = this.axes.time;
    const working = (record) => (this.rowOf[record].type === "checkpoint" ? 0 : end[record] - start[record]);
    const busy = start.reduce((sum, _, record) => sum + working(record), 0);
    return busy >= Math.max(20, this.size, (last - first) / 5) ? this.axes.time : this.axes.steps;
  }

  recordOf(row, round) {
    const offset = round - row.firstRound;
    return offset >= 0 && offset < row.count ? row.first + offset : undefined;
  }

  roundOf(record) {
    const row = this.rowOf[record];
    return row.firstRound + record - row.first;
  }

  nameOf(record) {
    return `${this.rowOf[record].name}[${this.roundOf(record)}]`;
  }

  /** Like `each[0]/3` for a frame, and `each[0]/3/step` for a node. */
  keyOfRow(row) {
    return row.isFrame ? this.frameKey(row) : `${row.parent ? `${this.frameKey(row.parent)}/` : ""}${row.name}`;
  }

  rowWithKey(key) {
    this.#rowsByKey ??= new Map(this.rows.map((row) => [this.keyOfRow(row), row]));
    return this.#rowsByKey.get(key);
  }

  /** The same selection in this run's rows and records, if it was made when the run had fewer. */
  own(selection) {
    const { row, record } = selection;
    if (!row || row.run === this) return selection;
    const same = this.rowWithKey(this.keyOfRow(row));
    return same ? { row: same, record: this.recordOf(same, row.firstRound + record - row.first) } : {};
  }

  /** Marks a node as being at work. */
  markRunning(key) {
    const row = this.rowWithKey(key);
    if (!row) return;
    (row.marks ??= new Map()).set("running", true);
    (row.notices ??= []).push({ kind: "running", text: "This node is running." });
  }

  /** Like `each[0]/3/step[1]`. */
  keyOf(record) {
    return `${this.keyOfRow(this.rowOf[record])}[${this.roundOf(record)}]`;
  }

  recordWithKey(key) {
    this.#byKey ??= new Map(this.records.id.map((_, record) => [this.keyOf(record), record]));
    return this.#byKey.get(key);
  }

  /** The definition that was in force for a record. Only a stored run has any. */
  eraOf(record) {
    const number = shortIdNumber(this.records.id[record]);
    return this.eras.findLast(({ since }) => since <= number);
  }

  /** A record's node as it was written then. Undefined in a child workflow, whose file is not stored. */
  async definitionOf(record) {
    const era = this.eraOf(record);
    if (!era) return undefined;
    const { nodes, subgraphs } = await this.values.get(era.written);
    const own = (mapping, key) => (mapping && Object.hasOwn(mapping, key) ? mapping[key] : undefined);
    const configOf = (row) => {
      if (!row.parent) return own(nodes, row.name);
      const opener = configOf(row.parent.parent);
      const tools = Array.isArray(opener?.tools) ? opener.tools.map((tool) => tool?.ref) : [];
      const ids = new Set([opener?.subgraph, opener?.subgraph_ref, ...tools]);
      const found = [...ids].map((id) => own(own(subgraphs, id), row.name)).filter(Boolean);
      return found.length === 1 ? found[0] : undefined;
    };
    return configOf(this.rowOf[record]);
  }

  /** What a binding such as `think[*].thought` gave `record`; undefined for any other binding. */
  async historyRead(record, name) {
    const history = this.eraOf(record)?.histories.find(
      (each) => this.rows[each.reader] === this.rowOf[record] && each.name === name);
    const source = this.rows[history?.source];
    if (!source || source.firstRound > 0) return undefined;
    // A reader waits for its source, so it saw exactly the records that were written before its own.
    const steps = this.axes.steps.end;
    const seen = steps.subarray(source.first, source.first + source.count).filter((step) => step < steps[record]);
    const [from, to] = history.range;
    return (await this.values.get(history.items)).slice(0, seen.length).slice(from ?? 0, to ?? undefined);
  }

  /** Like `each[0]/3`, as in events and pause ids. */
  frameKey(frame) {
    const outer = frame.parent.parent;
    return `${outer ? `${this.frameKey(outer)}/` : ""}${frame.parent.name}[${frame.round}]/${frame.name}`;
  }

  /** `node[round]`, a node (its latest record) or a short id. */
  find(text) {
    const [, name, index] = text.match(/^(.*)\[(-?\d+)\]$/) ?? [text, text, -1];
    const row = this.roots.find((root) => root.name === name && root.count);
    if (row) return this.recordOf(row, index < 0 ? row.firstRound + row.count + Number(index) : Number(index));
    const record = this.records.id.indexOf(text);
    return record < 0 ? undefined : record;
  }

  visibleRows(rows = this.roots, visible = []) {
    for (const row of rows) {
      visible.push(row);
      if (row.open) this.visibleRows(row.children, visible);
    }
    return visible;
  }
}

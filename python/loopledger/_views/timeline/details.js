// The side panel: the run's output, or whatever is selected.

class Details {
  constructor(run, select, panel) {
    this.panel = panel;
    this.run = run;
    this.select = select;
    this.plot = new Plot(run, select);
  }

  async show(selection) {
    const { row, record } = (this.panel.selection = selection);
    const parts = await (record !== undefined ? this.#record(record) : row ? this.#row(row) : this.#overview(selection));
    if (this.panel.selection !== selection) return;
    refill(this.panel, element("div", {}, ...parts));
  }

  /** `missing` is the key of a record that only the other run has. */
  async #overview({ missing }) {
    if (missing) return [element("h2", {}, missing), note("This run has no such record.")];
    const { values, input, output } = this.run;
    const entries = async (number) => Object.entries((await values.get(number)) ?? {});
    return [
      element("h2", {}, "Run"),
      note("Click a bar to see what that round read, wrote and changed."),
      input !== null && section("Input", fields(await entries(input), "The run has no input.")),
      section("Output", fields(await entries(output), "The run has no output.")),
      await this.#allCalls(),
    ];
  }

  /** Each model call of the run, as a link to the record that made it. */
  async #allCalls() {
    const { run } = this;
    const calls = run.rows.flatMap((row) =>
      Object.entries(row.calls ?? {}).flatMap(([round, numbers]) => numbers.map((number) => ({ row, round, number }))));
    calls.sort((a, b) => a.number - b.number);
    for (const call of calls) [call.headline] = await run.values.get(call.number);
    const draw = ({ row, round, headline }) => {
      const onclick = () => this.select({ row, record: run.recordOf(row, Number(round)) });
      return field(element("button", { className: "link", onclick }, `${run.keyOfRow(row)}[${round}]`), headline);
    };
    return calls.length > 0 && section("Model calls", list(calls, draw));
  }

  /** A row as a whole: a frame, or a node with what has held it up. */
  async #row(row) {
    const parts = [element("h2", {}, row.isFrame ? this.run.frameKey(row) : row.name)];
    if (row.dead) parts.push(note("This node never ran: no edge to it was taken."));
    else if (!row.isFrame) parts.push(note(row.count ? counted(row.count, "record") : "This node has no record."));
    if (row.count > 1) parts.push(this.plot.section(row));
    // A round that failed the run, or is paused, has calls but no record.
    parts.push(await this.#calls(row, (row.firstRound ?? 0) + (row.count ?? 0)));
    for (const { kind, text, question } of row.notices ?? []) {
      parts.push(element("div", { className: `notice ${kind}` }, text));
      if (question === undefined) continue;
      const asked = Object.entries((await this.run.values.get(question)) ?? {});
      parts.push(section("Question", fields(asked, "The pause shows nothing.")));
    }
    return parts;
  }

  async #record(record) {
    const { run } = this;
    const row = run.rowOf[record];
    const outputsOf = (index) => run.values.get(run.records.outputs[index]);
    const outputs = await outputsOf(record);
    const definition = await run.definitionOf(record);
    const failed = run.records.failed[record] === 1;
    return [
      element("div", { className: "headline" },
        element("h2", {}, run.nameOf(record)), failed && badge("failed"),
        run.records.reused[record] === 1 && badge("reused"), this.#stepper(row, record)),
      this.#facts(row, record),
      failed && element("div", { className: "notice failed" }, String(outputs._error_message ?? "Failed")),
      await this.#difference(record, outputs),
      record > row.first &&
        section(`Changed since ${run.nameOf(record - 1)}`, changeList(await outputsOf(record - 1), outputs)),
      await this.#calls(row, row.firstRound + record - row.first),
      section("Outputs", fields(Object.entries(outputs), "No outputs.")),
      row.count > 1 && this.plot.section(row, record),
      section("Read", await this.#reads(record)),
      definition && section("Definition at the time", fields(Object.entries(definition), "It has no config.")),
    ];
  }

  async #calls(row, round) {
    const { values } = this.run;
    const read = async (number) => {
      const [headline, sent] = await values.get(number);
      return [headline, await Promise.all(sent.map(async ([label, part]) => [label, await values.get(part)]))];
    };
    const calls = await Promise.all((row.calls?.[round] ?? []).map(read));
    const part = ([label, value]) => field(label, longText("span", typeof value === "string" ? value : formatValue(value)));
    const draw = ([headline, sent]) =>
      element("details", { open: calls.length === 1 }, element("summary", {}, headline), list(sent, part));
    return calls.length > 0 && section("Model calls", list(calls, draw));
  }

  async #difference(record, outputs) {
    const { other, differences, isFirst } = this.run;
    const key = other && this.run.keyOf(record);
    if (differences?.get(key) !== "changed") return false;
    const theirs = await other.values.get(other.records.outputs[other.recordWithKey(key)]);
    return section("From the left run to the right", isFirst ? changeList(outputs, theirs) : changeList(theirs, outputs));
  }

  #facts(row, record) {
    const { records, origin } = this.run;
    const facts = {
      "Short id": records.id[record],
      Type: row.type,
      Frame: row.parent && this.run.frameKey(row.parent),
      Started: new Date(origin + records.start[record]).toLocaleString(),
      Took: !records.reused[record] && formatElapsed(records.end[record] - records.start[record]),
    };
    const known = Object.entries(facts).filter(([, value]) => value);
    return element("dl", {}, known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  }

  #stepper(row, record) {
    const button = (text, ariaLabel, target) => {
      const disabled = this.run.rowOf[target] !== row;
      return element("button", { ariaLabel, disabled, onclick: () => this.select({ row, record: target }) }, text);
    };
    return element("div", { className: "buttons" },
      button("‹", "Previous round", record - 1), button("›", "Next round", record + 1));
  }

  async #reads(record) {
    const { values, records, knowsReads } = this.run;
    if (!knowsReads) return note("Only the timeline of a stored or saved run can show what a node read.");
    const names = records.reads[record] < 0 ? [] : await values.get(records.reads[record]);
    const valueOf = async (name, number) => (await this.run.historyRead(record, name)) ?? values.get(number);
    const read = await Promise.all(names.map(async ([name, number]) => [name, await valueOf(name, number)]));
    return fields(read, "Nothing: the node has no bindings.");
  }
}

// The pauses that wait for an answer, each with its form.

class Approval {
  #answeredAt;  // by `performance.now()`
  #deadline = element("span", { className: "deadline" });
  #outcome;
  isTouched = false;

  constructor(pause, showsRun, onAnswer) {
    const { run_id: runId, id } = pause;
    const { form, outcome } = fieldForm(pause, "answer", "Send answer", async (answer) => {
      if (this.#answeredAt) return outcome.say("good", "You have answered this already. Nothing was sent again.");
      this.isTouched = true;
      await post(path`runs/${runId}/answer`, { pause: id, answer }).catch((error) => {
        throw new Error(`Your answer was not taken: ${error.message}`);
      });
      [this.#answeredAt, this.isTouched] = [performance.now(), false];
      this.element.classList.add("closed");
      outcome.say("good", "Your answer was sent.");
      onAnswer(id);
    });
    form.addEventListener("input", () => (this.isTouched = true));
    this.#outcome = outcome;
    const source = showsRun && element("span", { className: "source" }, pause.workflow, idLink(runHref(runId), runId), tagList(pause.tags));
    const question = list(Object.entries(pause.output), ([name, value]) =>
      field(name, longText("span", typeof value === "string" ? value : formatValue(value))), "The pause shows nothing.");
    this.element = element("article", { className: "card approval", ariaLabel: `Approval ${id}` },
      element("div", { className: "headline" }, element("h2", {}, id), source, this.#deadline),
      element("div", { className: "question" }, question), form);
  }

  /** `pause` is how the store had it at the time `askedAt`, or undefined if it no longer waited. */
  update(pause, askedAt) {
    if (askedAt < this.#answeredAt) return;
    const wasOpen = this.#deadline.hasChildNodes() && !this.element.classList.contains("closed");
    this.element.classList.toggle("closed", !pause);
    if (!pause) {
      if (wasOpen) this.#outcome.say("paused", "This no longer waits: somebody else answered it, its deadline passed, or its run was cancelled.");
      return;
    }
    this.#answeredAt = undefined;
    if (!wasOpen && pause.refusal) this.#outcome.say("failed", sentence(`The last answer was refused: ${pause.refusal}`));
    else if (!wasOpen) this.#outcome.replaceChildren();
    const left = pause.deadline - Date.now();
    const leftText = `${formatDuration(Math.max(left, 0), left > 172_800_000 ? 3_600_000 : left > 120_000 ? 60_000 : 1000)} left`;
    refill(this.#deadline, pause.deadline === null ? "No deadline" : ["Until ", moment(pause.deadline), " ", badge("paused", leftText)]);
  }
}

/** A list of forms that is kept up to date, and never loses what somebody has typed. */
class Approvals {
  element = element("div", { className: "approvals" });
  #shown = new Map();

  /** In the list of all runs' pauses, one that has closed stays, so that the others don't move under the pointer. */
  constructor(isOfAllRuns, onAnswer = () => {}) {
    Object.assign(this, { isOfAllRuns, onAnswer });
  }

  /** Shows the pauses that `find` gives, and returns how many those are. */
  async load(find) {
    const askedAt = performance.now();
    const open = new Map((await find()).map((pause) => [JSON.stringify([pause.run_id, pause.id, pause.output, pause.fields]), pause]));
    for (const [key, pause] of open) {
      if (this.#shown.has(key)) continue;
      this.#shown.set(key, new Approval(pause, this.isOfAllRuns, this.onAnswer));
      this.element.append(this.#shown.get(key).element);
    }
    for (const [key, approval] of this.#shown) {
      approval.update(open.get(key), askedAt);
      if (open.has(key) || this.isOfAllRuns || approval.isTouched) continue;
      keepingFocus(this.element, () => approval.element.remove());
      this.#shown.delete(key);
    }
    return open.size;
  }
}

async function approvalsView(view, { query, signal }) {
  const [workflow, limit] = [query.get("workflow"), Number(query.get("limit")) || PAGE_SIZE];
  const filter = choice("workflow", [["All workflows", ""], ...(await get("page/workflows")).map(({ name }) => name)], workflow);
  Object.assign(filter, { ariaLabel: "Workflow", onchange: () => go(withQuery("#/approvals", { workflow: filter.value })) });
  const approvals = new Approvals(true);
  const rest = element("div", {});
  view.append(heading("Approvals", filter), approvals.element, rest);
  await keepLoading(signal, () => 2000, async () => {
    const count = await approvals.load(() => get("page/approvals", { workflow, limit }, keepDigits));
    refill(rest,
      !count && empty("Nothing waits for an answer", "When a run comes to a ", code("checkpoint"), ", its question appears here."),
      count === limit && element("div", { className: "headline" }, note(`These are the ${grouped(limit)} that have waited longest.`),
        linkButton(withQuery("#/approvals", { workflow, limit: 4 * limit }), "Show more")));
  });
}

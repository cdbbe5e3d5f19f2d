// The list of chats, and one chat with its streamed replies.

const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
const newChatHref = (workflow) => withQuery("#/new-chat", { workflow });
const isAtEnd = () => document.documentElement.scrollHeight - scrollY - innerHeight < 60;
const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);
const ownTags = ({ chat, ...others }) => others;

async function chatsView(view, { query, signal }) {
  const talkers = (await get("page/workflows")).filter(({ is_chat }) => is_chat);
  const [limit, results] = [Number(query.get("limit")) || PAGE_SIZE, element("div", { className: "stack" })];
  const columns = [
    ["Chat", (chat) => idLink(chatHref(chat.id), chat.id)],
    ["Workflow", (chat) => chat.workflow, "name"],
    ["Tags", (chat) => tagList(ownTags(chat.tags)), "optional"],
    ["Last change", (chat) => moment(chat.updated_at), "optional"],
  ];
  view.append(heading("Chats", talkers.map(({ name }) => linkButton(newChatHref(name), `Talk to ${name}`, "primary"))), results);
  await keepLoading(signal, () => 3000, async () => {
    const chats = await get("page/chats", { limit: limit + 1 });
    refill(results,
      chats.length ? table(columns, chats.slice(0, limit))
        : empty("No chats yet", "You can talk to a workflow that this server runs, if it reads ", code("input.message"), " or ", code("input.messages"), "."),
      chats.length > limit && element("div", { className: "actions" }, linkButton(withQuery("#/chats", { limit: 4 * limit }), "Show more")));
  });
}

/** A new chat gets its id, and so its address, before its first message. */
function newChatView(_view, { query }) {
  location.replace(withQuery(chatHref(randomId()), { workflow: query.get("workflow") }));
}

/** An image is shown only if the message holds its bytes, so reading a chat fetches nothing. */
function messagePart(part) {
  const source = part.image_url?.url;
  if (source?.startsWith("data:image/")) return element("img", { src: source, alt: "An image in the message" });
  return typeof part.text === "string" ? element("p", { className: "text" }, part.text) : badge("dead", part.file?.filename ?? "attachment");
}

function messageItem({ role, content, run_id: runId }, ...footer) {
  const parts = typeof content === "string" ? [{ text: content }] : content;
  return element("li", { className: `message ${role === "user" ? "user" : "assistant"}` },
    parts.length > 0 && element("div", { className: "bubble" }, parts.map(messagePart)),
    element("footer", {}, ...footer, runId && link(runHref(runId), "Open its run")));
}

/** A message keeps its id until it has been accepted, so sending it again after an error can't make two turns. */
function composer(chatId, workflow, stop, outcome, onSent) {
  const box = element("textarea", { rows: 1, required: true, ariaLabel: "Message", placeholder: `Write to ${workflow}` });
  const form = element("form", { className: "composer" }, box, element("button", { className: "button primary" }, "Send"), stop);
  let messageId = randomId();
  box.oninput = () => (messageId = randomId());
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const message = box.value;
    box.value = "";
    try {
      await post(path`chats/${chatId}/messages`, { workflow, message, message_id: messageId });
      outcome.replaceChildren();
      onSent();
    } catch (error) {
      box.value = message + box.value;
      outcome.say("failed", sentence(`The message was not sent: ${error.message}`));
    }
  };
  return form;
}

async function chatView(view, { id, query, signal }) {
  const [said, reply] = [element("ol", { role: "log", ariaLabel: "Messages" }), element("ol", { ariaLabel: "Reply under way" })];
  const outcome = outcomeLine();
  let chat, turn, height;
  let loadSoon = () => {};
  const approvals = new Approvals(false, (pause) => {
    outcome.say("good", `Your answer to ${pause} was sent.`);
    loadSoon();
  });
  const stop = element("button", { type: "button", className: "button danger" }, "Stop");
  stop.onclick = async (event) => {
    if (event.detail > 1) return;  // a double click must not stop the next turn too
    stop.form.querySelector("textarea").focus();
    await post(path`runs/${turn.run_id}/cancel`).catch((error) => outcome.say("failed", sentence(error.message)));
    loadSoon();
  };
  const drawReplySoon = oncePerFrame(() => drawReply(isAtEnd()));
  const activity = new Activity(signal, (kind) => {
    drawReplySoon();
    if (kind === "end") loadSoon();
  });

  /** A reader who is at the end of the chat stays there as it grows. */
  function drawReply(wasAtEnd) {
    const steps = [...activity.steps.values()];
    const text = steps.findLast((step) => step.text)?.text;
    const [step] = activity.running.slice(-1);
    const doing = badge("running", step ? `${step.row} is running` : turn?.status === "Queued" ? "waits for a worker" : "running");
    refill(reply, turn && messageItem({ content: text ?? [], run_id: turn.run_id }, doing, toolBadges(steps.flatMap(({ tools }) => tools))));
    if (wasAtEnd && view.offsetHeight !== height && !signal.aborted) scrollToEnd();
    height = view.offsetHeight;
  }

  function drawMessages() {
    const statuses = new Map(chat.turns.map((run) => [run.run_id, run.status]));
    const lastOfTurn = new Map(chat.messages.map((message) => [message.run_id, message]));
    const items = chat.messages.map((message) => {
      const isLast = lastOfTurn.get(message.run_id) === message && message.run_id !== turn?.run_id;
      return isLast ? messageItem(message, statuses.has(message.run_id) && statusBadge(statuses.get(message.run_id))) : messageItem({ ...message, run_id: null });
    });
    // What has not changed stays, so that a screen reader is told only the news and a selection is kept.
    const same = items.findIndex((item, at) => !item.isEqualNode(said.children[at]));
    const kept = same < 0 ? items.length : same;
    while (said.children.length > kept) said.lastChild.remove();
    said.append(...items.slice(kept));
  }

  async function load() {
    const blank = { workflow: query.get("workflow"), tags: {}, messages: [], turns: [], pending: [] };
    const wasAtEnd = isAtEnd();
    await approvals.load(async () => (chat = (await get("page/chat", { id }, keepDigits)) ?? blank).pending);
    if (!chat.workflow) throw new Error(`There is no chat ${id}.`);
    turn = chat.turns.find(({ status }) => status === "Running") ?? chat.turns.find(({ is_open }) => is_open);
    activity.follow(turn?.run_id);
    stop.disabled = !turn;
    drawMessages();
    drawReply(wasAtEnd);
  }

  const workflows = await get("page/workflows");
  loadSoon = await keepLoading(signal, () => (chat.turns.some(({ status }) => canBeCancelled(status)) ? 700 : 2000), load);
  const isServed = workflows.some(({ name, fields }) => name === chat.workflow && fields);
  view.classList.add("narrow", "chat");
  view.append(
    heading(`Chat with ${chat.workflow}`, linkButton(withQuery("#/runs", { tag: `chat=${id}` }), "Its runs")),
    element("div", { className: "about" }, element("span", { className: "id" }, id), tagList(ownTags(chat.tags))),
    element("div", { className: "messages" }, said, reply, approvals.element),
    element("div", { className: "bottom" }, outcome,
      isServed ? composer(id, chat.workflow, stop, outcome, () => loadSoon()) : note(`This server does not run ${chat.workflow}, so the chat can only be read.`)));
  scrollToEnd();
  view.querySelector(".composer textarea")?.focus({ preventScroll: true });
}

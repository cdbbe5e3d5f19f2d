// Forms that are made of declared fields: a run's input, or the answer to a pause.

const JSON_HINTS = { object: "a JSON object", array: "a JSON list" };

/** The values that a JSON Schema allows for a field, other than null, or undefined unless it lists them all. */
function choicesOf(schema, name) {
  const followed = (part) => (part?.$ref ? schema.$defs?.[part.$ref.split("/").at(-1)] : part);
  const whole = followed(schema?.properties?.[name]);
  const lists = (whole?.anyOf ?? whole?.oneOf ?? [whole]).map(followed)
    .map((part) => part?.enum ?? (part?.const !== undefined ? [part.const] : part?.type === "null" && []));
  return lists.every(Boolean) ? lists.flat().filter((value) => value !== null) : undefined;
}

/** Returns the controls for one field, and a function that reads its value, or undefined if none is given. */
function fieldControl({ name, type, required, default: fallback }, schema) {
  const isNeeded = required && fallback === null;
  const choices = choicesOf(schema, name);
  const format = !choices && (JSON_HINTS[type] ?? (type === null && "text or JSON"));
  const hint = [format, !isNeeded && "optional"].filter(Boolean).join(", ");
  const description = schema?.properties?.[name]?.description;
  const title = [element("b", {}, name), hint && element("small", {}, hint), description && element("small", { className: "description" }, description)];
  if (choices) {
    const option = (value, at) =>
      new Option(typeof value === "string" ? value : formatValue(value), at, false, formatValue(value) === formatValue(fallback));
    const select = element("select", { required: isNeeded }, fallback === null && new Option("", ""), choices.map(option));
    return [labelled(title, select), () => choices[select.value]];
  }
  if (type === "boolean") {
    const radio = (value) => element("input", { type: "radio", name: `is ${name}`, required: isNeeded, checked: fallback === value });
    const [yes, no] = [radio(true), radio(false)];
    const options = element("div", { className: "options" }, element("label", {}, yes, "Yes"), element("label", {}, no, "No"));
    return [element("fieldset", {}, element("legend", {}, title), options), () => yes.checked || (no.checked ? false : undefined)];
  }
  const control = type === "number" || type === "integer"
    ? element("input", { type: "number", step: type === "number" ? "any" : "1" })
    : element("textarea", { rows: 1, spellcheck: type === "string", className: type in JSON_HINTS ? "json" : "" });
  control.required = isNeeded;
  if (fallback !== null) control.value = type === "string" ? fallback : formatJson(fallback, "");
  control.oninput = () => control.setCustomValidity("");
  function read() {
    const text = control.value;
    if (text === "" || type === "string") return text || undefined;
    try {
      return JSON.parse(text, keepDigits);
    } catch (error) {
      if (control.type === "number") return control.valueAsNumber;  // such as .5
      if (type === null) return text;
      control.setCustomValidity(`This is not JSON: ${error.message}`);
    }
  }
  return [labelled(title, control), read];
}

/** `send` is given the values as a mapping. Without declared fields, the form takes the whole mapping as JSON. */
function fieldForm({ fields: declared, schema }, whole, action, send) {
  const asked = declared.length ? declared : [{ name: whole, type: "object", required: false, default: null }];
  const controls = asked.map((each) => fieldControl(each, declared.length ? schema : null));
  const outcome = outcomeLine();
  // A double click must not reach a form that has taken this one's place.
  const button = element("button", { className: "button primary", onclick: (event) => event.detail < 2 }, action);
  const form = element("form", { className: "fields" }, controls.map(([control]) => control), button, outcome);
  let isSending = false;
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = controls.map(([, read]) => read());
    if (isSending || !form.reportValidity()) return;
    isSending = true;
    try {
      await send(declared.length ? Object.fromEntries(asked.map(({ name }, at) => [name, values[at]])) : (values[0] ?? {}));
    } catch (error) {
      outcome.say("failed", sentence(error.message));
    }
    isSending = false;
  };
  return { form, outcome };
}

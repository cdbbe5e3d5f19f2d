// Forms that are made of declared fields: a run's input, or the answer to a pause.

const JSON_HINTS = { object: "a JSON object", array: "a JSON list" };

/** Returns the controls for one field, and a function that reads its value, or undefined if none is given. */
function fieldControl({ name, type, required, default: fallback }) {
  const isNeeded = required && fallback === null;
  const hint = [JSON_HINTS[type] ?? (type === null && "text or JSON"), !isNeeded && "optional"].filter(Boolean).join(", ");
  const title = [element("b", {}, name), hint && element("small", {}, hint)];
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
function fieldForm(declared, whole, action, send) {
  const asked = declared.length ? declared : [{ name: whole, type: "object", required: false, default: null }];
  const controls = asked.map(fieldControl);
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
